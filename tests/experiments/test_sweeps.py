"""Sweeps find what matters, prune, resume, and check their winner."""

import json
from pathlib import Path

import pytest
from helpers import QUICK
from toys import Match

from lzero_ext import EfficientZeroAgent, resume_sweep, sweep
from lzero_ext.cli import main
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.experiments.sweep_trial import open_study

SMALL = {"check_seeds": [900], "episodes": 8, "jobs": 1}
CFG = QUICK | {"policy.random_collect_steps": 10_000, "policy.fused_update": False, "env.kwargs.reward": 0.5}


def test_the_winner_is_checked_on_fresh_seeds_and_its_config_works():
    space = {
        "env.kwargs.reward": {"low": 0.01, "high": 10, "log": True},
        "policy.model.value_head_hidden_channels": [[8]],
    }
    found = sweep(
        None, 10, 20, "tuned", CFG, env=lambda reward: Match(answers=(0, 0), reward=reward), space=space, **SMALL
    )
    trials = open_study(Path("tuned")).trials
    assert found.values["env.kwargs.reward"] == max(t.user_attrs["values"].get("env.kwargs.reward", 0) for t in trials)
    assert (found.trials, found.baseline.mean.value) == (10, 0.5)
    assert found.pruned == sum(len(trial.intermediate_values) < 5 for trial in trials) > 0
    assert found.winner.mean.value == pytest.approx(found.score)
    assert [run.seed for run in found.winner.runs] == [900]
    assert EfficientZeroAgent(env=Match, cfg=found.config).cfg.env.kwargs.reward == found.values["env.kwargs.reward"]


def test_a_sweep_that_was_cut_off_runs_that_trial_again():
    made = []

    def make(reward):
        made.append(reward)
        if len(set(made)) == 3 and not Path("mended").exists():
            raise EnvError("the power is out")
        return Match(reward=reward)

    with pytest.raises(EnvError, match="power"):
        sweep(None, 4, 8, "tuned", CFG, env=make, space={"env.kwargs.reward": {"low": 1.0, "high": 2.0}}, **SMALL)
    Path("mended").touch()
    lost, before = made[-1], len(made)
    assert resume_sweep("tuned", env=make, jobs=1).trials == 4
    assert made[before] == lost


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_command_with_the_default_space(jobs, capsys):
    settings = ["--set", "env.eval_max_episode_steps=3", "--set", "policy.batch_size=8"]
    assert main(["sweep", "CartPole-v1", "--trials", "2", "--steps", "20", "--jobs", str(jobs), *settings]) == 0
    assert main(["resume", "CartPole-v1-sweep", "--jobs", "1"]) == 0
    assert capsys.readouterr().out.count("Of 2 trials") == 2
    space = json.loads(Path("CartPole-v1-sweep/sweep.json").read_text())["space"]
    assert ("policy.learning_rate" in space, "policy.batch_size" in space) == (True, False)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"policy.learning_rat": [1]}, "nearest is policy.learning_rate"),
        ({"policy.batch_size": [1, 8]}, "policy.batch_size cannot be 1"),
        ({"policy.learning_rate": {"low": 2, "high": 1}}, "low below high"),
        ({"policy.learning_rate": 1}, "Give a list"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(space, message):
    with pytest.raises(ConfigError, match=message):
        sweep("CartPole-v1", space=space)
    assert not list(Path().iterdir())
