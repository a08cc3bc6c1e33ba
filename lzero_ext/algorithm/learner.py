"""Turns a batch into an update: value targets, unroll, loss, gradient and the optimiser's step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithm import loss
from lzero_ext.algorithm.bootstrap import bootstrap_for
from lzero_ext.algorithm.optimisers import FlatOptimiser, OptimiserState, TorchOptimiser
from lzero_ext.algorithm.own_loss import ExtraLoss, OwnTargets, check_extra_loss, extra_term, with_own_targets
from lzero_ext.algorithm.schedules import easing
from lzero_ext.algorithm.targets import make_targets
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.algorithm.weight_average import WeightAverage
from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.precision import coarse_convolutions
from lzero_ext.fast.program import Program
from lzero_ext.model.modules import copy_of, in_training
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import Targets, unroll_model
from lzero_ext.replay.records import Batch, blank_batch

_EARLY_WINDOW = 0.05  # a moving average looks back over no more than this share of the updates


class Learner:
    def __init__(
        self,
        network: Network,
        settings: PolicySettings,
        extra_loss: ExtraLoss | None = None,
        targets: OwnTargets | None = None,
    ) -> None:
        self.network, self._settings, self.updates = network, settings, 0
        self._extra_loss, self._own_targets = check_extra_loss(extra_loss, network.model), targets
        self.target, self._average = network, None  # the network that bootstraps and reanalyses
        if settings.use_target_network and settings.target_update == "average":
            self._average = WeightAverage(network, settings)
            self.target = self._average.network
        elif settings.use_target_network:
            self.target = Network(copy_of(network.model), settings, network.device, network.closeness)
        self.target.follow(network)
        self._weights = network.compiler and network.compiler.weights  # those that the optimiser was made for
        is_flat = network.compiler and settings.fused_update
        self.optimiser = FlatOptimiser(network, settings) if is_flat else TorchOptimiser(network, settings)
        self._bootstrap = bootstrap_for(self.target, network.model, settings)
        is_mixed = settings.mixed_precision and network.device.type == "cuda"
        self._bfloat16 = is_mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self._metric_names = METRICS

    @property
    def is_fused(self) -> bool:
        self._follow_parameters()
        self.optimiser.zero_grad()
        return bool(self._program(self._blank_inputs()))

    @property
    def is_captured(self) -> bool:
        """As a CUDA graph. That would not run a user's Python again."""
        is_wanted = self.network.device.type == "cuda" and self._settings.fused_update
        return is_wanted and not (self._extra_loss or self._own_targets) and self.network.graphs.can_capture

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        """It never waits for a GPU."""
        with self.network.unchanged(), coarse_convolutions(self._settings.mixed_precision):
            self._follow_parameters()
            return self._update(batch, learning_rate)

    def _follow_parameters(self) -> None:
        """After a layer was swapped. Those weights that kept their names and shapes keep their moments."""
        with self.network.unchanged():
            if not self.network.compiler or (weights := self.network.compiler.weights) is self._weights:
                return
        old, shapes = self.optimiser, {name: weight.shape for name, weight in weights.parameters.items()}
        steps, *moments = old.state()
        kept = ({name: x for name, x in each.items() if x.shape == shapes.get(name)} for each in moments)
        self.optimiser, self._weights = type(old)(self.network, self._settings), weights
        self.optimiser.load_state(OptimiserState(steps, *kept))
        self.optimiser.share_gradients = old.share_gradients

    def _update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        self._renew_target()
        network, inputs = self.network, self._bootstrap.prepare(batch)
        self.optimiser.zero_grad()
        if program := self._program(inputs):
            numbers: Any = program(*map(np.asarray, inputs))[0].copy()
        elif self.is_captured:
            numbers = self._replay([network.to_device(x) for x in inputs])
        else:
            (numbers,) = self._backward(*map(network.to_device, inputs))
        numbers[METRICS.index("grad_norm")] = self.optimiser.step(learning_rate)
        self.updates += 1
        return UpdateResult(self._metric_names, numbers)

    def _renew_target(self) -> None:
        period = self._settings.target_update_freq
        if self._average:
            # Loaded weights know of failures that the buffer has yet to see, so the targets stay with them for a while.
            speed = easing(self.updates, self.optimiser.steps, self._settings) ** 3
            self._average.follow(speed / min(period, 1 + _EARLY_WINDOW * self.optimiser.steps))
        elif self.target is not self.network and self.updates % period == 0:
            self.target.model.load_state_dict(self.network.model.state_dict())

    def _backward(self, *inputs: Tensor) -> list[Tensor]:
        """Add the gradient of a `Batch`'s loss to the weights' `grad`. Returns the numbers of an `UpdateResult`."""
        network, settings, batch = self.network, self._settings, Batch._make(inputs)
        batch = batch._replace(observations=network.as_input(batch.observations))
        model, supports = network.model, network.supports
        terms = loss.loss_terms(settings, network.closeness or None)
        terms += [extra_term(self._extra_loss)] if self._extra_loss else []
        try:  # no cache: in older torch, one that is filled under `no_grad` leaves weights without a gradient
            with torch.enable_grad(), torch.autocast("cuda", torch.bfloat16, self._bfloat16, cache_enabled=False):
                targets = self._targets(batch)
                unroll = unroll_model(in_training(model), targets, supports, settings.prefix_horizon)
                unroll = loss.for_predicted_movers(model, unroll) if network.has_two_players else unroll
                losses = {term.name: term.compute(model, unroll) for term in terms}
                total = torch.stack([term.weight * losses[term.name] for term in terms]).sum()
        finally:
            model.eval()
        total.backward()

        values, prefixes = targets.values, targets.prefixes
        clipped = (values.abs() > supports.value.limit).sum() + (prefixes.abs() > supports.reward.limit).sum()
        metrics = dict.fromkeys(METRICS, torch.zeros_like(total)) | {"total_loss": total, "clipped": clipped} | losses
        self._metric_names = tuple(metrics)
        priorities = (supports.value.decode(unroll.value_logits[0]) - values[0]).abs()
        return [torch.cat([torch.stack([value.float() for value in metrics.values()]), priorities]).detach()]

    @torch.no_grad()
    def _targets(self, batch: Batch) -> Targets:
        bootstrap = self._bootstrap(batch)
        targets = make_targets(batch, bootstrap, self._settings)
        if self._own_targets is None:
            return targets
        values = bootstrap.values * (1 - batch.is_terminal)
        return with_own_targets(self._own_targets, batch, values, targets, self.network.has_q)

    def _replay(self, inputs: list[Tensor]) -> Tensor:
        """`_backward`, for weights that have no gradient yet. A graph writes the gradients to tensors of its own."""
        weights = list(self.network.model.parameters())

        def with_gradients(*given: Tensor) -> list[Any]:
            return [*self._backward(*given), *(weight.grad for weight in weights)]

        numbers, *gradients = self.network.graphs.run((self, bool(self.network.closeness)), with_gradients, inputs)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return numbers

    def _program(self, inputs: Sequence[Any]) -> Program | None:
        """`_backward`, compiled for inputs like these."""
        if not (isinstance(self.optimiser, FlatOptimiser) and self.network.compiler):
            return None
        key = self.optimiser.identity, bool(self.network.closeness), *(tuple(x.shape) for x in inputs)
        return self.network.compiler.program(key, self._backward, lambda: [self._example(x) for x in inputs])

    def _example(self, like: Any) -> Tensor:
        """Zeros in the type that a program takes: float32, but for listed actions and stored images."""
        dtype = torch.as_tensor(like).dtype
        is_kept = (dtype == torch.int64 and like.ndim == 2) or (dtype == torch.uint8 and self.network.takes_bytes)
        return torch.zeros(like.shape, dtype=dtype if is_kept else torch.float32)

    def _blank_inputs(self) -> Batch:
        """A batch with the settings' sizes."""
        shape = self._settings.path_length + 1, self._settings.batch_size, self.network.stored_size
        return self._bootstrap.prepare(blank_batch(np.zeros(shape, np.uint8), self.network.actions))
