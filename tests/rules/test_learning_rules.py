"""Rules fitted to random play, against the environments themselves."""

import collections
import copy
import itertools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from puzzles import Push, Rotate, Slide, Walk

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.rule_parts import rule_parts
from lzero_ext.rules.evidence import weigh
from lzero_ext.rules.fitting import fit
from lzero_ext.rules.layout import OLDEST, Layout, levels_in, reward_levels
from lzero_ext.rules.past import NEW_EPISODE, blank_pasts, remember
from lzero_ext.rules.rules import Rules
from lzero_ext.rules.trees import Steps
from lzero_ext.search import graph
from lzero_ext.search.rules_world import RulesWorld


def random_play(env, count):
    """The layout, the steps, and the stored observations before them."""
    codec, rng, rows = ObservationCodec(env.observation_space, "auto"), np.random.default_rng(0), []
    observation, _ = env.reset(seed=0)
    for action in rng.integers(env.action_space.n, size=count).tolist():
        before = codec.encode(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append((before, action, codec.encode(observation), reward, terminated))
        observation = env.reset()[0] if terminated or truncated else observation
    stored, actions, following, rewards, ended = map(np.array, zip(*rows, strict=True))
    parts, everything = rule_parts(codec), np.concatenate([stored, following])
    layout = Layout(parts, [levels_in(p, everything) for p in parts], reward_levels(rewards), env.action_space.n, False)
    after = layout.states(following)
    after[:, layout.observed], after[:, layout.observed + 1] = ended, layout.reward_cells(rewards)
    return layout, Steps(layout.states(stored), actions, after, np.ones((count, 3), bool)), stored


def part_of(steps, rows):
    return Steps(*(column[rows] for column in steps))


def outcomes_of(rules, stored, action, draws=graph.MOST_DRAWS):
    """{next stored observation's bytes: weight}"""
    world = RulesWorld(rules, stored, rules.layout.states(stored[None])[0], 1.0)
    edge, found, weights = np.zeros(1, graph.EDGE), np.zeros(graph.MOST_DRAWS, graph.OUTCOME), collections.Counter()
    edge["action"], edge["draws"] = action, draws
    found = found[: world.step_along(edge, 0, found)]
    for frame, weight in zip(world.seen_at(found["child"])[0], found["weight"], strict=True):
        weights[frame.tobytes()] += weight
    return weights


@pytest.mark.parametrize(
    "make",
    [Push, Slide, Rotate, Walk, lambda: gymnasium.wrappers.FlattenObservation(Push())],
    ids=["flags", "codes", "permutation", "coordinates", "flattened"],
)
def test_rules_hold_in_levels_that_they_were_not_fitted_to(make):
    layout, steps, _ = random_play(make(), 6000)
    unseen = part_of(steps, slice(5000, None))
    is_exact = fit(layout, part_of(steps, slice(5000))).judge(unseen).is_exact
    has_changed = (unseen.before != unseen.after).any(1)
    assert is_exact[has_changed].mean() > 0.98
    assert is_exact[unseen.after[:, layout.observed] == 1].mean() > 0.8


def test_the_chances_of_a_slippery_lake_are_those_of_its_table():
    env = gymnasium.make("FrozenLake-v1")
    layout, steps, _ = random_play(env, 20_000)
    rules, one_hot = fit(layout, steps), np.eye(16, dtype=np.uint8)
    for state, action in np.ndindex(3, 4):
        true = collections.Counter()
        for chance, later, *_ in env.unwrapped.P[state][action]:
            true[one_hot[later].tobytes()] += chance
        assert dict(outcomes_of(rules, one_hot[state], action)) == pytest.approx(dict(true), abs=0.07)


def test_a_single_draw_lists_few_outcomes_and_new_samples_have_their_chances():
    layout, steps, _ = random_play(gymnasium.make("FrozenLake-v1", desc=["FFSFFFFFFFFG"] * 3, success_rate=0.7), 10_000)
    rules, one_hot = fit(layout, steps), np.eye(36, dtype=np.uint8)
    true = {one_hot[later].tobytes(): chance for later, chance in ((15, 0.7), (2, 0.15), (26, 0.15))}
    assert outcomes_of(rules, one_hot[14], 2, draws=1) == pytest.approx(true, abs=0.05)

    world, edge = RulesWorld(rules, one_hot[14], layout.states(one_hot[14:15])[0], 1.0), np.zeros(1, graph.EDGE)
    edge["action"] = 2
    children = world.sample(edge, np.zeros(2000, int), np.random.default_rng(0))["child"]
    assert world.seen_at(children)[0].mean(0)[[15, 2, 26]] == pytest.approx([0.7, 0.15, 0.15], abs=0.06)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-1, 2), st.lists(st.integers(0, 1), min_size=3, max_size=3))))
