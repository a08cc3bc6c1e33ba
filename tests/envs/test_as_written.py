"""Environments as people write them: masks, old interfaces, and rewards, infos and arguments of any type."""

import collections
import copy
import decimal
import enum
import fractions
import itertools
import json
import math
import multiprocessing
import threading
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_agent
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toys import Match, Steady

from lzero_ext import EfficientZeroAgent, write_report
from lzero_ext.config.env_arguments import as_given, as_stored
from lzero_ext.config.files import read_config_file
from lzero_ext.engine.imports import old_gym
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.errors import ConfigError, EnvError


class Guarded(Steady):
    """Raises on a choice that `allowed` forbids, and gives the mask in any spelling."""

    def __init__(self, spell, allowed=([1, 0, 1], [0, 1]), by_method=False):
        super().__init__()
        self.allowed, self.mask = allowed, spell([np.array(row, np.int8) for row in allowed])
        self.action_space = spaces.MultiDiscrete([len(row) for row in allowed])
        self.info = {} if by_method else {"action_mask": self.mask}
        if by_method:
            self.action_masks = lambda: self.mask

    def reset(self, **options):
        return super().reset(**options)[0], self.info

    def step(self, action):
        assert all(row[choice] for row, choice in zip(self.allowed, action, strict=True)), action
        return *super().step(action)[:4], self.info


def joint(rows):
    return np.array([all(picks) for picks in itertools.product(*rows)])


def padded(rows):
    return np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])


SPELLINGS = [
    tuple,
    np.concatenate,
    lambda rows: [row.tolist() for row in rows],
    lambda rows: [*map(torch.tensor, rows)],
]
ROWS = st.lists(st.lists(st.booleans(), min_size=2, max_size=4).filter(any), min_size=2, max_size=4)


@given(ROWS, st.sampled_from([*SPELLINGS, padded]), st.booleans())
def test_each_spelling_of_a_mask_for_the_parts_allows_the_same(rows, spell, is_listed):
    rows = [np.array(row) for row in rows]
    if spell is padded and is_listed and padded(rows).size == joint(rows).size:
        spell = tuple  # a table of that size is the mask of the combinations
    codec = ActionCodec(spaces.MultiDiscrete([*map(len, rows)]), None, 4096 if is_listed else 1, masks_parts=True)
    assert codec.legal(spell(rows)).tolist() == (joint(rows) if is_listed else np.concatenate(rows)).tolist()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.parametrize(("spell", "by_method"), [(tuple, False), (np.concatenate, True), (joint, False)])
def test_a_forbidden_choice_is_never_played(spell, by_method, repeat):
    def make():
        return gymnasium.wrappers.TimeLimit(Guarded(spell, by_method=by_method), 9)

    assert quick_agent(make, {"env.action_repeat": repeat}).train(60).updates


def test_a_mask_that_could_be_either_follows_its_source():
    allowed = [1, 0], [1, 1]
    assert quick_agent(partial(Guarded, np.concatenate, allowed, by_method=True)).train(60).updates
    with pytest.raises(EnvError, match=r"Set env\.mask_layout to combinations or parts"):
        quick_agent(partial(Guarded, np.concatenate, allowed)).train(60)
    assert quick_agent(partial(Guarded, np.concatenate, allowed), {"env.mask_layout": "parts"}).train(60).updates


@pytest.mark.parametrize(
    ("space", "mask", "by_parts"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0, 1, 1], [1, 1, 0, 0]),
        (spaces.MultiBinary(2), np.array([[1, 0], [1, 1]]), [1, 1, 0, 0]),
        (spaces.MultiDiscrete([2, 3]), np.array([[0, 1, 0], [1, 0, 1]]), [0, 0, 0, 1, 0, 1]),
        (spaces.MultiDiscrete([3, 2]), [[0, 1, 1], [1, 0, 0]], [0, 0, 1, 0, 1, 0]),
        (spaces.MultiDiscrete([1, 2, 3]), [1, 0, 1, 1, 1, 0], [0, 0, 0, 1, 1, 0]),
    ],
)
def test_a_mask_with_two_readings_is_refused_until_one_is_named(space, mask, by_parts):
    with pytest.raises(ValueError, match="mask_layout"):
        ActionCodec(space).legal(mask)
    assert ActionCodec(space, mask_layout="parts").legal(mask).tolist() == by_parts
    assert ActionCodec(space, mask_layout="combinations").legal(mask).tolist() == np.ravel(mask).tolist()


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 1], "2 entries for 6 actions"), (([1, 1], [1, 1, 1]), r"2 \+ 3 entries"), ([1, 1, 1, 1, math.nan], "NaN")],
)
def test_a_mask_that_fits_no_reading_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        ActionCodec(spaces.MultiDiscrete([3, 2])).legal(mask)


