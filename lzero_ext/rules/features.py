"""What a rule can ask about a step. Each answer is a small whole number.

Cells are predicted one after another, and a rule may ask about those that came before it. So one throw of the dice can
move a thing, or a whole crowd, and nothing is lost or doubled on the way.
"""

from typing import Any, NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_int, kernel_inline, kernel_part
from lzero_ext.rules.layout import OLDEST

(  # A *thing* is a `value` in a `plane`.
    NEIGHBOUR,  # the cell at (dy, dx) from this one, or −1 beyond the edge
    ANCHORED,  # the same, from the anchor
    CONTRAST,  # that neighbour, less this cell in the `other` plane
    DIFFERENCE,  # cell dx of the plane, less cell dy of the `other`
    ACTION,  # action // dy % dx
    POSITION,  # this cell's row if dy, or else its column, modulo dx
    GAP,  # the same, less the anchor's
    CROWD,  # how many of the eight neighbours are the thing
    DISTANCE,  # to the thing in the direction (dy, dx), or 0
    IN_SIGHT,  # whether it comes there before the `other` thing
    COUNT,  # of the thing, in the way that dy says
    CHANGES,  # in this plane so far
    BALANCE,  # the cells among those that rose, less those that fell
    LEAD,  # 1 if the first of them rose, and −1 if it fell. That tells which way a thing has moved
    LAST_ACTION,  # as in a `past`
    AGE,  # of that neighbour, or 0 beyond the edge
    YOUNGEST,  # the least age in the plane, of those above 0
) = range(17)
ALONE, WITH_OTHER, WITHOUT_OTHER, UNLIKE_OTHER = range(4)  # ways to count. The last is of cells, whatever their value
# Anchors: the first cell, the first that is the thing, the first or last that became it (−1: that changed), or the
# cell action // value. A negative value points to that action's row. The last takes its row from a plane of one cell,
# and its column from the next such plane or, with a negative value, from the one before.
ORIGIN, THING, FIRST_CHANGE, LAST_CHANGE, POINTER, COORDINATES = range(6)

QUESTION = ("kind", "plane", "value", "other", "other_value", "dy", "dx", "anchor", "anchor_plane", "anchor_value")
FEATURE = np.dtype([(name, np.int16) for name in (*QUESTION, "memo")])
_CURSOR = np.dtype([(name, np.int64) for name in ("action", "stamp", "changes", "balance", "lead")])
_FAR, _MOST_CONTRAST = 99, 3


class Scene(NamedTuple):
    """One step, as far as it is known."""

    planes: np.ndarray  # [2P] those before the step, and then those after it
    cells: np.ndarray  # [2 · size] likewise
    memos: np.ndarray  # [n, 2] the stamp of the step for which a count or an anchor was found, and the answer
    cursor: np.ndarray  # [1]
    spans: np.ndarray  # for each cell of the past, the least value from which no test tells any two apart


def new_scene(planes: np.ndarray, size: int, features: np.ndarray) -> Scene:
    """It numbers the features' memos, so that they share each count and each anchor."""
    after = planes.copy()
    after["start"] += size
    names = np.array([features[name] for name in QUESTION]).T
    names[~np.isin(features["kind"], (COUNT, YOUNGEST)), : QUESTION.index("anchor")] = 0
    kinds, features["memo"] = np.unique(names, axis=0, return_inverse=True)
    memos = np.zeros((len(kinds), 2), np.int64)
    cells, spans = np.zeros(2 * size, np.int16), _spans(planes, size, features)
    return Scene(np.concatenate([planes, after]), cells, memos, np.zeros(1, _CURSOR), spans)


def asks_about_past(features: np.ndarray) -> bool:
    return bool((features["kind"] >= LAST_ACTION).any())


