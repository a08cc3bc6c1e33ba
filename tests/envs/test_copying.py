"""A copy goes on as the environment would, leaves it alone, and does not know its future."""

import copy
import random
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.masks import find_mask
from lzero_ext.errors import ConfigError

SIMULATED = {"policy.plan_with": "environment", "policy.eval_num_simulations": 8}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env_id", "search"),
    [
        ("CartPole-v1", "tree"),
        ("CliffWalking-v1", "graph"),
        ("Ant-v5", "tree"),
        ("dm_control/reacher-easy-v0", "tree"),
        ("ALE/Breakout-v5", "tree"),
        ("open_spiel/connect_four", "tree"),
        ("pettingzoo/connect_four_v3", "tree"),
    ],
)
def test_copies_go_on_as_the_environment_does_and_leave_it_alone(env_id, search):
    agent = quick_agent(env_id, SIMULATED)
    assert agent.cfg.policy.suitable_search == search
    is_game = agent.cfg.policy.model.players == 2
    live, undisturbed = (agent.make_env().unwrapped if is_game else agent.make_env() for _ in range(2))
    live.action_space.seed(0)
    actions = [live.action_space.sample() for _ in range(6)]
    for env in (live, undisturbed):
        env.reset(seed=3)
        observation, *_, info = [env.step(action) for action in actions[:3]][-1]
    agent.act(observation, find_mask(observation, info), env=live)
    found = agent.imagine(observation, actions[3:], env=live)
    for action, reward, imagined in zip(actions[3:], found.rewards, found.observations, strict=True):
        (real, true_reward, *_), (other, *_) = live.step(action), undisturbed.step(action)
        real, other, imagined = (spaces.flatten(live.observation_space, x) for x in (real, other, imagined))
        assert np.array_equal(real, other)
        np.testing.assert_allclose(imagined, real, atol=1e-6)
        assert reward == pytest.approx(true_reward, abs=1e-6)


class Coin(gymnasium.Env):
    """Guess the next toss."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.prepare(seed)
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(action == (self.toss() < 0.5)), False, self.time == 50, {}

    def prepare(self, seed):
        pass

    def toss(self):
        return self.np_random.random()


def coin_of(make, toss):
    class Other(Coin):
        def prepare(self, seed):
            self.source = make(seed)

        def toss(self):
            return toss(self.source)

    return Other


class Mint:
    def __init__(self, seed):
        self.rng, self.owner = np.random.default_rng(seed), self

    def __deepcopy__(self, memo):
        other = Mint(0)
        other.rng = copy.deepcopy(self.rng)
        return other


class SharesItsLock(Coin):
    def __init__(self):
        self.lock = threading.Lock()

    def __deepcopy__(self, memo):
        return copy.copy(self)


class SavesItsState(Coin):
    def clone_state(self):
        return self.time, self.np_random

    def restore_state(self, state):
        self.time, self.np_random = state


class PicklesItsGenerator(Coin):
    def __getstate__(self):
        return self.time, self.np_random.bit_generator.state

    def __setstate__(self, state):
        self.np_random = np.random.default_rng()
        self.time, self.np_random.bit_generator.state = state


class SavesItsGenerator(Coin):
    def clone_state(self):
        return self.time, self.np_random.bit_generator.state

    def restore_state(self, state):
        self.time, self.np_random.bit_generator.state = state


class Dice(random.Random):
    pass


COINS = {
    "a subclass": coin_of(Dice, lambda dice: dice.random()),
    "spawned": coin_of(np.random.SeedSequence, lambda seeds: np.random.default_rng(seeds.spawn(1)[0]).random()),
    "a closure": coin_of(lambda seed: (lambda rng: lambda: rng.random())(np.random.default_rng(seed)), lambda f: f()),
    "a generator in clone_state": SavesItsGenerator,
    "np_random": Coin,
    "NumPy's global": coin_of(lambda seed: None, lambda _: np.random.random()),  # noqa: NPY002
    "Python's global": coin_of(lambda seed: None, lambda _: random.random()),
    "torch's global": coin_of(lambda seed: None, lambda _: torch.rand(()).item()),
    "a nested Random": coin_of(lambda seed: {"dice": [random.Random(seed)]}, lambda x: x["dice"][0].random()),
    "a bound method": coin_of(lambda seed: np.random.RandomState(seed).rand, lambda draw: draw()),
    "a space": coin_of(lambda seed: spaces.Discrete(2, seed=seed), lambda space: space.sample()),
    "a part's __deepcopy__": coin_of(Mint, lambda mint: mint.owner.rng.random()),
    "__deepcopy__": SharesItsLock,
    "clone_state": SavesItsState,
    "__getstate__": PicklesItsGenerator,
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", COINS)
def test_no_copy_knows_the_next_toss(name):
    """Untrained, and with two simulations, it plays whichever guess was right in its copies."""
    cfg = {"policy.eval_num_simulations": 2, "policy.rollout_steps": 1}
    agent = quick_agent(COINS[name], SIMULATED | cfg)
    assert agent.cfg.policy.suitable_search == "rollouts"
    assert agent.batch_evaluate(seeds=range(4)).eval_value == pytest.approx(25, abs=6)
    env = COINS[name]()
    found = agent.imagine(env.reset(seed=0)[0], [1], env=env)
    assert (found.rewards[0], found.reward_spreads[0]) == pytest.approx((0.5, 0.5), abs=0.2)


def test_planning_leaves_the_global_generators_as_they_were():
    agent, env = quick_agent(COINS["Python's global"], SIMULATED), COINS["Python's global"]()
    env.reset(seed=0)
    before = random.getstate(), torch.get_rng_state().tolist()
    agent.act(0, env=env)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


class Locked(Coin):
    def __init__(self):
        self.guard = threading.Lock()


class Ledger(Coin):
    tosses = [0]  # noqa: RUF012

    def toss(self):
        self.tosses[0] += 1
        return self.tosses[0] % 7 / 7


def by_a_global_name():
    env = globals()["LIVE"] = Coin()
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + LIVE.time)  # noqa: F821


class Rail(gymnasium.Env):
    """It reaches its own state through lambdas and a view."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.state = np.zeros(2, np.float32)
        self.place, self.moves = self.state[1:], [lambda: self.move(-1), lambda env=self: env.move(1)]

    def move(self, distance):
        self.state[1] += distance

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.place.copy(), {}

    def step(self, action):
        self.moves[action]()
        return self.place.copy(), 0.0, False, False, {}

    def action_masks(self):
        return [self.place[0] > 0, True]


