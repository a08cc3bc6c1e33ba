"""Early episodes are cut where a fall would otherwise go on for long."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from helpers import learnt_by, quick_agent, same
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