def _spans(planes: np.ndarray, size: int, tests: np.ndarray) -> np.ndarray:
    spans = np.zeros(size - planes[-1]["start"] - planes[-1]["rows"] * planes[-1]["columns"], np.int16)
    spans[:1] = np.iinfo(np.int16).max * (tests["kind"] == LAST_ACTION).any()
    ages = tests[tests["kind"] >= AGE]
    for index in np.unique(ages["plane"]).tolist():
        plane, highest = planes[index], ages["high"][ages["plane"] == index].max()
        spans[1 + plane["start"] :: plane["across"]][: plane["rows"] * plane["columns"]] = min(highest, OLDEST) + 1
    return spans


@kernel_inline
def end_step(scene: Scene) -> None:
    """Sets the past after it. What no test asks about is forgotten, so that it tells no two states apart."""
    size, spans = len(scene.cells) // 2, scene.spans
    if len(spans):
        first, after = size - len(spans), scene.cells[size:]
        after[first] = min(scene.cursor[0].action + 1, spans[0])
        ages, limits = after[first + 1 :], spans[1:]
        for i in range(len(ages)):
            ages[i] = min(1 + ages[i] * (after[i] == scene.cells[i]), limits[i] * (after[i] > 0))


@kernel_inline
def begin_step(scene: Scene, before: np.ndarray, after: np.ndarray, action: int) -> None:
    later = scene.cells[len(before) :]
    for i in range(len(before)):
        scene.cells[i], later[i] = before[i], after[i]
    scene.cursor[0].action, scene.cursor[0].stamp = action, scene.cursor[0].stamp + 1


@kernel_inline
def begin_plane(scene: Scene) -> None:
    scene.cursor[0].changes = scene.cursor[0].balance = scene.cursor[0].lead = 0


@kernel_inline
def note_cell(scene: Scene, before: int, after: int) -> None:
    if before != after:
        cursor, sign = scene.cursor[0], 1 if after > before else -1
        cursor.changes, cursor.balance = cursor.changes + 1, cursor.balance + sign
        cursor.lead = cursor.lead if cursor.lead else sign


@kernel_inline
def place_of(plane: Any, y: int, x: int) -> int:
    return np.uintp(plane.start + y * plane.down + x * plane.across)  # type: ignore[return-value]


@kernel_inline
def cell(scene: Scene, index: int, y: int, x: int) -> int:
    plane = scene.planes[np.uintp(index)]
    is_inside = np.uintp(y) < np.uintp(plane.rows) and np.uintp(x) < np.uintp(plane.columns)
    return as_int(scene.cells[place_of(plane, y, x)]) if is_inside else -1


@kernel_inline
def answer(scene: Scene, feature: Any, y: int, x: int) -> int:
    """For the cell at row y and column x."""
    if feature.kind == NEIGHBOUR:
        return cell(scene, as_int(feature.plane), y + feature.dy, x + feature.dx)
    if feature.kind == ACTION and feature.dy == 1 and scene.cursor[0].action < feature.dx:
        return scene.cursor[0].action
    return _rarer_answer(scene, feature, y, x)


@kernel_part
def _rarer_answer(scene: Scene, feature: Any, y: int, x: int) -> int:
    kind, plane, other, cursor = feature.kind, as_int(feature.plane), as_int(feature.other), scene.cursor[0]
    dy, dx = as_int(feature.dy), as_int(feature.dx)
    if kind == ANCHORED or kind == GAP or kind == COUNT:  # noqa: SIM109, which Numba compiles to a loop
        memo = scene.memos[np.uintp(feature.memo)]
        if memo[0] != cursor.stamp:
            memo[0], memo[1] = cursor.stamp, _count(scene, feature) if kind == COUNT else _find_anchor(scene, feature)
        if kind == COUNT:
            return memo[1]
        if memo[1] < 0:
            return -1 if kind == ANCHORED else _FAR
        row, column = memo[1] >> 16, memo[1] & 0xFFFF
        if kind == GAP:
            return max(-_FAR, min(y - row if dy else x - column, _FAR))
        return cell(scene, plane, row + dy, column + dx)
    if kind == POSITION:
        place = y if dy else x
        return place if place < dx else place % dx
    if kind == ACTION:
        return cursor.action // dy % dx
    if kind == CONTRAST:
        return _clipped(cell(scene, plane, y + dy, x + dx) - cell(scene, other, y, x))
    if kind == DIFFERENCE:
        return _clipped(cell(scene, plane, as_int(0), dx) - cell(scene, other, as_int(0), dy))
    if kind == CROWD:
        found = -as_int(cell(scene, plane, y, x) == feature.value)
        for row in range(y - 1, y + 2):
            for column in range(x - 1, x + 2):
                found += cell(scene, plane, row, column) == feature.value
        return found
    if kind >= LAST_ACTION:
        return _recall(scene, feature, y + dy, x + dx)
    if kind >= CHANGES:
        return cursor.changes if kind == CHANGES else cursor.balance if kind == BALANCE else cursor.lead
    return _look_along(scene, feature, y, x)


