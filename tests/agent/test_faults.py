"""Signals, kills, full disks, damaged files and rival processes lose no more than the time since the last save."""

import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import QUICK, learnt_by, quick_agent, same
from processes import exit_code, has_ended, process_running, saved_steps, wait_until
from toys import Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.errors import CheckpointError, FolderInUseError
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

resume = EfficientZeroAgent.resume


def train_command(values, steps=10**7):
    settings = [f"--set={key}={value}" for key, value in (QUICK | values).items()]
    return ["train", "CartPole-v1", "--out", "run", "--steps", str(steps), *settings]


def unbroken(values, steps):
    agent = quick_agent(values=values, exp_name="unbroken")
    agent.train(steps)
    return agent


def files_of(step):
    index = json.loads(Path(f"run/saves/step_{step:012d}.json").read_text())
    return [Path(f"run/saves/data/{digest}.safetensors") for digest in (index["arrays"], *index["files"])]


@pytest.mark.slow
def test_thirty_kills_at_random_moments_change_nothing():
    values = {"save.interval_steps": 20, "save.keep": 2, "log.interval": 20, "policy.eval_freq": 20}
    values |= {"policy.use_priority": True, "policy.replay_buffer_size": 500, "env.eval_max_episode_steps": 20}
    unbroken(values, 100)  # loads the kernels before the forks
    rng, during_saves, reached = np.random.default_rng(0), 0, 0

    def half_written():
        return [*Path("run/saves").glob(".*.partial"), *Path("run/saves/data").glob(".*.partial")]

    for kill in range(30):
        with process_running(main, ["resume", "run"] if kill else train_command(values)) as process:
            if kill % 5 < 4:  # the others die while they are resuming
                wait_until(lambda reached=reached: max(saved_steps(), default=0) > reached)
            time.sleep(rng.uniform(0, 0.08))
            if kill % 5 < 2:
                wait_until(half_written)
        assert process.exitcode == -signal.SIGKILL
        during_saves += kill % 5 < 4 and bool(half_written())
        before, reached = reached, resume("run").env_steps
        assert before <= reached == saved_steps()[-1]
    assert during_saves >= 3
    assert "damaged" not in Path("stderr.txt").read_text()

    resumed = resume("run")
    resumed.train(100)
    expected = unbroken(values, resumed.env_steps)
    assert same(learnt_by(resumed), learnt_by(expected))
    ours, theirs = (read_curves(RunFolder(agent.exp_name))["train/total_loss"] for agent in (resumed, expected))
    assert [(point.step, point.value) for point in ours] == [(point.step, point.value) for point in theirs]
    assert set(Path("run/saves/data").iterdir()) == {path for step in saved_steps() for path in files_of(step)}


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_to_the_whole_group_saves_and_ends_every_process(number):
    values = {"env.manager.type": "subprocess", "log.interval": 100}
    with process_running(main, train_command(values)) as process:
        wait_until(lambda: "train/total_loss" in read_curves(RunFolder("run")))
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        assert exit_code(process) == 128 + number
    assert len(workers) >= 4
    assert all(map(has_ended, workers))
    resumed = resume("run")
    assert f"Stopped at step {resumed.env_steps:,} of 10,000,000. It is saved." in Path("stderr.txt").read_text()
    assert resumed.env_steps >= 100
    resumed.train(40)
    assert same(learnt_by(resumed), learnt_by(unbroken(values, resumed.env_steps)))


@pytest.mark.parametrize("stage", ["push", "learn"])
@pytest.mark.slow
def test_a_signal_does_not_wait_for_a_long_pass(stage):
    values = {"policy.update_per_collect": 10, "policy.n_sample": 20, "policy.eval_freq": 10}
    agent = quick_agent(values=values, exp_name="run")
    agent.use(lambda ctx: ctx.env_step == 80 and signal.raise_signal(signal.SIGINT), after=stage)
    with pytest.raises(KeyboardInterrupt):
        agent.train(120)
    resumed = resume("run", without="middleware")
    assert (resumed.env_steps, resumed.policy.learner.updates) == (80, 10 if stage == "push" else 20)
    resumed.finish()
    assert same(learnt_by(resumed), learnt_by(unbroken(values, 120)))
    assert [point.step for point in read_curves(RunFolder("run"))["test/reward"]] == [60, 80, 100, 120]


