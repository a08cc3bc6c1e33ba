"""Agents that plan in the rules that they have learnt."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, curves_of, frames_of, learnt_by, quick_agent, same
from puzzles import PushWithFlag, Rotate, Walk

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import CheckpointError

SPARING = {"policy.replay_ratio": 0.1, "policy.random_collect_steps": 1000}


def fewest_moves(env):
    front, seen = [env], set()
    for moves in range(1, 30):
        tries = [(other := copy.deepcopy(each), other.step(action)) for each in front for action in range(3)]
        if any(result[2] for _, result in tries):
            return moves
        front = [other for other, _ in tries if not (tuple(other.row) in seen or seen.add(tuple(other.row)))]
    raise AssertionError


def test_unseen_rooms_are_solved_by_planning_and_a_saved_agent_plans_the_same(caplog):
    agent = quick_agent(PushWithFlag, SPARING)
    agent.train(2400)
    assert agent.batch_evaluate(seeds=range(30)).eval_value >= 0.9
    curves = curves_of(agent)
    assert curves["train/rules_exact"][2400] > 0.95
    assert curves["train/planned_share"][2400] > 0.25  # failed searches use up some of the allowance

    observation, _ = (env := PushWithFlag()).reset(seed=3)
    plan = agent.plan(observation)
    forecast = agent.imagine(observation, plan.best_line)
    assert plan.action == agent.act(observation) == agent.act([observation] * 2)[1]
    np.testing.assert_equal(forecast.observations, [env.step(action)[0] for action in plan.best_line])
    assert forecast.rewards.round().tolist() == [0] * (len(plan.best_line) - 1) + [1]  # a mean of samples
    assert plan.value == pytest.approx(0.99 ** (len(plan.best_line) - 1), abs=0.15)  # Q values what it has seldom seen

    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved", env=PushWithFlag)
    np.testing.assert_equal(loaded.plan(observation).q_values, plan.q_values)
    in_model = EfficientZeroAgent.from_pretrained("saved", env=PushWithFlag, cfg={"policy.plan_with": "model"})
    assert in_model.batch_evaluate(seeds=range(30)).eval_value < 0.5

    checkpoint = copy.deepcopy(agent.policy.learn_mode.state_dict())
    checkpoint["rules"]["trees"]["roots"][-1] = 10**6
    with pytest.raises(CheckpointError, match="learnt rules cannot be used"):
        loaded.policy.learn_mode.load_state_dict(checkpoint)
    assert loaded.act(observation) == plan.action


def test_the_shipped_crate_agent_solves_its_rooms_and_can_be_filmed():
    agent = EfficientZeroAgent.from_pretrained(ROOT / "agents" / "Crate-v0")
    assert agent.batch_evaluate(seeds=range(30)).eval_value >= 0.95
    result = agent.deploy(overlay=True)
    assert len(frames_of(result.videos[0])) == result.lengths[0] + 1


@pytest.mark.slow
def test_with_costs_and_masks_it_takes_the_shortest_way_and_resumes_exactly():
    whole, first = quick_agent(Rotate, SPARING), quick_agent(Rotate, SPARING, exp_name="run")
    whole.train(2400)
    first.train(2000)
    assert first.policy.planner.is_ready
    agent = EfficientZeroAgent.resume("run", env=Rotate)
    agent.train(400)
    assert same(learnt_by(agent), learnt_by(whole))
    best = [fewest_moves((env := Rotate(), env.reset(seed=seed))[0]) for seed in range(10)]
    assert np.mean(agent.batch_evaluate(seeds=range(10)).lengths) <= np.mean(best) + 0.5


@pytest.mark.slow
def test_noisy_rewards_do_not_cost_the_trust():
    agent = quick_agent(Walk, SPARING | {"policy.random_collect_steps": 1600})
    agent.train(2000)
    assert curves_of(agent)["train/rules_exact"][2000] > 0.9
    assert agent.batch_evaluate(seeds=range(20)).eval_value > 0.7  # one level in ten has no way to the mark


class Ford(gymnasium.Env):
    """The goal is 8 steps on. Action 1 tries to jump there from the third place, and one jump in five ends it."""

    observation_space, action_space = spaces.Box(0, 1, (9,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return np.eye(9, dtype=np.float32)[0], {}

    def step(self, action):
        jumps, self.time = action == 1 and self.place == 2, self.time + 1
        falls = jumps and self.np_random.random() < 0.2
        self.place = 8 if jumps and not falls else self.place + (action == 0)
        return (
            np.eye(9, dtype=np.float32)[self.place],
            float(self.place == 8),
            falls or self.place == 8,
            self.time == 30,
            {},
        )


def test_a_risk_is_weighed_and_not_rounded_away():
    agent = quick_agent(Ford, SPARING | {"policy.random_collect_steps": 2000})
    agent.train(2200)
    assert agent.policy.planner.is_ready
    at_ford = np.eye(9)[2]
    assert agent.plan(at_ford).q_values == pytest.approx([0.99**5, 0.8], abs=0.07)
    forecast = agent.imagine(at_ford, [1])
    assert (forecast.rewards[0], forecast.reward_spreads[0]) == pytest.approx((0.8, 0.4), abs=0.07)


class Noise(Ford):
    def step(self, action):
        return np.float32(self.np_random.random(9) < 0.5), float(action), False, False, {}


class Orchard(Ford):
    """Each jump pays at once, and nothing ends."""

    def step(self, action):
        self.place = (self.place + 1 + (self.place == 4 and self.np_random.random() < 0.5)) % 9
        return np.eye(9, dtype=np.float32)[self.place], float(action), False, False, {}


def test_a_task_with_chance_and_no_goal_is_planned_in_rules():
    agent = quick_agent(Orchard, SPARING | {"env.eval_max_episode_steps": 5})
    agent.train(1040)
    assert agent.policy.planner.is_ready
    assert agent.act(np.eye(9)[4]) == 1
    assert agent.imagine(np.eye(9)[0], [1, 0]).observations[1].argmax() == 2


class Late(gymnasium.Env):
    """Each move on a ring comes one step late. A lamp goes round too, every third step, and standing by it pays."""

    observation_space, action_space = spaces.Box(0, 1, (2, 6, 2), np.uint8), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.lamp), self.move, self.time = self.np_random.integers(6, size=2), 0, 0
        return self.grid(), {}

    def step(self, action):
        self.place, self.move, self.time = (self.place + self.move) % 6, [0, 1, -1][action], self.time + 1
        self.lamp = (self.lamp + (self.time % 3 == 0)) % 6
        return self.grid(), float(self.place == self.lamp), False, self.time == 20, {}

    def grid(self):
        grid = np.zeros((2, 6, 2), np.uint8)
        grid[0, self.place, 0] = grid[1, self.lamp, 1] = 1
        return grid


def scores_by_hand(agent, seeds, as_batch):
    envs, scores = [Late() for _ in seeds], np.zeros(len(seeds))
    for rows in [range(len(seeds))] if as_batch else [[row] for row in range(len(seeds))]:
        seen = [envs[row].reset(seed=seeds[row])[0] for row in rows]
        for time in range(20):
            actions = np.ravel(agent.act(np.array(seen) if as_batch else seen[0], new_episode=time == 0))
            seen, rewards, *_ = zip(*(envs[row].step(a) for row, a in zip(rows, actions, strict=True)), strict=True)
            scores[rows] += rewards
    return scores.tolist()


def test_a_late_action_and_a_hidden_clock_are_planned_for_through_every_interface(caplog):
    cfg, seeds = SPARING | {"policy.random_collect_steps": 2400}, range(4)
    whole, first = quick_agent(Late, cfg), quick_agent(Late, cfg, exp_name="run")
    whole.train(2600)
    first.train(2420)
    agent = EfficientZeroAgent.resume("run", env=Late)
    agent.train(180)
    assert same(learnt_by(agent), learnt_by(whole))

    scores = agent.batch_evaluate(seeds=seeds).scores
    assert min(scores) >= 16  # it may take four steps to get to the lamp
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved", env=Late)
    assert scores_by_hand(loaded, seeds, as_batch=False) == scores_by_hand(loaded, seeds, as_batch=True) == scores

    env, actions = Late(), [1, 2, 2, 0, 1, 1, 0]
    seen = env.reset(seed=0)[0]
    for time in range(3):  # until the lamp has moved
        seen = env.step(loaded.act(seen, new_episode=time == 0))[0]
    forecasts = [loaded.imagine(seen, actions), (loaded.act(seen), loaded.imagine(seen, actions))[1]]
    real = [env.step(action)[0] for action in actions]
    assert all(np.array_equal(forecast.observations, real) for forecast in forecasts)

    assert "knows nothing of that" not in caplog.text
    for size in (2, 3):
        loaded.act(np.array([seen] * size))
    assert caplog.text.count("knows nothing of that") == 1


class Dodge(Late):
    """The lamp is to be kept away from: it ends the episode at a cost, and nothing ever pays."""

    def step(self, action):
        grid, is_hit, _, is_late, info = super().step(action)
        return grid, -is_hit, bool(is_hit), is_late, info


def test_a_task_whose_only_end_is_a_loss_has_no_goal_and_is_survived():
    agent = quick_agent(Dodge, SPARING | {"policy.random_collect_steps": 2400})
    agent.train(2600)
    assert agent.policy.planner.remembers
    lengths = agent.batch_evaluate(seeds=range(12)).lengths
    assert set(lengths) == {1, 20}  # only those that begin by the lamp are lost


class Barn(Ford):
    """Action 1 stores one more, up to 8, and the other sells all that is stored."""

    observation_space = spaces.Box(0, 8, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.place]), {}

    def step(self, action):
        paid, self.place = self.place**2 * (action == 0), min(self.place + 1, 8) * action
        return np.array([self.place]), float(paid), False, False, {}


def test_a_reward_that_follows_an_amount_is_left_to_the_network():
    agent = quick_agent(Barn, SPARING | {"env.eval_max_episode_steps": 5})
    agent.train(1040)
    assert agent.policy.planner.trust.is_enough
    assert not agent.policy.planner.is_ready


def test_rules_that_are_wrong_change_nothing_and_continuous_values_get_none():
    cfg = SPARING | {"policy.random_collect_steps": 300, "env.eval_max_episode_steps": 5}
    agents = [quick_agent(Noise, cfg | {"policy.plan_with": world}) for world in ("auto", "model")]
    for agent in agents:
        agent.train(600)
    assert curves_of(agents[0])["train/rules_trust"][600] < 0.1
    assert same(*(agent.policy.learn_mode.state_dict()["model"] for agent in agents))
    agent = quick_agent(values=cfg)
    agent.train(320)
    assert agent.policy.planner.rules is None


@pytest.mark.slow
def test_two_players_plan_in_the_rules_of_a_game():
    agent = quick_agent("pettingzoo/tictactoe_v3", {"policy.random_collect_steps": 6000, "policy.replay_ratio": 0.01})
    agent.train(7000)
    assert agent.policy.planner.is_ready
    game = agent.make_env().unwrapped.game
    for moves, best in (([0, 4, 1], 2), ([0, 4, 1, 8], 2), ([3, 0, 4, 1], 5)):
        game.reset()
        for move in moves:
            game.step(move)
        assert agent.act(game.observe(game.agent_selection)) == best
