"""Sweeps find what matters, prune, resume, and check their winner."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import QUICK, ROOT
from optuna.trial import TrialState
from toys import Match

from lzero_ext import EfficientZeroAgent, resume_sweep, sweep
from lzero_ext.cli import main
from lzero_ext.config.files import read_config_file
from lzero_ext.errors import CheckpointError, ConfigError, DivergenceError, EnvError
from lzero_ext.experiments.sweep_journal import open_study
from lzero_ext.experiments.sweep_space import checked_space

SMALL = {"check_seeds": [900], "episodes": 8, "jobs": 1}
CFG = QUICK | {"policy.random_collect_steps": 10_000, "policy.fused_update": False, "env.kwargs.reward": 0.5}


def paying(reward):
    return Match(answers=(0, 0), reward=reward)


def require_true_scores(folder):
    """Every episode of `paying` earns the reward that its environment was made with."""
    scored = [trial for trial in open_study(Path(folder)).trials if trial.value is not None]
    assert scored
    assert [t.value for t in scored] == pytest.approx([t.params["env.kwargs.reward"] for t in scored])


@pytest.fixture
def stored():
    """A sweep of format 1 over `paying`, whose starting settings scored 0.5. The last of its 4 trials was cut off."""
    return shutil.copytree(ROOT / "tests/data/sweep_format_1", Path("stored"))


@pytest.mark.slow
def test_the_winner_is_checked_on_fresh_seeds_and_its_config_works():
    space = {
        "env.kwargs.reward": {"low": 0.01, "high": 10, "log": True},
        "policy.model.value_head_hidden_channels": [[8]],
    }
    found = sweep(None, 10, 20, "tuned", CFG, env=paying, space=space, **SMALL)
    trials = open_study(Path("tuned")).trials
    assert found.values["env.kwargs.reward"] == max(t.params["env.kwargs.reward"] for t in trials)
    require_true_scores("tuned")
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


@pytest.mark.mostly_slow
@pytest.mark.parametrize("damage", ["none", "torn", "torn, then appended to"])
def test_a_stored_sweep_resumes_without_its_false_baseline_whatever_a_crash_left(stored, damage):
    journal, before = stored / "trials.jsonl", open_study(stored).trials
    first, *_, last = journal.read_bytes().splitlines(keepends=True)
    with journal.open("ab") as file:
        file.write({"none": b"", "torn": last[:30]}.get(damage, last[:30] + first))
    (stored / "trials.jsonl.lock").touch()
    found = resume_sweep(stored, env=paying, jobs=1)
    require_true_scores(stored)
    finished = open_study(stored).get_trials(states=[TrialState.COMPLETE])
    assert [trial.params for trial in finished] == [trial.params for trial in before[1:]]
    assert (found.trials, found.failed, found.baseline.mean.value) == (4, 0, 0.5)


def test_damage_that_hides_a_record_is_named_and_left(stored):
    lines = (stored / "trials.jsonl").read_bytes().splitlines(keepends=True)
    (stored / "trials.jsonl").write_bytes(damaged := b"".join([*lines[:3], b"\0\0\n", *lines[4:]]))
    with pytest.raises(CheckpointError, match="Line 4 of"):
        resume_sweep(stored, env=paying)
    assert (stored / "trials.jsonl").read_bytes() == damaged


def test_a_journal_that_was_cut_short_still_lets_the_sweep_replace_its_own_config():
    sweep(None, 2, 8, "tuned", CFG, env=paying, space={"env.kwargs.reward": [2]}, **SMALL)
    Path("tuned/trials.jsonl").write_bytes(b"")
    assert resume_sweep("tuned", env=paying, jobs=1).values == {"env.kwargs.reward": 2}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("later", ["pays less", "diverges"])
def test_the_config_is_of_what_wins_on_fresh_seeds_and_is_then_the_users(later):
    def make(reward):
        if reward > 1 and Path("tuned/winner").exists():
            if later == "diverges":
                raise DivergenceError("the loss is NaN")
            reward = 0.1
        return paying(reward)

    found = sweep(None, 2, 8, "tuned", CFG, env=make, space={"env.kwargs.reward": [2]}, **SMALL)
    assert (found.values, found.rejected, found.winner.mean.value) == ({}, {"env.kwargs.reward": 2}, 0.5)
    assert read_config_file(found.config)["env"]["kwargs"] == {"reward": 0.5}
    assert resume_sweep("tuned", env=make, jobs=1).values == {}
    found.config.write_text(edited := found.config.read_text() + "# as we run it\n")
    with pytest.raises(ConfigError, match=r"best\.yaml exists and is no config as lzero-ext wrote it"):
        resume_sweep("tuned", env=make, jobs=1)
    assert found.config.read_text() == edited


def test_a_trial_that_fails_has_no_score(monkeypatch):
    def train(agent, steps, really=EfficientZeroAgent.train):
        if agent.env_steps and agent.cfg.env.kwargs.reward > 1:  # after a good first score
            raise DivergenceError("the loss is NaN")
        return really(agent, steps)

    monkeypatch.setattr(EfficientZeroAgent, "train", train)
    found = sweep(None, 2, 40, "tuned", CFG, env=paying, space={"env.kwargs.reward": [2]}, **SMALL)
    (trial,) = open_study(Path("tuned")).trials
    assert (trial.state, trial.value, trial.intermediate_values) == (TrialState.FAIL, None, {1: 2})
    assert (found.trials, found.pruned, found.failed, found.values) == (2, 0, 1, {})


@pytest.mark.parametrize(
    ("key", "low", "high", "kind"),
    [
        ("policy.discount_factor", 0.5, 1, float),
        ("policy.replay_ratio", 1, 2, float),
        ("Policy.Replay_Ratio", 1, 2, float),
        ("policy.reward_scale", 1, 2, float),
        ("policy.reanalyze_ratio", 0, 1, float),
        ("policy.batch_size", 16.0, 1e2, int),
        ("policy.replay_buffer_size", 1e4, 1e5, int),
        ("env.kwargs.reward", 1, 2, float),
        ("env.kwargs.length", 1, 9, int),
    ],
)
def test_a_range_has_the_type_of_its_setting(key, low, high, kind):
    (found,) = checked_space({key: {"low": low, "high": high}}, CFG, None, True).values()
    assert [(end, type(end)) for end in found.values()] == [(low, kind), (high, kind)]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_command_with_the_default_space(jobs, capsys):
    settings = ["--set", "env.eval_max_episode_steps=3", "--set", "policy.batch_size=8"]
    assert main(["sweep", "CartPole-v1", "--trials", "2", "--steps", "20", "--jobs", str(jobs), *settings]) == 0
    assert main(["resume", "CartPole-v1-sweep", "--jobs", "1"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("Of 2 trials") == printed.count("60 of 60 episodes were cut") == 2
    assert json.loads(Path("CartPole-v1-sweep/winner/scores.json").read_text())["mean"]["value"] is None
    space = json.loads(Path("CartPole-v1-sweep/sweep.json").read_text())["space"]
    assert ("policy.learning_rate" in space, "policy.batch_size" in space) == (True, False)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"policy.learning_rat": [1]}, "nearest is policy.learning_rate"),
        ({"policy.batch_size": [1, 8]}, "policy.batch_size cannot be 1"),
        ({"policy.learning_rate": {"low": 2, "high": 1}}, "low below high"),
        ({"policy.learning_rate": 1}, "Give a list"),
        ({"policy.batch_size": {"low": 8.5, "high": 20}}, "policy.batch_size cannot be 8.5"),
        ({"policy.use_priority": {"low": 0, "high": 1}}, "is no number"),
        ({"policy.eval_freq": [10, 20]}, "decides policy.eval_freq itself"),
        ({"seed": [1, 2]}, "decides seed itself"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(space, message):
    with pytest.raises(ConfigError, match=message):
        sweep("CartPole-v1", space=space)
    assert not list(Path().iterdir())


def test_so_is_a_bad_number_of_jobs():
    with pytest.raises(ConfigError, match="jobs must be a whole number"):
        sweep("CartPole-v1", jobs=0)
    assert not list(Path().iterdir())
