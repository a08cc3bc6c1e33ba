"""The built-in model's inference as programs, for search and for value targets."""

import numpy as np

from lzero_ext.fast.forward import run_forward
from lzero_ext.fast.jit import kernel, kernel_inline
from lzero_ext.fast.program import Program
from lzero_ext.model.packed import PackedModel
from lzero_ext.model.support import Bins, decode_rows

CHUNK = 32  # rows per pass: enough to reuse each weight, few enough to stay in cache

_BLOCKS = (
    *("inputs", "root_latent", "root_value", "root_policy"),
    *("latent", "hidden", "cell", "action", "next_latent", "next_hidden", "next_cell", "prefix", "value", "policy"),
)
_PLACES = np.dtype([(name, np.int64, 3) for name in _BLOCKS])  # each (offset, stride, width)


class Inference:
    """`inputs` are observations, or latents where the encoder runs in torch."""

    def __init__(self, packed: PackedModel) -> None:
        model, program = packed.model, Program()
        width = model.settings.latent_state_dim

        inputs = program.block(CHUNK, model.observation_size if packed.has_encoder else width)
        root_latent = packed.encode(program, inputs) if packed.has_encoder else inputs
        root_value = packed.mlp(program, model.value_head, root_latent)
        self.value_ops = program.take_ops()
        root_policy = packed.mlp(program, model.policy_head, root_latent)
        self.root_ops = np.concatenate([self.value_ops, program.take_ops()], dtype=self.value_ops.dtype)

        latent, action = program.block(CHUNK, width), program.block(CHUNK, model.actions.vector_size or 1)
        hidden, cell = (program.block(CHUNK, model.lstm.width if model.lstm else 0) for _ in range(2))
        embedded = packed.embed(program, action)
        next_latent = packed.advance(program, latent, embedded)
        memory, summary = (hidden, cell), next_latent
        if model.lstm:
            memory = packed.lstm_step(program, packed.lstm_inputs(program, next_latent), memory)
            summary = packed.summarise(program, memory[0], next_latent)
        prefix = packed.predict_prefix(program, summary, latent, embedded)
        value = packed.mlp(program, model.value_head, next_latent)
        policy = packed.mlp(program, model.policy_head, next_latent)
        self.step_ops = program.take_ops()

        blocks = (inputs, root_latent, root_value, root_policy, latent, hidden, cell, action)
        self.places = np.array(
            [tuple(block.place() for block in (*blocks, next_latent, *memory, prefix, value, policy))], _PLACES
        )
        self.new_data = program.new_data
        self._packed, self._data = packed, program.new_data()

    def values(self, inputs: np.ndarray, bins: Bins) -> np.ndarray:
        """float32 [B, inputs] to [B]"""
        values = np.empty(len(inputs), np.float32)
        _values(self.value_ops, self.places, self._packed.weights, self._data, inputs, bins, values)
        return values


@kernel_inline
def place_of(entry: np.ndarray) -> tuple[int, int, int]:
    return entry[0], entry[1], entry[2]


@kernel_inline
def load_inputs(inputs: np.ndarray, data: np.ndarray, place: tuple[int, int, int]) -> None:
    offset, stride, width = place
    for row in range(len(inputs)):
        for j in range(width):
            data[np.uintp(offset + row * stride + j)] = inputs[row, j]


@kernel
def _values(
    ops: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    data: np.ndarray,
    inputs: np.ndarray,
    bins: Bins,
    values: np.ndarray,
) -> None:
    for start in range(0, len(inputs), CHUNK):
        rows = min(CHUNK, len(inputs) - start)
        load_inputs(inputs[start : start + rows], data, place_of(places[0].inputs))
        run_forward(ops, weights, data, rows)
        decode_rows(data, place_of(places[0].root_value), rows, bins, values[start:])
