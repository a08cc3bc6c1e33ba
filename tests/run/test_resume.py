"""A resumed run is the run that was never stopped."""

import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import QUICK, learnt_by, quick_agent, same
from processes import saved_steps
from toys import Corridor, Drift, GlobalNoise, Masked, OwnModel, Steady

from lzero_ext import EfficientZeroAgent, resume_seeds, train_seeds
from lzero_ext.cli import main
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

resume = EfficientZeroAgent.resume
EVERY_STATE = {
    "policy.use_priority": True,
    "policy.use_max_priority_for_new_data": False,
    "policy.max_use": 30,
    "policy.use_target_network": True,
    "policy.target_update_freq": 7,
    "policy.replay_buffer_size": 150,
    "policy.replay_ratio": 0.3,
    "policy.n_sample": 28,
    "policy.eps.eps_greedy_exploration_in_collect": True,
    "policy.eps.decay": 300,
    "policy.manual_temperature_decay": True,
    "max_env_step": 400,
}


def own_model():
    torch.manual_seed(0)
    return {"model": OwnModel(4, 2)}


def drop_the_first(data):
    return data.select(slice(1, None))


@pytest.mark.slow
def test_2000_steps_equal_1000_a_resume_and_1000():
    unbroken = EfficientZeroAgent("CartPole-v1", exp_name="unbroken")
    unbroken.train(2000)
    EfficientZeroAgent("CartPole-v1", exp_name="run").train(1000)
    resumed = resume("run")
    assert not same(learnt_by(resumed), learnt_by(unbroken))
    resumed.train(1000)
    assert same(learnt_by(resumed), learnt_by(unbroken))


@pytest.mark.parametrize(
    ("env", "values", "code", "stop"),
    [
        pytest.param("Acrobot-v1", EVERY_STATE, dict, 200, id="priorities, target, schedules, a full ring"),
        pytest.param(
            "CartPole-v1",
            {"policy.fused_update": False, "policy.optim_type": "SGD"},
            dict,
            80,
            id="SGD",
            marks=pytest.mark.slow,
        ),
        pytest.param("Pendulum-v1", {}, dict, 100, id="sampled actions"),
        pytest.param(
            "CartPole-v1", {"env.manager.type": "subprocess"}, dict, 100, id="worker processes", marks=pytest.mark.slow
        ),
        pytest.param(
            "CartPole-v1",
            {"policy.num_simulations": 2},
            own_model,
            60,
            id="own model with dropout",
            marks=pytest.mark.slow,
        ),
        pytest.param("CartPole-v1", {}, lambda: {"warmup_hook": drop_the_first}, 20, id="in the warm-up"),
        pytest.param(Drift, {"policy.model.frame_stack_num": 2}, dict, 68, id="stacked images", marks=pytest.mark.slow),
        pytest.param(Masked, {}, dict, 100, id="masks"),
        pytest.param(Corridor, {}, dict, 100, id="held actions", marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_state_comes_back(env, values, code, stop):
    unbroken = quick_agent(env, values, **code())
    unbroken.train(2 * stop + 40)
    quick_agent(env, values, exp_name="run", **code()).train(stop)
    resumed = resume("run", **code(), **({} if isinstance(env, str) else {"env": env}))
    resumed.train(stop + 40)
    assert same(learnt_by(resumed), learnt_by(unbroken))


@pytest.mark.parametrize("is_fused", [True, False])
def test_either_optimiser_takes_up_the_others_state(is_fused):
    agent = quick_agent(values={"policy.fused_update": is_fused}, exp_name="run")
    agent.train(80)
    assert same(learnt_by(resume("run", cfg={"policy.fused_update": not is_fused})), learnt_by(agent))


@pytest.mark.slow
def test_after_a_crash_the_budget_is_finished_and_the_curves_have_no_gap_or_repeat():
    values = {"save.interval_steps": 200, "log.interval": 48, "policy.eval_freq": 15}

    def crash(ctx):
        assert ctx.env_step < 360, "crash"

    unbroken = quick_agent(values=values, exp_name="unbroken")
    expected = unbroken.train(600)
    with pytest.raises(AssertionError, match="crash"):
        quick_agent(values=values, exp_name="run").use(crash).train(600)
    resumed = resume("run", without="middleware")
    assert (resumed.env_steps, resumed.steps_left) == (200, 400)
    result = resumed.finish()
    for field in ("train_steps", "train_episodes", "updates", "test_steps", "best_reward", "best_step"):
        assert getattr(result, field) == getattr(expected, field)
    ours, theirs = (read_curves(RunFolder(name)) for name in ("run", "unbroken"))
    for tag in theirs:
        assert [point.step for point in ours[tag]] == [point.step for point in theirs[tag]]
    for tag in ("train/total_loss", "test/reward", "Buffer/mean_use_count", "Buffer/target_staleness"):
        assert [point.value for point in ours[tag]] == [point.value for point in theirs[tag]]
    assert (np.diff([point.value for point in ours["test/seconds"]]) > 0).all()


@pytest.mark.parametrize(
    ("env", "values"),
    [
        (lambda: GlobalNoise(gymnasium.make("MountainCar-v0")), {}),
        (partial(Steady, length=999), {"save.max_replayed_steps": 5}),
    ],
    ids=["not repeatable", "too long"],
)
def test_an_episode_that_cannot_be_rebuilt_counts_as_truncated(env, values, caplog):
    quick_agent(env, values | {"env.eval_max_episode_steps": 5}, exp_name="run").train(80)
    resumed = resume("run", env=env)
    resumed.train(40)
    assert "4 of 4 running episodes could not be rebuilt" in caplog.text
    (held,) = resumed.replay.transitions()
    assert np.diff([-1, *np.flatnonzero(held.truncated)]).tolist() == [20] * 4 + [10] * 4
    assert not held.terminated.any()


def test_a_moved_folder_resumes_where_it_is_now():
    quick_agent(exp_name="run").train(60)
    shutil.move("run", "elsewhere")
    resume("elsewhere", cfg={"policy.learning_rate": 1e-4}).train(20)
    assert saved_steps("elsewhere")[-1] == 80
    assert not Path("run").exists()
    assert resume("elsewhere").cfg.policy.learning_rate == 1e-4


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "given env=, and code is never stored"),
        ({"env": Steady, "cfg": {"policy.model.latent_state_dim": 32}}, "latent_state_dim is 64 in this run"),
        ({"env": Steady, "cfg": {"seed": 5}}, "seed is 0 in this run"),
        ({"env": Steady, "cfg": {"policy.batch_sise": 5}}, "nearest is policy.batch_size"),
        ({"env": Steady, "reward_metric": len}, "had no reward_metric"),
        ({"env": Masked}, "observation_shape"),
    ],
)
def test_what_cannot_change_is_refused(arguments, message):
    quick_agent(Steady, exp_name="run").train(8)
    with pytest.raises(ConfigError, match=message):
        resume("run", **arguments)


