"""A tree for each plane, whose leaves give the chance of each *effect* on a cell, and the steps that they predict."""

import math
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_int, kernel, kernel_inline, kernel_part
from lzero_ext.rules.features import (
    FEATURE,
    Scene,
    answer,
    begin_plane,
    begin_step,
    cell,
    end_step,
    note_cell,
    place_of,
)
from lzero_ext.rules.layout import OBSERVED, OUTCOME

# A test holds if the answer is from `low` to `high`. A leaf has no `yes`, and `options` of its own from `no` on.
NODE = np.dtype(
    [
        *FEATURE.descr,
        *((name, np.int16) for name in ("low", "high", "options")),
        *((name, np.int32) for name in ("yes", "no")),
        *((name, np.float32) for name in ("cost", "trust")),
    ]
)
OPTION = np.dtype([("effect", np.int32), ("chance", np.float32)])  # the likeliest first
# A tree's *family* says what its effects mean. In the last two, 0 leaves the cell as it is, and 1 + v sets it to v.
VALUE, ADD, SET, COPY = range(4)  # the new value; the change; or, past the values, the side and distance to copy from
LONGEST_COPY = 8

# How a step's options are chosen. With `draws`, it is number `draw` of an even spread of so many samples. Without, the
# first `fixed` choices are given in `Dice.choices`, and the rest are the likeliest. The reward is chosen only if it
# `draws_reward`, since its mean serves a search. The other fields are results, and `leaf` is the reward's.
THROW = np.dtype(
    [("seed", np.uint64), *((name, np.int64) for name in ("draw", "draws", "fixed", "draws_reward", "choices", "leaf"))]
    + [(name, np.float64) for name in ("ways", "chance", "trust")]
)
MOST_CHOICES = 16
_UNFORESEEN = 1e-4  # the chance that an effect counts as having had, if its leaf has never seen it


class Forest(NamedTuple):
    nodes: np.ndarray  # NODE
    options: np.ndarray  # OPTION
    roots: np.ndarray  # [P]
    families: np.ndarray  # [P]


class Dice(NamedTuple):
    throw: np.ndarray  # [1] THROW
    choices: np.ndarray  # [MOST_CHOICES, 2] the option taken at each leaf that had several, and how many it had


class Steps(NamedTuple):
    before: np.ndarray  # [N, size] states
    actions: np.ndarray  # [N]
    after: np.ndarray  # [N, size]
    is_known: np.ndarray  # [N, 3] whether `after` has the planes of each role


class Verdict(NamedTuple):
    losses: np.ndarray  # [N, 3] each step's log loss, by role
    is_exact: np.ndarray  # [N] whether it was the likeliest outcome in every cell and in the ending
    rewards: np.ndarray  # [N] the expected one


def new_dice() -> Dice:
    return Dice(np.zeros(1, THROW), np.zeros((MOST_CHOICES, 2), np.int64))


def effect_count(family: int, levels: int) -> int:
    return {VALUE: levels, ADD: 2 * levels, SET: 1 + levels, COPY: 1 + levels + 4 * LONGEST_COPY}[family]


@kernel_inline
def leaf_for(scene: Scene, nodes: np.ndarray, index: int, y: int, x: int) -> int:
    while nodes[np.uintp(index)].yes:
        node = nodes[np.uintp(index)]
        if node.low <= answer(scene, node, y, x) <= node.high:  # noqa: SIM108, since a branch is foreseen
            index = as_int(node.yes)
        else:
            index = as_int(node.no)
    return index


