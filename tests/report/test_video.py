from pathlib import Path

import numpy as np
import pytest
from helpers import frames_of, quick_agent
from toys import Painted, Steady

from lzero_ext.errors import VideoError


def test_one_video_for_each_seed_and_one_joined_without_display_or_system_ffmpeg(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("PATH", "")
    agent = quick_agent()
    result = agent.deploy(True, True, seed=[3, 10])
    assert result.scores == agent.deploy(seed=[3, 10]).scores
    assert sorted(path.name for path in Path(agent.exp_name, "videos").iterdir()) == [
        "deploy.mp4",
        "seed_10.mp4",
        "seed_3.mp4",
    ]
    first, second, joined = map(frames_of, result.videos)
    assert [len(first), len(second), len(joined)] == [
        result.lengths[0] + 1,
        result.lengths[1] + 1,
        sum(result.lengths) + 2,
    ]
    assert first.shape[1:] == (400, 600, 3)
    assert first[0].std() > 5
    assert np.abs(first[0].astype(int) - first[-1]).max() > 50


@pytest.mark.parametrize("folder", ["-i; $(touch x) 'a' \"b\" 100%d", "http:x"])
def test_frames_are_the_environments_and_a_folders_name_stays_text(folder):
    agent = quick_agent(Painted)
    (video,) = agent.deploy(True, replay_save_path=folder).videos
    assert video == Path(folder, "seed_0.mp4").absolute()
    assert frames_of(video).mean((1, 2, 3)) == pytest.approx([0, 40, 80, 120, 160, 200], abs=4)
    assert {path.name for path in Path().iterdir()} == {folder, agent.exp_name}


class Blank(Steady):
    def render(self):
        return None


class Breaking(Painted):
    def render(self):
        return super().render()[: 31 - self.steps]


@pytest.mark.parametrize(
    ("env", "message"), [(Steady, "cannot render.*rgb_array"), (Blank, "no picture"), (Breaking, "changed shape")]
)
def test_without_a_whole_video_there_is_an_error_and_no_file(env, message):
    with pytest.raises(VideoError, match=message):
        quick_agent(env).deploy(True, True)
    assert not list(Path().rglob("*.mp4"))


def test_an_encoder_that_writes_nothing_is_noticed(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "true")
    with pytest.raises(VideoError, match="Cannot write"):
        quick_agent(Painted).deploy(True)
