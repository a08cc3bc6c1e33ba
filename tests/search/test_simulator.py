"""The three searches in copies of the environment, and the agent's methods with them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import curves_of, frames_of, learnt_by, quick_agent, same
from hypothesis import given, settings
from hypothesis import strategies as st

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError, EnvError

SIMULATED = {"policy.plan_with": "environment"}
STATES, DISCOUNT = 12, 0.9


class Web(gymnasium.Env):
    """Random moves, costs and masks among a few states. The last state ends it, and an illegal move raises."""

    observation_space, action_space = spaces.Discrete(STATES), spaces.Discrete(3)

    def __init__(self, layout=0):
        rng = np.random.default_rng(layout)
        self.moves, self.costs = rng.integers(STATES, size=(STATES, 3)), rng.random((STATES, 3))
        self.masks, self.steps = (rng.random((STATES, 3)) < 0.7) | np.eye(3, dtype=bool)[np.arange(STATES) % 3], 0

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {"action_mask": self.masks[0]}

    def step(self, action):
        assert self.masks[self.state, action]
        reward, self.state, self.steps = -self.costs[self.state, action], self.moves[self.state, action], self.steps + 1
        return self.state, reward, self.state == STATES - 1, False, {"action_mask": self.masks[self.state]}

    def best_q(self):
        values = np.zeros(STATES)
        for _ in range(300):
            q = np.where(self.masks, DISCOUNT * values[self.moves] - self.costs, np.nan)
            values = np.append(np.nanmax(q, 1)[:-1], 0)
        return q


def test_a_graph_gives_the_exact_values_and_steps_once_from_each_state():
    agent = quick_agent(Web, SIMULATED | {"policy.discount_factor": DISCOUNT})
    assert agent.cfg.policy.suitable_search == "graph"

    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(st.integers(0, 10**6))
    def check(layout):
        env = Web(layout)
        plan = agent.plan(env.reset()[0], env.masks[0], env=env)
        np.testing.assert_allclose(plan.q_values, env.best_q()[0], atol=5e-3)
        assert plan.visits.sum() <= env.masks[:-1].sum()
        assert env.steps == 0
        for action in plan.best_line:
            assert env.best_q()[env.state, action] == pytest.approx(np.nanmax(env.best_q()[env.state]), abs=0.01)
            env.step(action)

    check()


@pytest.mark.parametrize("search", ["gumbel", "puct"])
@pytest.mark.parametrize("kind", ["tree", "rollouts"])
def test_no_copy_gets_an_illegal_action_and_every_legal_one_has_a_value(kind, search):
    cfg = {"policy.simulator_search": kind, "policy.search": search, "policy.eval_num_simulations": 60}
    agent = quick_agent(Web, SIMULATED | cfg)
    for env in map(Web, range(6)):
        assert np.isfinite(agent.plan(env.reset()[0], env.masks[0], env=env).q_values).tolist() == env.masks[0].tolist()


class Maze(gymnasium.Env):
    """The only reward is 14 steps away, and lava ends the episode with none."""

    observation_space, action_space = spaces.MultiDiscrete([8, 8]), spaces.Discrete(4)

    def __init__(self, render_mode=None):
        self.render_mode, self.metadata = render_mode, {"render_modes": ["rgb_array"]}

    def reset(self, *, seed=None, options=None):
        self.place, self.time = np.zeros(2, np.int64), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = (self.place + ((0, 1), (1, 0), (0, -1), (-1, 0))[action]).clip(0, 7), self.time + 1
        is_solved, is_lava = self.place.sum() == 14, self.place[0] == 4 and self.place[1] != 2
        return self.place, float(is_solved), bool(is_solved or is_lava), self.time == 30, {}

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)


def test_a_far_goal_is_reached_by_the_shortest_way_although_estimates_promise_more():
    agent = quick_agent(Maze, SIMULATED | {"policy.weight_averaging": 0, "policy.reward_scale": 1})
    agent.policy.network.model.value_head.layers[-1].bias.data[26] += 4.6  # values of about 1.5 everywhere
    assert 1 < agent.plan([0, 0], env=(env := Maze(), env.reset())[0]).network_value < 3
    result = agent.deploy(overlay=True)
    assert (result.scores, result.lengths, len(frames_of(result.videos[0]))) == ([1], [14], 15)
    assert 14 < result.simulator_steps < 14 * 4 * 64
    assert f"14 real steps, and {result.simulator_steps:,} in the simulator" in str(result)
    assert agent.compare(lambda observation: 2, 2).difference == 1


def test_a_free_loop_is_worth_nothing_and_a_small_reward_does_not_end_the_search():
    agent, env = quick_agent(Web, SIMULATED), Web()
    env.masks[:], env.moves[:], env.costs[:] = True, (0, STATES - 1, STATES - 1), (0, 100, 0.5)
    assert agent.plan(env.reset()[0], env.masks[0], env=env).q_values == pytest.approx([0, -100, -0.5], abs=1e-3)
    env.moves[:, 0], env.costs[:], env.costs[STATES - 2, 0] = np.arange(STATES) + 1, (0, -0.1, 0), -100
    assert agent.plan(0, env.masks[0], env=env).best_line == [0] * (STATES - 1)


def test_acting_tries_more_actions_than_training_considers():
    def make():
        env = Wager(right=10)
        env.action_space = spaces.Discrete(12)
        return env

    (env := make()).reset(seed=0)
    assert quick_agent(make, SIMULATED).act(0, env=env) == 10


class Wager(gymnasium.Env):
    """Three steps after the first, it pays a large random amount, and 1 more if that first action was `right`."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(4)

    def __init__(self, right=0):
        self.right = right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.first, self.time = self.first if self.time else action, self.time + 1
        reward = self.np_random.normal(0, 100) + (self.first == self.right) if self.time == 4 else 0
        return self.time, reward, self.time == 4, False, {}