def of_generation(base, takes_seed, gives_info, values):
    kit = old_gym.spaces if base is old_gym.Env else spaces

    class Cue(base):
        observation_space, action_space, rng = kit.Discrete(2), kit.Discrete(3), np.random.default_rng(0)

        def seed(self, seed=None):
            self.rng = np.random.default_rng(seed)

        def begin(self):
            self.cue = int(self.rng.integers(2))
            return (self.cue, {}) if gives_info else self.cue

        def begin_with(self, *, seed=None, options=None):
            self.seed(seed)
            return self.begin()

        reset = begin_with if takes_seed else begin

        def step(self, action):
            assert action != 2
            return self.cue, float(action == self.cue), True, *[False] * (values - 4), {}

        def action_masks(self):
            return [True, True, False]

    return Cue


@pytest.mark.parametrize("base", [gymnasium.Env, old_gym.Env, object])
@pytest.mark.parametrize("generation", [(False, False, 4), (True, False, 4), (True, False, 5), (True, True, 5)])
def test_every_generation_of_the_interface_is_seeded_and_played(base, generation):
    kind = of_generation(base, *generation)
    make = (lambda: old_gym.Wrapper(kind())) if base is old_gym.Env and generation[2] == 4 else kind
    agent = quick_agent(make, {"env.action_repeat": 2})
    cues = [np.random.default_rng(seed).integers(2) for seed in range(12)]
    played = [agent.act(cue, [1, 1, 0]) for cue in cues]
    assert agent.deploy(seed=range(12)).scores == np.equal(played, cues).tolist()


def test_a_reset_with_no_signature_is_called_without_a_seed():
    class Compiled(Steady):
        def reset(self):
            return super().reset()

        reset.__wrapped__ = int  # as with a method that is written in C++, there is no signature to read

    assert quick_agent(Compiled).deploy().scores == [5]


class Returns(Steady):
    def __init__(self, reward=1.0, info=None):
        super().__init__(length=2)
        self.given, self.info = reward, info or {}

    def reset(self, **options):
        self.info.get("log", []).clear()
        return super().reset(**options)

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        self.info.get("log", []).append(self.steps)
        return observation, self.given, *map(np.bool_, ends), self.info


HALVES = [decimal.Decimal("0.5"), fractions.Fraction(1, 2), np.float16(0.5), np.array([0.5]), [0.5]]


@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.parametrize("reward", [*HALVES, torch.tensor(0.5, requires_grad=True)], ids=repr)
def test_a_reward_of_any_numeric_type_counts(reward, repeat):
    assert quick_agent(partial(Returns, reward), {"env.action_repeat": repeat}).deploy().scores == [1]


@pytest.mark.parametrize("reward", [None, np.ones(2), {"cost": 1}], ids=repr)
def test_any_other_reward_is_named(reward):
    with pytest.raises(EnvError, match=r"the reward is .*must be one number"):
        quick_agent(partial(Returns, reward)).deploy()


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_the_last_info_arrives_as_it_was(manager):
    seen = []
    agent = quick_agent(
        lambda: Returns(info={"lock": threading.Lock(), "log": [], "pair": (1, 2)}),
        {"env.manager.type": manager, "env.evaluator_env_num": 1},
        reward_metric=lambda episode: seen.append(episode.info) or 0,
    )
    agent.train(48)
    assert [(info["log"], info["pair"], "lock" in info) for info in seen] == [([1, 2], (1, 2), manager == "base")] * 2
    assert seen[0]["log"] is not seen[1]["log"]
    assert seen[0].get("absent", 3) == 3
    if manager == "subprocess":
        with pytest.raises(ConfigError, match=r"info\['lock'\] cannot leave"):
            seen[0].get("lock", 0)