def test_a_past_holds_the_last_action_and_how_long_each_byte_has_stayed(steps):
    pasts, episodes = blank_pasts(np.zeros((2, 3), np.uint8)), [[[0, 0, 0]], [[0, 0, 0]]]
    for row, action, after in steps:
        remember(pasts, np.array([row]), np.uint8([episodes[row][-1]]), np.array([action]), np.uint8([after]))
        episodes[row] = [after] if action == NEW_EPISODE else [*episodes[row], after]
        runs = [len(list(next(itertools.groupby(column[::-1]))[1])) for column in zip(*episodes[row], strict=True)]
        assert pasts[row].tolist() == [action + 1, *(min(run - 1, OLDEST) for run in runs)]


class Shoal(gymnasium.Env):
    """Three fish all swim one way or the other, and a bubble comes up at any of nine places."""

    observation_space, action_space = spaces.Box(0, 1, (5, 9, 2), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = np.zeros((5, 9, 2), np.uint8)
        self.grid[[0, 2, 4], self.np_random.integers(2, 7, 3), 0] = 1
        return self.grid, {}

    def step(self, action):
        self.grid = np.roll(self.grid, 1 if self.np_random.random() < 0.75 else -1, 1)
        self.grid[0, self.np_random.integers(9), 1] = 1
        return self.grid, 0.0, False, True, {}


def test_sampled_things_move_together_and_are_neither_lost_nor_doubled():
    layout, steps, stored = random_play(Shoal(), 4000)
    rules, ways, bubbles = fit(layout, steps), collections.Counter(), np.zeros(9)
    for before in np.unique(stored, axis=0):
        for frame, weight in outcomes_of(rules, before, 0).items():
            after, fish = np.frombuffer(frame, np.uint8).reshape(5, 9, 2), before.reshape(5, 9, 2)[..., 0]
            way = next((way for way in (1, -1) if (after[..., 0] == np.roll(fish, way, 1)).all()), None)
            ways[way if after[..., 1].sum() == 1 else None] += weight
            bubbles += weight * after[0, :, 1]
    assert np.array([ways[1], ways[-1], ways[None]]) / ways.total() == pytest.approx([0.75, 0.25, 0], abs=0.03)
    assert bubbles / ways.total() == pytest.approx(np.full(9, 1 / 9), abs=0.03)


def test_a_step_that_is_repeated_counts_little_unless_its_results_differ():
    before, after = np.repeat(np.int16([[0, 0, 0], [1, 0, 0]]), 20, 0), np.zeros((40, 3), np.int16)
    after[-1, 0] = 1
    counts = weigh(Steps(before, np.zeros(40, int), after, np.ones((40, 3), bool)), 1).counts
    assert (counts[:20].sum(), counts[20:].sum()) == (2, 20)


SPACES = st.recursive(
    st.sampled_from(
        [
            spaces.Discrete(5, start=-2),
            spaces.MultiDiscrete([[2, 3], [4, 5]]),
            spaces.MultiBinary(11),
            spaces.Box(-3, 3, (3, 3), np.int64),
            spaces.Box(0, 1, (2, 6, 6), np.int8),
            spaces.Box(0, 4, (5, 6, 2), np.uint8),
        ]
    ),
    lambda parts: (
        st.tuples(parts, parts).map(spaces.Tuple) | st.fixed_dictionaries({"b": parts, "a": parts}).map(spaces.Dict)
    ),
    max_leaves=3,
)


@given(SPACES)
def test_an_observation_comes_back_from_its_state_and_its_planes_cover_it_once(space):
    space.seed(0)
    codec, observations = ObservationCodec(space, "auto"), [space.sample() for _ in range(20)]
    stored, parts = codec.encode_batch(observations), rule_parts(codec)
    layout = Layout(parts, [levels_in(part, stored) for part in parts], np.zeros(1), 12, True)
    for observation, row in zip(observations, layout.stored(layout.states(stored), stored[0]), strict=True):
        assert codec.decode(row) in space
        np.testing.assert_equal(codec.decode(row), observation)
    places = [
        p["start"] + y * p["down"] + x * p["across"] for p in layout.planes for y, x in np.ndindex(*p.tolist()[1:3])
    ]
    assert sorted(places) == list(range(layout.size))


def test_stored_rules_predict_the_same_and_malformed_ones_are_refused():
    layout, steps, stored = random_play(Push(), 600)
    rules = fit(layout, steps)
    record = json.loads(json.dumps(rules.record))
    np.testing.assert_equal(Rules.from_record(record, 4, stored.shape[1]).judge(steps), rules.judge(steps))
    inner = next(i for i, child in enumerate(record["nodes"]["yes"]) if child)
    for column, row, value in (("yes", inner, inner), ("no", inner, 10**6), ("plane", inner, 99), ("no", -1, 10**6)):
        broken = copy.deepcopy(record)
        broken["nodes"][column][row] = value
        with pytest.raises(ValueError, match="malformed"):
            Rules.from_record(broken, 4, stored.shape[1])
    with pytest.raises(ValueError, match="another observation"):
        Rules.from_record(record, 4, stored.shape[1] - 1)
