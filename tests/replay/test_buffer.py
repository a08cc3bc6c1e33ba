import numpy as np
import pytest
from helpers import episode, settings_with
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext.errors import ConfigError
from lzero_ext.replay import ReplayBuffer
from lzero_ext.replay.segment_tree import find_largest, new_tree, set_leaves


def buffer_with(count, priorities=None, **policy):
    buffer = ReplayBuffer(settings_with(size=1, batch_size=2, **policy))
    buffer.push(episode([1] * count), None if priorities is None else np.array(priorities, float))
    return buffer


def frequencies(buffer, count):
    rng = np.random.default_rng(0)
    return np.bincount(np.concatenate([buffer.sample(count, rng).slots for _ in range(3000)])) / (3000 * count)


@given(st.integers(1, 5000), st.integers(0, 1000))
def test_the_tree_tracks_sum_and_order(size, seed):
    rng, tree, leaves = np.random.default_rng(seed), new_tree(size, np.float32), np.zeros(size, np.float32)
    for _ in range(3):
        indices = rng.permutation(size)[:50]
        leaves[indices] = rng.random(len(indices)) + 0.1
        set_leaves(tree, indices, leaves[indices].astype(float))
    found = np.empty(min(size, 20), np.int64)
    find_largest(tree, found, np.empty(len(found)))
    assert found.tolist() == np.argsort(-leaves, kind="stable")[:20].tolist()
    assert (tree.total, tree.peak) == (pytest.approx(leaves.sum(dtype=float)), leaves.max())


@given(
    st.integers(20, 60),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([None] * 4 + ["terminated", "truncated"])), min_size=70),
)
def test_unrolls_follow_one_episode_through_interleaving_and_wrap_around(capacity, steps):
    buffer, serials, numbers = (
        buffer_with(0, replay_buffer_size=capacity, lstm_horizon_len=6),
        [0] * 4,
        [0, 1000, 2000, 3000],
    )
    taken = set()
    for env_id, end in steps:
        buffer.push(episode([numbers[env_id]], end, env_id, serials[env_id], first=numbers[env_id]))
        taken.add(numbers[env_id])
        serials[env_id] += 1
        numbers[env_id] += 2 if end else 1
    held = buffer.stalest(1000)
    assert len(set(held.observations[:, 0])) == len(buffer) == capacity - buffer.statistics(0).segments
    batch = buffer.batch_at(held.slots, np.ones(len(buffer), np.float32), np.random.default_rng(0), 1.0)
    for row, start in enumerate(batch.observations[0, :, 0]):
        length = int(batch.is_step[:-1, row].sum())
        assert length >= 1
        assert all(start + k in taken for k in range(length))
        assert batch.observations[: length + 1, row, 0].tolist() == [start + k for k in range(length + 1)]
        assert batch.rewards[:, row].sum() == sum(start + k for k in range(length))
    assert set(buffer.sample(len(buffer), np.random.default_rng(0)).slots) <= set(held.slots)


def test_each_observation_is_stored_once_and_a_running_episode_is_usable():
    buffer = buffer_with(10)
    buffer.push(episode([1] * 5, serial=10, first=10))
    statistics = buffer.statistics(0)
    assert (statistics.transitions, statistics.segments, statistics.episodes) == (15, 1, 0)
    assert buffer.can_sample(15)


def test_a_gap_in_the_serial_numbers_truncates():
    buffer = buffer_with(3)
    buffer.push(episode([1] * 3, serial=4, first=50))
    batch = buffer.batch_at(np.array([0]), np.ones(1, np.float32), np.random.default_rng(0), 1.0)
    assert batch.is_step[:6, 0].tolist() == [1, 1, 1, 0, 0, 0]
    assert not batch.is_terminal.any()


def test_sampling_follows_priority_to_the_power_alpha():
    buffer = buffer_with(4, [1, 4, 9, 16], use_priority=True, priority_prob_alpha=0.5)
    assert frequencies(buffer, 4) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)


def test_without_priorities_sampling_is_uniform():
    buffer = buffer_with(4, [1, 4, 9, 16])
    buffer.update_priorities(np.array([0]), np.array([100.0]))
    assert frequencies(buffer, 4) == pytest.approx([0.25] * 4, abs=0.015)
    assert (buffer.sample(4, np.random.default_rng(0)).weights == 1).all()


@pytest.mark.parametrize("beta", [0.4, 1.0])
def test_importance_weights(beta):
    priorities = np.arange(1.0, 41.0)
    batch = buffer_with(40, priorities, use_priority=True).sample(30, np.random.default_rng(0), beta)
    expected = (40 * priorities[batch.slots] ** 0.6 / (priorities**0.6).sum()) ** -beta
    assert batch.weights == pytest.approx(expected / expected.max(), rel=1e-5)


def test_the_ceiling_holds_at_push_and_at_update():
    buffer = buffer_with(3, [1, 1, 1000], use_priority=True, priority_prob_alpha=1, max_priority=2)
    buffer.update_priorities(np.array([1]), np.array([1e9]))
    assert frequencies(buffer, 3) == pytest.approx([0.2, 0.4, 0.4], abs=0.015)
    assert buffer.statistics(0).max_priority == pytest.approx(2)


def test_new_data_gets_the_highest_priority():
    buffer = buffer_with(2, [1, 3], use_priority=True, priority_prob_alpha=1)
    buffer.push(episode([1], serial=2))
    assert buffer.statistics(0).mean_priority == pytest.approx(7 / 3)


def test_zero_errors_leave_sampling_valid():
    assert frequencies(buffer_with(2, [0, 0], use_priority=True), 2) == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("use_priority", [False, True])
def test_max_use_spends_the_buffer_until_new_data_comes(use_priority):
    buffer, rng, drawn = buffer_with(8, range(1, 9), max_use=3, use_priority=use_priority), np.random.default_rng(0), []
    while buffer.can_sample(4):
        drawn += buffer.sample(4, rng).slots.tolist()
        buffer.update_priorities(np.array(drawn), np.full(len(drawn), 5.0))
    assert np.bincount(drawn).tolist() == [3] * 8
    assert buffer.statistics(0).mean_use == 3
    buffer.push(episode([1, 1], serial=8))
    assert set(buffer.sample(4, rng).slots) == {8, 9}


def test_reanalysis_takes_the_stalest_first_and_stores_its_targets():
    buffer = buffer_with(3)
    buffer.push(episode([1, 1], serial=3, values=[0, np.nan]), update=5)
    assert buffer.stalest(9).slots.tolist() == [4, 0, 1, 2, 3]
    buffer.refresh(np.array([4, 0]), np.array([[1, 0], [0, 1]]), np.zeros(2), update=10)
    assert buffer.stalest(4).slots.tolist() == [1, 2, 3, 0]
    assert buffer.statistics(12).mean_staleness == pytest.approx((2 + 12 + 12 + 7 + 2) / 5)
    batch = buffer.batch_at(np.array([0]), np.ones(1, np.float32), np.random.default_rng(0), 1.0)
    assert batch.policies[:5, 0, 0].tolist() == [0, 0.5, 0.5, 0.5, 1]


def test_a_buffer_that_cannot_fit_is_refused():
    with pytest.raises(ConfigError, match=r"policy.replay_buffer_size of 2,000,000,000 needs .* GB"):
        ReplayBuffer(settings_with(size=96 * 96 * 3, replay_buffer_size=2_000_000_000), np.uint8)
