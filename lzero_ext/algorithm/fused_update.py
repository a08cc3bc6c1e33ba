"""The update for the built-in model on a CPU: the unroll of `loss.py`, recorded once and run by kernels.

An image encoder runs in torch. It hands its latents to the kernels, and gets their gradient back.
"""

from typing import NamedTuple

import numpy as np
import torch

from lzero_ext.algorithm.fused_loss import Place, PolicyRule, consistency_term, policy_term, scalar_term
from lzero_ext.algorithm.fused_optimiser import KINDS, OptimiserRule, optimise
from lzero_ext.algorithm.loss import loss_weights
from lzero_ext.algorithm.update_result import (
    DYNAMICS_GRADIENT_SCALE,
    METRICS,
    GradientHook,
    OptimiserState,
    UpdateResult,
)
from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.backward import run_backward, transpose_weights
from lzero_ext.fast.forward import run_forward
from lzero_ext.fast.jit import kernel
from lzero_ext.fast.ops import Kind
from lzero_ext.fast.program import Block, Program, ops_to_transpose
from lzero_ext.fast.simd import aligned_zeros
from lzero_ext.model.network import Network
from lzero_ext.model.packed import PackedModel
from lzero_ext.model.support import Bins, decode_rows
from lzero_ext.replay import Batch

_GRAD_NORM, _CLIPPED, _MOTION = map(METRICS.index, ("grad_norm", "clipped", "motion_loss"))
_PRIORITIES = len(METRICS)


class _Outputs(NamedTuple):
    policy: Place
    value: Place
    prefix: Place
    prediction: Place  # of width 0 without consistency
    projection: Place


def _record_unroll(
    program: Program, packed: PackedModel, inputs: Block, latents: Block, actions: Block, settings: PolicySettings
) -> _Outputs:
    """Rows are ordered by step, then by batch row. Whatever needs no recurrence runs once over all the steps.

    Where the encoder runs in torch, the first step of `latents` and all of `inputs` hold what it gave.
    """
    model, unroll = packed.model, settings.num_unroll_steps
    rows = actions.rows // unroll

    def step(block: Block, k: int) -> Block:
        return block.part(k * rows, (k + 1) * rows)

    def compared(states: Block) -> Block:
        later = states.part(rows, states.rows)
        if settings.consistency_target == "state":
            return later
        changes = program.block(later.rows, later.width, program.training)
        for k in range(unroll):
            program.add(Kind.SUBTRACT, step(later, k), later.width, step(changes, k), step(states, 0), factor=1)
        return changes

    unrolled, embedded = latents.part(rows, latents.rows), packed.embed(program, actions)
    if packed.has_encoder:
        packed.encode(program, step(inputs, 0), step(latents, 0))
    starts = program.block(unrolled.rows, latents.width, learns=True)
    for k in range(unroll):
        program.add(
            Kind.SCALE_GRADIENT, step(latents, k), latents.width, step(starts, k), factor=DYNAMICS_GRADIENT_SCALE
        )
        packed.advance(program, step(starts, k), step(embedded, k), step(unrolled, k))

    summaries = unrolled
    if model.lstm:
        gates, memory = packed.lstm_inputs(program, unrolled), None
        hidden = program.block(unrolled.rows, model.lstm.width, learns=True)
        for k in range(unroll):
            memory = packed.lstm_step(
                program, step(gates, k), memory if k % settings.prefix_horizon else None, step(hidden, k)
            )
        summaries = packed.summarise(program, hidden, unrolled)
    prefix = packed.predict_prefix(program, summaries, starts, embedded)
    policy, value = packed.mlp(program, model.policy_head, latents), packed.mlp(program, model.value_head, latents)

    prediction = projection = program.block(0, 0)
    if settings.trains_consistency:
        prediction = packed.mlp(program, model.predictor, packed.project(program, compared(latents)))
        program.training = False
        if packed.has_encoder and settings.consistency_target == "state":  # which has no use for the first step
            true = packed.encode(program, inputs.part(rows, inputs.rows))
        else:
            true = compared(packed.encode(program, inputs) if packed.has_encoder else inputs)
        projection = packed.project(program, true)
    return _Outputs(*(block.place() for block in (policy, value, prefix, prediction, projection)))