def test_a_second_ctrl_c_ends_a_stuck_run_with_the_previous_save():
    def get_stuck(ctx):
        if ctx.env_step == 120:
            Path("stuck").touch()
            for _ in range(60_000):  # a signal that came just before one long sleep would wait for its end
                time.sleep(0.01)

    def train():
        quick_agent(values={"save.interval_steps": 100}, exp_name="run").use(get_stuck).train(1000)

    with process_running(train) as process:
        wait_until(Path("stuck").exists)
        os.kill(process.pid, signal.SIGINT)
        wait_until(lambda: "Another Ctrl-C stops at once" in Path("stderr.txt").read_text())
        os.kill(process.pid, signal.SIGINT)
        assert exit_code(process) != 0
    assert resume("run").env_steps == 100


def test_a_programs_own_signal_handler_is_left_alone():
    seen = []
    previous = signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
    try:
        quick_agent().use(lambda ctx: signal.raise_signal(signal.SIGTERM)).train(8)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == [1, 1]


def test_worker_processes_do_not_outlive_a_killed_run():
    with process_running(main, train_command({"env.manager.type": "subprocess", "log.interval": 4})) as process:
        wait_until(lambda: read_curves(RunFolder("run")))
        workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) >= 4
    wait_until(lambda: all(map(has_ended, workers)), seconds=20)


@pytest.mark.parametrize("room", [100, 50_000])
def test_a_full_disk_leaves_the_previous_save_whole(room):
    before = quick_agent(exp_name="run")
    before.train(100)

    def resume_with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # a write past this fails, as on a full disk
        return main(["resume", "run", "--steps", "100"])

    with process_running(resume_with_little_room) as process:
        assert exit_code(process) == 1
    assert "lzero-ext: Cannot write" in Path("stderr.txt").read_text()
    assert same(learnt_by(resume("run")), learnt_by(before))
    assert load_checkpoint("run")["last_step"] == 100
    assert not list(Path("run").rglob("*.partial"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: os.truncate(path, 40), lambda path: os.truncate(path, 0)])
@pytest.mark.parametrize("part", ["index", "weights", "replay"])
def test_a_damaged_save_is_named_and_the_one_before_it_is_used(harm, part, caplog):
    first = quick_agent(values={"save.interval_steps": 60}, exp_name="run")
    first.train(100)
    index = Path("run/saves/step_000000000100.json")
    harm({"index": index, "weights": files_of(100)[0], "replay": files_of(100)[1]}[part])
    resumed = resume("run")
    assert f"{index} is damaged" in caplog.text
    assert resumed.env_steps == 60
    resumed.finish()
    assert same(learnt_by(resume("run")), learnt_by(first))


def test_with_no_whole_save_and_no_checkpoint_each_is_named():
    quick_agent(exp_name="run").train(8)
    for path in Path("run/saves/data").iterdir():
        path.unlink()
    shutil.rmtree("run/ckpt")
    with pytest.raises(CheckpointError, match=r"(?s)08\.json is damaged.*00\.json is damaged.*no whole save"):
        resume("run")


def test_two_processes_cannot_write_to_one_folder():
    with process_running(main, train_command({})):
        wait_until(saved_steps)
        with pytest.raises(FolderInUseError, match="Another agent or process is writing"):
            resume("run")
    first, second = resume("run"), resume("run")
    first.train(8)
    with pytest.raises(FolderInUseError, match="Another agent has trained in run since"):
        second.train(8)


def test_old_saves_are_pruned():
    quick_agent(Steady, {"save.interval_steps": 20, "save.keep": 2}, exp_name="run").train(100)
    assert saved_steps() == [80, 100]
    assert set(Path("run/saves/data").iterdir()) == {*files_of(80), *files_of(100)}


def test_saves_come_by_the_clock_too():
    quick_agent(Steady, {"save.interval_seconds": 1e-6, "save.keep": 9}, exp_name="run").train(16)
    assert saved_steps() == [0, 4, 8, 12, 16]


def test_interrupt_saves_and_returns_and_says_how_to_go_on(caplog):
    agent = quick_agent(Steady, exp_name="run")
    assert agent.use(lambda ctx: ctx.env_step == 60 and agent.interrupt()).train(100).stopped_early
    assert "run', env=...).use(...).finish()" in caplog.text
    assert resume("run", env=Steady).steps_left == agent.steps_left == 40
    assert agent.finish().train_steps == 100
