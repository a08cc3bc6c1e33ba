import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import QUICK
from scipy import stats

from lzero_ext import EfficientZeroAgent, train_seeds
from lzero_ext.cli import main
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.report.statistics import interquartile_mean, mean


def test_statistics_on_worked_numbers_and_against_scipys_bootstrap():
    assert interquartile_mean([100, 1, 2, 3, 4, 5, 6, -50]).value == 3.5
    assert (mean([1, 2, 6]).value, mean([1, 2, 6]).interval, mean([7]).interval) == (3, (1, 6), None)
    scores = np.random.default_rng(0).exponential(size=20)
    for ours, statistic in ((mean, np.mean), (interquartile_mean, lambda x, axis: stats.trim_mean(x, 0.25, axis))):
        theirs = stats.bootstrap([scores], statistic, method="percentile", random_state=1).confidence_interval
        assert ours(scores).interval == pytest.approx(theirs, abs=0.04)


@pytest.mark.slow
def test_seeds_in_other_processes_score_as_they_do_alone():
    gymnasium.register("Registered-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=60)
    cfg = QUICK | {"policy.eval_freq": 40}
    result = train_seeds("Registered-v0", [5, 3], 200, "several", cfg, episodes=4, jobs=2)
    alone = EfficientZeroAgent("Registered-v0", 3, cfg=cfg)
    alone.train(200)
    assert result.runs[1].score == alone.batch_evaluate(4).eval_value
    assert result.mean.value == (result.runs[0].score + result.runs[1].score) / 2

    saved = json.loads(Path("several/scores.json").read_text())
    assert (saved["format_version"], saved["mean"]["value"]) == (1, result.mean.value)
    rows = list(csv.DictReader(Path("several/curves.csv").read_text().splitlines()))
    assert [(row["seed"], row["step"]) for row in rows] == [("5", "120"), ("5", "200"), ("3", "120"), ("3", "200")]
    assert Path("several/seed_5/ckpt/ckpt_latest.pth.tar").exists()


def test_the_command(capsys):
    assert main(["train", "CartPole-v1", "--seeds", "1", "2", "--jobs", "1", "--steps", "40", "--out", "two"]) == 0
    printed, saved = capsys.readouterr().out, json.loads(Path("two/scores.json").read_text())
    assert f"Mean {saved['mean']['value']:.5g} (95%: " in printed
    assert "Interquartile mean" in printed
    assert (
        main(["train", "CartPole-v1", "--seeds", "1", "--video"]) == main(["train", "CartPole-v1", "--jobs", "2"]) == 2
    )


@pytest.mark.parametrize(
    "arguments",
    [{"seeds": []}, {"seeds": [1, 1]}, {"seeds": 3}, {"jobs": 0}, {"cfg": {"sed": 1}}, {"env_id": "CartPol-v1"}],
)
def test_bad_input_is_refused_before_any_file_is_written(arguments):
    with pytest.raises(ConfigError):
        train_seeds(**{"env_id": "CartPole-v1"} | arguments)
    assert not list(Path().iterdir())


def test_a_failed_seed_is_named_gives_no_mean_and_spares_the_others():
    faults = [RuntimeError("boom")]

    class FailsOnce(gymnasium.Wrapper):
        def step(self, action):
            if faults:
                raise faults.pop()
            return super().step(action)

    with pytest.raises(EnvError, match=r"Seed 0 failed.*boom"):
        train_seeds(None, [0, 1], 20, "runs", QUICK, env=lambda: FailsOnce(gymnasium.make("CartPole-v1")), jobs=1)
    assert Path("runs/seed_1/summary.json").exists()
    assert not Path("runs/scores.json").exists()
