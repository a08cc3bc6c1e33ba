"""The loss, as a list of terms: EfficientZero's (arXiv 2111.00210, appendix A.2), and those that the settings add."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lzero_ext.algorithm.offline_loss import climb_near_logs, doubt_unlogged
from lzero_ext.algorithm.q_loss import best_choices, climb, q_error
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import actions_of
from lzero_ext.model.closeness import Closeness
from lzero_ext.model.modules import in_training
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.unroll import Targets, Unroll, per_step

_ASIDE = 0.01  # for a head that nothing else depends on: Adam still learns it, and the clipped norm hardly changes
_LOCATOR_WEIGHT, _LOCATOR_ROWS = 0.1, 8  # it has weights of its own, and learns quickly


class Term(NamedTuple):
    """The loss is the weighted sum of its terms. Each is also logged, under its name and without its weight."""

    name: str
    weight: float
    compute: Callable[[Any, Unroll], Tensor]  # from the model and its unroll to a scalar


def loss_terms(settings: PolicySettings, closeness: Closeness | None = None) -> list[Term]:
    """With `closeness`, those for an agent that has learnt from logs alone."""
    model, policy_loss = settings.model, partial(_policy_loss, settings, closeness)
    consistency_loss = partial(_consistency_loss, settings)
    has_latents = model.num_q_heads and (closeness is not None or not settings.judges_last_state_only)
    terms = [
        (True, Term("policy_loss", settings.policy_loss_weight, policy_loss)),
        (True, Term("value_loss", settings.value_loss_weight, _value_loss)),
        (True, Term("value_prefix_loss", settings.reward_loss_weight, _prefix_loss)),
        (settings.trains_consistency, Term("consistency_loss", settings.ssl_loss_weight, consistency_loss)),
        (model.num_q_heads, Term("q_loss", settings.q_loss_weight, partial(q_error, settings.widens_gaps))),
        (has_latents, Term("foresight_loss", settings.q_loss_weight, _foresight_loss)),
        (model.num_q_heads, Term("spread_loss", _ASIDE, partial(_spread_loss, settings.prefix_horizon))),
        (model.players == 2, Term("turn_loss", settings.value_loss_weight, _turn_loss)),
        (model.learns_rules, Term("rule_loss", settings.reward_loss_weight, _rule_loss)),
        (settings.trains_motion, Term("motion_loss", settings.motion_loss_weight, _motion_loss)),
        (model.locates_player, Term("locator_loss", _LOCATOR_WEIGHT, _locator_loss)),
    ]
    if closeness is not None and model.num_q_heads and not settings.climbs_q:
        terms.append((True, Term("unlogged_loss", settings.q_loss_weight, partial(doubt_unlogged, closeness))))
    return [term for is_on, term in terms if is_on]


@torch.no_grad()
def for_predicted_movers(model: Any, unroll: Unroll) -> Unroll:
    """A game's targets as they are for whoever the model takes to be moving, so that dice leave values unbiased."""
    batch, agrees = unroll.batch, [torch.ones_like(unroll.batch.weights)]
    for guess, true in zip(model.turn_sign(unroll.latents[1:]), batch.signs, strict=True):
        agrees.append(agrees[-1] * torch.where(guess > 0, true, -true))
    same = torch.stack(agrees)
    policies = batch.policies * same.relu()[..., None]
    return unroll._replace(
        batch=batch._replace(values=batch.values * same, prefixes=batch.prefixes * same[:-1], policies=policies)
    )


def _policy_loss(settings: PolicySettings, closeness: Closeness | None, model: Any, unroll: Unroll) -> Tensor:
    """The policy imitates its target. A continuous one with Q heads climbs Q instead, or with reanalysis as well."""
    batch, entropy_weight = unroll.batch, settings.policy_entropy_weight
    asks_q = (
        settings.judges_last_state_only
        and batch.latents is None
        and not (settings.imitates_search or settings.climbs_q)
    )
    policies = best_choices(model, unroll) if asks_q else batch.policies
    imitation = _mean(actions_of(settings.model).policy_loss(unroll.policy_logits, policies, entropy_weight), batch)
    if not settings.climbs_q:
        return imitation
    online = climb(model, unroll) + (imitation if settings.use_reanalyze else 0)
    if closeness is None:
        return online
    share = 1 - (1 - closeness.tensor[0]) ** 3  # a little of the free climb already outweighs the pull to the logs
    return online.lerp(climb_near_logs(model, unroll), share)