@kernel_inline
def _recall(scene: Scene, feature: Any, y: int, x: int) -> int:
    past, plane = scene.cells[len(scene.cells) // 2 - len(scene.spans) :], scene.planes[feature.plane]
    if feature.kind == LAST_ACTION:
        return past[0]
    if feature.kind == AGE:
        return past[1 + as_int(place_of(plane, y, x))] if 0 <= y < plane.rows and 0 <= x < plane.columns else 0
    memo = scene.memos[np.uintp(feature.memo)]
    if memo[0] != scene.cursor[0].stamp:
        memo[0], memo[1] = scene.cursor[0].stamp, 0
        for i in range(plane.rows * plane.columns):
            age = past[1 + plane.start + i * plane.across]
            memo[1] = age if age and (age < memo[1] or not memo[1]) else memo[1]
    return memo[1]


@kernel_inline
def _clipped(difference: int) -> int:
    return max(-_MOST_CONTRAST, min(difference, _MOST_CONTRAST))


@kernel_inline
def _look_along(scene: Scene, feature: Any, y: int, x: int) -> int:
    plane, other = as_int(feature.plane), as_int(feature.other)
    for distance in range(1, _FAR):
        row, column = y + distance * feature.dy, x + distance * feature.dx
        seen, is_blocked = cell(scene, plane, row, column), cell(scene, other, row, column) == feature.other_value
        if seen == feature.value:
            return distance if feature.kind == DISTANCE else 1
        if seen < 0 or (feature.kind == IN_SIGHT and is_blocked):
            break
    return 0


@kernel_part
def _count(scene: Scene, feature: Any) -> int:
    plane, found = scene.planes[feature.plane], 0
    for y in range(plane.rows):
        for x in range(plane.columns):
            seen = scene.cells[place_of(plane, y, x)]
            if feature.dy == UNLIKE_OTHER:
                found += seen != cell(scene, as_int(feature.other), y, x)
            elif seen == feature.value:
                is_with = cell(scene, as_int(feature.other), y, x) == feature.other_value
                found += feature.dy == ALONE or is_with == (feature.dy == WITH_OTHER)
    return found


@kernel_part
def _find_anchor(scene: Scene, feature: Any) -> int:
    """Its row in the high bits and its column in the low ones, or −1."""
    index, value, found = as_int(feature.anchor_plane), as_int(feature.anchor_value), -1
    plane, action = scene.planes[index], scene.cursor[0].action
    if feature.anchor == ORIGIN:
        return 0
    if feature.anchor == COORDINATES:
        other = (index + (1 if value > 0 else -1)) % len(scene.planes)
        return as_int(scene.cells[plane.start]) << 16 | as_int(scene.cells[scene.planes[other].start])
    if feature.anchor == POINTER:
        number = action // value % (plane.rows * plane.columns) if value > 0 else action * plane.columns
        return (number // plane.columns) << 16 | number % plane.columns
    for y in range(plane.rows):
        for x in range(plane.columns):
            seen = scene.cells[place_of(plane, y, x)]
            if (seen == value or value < 0) and (
                feature.anchor == THING or seen != cell(scene, index % (len(scene.planes) // 2), y, x)
            ):
                found = y << 16 | x
                if feature.anchor != LAST_CHANGE:
                    return found
    return found
