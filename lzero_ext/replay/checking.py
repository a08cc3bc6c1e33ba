"""Checks transitions that a user has made or changed, since the kernels that store them check no bounds."""

import numpy as np

from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import Listed
from lzero_ext.replay.records import Transitions


def check_transitions(given: Transitions, stored: np.ndarray, actions: Listed, envs: int) -> Transitions:
    """`stored` is any array of observations as the buffer gives them."""
    if not isinstance(given, Transitions):
        raise ConfigError(f"Expected Transitions, but got {type(given).__name__}.")
    rows = len(given.action)
    layouts = {
        **dict.fromkeys(("env_id", "serial"), ("int64", (rows,))),
        "action": ("float32", (rows, actions.size)) if actions.vector_size else ("int64", (rows,)),
        **dict.fromkeys(("reward", "search_value", "network_value"), ("float32", (rows,))),
        **dict.fromkeys(("terminated", "truncated"), ("bool", (rows,))),
        **dict.fromkeys(("observation", "next_observation"), (stored.dtype.name, (rows, stored.shape[1]))),
        "legal": ("bool", (rows, actions.size)),
        "policy": ("float32", (rows, actions.policy_size)),
    }
    columns = {}
    for name, (dtype, shape) in layouts.items():
        column = np.asarray(getattr(given, name))
        if column.shape != shape:
            raise ConfigError(f"Transitions.{name} has shape {column.shape}, not {shape}.")
        if not name.endswith("_value") and not np.isfinite(column).all():
            raise ConfigError(f"Transitions.{name} holds a NaN or an infinite value.")
        columns[name] = np.ascontiguousarray(column, dtype)
        if dtype != "float32" and (columns[name] != column).any():
            raise ConfigError(f"Transitions.{name} holds values that {dtype} cannot.")
    for name, limit in (
        ("env_id", envs),
        ("serial", 2**62),
        *([] if actions.vector_size else [("action", actions.size)]),
    ):
        if ((columns[name] < 0) | (columns[name] >= limit)).any():
            raise ConfigError(f"Transitions.{name} must be from 0 to {limit - 1}.")
    if not actions.allowed(columns["action"], columns["legal"]).all():
        raise ConfigError("Transitions.action holds an action that is malformed, or that Transitions.legal forbids.")
    return Transitions(**columns)