def test_lambdas_and_views_follow_the_copy():
    def make():
        rail = Rail()
        return gymnasium.wrappers.TransformReward(rail, lambda reward: -abs(rail.place[0] - 2))

    agent, env = quick_agent(make, SIMULATED), make()
    observation, _ = env.reset()
    found = agent.imagine(observation, [1, 1, 1, 0], env=env)
    assert (np.ravel(found.observations).tolist(), found.rewards.tolist()) == ([1, 2, 3, 2], [-1, 0, -1, 0])
    assert np.isnan(agent.plan(observation, env=env).q_values).tolist() == [True, False]
    assert not env.unwrapped.state.any()


def test_a_future_that_reset_has_decided_gets_a_warning():
    with pytest.warns(UserWarning, match="its copies know how"):
        quick_agent(coin_of(lambda seed: list(np.random.default_rng(seed).random(50)), list.pop), SIMULATED)


def test_rare_chance_is_found_and_a_loaded_agent_looks_again():
    def rare(risk):
        return coin_of(np.random.default_rng, lambda rng: float(rng.random() < risk))

    agent = quick_agent(rare(0), SIMULATED)
    agent.save_pretrained("saved", seeds=0, video=False)
    assert not agent.policy.settings.rolls_out
    assert EfficientZeroAgent.from_pretrained("saved", env=rare(0.0005)).policy.settings.rolls_out


@pytest.mark.parametrize(
    ("env", "cfg", "message"),
    [
        (Locked, {}, "Locked cannot be copied, because of Locked.guard"),
        ("LunarLander-v3", {}, "LunarLander cannot be copied, because of LunarLander.world"),
        (Ledger, {}, "Copies of Ledger changed the original, or played differently"),
        (by_a_global_name, {}, "TransformReward.*: <lambda> refers to the original by the global name LIVE"),
        (Coin, {"env.collector_env_num": 1, "env.evaluator_env_num": 1}, "only one instance"),
        (Coin, {"env.manager.type": "subprocess"}, "in this process"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "VectorEnv"),
        ("Pendulum-v1", {"policy.simulator_search": "graph"}, "listed actions"),
    ],
)
def test_what_cannot_be_copied_is_refused_by_name(env, cfg, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(env, SIMULATED | cfg)
