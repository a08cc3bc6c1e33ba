"""Checks for the arguments of public functions."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from lzero_ext.errors import ConfigError


def whole_number(name: str, value: Any, least: int) -> int:
    """Takes 1e4 and NumPy's integers too."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def real_number(name: str, value: Any, least: float) -> float:
    if not (isinstance(value, numbers.Real) and least <= float(value) < math.inf):
        raise ConfigError(f"{name} must be a finite number of at least {least:g}, not {value!r}.")
    return float(value)


def seed_list(seeds: object) -> list[int]:
    """From one seed or several."""
    checked = [whole_number("seed", seed, least=0) for seed in (seeds if isinstance(seeds, Iterable) else [seeds])]
    if not checked:
        raise ConfigError("seed is an empty list. Give at least one.")
    return checked
