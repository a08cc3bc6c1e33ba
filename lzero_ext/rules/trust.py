"""Measures how far the rules are right, on each new step before it is learnt from."""

import numpy as np

from lzero_ext.resumable import Resumable
from lzero_ext.rules.rules import Facts

_GAINED, _LOST = 0.8, 0.6  # two bounds, so that planning does not go on and off
_FEWEST_STEPS, _SHORTEST_MEMORY, _MEMORY_SHARE = 64, 200, 0.2  # the last is of the steps that were fitted


class Trust(Resumable):
    saved = ("_sums", "is_enough")

    def __init__(self) -> None:
        # Fading sums: the steps, the exact ones, the log loss of observations and of outcomes, and those with no rules.
        self._sums, self.is_enough = np.zeros(6), False

    def note(self, is_exact: np.ndarray, losses: np.ndarray, facts: Facts) -> None:
        """`losses` [N, 2] are for the observation and for the outcome."""
        count, memory = len(is_exact), max(_SHORTEST_MEMORY, _MEMORY_SHARE * facts.steps)
        self._sums *= (1 - 1 / memory) ** count
        self._sums += [count, is_exact.sum(), *losses.sum(0), *(count * loss for loss in facts.blind_losses)]
        self.is_enough = self.value >= (_LOST if self.is_enough else _GAINED)

    @property
    def exact(self) -> float:
        """The share of steps whose likeliest prediction came true in every cell, with about the expected reward."""
        return float(self._sums[1] / max(self._sums[0], _FEWEST_STEPS))

    @property
    def value(self) -> float:
        """That share. Or, for a task with much chance, how much of its uncertainty the rules explain."""
        steps, _, *losses, blind_observed, blind_outcome = self._sums.tolist()
        explained = min(1 - losses[0] / (blind_observed + 1e-9), 1 - losses[1] / (blind_outcome + 1e-9))
        return max(self.exact, explained * (steps >= _FEWEST_STEPS and blind_observed > 0))
