"""Translates the numbers and vectors that stand for actions inside into an environment's own actions."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.masks import mask_rows, read_mask
from lzero_ext.errors import ConfigError

MAX_LISTED = 4096  # the tree has an edge for every listed action
MAX_VECTOR_SIZE = 1024  # a search draws this many numbers for each of its candidates
_AS_GOOD_AS_INFINITE = 1e30


class ActionCodec:
    """Listed combinations are numbered from 0 in row-major order. `model/actions.py` describes the sampled ones.

    `levels` turns each dimension of a Box into that many choices. `masks_parts` says how to read a mask that could
    be for the combinations or for the parts.
    """

    def __init__(
        self, space: spaces.Space, levels: int | None = None, max_listed: int = MAX_LISTED, masks_parts: bool = False
    ) -> None:
        self._space: Any = space
        self._masks_parts = masks_parts
        self._choices = _choices_of(space, levels)
        self._starts = np.ravel(getattr(space, "start", 0))
        self.is_continuous = not self._choices
        combinations = math.prod(self._choices)
        self._is_listed = not self.is_continuous and combinations <= (max_listed if self._choices[1:] else MAX_LISTED)
        self.sampled_counts = () if self._is_listed else tuple(self._choices)
        self.count = combinations if self._is_listed else sum(self._choices) or math.prod(space.shape or ())
        if not self.count or (not self._is_listed and self.count > MAX_VECTOR_SIZE):
            raise ConfigError(
                f"The action space {space} has {self.count:,} choices or dimensions. The search can list 1 to "
                f"{MAX_LISTED:,} actions, or sample among {MAX_VECTOR_SIZE:,} choices or dimensions. "
                "Wrap the environment to change its actions."
            )
        if isinstance(space, spaces.Box):
            self._low, self._high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
            self._is_bounded = bool((np.abs([self._low, self._high]) < _AS_GOOD_AS_INFINITE).all())
            if levels and not self._is_bounded:
                raise ConfigError(
                    f"The action space {space} has no bounds to divide. Drop env.manually_discretization."
                )
        self._all_legal = np.ones(self.count, np.bool_)

    def describe(self) -> str | None:
        """Nothing for plain discrete actions."""
        if self.is_continuous:
            reach = "" if self._is_bounded else " Unbounded ones reach ±10, or 20 from their one bound."
            return f"Actions are continuous, of size {self.count}.{reach}"
        if self.sampled_counts:
            return f"Actions are sampled from {math.prod(self._choices):,} combinations."
        return f"Actions are discretised into {self.count:,}." if isinstance(self._space, spaces.Box) else None

    def decode(self, action: Any) -> Any:
        if self.is_continuous:
            return self._into_box(np.asarray(action, np.float64).reshape(self.count))
        if self._is_listed:
            number = action if isinstance(action, int) else np.asarray(action).item()
            if isinstance(self._space, spaces.Discrete):
                return int(number + self._starts[0])
            chosen = np.array(np.unravel_index(number, self._choices))
        else:
            chosen = np.flatnonzero(action) - (np.cumsum(self._choices) - self._choices)
        if isinstance(self._space, spaces.Box):
            return self._into_box(2 * chosen / (self._choices[0] - 1) - 1)
        return (chosen + self._starts).astype(self._space.dtype).reshape(self._space.shape)

    def legal(self, mask: Any) -> np.ndarray:
        """[count] bool, from a mask as an environment gives it, or None."""
        if mask is None:
            return self._all_legal
        if not self.is_continuous:
            return read_mask(mask, self._choices, self._is_listed, self._masks_parts)
        if not all(row.all() for row in mask_rows(mask)):
            raise ValueError("an action mask forbids something, but continuous actions cannot be masked")
        return self._all_legal

    def _into_box(self, unit: np.ndarray) -> np.ndarray:
        """From numbers between −1 and 1."""
        low, high = self._low, self._high
        if self._is_bounded:
            values = low + (unit + 1) / 2 * (high - low)
        else:
            has_low, has_high = low > -_AS_GOOD_AS_INFINITE, high < _AS_GOOD_AS_INFINITE
            with np.errstate(all="ignore"):  # each formula is kept only where its bounds are finite
                between, unsquashed = low + (unit + 1) / 2 * (high - low), np.arctanh(unit)
                cases = [has_low & has_high, has_low, has_high]
                values = np.select(
                    cases, [between, low + np.exp(unsquashed), high - np.exp(-unsquashed)], np.sinh(unsquashed)
                )
        if self._space.dtype.kind != "f":
            values = np.rint(values)
        return np.minimum(np.maximum(values, low), high).astype(self._space.dtype).reshape(self._space.shape)


def _choices_of(space: spaces.Space, levels: int | None) -> list[int]:
    """How many choices each part has. Empty for continuous actions."""
    if isinstance(space, spaces.Box):
        return [levels] * math.prod(space.shape) if levels else []
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    raise ConfigError(
        f"The action space is {space}, but only Discrete, MultiDiscrete, MultiBinary and Box actions are supported. "
        "Wrap the environment so that it takes one of those."
    )
