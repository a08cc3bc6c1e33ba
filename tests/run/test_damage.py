"""One damaged file, a deleted folder, a failed save or a smaller machine never costs a run."""

import json
import resource
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import episode, learnt_by, quick_agent, same, settings_with
from hypothesis import given
from hypothesis import strategies as st
from processes import exit_code, process_running
from toys import Spot

from lzero_ext import EfficientZeroAgent, ReplayBuffer, Transitions, resume_seeds, train_seeds
from lzero_ext.config.resolve import with_values
from lzero_ext.disk.store import Store
from lzero_ext.errors import CheckpointError, ConfigError, SaveError
from lzero_ext.model.support import Support
from lzero_ext.replay import archive
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

resume = EfficientZeroAgent.resume
SHORT = {"env.eval_kwargs.max_episode_steps": 5}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_chunk_that_all_saves_share_costs_only_its_steps(monkeypatch, caplog):
    monkeypatch.setattr(archive, "CHUNK_BYTES", 2000)
    agent = quick_agent(values=SHORT | {"save.interval_steps": 40}, exp_name="run")
    agent.train(300)
    first = json.loads(Path("run/saves/step_000000000300.json").read_text())["content"]["replay"]["steps"]
    flip_a_bit(Path(f"run/saves/data/{first['files'][0]}.safetensors"))
    resumed = resume("run")
    assert same(learnt_by(resumed)[0], learnt_by(agent)[0])
    assert 300 - first["rows"] <= len(resumed.replay) < 300 == resumed.env_steps
    assert f"goes on without {300 - len(resumed.replay)} of its 300 steps" in caplog.text
    resumed.train(40)
    caplog.clear()
    assert same(learnt_by(resume("run")), learnt_by(resumed))
    assert not caplog.text


@pytest.mark.slow
def test_whichever_file_is_damaged_the_weights_go_on():
    agent = quick_agent(values=SHORT, exp_name="whole")
    agent.train(100)
    for path in sorted(path for path in Path("whole").rglob("*") if path.is_file() and path.stat().st_size):
        shutil.rmtree("run", ignore_errors=True)
        flip_a_bit(shutil.copytree("whole", Path("run")) / path.relative_to("whole"))
        resumed = resume("run")
        assert same(learnt_by(resumed)[0], learnt_by(agent)[0]), path
        assert resumed.train(40).updates > agent.policy.learner.updates
        assert resume("run").env_steps == 140


def test_with_only_weights_left_the_budget_is_finished_and_the_loss_named(caplog):
    agent = quick_agent(values=SHORT | {"policy.eval_freq": 20}, exp_name="run")
    agent.use(lambda ctx: ctx.env_step == 100 and agent.interrupt()).train(200)
    shutil.rmtree("run/saves/data")
    resumed = resume("run")
    assert "of step 80. The replay data, the running episodes and any later steps are lost" in caplog.text
    assert resumed.finish().train_steps == 200


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(140, 300), st.sets(st.integers(0, 9)))
def test_what_remains_of_a_buffer_is_true_and_usable(tmp_path_factory, lengths, capacity, damaged):
    settings = settings_with(size=1, replay_buffer_size=200, use_priority=True)
    buffer, store = ReplayBuffer(with_values(settings, {"policy.batch_size": 2})), Store(tmp_path_factory.mktemp("s"))
    for index, length in enumerate(lengths * 2):
        buffer.push(episode(100 * index + np.arange(length), "terminated", first=100 * index))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archive, "CHUNK_BYTES", 1000)
        record = buffer.write_to(store)
    files = archive.files_of(record)
    for index in damaged & set(range(len(files))):
        (store.folder / "data" / f"{files[index]}.safetensors").unlink(missing_ok=True)
    smaller = with_values(buffer.settings, {"policy.replay_buffer_size": capacity})
    left = ReplayBuffer.read_from(store, record, smaller, salvage=True)
    left.push(episode([9000, 9001], first=9000))
    steps, held = (Transitions.join(list(x.transitions())) for x in (left, buffer))
    assert (steps.next_observation == steps.observation + 1).all()
    assert (steps.reward == steps.observation[:, 0]).all()
    assert set(steps.reward[steps.terminated]) <= set(held.reward[held.terminated])
    if not damaged:
        assert steps.reward[:-2].tolist() == held.reward[2 - len(steps.reward) :].tolist()
        assert len(left) >= min(len(buffer), capacity // 2 - 3)
    assert left.sample(2).is_step[0].all()


def within(room, work):
    """Whether it ends well in a process that can have only so many more bytes."""

    def limited():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room,) * 2)
        work()

    with process_running(limited) as process:
        return exit_code(process) == 0 or print(Path("stderr.txt").read_text())


