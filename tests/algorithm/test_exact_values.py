"""The values that are learnt on tiny problems, against the true ones."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent
from toys import Steady

from lzero_ext import Transitions
from lzero_ext.search import LatentWorld

DISCOUNT = 0.9
RECIPES = {"Q heads": {}, "classic": {"preset": "classic"}}


class Table(gymnasium.Env):
    """`outcomes[state][action]` lists equally likely (next state, reward) pairs. A next state of None ends it."""

    def __init__(self, outcomes):
        self.outcomes = outcomes
        self.observation_space, self.action_space = spaces.Discrete(len(outcomes) + 1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        choices = self.outcomes[self.state][action]
        self.state, reward = choices[self.np_random.integers(len(choices))]
        return len(self.outcomes) if self.state is None else self.state, reward, self.state is None, False, {}


def best_q(outcomes):
    """[states, actions], by value iteration."""
    q = np.zeros((len(outcomes), 2))
    for _ in range(200):
        v = q.max(1)
        q = np.array(
            [
                [np.mean([r + DISCOUNT * (0 if s is None else v[s]) for s, r in choices]) for choices in state]
                for state in outcomes
            ]
        )
    return q


def trained_on_random_play(outcomes, values, steps=1600):
    cfg = {"policy.discount_factor": DISCOUNT, "policy.batch_size": 64, "policy.replay_ratio": 0.5} | values
    cfg |= {"policy.eps.eps_greedy_exploration_in_collect": True, "policy.eps.end": 1.0}
    agent = quick_agent(lambda: Table(outcomes), cfg)
    agent.train(steps)
    assert Transitions.join(list(agent.replay.transitions())).action.mean() == pytest.approx(0.5, abs=0.06)
    return agent


@pytest.mark.mostly_slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_values_are_those_of_the_best_play_and_not_of_the_stored_actions(recipe):
    """Random play is worth 0.83 at the start, and the mean over a search's simulations is far below the best, too."""
    outcomes = [[[(1, 1)], [(None, 0)]], [[(None, 0)], [(2, 1)]], [[(None, 1)], [(None, 0)]]]
    agent, true = trained_on_random_play(outcomes, RECIPES[recipe]), best_q(outcomes)
    for state in range(3):
        plan = agent.plan(state)
        assert (plan.network_value, plan.value) == pytest.approx([true[state].max()] * 2, abs=0.1)
        assert plan.q_values == pytest.approx(true[state], abs=0.1)


def test_a_choice_after_the_dice_is_valued_as_one_that_sees_them():
    """A model that cannot foresee the dice must choose blindly, for 0, and so prefers the sure 0.6."""
    outcomes = [[[(1, 0), (2, 0)], [(None, 0.6)]], [[(None, 1)], [(None, -1)]], [[(None, -1)], [(None, 1)]]]
    plan = trained_on_random_play(outcomes, {}).plan(0)
    assert plan.q_values == pytest.approx(best_q(outcomes)[0], abs=0.1)
    assert plan.action == 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("horizon", [2, 3])
def test_rewards_are_predicted_past_a_reset_of_the_value_prefix(horizon):
    """An unroll of three steps would contain no reset with a horizon of 3."""
    outcomes = [[[((state + 1) % 4, state % 2 + 1)]] * 2 for state in range(4)]
    cfg = {"preset": "classic", "policy.num_unroll_steps": 3, "policy.lstm_horizon_len": horizon}
    agent = trained_on_random_play(outcomes, cfg | {"env.eval_max_episode_steps": 4})
    world, found = LatentWorld(agent.policy.average.network), []
    latent, *blank = world.root(torch.eye(5)[:1]).state
    memory = blank
    for depth in range(horizon + 1):
        step = world.step((latent, *(memory if depth % horizon else blank)), torch.tensor([0]))
        latent, *memory = step.state
        found.append(step.prefix.item() * agent.policy.reward_scale.value)
    assert found[-2:] == pytest.approx([sum([1, 2, 1][:horizon]), horizon % 2 + 1], abs=0.1)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("length", [1, 5])
def test_short_episodes_leave_the_discount_as_it_is_and_their_values_fit_the_support(length, caplog):
    agent = quick_agent(partial(Steady, length=length), {"policy.replay_ratio": 1, "policy.target_update_freq": 1})
    agent.train(1500)
    assert agent.plan(np.zeros(1, np.float32)).value == pytest.approx(1 / (1 - 0.99), rel=0.03)
    assert "clipped" not in caplog.text


def test_a_late_reward_is_worth_waiting_for_in_a_short_episode():
    """A discount of 0.95 would make the 10 worth 0.63."""
    waiting = [[[(state + 1, 10 * (state == 54))]] * 2 for state in range(1, 60)]
    outcomes = [[[(60, 1)], [(1, 0)]], *waiting, [[(60, 0)]] * 2]
    agent = quick_agent(lambda: gymnasium.wrappers.TimeLimit(Table(outcomes), 60))
    agent.train(2400)
    assert agent.deploy().eval_value == 10


def test_where_every_step_pays_the_values_are_still_those_of_the_best_play():
    """Both ways round are as good, although a mistake is fatal in the first."""
    outcomes = [[[(1, 1)], [(2, 1)]], [[(0, 1)], [(None, 1)]], [[(0, 1)], [(0, 1)]]]
    one_step = {"policy.td_lambda": 0, "policy.search_weight": 0, "env.eval_max_episode_steps": 4}
    assert trained_on_random_play(outcomes, one_step).plan(0).q_values == pytest.approx([10, 10], abs=0.25)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("widens", "is_plain"), [(True, False), (False, False), (True, True)])
def test_advantage_learning_widens_a_gap_by_the_noise_and_a_plan_shows_the_true_one(widens, is_plain):
    outcomes = [[[(None, 1), (None, 3)], [(None, 0), (None, 2)]]]
    values = {"policy.advantage_learning": widens, "policy.adapt_to_chance": False, "policy.search_weight": 0}
    plain = {"policy.td_lambda": 1, "policy.off_policy_correction": False, "policy.ssl_loss_weight": 0}
    plain |= {"policy.plan_with": "model"}
    agent = trained_on_random_play(outcomes, values | (plain if is_plain else {}), steps=2400)
    assert agent.policy.settings.judges_last_state_only == is_plain
    steps = Transitions.join(list(agent.replay.transitions()))
    true = [steps.reward[steps.action == action].mean() for action in (0, 1)]
    learnt = agent.policy.acting_searcher.world.root(torch.eye(2)[:1]).listed_q[0] * agent.policy.reward_scale.value
    assert learnt.tolist() == pytest.approx([true[0], true[1] - 0.5 * widens], abs=0.15)
    assert agent.plan(0).q_values == pytest.approx(true, abs=0.15)
