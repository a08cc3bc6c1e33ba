"""Translates the numbers and vectors that stand for actions inside into an environment's own actions."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.masks import mask_rows, read_mask
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import SAMPLE_LIMIT

MAX_LISTED = 4096  # the tree has an edge for every listed action
MAX_VECTOR_SIZE = 1024  # a search draws this many numbers for each of its candidates
AS_GOOD_AS_INFINITE = 1e30
_UNIT_LIMIT = math.tanh(SAMPLE_LIMIT)


class ActionCodec:
    """Listed combinations are numbered from 0 in row-major order. `model/actions.py` describes the sampled ones.

    `levels` turns each dimension of a Box into that many choices. `masks_parts` and `mask_layout` say how to read a
    mask that could be for the combinations or for the parts.
    """

    def __init__(
        self,
        space: spaces.Space,
        levels: int | None = None,
        max_listed: int = MAX_LISTED,
        masks_parts: bool = False,
        mask_layout: str = "auto",
    ) -> None:
        self._space: Any = space
        self._masks_parts, self._mask_layout = masks_parts, mask_layout
        self.choices = _choices_of(space, levels)
        self._starts = np.ravel(getattr(space, "start", 0))
        self._offsets = np.cumsum(self.choices) - self.choices  # of each part's choices in a sampled action
        self.is_continuous = not self.choices
        combinations = math.prod(self.choices)
        self._is_listed = not self.is_continuous and combinations <= (max_listed if self.choices[1:] else MAX_LISTED)
        self.sampled_counts = () if self._is_listed else tuple(self.choices)
        self.count = combinations if self._is_listed else sum(self.choices) or math.prod(space.shape or ())
        if not self.count or (not self._is_listed and self.count > MAX_VECTOR_SIZE):
            raise ConfigError(
                f"The action space {space} has {self.count:,} choices or dimensions. The search can list 1 to "
                f"{MAX_LISTED:,} actions, or sample among {MAX_VECTOR_SIZE:,} choices or dimensions. "
                "Wrap the environment to change its actions."
            )
        if isinstance(space, spaces.Box):
            self._low, self._high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
            self._has_low, self._has_high = self._low > -AS_GOOD_AS_INFINITE, self._high < AS_GOOD_AS_INFINITE
            self._is_bounded = bool((self._has_low & self._has_high).all())
            if levels and not self._is_bounded:
                raise ConfigError(
                    f"The action space {space} has no bounds to divide. Drop env.manually_discretization."
                )
        self._all_legal = np.ones(self.count, np.bool_)

    def describe(self) -> str | None:
        """A sentence for the log, or None for plain discrete actions."""
        if self.is_continuous:
            reach = "" if self._is_bounded else " Unbounded ones reach ±10, or 20 from their one bound."
            return f"Actions are continuous, of size {self.count}.{reach}"
        if self.sampled_counts:
            return f"Actions are sampled from {math.prod(self.choices):,} combinations."
        return f"Actions are discretised into {self.count:,}." if isinstance(self._space, spaces.Box) else None

    def decode(self, action: Any) -> Any:
        if self.is_continuous:
            return self._into_box(np.asarray(action, np.float64).reshape(self.count))
        if self._is_listed:
            number = action if isinstance(action, int) else np.asarray(action).item()
            if isinstance(self._space, spaces.Discrete):
                return int(number + self._starts[0])
            chosen = np.array(np.unravel_index(number, self.choices))
        else:
            chosen = np.flatnonzero(action) - self._offsets
        if isinstance(self._space, spaces.Box):
            return self._into_box(2 * chosen / (self.choices[0] - 1) - 1)
        return (chosen + self._starts).astype(self._space.dtype).reshape(self._space.shape)

    def decode_batch(self, actions: np.ndarray) -> Any:
        if isinstance(self._space, spaces.Discrete):
            return actions + self._starts[0]
        return self._into_box(actions.astype(np.float64)) if self.is_continuous else [*map(self.decode, actions)]

    def any_legal(self, legal: np.ndarray) -> Any:
        """Some legal action, decoded."""
        if self.is_continuous or self._is_listed:
            return self.decode(np.zeros(self.count) if self.is_continuous else int(legal.argmax()))
        parts = np.split(legal, self._offsets[1:])
        return self.decode(np.concatenate([np.arange(len(part)) == part.argmax() for part in parts]))

    def random(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A legal action, not decoded."""
        if self.is_continuous:
            return rng.uniform(-_UNIT_LIMIT, _UNIT_LIMIT, self.count)
        return np.asarray(self.encode(self.any_legal(legal * (1 + rng.random(self.count)))))

    def encode(self, action: Any) -> Any:
        """The inverse of `decode`. A Box that is discretised gets its nearest value."""
        space, values = self._space, np.asarray(action)
        if values.dtype.kind not in "biuf" or values.size != math.prod(space.shape) or not np.isfinite(values).all():
            raise ValueError(f"{action!r} is no action of {space}")
        if isinstance(space, spaces.Box):
            unit = self.out_of_box(values.ravel().astype(np.float64))
            if self.is_continuous:
                return unit.clip(-_UNIT_LIMIT, _UNIT_LIMIT).astype(np.float32)
            chosen = np.rint((unit + 1) / 2 * (self.choices[0] - 1))
        else:
            chosen = values.ravel() - self._starts.astype(np.int64)
            if not ((chosen >= 0) & (chosen < self.choices) & (chosen % 1 == 0)).all():
                raise ValueError(f"{values.tolist()} is no action of {space}")
        if self._is_listed:
            return np.ravel_multi_index(tuple(chosen.astype(np.int64)), self.choices)
        one_hots = np.zeros(self.count, np.float32)
        one_hots[chosen.astype(np.int64) + self._offsets] = 1
        return one_hots

    def legal(self, mask: Any) -> np.ndarray:
        """[count] bool, from a mask as an environment gives it, or None."""
        if mask is None:
            return self._all_legal
        if not self.is_continuous:
            return read_mask(mask, self.choices, self._is_listed, self._mask_layout, self._masks_parts)
        if not all(row.all() for row in mask_rows(mask)):
            raise ValueError("an action mask forbids something, but continuous actions cannot be masked")
        return self._all_legal

    def checked(self, action: Any, legal: np.ndarray) -> Any:
        """Someone else's action, in the space's own type. Raises unless it is in the space, and `legal` allows it."""
        space, values = self._space, np.asarray(action)
        if values.dtype.kind not in "biuf" or values.shape != space.shape or not np.isfinite(values).all():
            raise ValueError(f"it must be finite numbers of shape {space.shape}")
        if space.dtype.kind != "f" and values.dtype.kind == "f" and np.any(values != np.rint(values)):
            raise ValueError(f"{space} holds only whole numbers")
        if isinstance(space, spaces.Box):
            self.out_of_box(values.ravel().astype(np.float64))
        if not self.is_continuous:
            chosen = self.encode(values)
            if not legal[chosen if self._is_listed else chosen > 0].all():
                raise ValueError("the action mask forbids it")
        return int(values) if isinstance(space, spaces.Discrete) else values.astype(space.dtype)

    def out_of_box(self, values: np.ndarray) -> np.ndarray:
        """To numbers between −1 and 1. The inverse of `_into_box`."""
        low, high, has_low, has_high = self._low, self._high, self._has_low, self._has_high
        slack = 1e-5 * np.abs(values).clip(1)  # for rounding in a file
        if (values < low - slack).any() or (values > high + slack).any():
            raise ValueError(f"{values.tolist()} is outside {self._space}. Clip it to the action that is carried out")
        with np.errstate(all="ignore"):
            above, below = (values - low).clip(0), (high - values).clip(0)
            unsquashed = np.select([has_low, has_high], [np.log(above), -np.log(below)], np.arcsinh(values))
            unit = np.where(has_low & has_high, np.nan_to_num(2 * above / (high - low) - 1), np.tanh(unsquashed))
        return unit.clip(-1, 1)

    def _into_box(self, unit: np.ndarray) -> np.ndarray:
        """From numbers between −1 and 1."""
        low, high, shape = self._low, self._high, (*unit.shape[:-1], *self._space.shape)
        if self._is_bounded:
            values = low + (unit + 1) / 2 * (high - low)
        else:
            with np.errstate(all="ignore"):  # each formula is kept only where its bounds are finite
                between, unsquashed = low + (unit + 1) / 2 * (high - low), np.arctanh(unit)
                cases = [self._has_low & self._has_high, self._has_low, self._has_high]
                formulas = [between, low + np.exp(unsquashed), high - np.exp(-unsquashed)]
                values = np.select(cases, formulas, np.sinh(unsquashed))
        if self._space.dtype.kind != "f":
            values = np.rint(values)
        return np.minimum(np.maximum(values, low), high).astype(self._space.dtype).reshape(shape)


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
