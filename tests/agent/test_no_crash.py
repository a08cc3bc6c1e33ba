"""Every public way into a kernel, with arguments of the wrong shape, type or range: it works, or raises our error."""

import contextlib
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from helpers import episode, quick_agent, same, settings_with, weights_of
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Match

from lzero_ext import ReplayBuffer
from lzero_ext.algorithm.context import Observations
from lzero_ext.errors import ConfigError


def with_value(value, array):
    changed = array.astype(np.result_type(array.dtype, np.asarray(value).dtype))
    changed.reshape(-1)[-1:] = value
    return changed


HARMS = st.sampled_from(
    [
        *(partial(with_value, value) for value in (-1, 10**9, -(10**9), 0.5, np.nan, np.inf)),
        *(lambda x, dtype=dtype: x.astype(dtype) for dtype in (np.float16, np.float64, np.uint8, bool, str, object)),
        *(lambda x, value=value: value for value in (None, "text", -1, 10**30, [[1], [1, 2]])),
        lambda x: x[:0],
        lambda x: x[1:],
        lambda x: x[None],
        lambda x: x[..., :1],
        lambda x: np.concatenate([x] * 3, -1),
        lambda x: x[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        np.ndarray.tolist,
    ]
)


def harmed(value, data):
    """With one array or number changed."""
    if not isinstance(value, tuple):
        with np.errstate(all="ignore"):
            return data.draw(HARMS)(np.atleast_1d(value))
    index = data.draw(st.sampled_from([i for i, part in enumerate(value) if part is not None]))
    parts = [*value[:index], harmed(value[index], data), *value[index + 1 :]]
    return value._make(parts) if hasattr(value, "_make") else tuple(parts)


MIXED = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 1), np.uint8), level=spaces.Box(0, 1))
CUES = [{"image": np.full((6, 6, 1), x, np.uint8), "level": np.float32([x])} for x in (0, 1)]
AGENTS = {
    "listed": ("CartPole-v1", {"policy.use_priority": True}),
    "continuous": ("Pendulum-v1", {"preset": "classic"}),
    "image": (partial(Match, MIXED, CUES), {"policy.model.frame_stack_num": 2}),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", AGENTS)
def test_harmed_arguments(kind):
    env, values = AGENTS[kind]
    agent = quick_agent(env, values | {"env.eval_max_episode_steps": 2, "policy.replay_buffer_size": 200})
    agent.train(48)
    policy, buffer, rng = agent.policy, agent.replay, np.random.default_rng(0)
    batch, steps, (slots, rows, legal) = buffer.sample(16, rng), next(buffer.transitions()), buffer.stalest(4)
    seen = Observations(rows, legal)
    calls = [
        (policy.learn_mode.forward, (batch,)),
        (policy.observe, (rows,)),
        (policy.eval_mode.forward, (seen,)),
        (policy.eval_mode.forward, (rows, legal)),
        (policy.collect_mode.forward, (rows, legal, 1.0, 0.5)),
        (policy.plan, (Observations(rows[:1], legal[:1]),)),
        (buffer.push, (steps, steps.reward, 0)),
        (lambda slots, weights: buffer.batch_at(slots, weights, rng, 1.0), (slots, np.ones(4))),
        (lambda size, beta, scale: buffer.sample(size, rng, beta, scale), (4, 1.0, 1.0)),
        (buffer.update_priorities, (slots, np.ones(4))),
        (buffer.stalest, (4,)),
        (buffer.refresh, (slots, steps.policy[:4], np.ones(4), 1)),
        (buffer.mark_searched, (slots, 1)),
    ]

    @settings(max_examples=400)
    @given(st.sampled_from(calls), st.data())
    def call(chosen, data):
        with contextlib.suppress(ConfigError):
            chosen[0](*harmed(chosen[1], data))

    for function, arguments in calls:
        function(*arguments)
    call()
    assert weights_of(agent).isfinite().all()
    assert len(copy.deepcopy(buffer)) == len(buffer)  # which checks its links


def test_each_error_names_the_field():
    agent = quick_agent()
    agent.train(48)
    batch, policy = agent.replay.sample(16), agent.policy
    for call, message in (
        (partial(policy.learn_mode.forward, batch._replace(actions=batch.actions + 10**9)), "Batch.actions must be"),
        (partial(policy.learn_mode.forward, batch._replace(actions=batch.actions - 2)), "from 0 to 1"),
        (partial(policy.observe, np.zeros((2, 100_000))), r"observation has shape \(2, 100000\), not \(any, 4\)"),
        (partial(policy.network.model.observe, np.zeros((2, 5))), r"shape \(any, 4\)"),
        (partial(policy.observe, np.full((2, 4), np.nan)), "NaN"),
        (partial(policy.eval_mode.forward, {0: np.full(4, np.nan)}), "NaN"),
        (partial(agent.replay.mark_searched, [10**9], 0), "Slots must be from 0"),
        (partial(agent.replay.push, next(agent.replay.transitions())._replace(env_id=[9]), check=False), "env_id"),
    ):
        with pytest.raises(ConfigError, match=message):
            call()


def test_threads_can_share_a_buffer():
    buffer = ReplayBuffer(settings_with(size=1, use_priority=True, replay_buffer_size=50_000))

    def push(env_id):
        for serial in range(0, 20_000, 500):
            buffer.push(episode([1.0] * 500, "terminated", env_id, serial))
            buffer.sample(8)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(push, range(4)))
    buffer.save("data")
    steps = list(buffer.transitions())
    assert all((piece.next_observation == piece.observation + 1).all() for piece in steps)
    assert same(list(ReplayBuffer.load("data").transitions()), steps)
    assert same(list(pickle.loads(pickle.dumps(buffer)).transitions()), steps)
