"""A model on its device, with its compiler, and the supports that give its outputs meaning."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.compiler import Compiler
from lzero_ext.fast.cuda_graphs import CudaGraphs, with_usual_rows
from lzero_ext.fast.program import Program
from lzero_ext.fast.team import usable_threads
from lzero_ext.model.actions import actions_of
from lzero_ext.model.board_model import BoardEncoder
from lzero_ext.model.closeness import Closeness
from lzero_ext.model.composed import ComposedModel
from lzero_ext.model.image_encoder import ImageEncoder
from lzero_ext.model.image_inputs import float_spans, frame_size
from lzero_ext.model.protocol import check_model, input_shape
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.support import supports_of

_MOST_ROWS = 32  # in one pass of a program: enough to reuse each weight, few enough to stay in cache


def rows_per_pass(count: int) -> int:
    """Each size is a program of its own, so there are few: 1, and the multiples of 4."""
    passes = max(1, -(-count // _MOST_ROWS))
    return 1 if count <= 1 else 4 * -(-count // (4 * passes))


class Network:
    """Its values are in scaled rewards."""

    def __init__(
        self, model: torch.nn.Module, settings: PolicySettings, device: torch.device, closeness: Closeness | None = None
    ) -> None:
        self.closeness = Closeness(device) if closeness is None else closeness
        self.model: Any = model.to(device).eval()
        self.device, self.fuses_search = device, settings.fused_search
        self.observation_shape, self.actions = input_shape(settings), actions_of(settings.model)
        self.stored_size = settings.model.frame_stack_num * frame_size(settings.model)
        self.has_q, self.has_two_players = settings.model.num_q_heads > 0, settings.model.players == 2
        self.takes_bytes, self.float_spans = bool(settings.model.images), float_spans(settings.model)
        self.supports = supports_of(settings.model, device, settings.target_smoothing)
        self._obstacle = _obstacle(model, device)
        self.threads = settings.num_threads or usable_threads()  # the most that kernels use
        try_out, is_fused = partial(check_model, model, settings), settings.fused_search or settings.fused_update
        self.compiler = None if self._obstacle else Compiler(model, try_out, self.threads, pads=is_fused)
        self.graphs = CudaGraphs(model)

    def unchanged(self) -> contextlib.AbstractContextManager:
        """Looks for changes to the model once, for a block that makes none."""
        return self.compiler or contextlib.nullcontext()

    def follow(self, source: "Network") -> None:
        """For a copy of the source's model: take on later changes to its layers and attributes."""
        if self.compiler and source.compiler and self is not source:
            source.compiler.copies.append(self.compiler)

    def why_not_compiled(self) -> str | None:
        """Of all that has been asked for so far."""
        self._row_program(self._value, 1)
        return self.compiler.obstacle if self.compiler else self._obstacle

    def to_device(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):  # it is there already
            return array
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()  # so that the copy waits behind the GPU's work, and the CPU does not
        return tensor.to(self.device, non_blocking=True)

    def as_input(self, observations: np.ndarray | Tensor) -> Tensor:
        """Flat stored observations [..., size] as the model takes them: float32 [..., *observation_shape], or bytes."""
        stored = self.to_device(observations)
        return stored if self.takes_bytes else stored.reshape(*stored.shape[:-1], *self.observation_shape).float()

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics with [B, size]."""
        if isinstance(self.model, ComposedModel):
            self.model.observe(observations)

    def values(self, observations: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """[B, size] to [B], on the device; or the values at the given `rows`, of which −1 means any finite value."""
        rows = np.arange(len(observations)) if rows is None else rows
        if not len(observations):
            return torch.zeros(rows.shape, dtype=torch.float32, device=self.device)
        if (found := self.over_rows(self._value, observations, _MOST_ROWS)) is not None:
            return torch.from_numpy(found[:, 0][rows])
        stored = self.to_device(observations)
        if stored.is_cuda and self.fuses_search:
            (values,) = self.graphs.run("value", self._value, [with_usual_rows(stored)], shares=True)
        else:
            (values,) = self._value(stored)
        return values[self.to_device(rows), 0]

    def over_rows(self, function: Callable[[Tensor], list[Tensor]], stored: np.ndarray, rows: int) -> np.ndarray | None:
        """A function of observations [B, size], compiled for so many `rows` at a time. None if it cannot be."""
        if not (program := self._row_program(function, rows)):
            return None
        if self.float_spans and self._has_grid_encoder:
            stored = self.model.encoder.inputs.as_numbers(torch.from_numpy(stored)).numpy()
        return program.over_rows(stored)

    @torch.no_grad()
    def _value(self, stored: Tensor) -> list[Tensor]:
        return [self.supports.value.decode(self.model.initial_inference(self.as_input(stored)).value)[:, None]]

    def _row_program(self, function: Callable[[Tensor], list[Tensor]], rows: int) -> Program | None:
        if not (self.compiler and self.fuses_search):
            return None
        key = function.__name__, rows, bool(self.closeness)
        if not self.takes_bytes or self._has_grid_encoder:
            size = self.model.encoder.inputs.size if self.takes_bytes else self.stored_size
            return self.compiler.program(key, function, lambda: [torch.zeros(rows, size)], alone=True)
        if not self.compiles_pictures:
            return None
        return self.compiler.program(key, function, lambda: [torch.zeros(rows, self.stored_size, dtype=torch.uint8)])

    @property
    def compiles_pictures(self) -> bool:
        return bool(self.compiler) and type(self.model.encoder) is ImageEncoder and self.model.encoder.compiles_pictures

    @property
    def _has_grid_encoder(self) -> bool:
        return type(self.model.encoder) in (ImageEncoder, BoardEncoder) and self.model.encoder.has_only_grids


def _obstacle(model: torch.nn.Module, device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it is on {device.type}"
    if not isinstance(model, StateModel):
        return "it has a spatial latent" if isinstance(model, SpatialModel) else "it is not of our default architecture"
    odd = [name for name, weight in model.named_parameters() if weight.dtype != torch.float32]
    return f"{odd[0]} is not float32" if odd else None
