"""A model on its device, with the supports that give its outputs meaning, and its inference as search needs it."""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.fast.compiler import Compiler
from lzero_ext.fast.cuda_graphs import CudaGraphs, with_usual_rows
from lzero_ext.fast.program import Program
from lzero_ext.fast.team import usable_threads
from lzero_ext.model.actions import Continuous, actions_of
from lzero_ext.model.board_model import BoardEncoder, BoardModel
from lzero_ext.model.closeness import Closeness
from lzero_ext.model.image_encoder import ImageEncoder
from lzero_ext.model.image_inputs import float_spans, frame_size
from lzero_ext.model.own_network import WithQHeads
from lzero_ext.model.protocol import check_model, input_shape
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.support import supports_of

_MOST_ROWS = 32  # in one pass of a program: enough to reuse each weight, few enough to stay in cache
_OUT_OF_REACH = 60.0  # in logits: more than any Q can make up for
_MOST_ERRORS = 4  # of Q's usual one: how far it may lead an imagined state's value away from the value head's


def choose_device(settings: PolicySettings, model: torch.nn.Module) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("policy.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    if settings.device != "auto" or not (settings.cuda and torch.cuda.is_available()):
        return torch.device(settings.device.replace("auto", "cpu"))
    # At these sizes, a whole compiled simulation takes less time than one kernel launch on a GPU.
    on_cpu = Network(model, settings, torch.device("cpu"))
    return torch.device("cpu" if on_cpu.step_program(1) and not on_cpu.why_not_compiled() else "cuda")


def rows_per_pass(count: int) -> int:
    """Each size is a program of its own, so there are few: 1, and the multiples of 4."""
    passes = max(1, -(-count // _MOST_ROWS))
    return 1 if count <= 1 else 4 * -(-count // (4 * passes))


class Network:
    """Its values are in scaled rewards."""

    _values_by_q = False

    def __init__(
        self, model: torch.nn.Module, settings: PolicySettings, device: torch.device, closeness: Closeness | None = None
    ) -> None:
        self.closeness = Closeness(device) if closeness is None else closeness
        self.model: Any = model.to(device).eval()
        self.device, self._fuses_search = device, settings.fused_search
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

    def valuing_by_q(self) -> "Network":
        """The same model, for which a step's value is `refined`."""
        other = copy.copy(self)
        other._values_by_q = True
        return other

    def unchanged(self) -> contextlib.AbstractContextManager:
        """Looks for changes to the model once, for a block that makes none."""
        return self.compiler or contextlib.nullcontext()

    def follow(self, source: "Network") -> None:
        """For a copy of the source's model: take on later changes to its layers and attributes."""
        if self.compiler and source.compiler and self is not source:
            source.compiler.copies.append(self.compiler)

    def why_not_compiled(self) -> str | None:
        """Of all that has been asked for so far."""
        self._row_program(self._root_rows, 1)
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
        return self.as_floats(self.to_device(self.shaped(observations)))

    def shaped(self, stored: Any) -> Any:
        return stored if self.takes_bytes else stored.reshape(*stored.shape[:-1], *self.observation_shape)

    def as_floats(self, observations: Tensor) -> Tensor:
        return observations if self.takes_bytes else observations.float()

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics with [B, size]."""
        if isinstance(self.model, StateModel | SpatialModel):
            self.model.observe(observations)

    def values(self, observations: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """[B, size] to [B], on the device; or the values at the given `rows`, of which −1 means any finite value."""
        rows = np.arange(len(observations)) if rows is None else rows
        if not len(observations):
            return torch.zeros(rows.shape, dtype=torch.float32, device=self.device)
        if program := self._row_program(self._value, _MOST_ROWS):
            return torch.from_numpy(program.over_rows(self._as_input_rows(observations))[:, 0][rows])
        stored = self.to_device(observations)
        if stored.is_cuda and self._fuses_search:
            (values,) = self.graphs.run("value", self._value, [with_usual_rows(stored)], shares=True)
            return values[self.to_device(rows), 0]
        return self.root(stored)[0][self.to_device(rows)]

    def roots(self, observations: np.ndarray) -> np.ndarray:
        """[B, size] to the value, the policy's outputs, the latent and any `listed_q`, side by side."""
        if program := self._row_program(self._root_rows, rows_per_pass(len(observations))):
            return program.over_rows(self._as_input_rows(observations))
        return self._root_rows(self.to_device(observations))[0].cpu().numpy()

    def step_program(self, rows: int, thread: int = 0) -> Program | None:
        """`step` for this many rows, if it can be compiled. Each thread needs its own."""
        if not (self.compiler and self._fuses_search):
            return None
        key = "step", rows, thread, bool(self.closeness), self._values_by_q
        return self.compiler.program(key, self.step, partial(self._step_inputs, rows), alone=True)

    @torch.no_grad()
    def root(self, stored: Tensor) -> list[Tensor]:
        """The value and the policy's outputs; then the latent and each memory, with the rows first."""
        output = self.model.initial_inference(self.as_floats(self.shaped(stored)))
        memory = (state.transpose(0, 1) for state in output.reward_hidden_state)
        return [self.supports.value.decode(output.value), self.near_logs(output), output.latent_state, *memory]

    @torch.no_grad()
    def step(self, action: Tensor, latent: Tensor, *memory: Tensor) -> list[Tensor]:
        """The value prefix, the Q heads' value of a sampled action, their `trust`, the `sign`, and then as `root`."""
        output = self.model.recurrent_inference(latent, tuple(x.transpose(0, 1).contiguous() for x in memory), action)
        prefix, value = self.supports.reward.decode(output.value_prefix), self.supports.value.decode(output.value)
        value = self.refined(value, output) if self._values_by_q else value
        is_asked = self.has_q and self.actions.vector_size
        learnt_q = self.model.q_heads(latent, action, output.latent_state).mean(0) if is_asked else value
        scalars = prefix, learnt_q, self.model.q_heads.trust(output.latent_state) if self.has_q else value
        states = output.latent_state, *(state.transpose(0, 1) for state in output.reward_hidden_state)
        return [*scalars, self.sign(output.latent_state, value), value, self.near_logs(output), *states]

    def refined(self, value: Tensor, output: Any) -> Tensor:
        """[B] Q of a continuous policy's mode, which tells nearby states apart better than the value head's bins do.

        It is kept near that head's `value`, because Q is never trained past the end of an episode.
        """
        heads, latent, mode = self.model.q_heads, output.latent_state, self.model.actions.mode(output.policy_logits)
        q = heads(latent, mode, self.model.next_latent(latent, mode)).mean(0)
        most = _MOST_ERRORS * heads.usual_error.sqrt()
        most = most * self.model.has_learnt_q() if isinstance(self.model, WithQHeads) else most
        return q.maximum(value - most).minimum(value + most)

    @torch.no_grad()
    def listed_q(self, latent: Tensor) -> Tensor:
        """[B, A] from the Q heads; [B, 0] if there are none, or if the actions are sampled."""
        if not self.has_q or self.actions.vector_size:
            return latent.flatten(1)[:, :0]
        worth, advantages = self.model.q_heads.table(latent)
        return (worth[..., None] + advantages).mean(0)

    def sign(self, predicted: Tensor, like: Tensor) -> Tensor:
        """[B] −1 where a step to this latent passes the turn to the other player, and otherwise 1; 0 at an end."""
        if not self.has_two_players:
            return torch.ones_like(like)
        sign = 2 * (self.model.turn_sign(predicted) > 0).float() - 1
        return sign * self.model.goes_on(predicted) if isinstance(self.model, BoardModel) else sign

    def near_logs(self, output: Any) -> Tensor:
        """The policy's outputs, with no chance left for the choices that the logs say nothing about."""
        if not self.closeness or isinstance(self.actions, Continuous):
            return output.policy_logits
        return output.policy_logits - _OUT_OF_REACH * self.closeness.unlogged(output.policy_logits, self.actions)

    def _value(self, stored: Tensor) -> list[Tensor]:
        return [self.root(stored)[0][:, None]]

    def _root_rows(self, stored: Tensor) -> list[Tensor]:
        value, policy, latent, *_ = self.root(stored)
        return [torch.cat([value[:, None], policy, latent.flatten(1), self.listed_q(latent)], 1).float()]

    def _step_inputs(self, rows: int) -> list[Tensor]:
        states = self.root(torch.zeros(1, self.stored_size, dtype=torch.uint8))[2:]
        return [self.actions.blank(rows), *(torch.zeros(rows, *state.shape[1:]) for state in states)]

    def _row_program(self, function: Callable[[Tensor], list[Tensor]], rows: int) -> Program | None:
        if not (self.compiler and self._fuses_search):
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

    def _as_input_rows(self, stored: np.ndarray) -> np.ndarray:
        if not (self.takes_bytes and self._has_grid_encoder):
            return stored
        return self.model.encoder.inputs.as_numbers(torch.from_numpy(stored)).numpy()


def _obstacle(model: torch.nn.Module, device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it is on {device.type}"
    if not isinstance(model, StateModel):
        return "it has a spatial latent" if isinstance(model, SpatialModel) else "it is not the built-in model"
    odd = [name for name, weight in model.named_parameters() if weight.dtype != torch.float32]
    return f"{odd[0]} is not float32" if odd else None
