from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import episode, settings_with
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext.algorithm.bootstrap import Bootstrap, ByValueHead
from lzero_ext.algorithm.targets import lambda_return, make_targets
from lzero_ext.model.actions import actions_of
from lzero_ext.replay import Batch, ReplayBuffer

N_STEP = {"td_lambda": 1, "off_policy_correction": False}


def buffer_with(*episodes, **policy):
    buffer = ReplayBuffer(settings_with(size=1, **policy))
    for transitions in episodes:
        buffer.push(transitions)
    return buffer


def unroll(buffer, slots, value=lambda observation: 10.0, reward_scale=1.0):
    """The targets at `slots`, and the values among them [B, K + 1], for a value head that gives `value`."""
    policy = buffer.settings.policy

    def values(observations, rows):
        return np.float32([*(value(observation[0]) for observation in observations), 12345])[rows]

    bootstrap = ByValueHead(SimpleNamespace(values=values, actions=actions_of(policy.model)), None, policy)
    batch = buffer.batch_at(np.array(slots), np.ones(len(slots), np.float32), np.random.default_rng(0), reward_scale)
    batch = Batch._make(map(torch.from_numpy, bootstrap.prepare(batch)))
    targets = make_targets(batch, bootstrap(batch), policy)
    return targets, targets.values.T.numpy()


def test_the_lambda_return_on_worked_numbers():
    rewards, discounts, values, traces = torch.tensor([[1.0, 2, 4], [0.5, -1, 0.5], [10, 20, 40], [0.5, 0.25, 1]])
    second = 2 - (0.75 * 20 + 0.25 * (4 + 0.5 * 40))
    assert lambda_return(rewards, discounts, values, traces) == 1 + 0.5 * (0.5 * 10 + 0.5 * second)


@pytest.mark.parametrize(("end", "target"), [("truncated", 10), (None, 10), ("terminated", 1), ("both", 1)])
def test_the_last_steps_target(end, target):
    _, values = unroll(buffer_with(episode([1, 1, 1], end), discount_factor=0.9), [2])
    assert values[0, 0] == pytest.approx(target)


def test_past_a_termination_the_absorbing_state_is_trained():
    buffer = buffer_with(episode([1, 2, 4], "terminated", actions=[1, 0, 1]), discount_factor=0.5, td_steps=2, **N_STEP)
    batch, values = unroll(buffer, [0])
    assert values[0] == pytest.approx([1 + 1 + 2.5, 2 + 2, 4, 0, 0, 0])
    assert batch.prefixes[:, 0].tolist() == [1, 3, 7, 7, 0]  # the prefix is reset after four steps
    assert batch.value_mask[:, 0].tolist() == [1, 1, 1, 1, 1, 1]
    assert batch.consistency_mask[:, 0].tolist() == [1, 1, 1, 0, 0]
    assert batch.policies[:, 0].sum(-1).tolist() == [1, 1, 1, 0, 0, 0]
    assert batch.actions[:3, 0].tolist() == [1, 0, 1]
    assert batch.observations[:4, 0, 0].tolist() == [0, 1, 2, 3]
    assert set(unroll(buffer, [0] * 30)[0].actions[4].tolist()) == {0, 1}


def test_past_a_truncation_everything_is_masked():
    later = episode([100, 100], serial=3, first=50)
    buffer = buffer_with(episode([1, 2, 4], "truncated"), later, discount_factor=0.5, td_steps=2, **N_STEP)
    batch, values = unroll(buffer, [0], value=lambda observation: 8 * observation)
    assert values[0, :4] == pytest.approx([1 + 1 + 16 / 4, 2 + 2 + 24 / 4, 4 + 24 / 2, 24])
    assert batch.value_mask[:, 0].tolist() == [1, 1, 1, 1, 0, 0]
    assert batch.consistency_mask[:, 0].tolist() == [1, 1, 1, 0, 0]
    assert batch.policies[:, 0].sum(-1).tolist() == [1, 1, 1, 0, 0, 0]


def test_the_prefix_resets_alike_in_every_batch_row():
    batch, _ = unroll(buffer_with(episode([1, 2, 4, 8, 16, 32, 64, 128]), lstm_horizon_len=3), [0, 1, 2, 0, 0, 1, 0])
    from_0, from_1, from_2 = [1, 3, 7, 8, 24], [2, 6, 14, 16, 48], [4, 12, 28, 32, 96]
    assert batch.prefixes.T.tolist() == [from_0, from_1, from_2, from_0, from_0, from_1, from_0]


def test_without_the_value_prefix_targets_are_single_rewards():
    batch, _ = unroll(buffer_with(episode([1, 2, 4, 8, 16]), use_value_prefix=False), [0], reward_scale=2.0)
    assert batch.prefixes[:, 0].tolist() == [0.5, 1, 2, 4, 8]


@pytest.mark.parametrize(
    ("age", "corrected", "horizon"), [(29, True, 5), (30, True, 4), (95, True, 2), (400, True, 1), (400, False, 5)]
)
def test_age_shortens_the_horizon(age, corrected, horizon):
    policy = {"off_policy_correction": corrected, "off_policy_method": "age", "td_steps": 5, "td_lambda": 1}
    buffer = buffer_with(episode([1] * age), max_env_step=100, discount_factor=1, **policy)
    assert unroll(buffer, [0], value=lambda _: 0)[1][0, 0] == horizon