@pytest.mark.parametrize("size", [None, 100_000])
def test_a_run_resumes_on_a_machine_that_its_buffer_does_not_fit(size):
    env = partial(Spot, (80, 80, 3), high=255)
    quick_agent(env, {"policy.replay_buffer_size": size}, exp_name="run").train(20)

    def go_on():
        if size:
            with pytest.raises(ConfigError, match=r"policy.replay_buffer_size of 100,000.*Lower it to"):
                resume("run", env=env)
        agent = resume("run", env=env, cfg={"policy.replay_buffer_size": 1000} if size else None)
        assert agent.train(4).train_steps == len(agent.replay) == 24

    assert within(2**30, go_on)


def test_steps_are_dropped_for_lack_of_memory_only_when_asked(monkeypatch):
    quick_agent(exp_name="run", values={"policy.random_collect_steps": 1000}).train(1000)
    for module in ("replay_buffer", "capacity"):
        monkeypatch.setattr(f"lzero_ext.replay.{module}.usable_memory", lambda: 60_000)
    with pytest.raises(ConfigError, match=r"holds 1,0\d\d observations.*set policy.replay_buffer_size to \d+"):
        resume("run")
    assert 400 < len(resume("run", cfg={"policy.replay_buffer_size": 500}).replay) < 500


@pytest.mark.parametrize(
    ("key", "value"),
    [("policy.model.latent_state_dim", 16_384), ("policy.batch_size", 100_000), ("policy.model.num_res_blocks", 64)],
)
def test_a_size_that_cannot_fit_is_refused_at_once_by_its_setting(key, value):
    wide = {"policy.model.latent_state_dim": 1024} if "blocks" in key else {}

    def build():
        with pytest.raises(ConfigError, match=f"Lower {key}"):
            quick_agent(values={key: value} | wide)

    assert within(2**30, build)
    assert [path.name for path in Path().iterdir()] == ["stderr.txt"]


def test_many_bins_cost_in_proportion_and_keep_the_mean():
    bins = {"policy.model.value_support_size": 16_384, "policy.model.reward_support_size": 16_384}
    quick_agent(values=SHORT).train(44)  # loads the kernels
    assert within(2**30, lambda: print(quick_agent(values=SHORT | bins).train(44).updates))
    values = torch.tensor([-70.0, 0.3, 5.0])
    for size in (256, 257):
        support = Support(20, size, after_h=False, smoothing=2)
        assert (support.encode(values) > 0).sum(1).tolist() == [6] * 3
        assert support.decode(support.encode(values).log()).tolist() == pytest.approx(values.tolist(), rel=1e-4)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["log", "ckpt", "saves", ""])
def test_a_folder_that_is_deleted_in_training_is_made_again(name):
    values = SHORT | {"log.interval": 20, "policy.eval_freq": 10, "save.interval_steps": 20}
    agent = quick_agent(values=values, exp_name="run")
    agent.use(lambda ctx: ctx.env_step == 80 and shutil.rmtree(Path("run", name))).train(120)
    assert same(learnt_by(resume("run")), learnt_by(agent))
    assert read_curves(RunFolder("run"))["test/reward"][-1].step == 120


def test_seeds_are_finished_without_their_logs():
    first = train_seeds("CartPole-v1", [1], 8, "runs", SHORT, jobs=1)
    shutil.rmtree("runs/seed_1/log")
    assert resume_seeds("runs").mean == first.mean


@pytest.mark.mostly_slow
@pytest.mark.parametrize("values", [{"save.interval_steps": 60}, {"policy.eval_freq": 20}, {}], ids=str)
def test_after_a_failed_write_finish_gives_the_undisturbed_result(values):
    whole, agent = quick_agent(values=SHORT | values), quick_agent(values=SHORT | values, exp_name="run")
    whole.train(120)

    def fail_and_finish():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE)
        agent.use(lambda ctx: ctx.env_step == 48 and limit((50_000, resource.RLIM_INFINITY)))
        with pytest.raises(SaveError):
            agent.train(120)
        limit((resource.RLIM_INFINITY,) * 2)
        agent.finish()

    with process_running(fail_and_finish) as process:
        assert exit_code(process) == 0
    assert same(learnt_by(resume("run")), learnt_by(whole))
    assert same(load_checkpoint("run")["model"], load_checkpoint(whole.exp_name)["model"])


def test_closing_between_two_calls_changes_nothing():
    whole, agent = quick_agent(values=SHORT), quick_agent(values=SHORT)
    whole.train(120)
    agent.train(60)
    agent.close()
    agent.train(60)
    assert same(learnt_by(agent), learnt_by(whole))


def test_a_flipped_bit_in_a_checkpoint_is_noticed(caplog):
    quick_agent(values=SHORT, exp_name="run").train(48)
    flip_a_bit(Path("run/ckpt/ckpt_best.pth.tar"))
    with pytest.raises(CheckpointError, match="damaged"):
        load_checkpoint("run/ckpt/ckpt_best.pth.tar")
    assert load_checkpoint("run")["last_step"] == 48
    assert "ckpt_latest.pth.tar instead" in caplog.text
