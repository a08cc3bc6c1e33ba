"""Grows one plane's tree, to the shortest description of the steps (Quinlan and Rivest, 1989).

Nearly all cells do nothing, so a tree is grown from a sample that favours what is rare: as many examples, roughly, of
each effect at each of its leaves. All the steps then give the leaves' chances, and say which tests do not pay.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_int, kernel, kernel_part
from lzero_ext.rules.evidence import Evidence
from lzero_ext.rules.features import Scene, answer, begin_plane, begin_step, cell, new_scene, note_cell, place_of
from lzero_ext.rules.layout import Layout
from lzero_ext.rules.trees import COPY, NODE, Steps, effect_count, effect_of, leaf_for, value_after

EXAMPLE = np.dtype([(name, np.int32) for name in ("step", "y", "x", "changes", "balance", "lead", "leaf", "effect")])
_SAMPLE_SIZE, _FEWEST_KEPT, _MOST_EXAMPLES = 3000, 24, 20_000
_MOST_NODES, _ROUNDS = 4000, 4
_MOST_BINS = 5e7  # that one round of growing looks at, or noise in many values would take minutes
_LENIENCE = 0.6  # a test is tried for this share of its cost, since those below it may pay for both


class Tree(NamedTuple):
    family: int
    nodes: np.ndarray  # NODE, with children after their parent
    counts: np.ndarray  # [nodes, effects], inner nodes included
    length: float  # in nats, of itself and the steps

    @property
    def is_exact(self) -> bool:
        return bool((np.count_nonzero(self.counts[self.nodes["yes"] == 0], axis=1) <= 1).all())


def stump() -> np.ndarray:
    return np.zeros(1, NODE)


class Grower:
    def __init__(
        self, layout: Layout, steps: Steps, index: int, candidates: Callable[[], tuple], evidence: Evidence
    ) -> None:
        """For the plane of that index. `candidates` gives the features and their costs."""
        self._layout, self._steps, self._index, self._thrift = layout, steps, index, evidence.thrift
        self._plane, self._candidates = layout.planes[index], functools.cache(candidates)
        is_known = steps.is_known[:, self._plane["role"]]
        rows, self._repeats = np.flatnonzero(is_known & evidence.counts), np.flatnonzero(is_known & ~evidence.counts)
        self._order = np.random.default_rng(len(rows)).permutation(rows)

    def with_all_steps(self, tree: Tree) -> Tree:
        """For the leaves' chances. A sure leaf needs only to know how many different steps bear it out."""
        if tree.is_exact:
            return tree
        counts = self._count(tree.family, tree.nodes, self._repeats)[0]
        counts[0] = counts.sum(0)
        is_mixed = np.count_nonzero(tree.counts, axis=1) > 1
        return tree._replace(counts=tree.counts + counts * is_mixed[:, None])

    def extend(self, family: int, nodes: np.ndarray, afresh: bool) -> Tree:
        """Grow on from the leaves. With `afresh`, also from the root, and keep the better one."""
        tree, examples = self._improve(family, nodes)
        if not afresh or len(tree.nodes) == 1 or (tree.is_exact and len(tree.nodes) == len(nodes)):
            return tree
        examples["leaf"] = 0
        return min(tree, self._improve(family, self._grow(stump(), examples))[0], key=lambda each: each.length)

    def _improve(self, family: int, nodes: np.ndarray) -> tuple[Tree, np.ndarray]:
        counts, examples = self._count(family, nodes, self._order)
        best = self._pruned(family, nodes, counts)
        for _ in range(_ROUNDS):
            is_mixed = np.count_nonzero(counts, axis=1) > 1
            if len(grown := self._grow(nodes, examples[is_mixed[examples["leaf"]]])) == len(nodes):
                break
            nodes, (counts, examples) = grown, self._count(family, grown, self._order)
            earlier, best = best, min(best, self._pruned(family, nodes, counts), key=lambda each: each.length)
            if best.length > 0.99 * earlier.length:
                break
        return best, examples

    def _count(self, family: int, nodes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.zeros((len(nodes), effect_count(family, self._plane["levels"])), np.int32)
        examples, kept = np.empty(10 * _MOST_EXAMPLES, EXAMPLE), max(_FEWEST_KEPT, _SAMPLE_SIZE // (len(nodes) + 2))
        scene = new_scene(self._layout.planes, self._layout.size, nodes)
        found = _count(scene, self._steps, rows, (self._index, family, kept), nodes, counts, examples)
        return counts, examples[: found : -(-found // _MOST_EXAMPLES) or 1].copy()

    def _grow(self, nodes: np.ndarray, examples: np.ndarray) -> np.ndarray:
        if not len(examples):
            return nodes
        features, costs = self._candidates()
        answers = np.empty((len(examples), len(features)), np.int16)
        scene = new_scene(self._layout.planes, self._layout.size, features)
        _gather(scene, self._steps, examples, features, answers)
        splitter = _Splitter(answers, examples["effect"], costs * self._thrift, self._thrift)
        grown, size = np.concatenate([nodes, np.zeros(max(_MOST_NODES - len(nodes), 0), NODE)]), len(nodes)
        leaves, sizes = np.unique(examples["leaf"], return_counts=True)
        for leaf in leaves[np.argsort(-sizes, kind="stable")].tolist():
            waiting = [(leaf, splitter.group(np.flatnonzero(examples["leaf"] == leaf)))]
            while waiting and size + 2 <= len(grown) and splitter.bins_seen < _MOST_BINS:
                index, group = waiting.pop()
                if split := splitter.split(group):
                    feature, (low, high, cost), halves = split
                    grown[index], node = features[feature], grown[index]
                    node["low"], node["high"], node["cost"], node["yes"], node["no"] = low, high, cost, size, size + 1
                    # The smaller is taken first, so that few histograms wait.
                    waiting += sorted(zip((size, size + 1), halves, strict=True), key=lambda each: -len(each[1].rows))
                    size += 2
        return grown[:size].copy()

    def _pruned(self, family: int, nodes: np.ndarray, counts: np.ndarray) -> Tree:
        nodes, counts, yes, no = nodes.copy(), counts.copy(), nodes["yes"].tolist(), nodes["no"].tolist()
        inner = np.flatnonzero(nodes["yes"]).tolist()
        for index in reversed(inner):
            counts[index] = counts[yes[index]] + counts[no[index]]
        lengths, costs = leaf_lengths(counts).tolist(), nodes["cost"].tolist()
        for index in reversed(inner):
            if (split := costs[index] + lengths[yes[index]] + lengths[no[index]]) < lengths[index]:
                lengths[index] = split
            else:
                nodes[index] = 0
        is_kept = np.arange(len(nodes)) == 0
        for index in np.flatnonzero(nodes["yes"]).tolist():
            is_kept[yes[index]] = is_kept[no[index]] = is_kept[index]
        numbers, nodes = is_kept.cumsum() - 1, nodes[is_kept]
        nodes["yes"], nodes["no"] = numbers[nodes["yes"]], numbers[nodes["no"]] * (nodes["yes"] > 0)
        return Tree(family, nodes, counts[is_kept], lengths[0])


def leaf_lengths(counts: np.ndarray) -> np.ndarray:
    """[n] from [n, effects]: the nats that it takes to give a leaf's chances, and then its effects."""
    counts = counts[:, counts.any(0)]
    totals, kinds = np.maximum(counts.sum(1), 1), np.count_nonzero(counts, axis=1)
    entropies = totals * np.log(totals) - (counts * np.log(np.maximum(counts, 1))).sum(1)
    return entropies + 0.5 * np.maximum(kinds - 1, 0) * np.log(totals) + 0.5 * kinds * math.log(max(counts.shape[1], 1))


class _Group(NamedTuple):
    rows: np.ndarray  # of the examples
    features: np.ndarray  # those that may still vary among them
    histogram: np.ndarray  # [effects, bins]


class _Splitter:
    def __init__(self, answers: np.ndarray, effects: np.ndarray, costs: np.ndarray, thrift: float) -> None:
        self._answers, self._lows, self._costs, self._thrift = answers, answers.min(0), costs, thrift
        widths = answers.max(0).astype(np.int64) - self._lows + 1
        self._varying, self._starts = np.flatnonzero(widths > 1), np.append(0, (widths * (widths > 1)).cumsum())
        kinds, self._effects = np.unique(effects, return_inverse=True)
        self._zeros, self._kinds, self.bins_seen = self._starts[:-1] - self._lows, len(kinds), 0
        self._n_log_n = np.arange(len(answers) + 1) * np.log(np.maximum(np.arange(len(answers) + 1), 1))

    def group(self, rows: np.ndarray, features: np.ndarray | None = None) -> _Group:
        features = self._varying if features is None else features
        histogram = np.zeros((self._kinds, self._starts[-1]), np.int32)
        _tally(self._answers, self._effects, rows, features, self._zeros, histogram)
        return _Group(rows, features, histogram)

    def split(self, group: _Group) -> tuple[int, tuple[int, int, float], list[_Group]] | None:
        """The best feature, its test's bounds and cost, and the examples for which that holds and does not."""
        totals = np.bincount(self._effects[group.rows])
        if len(present := np.flatnonzero(totals)) < 2:
            return None
        varies, tables = np.empty(len(group.features), np.bool_), (self._starts, self._costs, self._n_log_n)
        sums = present, totals, np.empty_like(totals)
        feature, low, high, gain, cost = _best_test(group.histogram, group.features, sums, tables, self._thrift, varies)
        self.bins_seen += group.histogram.size
        if gain <= _LENIENCE * cost:
            return None
        first, features = int(self._lows[feature]), group.features[varies]
        low, high = (np.iinfo(np.int16).min if low < 0 else first + low), first + high
        holds = (low <= (column := self._answers[group.rows, feature])) & (column <= high)
        on_both_sides = np.count_nonzero(
            np.bincount(self._effects[group.rows[holds]], None, len(totals)) % np.maximum(totals, 1)
        )
        if gain <= _LENIENCE * cost + max(on_both_sides - 2, 0):  # chance alone gains so much from many effects
            return None
        is_smaller = holds if (is_yes_smaller := 2 * holds.sum() < len(holds)) else ~holds
        smaller = self.group(group.rows[is_smaller], features)
        larger = _Group(group.rows[~is_smaller], features, np.subtract(group.histogram, smaller.histogram))
        return feature, (low, high, cost), [smaller, larger] if is_yes_smaller else [larger, smaller]


@kernel
def _count(
    scene: Scene, steps: Steps, order: np.ndarray, about: tuple, nodes: np.ndarray, counts: np.ndarray, kept: np.ndarray
) -> int:
    """Of each leaf's examples of an effect it keeps the first `quota`, and then ever fewer. Returns how many in all."""
    (index, family, quota), size, found = about, steps.before.shape[1], 0
    plane, cursor = scene.planes[index], scene.cursor[0]
    for i in order:
        begin_step(scene, steps.before[i], steps.after[i], steps.actions[i])
        begin_plane(scene)
        for y in range(plane.rows):
            for x in range(plane.columns):
                leaf, effect = leaf_for(scene, nodes, as_int(0), y, x), effect_of(scene, index, family, y, x)
                if family == COPY:
                    effect = _usual_effect(scene, index, counts[leaf], effect, y, x)
                seen = counts[np.uintp(leaf), np.uintp(effect)]
                counts[np.uintp(leaf), np.uintp(effect)] = seen + 1
                if (seen * 0x9E3779B1 & 0xFFFFFFFF) * seen < quota << 32 and found < len(kept):
                    example, found = kept[found], found + 1
                    example.step, example.y, example.x, example.leaf, example.effect = i, y, x, leaf, effect
                    example.changes, example.balance, example.lead = cursor.changes, cursor.balance, cursor.lead
                place = as_int(place_of(plane, y, x))
                note_cell(scene, as_int(scene.cells[place]), as_int(scene.cells[size + place]))
    return found


@kernel_part
def _usual_effect(scene: Scene, index: int, counts: np.ndarray, effect: int, y: int, x: int) -> int:
    """Of the effects that explain the cell, the one that its leaf has had most often. Copies win ties."""
    after, first_copy = cell(scene, index + len(scene.planes) // 2, y, x), 1 + scene.planes[index].levels
    best = effect
    for copy in range(len(counts) - 1, first_copy - 1, -1):
        if counts[copy] >= counts[best] + (best == 0) and value_after(scene, index, as_int(COPY), copy, y, x) == after:
            best = copy
    return best


@kernel
def _gather(scene: Scene, steps: Steps, examples: np.ndarray, features: np.ndarray, answers: np.ndarray) -> None:
    for row in range(len(examples)):
        example = examples[row]
        if not row or example.step != examples[row - 1].step:
            begin_step(scene, steps.before[example.step], steps.after[example.step], steps.actions[example.step])
        cursor = scene.cursor[0]
        cursor.changes, cursor.balance, cursor.lead = example.changes, example.balance, example.lead
        for column in range(len(features)):
            answers[row, column] = answer(scene, features[column], as_int(example.y), as_int(example.x))


@kernel
def _tally(
    answers: np.ndarray,
    effects: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    zeros: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for row in rows:
        given, bins = answers[row], histogram[effects[row]]
        for feature in features:
            bins[np.uintp(zeros[np.uintp(feature)] + given[np.uintp(feature)])] += 1


@kernel
def _best_test(
    histogram: np.ndarray, features: np.ndarray, sums: tuple, tables: tuple, thrift: float, varies: np.ndarray
) -> tuple:
    """Its feature, first and last bins (−1: no first), gain in nats, and cost. It is "equals" or "at most"."""
    (present, totals, below), (starts, costs, n_log_n) = sums, tables
    total, whole, best = totals.sum(), 0.0, (0, 0, 0, 0.0, 1e9)
    for effect in present:
        whole -= n_log_n[totals[effect]]
    for place in range(len(features)):
        feature, values, so_far = features[place], 0, 0
        for column in range(starts[feature], starts[feature + 1]):
            here = 0
            for effect in present:
                here += histogram[effect, column]
            values += here > 0
        varies[place], cost = values > 1, costs[feature] + (thrift * math.log(2 * values - 3) if values > 2 else 0)
        for effect in present:
            below[effect] = 0
        for column in range(starts[feature], starts[feature + 1] if values > 1 else 0):
            here, equals, at_most = 0, whole + n_log_n[total], whole + n_log_n[total]
            for effect in present:
                count = histogram[effect, column]
                here, below[effect] = here + count, below[effect] + count
                equals += n_log_n[count] + n_log_n[totals[effect] - count]
                at_most += n_log_n[below[effect]] + n_log_n[totals[effect] - below[effect]]
            so_far, value = so_far + here, column - starts[feature]
            equals -= n_log_n[here] + n_log_n[total - here]
            at_most -= n_log_n[so_far] + n_log_n[total - so_far]
            if here and max(equals, at_most) - cost > best[3] - best[4] + 1e-6:
                is_equals = equals > at_most + 1e-6 or (values > 2 and equals > at_most - 1e-6 and here < so_far)
                best = (feature, value if is_equals else -1, value, max(equals, at_most), cost)
    return best