def test_luck_cancels_between_actions_and_the_live_environment_decides():
    agent = quick_agent(Wager, SIMULATED | {"policy.eval_num_simulations": 16})
    envs = [Wager(right) for right in (2, 0, 3, 1)]
    assert agent.act(np.array([env.reset(seed=0)[0] for env in envs]), env=envs).tolist() == [2, 0, 3, 1]


def test_an_untrained_agent_blocks_and_wins_with_a_games_own_rules():
    agent = quick_agent("pettingzoo/tictactoe_v3", SIMULATED | {"policy.eval_num_simulations": 100})
    game = agent.make_env().unwrapped.game
    for moves, best in (([0, 4, 1], 2), ([0, 4, 1, 8], 2), ([3, 0, 4, 1], 5)):
        game.reset()
        for move in moves:
            game.step(move)
        assert agent.act(game.observe(game.agent_selection), env=game) == best
    assert sum(agent.batch_evaluate(2, opponent=agent).record) == 2


@pytest.mark.parametrize(
    ("env", "cfg"),
    [
        pytest.param(Wager, {}, marks=pytest.mark.slow),
        pytest.param("Pendulum-v1", {}, marks=pytest.mark.slow),
        pytest.param(Maze, {"policy.model.frame_stack_num": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_run_counts_its_simulator_steps_apart_and_resumes_exactly(env, cfg):
    cfg |= SIMULATED | {"policy.num_simulations": 4, "policy.eval_num_simulations": 4}
    cfg |= {"env.eval_kwargs.max_episode_steps": 5} if isinstance(env, str) else {}
    code = {} if isinstance(env, str) else {"env": env}
    whole, first = quick_agent(env, cfg), quick_agent(env, cfg, exp_name="run")
    result = whole.train(96)
    first.train(64)
    agent = EfficientZeroAgent.resume("run", **code)
    assert agent.train(32).simulator_steps == result.simulator_steps == curves_of(whole)["train/simulator_steps"][96]
    assert result.train_steps == 96
    assert 56 * 2 <= result.simulator_steps <= 56 * 4 * 4
    assert same(learnt_by(agent), learnt_by(whole))
    assert agent.export_onnx("agent.onnx", seeds=range(2)).baseline.lengths
    agent.save_pretrained("saved", seeds=0, video=False)
    assert EfficientZeroAgent.from_pretrained("saved", **code).deploy().simulator_steps > 0
    assert (
        not EfficientZeroAgent.from_pretrained("saved", cfg={"policy.plan_with": "model"}, **code)
        .deploy()
        .simulator_steps
    )


def test_a_missing_or_wrong_environment_is_named():
    agent, env = quick_agent(Wager, SIMULATED), Wager()
    for arguments, message in (
        ({}, "pass the live one as env="),
        ({"env": Wager}, "must be the live environment"),
        ({"env": Maze()}, "other spaces"),
    ):
        with pytest.raises(ConfigError, match=message):
            agent.act(0, **arguments)
    with pytest.raises(ConfigError, match="a list of as many"):
        agent.act(np.zeros(2, int), env=env)
    with pytest.raises(EnvError, match="A copy of Wager failed in a step: AttributeError"):
        agent.act(0, env=env)  # it was never reset
    with pytest.raises(ConfigError, match="env= is for an agent with"):
        quick_agent(Wager).act(0, env=env)
