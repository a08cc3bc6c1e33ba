"""Operations on nested dictionaries of settings. None changes its arguments."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lzero_ext.config.env_arguments import as_stored, is_tagged
from lzero_ext.errors import ConfigError

MAX_DEPTH = 16
MAX_VALUES = 100_000
ENV_ARGUMENT_KEYS = ("env.kwargs", "env.eval_kwargs")
_ENV_ARGUMENTS = re.compile(r"(^|\.)env\.(eval_)?kwargs($|\.)", re.IGNORECASE)


def plain(value: Any) -> Any:
    """A deep copy made of Python's own types alone, so that it can be saved, and loaded in safe mode."""
    counter = itertools.count()

    def convert(item: Any, path: tuple[str, ...]) -> Any:
        if path and "kwargs" in path[-1].lower() and _ENV_ARGUMENTS.search(name := ".".join(path)):
            return as_stored(item, name)
        if len(path) > MAX_DEPTH or next(counter) > MAX_VALUES:
            raise ConfigError(f"A config can be {MAX_DEPTH} levels deep and hold {MAX_VALUES:,} values at most.")
        if hasattr(item, "tolist"):  # NumPy's and torch's numbers
            item = item.tolist()
        if isinstance(item, os.PathLike):
            item = os.fspath(item)
        if isinstance(item, Mapping):
            return {convert(key, path): convert(child, (*path, str(key))) for key, child in item.items()}
        if isinstance(item, list | tuple):
            return [convert(child, (*path, str(i))) for i, child in enumerate(item)]
        if item is None or type(item) in (bool, int, float, str):
            return item
        raise ConfigError(
            f"{'.'.join(path) or 'The config'} is a {type(item).__name__}. A config holds numbers, text, lists and "
            "dictionaries only; give other objects to the environment through an `env=` function."
        )

    return convert(value, ())


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, section by section."""
    result: dict[str, Any] = {}
    for layer in layers:
        _lay_over(result, layer)
    return result


def _lay_over(result: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        if not _is_section(value):
            result[key] = value
            continue
        if not _is_section(result.get(key)):
            result[key] = {}
        _lay_over(result[key], value)


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and not is_tagged(value)


def nest(dotted_key: str, value: Any) -> dict[str, Any]:
    if dotted_key.count(".") > MAX_DEPTH:
        raise ConfigError(f"A config can be {MAX_DEPTH} levels deep at most.")
    head, dot, rest = dotted_key.partition(".")
    return {head: nest(rest, value) if dot else value}


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Values with their dotted keys. The environment's own arguments stay one value."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and key.lower().removeprefix("main_config.") not in ENV_ARGUMENT_KEYS:
            yield from leaves(value, key + ".")
        else:
            yield key, value


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    return dict(leaves(tree))


def unflatten(values: Mapping[str, Any]) -> dict[str, Any]:
    return merge(*(nest(key, value) for key, value in values.items()))