class FusedUpdate:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        assert network.packed
        self._packed, self._settings, self.steps, self._rows = network.packed, settings, 0, 0
        self._supports = network.supports.value.bins, network.supports.reward.bins
        self._network, self._gains = network, loss_weights(settings)
        self._policy_rule = PolicyRule(network.actions.parts, settings.policy_entropy_weight)
        self._rule = OptimiserRule(
            KINDS.index(settings.optim_type), settings.momentum, settings.weight_decay, settings.grad_clip_value
        )
        self.gradients, self._first, self._second = (aligned_zeros(self._packed.trainable_size) for _ in range(3))
        self.share_gradients: GradientHook | None = None

    def __call__(self, batch: Batch, bootstrap_values: torch.Tensor, learning_rate: float) -> UpdateResult:
        expected = (self._settings.num_unroll_steps + 1, len(batch.slots), self._network.actions.policy_size)
        if batch.policies.shape != expected:  # the kernels check no bounds
            raise ValueError(f"The batch's policies have shape {batch.policies.shape}, not {expected}.")
        if self._rows != len(batch.slots):
            self._prepare(len(batch.slots))
        weights, data, d_data = self._packed.weights, self._data, self._d_data
        numbers = np.empty(_PRIORITIES + self._rows, np.float32)
        encoded = self._load_observations(batch.observations)
        self._actions[:] = batch.actions.reshape(self._actions.shape)
        self.gradients.fill(0)
        for weight, view in self._torch_gradients:
            weight.grad = view  # so that autograd adds to the flat array
        d_data.fill(0)

        run_forward(self._ops, weights, data, len(self._inputs))
        values, rules = bootstrap_values.numpy(), (*self._supports, self._policy_rule)
        _loss(data, d_data, self._outputs, batch, values, rules, self._gains, self._scratch, numbers)
        numbers[_MOTION] = self._motion_term(batch) if self._settings.trains_motion else 0
        numbers[0] += self._settings.motion_loss_weight * numbers[_MOTION]
        transpose_weights(self._to_transpose, weights, data)
        run_backward(self._ops, weights, data, self.gradients, d_data)
        if encoded is not None:
            encoded.backward(torch.from_numpy(self._latents.within(d_data)[: self._rows]))
        if self.share_gradients:
            self.share_gradients([torch.from_numpy(self.gradients)])
        self.steps += 1
        moments = self._first, self._second
        numbers[_GRAD_NORM] = optimise(self._rule, weights, self.gradients, *moments, learning_rate, self.steps)
        return UpdateResult(numbers)

    def _load_observations(self, observations: np.ndarray) -> torch.Tensor | None:
        """Returns the first step's latents if torch computed them."""
        if self._packed.has_encoder:
            self._inputs[:] = observations.reshape(self._inputs.shape)
            return None
        settings, encoder, rows = self._settings, self._packed.model.encoder, self._rows
        by_state = settings.consistency_target == "state"
        try:
            encoded = encoder.train()(self._network.as_input(observations[0]))  # training is what augments
            self._latents.within(self._data)[:rows] = self._inputs[:rows] = encoded.detach().numpy()
            if settings.trains_consistency:
                encoder.train(by_state)
                start = 0 if settings.use_augmentation and not by_state else rows
                self._inputs[start:] = self._network.kernel_inputs(observations.reshape(len(self._inputs), -1)[start:])
        finally:
            encoder.eval()
        return encoded

    def _motion_term(self, batch: Batch) -> float:
        latents = torch.from_numpy(self._latents.within(self._data)).requires_grad_()
        targets = map(torch.from_numpy, (batch.observations, batch.consistency_mask, batch.weights))
        term = self._packed.model.encoder.motion(latents.unflatten(0, (-1, self._rows)), *targets)
        (self._settings.motion_loss_weight * term).backward()
        self._latents.within(self._d_data)[:] += np.asarray(latents.grad)
        return term.item()

    def _prepare(self, rows: int) -> None:
        program, unroll, model = Program(training=True), self._settings.num_unroll_steps, self._packed.model
        latents = program.block((unroll + 1) * rows, model.settings.latent_state_dim, learns=True)
        inputs = program.block(latents.rows, model.observation_size if self._packed.has_encoder else latents.width)
        actions = program.block(unroll * rows, model.actions.vector_size or 1)
        self._outputs = _record_unroll(program, self._packed, inputs, latents, actions, self._settings)
        self._rows, self._ops = rows, program.take_ops()
        self._to_transpose = ops_to_transpose(self._ops)
        self._data, self._d_data = program.new_data(), program.new_data()
        self._inputs, self._actions = inputs.within(self._data), actions.within(self._data)
        self._latents, self._scratch = latents, np.zeros((4, latents.rows), np.float32)
        views = self._packed.views(self.gradients)
        in_torch = () if self._packed.has_encoder else model.encoder.named_parameters("encoder")
        self._torch_gradients = [(weight, views[name]) for name, weight in in_torch]

    def state(self) -> OptimiserState:
        second = {} if self._settings.optim_type == "SGD" else self._packed.views(self._second)
        return OptimiserState(self.steps, self._packed.views(self._first), second)

    def load_state(self, state: OptimiserState) -> None:
        self.steps = state.steps
        for flat, saved in ((self._first, state.first), (self._second, state.second)):
            flat.fill(0)
            for name, view in self._packed.views(flat).items():
                if name in saved:
                    view.copy_(saved[name])


