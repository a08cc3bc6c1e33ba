"""Exploration that follows the data: early episodes that are cut, and the share of random actions."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from helpers import curves_of, learnt_by, quick_agent, same
from toys import Pushed, Steady

from lzero_ext import EfficientZeroAgent

FEW_UPDATES = {"policy.replay_ratio": 0.01, "env.eval_max_episode_steps": 2}


def episode_lengths(env, steps, values=None):
    """In each of the four environments, and the agent."""
    agent, ends = quick_agent(env, FEW_UPDATES | (values or {})), []
    agent.use(lambda ctx: ends.append(ctx.transitions.terminated | ctx.transitions.truncated)).train(steps)
    return [np.diff(np.flatnonzero(column), prepend=-1).tolist() for column in np.array(ends).T], agent


def test_they_grow_with_the_run_and_the_first_environment_is_spared():
    (first, *others), _ = episode_lengths(partial(Pushed, length=500), 3300)
    assert first == [500]
    assert others == [[100] * 5 + [125, 156]] * 3  # a twentieth of 2,500 and of 3,124 steps


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "values"),
    [
        (partial(Pushed, length=150, reward=-1.0), {}),
        (partial(Pushed, length=150), {"policy.episode_cut_share": 0}),
        (partial(Steady, length=150), {}),
    ],
    ids=["no reward found", "switched off", "discrete"],
)
def test_otherwise_episodes_are_whole(env, values):
    assert episode_lengths(env, 640, values)[0] == [[150]] * 4


def test_they_stop_once_an_episode_has_terminated():
    assert episode_lengths(partial(Pushed, "terminated", 150), 1240)[0] == [[150, 150], *[[100, 150]] * 3]


def test_a_resumed_run_cuts_at_the_same_steps():
    env = partial(Pushed, length=500)
    whole, stopped = quick_agent(env, FEW_UPDATES), quick_agent(env, FEW_UPDATES)
    whole.train(480)
    stopped.train(200)
    resumed = EfficientZeroAgent.resume(stopped.exp_name, env=env)
    resumed.train(280)
    assert same(learnt_by(whole), learnt_by(resumed))


@pytest.mark.parametrize(
    ("env", "values"),
    [(Pushed, {"env.collector_env_num": 1}), (lambda: gymnasium.vector.SyncVectorEnv([Pushed] * 2), {})],
)
def test_where_nothing_can_be_cut_the_setting_says_so(env, values):
    with pytest.warns(UserWarning, match="episode_cut_share has no effect"):
        quick_agent(env, {"policy.episode_cut_share": 0.5} | values)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("cost", "is_seeking"),
    [(lambda action, time: 1, True), (lambda action, time: 1 + action, True), (lambda action, time: time, False)],
    ids=["of each step", "of the action", "of the state"],
)
def test_half_the_actions_are_random_only_while_costs_say_nothing_about_the_state(cost, is_seeking):
    class Costly(Steady):
        def step(self, action):
            self.time = getattr(self, "time", 0) + 1
            observation, _, *ends = super().step(action)
            return observation, -float(cost(action, self.time % 5)), *ends

    agent = quick_agent(Costly, FEW_UPDATES)
    agent.train(600)
    expected = 0.5 / (1 + 600 / 12_000) if is_seeking else 0.3 / (1 + 600 / 3000)
    assert curves_of(agent)["train/random_share"][600] == pytest.approx(expected)
