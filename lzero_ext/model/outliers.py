"""Keeps outliers, such as a sensor's glitch, out of the input statistics.

One value of a million would otherwise shrink every usual value of its input to nearly zero.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.resumable import Resumable

_REACH = 4  # a value is far if it lies this many times the usual range's width outside that range
_RARE = 0.05  # far values are outliers while they are no more than this share of an input's changes
_FIRST_ROWS, _MOST_SORTED = 64, 1024


class OutlierFilter(Resumable):
    """Clips each input to its usual range, which grows with every value that is no outlier.

    An input is one number of the observation, or a whole image of floats.
    """

    saved = ("_held", "_inputs")

    def __init__(self, settings: PolicySettings) -> None:
        # The first rows wait for each other, since any of them may be an outlier. No update comes before a whole batch.
        self._first_rows = min(_FIRST_ROWS, settings.batch_size)
        self._held: np.ndarray | None = None
        self._inputs: dict[str, np.ndarray] = {}  # each [inputs]: low, high, last, changes, outliers
        self._float_bytes, self._sizes = _layout(settings)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Stored observations [B, size] to those that the statistics should take in now."""
        if not len(self._sizes):
            return observations
        if self._held is not None:
            observations, self._held = np.concatenate([self._held, observations]), None
        if not self._inputs and len(observations) < self._first_rows:
            self._held = observations.copy()
            return observations[:0]
        if self._float_bytes is None:
            return self._clipped(observations.astype(np.float32, copy=False))
        clipped = observations.copy()
        floats = np.ascontiguousarray(observations[:, self._float_bytes]).view(np.float32)
        clipped[:, self._float_bytes] = self._clipped(floats).view(np.uint8)
        return clipped

    def restore(self, state: Mapping[str, Any]) -> None:
        self._held, self._inputs = state["held"], {name: values.copy() for name, values in state["inputs"].items()}

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        if len(self._sizes) < values.shape[1]:  # each [B, inputs]
            starts = self._sizes.cumsum() - self._sizes
            least, most = np.minimum.reduceat(values, starts, 1), np.maximum.reduceat(values, starts, 1)
        else:  # long logs are reduced along their columns
            least = most = np.asfortranarray(values)
        inputs = self._inputs = self._inputs or _middle_of(least, most)
        inputs["changes"] += (most[0] != inputs["last"]) + (most[1:] != most[:-1]).sum(0)
        inputs["last"][:] = most[-1]
        is_outside = ((least < inputs["low"]) | (most > inputs["high"])).any(0)
        if not is_outside.any():
            return values
        for index in np.flatnonzero(is_outside).tolist():
            lows, highs = least[:, index], most[:, index]
            self._widen(index, np.append(lows[lows < inputs["low"][index]], highs[highs > inputs["high"][index]]))
        return values.clip(inputs["low"].repeat(self._sizes), inputs["high"].repeat(self._sizes))

    def _widen(self, index: int, outside: np.ndarray) -> None:
        """Take in the nearest values first, until only outliers are left."""
        inputs, outside = self._inputs, outside.astype(np.float64)
        while len(outside):
            low, high = float(inputs["low"][index]), float(inputs["high"][index])
            distances, reach = np.maximum(low - outside, outside - high), _REACH * (high - low)
            if distances.min() > reach:
                inputs["outliers"][index] += len(outside)
                if reach and inputs["outliers"][index] <= 1 + _RARE * inputs["changes"][index]:
                    return
                inputs["outliers"][index], reach = 0, distances.min()
            near, outside = outside[distances <= reach], outside[distances > reach]
            inputs["low"][index], inputs["high"][index] = min(low, near.min()), max(high, near.max())


def _middle_of(least: np.ndarray, most: np.ndarray) -> dict[str, np.ndarray]:
    """The first usual ranges: all but the outermost twentieth of the rows, on each side."""
    rows = np.random.default_rng(0).choice(len(most), min(len(most), _MOST_SORTED), replace=False)
    outer = min(1 + int(_RARE * len(rows)), (len(rows) - 1) // 2)
    ranges = {"low": np.sort(least[rows], 0)[outer], "high": np.sort(most[rows], 0)[-1 - outer], "last": most[0].copy()}
    return ranges | {name: np.zeros(most.shape[1], np.int64) for name in ("changes", "outliers")}


def _layout(settings: PolicySettings) -> tuple[np.ndarray | None, np.ndarray]:
    """With images, which stored bytes belong to floats. Then how many floats each input has."""
    model, images = settings.model, settings.model.images or ()
    if not images:
        return None, np.ones(model.frame_stack_num * frame_size(model), np.int64)
    rest = frame_size(model) - sum(image.stored_bytes for image in images)
    is_float = np.repeat([*(not x.as_bytes for x in images), True], [*(x.stored_bytes for x in images), rest])
    sizes = [x.size for x in images if not x.as_bytes] + [1] * (rest // 4)
    return np.tile(is_float, model.frame_stack_num), np.array(sizes * model.frame_stack_num, np.int64)