@kernel
def _loss(
    data: np.ndarray,
    d_data: np.ndarray,
    outputs: _Outputs,
    batch: Batch,
    bootstrap_values: np.ndarray,
    rules: tuple[Bins, Bins, PolicyRule],
    gains: tuple[float, float, float, float],
    scratch: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """Complete the value targets, write the outputs' gradients, and fill `numbers` for an UpdateResult."""
    (unroll, rows), (value_bins, prefix_bins, policy_rule) = batch.prefixes.shape, rules
    values, shares, value_shares, consistency_shares = scratch[0], scratch[1], scratch[2], scratch[3, rows:]
    clipped = 0
    for k in range(unroll + 1):
        for b in range(rows):
            row, target = k * rows + b, batch.value_base[k, b]
            for w in range(k, batch.bootstrap_rows.shape[1]):
                if batch.bootstrap_rows[b, w] >= 0:
                    target += batch.bootstrap_weights[k, b, w] * bootstrap_values[batch.bootstrap_rows[b, w]]
            values[row], shares[row] = target, batch.weights[b] / (rows * unroll)
            value_shares[row] = shares[row] * batch.value_mask[k, b]
            clipped += abs(target) > value_bins.limit
            if k < unroll:
                consistency_shares[row] = shares[row] * batch.consistency_mask[k, b]
                clipped += abs(batch.prefixes[k, b]) > prefix_bins.limit

    policies, prefixes = batch.policies.reshape(len(shares), -1), batch.prefixes.reshape(unroll * rows)
    policy = policy_term(data, d_data, outputs.policy, policies, policy_rule, shares, gains[0])
    value = scalar_term(data, d_data, outputs.value, values, value_bins, value_shares, gains[1])
    prefix = scalar_term(data, d_data, outputs.prefix, prefixes, prefix_bins, value_shares[rows:], gains[2])
    consistency = consistency_term(
        data, d_data, outputs.prediction, outputs.projection[0], consistency_shares, gains[3]
    )
    numbers[0] = gains[0] * policy + gains[1] * value + gains[2] * prefix + gains[3] * consistency
    numbers[1], numbers[2], numbers[3], numbers[4], numbers[_CLIPPED] = policy, value, prefix, consistency, clipped
    decode_rows(data, outputs.value, rows, value_bins, numbers[_PRIORITIES:])
    for b in range(rows):
        numbers[_PRIORITIES + b] = abs(numbers[_PRIORITIES + b] - values[b])
