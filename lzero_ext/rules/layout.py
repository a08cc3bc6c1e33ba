"""How the rules see a step: as a *state* of small whole numbers, in planes of cells that follow the same rules.

A state has the observation's cells, then how the step to it ended and what it paid, and then the legal actions.
If it `remembers`, the last action and each cell's age follow. An age counts from 1, and is 0 for the lowest value.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

PLANE = np.dtype([(name, np.int32) for name in ("start", "rows", "columns", "down", "across", "levels", "role")])
OBSERVED, OUTCOME, LEGAL = range(3)  # a plane's role
GOES_ON, ENDS, TURN_PASSES = range(3)  # the values of the first outcome

MOST_CELLS, LARGEST_PLANE, MOST_LEVELS, MOST_CHOICES, MOST_ACTIONS = 4096, 1024, 256, 1024, 256
OLDEST = 15  # ages stop there
_FEW_FLAGS, _FEW_NUMBERS = 8, 32  # in a vector that is no longer, each follows rules of its own
_MOST_REWARDS, _REWARD_BINS = 64, 32


class Part(NamedTuple):
    """One space of the stored observation."""

    start: int  # in bytes
    dtype: str
    shape: tuple[int, int, int, int]  # as an `Image`'s
    choices: tuple[int, ...] = ()  # if each cell is stored one-hot

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def numbers(self, stored: np.ndarray) -> np.ndarray:
        """A view of stored observations [B, size]."""
        length = (sum(self.choices) or self.cells) * np.dtype(self.dtype).itemsize
        return stored.view(np.uint8)[:, self.start : self.start + length].view(self.dtype)


def can_hold(parts: Sequence[Part], actions: int) -> bool:
    """Whether the spaces are small enough."""
    grids = [math.prod(part.shape[1:3]) for part in parts if part.shape[1] > 1]
    choices = [count for part in parts for count in part.choices]
    is_small = 0 < sum(part.cells for part in parts) <= MOST_CELLS and actions <= MOST_ACTIONS
    return is_small and max(grids, default=0) <= LARGEST_PLANE and max(choices, default=0) <= MOST_CHOICES


def levels_in(part: Part, stored: np.ndarray) -> np.ndarray:
    """The values that a part takes, in rising order."""
    if part.choices:
        return np.arange(max(part.choices), dtype=np.float32)
    if (numbers := part.numbers(stored)).dtype == np.uint8:
        return np.flatnonzero(np.bincount(numbers.ravel())).astype(np.float32)
    return np.unique(numbers)


def reward_levels(rewards: np.ndarray) -> np.ndarray:
    """Each one that has been paid. Where those are many, the means of even bins."""
    if len(levels := np.union1d(rewards, [0])) > _MOST_REWARDS:
        bins = np.unique(np.rint(rewards / np.ptp(levels) * _REWARD_BINS), return_inverse=True)[1]
        levels = np.bincount(bins, rewards) / np.bincount(bins)
    return levels.astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    parts: Sequence[Part]
    levels: Sequence[np.ndarray]  # of each part. A cell holds an index into them
    rewards: np.ndarray  # likewise, in the user's units
    actions: int
    has_masks: bool
    remembers: bool = False

    @functools.cached_property
    def observed(self) -> int:
        """The cells of the observation. The ending and the reward come next."""
        return sum(part.cells for part in self.parts)

    @property
    def present(self) -> int:
        """The cells that the trees predict."""
        return self.observed + 2 + self.actions * self.has_masks

    @property
    def size(self) -> int:
        return self.present + (1 + self.observed) * self.remembers

    @functools.cached_property
    def planes(self) -> np.ndarray:
        """[P] in the order in which they are predicted."""
        found, start = list[tuple](), 0
        for part, levels in zip(self.parts, self.levels, strict=True):
            found += _planes(start, part.shape, len(levels), OBSERVED)
            start += part.cells
        found += [
            *_planes(start, (1, 1, 1, 1), 3, OUTCOME),
            *_planes(start + 1, (1, 1, 1, 1), len(self.rewards), OUTCOME),
        ]
        if self.has_masks:  # with an action for each cell of a grid, the mask is one more plane of that grid
            grids = [part.shape[1:3] for part in self.parts if math.prod(part.shape[1:3]) == self.actions]
            found += _planes(start + 2, (1, *(grids[0] if grids else (1, self.actions)), 1), 2, LEGAL)
        return np.array(found, PLANE)

    def is_like(self, other: "Layout") -> bool:
        """Whether the other has all of these cells, and they mean the same but for the reward."""
        has_same_shape = list(self.parts) == list(other.parts) and self.has_masks == other.has_masks
        return (
            has_same_shape and self.remembers <= other.remembers and all(map(np.array_equal, self.levels, other.levels))
        )

    def states(
        self, stored: np.ndarray, legal: np.ndarray | None = None, pasts: np.ndarray | None = None
    ) -> np.ndarray:
        """[B, size] from stored observations. A value that has never been seen is −1."""
        states, start = np.zeros((len(stored), self.size), np.int16), 0
        for part, levels, table in zip(self.parts, self.levels, self._tables, strict=True):
            numbers, cells = part.numbers(stored), states[:, start : start + part.cells]
            if part.choices:
                cells[:] = numbers.nonzero()[1].reshape(cells.shape) - _firsts(part.choices)
            elif numbers.dtype == np.uint8:
                cells[:] = table[numbers]
            else:
                places = np.searchsorted(levels[:-1], numbers)
                cells[:] = np.where(levels[places] == numbers, places, -1)
            if self.remembers and pasts is not None and not part.choices and pasts.shape[1] > 1:
                ages = pasts[:, 1 + part.start :][:, : numbers.shape[1] * numbers.itemsize].reshape(*cells.shape, -1)
                states[:, self.present + 1 + start :][:, : part.cells] = (1 + ages.min(2)) * (cells > 0)
            start += part.cells
        if self.has_masks and legal is not None:
            states[:, start + 2 : self.present] = legal
        if self.remembers and pasts is not None:
            states[:, self.present] = pasts[:, 0]
        return states

    def stored(self, states: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The reverse of `states`. `like` is any stored observation."""
        stored, start = np.zeros((len(states), like.shape[-1]), like.dtype), 0
        for part, levels, is_index in zip(self.parts, self.levels, self._are_indices, strict=True):
            numbers, cells = part.numbers(stored), states[:, start : start + part.cells]
            if part.choices:
                np.put_along_axis(numbers, np.minimum(cells, np.array(part.choices) - 1) + _firsts(part.choices), 1, 1)
            elif is_index:  # far quicker than a lookup
                numbers[:] = cells
            else:
                numbers[:] = levels.astype(numbers.dtype).take(cells)
            start += part.cells
        return stored

    def legal(self, states: np.ndarray) -> np.ndarray:
        """[B, A]"""
        masks = states[:, self.observed + 2 : self.present]
        return masks > 0 if self.has_masks else np.ones((len(states), self.actions), np.bool_)

    def reward_cells(self, rewards: np.ndarray) -> np.ndarray:
        return np.searchsorted((self.rewards[1:] + self.rewards[:-1]) / 2, rewards)

    @functools.cached_property
    def _are_indices(self) -> list[bool]:
        return [np.array_equal(levels, np.arange(len(levels))) for levels in self.levels]

    @functools.cached_property
    def _tables(self) -> list[np.ndarray]:
        """For each part, from a byte to its cell."""
        is_level = [np.isin(np.arange(256), levels) for levels in self.levels]
        return [np.where(each, each.cumsum() - 1, -1).astype(np.int16) for each in is_level]


def _planes(start: int, shape: tuple[int, ...], levels: int, role: int) -> Iterator[tuple]:
    before, rows, columns, after = shape
    if rows == 1 and columns <= (_FEW_NUMBERS if levels > 2 else _FEW_FLAGS):
        before, columns = before * columns, 1
    for first in range(start, start + math.prod(shape), rows * columns * after):
        yield from ((first + channel, rows, columns, columns * after, after, levels, role) for channel in range(after))


@functools.cache
def _firsts(choices: tuple[int, ...]) -> np.ndarray:
    return np.cumsum(choices) - choices
