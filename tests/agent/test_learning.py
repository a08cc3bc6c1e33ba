"""Really learning. The slow tests use seeds that were never used for tuning."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import quick_agent, weights_of
from toys import Corridor, Gamble, Masked, Match, OwnModel, Steady

from lzero_ext import EfficientZeroAgent

REPORTING_SEEDS = [101, 102, 103, 104, 105]


def test_cartpole_is_solved_with_the_defaults():
    agent = EfficientZeroAgent("CartPole-v1")
    agent.train(5000)
    assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    assert agent.best.batch_evaluate(20).eval_value >= 475


@pytest.mark.slow
@pytest.mark.parametrize("seed", REPORTING_SEEDS)
@pytest.mark.parametrize(
    ("env_id", "preset", "steps", "target"),
    [("CartPole-v1", None, 10_000, 475), ("Acrobot-v1", None, 20_000, -100), ("CartPole-v0", "paper", 20_000, 195)],
)
def test_the_best_agent_solves_its_task(env_id, preset, steps, target, seed):
    agent = EfficientZeroAgent(env_id, seed, cfg={"preset": preset, "log": {"progress": False}})
    result = agent.train(steps)
    score = agent.best.batch_evaluate(20).eval_value
    print(f"\n{env_id} {preset or 'defaults'}, seed {seed}: {score:.1f} in {result.duration:.1f} s")
    assert score >= target


def box(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


def grid(value):
    return np.pad(np.full((1, 1, 3), value, np.uint8), ((3, 3), (3, 3), (0, 0)), constant_values=2)


OBSERVATIONS = {
    "discrete from 5": (spaces.Discrete(3, start=5), (5, 7)),
    "multi-discrete": (spaces.MultiDiscrete([3, 2], start=[-1, 0]), (np.array([-1, 1]), np.array([1, 1]))),
    "multi-binary": (spaces.MultiBinary([2, 2]), (np.eye(2, dtype=np.int8), np.ones((2, 2), np.int8))),
    "tuple": (spaces.Tuple([spaces.Discrete(2), box(2)]), ((1, [0.5, 0]), (1, [0.5, 0.1]))),
    "nested dict": (
        spaces.Dict(map=box(4, 4), inner=spaces.Dict(flag=spaces.Discrete(2))),
        tuple({"map": np.ones((4, 4)), "inner": {"flag": flag}} for flag in (0, 1)),
    ),
    "scalar box": (box(), (np.float32(0.2), np.float32(0.4))),
    "tiny": (box(1), (np.array([1e-8]), np.array([2e-8]))),
    "huge": (box(1, high=1e12, dtype=np.float64), (np.array([1e9]), np.array([1.1e9]))),
    "uint8 grid": (box(7, 7, 3, low=0, high=10, dtype=np.uint8), (grid(3), grid(4))),
}


def learn(env, steps=800, values=None, **arguments):
    """With the defaults, but for `values`."""
    agent = EfficientZeroAgent(env=env, cfg=values, **arguments)
    agent.train(steps)
    return agent


@pytest.mark.parametrize("kind", OBSERVATIONS)
@pytest.mark.slow
def test_any_observation_space_is_learnt(kind):
    space, cues = OBSERVATIONS[kind]
    agent = learn(lambda: Match(space, cues))
    assert [agent.act(cue) for cue in cues] == [0, 1]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.Discrete(3, start=-1), (-1, 1)),
        (spaces.MultiDiscrete([3, 2], start=[1, 0]), ([3, 0], [1, 1])),
        (spaces.MultiBinary(2), ([0, 1], [1, 0])),
    ],
)
def test_actions_are_in_the_environments_own_space_also_after_reloading(space, answers):
    def make():
        return Match(action_space=space, answers=answers)

    reloaded = quick_agent(make, policy_state_dict=learn(make).exp_name)
    assert np.array_equal([reloaded.act(0), reloaded.act(1)], answers)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("reward", [0.001, 1.0, 1e6])
def test_rewards_of_any_scale_are_learnt_and_reported_in_their_own_units(reward):
    agent = learn(lambda: Match(reward=reward))
    assert agent.batch_evaluate(20).eval_value == pytest.approx(reward)
    assert agent.policy.eval_mode.forward({0: [1, 0]})[0]["searched_value"] == pytest.approx(reward, rel=0.1)


@pytest.mark.slow
def test_a_risky_arm_is_valued_at_its_mean():
    agent = learn(Gamble, 2000)
    assert agent.act(0) == 1
    assert agent.policy.eval_mode.forward({0: [1]})[0]["searched_value"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("hold", "found"), [(32, True), (1, False)])
def test_holding_actions_finds_a_distant_reward(hold, found):
    agent, steps = quick_agent(Corridor, {"policy.max_action_hold": hold, "policy.random_collect_steps": 2000}), []
    agent.use(lambda ctx: steps.append(ctx.transitions)).train(2000)
    assert any(step.reward.any() for step in steps) == found


@pytest.mark.slow
def test_a_far_goal_behind_a_small_cost_is_learnt():
    agent = learn(lambda: gymnasium.wrappers.TimeLimit(Corridor(cost=0.01), 60), 4000)
    assert agent.batch_evaluate(1).eval_value == pytest.approx(0.8)


def test_an_id_and_a_function_that_makes_it_learn_the_same():
    by_id, by_function = EfficientZeroAgent("Acrobot-v1"), EfficientZeroAgent(env=lambda: gymnasium.make("Acrobot-v1"))
    assert by_id.cfg.policy == by_function.cfg.policy
    for agent in (by_id, by_function):
        agent.train(300)
    assert weights_of(by_id).equal(weights_of(by_function))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("end", "value"), [("truncated", 5), ("terminated", 1), ("both", 1)])
def test_truncation_is_told_from_termination(end, value):
    agent = learn(lambda: Steady(end, length=1), 2000, {"policy.discount_factor": 0.8})
    assert agent.policy.eval_mode.forward({0: [0.0]})[0]["predicted_value"] == pytest.approx(value, rel=0.1)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("search", ["gumbel", "puct"])
@pytest.mark.parametrize(("where", "dtype"), [("info", bool), ("info", np.float32), ("observation", np.int8)])
def test_a_masked_action_is_never_played(where, dtype, search):
    values = {"policy.search": search, "policy.eps.eps_greedy_exploration_in_collect": True}
    agent = learn(lambda: Masked(where, dtype), values=values)
    assert agent.batch_evaluate().eval_value == 3
    assert not agent.replay.sample(200, np.random.default_rng(0)).policies[..., 0].any()


@pytest.mark.slow
def test_a_users_model_learns():
    agent = learn(
        Match,
        1500,
        {"policy.num_simulations": 4, "policy.num_unroll_steps": 2, "policy.lstm_horizon_len": 2},
        model=OwnModel(2, 2),
    )
    assert agent.batch_evaluate(20).eval_value == 1


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper", "muzero"])
def test_the_recipes_learn(preset):
    assert learn(lambda: Match(length=3), 3000, {"preset": preset}).batch_evaluate(20).eval_value == 3


@pytest.mark.mostly_slow
@pytest.mark.parametrize("env_id", ["Blackjack-v1", "FrozenLake-v1", "Taxi-v4"])
def test_registered_environments_train(env_id):
    agent = quick_agent(env_id)
    assert agent.train(120).updates == 80 * agent.cfg.policy.replay_ratio
    env = gymnasium.make(env_id)
    observation, info = env.reset(seed=0)
    assert env.action_space.contains(agent.act(observation, info.get("action_mask")))
