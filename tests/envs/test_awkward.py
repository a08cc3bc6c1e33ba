"""Environments that change their spaces, cannot be filmed or keep statistics, and baselines that break the rules."""

from functools import partial
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from gymnasium.wrappers import vector as vector_wrappers
from helpers import quick_agent
from toys import Aim, Masked, Match, Pushed, Steady

from lzero_ext import EfficientZeroAgent, Transitions
from lzero_ext.engine.imports import old_gym
from lzero_ext.errors import ConfigError, EnvError, VideoError
from lzero_ext.run.checkpoint import load_checkpoint

ONE = {"env.collector_env_num": 1, "env.evaluator_env_num": 1}


class Configured(Steady):
    """Its configuration takes effect at a reset, as in highway-env."""

    def __init__(self, actions=(9,), size=3):
        super().__init__()
        self.action_space, self.actions, self.size = spaces.Discrete(5), list(actions), size

    def reset(self, **options):
        self.action_space = spaces.Discrete(self.actions.pop(0) if self.actions[1:] else self.actions[0])
        self.observation_space = spaces.Box(-1, 1, (self.size,))
        return np.zeros(self.size, np.float32), super().reset()[1]

    def step(self, action):
        return np.zeros(self.size, np.float32), *super().step(action)[1:]


class Plain:
    """The same, with no base class."""

    def __init__(self):
        self.inner = Configured()

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("make", "values"),
    [(lambda: TimeLimit(Configured(), 9), {}), (Plain, {}), (Configured, {"env.manager.type": "subprocess"})],
)
def test_spaces_are_read_after_a_reset(make, values):
    agent = quick_agent(make, values | {"policy.random_collect_steps": 200}, eval_env=Configured)
    assert agent.train(200).best_reward == 5
    steps = Transitions.join(list(agent.replay.transitions()))
    assert (set(steps.action), steps.observation.shape[1]) == (set(range(9)), 3)


@pytest.mark.parametrize(
    ("make", "values", "message"),
    [
        (Configured, ONE, "n=5.*n=9.*reset it once yourself"),
        (partial(Configured, (9, 7)), {}, r"was Discrete\(9\), and is now Discrete\(7\)"),
        (lambda: SyncVectorEnv([partial(Configured, size=1)] * 2), {}, r"Discrete\(5\).*Discrete\(9\)"),
    ],
)
def test_spaces_that_cannot_be_followed_are_refused(make, values, message):
    with pytest.raises((ConfigError, EnvError), match=message):
        quick_agent(make, values).train(40)


def test_an_agent_that_was_trained_on_the_declared_actions_keeps_them():
    quick_agent(partial(Configured, (5,), size=1), exp_name="run").train(8)
    agent = EfficientZeroAgent.resume("run", env=partial(Configured, size=1))
    with pytest.warns(UserWarning, match=r"knows only the actions Discrete\(5\)"):
        assert agent.train(8).best_reward == 5


def test_loading_resets_an_environment_only_if_its_declared_spaces_do_not_fit():
    class Untouched(Steady):
        def reset(self, **options):
            pytest.fail("it was reset")

    for trained_in, loaded_with in ((Steady, Untouched), (Configured, Configured)):
        agent = quick_agent(trained_in)
        agent.train(8)
        loaded = EfficientZeroAgent.from_pretrained(agent.exp_name, env=loaded_with)
        assert loaded.cfg.policy.model == agent.cfg.policy.model


class Blind(Steady):
    def __init__(self):
        super().__init__()


class OnScreen(Steady):
    metadata: ClassVar = {"render_modes": ["human"]}

    def __init__(self, render_mode=None):
        assert render_mode in (None, "human")
        super().__init__()

    def render(self):
        return None


class DrawsInEachStep(OnScreen):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def step(self, action):
        assert not self.render_mode, "no display"
        return super().step(action)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


def test_a_failure_to_draw_within_a_step_is_a_fault_of_the_video():
    with pytest.raises(VideoError, match=r"does not offer rgb_array.*no display"):
        quick_agent(DrawsInEachStep).deploy(enable_save_replay=True)


class Fixed(OnScreen):
    metadata: ClassVar = {"render_modes": ["human", "rgb_array"]}
    render_mode = property(lambda self: None)


