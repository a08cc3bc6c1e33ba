"""EfficientZero's loss in plain torch. This is the definition; `fused_loss.py` is tested against it."""

from typing import NamedTuple

import torch
from torch.nn import functional

from lzero_ext.config.settings import PolicySettings
from lzero_ext.learn.records import DYNAMICS_GRADIENT_SCALE
from lzero_ext.model.protocol import Model
from lzero_ext.model.support import Supports


class Targets(NamedTuple):
    """A batch on the device, with its value targets complete."""

    observations: torch.Tensor  # [K + 1, B, ...]
    actions: torch.Tensor  # [K, B]
    prefixes: torch.Tensor  # [K, B]
    policies: torch.Tensor  # [K + 1, B, A]
    values: torch.Tensor  # [K + 1, B]
    value_mask: torch.Tensor  # [K + 1, B]
    consistency_mask: torch.Tensor  # [K, B]
    weights: torch.Tensor  # [B]


class Loss(NamedTuple):
    total: torch.Tensor
    parts: torch.Tensor  # [4] policy, value, value prefix, consistency; detached, and without their weights
    priorities: torch.Tensor  # [B]


def compute_loss(model: Model, supports: Supports, targets: Targets, settings: PolicySettings) -> Loss:
    unroll = len(targets.actions)
    outputs = [model.initial_inference(targets.observations[0])]
    blank = tuple(torch.zeros_like(state) for state in outputs[0].reward_hidden_state)
    for k, action in enumerate(targets.actions):
        latent = _scale_gradient(outputs[-1].latent_state, DYNAMICS_GRADIENT_SCALE)
        memory = blank if k % settings.prefix_horizon == 0 else outputs[-1].reward_hidden_state
        outputs.append(model.recurrent_inference(latent, memory, action))

    def stacked(field: str, start: int = 0) -> torch.Tensor:
        return torch.stack([getattr(output, field) for output in outputs[start:]])

    def average(per_step: torch.Tensor) -> torch.Tensor:
        return (per_step.sum(0) * targets.weights).mean() / unroll

    values, prefixes = supports
    policy = _cross_entropy(stacked("policy_logits"), targets.policies)
    value = _cross_entropy(stacked("value"), values.encode(targets.values)) * targets.value_mask
    prefix = _cross_entropy(stacked("value_prefix", 1), prefixes.encode(targets.prefixes)) * targets.value_mask[1:]
    consistency = torch.zeros_like(prefix)
    if settings.trains_consistency:
        consistency = -_similarity(model, stacked("latent_state", 1), targets.observations[1:])
        consistency = consistency * targets.consistency_mask

    parts = [average(term) for term in (policy, value, prefix, consistency)]
    total = torch.stack([part * weight for part, weight in zip(parts, loss_weights(settings), strict=True)]).sum()
    priorities = (values.decode(outputs[0].value.detach()) - targets.values[0]).abs()
    return Loss(total, torch.stack(parts).detach(), priorities)


def loss_weights(settings: PolicySettings) -> tuple[float, float, float, float]:
    return (
        settings.policy_loss_weight,
        settings.value_loss_weight,
        settings.reward_loss_weight,
        settings.ssl_loss_weight,
    )


def _similarity(model: Model, latents: torch.Tensor, observations: torch.Tensor) -> torch.Tensor:
    """[K, B] cos(predictor(projector(unrolled latent)), stopgrad(projector(encoder(true observation))))"""
    with torch.no_grad():
        target = model.project(model.initial_inference(observations.flatten(0, 1)).latent_state, with_grad=False)
    predicted = model.project(latents.flatten(0, 1), with_grad=True)
    return functional.cosine_similarity(predicted.float(), target.float(), dim=-1).view(latents.shape[:2])


def _cross_entropy(logits: torch.Tensor, probabilities: torch.Tensor) -> torch.Tensor:
    return -(probabilities * logits.float().log_softmax(-1)).sum(-1)


def _scale_gradient(x: torch.Tensor, scale: float) -> torch.Tensor:
    return x * scale + x.detach() * (1 - scale)
