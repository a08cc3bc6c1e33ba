"""Observations with a batch axis, as Gymnasium's vector environments and Minari lay them out."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.masks import MASK_KEY


def is_batch(value: Any, space: Any) -> bool:
    """Whether it has one axis more than the space, or is a list of a Dict's or a Tuple's observations."""
    try:
        if isinstance(space, spaces.Dict):
            key = next(key for key in space.spaces if key != MASK_KEY)
            return is_batch(value[key], space[key]) if isinstance(value, Mapping) else isinstance(value[0], Mapping)
        if isinstance(space, spaces.Tuple):
            return is_batch(value[0], space[0]) or (isinstance(value, list) and isinstance(value[0], tuple))
        shape = tuple(np.shape(value))
    except (LookupError, StopIteration, TypeError, ValueError):  # the codec will say what is wrong with it
        return False
    return len(shape) > 0 and shape[1:] == space.shape


def rows_of(batch: Any, space: Any) -> list[Any]:
    """The single observations, from parts that each have the batch axis, or from a list of whole ones."""
    if isinstance(space, spaces.Dict) and isinstance(batch, Mapping):
        rows = _side_by_side(batch.values(), map(space.spaces.get, batch))
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(space, spaces.Tuple) and isinstance(batch, tuple):
        return _side_by_side(batch, space.spaces)
    return list(batch)


def _side_by_side(parts: Iterable[Any], kinds: Iterable[Any]) -> list[tuple[Any, ...]]:
    """A part that is None, as a mask's may be, is None in each row."""
    columns = [None if part is None else rows_of(part, kind) for part, kind in zip(parts, kinds, strict=True)]
    count = max(map(len, filter(None, columns)), default=0)
    return list(zip(*([None] * count if column is None else column for column in columns), strict=True))
