"""Judges a batch's real steps with the target network: by its Q heads, or else by its value head and the search."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import Continuous
from lzero_ext.model.network import Network
from lzero_ext.model.q_heads import best_of
from lzero_ext.replay.records import Batch

_NEAR = 2.0  # continuous actions agree by exp(−mean squared distance / this)
# Under pure chance, errors are not Q's own and a long return is noisy. These shares of each are then taken off.
_DOUBT_CUT, _AGREEMENT_CUT = 0.8, 0.6


class Bootstrap(NamedTuple):
    values: Tensor  # [L + 1, B] of each state, for the agent as it now acts
    agreement: Tensor  # [L, B] from 0 to 1: how far the stored action is the one that it would now take
    policies: Tensor | None = None  # [L + 1, B, P] policy targets, in place of the search's
    latents: Tensor | None = None  # [L + 1, B, width] the target network's, if it has encoded the observations
    q_penalty: Tensor | None = None  # [B] what advantage learning takes off the first action's Q


class Bootstrapper:
    def __init__(self, target: Network, latest: Any, settings: PolicySettings) -> None:
        """`latest` is the model that is being trained."""
        self._target, self._latest, self._settings = target, latest, settings

    def prepare(self, batch: Batch) -> Batch:
        """Any work on the arrays that cannot be compiled with the update."""
        return batch

    def __call__(self, batch: Batch) -> Bootstrap:
        raise NotImplementedError


class ByValueHead(Bootstrapper):
    """The paper's. The stored action is compared with the latest search's policy."""

    def prepare(self, batch: Batch) -> Batch:
        """Values only those states that need it, which are few where the search's values stand in."""
        is_needed = (batch.is_step[:-1] > 0) & (batch.is_terminal[1:] == 0)
        if self._settings.use_root_value:
            is_needed &= batch.is_searched[1:] == 0
        rows = np.full(batch.is_step.shape, -1)
        rows[1:][is_needed] = np.arange(is_needed.sum())
        values = self._target.values(batch.observations[np.nonzero(rows >= 0)], rows)
        return batch._replace(observations=batch.observations[: self._settings.unroll_length + 1], head_values=values)

    def __call__(self, batch: Batch) -> Bootstrap:
        agreement = self._target.actions.agreement(batch.policies[:-1], batch.actions)
        return Bootstrap(batch.head_values, 1 - (1 - agreement) * batch.is_searched[:-1])


class _ByQHeads(Bootstrapper):
    def prepare(self, batch: Batch) -> Batch:
        """Past the unrolled states, a plain return reads only the one at its end."""
        unrolled = self._settings.unroll_length + 1
        if not self._settings.has_plain_returns or len(batch.observations) <= unrolled + 1:
            return batch
        return batch._replace(observations=batch.observations[[*range(unrolled), -1]])

    def _encode(self, batch: Batch) -> Tensor:
        model = self._target.model
        latents = model.initial_inference(batch.observations.flatten(0, 1)).latent_state
        latents = latents.unflatten(0, batch.observations.shape[:2])
        if (skipped := len(batch.is_step) - len(latents)) > 0:
            latents = torch.cat([latents, latents[-1].expand(skipped, *latents.shape[1:])])
        self._latest.q_heads.note_prediction(latents[0], model.next_latent(latents[0], batch.actions[0]), latents[1])
        return latents

    def _encode_last(self, batch: Batch) -> Tensor:
        return self._target.model.initial_inference(batch.observations[-1]).latent_state[None]


