"""Targets from the target network's Q heads, along real steps. No imagined step enters them, so chance averages out.

With v(s) the value of acting on Q at s, and c between 0 and 1 for how far the stored action agrees with that:

    Q's target   G_t = r_t + γ·((1 − λc)·v(s_{t+1}) + λc·G_{t+1})
    V's target   (1 − c)·v(s_t) + c·G_t
"""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import Continuous
from lzero_ext.model.network import Network
from lzero_ext.replay.records import Path

_NEAR = 0.5  # continuous actions agree by exp(−mean squared distance / this)
_SLIPS = 0.2


class QTargets(NamedTuple):
    first_q: Tensor  # [B] G_0
    values: Tensor  # [W + 1, B]
    policies: Tensor | None  # [W + 1, B, P] the best choices. A continuous policy climbs Q instead
    latents: Tensor  # [W + 1, B, width]


@torch.no_grad()
def q_targets(target: Network, latest: Any, path: Path, settings: PolicySettings) -> QTargets:
    """`latest` is the model that is being trained."""
    latents = target.model.initial_inference(path.observations.flatten(0, 1)).latent_state
    latents, policies, discount = latents.unflatten(0, path.is_step.shape), None, target.discount()
    latest.q_heads.note_prediction(latents[0], target.model.next_latent(latents[0], path.actions[0]), latents[1])
    if isinstance(target.actions, Continuous):
        best, agreement = _judge_continuous(target, latest, latents, path)
    else:
        best, agreement, policies = _judge_choices(target, latents, path, latest.q_heads.chance())
    best = best * (1 - path.is_terminal)
    agreement = path.is_step[:-1] * (agreement if settings.off_policy_correction else 1)
    onward, values = best[-1], [best[-1]]
    for t in reversed(range(len(path.rewards))):
        q = path.rewards[t] + discount * _for_mover(onward, path.signs[t], target)
        values.insert(0, best[t].lerp(q, agreement[t]))
        onward = best[t].lerp(q, settings.td_lambda * agreement[t]) if t < settings.td_steps else best[t]
    return QTargets(q, torch.stack(values), policies, latents)


def _for_mover(values: Tensor, signs: Tensor, target: Network) -> Tensor:
    """In a game, what the other player gains after the turn has passed is the mover's loss."""
    return values * signs if target.has_two_players else values


def _judge_choices(target: Network, latents: Tensor, path: Path, chance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """v [W + 1, B], c [W, B], and the best choices."""
    worth, advantages = target.model.q_heads.table(latents)
    parts, barred = list(itertools.pairwise(target.actions.parts.tolist())), (path.legal - 1) * 1e9
    if target.closeness:
        barred = barred - 1e4 * target.closeness.unlogged(target.model.policy_head(latents), target.actions)

    def best_of(scores: Tensor) -> Tensor:
        """One-hot in each part, with ties shared."""
        pieces = [(scores + barred)[..., start:stop] for start, stop in parts]
        marks = [(piece == piece.amax(-1, keepdim=True)).float() for piece in pieces]
        return torch.cat([mark / mark.sum(-1, keepdim=True) for mark in marks], -1)

    # Each head's choice is judged by the next head, since its own errors would all be on the hopeful side.
    judged = torch.stack([*advantages[1:], advantages[0]])
    best = (worth + (best_of(advantages) * judged).sum(-1)).mean(0)
    if not target.has_two_players:
        at_random = (worth + (best_of(0 * advantages[0]) * advantages).sum(-1)).mean(0)
        best = best.lerp(at_random, _slips(path))
    # No mask is stored for the last observation of an episode, so there the value head stands in. It ends the path.
    best = torch.where(path.is_step > 0, best, target.supports.value.decode(target.model.value_head(latents[-1])))
    stored = (worth[:, :-1] + (advantages[:, :-1] * target.actions.as_vector(path.actions)).sum(-1)).mean(0)
    # An action that seems worse by less than Q's own errors may well be the best, and does not cut the return.
    # Chance makes errors that are not Q's own, and makes a long return noisy.
    errors = (
        path.rewards
        + target.discount() * _for_mover(best[1:], path.signs, target) * (1 - path.is_terminal[1:])
        - stored
    ) * path.is_step[:-1]
    doubt = (1 - 0.8 * chance) * (errors * errors).mean().sqrt() + 1e-8
    agreement = (1 - 0.6 * chance) * ((best[:-1] - stored).relu() / -doubt).exp()
    policies = best_of(advantages.mean(0)) * path.is_step[..., None]
    if target.closeness:  # the policy then says what the logs did, and Q chooses among that
        logged = target.actions.as_vector(path.actions) * path.is_step[:-1, :, None]
        policies = torch.cat([policies[:-1].lerp(logged, target.closeness.tensor), policies[-1:] * 0])
    return best, agreement, policies


def _slips(path: Path) -> Tensor:
    """The share of random choices to allow for. It is 0 unless every step pays well, so that only survival counts.

    There, all actions that can be made up for would tie, and Q's errors would choose. Slips make a margin count.
    """
    highest = path.rewards.amax().relu()
    lowest = torch.where(path.is_step[:-1] > 0, path.rewards, highest).amin()
    return _SLIPS * lowest.relu() / (highest + 1e-8)


def _judge_continuous(target: Network, latest: Any, latents: Tensor, path: Path) -> tuple[Tensor, Tensor]:
    """v [W + 1, B] and c [W, B], for a sample of the latest policy."""
    heads = target.model.q_heads
    heads.caution.copy_(heads.caution.maximum(path.is_terminal.amax()))
    if target.closeness:
        heads.caution.copy_(heads.caution.maximum(target.closeness.tensor))
    actions, _ = latest.actions.sample(latest.policy_head(latents))
    best = heads.agreed(heads(latents, actions, target.model.next_latent(latents, actions)))
    return best, (((actions[:-1] - path.actions) ** 2).mean(-1) / -_NEAR).exp()