@pytest.mark.parametrize(("corrected", "carried"), [(True, 0.8 * 0.25), (False, 0.8)])
def test_the_trace_is_cut_where_the_search_now_prefers_another_action(corrected, carried):
    data = episode([1, 2], "terminated", policies=[[0.2, 0.8]] * 2)
    buffer = buffer_with(data, discount_factor=1, td_lambda=0.8, off_policy_correction=corrected)
    assert unroll(buffer, [0])[1][0, 0] == pytest.approx(1 + (1 - carried) * 10 + carried * 2)


def test_root_values_bootstrap_where_there_has_been_a_search():
    data = episode([1, 1, 1], values=[0, 50, np.nan])
    buffer = buffer_with(data, discount_factor=1, td_steps=1, use_root_value=True)
    assert unroll(buffer, [0], reward_scale=2.0)[1][0, :3] == pytest.approx([25.5, 10.5, 10.5])


@given(
    st.lists(st.integers(-5, 5), min_size=1, max_size=14),
    st.sampled_from(["terminated", "truncated", None]),
    st.integers(1, 6),
    st.floats(0, 1),
)
def test_value_targets_are_the_textbook_mix_of_n_step_returns(rewards, end, td_steps, td_lambda):
    length, discount = len(rewards), 0.9

    def value(t):
        return 0 if t == length and end == "terminated" else np.cos(t) + 2

    def n_step(t, n):
        return sum(discount**i * rewards[t + i] for i in range(n)) + discount**n * value(t + n)

    def mixed(t):
        horizon = min(td_steps, length - t)
        shorter = sum((1 - td_lambda) * td_lambda ** (n - 1) * n_step(t, n) for n in range(1, horizon))
        return shorter + td_lambda ** (horizon - 1) * n_step(t, horizon)

    policy = {"td_steps": td_steps, "td_lambda": td_lambda, "discount_factor": discount, "off_policy_correction": False}
    _, values = unroll(buffer_with(episode(rewards, end), **policy), range(length), value)
    for start in range(length):
        expected = [mixed(t) for t in range(start, min(length, start + 6))]
        assert values[start, : len(expected)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("policy", "targets"),
    [
        ({"value_target": "td"}, [6, 6, 6, 6]),
        ({"value_target": "search"}, [20, 6, 40, 50]),
        ({"value_target": "mixed", "mixed_value_start": 4, "mixed_value_age": 2}, [20, 6, 40, 6]),
        ({"value_target": "mixed", "mixed_value_start": 5, "mixed_value_age": 2}, [6, 6, 6, 6]),
    ],
)
def test_search_values_are_targets_once_there_are_some_and_the_data_is_old(policy, targets):
    buffer = buffer_with(episode([1] * 4, values=[20, np.nan, 40, 50]), discount_factor=0.5, td_steps=1, **policy)
    assert unroll(buffer, [0])[1][0, :4] == pytest.approx(targets)


@pytest.mark.parametrize(
    ("sizes", "action", "policy", "agreement"),
    [
        ({"continuous_action_space": True}, [0.5, 0.5], [np.arctanh(0.5)] * 2 + [1e-8] * 2, 1),
        ({"continuous_action_space": True}, [0.3, 0.0], [0, 0, 1e-8, 1e-8], (np.exp(-0.5) + 1) / 2),
        ({"continuous_action_space": True}, [0.9, -0.9], [0, 0, 0, 0], 1),
        ({"action_counts": [2, 2]}, [0, 1, 1, 0], [0.8, 0.2, 0.6, 0.4], (0.25 + 1) / 2),
    ],
)
def test_the_trace_is_cut_as_far_as_a_sampled_action_is_from_the_search(sizes, action, policy, agreement):
    steps = episode([0, 8], "terminated")._replace(
        action=np.array([action] * 2), policy=np.array([policy] * 2), legal=np.ones((2, len(action)), bool)
    )
    buffer = buffer_with(steps, actions=len(action), model=sizes, discount_factor=1, td_lambda=1)
    assert unroll(buffer, [0], value=lambda _: 0)[1][0, 0] == pytest.approx(8 * agreement, rel=1e-4)


@pytest.mark.parametrize(
    ("policy", "first_q", "value"),
    [
        ({}, 1 + 0.5 * 10 + 0.5 * (2 + 10), 0.5 * 10 + 0.5 * 12),
        ({"off_policy_correction": False}, 13, 13),
        ({"off_policy_method": "age", "max_env_step": 10}, 11, 11),
        ({"use_root_value": True}, 1 + 0.5 * 30 + 0.5 * (2 + 40), 0.5 * 10 + 0.5 * 37),
        ({"value_target": "search"}, 12, 20),
    ],
)
def test_the_papers_targets_are_switches_beside_q_heads_too(policy, first_q, value):
    buffer = buffer_with(
        episode([1, 2, 4], values=[20, 30, 40]), q_heads=True, td_steps=2, td_lambda=1, discount_factor=1, **policy
    )
    batch = Batch._make(map(torch.from_numpy, buffer.batch_at(np.array([0]), np.ones(1), None, 1.0)))
    judged = Bootstrap(torch.full_like(batch.is_step, 10), torch.full_like(batch.rewards, 0.5))
    targets = make_targets(batch, judged, buffer.settings.policy)
    assert (targets.first_q.item(), targets.values[0].item()) == (first_q, value)