class ByBestChoice(_ByQHeads):
    """Double Q-learning: each head's best choice is valued by the next head, since its own errors would be hopeful."""

    def __call__(self, batch: Batch) -> Bootstrap:
        target, latents = self._target, self._encode(batch)
        worth, advantages = target.model.q_heads.table(latents)
        barred, taken = self._barred(batch, latents), target.actions.as_vector(batch.actions)
        best = self._best_values(batch, latents, worth, advantages, barred)
        chance = self._latest.q_heads.chance() * float(self._settings.adapt_to_chance)
        advantage = advantages.mean(0)
        greedy = best_of(target.actions, advantage + barred)
        self._latest.q_heads.renew_margin((1 - chance) * float(self._settings.widens_gaps))
        penalty = self._latest.q_heads.penalty(((greedy[:-1] - taken) * advantage[:-1]).sum(-1))
        stored = worth[:, :-1].mean(0) + (advantage[:-1] * taken).sum(-1) + penalty
        policies = greedy * batch.is_step[..., None]
        if target.closeness:  # the policy then says what the logs did, and Q chooses among that
            logged = taken * batch.is_step[:-1, :, None]
            policies = torch.cat([policies[:-1].lerp(logged, target.closeness.tensor), policies[-1:] * 0])
        agreement = self._agreement(batch, best, stored, chance)
        if self._settings.learns_from_imagined:  # a solved state needs no return
            best, agreement = best.lerp(batch.search_values, batch.is_solved), agreement * (1 - batch.is_solved[:-1])
            policies = policies.lerp(batch.policies, batch.is_solved[..., None])
        return Bootstrap(best, agreement, policies, latents, penalty[0])

    def _barred(self, batch: Batch, latents: Tensor) -> Tensor:
        """[L + 1, B, F] far below 0 for the actions that are illegal, or that logs say nothing about."""
        target, barred = self._target, (batch.legal - 1) * 1e9
        if not target.closeness:
            return barred
        cloned = target.model.policy_at(batch.observations, latents)
        return barred - 1e4 * target.closeness.unlogged(cloned, target.actions)

    def _best_values(self, batch: Batch, latents: Tensor, worth: Tensor, advantages: Tensor, barred: Tensor) -> Tensor:
        target, judged = self._target, torch.stack([*advantages[1:], advantages[0]])
        best = (worth + (best_of(target.actions, advantages + barred) * judged).sum(-1)).mean(0)
        # No mask is stored for the last observation of an episode, so there the value head stands in.
        last = target.supports.value.decode(target.model.value_at(batch.observations[-1], latents[-1]))
        return torch.where(batch.is_step > 0, best, last)

    def _agreement(self, batch: Batch, best: Tensor, stored: Tensor, chance: Tensor) -> Tensor:
        """An action that seems worse by less than Q's own errors may well be the best, and does not cut the return."""
        onward = self._settings.discount_factor * batch.signs * best[1:] * (1 - batch.is_terminal[1:])
        errors = (batch.rewards + onward - stored) * batch.is_step[:-1]
        doubt = (1 - _DOUBT_CUT * chance) * (errors * errors).mean().sqrt() + 1e-8
        return (1 - _AGREEMENT_CUT * chance) * ((best[:-1] - stored).relu() / -doubt).exp()


class ByLastState(ByBestChoice):
    """For plain returns. With no latents of the other states, the losses ask the latest Q for the best choices."""

    def __call__(self, batch: Batch) -> Bootstrap:
        if self._target.closeness:
            return super().__call__(batch)
        model, latents = self._target.model, self._encode_last(batch)
        end = batch._replace(legal=batch.legal[-1:], is_step=batch.is_step[-1:])
        worth, advantages = model.q_heads.table(latents)
        best = self._best_values(end, latents, worth, advantages, self._barred(end, latents))
        self._latest.q_heads.renew_margin(float(self._settings.widens_gaps))
        return _of_last_state(batch, best)


class BySampledAction(_ByQHeads):
    """For continuous actions: Q of a sample of the latest policy."""

    def __call__(self, batch: Batch) -> Bootstrap:
        target = self._target
        heads = target.model.q_heads
        if (rule := self._settings.q_head_reduction) == "auto":
            heads.caution.copy_(heads.caution.maximum(batch.is_terminal.amax()).maximum(target.closeness.tensor))
        else:
            heads.caution.copy_(torch.full_like(heads.caution, float(rule == "min")))
        if self._settings.judges_last_state_only and not target.closeness:
            _, values = self._judge(batch.observations[-1:], self._encode_last(batch), batch.legal[-1:])
            return _of_last_state(batch, values)
        actions, values = self._judge(batch.observations, latents := self._encode(batch), batch.legal)
        return Bootstrap(values, (((actions[:-1] - batch.actions) ** 2).mean(-1) / -_NEAR).exp(), latents=latents)

    def _judge(self, observations: Tensor, latents: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        """An action for each state, and its value."""
        model = self._target.model
        actions, _ = self._latest.actions.sample(self._latest.policy_at(observations, latents), legal)
        return actions, model.q_heads.agreed(model.q_heads(latents, actions, model.next_latent(latents, actions)))


def _of_last_state(batch: Batch, values: Tensor) -> Bootstrap:
    return Bootstrap(values.expand(batch.is_step.shape), torch.ones_like(batch.rewards))


def bootstrap_for(target: Network, latest: Any, settings: PolicySettings) -> Bootstrapper:
    by_choice = ByLastState if settings.judges_last_state_only else ByBestChoice
    by_q = BySampledAction if isinstance(target.actions, Continuous) else by_choice
    return (by_q if target.has_q else ByValueHead)(target, latest, settings)
