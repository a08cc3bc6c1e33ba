"""What the rules may ask about an episode so far. It shows most of a sticky action, a delay or a hidden clock.

A *past* is one more than the last action, and then the steps for which each byte of the stored observation has stayed
the same. At the start of an episode all are 0.
"""

import copy

import numpy as np

from lzero_ext.fast.jit import kernel
from lzero_ext.rules.layout import MOST_CELLS, OLDEST

NEW_EPISODE = -1  # in place of an action


def blank_pasts(stored: np.ndarray) -> np.ndarray:
    """For stored observations [B, size]. Those that are too large for rules get no ages."""
    width = stored.shape[1] * stored.itemsize
    return np.zeros((len(stored), 1 + width * (width <= 4 * MOST_CELLS)), np.int16)


def remember(
    pasts: np.ndarray, rows: np.ndarray, before: np.ndarray, actions: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Takes these `rows` on by one step each, in order, and returns the past from which each step was taken.

    A sampled action counts as the first.
    """
    is_listed = len(actions) and isinstance(actions[0], int | np.integer)  # a baseline's come as objects
    numbers = np.ascontiguousarray(actions, np.int64) if is_listed else np.zeros(len(actions), np.int64)
    before, after = (np.ascontiguousarray(each).view(np.uint8) for each in (before, after))
    _remember(pasts, rows, before, numbers, after, found := np.empty((len(rows), pasts.shape[1]), np.int16))
    return found


@kernel
def _remember(
    pasts: np.ndarray, rows: np.ndarray, before: np.ndarray, actions: np.ndarray, after: np.ndarray, found: np.ndarray
) -> None:
    for i in range(len(rows)):
        past, goes_on = pasts[rows[i]], actions[i] != NEW_EPISODE
        for place in range(len(past)):
            found[i, place] = past[place]
        past[0], ages, old, new = actions[i] + 1, past[1:], before[i], after[i]
        for place in range(len(ages)):
            ages[place] = min(ages[place] + 1, OLDEST) if goes_on and old[place] == new[place] else 0


class Pasts:
    """For a batch of running episodes, whose observations come one call at a time."""

    def __init__(self) -> None:
        self._stored = self._pasts = self._first_cells = np.empty((0, 0))

    def can_go_on(self, stored: np.ndarray) -> bool:
        return self._stored.shape == stored.shape

    def add(self, stored: np.ndarray, is_new: np.ndarray | bool) -> np.ndarray:
        """The pasts of these next observations. A batch of another size starts anew."""
        pasts = blank_pasts(stored)
        if self.can_go_on(stored):
            pasts[:], actions = self._pasts, np.where(is_new, NEW_EPISODE, self._pasts[:, 0] - 1)
            remember(pasts, np.arange(len(stored)), self._stored, actions, stored)
        self._stored, self._pasts, self._first_cells = stored.copy(), pasts, pasts[:, 0].copy()
        return pasts

    def ending_with(self, stored: np.ndarray) -> np.ndarray:
        """The pasts that these observations had if they are the latest, and otherwise those that `add` would give."""
        if np.array_equal(self._stored, stored):
            return np.column_stack([self._first_cells, self._pasts[:, 1:]])
        return copy.copy(self).add(stored, False)

    def note(self, actions: np.ndarray) -> None:
        """What was chosen at the latest observations."""
        if actions.shape == self._pasts.shape[:1]:
            self._pasts[:, 0] = actions + 1
