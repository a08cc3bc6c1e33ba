"""Refuses a model, a batch or a search that cannot fit in memory, before any of it is needed.

The estimates are on the low side, so that nothing that would fit is refused.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings, PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.model.network import Network
from lzero_ext.replay.capacity import usable_memory
from lzero_ext.search import LatentWorld
from lzero_ext.search.tree import EDGE, slot_counts

_COPIES_OF_WEIGHTS = 10  # gradient, moments, target, average, and a save's copies of them
_SIZES = ("_dim", "_size", "_channels", "_blocks", "_heads")
_LARGE_BATCH = 1024  # positions. Looking at a smaller one would only slow the start


def build_within_memory(build: Callable[[PolicySettings], nn.Module], settings: PolicySettings) -> nn.Module:
    """Build the model, and refuse it at the first layer with which it would not fit."""
    memory, thread, total = usable_memory(), threading.current_thread(), 0

    def count(module: nn.Module, name: str, weight: torch.Tensor | None) -> None:
        nonlocal total
        if weight is not None and threading.current_thread() is thread:  # the hook is called for all threads
            total += weight.nbytes
            if total * _COPIES_OF_WEIGHTS > memory:
                raise MemoryError

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            return build(settings)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):
            raise
    raise ConfigError(
        f"The model and its optimiser need more than the {memory / 1e9:,.1f} GB that this process can use. "
        f"Lower {_most_raised(settings.model)}."
    )


def require_room_to_train(network: Network, settings: PolicySettings) -> None:
    simulations = max(settings.num_simulations, settings.for_acting.num_simulations)
    key = "num_simulations" if simulations == settings.num_simulations else "eval_num_simulations"
    tree = (simulations + 1) * slot_counts(settings)[0] * EDGE.itemsize
    needs = {"A search of 4 roots": (4 * tree, f"policy.{key} ({simulations:,})")}
    if settings.batch_size * settings.path_length > _LARGE_BATCH and network.device.type == "cpu":
        sizes = f"policy.batch_size ({settings.batch_size:,}), policy.num_unroll_steps or policy.td_steps"
        needs["An update"] = settings.batch_size * _bytes_per_row(network, settings), sizes
    for work, (needed, keys) in needs.items():
        if needed > (memory := usable_memory()):
            raise ConfigError(
                f"{work} needs at least {needed / 1e9:,.1f} GB, but this process can use {memory / 1e9:,.1f} GB more. "
                f"Lower {keys}."
            )


def _bytes_per_row(network: Network, settings: PolicySettings) -> int:
    """The batch's own arrays, and each layer's output, which the gradient needs."""
    outputs: list[int] = []

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        outputs.append(output.nbytes // 2 if isinstance(output, torch.Tensor) else 0)

    hooks = [layer.register_forward_hook(count) for layer in network.model.modules() if not list(layer.children())]
    try:
        world = LatentWorld(network)
        states = world.root(torch.zeros(2, network.stored_size, dtype=torch.uint8)).state
        encoding = sum(outputs)
        world.step(states, network.actions.blank(2))
    finally:
        for hook in hooks:
            hook.remove()
    unroll, observation = settings.unroll_length, network.stored_size * (1 if network.takes_bytes else 4)
    path = (settings.path_length + 1) * (observation + 2 * states[0][0].nbytes * network.has_q)
    return path + encoding + unroll * (sum(outputs) - encoding)


def _most_raised(sizes: ModelSettings) -> str:
    ours, defaults = sizes.model_dump(), ModelSettings().model_dump()
    growth = {key: np.sum(ours[key]) / np.sum(x) for key, x in defaults.items() if key.endswith(_SIZES) and x}
    key = max(growth, key=lambda key: growth[key])
    return f"policy.model.{key} ({ours[key]})" if growth[key] > 2 else "the observation's size, or the model's widths"
