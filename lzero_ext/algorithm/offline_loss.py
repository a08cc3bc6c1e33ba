"""The terms of the loss that keep the agent near its logs, where no experiment can correct a hopeful guess."""

from typing import Any

import torch
from torch import Tensor

from lzero_ext.algorithm.q_loss import q_of
from lzero_ext.model.actions import LEAST_VARIANCE, SAMPLE_LIMIT, Continuous
from lzero_ext.model.closeness import Closeness
from lzero_ext.model.unroll import Unroll

_REACH = 0.6  # how far a continuous policy moves up Q, in standard deviations of the logged actions around it
_DOUBT = 1.5  # a change in Q below this many of its usual errors counts as noise


def doubt_unlogged(closeness: Closeness, model: Any, unroll: Unroll) -> Tensor:
    """Pushes Q of the unlogged choices below that of the logged one, so that none tempts the agent later."""
    _, advantages = model.q_heads.table(unroll.latents[0])
    taken = model.actions.as_vector(unroll.batch.actions[0])
    logged = (advantages.detach() * taken).sum(-1, keepdim=True) / taken.sum(-1, keepdim=True)
    excess = (advantages - logged + model.q_heads.usual_error.sqrt()).relu()
    is_unlogged = closeness.unlogged(unroll.policy_logits[0].detach(), model.actions) * (1 - taken)
    return closeness.tensor[0] * (excess * is_unlogged).mean()


def climb_near_logs(model: Any, unroll: Unroll) -> Tensor:
    """As TD3+BC (arXiv 2106.06860), with a step that follows the logs' own noise. Logs without any are only cloned."""
    latent, heads, first = unroll.latents[0].detach(), model.q_heads, model.actions.first_amount
    amounts = Continuous(model.actions.amount_count)
    chosen, logged = unroll.batch.actions[0].split([first, amounts.size], -1)
    misses = ((amounts.mode(unroll.policy_logits[0][:, first:]) - logged) ** 2).mean()
    outputs = model.policy_at(unroll.batch.observations[0], latent)
    spread, mode = (misses.detach() + 1e-8).sqrt(), amounts.mode(outputs[:, first:])
    q, logged_q = (q_of(model, latent, torch.cat([chosen, x], -1)) for x in (mode, logged))
    # Where actions change Q by much less than its own errors, its slope is mostly noise, and the step is shorter.
    slope = (((q - logged_q).detach() ** 2).mean() + _DOUBT**2 * heads.usual_error[0] + 1e-12).sqrt() / spread
    gain = _REACH / amounts.size**0.5 * q.mean() / slope
    loss = misses / (2 * spread) - gain + _fit_noise(amounts, outputs[:, first:], logged)
    if not first:
        return loss
    # The logged choices are cloned, each the more the better it is than the policy's own (as in CRR, arXiv 2006.15134).
    lead = (logged_q - q_of(model, latent, model.actions.sample(outputs, unroll.batch.legal[0])[0])).detach()
    weights = (lead / (heads.usual_error[0] + 1e-12).sqrt()).sigmoid()
    return loss + (weights * model.actions.choices.policy_loss(outputs[:, :first], chosen, 0.0)).mean()


def _fit_noise(amounts: Continuous, outputs: Tensor, logged: Tensor) -> Tensor:
    """Trains the policy's standard deviation alone, which the targets and later exploration use."""
    mean, std = outputs.chunk(2, -1)
    unsquashed = (((1 + logged + 1e-6) / (1 - logged + 1e-6)).log() / 2).clamp(-SAMPLE_LIMIT, SAMPLE_LIMIT)
    target = torch.cat([unsquashed, torch.full_like(unsquashed, LEAST_VARIANCE)], -1)
    return 0.1 * amounts.policy_loss(torch.cat([mean.detach(), std], -1), target, 0.0).mean()