def train_with_workers():
    return quick_agent(Steady, {"env.manager.type": "subprocess"}).train(48).updates


def test_workers_can_be_started_from_a_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(train_with_workers) == 4


@pytest.mark.slow
def test_spawned_workers_get_the_programs_registration_and_start_in_silence(monkeypatch, capfd):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", Steady))
    values = {"env.manager": {"type": "subprocess", "context": "spawn"}, "env.evaluator_env_num": 1}
    assert quick_agent("Mine-v0", values).deploy().scores == [5]
    assert "unmaintained" not in "".join(capfd.readouterr())  # the old gym's notice


def test_a_timeout_that_cannot_be_enforced_is_reported():
    thread = threading.Thread(target=quick_agent(Steady, {"env.manager.step_timeout": 5}).deploy)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        thread.start()
        thread.join()
    assert "env.manager.step_timeout has no effect off the main thread" in str([str(x.message) for x in caught])


def test_a_discrete_observation_is_never_rounded():
    with pytest.raises(ConfigError, match=r"it is 0\.5"):
        quick_agent(Match).act(0.5)


def identical(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return identical(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, np.ndarray | np.generic):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return a == b or (a != a and b != b)


KEYS = st.integers() | st.text(max_size=3) | st.tuples(st.integers(), st.booleans()) | st.none()
LEAVES = KEYS | st.floats() | st.binary() | st.sets(KEYS) | arrays.arrays(st.sampled_from(["f4", "i1", "?"]), (2, 1))
VALUES = st.recursive(LEAVES, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(KEYS, x), max_leaves=8)


@given(VALUES)
def test_an_argument_survives_being_stored(value):
    stored = json.loads(json.dumps(as_stored(value, "x"), allow_nan=False))
    assert identical(as_given(stored), value)
    assert as_stored(stored, "x") == stored


ARGUMENTS = {
    "size": (3, 4),
    "items": 3,
    "walls": {(0, 1): 2},
    "rewards": {1: 0.5, -1: -math.inf},
    "table": np.random.default_rng(0).random((200, 200)).tolist(),
    "weights": np.eye(2, dtype=np.float32),
    "nested": {"keys": {"update": np.int8(1)}, "a.b": Path("data")},
}


@pytest.mark.slow
def test_arguments_arrive_as_given_by_every_way():
    received = collections.deque(maxlen=1)

    def make(**arguments):
        received.append(arguments)
        return Steady()

    agent = quick_agent(make, {"env.kwargs": ARGUMENTS}, exp_name="run")
    agent.train(48)
    agent.save_pretrained("saved", seeds=0, video=False)
    write_report(["run"])
    assert agent.cfg.env.kwargs.size == (3, 4)
    for load in (
        agent.deploy,
        lambda: EfficientZeroAgent.resume("run", env=make),
        lambda: EfficientZeroAgent.from_pretrained("saved", env=make),
        lambda: EfficientZeroAgent(env=make, cfg="run/policy_config.py"),
        lambda: EfficientZeroAgent(env=make, cfg=copy.deepcopy(agent.cfg)),
        lambda: agent.env_fn(agent.collector_env_cfg[0]),
    ):
        received.clear()
        load()
        assert identical(received[0], ARGUMENTS)


def test_the_config_that_an_earlier_release_wrote_for_such_arguments_is_read():
    Path("policy_config.py").write_text("exp_config = {'env': {'kwargs': {'a': -inf, 'b': {-1: 2}}}}")
    assert as_given(read_config_file("policy_config.py")["env"]["kwargs"]) == {"a": -math.inf, "b": {-1: 2}}


@pytest.mark.parametrize(
    ("value", "message"),
    [(enum.IntEnum("Level", "LOW").LOW, "is a Level"), (len, "is a builtin"), ("x" * 2**22, "is too large")],
    ids=["enum", "function", "text"],
)
def test_an_argument_that_cannot_be_stored_is_refused_by_key(value, message):
    with pytest.raises(ConfigError, match=rf"env.kwargs.odd.0 {message}.*`env=` function"):
        quick_agent(Steady, {"env.kwargs": {"odd": [value]}})
