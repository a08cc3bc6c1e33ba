"""Carries `env.kwargs` through configs and files, so that the environment gets the types that the user gave.

What JSON would change or refuse is written as a dict with one `$` key, such as {"$tuple": [3, 4]}.
"""

import base64
import math
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lzero_ext.errors import ConfigError

MAX_DEPTH, MAX_VALUES = 12, 100_000
_BYTES_PER_VALUE = 32  # what text and arrays count as
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset, "$items": dict}


def _array(dtype: str, shape: list[int], content: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(content), dtype).reshape(shape).copy()  # NumPy refuses objects here


_LEAVES: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$path": pathlib.Path,
    "$bytes": base64.b64decode,
    "$array": lambda parts: _array(*parts),
    "$scalar": lambda parts: _array(*parts)[()],
}


def is_tagged(value: Any) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and next(iter(value)) in (*_COLLECTIONS, *_LEAVES)


def as_given(value: Any) -> Any:
    """A new copy, from what `as_stored` returned. What is already as given stays so."""
    if is_tagged(value):
        ((tag, content),) = value.items()
        return _COLLECTIONS[tag](as_given(content)) if tag in _COLLECTIONS else _LEAVES[tag](content)
    if isinstance(value, Mapping):
        return {key: as_given(child) for key, child in value.items()}
    return [as_given(child) for child in value] if isinstance(value, list) else value


def as_stored(value: Any, name: str) -> Any:
    """Numbers, text, lists and dicts with text as keys. `name` is the value's dotted key."""
    count = 0

    def store(item: Any, path: str, depth: int) -> Any:
        nonlocal count
        if type(item) is list and all(type(x) is float and x - x == 0 for x in item) and count + len(item) < MAX_VALUES:
            count += 1 + len(item)
            return item.copy()  # a table's row, ten times as fast
        count += 1 + (len(item) if isinstance(item, str | bytes) else getattr(item, "nbytes", 0)) // _BYTES_PER_VALUE
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise ConfigError(
                f"{path[:100]} is too large: env.kwargs can be {MAX_DEPTH} levels deep and hold {MAX_VALUES:,} values "
                "or 3 MB at most. Give it to the environment through an `env=` function."
            )
        if item is None or type(item) in (bool, int, str):
            return item
        if type(item) is float:
            return item if math.isfinite(item) else {"$float": str(item)}
        if is_tagged(item):
            return store(_read_tag(item, path), path, depth)
        if isinstance(item, Mapping):
            if all(type(key) is str for key in item):
                return {key: store(child, f"{path}.{key}", depth + 1) for key, child in item.items()}
            return {"$items": [[store(x, f"{path}.{pair[0]}", depth + 1) for x in pair] for pair in item.items()]}
        if type(item) in (list, tuple, set, frozenset):
            children = [store(child, f"{path}.{i}", depth + 1) for i, child in enumerate(item)]
            children = sorted(children, key=repr) if isinstance(item, set | frozenset) else children
            return children if type(item) is list else {f"${type(item).__name__}": children}
        return _store_leaf(item, path)

    return store(value, name, 0)


def _read_tag(item: Mapping[str, Any], path: str) -> Any:
    try:
        return as_given(item)
    except (RecursionError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is no valid {next(iter(item))}: {error}.") from None


def _store_leaf(item: Any, path: str) -> Any:
    if isinstance(item, pathlib.Path):
        return {"$path": str(item)}
    if type(item) is bytes:
        return {"$bytes": base64.b64encode(item).decode()}
    if (type(item) is np.ndarray or isinstance(item, np.generic)) and item.dtype.kind in "biufcSUMm":
        array = np.asarray(item)
        parts = [array.dtype.str, list(array.shape), base64.b64encode(array.tobytes()).decode()]
        return {"$scalar" if isinstance(item, np.generic) else "$array": parts}
    raise ConfigError(
        f"{path} is a {type(item).__name__}, which cannot be stored with the run. env.kwargs holds numbers, text, "
        "bytes, paths, NumPy arrays, and lists, tuples, sets and dicts of those. Give other objects to the environment "
        "through an `env=` function."
    )
