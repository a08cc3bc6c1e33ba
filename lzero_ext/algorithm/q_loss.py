"""The terms of the loss that come with Q heads."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lzero_ext.model.actions import Mixed
from lzero_ext.model.modules import held_still
from lzero_ext.model.q_heads import best_of
from lzero_ext.model.unroll import Unroll

_ENTROPY = -0.3  # what a continuous policy keeps, per dimension. Uniform actions have 0.69
_RAREST = 0.02  # the odds of a choice that Q rules out, so that it is still tried
_FIRST_LOG_PRICE, _PRICE_SPEED = -3.0, 3.0  # the second makes it learn faster than the other weights


def q_error(widens_gaps: bool, model: Any, unroll: Unroll) -> Tensor:
    """For the first step of each unroll, the only one whose latent is from a real observation."""
    latent, next_latent = unroll.latents[0], unroll.latents[1].detach()
    batch, values = unroll.batch, model.q_heads(latent, unroll.batch.actions[0], next_latent)
    penalty = _latest_penalty(model, unroll) if widens_gaps and batch.q_penalty is None else batch.q_penalty
    targets = batch.first_q if penalty is None else batch.first_q - penalty
    return (model.q_heads.loss(values, targets) * batch.weights).mean()


@torch.no_grad()
def _latest_penalty(model: Any, unroll: Unroll) -> Tensor:
    """[B] advantage learning's, by the latest Q, where the target network has not encoded the first state."""
    batch, advantages = unroll.batch, model.q_heads.table(unroll.latents[0])[1].mean(0)
    best = best_of(model.actions, advantages + (batch.legal[0] - 1) * 1e9)
    return model.q_heads.penalty(((best - model.actions.as_vector(batch.actions[0])) * advantages).sum(-1))


@torch.no_grad()
def best_choices(model: Any, unroll: Unroll) -> Tensor:
    """[K + 1, B, P] policy targets from the latest Q. The last state has no mask here, and gets none."""
    batch, advantages = unroll.batch, model.q_heads.table(unroll.latents[:-1])[1].mean(0)
    best = best_of(model.actions, advantages + (batch.legal - 1) * 1e9) * batch.consistency_mask[..., None]
    return torch.cat([best, torch.zeros_like(best[:1])])


def climb(model: Any, unroll: Unroll) -> Tensor:
    """Moves a continuous policy up Q, and prices its entropy so that it keeps enough (SAC, arXiv 1812.05905)."""
    latent, heads = unroll.latents[0].detach(), model.q_heads
    outputs, legal = model.policy_at(unroll.batch.observations[0], latent), unroll.batch.legal[0]
    action, entropy = model.actions.sample(outputs, legal)
    log_price = _FIRST_LOG_PRICE + _PRICE_SPEED * heads.entropy_price
    price, q = log_price.detach().exp(), q_of(model, latent, action)
    gain = q + price * entropy * model.actions.amount_count
    if isinstance(model.actions, Mixed):
        other = _with_another_choice(model.actions, action.detach(), legal)
        gain = gain - _preference(
            model.actions, outputs, action.detach() - other, (q - q_of(model, latent, other)) / price
        )
    return 0.1 * log_price * (entropy.detach().mean() - _ENTROPY) - gain.mean()


def q_of(model: Any, latent: Tensor, action: Tensor) -> Tensor:
    """With a gradient for the action alone."""
    with held_still(model.parameters()):
        return model.q_heads.agreed(model.q_heads(latent, action, model.next_latent(latent, action)))


def _with_another_choice(kind: Mixed, action: Tensor, legal: Tensor) -> Tensor:
    """One of its parts, at random, gets another legal choice if it has one."""
    chosen, amounts = kind.split(action)
    scores = torch.randn_like(chosen) - 100 * chosen + 1000 * kind.split(legal)[0]
    return torch.cat(
        [kind.choices.highest(chosen + 2 * (scores == scores.amax(-1, keepdim=True)).float()), amounts], -1
    )


def _preference(kind: Mixed, outputs: Tensor, change: Tensor, lead: Tensor) -> Tensor:
    """[B] the loss that fits the odds between two choices to Q's `lead`, so that the policy becomes softmax(Q / price).

    A policy gradient would stop trying a choice that it has ruled out.
    """
    log_odds = (kind.split(outputs)[0] * kind.split(change)[0]).sum(-1)
    return functional.softplus(log_odds) - lead.detach().sigmoid().clamp(_RAREST, 1 - _RAREST) * log_odds
