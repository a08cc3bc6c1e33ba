"""Checks arrays that a user has made or changed, since the kernels that take them check no bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_ext.errors import ConfigError


def check_array(name: str, given: Any, dtype: Any, shape: Sequence[int | None], finite: bool = True) -> np.ndarray:
    """As a kernel takes it. An axis of None may have any length."""
    try:
        array = np.asarray(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ConfigError(f"{name} is no array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{name} must hold numbers, not {array.dtype}.")
    if array.shape != shape and (
        array.ndim != len(shape) or any(wanted not in (None, n) for wanted, n in zip(shape, array.shape, strict=True))
    ):
        raise ConfigError(f"{name} has shape {array.shape}, not {str(tuple(shape)).replace('None', 'any')}.")
    checked = array
    if array.dtype != dtype or not array.flags.carray or min(array.strides, default=0) < 0:
        with np.errstate(invalid="ignore", over="ignore"):
            checked = np.array(array, dtype, order="C")
    if finite and array.dtype.kind == "f" and not np.isfinite(checked if checked.dtype.kind == "f" else array).all():
        raise ConfigError(f"{name} holds a NaN or an infinite value.")
    if checked is not array and checked.dtype.kind != "f" and (checked != array).any():
        raise ConfigError(f"{name} holds values that {checked.dtype} cannot.")
    return checked


def require_below(name: str, values: np.ndarray, limit: int, least: int = 0) -> np.ndarray:
    if values.size and not (least <= values.min() and values.max() < limit):
        raise ConfigError(f"{name} must be from {least} to {limit - 1}.")
    return values
