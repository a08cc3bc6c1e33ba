"""Clips the gradient and takes a step: in one sweep where the weights are flat, and otherwise with torch.optim."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network

ADAM_BETA2 = 0.999
GradientHook = Callable[[list[torch.Tensor]], None]  # changes them in place, before they are clipped


class OptimiserState(NamedTuple):
    """By parameter name, so that either optimiser takes the other's. SGD keeps its momentum in `first`."""

    steps: int
    first: dict[str, torch.Tensor]
    second: dict[str, torch.Tensor]


class FlatOptimiser:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        assert network.compiler
        self._compiler, self._weights, self.steps = network.compiler, network.compiler.weights, 0
        self._settings = settings
        self._work = torch.zeros(3, len(self._weights.flat), dtype=torch.float32)  # the gradient and the two moments
        self._gradients: list[torch.Tensor] = []
        warnings.filterwarnings("ignore", "grad and param do not obey")  # torch does not expect padded rows
        self._learns: list[bool] = []
        self.share_gradients: GradientHook | None = None

    def zero_grad(self) -> None:
        """Afterwards each weight's `grad` is a view of the flat gradient, which autograd and programs add to."""
        self._compiler.refresh()
        weights = self._weights.parameters.values()
        self._work.numpy()[0] = 0
        if not self._gradients or self._gradients[0].data_ptr() != self._work.data_ptr():  # `model.to` moves them too
            self._gradients = list(self._weights.views(self._work[0]).values())
        for weight, gradient in zip(weights, self._gradients, strict=True):
            if weight.grad is not gradient:
                weight.grad = gradient
        if (learns := [weight.requires_grad for weight in weights]) != self._learns:
            self._learns, self._parts = learns, self._learning_parts(learns)
            self.identity = object()  # new whenever a program that was traced before would be wrong

    def step(self, learning_rate: float) -> float:
        """Returns the gradient's norm before clipping. If that is not finite, the weights stay as they are."""
        if self.share_gradients:
            self.share_gradients([self._work[0]])
        self.steps += 1
        gradient = self._work.numpy()[0]
        if not math.isfinite(norm := math.sqrt(np.einsum("i,i", gradient, gradient))):  # `dot` varies with threads
            return norm
        settings, (weights, gradients, first, second) = self._settings, self._parts
        shrink = torch.tensor(max(1.0, (norm + 1e-6) / settings.grad_clip_value), dtype=torch.float32)
        options: dict[str, Any] = {"lr": float(learning_rate), "weight_decay": settings.weight_decay}
        options |= {"maximize": False, "grad_scale": shrink}
        # The kernels behind torch.optim's `fused=True`. That module itself takes seconds to import its compiler.
        if settings.optim_type == "SGD":
            options |= {"momentum": settings.momentum, "dampening": 0.0, "nesterov": False, "is_first_step": False}
            torch._fused_sgd_(weights, gradients, first if settings.momentum else [], **options)
        else:
            options |= {"beta1": settings.momentum, "beta2": ADAM_BETA2, "eps": settings.adam_epsilon}
            options |= {"amsgrad": False}
            adam = torch._fused_adamw_ if settings.optim_type == "AdamW" else torch._fused_adam_
            steps = [torch.tensor(self.steps, dtype=torch.float32)] * len(weights)
            adam(weights, gradients, first, second, [], steps, **options)
        if self.steps % 64 == 0:  # an idle unit's moments would decay into subnormal numbers, which slow some CPUs
            self._work[1:].masked_fill_(self._work[1:].abs() < 1e-30, 0)
        return norm

    def _learning_parts(self, learns: list[bool]) -> list[list[torch.Tensor]]:
        """Of the weights, the gradient and the moments: the whole of each, unless some weights are frozen."""
        spans = [(0, None)] if all(learns) else list(itertools.compress(self._weights.spans.values(), learns))
        return [[flat[slice(*span)] for span in spans] for flat in (self._weights.flat, *self._work)]

    def state(self) -> OptimiserState:
        second = {} if self._settings.optim_type == "SGD" else self._weights.views(self._work[2])
        return OptimiserState(self.steps, self._weights.views(self._work[1]), second)

    def load_state(self, state: OptimiserState) -> None:
        self.steps = state.steps
        for flat, saved in zip(self._work[1:], (state.first, state.second), strict=True):
            for name, view in self._weights.views(flat.zero_()).items():
                if name in saved:
                    view.copy_(saved[name])


class TorchOptimiser:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        self._parameters = dict(network.model.named_parameters())  # frozen ones too, which may be thawed later
        self._max_norm, self.steps = settings.grad_clip_value, 0
        options: dict[str, Any] = {"betas": (settings.momentum, ADAM_BETA2), "eps": settings.adam_epsilon}
        self._moments = ["exp_avg", "exp_avg_sq"]
        if settings.optim_type == "SGD":
            options, self._moments = {"momentum": settings.momentum}, ["momentum_buffer", "none"]
        options |= {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "foreach": True}
        self._optimiser = getattr(torch.optim, settings.optim_type)(self._parameters.values(), **options)
        self.share_gradients: GradientHook | None = None

    def zero_grad(self) -> None:
        self._optimiser.zero_grad()

    def step(self, learning_rate: float) -> torch.Tensor:
        if self.share_gradients:
            self.share_gradients([weight.grad for weight in self._parameters.values() if weight.grad is not None])
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._max_norm)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self.steps += 1
        return norm

    def state(self) -> OptimiserState:
        states = {name: self._optimiser.state.get(weight, {}) for name, weight in self._parameters.items()}
        moments = ({name: state[key] for name, state in states.items() if key in state} for key in self._moments)
        return OptimiserState(self.steps, *moments)

    def load_state(self, state: OptimiserState) -> None:
        self.steps = state.steps
        self._optimiser.state.clear()
        for name, weight in self._parameters.items():
            for moment, saved in zip(self._moments, (state.first, state.second), strict=True):
                if name in saved:
                    self._optimiser.state[weight][moment] = torch.empty_like(weight).copy_(saved[name])
                    self._optimiser.state[weight]["step"] = torch.tensor(float(state.steps))
