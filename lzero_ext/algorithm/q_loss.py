"""The terms of the loss that come with Q heads."""

from typing import Any

from torch import Tensor

from lzero_ext.model.modules import held_still
from lzero_ext.model.unroll import Unroll

_ENTROPY = -0.3  # what a continuous policy keeps, per dimension. Uniform actions have 0.69
_FIRST_LOG_PRICE, _PRICE_SPEED = -3.0, 3.0  # the second makes it learn faster than the other weights


def q_error(model: Any, unroll: Unroll) -> Tensor:
    """For the first step of each unroll, the only one whose latent is from a real observation."""
    latent, next_latent = unroll.latents[0], unroll.latents[1].detach()
    batch, values = unroll.batch, model.q_heads(latent, unroll.batch.actions[0], next_latent)
    targets = batch.first_q if batch.q_penalty is None else batch.first_q - batch.q_penalty
    return (model.q_heads.loss(values, targets) * batch.weights).mean()


def climb(model: Any, unroll: Unroll) -> Tensor:
    """Moves a continuous policy up Q, and prices its entropy so that it keeps enough (SAC, arXiv 1812.05905)."""
    latent, heads = unroll.latents[0].detach(), model.q_heads
    action, entropy = model.actions.sample(model.policy_at(unroll.batch.observations[0], latent))
    log_price = _FIRST_LOG_PRICE + _PRICE_SPEED * heads.entropy_price
    with held_still(model.parameters()):
        q = heads.agreed(heads(latent, action, model.next_latent(latent, action)))
    gain = q + log_price.detach().exp() * entropy * model.actions.size
    return 0.1 * log_price * (entropy.detach().mean() - _ENTROPY) - gain.mean()
