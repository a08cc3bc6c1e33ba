"""EfficientZero's loss in plain torch. This is the definition; `fused_loss.py` is tested against it."""

from typing import Any, NamedTuple, cast

import torch
from torch.nn import functional

from lzero_ext.algorithm.update_result import DYNAMICS_GRADIENT_SCALE
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import actions_of
from lzero_ext.model.protocol import Model
from lzero_ext.model.support import Supports


class Targets(NamedTuple):
    """A batch on the device, with its value targets complete."""

    observations: torch.Tensor  # [K + 1, B, ...]
    actions: torch.Tensor  # [K, B] or [K, B, F]
    prefixes: torch.Tensor  # [K, B]
    policies: torch.Tensor  # [K + 1, B, P]
    values: torch.Tensor  # [K + 1, B]
    value_mask: torch.Tensor  # [K + 1, B]
    consistency_mask: torch.Tensor  # [K, B]
    weights: torch.Tensor  # [B]


class Loss(NamedTuple):
    total: torch.Tensor
    parts: torch.Tensor  # [4] policy, value, value prefix, consistency; detached, and without their weights
    motion: torch.Tensor  # likewise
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
    actions = actions_of(settings.model)
    policy = actions.policy_loss(stacked("policy_logits"), targets.policies, settings.policy_entropy_weight)
    value = _cross_entropy(stacked("value"), values.encode(targets.values)) * targets.value_mask
    prefix = _cross_entropy(stacked("value_prefix", 1), prefixes.encode(targets.prefixes)) * targets.value_mask[1:]
    consistency = torch.zeros_like(prefix)
    if settings.trains_consistency:
        pair = _states if settings.consistency_target == "state" else _changes
        consistency = -_similarity(model, *pair(model, stacked("latent_state"), targets.observations))
        consistency = consistency * targets.consistency_mask

    parts = [average(term) for term in (policy, value, prefix, consistency)]
    total = torch.stack([part * weight for part, weight in zip(parts, loss_weights(settings), strict=True)]).sum()
    motion = torch.zeros_like(total)
    if settings.trains_motion:
        head = cast(Any, model).encoder.motion
        motion = head(stacked("latent_state"), targets.observations, targets.consistency_mask, targets.weights)
    priorities = (values.decode(outputs[0].value.detach()) - targets.values[0]).abs()
    return Loss(total + settings.motion_loss_weight * motion, torch.stack(parts).detach(), motion.detach(), priorities)


def loss_weights(settings: PolicySettings) -> tuple[float, float, float, float]:
    return (
        settings.policy_loss_weight,
        settings.value_loss_weight,
        settings.reward_loss_weight,
        settings.ssl_loss_weight,
    )


def _states(model: Model, unrolled: torch.Tensor, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From K + 1 steps, the K predicted and the K true latents."""
    return unrolled[1:], _encode(model, observations[1:])


def _changes(model: Any, unrolled: torch.Tensor, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The same, less the first latent. What stays the same from step to step then earns nothing."""
    was_training = model.training
    true = _encode(model.eval(), observations)  # not augmented, which would swamp the changes
    model.train(was_training)
    return unrolled[1:] - unrolled[0].detach(), true[1:] - true[0]


@torch.no_grad()
def _encode(model: Model, observations: torch.Tensor) -> torch.Tensor:
    return model.initial_inference(observations.flatten(0, 1)).latent_state.unflatten(0, observations.shape[:2])


def _similarity(model: Model, predicted: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
    """[K, B] cos(predictor(projector(predicted)), stopgrad(projector(true)))"""
    with torch.no_grad():
        target = model.project(true.flatten(0, 1), with_grad=False)
    prediction = model.project(predicted.flatten(0, 1), with_grad=True)
    return functional.cosine_similarity(prediction.float(), target.float(), dim=-1).view(predicted.shape[:2])


def _cross_entropy(logits: torch.Tensor, probabilities: torch.Tensor) -> torch.Tensor:
    return -(probabilities * logits.float().log_softmax(-1)).sum(-1)


def _scale_gradient(x: torch.Tensor, scale: float) -> torch.Tensor:
    return x * scale + x.detach() * (1 - scale)
