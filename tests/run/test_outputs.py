"""No output replaces a file that is not an earlier one of its kind, and no fault of playing costs the weights."""

import json
import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest
from helpers import ROOT, quick_agent, weights_of
from toys import Painted, Steady

from lzero_ext import EfficientZeroAgent, write_report
from lzero_ext.errors import ConfigError, DivergenceError, SaveError

MINE = b"step,reward\n1,2\n"
WRITERS = {
    "out/agent.onnx": lambda agent: agent.export_onnx("out/agent.onnx", seeds=None),
    "out/report.html": lambda agent: write_report(agent.exp_name, "out/report.html"),
    "out/seed_1.mp4": lambda agent: agent.deploy(True, False, "out", [0, 1]),
    "out/deploy.mp4": lambda agent: agent.deploy(True, True, "out"),
    "out/replay.json": lambda agent: agent.replay.save("out"),
    "out/config.json": lambda agent: agent.save_pretrained("out", seeds=0),
    "out/model.safetensors": lambda agent: agent.save_pretrained("out", seeds=0),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind(name):
    agent, path, write = quick_agent(Painted), Path(name), WRITERS[name]
    Path("logs.csv").write_bytes(MINE)
    for place in (lambda: path.write_bytes(MINE), lambda: path.symlink_to("../logs.csv"), path.mkdir):
        path.parent.mkdir()
        place()
        before = contents(".")
        with pytest.raises(ConfigError, match=path.name):
            write(agent)
        assert contents(".") == before
        shutil.rmtree("out")
    Path("out").write_bytes(MINE)
    with pytest.raises(ConfigError, match="out is a file"):
        write(agent)
    Path("out").unlink()
    write(agent)
    os.utime(path, (0, 0))
    Path("out", f".{path.name}.partial").symlink_to("../logs.csv")
    write(agent)
    assert (path.stat().st_mtime > 0, Path("logs.csv").read_bytes()) == (True, MINE)


def test_an_export_names_a_folder_and_spares_another_makers_model():
    agent = quick_agent(Steady)
    with pytest.raises(ConfigError, match="is a folder"):
        agent.export_onnx(".")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "theirs", [], []), producer_name="pytorch"), "net.onnx")
    with pytest.raises(ConfigError, match="is no ONNX file as lzero-ext wrote it"):
        agent.export_onnx("net.onnx")


@pytest.mark.parametrize("earlier", ["ours", "of the first release"])
def test_a_card_and_a_video_are_replaced_until_the_user_changes_them(earlier):
    agent, card, video = quick_agent(Painted), Path("saved/README.md"), Path("saved/replay.mp4")

    def start():
        shutil.rmtree("saved", ignore_errors=True)
        if earlier == "ours":
            return agent.save_pretrained("saved", seeds=0)
        shutil.copytree(ROOT / "agents/CartPole-v1", "saved")
        return shutil.copy(ROOT / "tests/data/293ec86/card.txt", card)

    start()
    agent.save_pretrained("saved", seeds=[3, 7], video=False)
    assert ("seeds 3, 7" in card.read_text(), video.exists()) == (True, False)
    start()
    card.write_text(edited := card.read_text().replace("tags:", "license: mit\ntags:"))
    video.write_bytes(MINE)
    agent.save_pretrained("saved", seeds=[3, 7])
    assert (card.read_text(), video.read_bytes()) == (edited, MINE)
    assert "seeds 3, 7" in Path("saved/model_card.md").read_text()


class NoRenderMode(Steady):
    def __init__(self):
        super().__init__()


class OnlyOnScreen(Painted):
    def render(self):
        sys.exit("No display")


class Failing(Painted):
    def step(self, action):
        raise OSError("the rig is off")


@pytest.mark.parametrize("env", [NoRenderMode, OnlyOnScreen, Failing, "no ffmpeg"])
def test_the_weights_are_saved_whatever_playing_does(env, monkeypatch, caplog):
    if env == "no ffmpeg":
        monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "no-such-program")
    agent = quick_agent(Painted if env == "no ffmpeg" else env)
    result = agent.save_pretrained("saved", seeds=0)
    assert weights_of(EfficientZeroAgent.from_pretrained("saved", env=Painted)).equal(weights_of(agent))
    assert (result.scores, result.videos) == ([] if env is Failing else [5], [])
    assert ("mean_reward" in Path("saved/README.md").read_text()) == (env is not Failing)
    assert f"saved without a {'score' if env is Failing else 'video'}" in caplog.text


def test_the_weights_are_on_the_disk_before_anything_is_played():
    class Interrupted(Steady):
        def step(self, action):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (agent := quick_agent(Interrupted)).save_pretrained("saved")
    assert weights_of(EfficientZeroAgent.from_pretrained("saved", env=Steady)).equal(weights_of(agent))


def test_an_earlier_agent_outlives_a_failed_write_and_weights_that_are_nan():
    quick_agent(Steady).save_pretrained("saved", seeds=0, video=False)
    agent, before = quick_agent(Steady, seed=1), contents("saved")
    for name in ("config.json", "model.safetensors"):
        (obstacle := Path(f"saved/.{name}.partial")).mkdir()
        with pytest.raises(SaveError):
            agent.save_pretrained("saved", seeds=0, video=False)
        obstacle.rmdir()
    next(agent.policy.network.model.parameters()).data.fill_(float("nan"))
    with pytest.raises(DivergenceError):
        agent.save_pretrained("saved", seeds=0, video=False)
    assert contents("saved") == before


def test_cut_episodes_are_no_score_in_the_card_or_the_report():
    agent = quick_agent(Steady, {"env.eval_max_episode_steps": 2})
    agent.train(8)
    agent.save_pretrained("saved", seeds=[0, 1], video=False)
    card = Path("saved/README.md").read_text()
    assert ("mean_reward" in card, "2 of 2 episodes were cut" in card) == (False, True)
    assert json.loads(Path("saved/config.json").read_text())["evaluation"] == {"seeds": [0, 1], "cut_episodes": 2}
    assert "Evaluation episodes were cut" in write_report(agent.exp_name).read_text()
