"""The features that a plane's tree may choose from, and what each costs.

A cost is the length of the feature's name in nats, so a near neighbour is cheaper than one cell of many anywhere.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.rules import features as f
from lzero_ext.rules.layout import LEGAL, OBSERVED, Layout
from lzero_ext.rules.trees import NODE, Steps

_GROUP_COST = 1.5
_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_LONGEST_OFFSET, _MOST_PLACES, _MOST_COMPARED = 64, 256, 24  # along a vector; cells named one by one; in pairs
_MOST_THINGS, _MOST_ANCHORS, _MOST_PAIRED = 64, 10, 12
_BACKGROUND_SHARE, _LONE_SHARE, _SURVEYED_STATES = 0.4, 0.8, 500

Group = list[dict[str, int]]


class Thing(NamedTuple):
    plane: int
    value: int
    is_lone: bool  # there is hardly ever more than one
    moves: bool  # the count of one that does not would only tell the levels apart


def things_in(layout: Layout, steps: Steps) -> list[Thing]:
    """The values that the planes of many cells hold, less each one's background. The commonest come first."""
    found, shown = [], steps.is_known[:, OBSERVED, None]
    for index, plane in enumerate(layout.planes):
        if plane["role"] == OBSERVED and (cells := plane["rows"] * plane["columns"]) > 1:
            before, after = (x[:, plane["start"] :: plane["across"]][:, :cells] for x in (steps.before, steps.after))
            changes, sample = (before != after) & shown, before[:: -(-len(before) // _SURVEYED_STATES)]
            moved = np.union1d(before[changes], after[changes])
            shares = np.bincount(sample.ravel(), minlength=plane["levels"]) / sample.size
            for value in np.union1d(np.flatnonzero(shares), moved).tolist():
                if value != shares.argmax() or shares[value] < _BACKGROUND_SHARE:
                    is_lone = ((sample == value).sum(1) <= 1).mean() > _LONE_SHARE
                    found.append((-shares[value], Thing(index, value, bool(is_lone), value in moved)))
    return [thing for _, thing in sorted(found)[:_MOST_THINGS]]


def candidates(layout: Layout, things: list[Thing], index: int) -> tuple[np.ndarray, np.ndarray]:
    """For the plane of that index: the features [F], and their costs."""
    groups = [group for group in _Questions(layout, things, index).groups() if group]
    costs = np.array([_GROUP_COST + math.log(len(group)) for group in groups for _ in group])
    features = np.zeros(len(costs), NODE)
    for name in f.QUESTION:
        features[name] = [each.get(name, 0) for group in groups for each in group]
    return features, costs


class _Questions:
    def __init__(self, layout: Layout, things: list[Thing], index: int) -> None:
        count, self._actions, self._index = len(layout.planes), int(layout.actions), index
        self._planes, self._later = [*layout.planes, *layout.planes], count
        self._remembers = layout.remembers
        before = np.flatnonzero(layout.planes["role"] == OBSERVED).tolist()
        after = [count + i for i in range(index) if layout.planes[i]["start"] <= layout.observed]
        after_things = [thing._replace(plane=count + thing.plane) for thing in things if thing.plane < index]
        self._known, self._things = (before, after), (things, after_things)

    def groups(self) -> Iterator[Group]:
        yield [{"kind": f.ACTION, "dy": 1, "dx": self._actions}]
        divisors = [d for d in range(2, self._actions) if self._actions % d == 0 and self._actions > 8]
        yield [{"kind": f.ACTION, "dy": dy, "dx": dx} for d in divisors for dy, dx in ((1, d), (d, self._actions))]
        is_one_cell = self._shape(self._index) == (1, 1)
        if not is_one_cell:
            yield from self._around_the_cell()
        yield from self._about_the_whole(is_one_cell or bool(self._planes[self._index]["role"] == LEGAL))
        if self._remembers:
            yield from self._about_the_past(is_one_cell)

    def _about_the_past(self, is_one_cell: bool) -> Iterator[Group]:
        grids, shape = [plane for plane in self._known[0] if self._shape(plane) != (1, 1)], self._shape(self._index)
        yield [{"kind": f.LAST_ACTION}]
        yield [{"kind": f.YOUNGEST, "plane": plane} for plane in grids]
        for ring in _rings(shape)[: 0 if is_one_cell else 2]:
            alike = [plane for plane in grids if self._shape(plane) == shape]
            yield [{"kind": f.AGE, "plane": plane, "dy": dy, "dx": dx} for plane in alike for dy, dx in ring]

    def _around_the_cell(self) -> Iterator[Group]:
        rows, columns = shape = self._shape(self._index)
        own, is_grid = self._later + self._index, rows > 1
        yield [{"kind": f.POSITION, "dy": axis, "dx": max(shape)} for axis in range(1 + is_grid)]
        yield [{"kind": f.POSITION, "dx": d} for d in range(2, columns) if columns % d == 0 and not is_grid]
        yield [{"kind": kind} for kind in (f.CHANGES, f.BALANCE, f.LEAD)]
        for ring in _rings(shape):
            for planes in self._known:
                alike = [plane for plane in planes if self._shape(plane) == shape]
                yield [{"kind": f.NEIGHBOUR, "plane": p, "dy": dy, "dx": dx} for p in alike for dy, dx in ring]
            yield [{"kind": f.NEIGHBOUR, "plane": own, "dy": dy, "dx": dx} for dy, dx in ring if (dy, dx) < (0, 0)]
        numbers = [p for p in self._known[0] if self._shape(p) == shape and self._planes[p]["levels"] > 2]
        yield [
            {"kind": f.CONTRAST, "plane": plane, "other": self._index, "dy": dy, "dx": dx}
            for plane in numbers[:_MOST_PAIRED] * (self._index in numbers)
            for dy, dx in ((0, 0), *_SIDES)
        ]
        for anchors in self._anchors(shape, with_changes=True):
            yield [{"kind": f.GAP, "dy": axis} | anchor for anchor in anchors for axis in range(1 + is_grid)]
        things = [thing for thing in self._things[0] if self._shape(thing.plane) == shape][: _MOST_PAIRED * is_grid]
        yield [{"kind": f.CROWD, "plane": plane, "value": value} for plane, value, is_lone, _ in things if not is_lone]
        rays = [({"plane": t.plane, "value": t.value, "dy": dy, "dx": dx}, t) for t in things for dy, dx in _SIDES]
        yield [{"kind": f.DISTANCE} | ray for ray, _ in rays]
        yield [
            {"kind": f.IN_SIGHT, "other": other.plane, "other_value": other.value} | ray
            for (ray, thing), other in itertools.product(rays, things)
            if thing.is_lone and not other.is_lone
        ]

    def _about_the_whole(self, in_detail: bool) -> Iterator[Group]:
        """A tree that is asked once a step can afford more."""
        for planes, things in zip(self._known, self._things, strict=True):
            places = [(p, y, x) for p in planes for y, x in np.ndindex(self._shape(p))]
            in_vectors = [place for place in places if self._shape(place[0])[0] == 1][:_MOST_PLACES]
            in_grids = [place for place in places if self._shape(place[0])[0] > 1]
            for some in (in_vectors, in_grids * (len(in_grids) <= _MOST_PLACES // (1 if in_detail else 4))):
                yield [{"kind": f.ANCHORED, "plane": plane, "dy": y, "dx": x} for plane, y, x in some]
            numbers = [(p, x) for p, _, x in in_vectors if self._planes[p]["levels"] > 2][:_MOST_COMPARED]
            yield [
                {"kind": f.DIFFERENCE, "plane": plane, "dx": x, "other": other, "dy": other_x}
                for (plane, x), (other, other_x) in itertools.combinations(numbers, 2)
            ]
            yield [{"kind": f.COUNT, "plane": plane, "value": value} for plane, value, _, moves in things if moves]
        yield [  # how each single number has changed
            {"kind": f.DIFFERENCE, "plane": plane, "other": plane - self._later}
            for plane in self._known[1]
            if self._shape(plane) == (1, 1) and self._planes[plane]["role"] == OBSERVED
        ]
        for shape in sorted({self._shape(plane) for plane in self._known[0]} - {(1, 1)}):
            yield from self._near_anchors(shape, in_detail)
            yield from self._pairs(shape) if in_detail else ()

    def _near_anchors(self, shape: tuple[int, int], in_detail: bool) -> Iterator[Group]:
        rings = _rings(shape) if in_detail else [[(0, 0)], list(_SIDES)]
        for anchors, planes in zip(self._anchors(shape, in_detail), (*self._known, self._known[1]), strict=True):
            alike = [plane for plane in planes if self._shape(plane) == shape][:_MOST_PAIRED]
            for ring in rings[: 2 if len(anchors) * len(alike) > 50 else None]:
                yield [
                    {"kind": f.ANCHORED, "plane": plane, "dy": dy, "dx": dx} | anchor
                    for anchor, plane, (dy, dx) in itertools.product(anchors, alike, ring)
                ]

    def _pairs(self, shape: tuple[int, int]) -> Iterator[Group]:
        before, after = ([t for t in things if self._shape(t.plane) == shape][:_MOST_PAIRED] for things in self._things)
        for firsts, seconds in ((after, after), (after, before), (before, before)):
            for way in (f.WITH_OTHER, f.WITHOUT_OTHER):
                yield [
                    {"kind": f.COUNT, "dy": way, "plane": a.plane, "value": a.value}
                    | {"other": b.plane, "other_value": b.value}
                    for a, b in itertools.product(firsts, seconds)
                    if a.plane != b.plane
                ]
        planes = [plane for plane in self._known[1] if self._shape(plane) == shape][:_MOST_PAIRED]
        pairs = [*itertools.combinations(planes, 2), *((plane, plane - self._later) for plane in planes)]
        yield [{"kind": f.COUNT, "dy": f.UNLIKE_OTHER, "plane": plane, "other": other} for plane, other in pairs]

    def _anchors(self, shape: tuple[int, int], with_changes: bool) -> list[Group]:
        """In the planes before the step, in those after it, and where those have changed."""
        before, after = (
            [_anchor(f.THING, *t[:2]) for t in things if t.is_lone and self._shape(t.plane) == shape][:_MOST_ANCHORS]
            for things in self._things
        )
        (rows, columns), actions = shape, self._actions
        first = next((plane for plane in self._known[0] if self._shape(plane) == shape), self._index)
        if (per_cell := actions // (rows * columns)) or actions == columns:
            before += [_anchor(f.POINTER, first, value) for value in sorted({1, max(per_cell, 1)})]
        before += [_anchor(f.POINTER, first, -1)] * (actions == rows)
        for anchors, planes in zip((before, after), self._known, strict=True):
            numbers = [p for p in planes if self._shape(p) == (1, 1) and self._planes[p]["role"] == OBSERVED]
            pairs = [p for p in numbers if p + 1 in numbers and rows > 1][: _MOST_ANCHORS // 2]
            anchors += [_anchor(f.COORDINATES, *pair) for p in pairs for pair in ((p, 1), (p + 1, -1))]
        changed: list[Any] = [(plane, -1) for plane in self._known[1] if self._shape(plane) == shape]
        changed += [t[:2] for t in self._things[1] if not t.is_lone and self._shape(t.plane) == shape]
        changes = [_anchor(kind, *each) for each in changed[:_MOST_ANCHORS] for kind in (f.FIRST_CHANGE, f.LAST_CHANGE)]
        return [before, after, changes * with_changes]

    def _shape(self, plane: int) -> tuple[int, int]:
        return int(self._planes[plane]["rows"]), int(self._planes[plane]["columns"])


def _anchor(kind: int, plane: int, value: int) -> dict[str, int]:
    return {"anchor": kind, "anchor_plane": plane, "anchor_value": value}


def _rings(shape: tuple[int, int]) -> list[list[tuple[int, int]]]:
    """Offsets, from near to far."""
    if shape[0] == 1:
        reach = min(shape[1] - 1, _LONGEST_OFFSET)
        return [[(0, 0)], [(0, -1), (0, 1)], [(0, dx) for dx in range(-reach, reach + 1) if abs(dx) > 1]]
    square = list(itertools.product(range(-2, 3), repeat=2))
    near, next_to_near = ([(dy, dx) for dy, dx in square if max(abs(dy), abs(dx)) == r] for r in (1, 2))
    return [[(0, 0)], near, next_to_near, [(3 * dy, 3 * dx) for dy, dx in near]]
