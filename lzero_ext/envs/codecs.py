"""Translates between an environment's own spaces and the flat observations and numbered actions used inside."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lzero_ext.errors import ConfigError

MASK_KEY = "action_mask"
MAX_ACTIONS = 4096  # the tree has an edge for every action
MAX_OBSERVATION_SIZE = 1_000_000


class _Part(NamedTuple):
    path: tuple[str | int, ...]
    space: Any
    start: int
    stop: int


def _name(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):  # so that the order of the keys changes nothing
            if path or key != MASK_KEY:
                yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise ConfigError(
            f"The {_name(path)} is a {space}, which cannot be encoded. Wrap the environment so that it is made of "
            "Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
        )


class ObservationCodec:
    """Joins all the parts into one vector, with discrete ones as one-hot."""

    def __init__(self, space: spaces.Space) -> None:
        self._parts: list[_Part] = []
        self.size = 0
        for path, leaf in _leaves(space):
            self._parts.append(_Part(path, leaf, self.size, self.size + int(spaces.flatdim(leaf))))
            self.size = self._parts[-1].stop
        if not 0 < self.size <= MAX_OBSERVATION_SIZE:
            raise ConfigError(
                f"The observation space {space} encodes to {self.size:,} numbers; 1 to {MAX_OBSERVATION_SIZE:,} can "
                "be used. Wrap the environment to change its observations."
            )
        boxes = [part.space for part in self._parts if isinstance(part.space, spaces.Box)]
        self.dtype = np.dtype(np.uint8 if all(box.dtype in (np.uint8, np.bool_) for box in boxes) else np.float32)
        # A model sees a lone Box in its own shape.
        self.shape: tuple[int, ...] = (len(self._parts) == len(boxes) == 1 and boxes[0].shape) or (self.size,)
        self._is_lone_box = isinstance(space, spaces.Box) and self.dtype == np.float32

    def encode(self, observation: Any) -> np.ndarray:
        if self._is_lone_box and type(observation) is np.ndarray and observation.shape == self.shape:
            flat = observation.astype(np.float32).ravel()
            if math.isfinite(flat.dot(flat)):  # the common case, at a third of the cost
                return flat
        flat = np.zeros(self.size, self.dtype)
        for path, space, start, stop in self._parts:
            try:
                value = observation
                for key in path:
                    value = value[key]
                value = np.asarray(value)
                if value.size != math.prod(space.shape) or (
                    value.ndim > 1 < len(space.shape) and value.shape != space.shape
                ):
                    raise ValueError(f"its shape is {value.shape}")
                if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                    flat[start + _one_hot_positions(space, value)] = 1
                else:
                    self._copy_numbers(value.ravel(), flat[start:stop])
            except (LookupError, TypeError, ValueError) as error:
                reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"the {_name(path)} does not fit its space {space}: {reason}") from None
        return flat

    def _copy_numbers(self, values: np.ndarray, target: np.ndarray) -> None:
        target[:] = values
        if self.dtype == np.float32:
            if np.count_nonzero(np.isfinite(target)) < len(target):
                raise ValueError("it holds a NaN or an infinite value")
        elif values.dtype != self.dtype and (target != values).any():
            raise ValueError("it holds values other than whole numbers from 0 to 255")


def _one_hot_positions(space: spaces.Discrete | spaces.MultiDiscrete, value: np.ndarray) -> np.ndarray:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    chosen = value.ravel().astype(np.int64) - np.ravel(space.start)
    if (chosen < 0).any() or (chosen >= counts).any():
        raise ValueError(f"it is {value}")
    return np.cumsum(counts) - counts + chosen


class ActionCodec:
    """Numbers the actions from 0. MultiDiscrete and MultiBinary ones are listed in row-major order."""

    def __init__(self, space: spaces.Space) -> None:
        self._space: Any = space
        if isinstance(space, spaces.Discrete):
            self._counts, self._starts = [int(space.n)], np.ravel(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self._counts, self._starts = space.nvec.ravel().tolist(), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            self._counts, self._starts = [2] * math.prod(space.shape), np.zeros(1, np.int64)
        else:
            raise ConfigError(
                f"The action space is {space}, but only Discrete, MultiDiscrete and MultiBinary actions are supported. "
                "For a Box, pass an env= function that applies gymnasium.wrappers.DiscretizeAction."
            )
        self.count = math.prod(self._counts)
        if self.count > MAX_ACTIONS:
            raise ConfigError(
                f"The action space {space} has {self.count:,} actions, and the search can list {MAX_ACTIONS:,}. "
                "Wrap the environment so that it offers fewer."
            )
        self._all_legal = np.ones(self.count, np.bool_)

    def decode(self, number: int) -> Any:
        if isinstance(self._space, spaces.Discrete):
            return int(number + self._starts[0])
        parts = np.array(np.unravel_index(number, self._counts)) + self._starts
        return parts.astype(self._space.dtype).reshape(self._space.shape)

    def legal(self, observation: Any, mask: Any = None) -> np.ndarray:
        """[A] bool, from the given mask or else from the observation's."""
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK_KEY)
        if mask is None:
            return self._all_legal
        legal = np.ravel(mask) > 0
        if len(legal) != self.count:
            raise ValueError(f"the action mask has {len(legal)} entries for {self.count} actions")
        if not legal.any():
            raise ValueError("the action mask allows no action, although the episode has not ended")
        return legal
