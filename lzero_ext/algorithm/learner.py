"""Turns a batch into an update: value targets, unroll, loss, gradient and the optimiser's step."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithm import loss
from lzero_ext.algorithm.extra_loss import ExtraLoss, check_extra_loss, extra_term
from lzero_ext.algorithm.optimisers import FlatOptimiser, TorchOptimiser
from lzero_ext.algorithm.q_targets import q_targets
from lzero_ext.algorithm.schedules import easing
from lzero_ext.algorithm.update_result import METRICS, UpdateResult
from lzero_ext.algorithm.weight_average import WeightAverage
from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.program import Program
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import Targets, unroll_model
from lzero_ext.replay.records import Batch, Path

_COLUMNS = "actions", "prefixes", "policies", "value_mask", "consistency_mask", "weights"  # as `_backward` takes them
_EARLY_WINDOW = 0.05  # a moving average looks back over no more than this share of the updates


class Learner:
    def __init__(self, network: Network, settings: PolicySettings, extra_loss: ExtraLoss | None = None) -> None:
        self.network, self._settings, self.updates = network, settings, 0
        self._extra_loss = check_extra_loss(extra_loss, network.model)
        self.target, self._average = network, None  # the network that bootstraps and reanalyses
        if settings.use_target_network and settings.target_update == "average":
            self._average = WeightAverage(network, settings)
            self.target = self._average.network
        elif settings.use_target_network:
            self.target = Network(copy.deepcopy(network.model), settings, network.device, network.closeness)
        is_flat = network.compiler and settings.fused_update
        self.optimiser = FlatOptimiser(network, settings) if is_flat else TorchOptimiser(network, settings)
        # The consistency loss and the value targets then need the same weights' view of the same costly images.
        compares_changes = settings.trains_consistency and settings.consistency_target == "change"
        self._encodes_once = is_flat and network.takes_bytes and compares_changes and self.target is network
        is_mixed = settings.mixed_precision and network.device.type == "cuda"
        self._bfloat16 = is_mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self._metric_names = METRICS

    @property
    def is_fused(self) -> bool:
        self.optimiser.zero_grad()
        return bool(self._program(self._blank_inputs()))

    @property
    def is_captured(self) -> bool:
        """As a CUDA graph. That would not run an extra loss's Python again."""
        is_wanted = self.network.device.type == "cuda" and self._settings.fused_update and not self._extra_loss
        return is_wanted and self.network.graphs.can_capture

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        """It never waits for a GPU."""
        self._renew_target()
        network, columns = self.network, [getattr(batch, name) for name in _COLUMNS]
        if network.has_q and batch.path:
            sources = [network.shaped(batch.path.observations), *batch.path[1:]]
        else:
            sources = [self._bootstrap_values(batch), batch.value_base, batch.bootstrap_weights]
            if batch.path and self._settings.model.learns_rules:
                sources += [batch.path.signs, batch.path.is_terminal[1:], batch.path.legal[:-1]]
        inputs = [network.shaped(batch.observations), *columns, *sources]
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

    def _bootstrap_values(self, batch: Batch) -> Tensor:
        """[B, W], but for those that `_targets` fills in."""
        if not self._encodes_once:
            return self.target.values(batch.bootstrap_observations, batch.bootstrap_rows)
        rows = batch.bootstrap_rows.copy()
        rows[:, : len(batch.observations)] = -1
        is_needed = rows >= 0
        observations = batch.bootstrap_observations[rows[is_needed]]
        rows[is_needed] = np.arange(len(observations))
        return self.target.values(observations, rows)

    def _renew_target(self) -> None:
        period = self._settings.target_update_freq
        if self._average:
            # Loaded weights know of failures that the buffer has yet to see, so the targets stay with them for a while.
            speed = easing(self.updates, self.optimiser.steps, self._settings) ** 3
            self._average.follow(speed / min(period, 1 + _EARLY_WINDOW * self.optimiser.steps))
        elif self.target is not self.network and self.updates % period == 0:
            self.target.model.load_state_dict(self.network.model.state_dict())

    def _backward(self, *inputs: Tensor) -> list[Tensor]:
        """Add the loss's gradient to the weights' `grad`. Returns the numbers of an `UpdateResult`."""
        model, supports, settings = self.network.model, self.network.supports, self._settings
        try:  # no cache: in older torch, one that is filled under `no_grad` leaves weights without a gradient
            with torch.enable_grad(), torch.autocast("cuda", torch.bfloat16, self._bfloat16, cache_enabled=False):
                targets = self._targets(*inputs)
                unroll = unroll_model(model.train(), targets, supports, settings.prefix_horizon)
                terms = loss.compute_loss(model, unroll, settings)
                if self.network.closeness and self.network.has_q:
                    terms |= loss.offline_terms(model, unroll, settings, self.network.closeness, terms["policy_loss"])
                terms |= extra_term(self._extra_loss, unroll)
                total = torch.stack([weight * value for weight, value in terms.values()]).sum()
        finally:
            model.eval()
        total.backward()

        values, prefixes = targets.values, targets.prefixes
        clipped = (values.abs() > supports.value.limit).sum() + (prefixes.abs() > supports.reward.limit).sum()
        metrics = dict.fromkeys(METRICS, torch.zeros_like(total)) | {"total_loss": total, "clipped": clipped}
        metrics |= {name: term.value for name, term in terms.items()}
        self._metric_names = tuple(metrics)
        priorities = (supports.value.decode(unroll.value_logits[0]) - values[0]).abs()
        return [torch.cat([torch.stack([value.float() for value in metrics.values()]), priorities]).detach()]

    def _replay(self, inputs: list[Tensor]) -> Tensor:
        """`_backward`, for weights that have no gradient yet. A graph writes the gradients to tensors of its own."""
        weights = list(self.network.model.parameters())

        def with_gradients(*given: Tensor) -> list[Any]:
            return [*self._backward(*given), *(weight.grad for weight in weights)]

        numbers, *gradients = self.network.graphs.run((self, bool(self.network.closeness)), with_gradients, inputs)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return numbers

    def _targets(self, observations: Tensor, *inputs: Tensor) -> Targets:
        """The values come from the Q heads along a `Path`, or else from the weights that the buffer worked out."""
        columns, sources = dict(zip(_COLUMNS, inputs, strict=False)), inputs[len(_COLUMNS) :]
        observations, steps = self.network.as_floats(observations), len(observations)
        if len(sources) != len(Path._fields):
            bootstrap_values, known, bootstrap_weights, *of_game = sources
            columns |= zip(("signs", "has_ended", "legal"), of_game, strict=False)
            if self._encodes_once:
                seen_values, _, latents, *_ = self.network.root(observations[1:].flatten(0, 1))
                columns["next_latents"] = latents.unflatten(0, (steps - 1, -1))
                first, later = bootstrap_values[:, :1], bootstrap_values[:, steps:]
                bootstrap_values = torch.cat([first, seen_values.view(steps - 1, -1).transpose(0, 1), later], 1)
            values = known + (bootstrap_weights * bootstrap_values).sum(-1)
            return Targets(observations, values=values, first_q=values[0], **columns)
        path = Path(self.network.as_floats(sources[0]), *sources[1:])
        found = q_targets(self.target, self.network.model, path, self._settings)
        if found.policies is not None and not self._settings.use_reanalyze:
            columns["policies"] = found.policies[:steps]
        latents, columns["signs"] = found.latents[:steps], path.signs[: steps - 1]
        return Targets(observations, values=found.values[:steps], first_q=found.first_q, latents=latents, **columns)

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

    def _blank_inputs(self) -> list[Any]:
        """Those of a batch with the settings' sizes."""
        network, settings, zeros = self.network, self._settings, torch.zeros
        rows, unroll, length = settings.batch_size, settings.unroll_length, settings.path_length

        def observations(steps: int) -> np.ndarray:
            return network.shaped(np.zeros((steps + 1, rows, network.stored_size), np.uint8))

        moves, states, window = (unroll, rows), (unroll + 1, rows), unroll + 1 + settings.td_steps
        shapes = moves, (*states, network.actions.policy_size), states, moves, (rows,)
        inputs = [observations(unroll), network.actions.blank(*moves), *map(zeros, shapes)]
        if not network.has_q:
            of_game = [zeros(moves), zeros(moves), zeros(*moves, network.actions.size)]
            inputs += [zeros(rows, window), zeros(states), zeros(*states, window)]
            return inputs + of_game if settings.model.learns_rules else inputs
        flags, legal = zeros(length + 1, rows), zeros(length + 1, rows, network.actions.size)
        return [
            *inputs,
            *Path(observations(length), legal, flags, flags, network.actions.blank(length, rows), flags[1:], flags[1:]),
        ]
