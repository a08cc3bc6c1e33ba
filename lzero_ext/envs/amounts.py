"""The real numbers of an action, and those between −1 and 1 that stand for them inside."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

AS_GOOD_AS_INFINITE = 1e30


class Amounts:
    """Those of some Boxes, in a row."""

    def __init__(self, boxes: Sequence[spaces.Box]) -> None:
        self._name = " and ".join(map(str, boxes))
        self.low, self.high, wholes = (
            np.concatenate([np.zeros(0), *(np.broadcast_to(of(box), box.shape).ravel() for box in boxes)])
            for of in (lambda box: box.low, lambda box: box.high, lambda box: box.dtype.kind != "f")
        )
        self.size, self.is_whole = len(self.low), wholes > 0
        self._has_low, self._has_high = self.low > -AS_GOOD_AS_INFINITE, self.high < AS_GOOD_AS_INFINITE
        self.is_bounded, self._rounds = bool((self._has_low & self._has_high).all()), bool(wholes.any())
        reach = np.where(self._has_low, -self.low, 0) + np.where(self._has_high, self.high, 0)
        # Between uneven bounds, no float32 stands for exactly 0, which an environment may take for "off".
        self._near_zero = 1e-6 * reach * ((self.low < 0) & (self.high > 0) & (self.low != -self.high))
        self._snaps = bool(self._near_zero.any())

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        low, high = self.low, self.high
        if self.is_bounded:
            values = low + (unit + 1) / 2 * (high - low)
        else:
            with np.errstate(all="ignore"):  # each formula is kept only where its bounds are finite
                between, unsquashed = low + (unit + 1) / 2 * (high - low), np.arctanh(unit)
                cases = [self._has_low & self._has_high, self._has_low, self._has_high]
                formulas = [between, low + np.exp(unsquashed), high - np.exp(-unsquashed)]
                values = np.select(cases, formulas, np.sinh(unsquashed))
        values = np.where(self.is_whole, np.rint(values), values) if self._rounds else values
        values = np.where(np.abs(values) < self._near_zero, 0.0, values) if self._snaps else values
        return np.minimum(np.maximum(values, low), high)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        low, high, has_low, has_high = self.low, self.high, self._has_low, self._has_high
        slack = 1e-5 * np.abs(values).clip(1)  # for rounding in a file
        if (values < low - slack).any() or (values > high + slack).any():
            raise ValueError(f"{values.tolist()} is outside {self._name}. Clip it to the action that is carried out")
        with np.errstate(all="ignore"):
            above, below = (values - low).clip(0), (high - values).clip(0)
            unsquashed = np.select([has_low, has_high], [np.log(above), -np.log(below)], np.arcsinh(values))
            unit = np.where(has_low & has_high, np.nan_to_num(2 * above / (high - low) - 1), np.tanh(unsquashed))
        return unit.clip(-1, 1)
