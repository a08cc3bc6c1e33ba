"""The buffer as a public class: saved, loaded, and used to start another run."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import episode, quick_agent, random_buffer, same, settings_with
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from toys import Drift, Match

from lzero_ext import ReplayBuffer, Transitions
from lzero_ext.disk.store import Store
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.replay import archive

PUSHES = st.tuples(st.integers(0, 3), st.integers(1, 9), st.sampled_from([None, "terminated", "truncated"]))


def view_of(buffer):
    """Sampling shows the priorities and the use counts, and `stalest` the staleness."""
    batch = buffer.sample(2, np.random.default_rng(0), beta=0.5) if buffer.can_sample(2) else None
    drawn = batch and (batch.slots, batch.weights, batch.observations, batch.rewards)
    return list(buffer.transitions()), tuple(buffer.statistics(50)), buffer.stalest(5).slots, drawn


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(20, 60), st.lists(st.tuples(PUSHES, st.booleans()), min_size=1, max_size=20))
@pytest.mark.slow
def test_a_loaded_buffer_goes_on_like_the_original(tmp_path_factory, monkeypatch, capacity, steps):
    """Saves come at any point of the ring, in chunks of a few slots, with episodes open across them."""
    monkeypatch.setattr(archive, "CHUNK_BYTES", 100)
    folder = tmp_path_factory.mktemp("replay")
    made = settings_with(1, batch_size=2, replay_buffer_size=capacity, use_priority=True, max_use=3)
    original, loaded, serials = ReplayBuffer(made), ReplayBuffer(made), [0] * 4
    for update, ((env_id, length, end), saves) in enumerate(steps):
        new = episode([update] * length, end, env_id, serials[env_id], first=1000 * env_id + serials[env_id])
        serials[env_id] += length
        for buffer in (original, loaded):
            buffer.push(new, update + np.arange(length, dtype=float), update)
        if saves:
            original.save(folder)
            loaded = ReplayBuffer.load(folder)
        assert loaded.count() == original.count() > 0
        assert same(view_of(loaded), view_of(original))


def test_a_second_save_writes_only_what_has_changed():
    def sizes():
        return {path: path.stat().st_size for path in Path("data/data").iterdir()}

    buffer = random_buffer(settings_with(1000), count=10_000)
    buffer.save("data")
    before = sizes()
    buffer.push(next(buffer.transitions()).select(slice(100)))
    buffer.sample(64)
    buffer.save("data")
    assert sum(before.values()) > 40e6
    assert sum(size for path, size in sizes().items() if path not in before) < 5e6
    assert same(list(ReplayBuffer.load("data").transitions()), list(buffer.transitions()))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "values"), [("CartPole-v1", {}), ("Pendulum-v1", {}), (Drift, {"policy.model.frame_stack_num": 3})]
)
def test_a_warm_start_holds_the_same_data(env, values):
    first = quick_agent(env, values)
    first.train(60)
    first.replay.save("data")
    for source in (first.replay, "data", first.exp_name):
        second = quick_agent(env, values | {"env.collector_env_num": 1}, replay=source)
        assert same(list(second.replay.transitions()), list(first.replay.transitions()))


def test_a_warm_start_is_learnt_from():
    env = partial(Match, answers=(1, 1))
    random_play = quick_agent(env, {"policy.random_collect_steps": 400})
    random_play.train(400)
    values = {"policy.random_collect_steps": 0, "policy.update_per_collect": 200}
    warm, cold = quick_agent(env, values, replay=random_play.replay), quick_agent(env, values)
    assert (warm.train(4).updates, cold.train(4).updates) == (200, 0)
    assert (warm.batch_evaluate(20).eval_value, cold.batch_evaluate(20).eval_value) == (1, 0)


def test_data_from_another_environment_is_refused():
    quick_agent(exp_name="run").train(8)
    with pytest.raises(ConfigError, match="observation_shape = 4, but here it is 6"):
        quick_agent("Acrobot-v1", replay="run")
    with pytest.raises(CheckpointError, match="no replay data in"):
        quick_agent(replay="nowhere")


@pytest.mark.parametrize(
    ("column", "value"), [("next", 10**6), ("next", 0), ("action", 2), ("kind", 9), ("reward", np.nan)]
)
def test_data_with_right_checksums_and_wrong_content_never_reaches_the_kernels(column, value):
    buffer = ReplayBuffer(settings_with(1))
    buffer.push(episode([1, 2, 3]))
    buffer._storage.slots[column][1] = value
    buffer.save("data")
    with pytest.raises(CheckpointError, match="is damaged"):
        ReplayBuffer.load("data")


def test_a_newer_format_is_named_and_left_alone():
    buffer, store = random_buffer(settings_with()), Store(Path("data"))
    store.write_index("replay.json", {"replay": buffer.write_to(store) | {"format_version": 99}}, [])
    with pytest.raises(CheckpointError, match=r"replay data has format 99.*Upgrade"):
        ReplayBuffer.load("data")
    Path("data/replay.json").write_text(json.dumps({"format_version": 7}))
    with pytest.raises(CheckpointError, match=r"has format 7.*Upgrade"):
        ReplayBuffer.load("data")


@pytest.mark.parametrize(("slots", "priorities"), [([0], [np.nan]), ([10**9], [1]), ([-1], [1]), ([0, 1], [1])])
def test_bad_priorities_are_refused(slots, priorities):
    with pytest.raises(ConfigError):
        random_buffer(settings_with(use_priority=True)).update_priorities(slots, priorities)


def test_a_plain_config_makes_a_buffer():
    buffer = ReplayBuffer({"policy": {"model": {"observation_shape": 1, "action_space_size": 2}}})
    buffer.push(episode([1, 2, 3], "terminated"))
    assert Transitions.join(list(buffer.transitions())).reward.tolist() == [1, 2, 3]


def test_data_with_other_dynamics_is_taken_only_when_asked():
    quick_agent(values={"env.action_repeat": 2}, exp_name="run").train(8)
    with pytest.raises(ConfigError, match=r"env.action_repeat = 2, but here it is 1.*allow_changed_spaces"):
        quick_agent(replay="run")
    assert len(quick_agent(values={"env.allow_changed_spaces": True}, replay="run").replay) == 8


def test_a_warm_start_loses_no_step(monkeypatch):
    quick_agent(values={"policy.random_collect_steps": 400}, exp_name="run").train(200)
    with pytest.raises(ConfigError, match=r"Raise policy.replay_buffer_size from 100 to 2\d\d"):
        quick_agent(values={"policy.replay_buffer_size": 100}, replay="run")
    monkeypatch.setattr("lzero_ext.replay.capacity._DEFAULT_CAPACITY", 100)
    assert len(quick_agent(replay="run").replay) == 200
