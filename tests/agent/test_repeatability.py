import copy
import functools
import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent, weights_of
from toys import GlobalNoise, Match, OwnModel, Slowed

from lzero_ext.errors import CheckpointError


def noisy_cartpole():
    return GlobalNoise(gymnasium.make("CartPole-v1"))


def weights_after(*calls, **arguments):
    agent = quick_agent(**arguments)
    for steps in calls:
        agent.train(steps)
    return weights_of(agent)


def global_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    return random.getstate(), numpy_state[1].tolist(), numpy_state[2], torch.get_rng_state().tolist()


def test_the_seed_decides_the_weights():
    assert weights_after(400, seed=3).equal(weights_after(400, seed=np.int64(3)))
    assert not weights_after(400, seed=3).equal(weights_after(400, seed=4))


@pytest.mark.parametrize("values", [{}, {"preset": "paper", "max_env_step": 400}, {"policy.replay_ratio": 0.3}])
def test_several_calls_equal_one(values):
    assert weights_after(20, 180, 200, values=values).equal(weights_after(400, values=values))


@pytest.mark.parametrize(
    "arguments",
    [
        {"values": {"env.manager.type": "subprocess"}},
        {"values": {"policy.eval_freq": 7}},
        {"values": {"policy.num_threads": 3}},
        {"env": lambda: Slowed(gymnasium.make("CartPole-v1")), "env_id": "CartPole-v1"},
    ],
)
@pytest.mark.slow
def test_what_is_learnt_does_not_depend_on(arguments):
    assert weights_after(400, **arguments).equal(weights_after(400))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("own_model", [False, True])
def test_two_agents_disturb_neither_each_other_nor_the_global_state(own_model, request):
    model = OwnModel(4, 2) if own_model else None

    def build(seed):
        return quick_agent(noisy_cartpole, {"policy.num_threads": 2}, seed=seed, model=copy.deepcopy(model))

    alone = build(1)
    alone.train(140)
    random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads := 2)
    before = global_state()
    first, second = build(1), build(2)
    for _ in range(2):
        first.train(60)
        second.train(60)
        first.best.deploy()
        second.act(np.zeros(4))
    first.train(20)
    assert first.policy.torch_threads == 1  # on a busy machine, two would take a hundred times as long
    assert weights_of(first).equal(weights_of(alone))
    assert (global_state(), torch.get_num_threads()) == (before, threads)


@pytest.mark.slow
def test_one_agent_can_train_inside_anothers_middleware():
    inner, outer = quick_agent(seed=1), quick_agent(seed=2)
    outer.use(lambda ctx: ctx.env_step % 40 == 0 and inner.train(40)).train(120)
    assert weights_of(inner).equal(weights_after(120, seed=1))
    assert weights_of(outer).equal(weights_after(120, seed=2))


def test_the_order_of_a_dicts_keys_changes_nothing():
    parts, cues = [("a", spaces.Discrete(2)), ("b", spaces.Box(0, 1, (2,)))], [{"a": a, "b": [a, 0.5]} for a in (0, 1)]
    forward, backward = (
        weights_after(100, env=lambda order=order: Match(spaces.Dict(parts[::order]), cues)) for order in (1, -1)
    )
    assert forward.equal(backward)


def test_best_is_in_use_until_training_goes_on_from_the_latest():
    scores = iter([5, 5, 1, 1, 0, 0])
    agent = quick_agent(reward_metric=lambda episode: next(scores))
    with pytest.raises(CheckpointError, match="no best checkpoint"):
        _ = agent.best
    agent.train(100)
    agent.train(100)
    assert agent.best.best is agent
    assert weights_of(agent).equal(weights_after(100))
    assert agent.train(100).best_step == 100
    assert weights_of(agent).equal(weights_after(300))