@kernel_inline
def effect_of(scene: Scene, index: int, family: int, y: int, x: int) -> int:
    """That of a real step. In the family `COPY`, copies may explain it as well."""
    plane = scene.planes[index]
    before, after = as_int(scene.cells[place_of(plane, y, x)]), cell(scene, index + len(scene.planes) // 2, y, x)
    if family == VALUE:
        return after
    if before == after:
        return 0
    if family == ADD:
        return 1 if plane.levels == 2 else after - before + plane.levels
    return 1 + after


@kernel_inline
def value_after(scene: Scene, index: int, family: int, effect: int, y: int, x: int) -> int:
    before, levels = cell(scene, index, y, x), scene.planes[index].levels
    if family == VALUE or not effect:
        return effect if family == VALUE else before
    if family == ADD:
        return 1 - before if levels == 2 else before + effect - levels
    return effect - 1 if effect <= levels else _copied(scene, index, effect - 1 - levels, y, x)


@kernel_part
def _copied(scene: Scene, index: int, way: int, y: int, x: int) -> int:
    """A plane of one cell copies from the planes beside it."""
    offset, plane = (1 + way // 4) * (1 - 2 * (way & 1)), scene.planes[index]
    if way & 2 or plane.rows * plane.columns > 1:
        return cell(scene, index, y + offset, x) if way & 2 else cell(scene, index, y, x + offset)
    is_observed = 0 <= index + offset < len(scene.planes) // 2 and scene.planes[index + offset].role == OBSERVED
    return cell(scene, index + offset, y, x) if is_observed else -1


@kernel_inline
def mixed(seed: Any, number: int) -> Any:
    """A hash of both: the finaliser of SplitMix64."""
    z = seed + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@kernel_part
def _choose(dice: Dice, options: np.ndarray, place: int) -> int:
    throw, choice = dice.throw[0], 0
    if throw.draws:  # a lattice, so that the draws have each option as often as its chance says
        bits = mixed(throw.seed, place)
        stratum = throw.draw * as_int(bits & np.uint64(0xFF) | np.uint64(1)) % throw.draws
        left = ((bits >> np.uint64(11)) * 2.0**-53 + stratum / throw.draws) % 1
        while choice < len(options) - 1 and left >= options[choice].chance:
            left, choice = left - options[choice].chance, choice + 1
    elif throw.choices < MOST_CHOICES:
        choice = dice.choices[throw.choices, 0] if throw.choices < throw.fixed else 0
        dice.choices[throw.choices, 0], dice.choices[throw.choices, 1] = choice, len(options)
    throw.choices, throw.ways = throw.choices + 1, throw.ways * len(options)
    throw.chance *= options[choice].chance
    return choice


@kernel_part
def _predict_plane(forest: Forest, scene: Scene, dice: Dice, index: int) -> None:
    """The cells after the step must start as those before it."""
    plane, root, family = scene.planes[index], as_int(forest.roots[index]), forest.families[index]
    later, first, trust = scene.cells[len(scene.cells) // 2 :], forest.nodes[root], dice.throw[0].trust
    if family != VALUE and not first.yes and first.options == 1 and not forest.options[first.no].effect:
        return
    begin_plane(scene)
    is_reward = _is_reward(scene, index)
    if is_reward:
        dice.throw[0].leaf = leaf_for(scene, forest.nodes, root, as_int(0), as_int(0))
    for y in range(plane.rows):
        for x in range(plane.columns):
            leaf, place = forest.nodes[np.uintp(leaf_for(scene, forest.nodes, root, y, x))], place_of(plane, y, x)
            option, trust = as_int(leaf.no), min(trust, leaf.trust)
            if leaf.options > 1 and (dice.throw[0].draws_reward or not is_reward):
                option += _choose(dice, forest.options[option : option + leaf.options], as_int(place))
            effect = as_int(forest.options[np.uintp(option)].effect)
            if effect or family == VALUE:
                value = value_after(scene, index, family, effect, y, x)
                if 0 <= value < plane.levels:
                    note_cell(scene, as_int(later[place]), value)
                    later[place] = value
                else:  # it leads to a value that has never been seen
                    trust = 0.0
    dice.throw[0].trust = trust


@kernel_part
def predict(forest: Forest, scene: Scene, dice: Dice, state: np.ndarray, action: int) -> None:
    """Leaves the next state in the second half of the scene's cells."""
    throw = dice.throw[0]
    throw.choices, throw.ways, throw.chance, throw.trust = 0, 1.0, 1.0, 1.0
    begin_step(scene, state, state, action)
    for index in range(len(forest.roots)):
        _predict_plane(forest, scene, dice, index)
    end_step(scene)


@kernel_inline
def _is_reward(scene: Scene, index: int) -> bool:
    return scene.planes[index].role == OUTCOME and scene.planes[index - 1].role == OUTCOME


@kernel_inline
def mean_reward(forest: Forest, leaf: int, rewards: np.ndarray) -> float:
    first, mean = forest.nodes[leaf].no, 0.0
    for option in forest.options[first : first + forest.nodes[leaf].options]:
        mean += option.chance * rewards[option.effect]
    return mean


@kernel_inline
def next_choices(dice: Dice) -> bool:
    """After a step that was not drawn, turns to the next of its possible outcomes. False if there is none."""
    throw = dice.throw[0]
    throw.fixed = min(throw.choices, MOST_CHOICES)
    while throw.fixed and dice.choices[throw.fixed - 1, 0] + 1 == dice.choices[throw.fixed - 1, 1]:
        throw.fixed -= 1
    if throw.fixed:
        dice.choices[throw.fixed - 1, 0] += 1
    return throw.fixed > 0


@kernel
def step(forest: Forest, scene: Scene, dice: Dice, state: np.ndarray, action: int) -> None:
    predict(forest, scene, dice, state, action)


@kernel
def judge(forest: Forest, scene: Scene, dice: Dice, steps: Steps, rewards: np.ndarray, found: Verdict) -> None:
    """`rewards` are the layout's. An observation that is not known is filled in by prediction."""
    size = steps.before.shape[1]
    for i in range(len(steps.actions)):
        if not steps.is_known[i, OBSERVED]:
            dice.throw[0].draws = dice.throw[0].fixed = 0
            predict(forest, scene, dice, steps.before[i], steps.actions[i])
            for place in range(scene.planes[_first_outcome(scene)].start):
                steps.after[i, place] = scene.cells[size + place]
        begin_step(scene, steps.before[i], steps.after[i], steps.actions[i])
        for index in range(len(forest.roots)):
            role = scene.planes[index].role
            if steps.is_known[i, role]:
                loss, is_likeliest = _judge_plane(forest, scene, index)
                found.losses[i, role] += loss
                if _is_reward(scene, index):
                    leaf = leaf_for(scene, forest.nodes, as_int(forest.roots[index]), as_int(0), as_int(0))
                    found.rewards[i] = mean_reward(forest, leaf, rewards)
                else:
                    found.is_exact[i] &= is_likeliest


@kernel_inline
def _judge_plane(forest: Forest, scene: Scene, index: int) -> tuple[float, bool]:
    plane, family, loss, is_likeliest = scene.planes[index], forest.families[index], 0.0, True
    begin_plane(scene)
    for y in range(plane.rows):
        for x in range(plane.columns):
            leaf = forest.nodes[leaf_for(scene, forest.nodes, as_int(forest.roots[index]), y, x)]
            after, chance = cell(scene, index + len(forest.roots), y, x), 0.0
            for option in range(leaf.no, leaf.no + leaf.options):
                if value_after(scene, index, family, as_int(forest.options[option].effect), y, x) == after:
                    chance += forest.options[option].chance
                elif option == leaf.no:
                    is_likeliest = False
            if chance < 1:
                loss -= math.log(max(chance, _UNFORESEEN))
            note_cell(scene, cell(scene, index, y, x), after)
    return loss, is_likeliest


@kernel_inline
def _first_outcome(scene: Scene) -> int:
    index = 0
    while scene.planes[index].role == OBSERVED:
        index += 1
    return index