def _value_loss(model: Any, unroll: Unroll) -> Tensor:
    batch = unroll.batch
    errors = _cross_entropy(unroll.value_logits, unroll.supports.value.encode(batch.values))
    return _mean(errors * batch.value_mask, batch)


def _prefix_loss(model: Any, unroll: Unroll) -> Tensor:
    batch = unroll.batch
    errors = _cross_entropy(unroll.value_prefix_logits, unroll.supports.reward.encode(batch.prefixes))
    return _mean(errors * batch.value_mask[1:], batch)


def _consistency_loss(settings: PolicySettings, model: Any, unroll: Unroll) -> Tensor:
    """How far the predicted latents are from those of the true observations."""
    batch, predicted = unroll.batch, unroll.latents[1:]
    if settings.consistency_target == "change":
        predicted, true = _changes(model, unroll, settings)
    else:
        true = _encode(model, batch.observations[1:]) if batch.latents is None else batch.latents[1:]
    if settings.consistency_target == "latent":
        return _mean(((predicted - true).flatten(2).float() ** 2).mean(-1) * batch.consistency_mask, batch)
    return -_mean(_similarity(model, predicted, true) * batch.consistency_mask, batch)


def _foresight_loss(model: Any, unroll: Unroll) -> Tensor:
    batch = unroll.batch
    return _mean(model.q_heads.foresight_loss(unroll.latents, batch.latents) * batch.consistency_mask, batch)


def _spread_loss(horizon: int, model: Any, unroll: Unroll) -> Tensor:
    batch, heads = unroll.batch, model.q_heads
    with torch.no_grad():
        errors = per_step(unroll.value_prefixes - batch.prefixes, horizon), (unroll.values - batch.values)[1:]
        masked, latents = torch.stack(errors, -1) * batch.value_mask[1:, :, None], heads.read(unroll.latents[:-1])
    return _mean(heads.spread.loss(latents, batch.actions, masked) * batch.value_mask[1:], batch)


def _turn_loss(model: Any, unroll: Unroll) -> Tensor:
    batch = unroll.batch
    return _mean((model.turn_sign(unroll.latents[1:]) - batch.signs) ** 2 * batch.consistency_mask, batch)


def _rule_loss(model: Any, unroll: Unroll) -> Tensor:
    """About the next board, whether the game has ended, and which moves were legal. A finished game shows no board."""
    batch, before = unroll.batch, unroll.latents[:-1]
    boards = model.encoder.board(batch.observations[1:].flatten(0, 1))
    cells = _binary_cross_entropy(model.next_board(before.flatten(0, 1), batch.actions.flatten()), boards).sum(-1)
    ending = _binary_cross_entropy(model.end_head(unroll.latents[1:])[..., 0], batch.has_ended)
    legal = _binary_cross_entropy(model.legal_head(before), batch.legal).mean(-1)
    return _mean((cells.view_as(ending) * (1 - batch.has_ended) + ending + legal) * batch.consistency_mask, batch)


def _motion_loss(model: Any, unroll: Unroll) -> Tensor:
    batch = unroll.batch
    return model.encoder.motion(unroll.latents, batch.observations, batch.consistency_mask, batch.weights)


def _locator_loss(model: Any, unroll: Unroll) -> Tensor:
    batch, rows = unroll.batch, slice(_LOCATOR_ROWS)
    losses = model.encoder.locator_loss(batch.observations[1, rows], model.actions.as_vector(batch.actions[0, rows]))
    return (losses * batch.consistency_mask[0, rows]).mean()


def _mean(losses: Tensor, batch: Targets) -> Tensor:
    """[steps, B] to a scalar."""
    return (losses.sum(0) * batch.weights).mean() / len(batch.actions)


def _changes(model: Any, unroll: Unroll, settings: PolicySettings) -> tuple[Tensor, Tensor]:
    """The predicted and the true latents, less the first. What stays the same from step to step then earns nothing."""
    observations, first = unroll.batch.observations, unroll.latents[0].detach()
    model.eval()  # not augmented, which would swamp the changes
    is_first_true = isinstance(model, StateModel) and not settings.use_augmentation
    true = _encode(model, observations[1:]) - (first if is_first_true else _encode(model, observations[:1]))
    in_training(model)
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


def _binary_cross_entropy(logits: Tensor, flags: Tensor) -> Tensor:
    return functional.softplus(logits.float()) - flags * logits
