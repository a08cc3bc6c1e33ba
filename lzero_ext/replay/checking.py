"""Checks arrays that a user has made or changed, since the kernels that take them check no bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import Listed
from lzero_ext.replay.records import Moves, Transitions, as_record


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


def check_transitions(
    given: Transitions, stored: np.ndarray, actions: Listed, envs: int, players: int, only_bounds: bool = False
) -> Transitions:
    """`stored` is any array of observations as the buffer gives them."""
    if not isinstance(given, kind := Moves if players == 2 else Transitions):
        raise ConfigError(f"Expected {kind.__name__}, but got {type(given).__name__}.")
    rows = np.shape(given.reward)[:1] or (1,)
    layouts = {
        **dict.fromkeys(("env_id", "serial"), (np.int64, rows)),
        "action": (np.float32, (*rows, actions.size)) if actions.vector_size else (np.int64, rows),
        **dict.fromkeys(("reward", "search_value", "network_value"), (np.float32, rows)),
        **dict.fromkeys(("terminated", "truncated", *["turn_passed"] * (players - 1)), (np.bool_, rows)),
        **dict.fromkeys(("observation", "next_observation"), (stored.dtype, (*rows, stored.shape[1]))),
        "legal": (np.bool_, (*rows, actions.size)),
        "policy": (np.float32, (*rows, actions.policy_size)),
    }
    columns = {
        name: check_array(
            f"Transitions.{name}", getattr(given, name), dtype, shape, not (only_bounds or "_value" in name)
        )
        for name, (dtype, shape) in layouts.items()
    }
    for name, limit in (
        ("env_id", envs),
        ("serial", 2**62),
        *([] if actions.vector_size else [("action", actions.size)]),
    ):
        require_below(f"Transitions.{name}", columns[name], limit)
    if not only_bounds and not actions.allowed(columns["action"], columns["legal"]).all():
        raise ConfigError("Transitions.action holds an action that is malformed, or that Transitions.legal forbids.")
    return as_record(columns)
