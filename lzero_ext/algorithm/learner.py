"""Turns a batch into an update: value targets, unroll, loss, gradient and the optimiser's step."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithm import loss
from lzero_ext.algorithm.extra_loss import ExtraLoss, check_extra_loss, extra_term
from lzero_ext.algorithm.optimisers import FlatOptimiser, TorchOptimiser
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.program import Program
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import Targets, unroll_model
from lzero_ext.replay.records import Batch

_TARGETS = "actions", "prefixes", "policies", "value_base", "bootstrap_weights"
_COLUMNS = *_TARGETS, "value_mask", "consistency_mask", "weights"  # of a batch, as `_backward` takes them


class Learner:
    def __init__(self, network: Network, settings: PolicySettings, extra_loss: ExtraLoss | None = None) -> None:
        self.network, self._settings, self.updates = network, settings, 0
        self._extra_loss = check_extra_loss(extra_loss, network.model)
        # The network that bootstraps and reanalyses.
        self.target = network
        if settings.use_target_network:
            self.target = Network(copy.deepcopy(network.model), settings, network.device)
        is_flat = network.compiler and settings.fused_update
        self.optimiser = FlatOptimiser(network, settings) if is_flat else TorchOptimiser(network, settings)
        self._bfloat16 = settings.mixed_precision and network.device.type == "cuda" and torch.cuda.is_bf16_supported()
        self._metric_names = METRICS

    @property
    def is_fused(self) -> bool:
        self.optimiser.zero_grad()
        return bool(self._program(self._settings.batch_size, self._settings.td_steps))

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        """It never waits for a GPU."""
        network, (steps, rows, window) = self.network, batch.bootstrap_weights.shape
        if self.target is not network and self.updates % self._settings.target_update_freq == 0:
            self.target.model.load_state_dict(network.model.state_dict())
        bootstrap_values = self.target.values(batch.bootstrap_observations, batch.bootstrap_rows)
        columns = [getattr(batch, name) for name in _COLUMNS]
        self.optimiser.zero_grad()
        if program := self._program(rows, window - steps):
            observations = batch.observations.reshape(program.inputs[0].shape)
            numbers: Any = program(observations, bootstrap_values.numpy(), *columns)[0].copy()
        else:
            tensors = network.as_input(batch.observations), bootstrap_values, *map(network.to_device, columns)
            (numbers,) = self._backward(*tensors)
        numbers[METRICS.index("grad_norm")] = self.optimiser.step(learning_rate)
        self.updates += 1
        return UpdateResult(self._metric_names, numbers)

    def _backward(self, observations: Tensor, bootstrap_values: Tensor, *columns: Tensor) -> list[Tensor]:
        """Add the loss's gradient to the weights' `grad`. Returns the numbers of an `UpdateResult`."""
        model, supports, settings = self.network.model, self.network.supports, self._settings
        actions, prefixes, policies, value_base, bootstrap_weights, *masks_and_weights = columns
        values = value_base + (bootstrap_weights * bootstrap_values).sum(-1)
        targets = Targets(observations, actions, prefixes, policies, values, *masks_and_weights)
        try:
            with torch.enable_grad(), torch.autocast("cuda", torch.bfloat16, enabled=self._bfloat16):
                unroll = unroll_model(model.train(), targets, supports, settings.prefix_horizon)
                terms = loss.compute_loss(model, unroll, settings) | extra_term(self._extra_loss, unroll)
                total = torch.stack([weight * value for weight, value in terms.values()]).sum()
        finally:
            model.eval()
        total.backward()

        clipped = (values.abs() > supports.value.limit).sum() + (prefixes.abs() > supports.reward.limit).sum()
        metrics = dict.fromkeys(METRICS, torch.zeros_like(total)) | {"total_loss": total, "clipped": clipped}
        metrics |= {name: term.value for name, term in terms.items()}
        self._metric_names = tuple(metrics)
        priorities = (supports.value.decode(unroll.value_logits[0]) - values[0]).abs()
        return [torch.cat([torch.stack([value.float() for value in metrics.values()]), priorities]).detach()]

    def _program(self, rows: int, td_steps: int) -> Program | None:
        """`_backward`, compiled."""
        if not (isinstance(self.optimiser, FlatOptimiser) and self.network.compiler):
            return None
        key = self.optimiser.identity, rows, td_steps
        return self.network.compiler.program(key, self._backward, partial(self._blank_inputs, rows, td_steps))

    def _blank_inputs(self, rows: int, td_steps: int) -> list[Tensor]:
        network, steps = self.network, self._settings.num_unroll_steps + 1
        observations = network.as_input(np.zeros((steps, rows, network.stored_size), np.uint8))
        states, moves, window = (steps, rows), (steps - 1, rows), steps + td_steps
        shapes = moves, (*states, network.actions.policy_size), states, (*states, window), states, moves, (rows,)
        return [observations, torch.zeros(rows, window), network.actions.blank(*moves), *map(torch.zeros, shapes)]
