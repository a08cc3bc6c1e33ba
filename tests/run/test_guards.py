"""What goes wrong in an environment or in learning ends the run clearly, and memory stays bounded."""

import gc
import multiprocessing
import os
import resource
import time
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent, weights_of
from processes import exit_code, process_running
from toys import Spot, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.errors import ConfigError, DivergenceError, EnvError
from lzero_ext.replay.capacity import control_group_limits

ONE_ENV = {"env.collector_env_num": 1, "save.interval_steps": 10}


class Breaks(Steady):
    """At its 37th step, in the given way."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, how):
        super().__init__(length=1000)
        self.how = how

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        how = self.how if self.steps == 37 else None
        if how == "raise":
            raise KeyError("the original")
        if how == "die":
            os._exit(7)
        time.sleep(600 if how == "hang" else 0)
        observation += {"nan": np.nan, "infinite": np.inf}.get(how, 0)
        return observation, np.inf if how == "reward" else reward, *ends, {"action_mask": [how != "mask"] * 2}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("manager", ["base", "subprocess"])
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("nan", "step 37.*observation"),
        ("infinite", "step 37.*observation"),
        ("reward", "step 37.*reward is inf"),
        ("mask", "step 37.*mask"),
        ("raise", "step 37.*KeyError: 'the original'"),
        ("hang", "step 37.*env.manager.step_timeout"),
    ],
)
def test_an_environments_fault_is_named_and_the_last_save_kept(manager, how, message):
    values = ONE_ENV | {"env.manager.type": manager} | ({"env.manager.step_timeout": 1} if how == "hang" else {})
    workers = set(multiprocessing.active_children())  # joblib keeps those of earlier tests
    with pytest.raises(EnvError, match=message):
        quick_agent(partial(Breaks, how), values, exp_name="run").train(100)
    assert set(multiprocessing.active_children()) <= workers
    assert EfficientZeroAgent.resume("run", env=partial(Breaks, None)).env_steps == 30


def test_a_dead_worker_gives_a_failing_exit_code(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Dies-v0", partial(Breaks, "die"))
    monkeypatch.setitem(gymnasium.registry, "Dies-v0", spec)
    with process_running(main, ["train", "Dies-v0", "--set", "env.manager.type=subprocess"]) as process:
        assert exit_code(process) == 1
    assert "worker process died in a step after 144 steps (exit code 7" in Path("stderr.txt").read_text()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("values", [{}, {"policy.fused_update": False}, {"policy.optim_type": "SGD"}], ids=str)
def test_a_learning_rate_of_1000_stops_the_run_and_a_lower_one_resumes_it(values):
    values = values | {"policy.learning_rate": 1e3, "save.interval_steps": 40}
    with pytest.raises(DivergenceError, match=r"diverged at step \d+, update \d+: \w+ is"):
        quick_agent(values=values, exp_name="run").train(2000)
    resumed = EfficientZeroAgent.resume("run", cfg={"policy.learning_rate": 1e-3})
    resumed.train(100)
    assert weights_of(resumed).abs().max() < 1000


def test_weights_that_are_not_finite_are_never_saved():
    agent = quick_agent(values={"save.interval_steps": 8}, exp_name="run")
    weight = next(agent.policy.network.model.parameters())
    agent.use(lambda ctx: ctx.env_step == 16 and weight.data.fill_(torch.nan))
    with pytest.raises(DivergenceError, match=r"step 16.*weights"):
        agent.train(100)
    assert EfficientZeroAgent.resume("run").env_steps == 8


def test_an_endless_evaluation_episode_is_cut_at_the_stated_limit(caplog):
    agent = quick_agent(partial(Steady, length=-1), {"policy.num_simulations": 1})
    assert agent.deploy().lengths == [10_000]
    assert "cut after env.eval_max_episode_steps = 10000 steps" in caplog.text


def test_a_buffer_that_cannot_fit_is_refused_before_any_file_is_written():
    with pytest.raises(ConfigError, match=r"policy.replay_buffer_size of 10,000,000 needs 27\d\.\d GB"):
        quick_agent(partial(Spot, (96, 96, 3), high=255), {"policy.replay_buffer_size": 10**7})
    assert not list(Path().iterdir())


def test_the_limit_of_ulimit_counts():
    def train():
        limit = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        return main(["train", "CartPole-v1", "--set", "policy.replay_buffer_size=50_000_000"])

    with process_running(train) as process:
        assert exit_code(process) == 2
    assert "policy.replay_buffer_size of 50,000,000 needs" in Path("stderr.txt").read_text()


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": "500"}, [500]),
        ("4:memory:/job\n3:cpu:/other", {"memory/job/memory.limit_in_bytes": "70"}, [70]),
        ("0::/", {}, []),
    ],
)
def test_a_containers_limit_is_read(groups, files, limits, tmp_path):
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert control_group_limits(tmp_path) == limits


@pytest.mark.parametrize("length", [7, -1], ids=["episodes", "one endless episode"])
@pytest.mark.slow
def test_memory_is_flat_once_the_buffer_is_full(length):
    values = {"policy.replay_buffer_size": 1000, "policy.replay_ratio": 0.01, "policy.num_simulations": 2}
    values |= {"save.max_replayed_steps": 500, "save.interval_steps": 4000, "env.eval_max_episode_steps": 5}
    marks = []

    def measure(ctx):
        if ctx.env_step == 10_000:
            tracemalloc.start()
        if ctx.env_step in (12_400, 20_400):
            gc.collect()
            ours = [tracemalloc.Filter(True, f"*/lzero_ext/{folder}/*") for folder in ("algorithm", "envs")]
            traces = tracemalloc.take_snapshot().filter_traces(ours).traces
            marks.append((psutil.Process().memory_info().rss, sum(trace.size for trace in traces)))

    try:
        quick_agent(partial(Steady, length=length), values).use(measure).train(20_400)
    finally:
        tracemalloc.stop()
    resident, traced = np.subtract(*marks[::-1])
    assert resident < 4 * 2**20
    assert traced < 8000 * 4  # a list would take 8 bytes a step
