"""Checks what users hand to the policy, since the kernels behind it check no bounds."""

from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.model.network import Network
from lzero_ext.replay import Batch
from lzero_ext.replay.checking import check_array, require_below
from lzero_ext.replay.records import blank_batch


def check_values(name: str, given: Any, network: Network, *rows: int | None) -> np.ndarray:
    """Stored observations [*rows, size]."""
    is_bytes = network.takes_bytes or getattr(given, "dtype", None) == np.uint8
    values = check_array(name, given, np.uint8 if is_bytes else np.float32, (*rows, network.stored_size))
    frames = values.reshape(-1, network.stored_size)
    if any(not np.isfinite(frames[:, span].copy().view(np.float32)).all() for span in network.float_spans):
        raise ConfigError(f"{name} holds a NaN or an infinite value.")
    return values


def check_observations(given: Any, network: Network) -> Observations:
    if not isinstance(given, tuple) or len(given) not in (2, 3, 4):
        raise ConfigError(f"Expected observations and their action masks, but got {type(given).__name__}.")
    values = check_values("The observation", given[0], network, None)
    legal = check_array("The action mask", given[1], np.float32, (len(values), network.actions.size)) > 0
    starts = network.actions.parts[:-1]
    if not len(values):
        raise ConfigError("There is no observation to search from. Give at least one.")
    if len(starts) and not np.logical_or.reduceat(legal, starts, 1).all():
        raise ConfigError("An action mask allows no action.")
    return Observations(values, legal, *given[2:])


def check_batch(given: Any, network: Network, settings: PolicySettings) -> Batch:
    if not isinstance(given, Batch):
        raise ConfigError(f"Expected a Batch from ReplayBuffer.sample, but got {type(given).__name__}.")
    weights = check_array("Batch.weights", given.weights, np.float32, (None,))
    if not len(weights):
        raise ConfigError("The Batch is empty. Sample at least one row.")
    observations = check_values(
        "Batch.observations", given.observations, network, settings.path_length + 1, len(weights)
    )
    blank = blank_batch(observations, network.actions)._asdict()
    batch = Batch(
        observations=blank.pop("observations"),
        **{name: check_array(f"Batch.{name}", getattr(given, name), x.dtype, x.shape) for name, x in blank.items()},
    )
    if not network.actions.vector_size:
        require_below("Batch.actions", batch.actions, network.actions.size)
    return batch
