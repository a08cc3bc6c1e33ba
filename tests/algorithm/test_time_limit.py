"""A time limit that the observation shows is the task's end."""

import logging
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import quick_agent

from lzero_ext import EfficientZeroAgent

LENGTH = 4
VIEWS = {
    "time gone": (spaces.Box(0, 1, (1,)), lambda time: [time / LENGTH]),
    "time left, as bytes": (spaces.Box(0, LENGTH, (1,), np.uint8), lambda time: [LENGTH - time]),
    "a Discrete step": (spaces.Discrete(LENGTH + 1), lambda time: time),
    "nothing": (spaces.Box(0, 1, (1,)), lambda time: [0]),
    "a phase": (spaces.Box(0, 1, (1,)), lambda time: [time % 2]),
}


class Wage(gymnasium.Env):
    """Pays 1 at each step."""

    action_space = spaces.Discrete(2)

    def __init__(self, view):
        self.observation_space, self._view = VIEWS[view]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        return self.seen(), 1.0, False, self.time == LENGTH, {}

    def seen(self):
        return np.array(self._view(self.time), self.observation_space.dtype)


def first_value(agent):
    return agent.plan(agent.make_env().reset(seed=0)[0], new_episode=True).value


def trained(view, values=None, **arguments):
    cfg = {"policy.discount_factor": 0.9, "policy.replay_ratio": 1, "policy.target_update_freq": 1}
    agent = quick_agent(partial(Wage, view), cfg | (values or {}), **arguments)
    agent.train(500)
    return agent


@pytest.mark.mostly_slow
@pytest.mark.parametrize("view", VIEWS)
def test_rewards_past_the_limit_count_only_if_the_observation_hides_it(view, caplog):
    with caplog.at_level(logging.INFO):
        agent, shows_time = trained(view), view not in ("nothing", "a phase")
    assert first_value(agent) == pytest.approx((1 - 0.9**LENGTH * shows_time) / (1 - 0.9), rel=0.04)
    assert caplog.text.count("shows when the time is up") == shows_time


def test_it_can_be_switched_off_and_is_resumed():
    assert first_value(trained("time gone", {"policy.detect_time_limit": False})) > 5
    trained("time left, as bytes", exp_name="run")
    resumed = EfficientZeroAgent.resume("run", env=partial(Wage, "time left, as bytes"))
    assert resumed._trainer.loop._time_limit.clocks() == [(0, 0)]


def test_an_episode_that_is_cut_while_another_goes_on_shows_no_limit():
    agent = quick_agent(partial(Wage, "time gone"))
    agent.train(8)
    steps = next(iter(agent.replay.transitions()))
    steps = steps.select(np.flatnonzero(steps.next_observation[:, 0] == 0.5))
    limit = agent._trainer.loop._time_limit
    limit.note(steps._replace(truncated=np.arange(4) > 0))
    assert limit.clocks() == []