def test_a_stored_id_imports_no_module_unless_the_user_repeats_it():
    quick_agent("json:CartPole-v1", exp_name="run").train(8)
    with pytest.raises(ConfigError, match="would import a module"):
        resume("run")
    assert resume("run", env_id="json:CartPole-v1").env_steps == 8


def test_a_folder_without_saves_says_what_can_be_done():
    with pytest.raises(CheckpointError, match="no save to resume in nowhere"):
        resume("nowhere")
    assert not Path("nowhere").exists()
    quick_agent(values={"save.keep": 0}, exp_name="run").train(8)
    with pytest.raises(CheckpointError, match="To train on from its weights, use --weights"):
        resume("run")


def test_the_command(capsys):
    quick_agent(exp_name="run").train(60)
    assert main(["resume", "run"]) == 0
    assert "where its budget is spent" in capsys.readouterr().err
    assert main(["resume", "run", "--steps", "40"]) == 0
    assert json.loads(Path("run/summary.json").read_text())["train_steps"] == 100
    assert main(["train", "CartPole-v1", "--steps", "8", "--weights", "run", "--replay", "run", "--out", "next"]) == 0
    assert len(resume("next").replay) == 108
    assert main(["resume", "nowhere"]) == main(["resume", "run", "--jobs", "2"]) == 2


@pytest.mark.slow
def test_several_seeds_are_finished_together():
    class Breaking(Steady):
        steps_left = 300

        def step(self, action):
            Breaking.steps_left -= 1
            if not Breaking.steps_left:
                raise KeyboardInterrupt
            return super().step(action)

    arguments = {"seeds": [1, 2, 3], "step": 160, "cfg": QUICK | {"save.interval_steps": 40}, "episodes": 2, "jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        train_seeds(exp_name="runs", env=Breaking, **arguments)
    assert [saved_steps(f"runs/seed_{seed}")[-1:] for seed in (1, 2, 3)] == [[160], [80], []]
    assert [run.steps for run in resume_seeds("runs", env=Breaking, jobs=1).runs] == [160] * 3
    train_seeds(exp_name="unbroken", env=Steady, **arguments)
    assert same(*(learnt_by(resume(f"{name}/seed_2", env=Steady)) for name in ("runs", "unbroken")))


def test_a_run_goes_on_without_its_middleware_or_hook_only_when_asked():
    def idle(ctx):
        pass

    quick_agent(exp_name="run", before_evaluation=idle).use(idle).use(idle, after="push").train(16)
    again = partial(resume, "run")
    for agent, message in (
        (again(before_evaluation=idle), "had middleware.*without='middleware', or --without middleware"),
        (again(before_evaluation=idle).use(idle), "had middleware idle after push"),
        (again(before_evaluation=idle).use(print).use(idle, "push"), "had middleware idle after evaluate"),
        (again(without="middleware"), "had before_evaluation"),
    ):
        with pytest.raises(ConfigError, match=message):
            agent.train(8)
    assert again(before_evaluation=idle).use(idle).use(idle, "push").train(8).train_steps == 24
    assert main(["resume", "run", "--steps", "8"]) == 2
    assert main(["resume", "run", "--steps", "8", "--without", "middleware", "before_evaluation"]) == 0
    assert again().train(8).train_steps == 40
