"""The update for any torch model on any device. It never waits for the device."""

import torch

from lzero_ext.algorithm.loss import Targets, compute_loss
from lzero_ext.algorithm.update_result import ADAM_BETA2, ADAM_EPSILON, GradientHook, OptimiserState, UpdateResult
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.replay import Batch


class AutogradUpdate:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        self._network, self._settings, self.steps = network, settings, 0
        self._parameters = {name: weight for name, weight in network.model.named_parameters() if weight.requires_grad}
        self.share_gradients: GradientHook | None = None
        self._limits = network.supports.value.limit, network.supports.reward.limit
        on_cuda = network.device.type == "cuda"
        self._bfloat16 = settings.mixed_precision and on_cuda and torch.cuda.is_bf16_supported()
        common = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "foreach": True}
        adam = {"betas": (settings.momentum, ADAM_BETA2), "eps": ADAM_EPSILON}
        is_sgd = settings.optim_type == "SGD"
        self._moments = ("momentum_buffer",) if is_sgd else ("exp_avg", "exp_avg_sq")
        self._optimiser = getattr(torch.optim, settings.optim_type)(
            self._parameters.values(), **common, **({"momentum": settings.momentum} if is_sgd else adam)
        )

    def __call__(self, batch: Batch, bootstrap_values: torch.Tensor, learning_rate: float) -> UpdateResult:
        model, targets = self._network.model, self.targets(batch, bootstrap_values)
        model.train()
        try:
            with torch.autocast("cuda", torch.bfloat16, enabled=self._bfloat16):
                loss = compute_loss(model, self._network.supports, targets, self._settings)
        finally:
            model.eval()
        self._optimiser.zero_grad()
        loss.total.backward()
        if self.share_gradients:
            self.share_gradients([weight.grad for weight in self._parameters.values() if weight.grad is not None])
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.grad_clip_value)
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.step()
        self.steps += 1
        clipped = (targets.values.abs() > self._limits[0]).sum() + (targets.prefixes.abs() > self._limits[1]).sum()
        return UpdateResult(
            torch.cat(
                [loss.total.detach()[None], loss.parts, norm[None], clipped[None], loss.motion[None], loss.priorities]
            )
        )

    def targets(self, batch: Batch, bootstrap_values: torch.Tensor) -> Targets:
        move = self._network.to_device
        window = torch.nn.functional.pad(bootstrap_values, (0, 1))[move(batch.bootstrap_rows)]  # [B, W]; row −1 is 0
        return Targets(
            observations=self._network.as_input(batch.observations),
            actions=move(batch.actions),
            prefixes=move(batch.prefixes),
            policies=move(batch.policies),
            values=move(batch.value_base) + (move(batch.bootstrap_weights) * window).sum(-1),
            value_mask=move(batch.value_mask),
            consistency_mask=move(batch.consistency_mask),
            weights=move(batch.weights),
        )

    def state(self) -> OptimiserState:
        states = {name: self._optimiser.state.get(weight, {}) for name, weight in self._parameters.items()}
        first, *second = (
            {name: state[moment] for name, state in states.items() if moment in state} for moment in self._moments
        )
        return OptimiserState(self.steps, first, second[0] if second else {})

    def load_state(self, state: OptimiserState) -> None:
        self.steps = state.steps
        self._optimiser.state.clear()
        for name, weight in self._parameters.items():
            if name in state.first:
                entry = self._optimiser.state[weight]
                entry["step"] = torch.tensor(float(state.steps))
                for moment, saved in zip(self._moments, (state.first, state.second), strict=False):
                    entry[moment] = torch.empty_like(weight).copy_(saved[name])
