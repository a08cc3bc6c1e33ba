"""Checks what users hand to the policy, since the kernels behind it check no bounds."""

from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.model.network import Network
from lzero_ext.replay import Batch
from lzero_ext.replay.checking import check_array, require_below
from lzero_ext.replay.records import Path


def check_values(name: str, given: Any, network: Network, *rows: int | None) -> np.ndarray:
    """Stored observations [*rows, size]."""
    is_bytes = network.takes_bytes or getattr(given, "dtype", None) == np.uint8
    values = check_array(name, given, np.uint8 if is_bytes else np.float32, (*rows, network.stored_size))
    frames = values.reshape(-1, network.stored_size)
    if any(not np.isfinite(frames[:, span].copy().view(np.float32)).all() for span in network.float_spans):
        raise ConfigError(f"{name} holds a NaN or an infinite value.")
    return values


def check_observations(given: Any, network: Network) -> Observations:
    if not isinstance(given, tuple) or len(given) != 2:
        raise ConfigError(f"Expected observations and their action masks, but got {type(given).__name__}.")
    values = check_values("The observation", given[0], network, None)
    legal = check_array("The action mask", given[1], np.float32, (len(values), network.actions.size)) > 0
    starts = network.actions.parts[:-1]
    if not len(values):
        raise ConfigError("There is no observation to search from. Give at least one.")
    if len(starts) and not np.logical_or.reduceat(legal, starts, 1).all():
        raise ConfigError("An action mask allows no action.")
    return Observations(values, legal)


def check_batch(given: Any, network: Network, settings: PolicySettings) -> Batch:
    if not isinstance(given, Batch):
        raise ConfigError(f"Expected a Batch from ReplayBuffer.sample, but got {type(given).__name__}.")
    weights = check_array("Batch.weights", given.weights, np.float32, (None,))
    actions = _check_actions("Batch.actions", given.actions, network, None, len(weights))
    references = check_array("Batch.bootstrap_rows", given.bootstrap_rows, np.int64, (len(weights), None))
    if not (actions.size and references.size):
        raise ConfigError("The Batch is empty. Sample at least one row.")
    moves, states = actions.shape[:2], (len(actions) + 1, len(weights))
    shapes = dict.fromkeys(("prefixes", "consistency_mask"), moves) | dict.fromkeys(
        ("value_mask", "value_base"), states
    )
    columns: dict[str, Any] = {"weights": weights, "actions": actions, "bootstrap_rows": references}
    for name, shape in (
        *shapes.items(),
        ("policies", (*states, network.actions.policy_size)),
        ("bootstrap_weights", (*states, references.shape[1])),
    ):
        columns[name] = check_array(f"Batch.{name}", getattr(given, name), np.float32, shape)
    for name, rows in (("observations", states), ("bootstrap_observations", (None,))):
        columns[name] = check_values(f"Batch.{name}", getattr(given, name), network, *rows)
    require_below("Batch.bootstrap_rows", references, len(columns["bootstrap_observations"]), least=-1)
    if given.path is not None:
        columns["path"] = _check_path(given.path, network, max(len(actions), settings.td_steps), len(weights))
    return given._replace(**columns)


def _check_path(given: Any, network: Network, steps: int, rows: int) -> Path:
    if not isinstance(given, Path):
        raise ConfigError(f"Batch.path must be as ReplayBuffer.sample made it, not a {type(given).__name__}.")
    states = steps + 1, rows
    return Path(
        check_values("Batch.path.observations", given.observations, network, *states),
        check_array("Batch.path.legal", given.legal, np.float32, (*states, network.actions.size)),
        check_array("Batch.path.is_step", given.is_step, np.float32, states),
        check_array("Batch.path.is_terminal", given.is_terminal, np.float32, states),
        _check_actions("Batch.path.actions", given.actions, network, steps, rows),
        check_array("Batch.path.rewards", given.rewards, np.float32, (steps, rows)),
        check_array("Batch.path.signs", given.signs, np.float32, (steps, rows)),
    )


def _check_actions(name: str, given: Any, network: Network, *shape: int | None) -> np.ndarray:
    if network.actions.vector_size:
        return check_array(name, given, np.float32, (*shape, network.actions.size))
    return require_below(name, check_array(name, given, np.int64, shape), network.actions.size)
