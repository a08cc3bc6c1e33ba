"""EfficientZero's loss (arXiv 2111.00210, appendix A.2), with the Q heads' terms. The compiled update is its trace."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lzero_ext.algorithm.offline_loss import climb_near_logs, doubt_unlogged
from lzero_ext.algorithm.q_loss import climb, q_error
from lzero_ext.algorithm.rule_loss import rule_errors
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import actions_of
from lzero_ext.model.closeness import Closeness
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.unroll import Unroll


class Term(NamedTuple):
    weight: float
    value: Tensor  # a scalar


def compute_loss(model: Any, unroll: Unroll, settings: PolicySettings) -> dict[str, Term]:
    """The loss is the weighted sum of these terms. Each is also logged, under its name and without its weight."""
    batch, (values, prefixes) = unroll.batch, unroll.supports

    def average(per_step: Tensor) -> Tensor:
        """[steps, B] to a scalar."""
        return (per_step.sum(0) * batch.weights).mean() / len(batch.actions)

    turn: dict[str, Term] = {}
    if settings.model.players == 2:
        signs = model.turn_sign(unroll.latents[1:])
        turn["turn_loss"] = Term(
            settings.value_loss_weight, average((signs - batch.signs) ** 2 * batch.consistency_mask)
        )
        batch = _for_predicted_movers(batch, signs.detach())
    policy_loss = actions_of(settings.model).policy_loss
    policy = average(policy_loss(unroll.policy_logits, batch.policies, settings.policy_entropy_weight))
    if settings.climbs_q:
        policy = climb(model, unroll) + (policy if settings.use_reanalyze else 0)
    value = _cross_entropy(unroll.value_logits, values.encode(batch.values)) * batch.value_mask
    prefix = _cross_entropy(unroll.value_prefix_logits, prefixes.encode(batch.prefixes)) * batch.value_mask[1:]
    terms = turn | {
        "policy_loss": Term(settings.policy_loss_weight, policy),
        "value_loss": Term(settings.value_loss_weight, average(value)),
        "value_prefix_loss": Term(settings.reward_loss_weight, average(prefix)),
    }
    if settings.model.num_q_heads:
        terms["q_loss"] = Term(settings.q_loss_weight, q_error(model, unroll, batch.first_q))
    if batch.latents is not None:
        foresight = model.q_heads.foresight_loss(unroll.latents, batch.latents) * batch.consistency_mask
        terms["foresight_loss"] = Term(settings.q_loss_weight, average(foresight))
    if settings.model.learns_rules:
        terms["rule_loss"] = Term(settings.reward_loss_weight, average(rule_errors(model, unroll)))
    if settings.trains_consistency:
        consistency = _inconsistency(model, unroll, settings) * batch.consistency_mask
        terms["consistency_loss"] = Term(settings.ssl_loss_weight, average(consistency))
    if settings.trains_motion:
        inputs = unroll.latents, batch.observations, batch.consistency_mask, batch.weights
        terms["motion_loss"] = Term(settings.motion_loss_weight, model.encoder.motion(*inputs))
    return terms


def _for_predicted_movers(batch: Any, predicted: Tensor) -> Any:
    """The targets as they are for whoever the model takes to be moving, so that dice leave its values unbiased."""
    agrees = [torch.ones_like(predicted[0])]
    for guess, true in zip(predicted, batch.signs, strict=True):
        agrees.append(agrees[-1] * torch.where(guess > 0, true, -true))
    same = torch.stack(agrees)
    policies = batch.policies * same.relu()[..., None]
    return batch._replace(values=batch.values * same, prefixes=batch.prefixes * same[:-1], policies=policies)


def offline_terms(
    model: Any, unroll: Unroll, settings: PolicySettings, closeness: Closeness, policy: Term
) -> dict[str, Term]:
    """What is added or replaced for a model with Q heads, as far as it has learnt from logs alone."""
    if settings.climbs_q:
        share = 1 - (1 - closeness.tensor[0]) ** 3  # a little of the free climb already outweighs the pull to the logs
        return {"policy_loss": Term(policy.weight, policy.value.lerp(climb_near_logs(model, unroll), share))}
    return {
        "unlogged_loss": Term(settings.q_loss_weight, closeness.tensor[0] * doubt_unlogged(model, unroll, closeness))
    }


def _inconsistency(model: Any, unroll: Unroll, settings: PolicySettings) -> Tensor:
    """[K, B] between the predicted latents and those of the true observations."""
    batch, predicted = unroll.batch, unroll.latents[1:]
    if settings.consistency_target == "change":
        return -_similarity(model, *_changes(model, unroll, settings))
    true = _encode(model, batch.observations[1:]) if batch.latents is None else batch.latents[1:]
    if settings.consistency_target == "state":
        return -_similarity(model, predicted, true)
    return ((predicted - true).flatten(2).float() ** 2).mean(-1)


def _changes(model: Any, unroll: Unroll, settings: PolicySettings) -> tuple[Tensor, Tensor]:
    """The predicted and the true latents, less the first. What stays the same from step to step then earns nothing."""
    observations, first, was_training = unroll.batch.observations, unroll.latents[0].detach(), model.training
    model.eval()  # not augmented, which would swamp the changes
    is_first_true = isinstance(model, StateModel) and not settings.use_augmentation
    later = _encode(model, observations[1:]) if unroll.batch.next_latents is None else unroll.batch.next_latents
    true = later - (first if is_first_true else _encode(model, observations[:1]))
    model.train(was_training)
    return unroll.latents[1:] - first, true


@torch.no_grad()
def _encode(model: Any, observations: Tensor) -> Tensor:
    return model.initial_inference(observations.flatten(0, 1)).latent_state.unflatten(0, observations.shape[:2])


def _similarity(model: Any, predicted: Tensor, true: Tensor) -> Tensor:
    """[K, B] cos(predictor(projector(predicted)), stopgrad(projector(true)))"""
    with torch.no_grad():
        y = model.project(true.flatten(0, 1), with_grad=False).float()
    x = model.project(predicted.flatten(0, 1), with_grad=True).float()
    lengths = ((x * x).sum(-1) + 1e-16).sqrt() * ((y * y).sum(-1) + 1e-16).sqrt()
    return ((x * y).sum(-1) / lengths).view(predicted.shape[:2])


def _cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return -(probabilities * logits.float().log_softmax(-1)).sum(-1)