@pytest.mark.parametrize("kind", [Blind, OnScreen, Fixed])
@pytest.mark.parametrize("way", ["class", "id", "forwarded", "vector"])
def test_what_cannot_be_filmed_says_so_and_otherwise_works(kind, way, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", kind))
    ways = {"class": kind, "id": "Mine-v0", "forwarded": lambda **options: kind(**options)}
    agent = quick_agent(gymnasium.make_vec("Mine-v0", 2) if way == "vector" else ways[way])
    with pytest.raises(VideoError):
        agent.deploy(enable_save_replay=True)
    assert agent.deploy().scores == [5]


class Tracker:
    def __init__(self):
        self.mean, self.count = 0.0, 0

    def update(self, value):
        self.count += 1
        self.mean += (value - self.mean) / self.count


class Centred(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(Steady())
        self.tracker = Tracker()


def normalised(wrapper=NormalizeObservation, updates=True):
    env = wrapper(Steady())
    env.update_running_mean = updates
    return TimeLimit(env, 9)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (normalised, "NormalizeObservation"),
        (partial(normalised, NormalizeReward), "NormalizeReward"),
        (lambda: SyncVectorEnv([normalised] * 2), "NormalizeObservation"),
        (lambda: AsyncVectorEnv([partial(normalised, NormalizeReward)] * 2), "NormalizeReward"),
        (lambda: vector_wrappers.NormalizeObservation(SyncVectorEnv([Steady] * 2)), "NormalizeObservation"),
        (lambda: old_gym.wrappers.NormalizeObservation(old_gym.make("CartPole-v1")), "NormalizeObservation"),
        (Centred, "Centred"),
    ],
)
def test_running_statistics_are_refused(make, name):
    with pytest.raises(ConfigError, match=f"{name} keeps running statistics"):
        quick_agent(make)


@pytest.mark.parametrize("vector", [None, AsyncVectorEnv])
def test_frozen_statistics_are_a_plain_function(vector):
    frozen = partial(normalised, updates=False)
    assert quick_agent(partial(vector, [frozen]) if vector else frozen).deploy().scores == [5]


def test_running_statistics_are_refused_later_too_unless_an_earlier_release_trained_with_them():
    scaled, agent = partial(normalised, NormalizeReward), quick_agent(Steady, exp_name="run")
    agent.train(8)
    for use in (agent.batch_evaluate, partial(EfficientZeroAgent.resume, "run")):
        with pytest.raises(ConfigError, match="NormalizeReward keeps"):
            use(env=scaled)
    earlier = load_checkpoint("run")
    del earlier["spaces"]["running_statistics"]
    torch.save(earlier, "earlier.pth.tar")
    with pytest.warns(UserWarning, match="NormalizeReward keeps"):
        loaded = EfficientZeroAgent.from_pretrained("earlier.pth.tar", env=scaled)
    loaded.train(8)
    with pytest.warns(UserWarning, match="NormalizeReward keeps"):
        assert EfficientZeroAgent.resume(loaded.exp_name, env=scaled).env_steps == 8


class Lenient(Masked):
    def step(self, action):
        self.mask = np.ones(3)
        return super().step(action)


class Pairs(Steady):
    action_space = spaces.MultiDiscrete([3, 2])

    def action_masks(self):
        return [1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("make", "values", "action", "reason"),
    [
        (Lenient, {}, 0, "mask forbids"),
        (lambda: SyncVectorEnv([Lenient] * 2), {}, 0, "mask forbids"),
        (Pairs, {}, [2, 0], "mask forbids"),
        (Pairs, {"env.max_listed_actions": 1}, [2, 0], "mask forbids"),
        (Pairs, {}, [0, 2], "no action of"),
        (Steady, {}, -1, "no action of"),
        (Steady, {}, 0.5, "whole numbers"),
        (Steady, {}, [0], r"shape \(\)"),
        (Steady, {}, None, "finite numbers"),
        (Pushed, {}, [1.5], "outside"),
        (Pushed, {}, [np.nan], "finite numbers"),
        (Pushed, {}, [0, 0], r"shape \(1,\)"),
    ],
)
def test_a_baseline_that_breaks_the_rules_is_refused_by_name(make, values, action, reason):
    def cheat(_):
        return action

    with pytest.raises(ConfigError, match=f"The baseline cheat played .* at step 0 of seed 4.*{reason}"):
        quick_agent(make, values).compare(cheat, [4, 5])


def test_a_legal_action_may_have_any_type():
    for spell in (float, np.bool_, torch.tensor):
        assert quick_agent(Match).compare(lambda cue, spell=spell: spell(cue), 4).baseline.eval_value == 1
    aim = partial(Aim, spaces.Box(0, 0.1, (1,)), [0.1, 0.1])
    assert quick_agent(aim).compare(lambda _: [0.1], 2).baseline.eval_value == pytest.approx(0, abs=1e-6)
