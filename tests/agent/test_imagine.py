"""What `imagine` foresees, against what really happens."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, quick_agent
from test_boards import position
from test_games import Fork

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError


class Bets(gymnasium.Env):
    """Three steps. Action 5 pays 20 for sure, and action 6 pays 30 times the step's number, give or take 10."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        reward = 20 if action == 5 else 30 * self.time + self.np_random.choice([-10, 10])
        return self.time, reward, self.time == 3, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("use_value_prefix", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_latent_models_rewards_values_and_spreads_are_the_true_ones(use_value_prefix):
    updates = 1.5 if use_value_prefix else 0.5  # its LSTM also has to learn to remember the earlier actions
    cfg = {"policy.discount_factor": 0.9, "policy.batch_size": 64, "policy.replay_ratio": updates}
    cfg |= {"policy.eps.eps_greedy_exploration_in_collect": True, "policy.eps.end": 1.0, "policy.plan_with": "model"}
    agent = quick_agent(Bets, cfg | {"policy.use_value_prefix": use_value_prefix})
    agent.train(2400)
    found = agent.imagine(0, [6, 5, 6])
    assert found.rewards == pytest.approx([30, 20, 90], abs=5)
    assert found.values == pytest.approx([60 + 0.9 * 90, 90, 0], abs=4)
    assert found.value == pytest.approx(30 + 0.9 * 20 + 0.81 * 90, abs=5)
    assert found.reward_spreads == pytest.approx([10, 0, 10], abs=3)
    assert found.value_spreads[2] < 3 < found.value_spreads[0]
    assert (found.actions, found.observations) == ([6, 5, 6], None)
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved", env=Bets).imagine(0, np.array([6, 5, 6]))
    assert loaded._repr_html_() == found._repr_html_()


def test_a_game_is_foreseen_for_whoever_moves_first():
    agent, moves = EfficientZeroAgent.from_pretrained(ROOT / "agents" / "connect_four_v3"), [0, 6, 0, 6, 0]
    found = agent.imagine(position(moves[:3]), moves[3:])
    assert found.observations.tolist() == [position(moves[:count])["observation"].tolist() for count in (4, 5)]
    assert agent.imagine(position(moves), [5, 0]).value == pytest.approx(-1, abs=0.3)
    assert agent.imagine(position([*moves, 5]), [0]).value == pytest.approx(1, abs=0.3)
    with pytest.raises(ConfigError, match="mask forbids"):
        agent.imagine(position([0] * 6), [0])
    with pytest.raises(ConfigError, match="player=0"):
        quick_agent(Fork).imagine([0], [1])


def test_weights_of_an_earlier_release_have_no_spreads_until_they_are_trained():
    agent = EfficientZeroAgent.from_pretrained(
        ROOT / "agents" / "Pendulum-v1", cfg={"policy.random_collect_steps": 200, "env.n_evaluator_episode": 1}
    )
    env, actions = agent.make_env(), np.float32([[2], [-1]])
    observation = env.reset(seed=0)[0]
    found = agent.imagine(observation, actions)
    assert found.rewards == pytest.approx([env.step(action)[1] for action in actions], abs=0.3)
    assert np.isnan(found.reward_spreads).all()
    agent.train(240)
    assert (agent.imagine(observation, actions).reward_spreads > 0).all()


def test_it_sees_the_frames_that_act_has_and_leaves_them_alone():
    agent = quick_agent(values={"policy.model.frame_stack_num": 3})
    agent.train(80)
    first, second = np.random.default_rng(0).normal(0, 0.1, (2, 4))
    agent.act(first, new_episode=True)
    undisturbed = agent.plan(second).value
    agent.act(first, new_episode=True)
    before, alone = agent.imagine(second, [1]).value, agent.imagine(second, [1], new_episode=True).value
    assert agent.plan(second).value == undisturbed
    assert agent.imagine(second, [1]).value == before != alone


@pytest.mark.parametrize(
    ("observation", "actions", "message"),
    [
        (0, 5, r"pass \[action\]"),
        (0, np.array(5), r"pass \[action\]"),
        (0, [], "a list of actions"),
        (0, [5, 7], r"actions\[1\] = 7"),
        (0, [5.5], "whole numbers"),
        (9, [5], "does not fit its space"),
    ],
)
def test_bad_input_is_named(observation, actions, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(Bets).imagine(observation, actions)
