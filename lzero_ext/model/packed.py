"""Moves the built-in model's weights into one flat array, laid out for the kernels, and records its layers.

The model's tensors become views of that array. Torch and the kernels therefore share one copy of the weights, and
nothing needs packing after an update or a `load_state_dict`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from lzero_ext.fast.ops import ABSENT, Kind
from lzero_ext.fast.program import Block, Program, row_stride
from lzero_ext.fast.simd import aligned_zeros, padded
from lzero_ext.model.layers import MLP
from lzero_ext.model.normaliser import CLIP
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel

_WITNESS = "value_head.layers.0.weight"  # if this tensor is still in place, the others are taken to be


def why_not_packable(model: nn.Module) -> str | None:
    if type(model) is not StateModel:
        return "it has a spatial latent" if type(model) is SpatialModel else "it is not the built-in model"
    changed = model.changed_parts() - {"encoder"}
    return f"its {', '.join(sorted(changed))} differs from the built-in one" if changed else None


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class PackedModel:
    def __init__(self, model: StateModel) -> None:
        self.model = model
        self.holds_encoder = "encoder" not in model.changed_parts()  # its weights are in the array
        self.has_encoder = self.holds_encoder and not model.settings.images  # and the kernels run it
        self._places: dict[str, _Place] = {}
        self._tensors: dict[str, torch.Tensor] = {}
        size = self.trainable_size = 0  # parameters come first, the normaliser's statistics last
        for name, tensor, strides, extent in self._layouts():
            self._places[name], self._tensors[name] = _Place(size, tuple(tensor.shape), strides), tensor
            size += extent
            if isinstance(tensor, nn.Parameter):
                self.trainable_size = size
        self._offsets = {id(tensor): self._places[name].offset for name, tensor in self._tensors.items()}
        self._weights = aligned_zeros(size)
        self._adopt()

    @property
    def weights(self) -> np.ndarray:
        # `model.to(...)`, a copy or another agent may have moved the tensors away.
        if self._tensors[_WITNESS].data_ptr() != self._flat.data_ptr() + 4 * self._places[_WITNESS].offset:
            self._adopt()
        return self._weights

    def views(self, flat: np.ndarray) -> dict[str, torch.Tensor]:
        """An array that is laid out like the weights (gradients, say), as tensors by name."""
        whole = torch.from_numpy(flat)
        return {
            name: whole.as_strided(place.shape, place.strides, place.offset)
            for name, place in self._places.items()
            if place.offset < len(flat)
        }

    def _adopt(self) -> None:
        for name, view in self.views(self._weights).items():
            self._tensors[name].data = view.copy_(self._tensors[name].detach())
        self._flat = torch.from_numpy(self._weights)

    def _layouts(self) -> Iterator[tuple[str, torch.Tensor, tuple[int, ...], int]]:
        """Each tensor with its strides and its extent. A matrix is stored [inputs, padded outputs]."""
        for prefix, module in self.model.named_modules():
            runs_in_torch = prefix.split(".")[0] == "encoder" and not self.has_encoder
            if runs_in_torch and not self.holds_encoder:
                continue
            for name, tensor in module.named_parameters(prefix, recurse=False):
                if runs_in_torch:
                    yield name, tensor, tensor.stride(), padded(tensor.numel())
                elif module is self.model.lstm:
                    gate = padded(tensor.shape[-1])
                    stride = row_stride(4 * gate)
                    yield name, tensor, (stride, gate, 1)[-tensor.dim() :], math.prod(tensor.shape[:-2]) * stride
                elif tensor.dim() == 1:
                    yield name, tensor, (1,), padded(len(tensor))
                elif isinstance(module, nn.Linear):
                    stride = row_stride(module.out_features)
                    yield name, tensor, (1, stride), module.in_features * stride
                else:
                    stride = row_stride(tensor.shape[1])
                    yield name, tensor, (stride, 1), len(tensor) * stride
        if self.model.normaliser and self.has_encoder:
            for name in ("mean", "inverse_std"):
                yield (
                    f"normaliser.{name}",
                    getattr(self.model.normaliser, name),
                    (1,),
                    padded(self.model.observation_size),
                )

    # The methods below mirror the modules' `forward`, but record into a program.

    def encode(self, program: Program, observations: Block, out: Block | None = None) -> Block:
        x, normaliser = observations, self.model.normaliser
        if normaliser:
            fields = {"weight": self._at(normaliser.inverse_std), "bias": self._at(normaliser.mean), "factor": CLIP}
            x = program.add(Kind.STANDARDISE, x, x.width, None, None, **fields).detached()
        return self._norm(program, self.model.encoder.norm, self.mlp(program, self.model.encoder.mlp, x), out)

    def embed(self, program: Program, actions: Block) -> Block:
        embedding = self.model.action_embedding
        if self.model.actions.vector_size:
            return self._norm(program, embedding[1], self._linear(program, embedding[0], actions))
        return program.add(Kind.EMBED, actions, embedding.embedding_dim, weight=self._at(embedding.weight))

    def advance(self, program: Program, latent: Block, embedded: Block, out: Block | None = None) -> Block:
        blocks: list[Any] = list(self.model.dynamics)
        for block in blocks:
            hidden = self._linear(program, block.inner, latent, other=embedded, relu=True)
            summed = self._linear(program, block.outer, hidden, other=latent)
            latent = self._norm(program, block.norm, summed, out if block is blocks[-1] else None)
        return latent

    def lstm_inputs(self, program: Program, latent: Block) -> Block:
        """The gates' share that needs no memory, so that it can be computed for a whole unroll at once."""
        lstm: Any = self.model.lstm
        gates = 4 * padded(lstm.width)
        return program.add(Kind.DENSE, latent, gates, weight=self._at(lstm.input_weight), bias=self._at(lstm.bias))

    def lstm_step(
        self, program: Program, gates: Block, memory: tuple[Block, Block] | None, out: Block | None = None
    ) -> tuple[Block, Block]:
        """`memory` is (hidden, cell), or None after a reset."""
        lstm: Any = self.model.lstm
        if memory:
            gates = program.add(Kind.DENSE, memory[0], gates.width, other=gates, weight=self._at(lstm.hidden_weight))
        cell = program.block(gates.rows, lstm.width, program.training)
        return program.add(Kind.LSTM_CELL, gates, lstm.width, out, memory and memory[1], extra=cell.offset), cell

    def summarise(self, program: Program, hidden: Block, latent: Block) -> Block:
        summary = self.model.prefix_summary
        return self._norm(program, summary.norm, self._linear(program, summary.shortcut, latent, other=hidden))

    def predict_prefix(self, program: Program, summary: Block, last_latent: Block, embedded: Block) -> Block:
        if shortcut := self.model.action_shortcut:
            hidden = self._linear(program, shortcut.inner, last_latent, other=embedded, relu=True)
            summary = self._linear(program, shortcut.outer, hidden, other=summary)
        return self.mlp(program, self.model.reward_head, summary)

    def project(self, program: Program, latent: Block) -> Block:
        return self._norm(program, self.model.projector_norm, self.mlp(program, self.model.projector, latent))

    def mlp(self, program: Program, mlp: MLP, x: Block) -> Block:
        for layer in mlp.layers:
            x = self._linear(program, layer, x, relu=layer is not mlp.layers[-1])
        return x

    def _linear(self, program: Program, layer: Any, x: Block, other: Block | None = None, relu: bool = False) -> Block:
        weight, bias = self._at(layer.weight), self._at(layer.bias)
        return program.add(Kind.DENSE, x, layer.out_features, other=other, weight=weight, bias=bias, relu=relu)

    def _norm(self, program: Program, norm: Any, x: Block, out: Block | None = None) -> Block:
        kind, count = (Kind.LAYER_NORM, x.rows) if isinstance(norm, nn.LayerNorm) else (Kind.BATCH_NORM, x.stride)
        weight, bias = self._at(norm.weight), self._at(norm.bias)
        return program.add(kind, x, x.width, out, weight=weight, bias=bias, extra=program.reserve(2 * count))

    def _at(self, tensor: torch.Tensor | None) -> int:
        return ABSENT if tensor is None else self._offsets[id(tensor)]
