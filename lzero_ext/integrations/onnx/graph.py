"""All that lies between an environment's observation and its action, as one torch module."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.images import byte_gain
from lzero_ext.model.actions import SAMPLE_LIMIT, Continuous
from lzero_ext.model.network import Network
from lzero_ext.search import Searcher
from lzero_ext.search.blending import BlendingSearcher

_MOST_LOOKED_AT = 64  # with more actions, only the Q heads judge them
_MOST_LINES = 400  # of play that a model which knows the rules follows to their end


class Controller(nn.Module):
    """Its inputs are the observation's parts in the codec's order, and then the mask of any discrete actions.

    It scores each action as the root of a search does after one visit to each.
    """

    def __init__(self, network: Network, searcher: Searcher, env: EnvDescription) -> None:
        super().__init__()
        self.model, self._network, self._settings, self._env = network.model, network, searcher.settings, env
        self._noise, self._discount = torch.from_numpy(searcher.candidate_noise()), float(network.discount())
        self._blends = isinstance(searcher, BlendingSearcher)

    def forward(self, *inputs: Tensor) -> Tensor:
        kind, settings = self._network.actions, self._settings
        output = self.model.initial_inference(self._encode(inputs))
        if isinstance(kind, Continuous):
            return self._into_box(self._from_samples(output))
        logits, legal = self._network.near_logs(output), inputs[-1]
        if kind.vector_size:  # each part takes its best choice
            ends = list(itertools.pairwise(kind.parts.tolist()))
            q = self.model.q_heads.table(output.latent_state)[1].mean(0) if self._network.has_q else logits * 0
            chosen = [self._choose(logits[:, a:b], q[:, a:b], legal[:, a:b]) for a, b in ends]
            return self._from_choices(torch.stack(chosen, 1))
        q = self._network.listed_q(output.latent_state) if self._network.has_q else logits * 0
        if kind.size <= _MOST_LOOKED_AT:
            depth = int(math.log(_MOST_LINES, max(kind.size, 2))) if settings.model.learns_rules else 1
            ahead = self._look_ahead(output, self._every_action(output), depth)
            q = q + (settings.search_weight if self._network.has_q else 1) * (ahead - q)
        number, parts = self._choose(logits, q, legal), list[Tensor]()
        for count in reversed(self._env.actions.choices):
            parts.insert(0, number % count)
            number = number // count
        return self._from_choices(torch.stack(parts, 1))

    def _encode(self, inputs: tuple[Tensor, ...]) -> Tensor:
        stack, rows = self._settings.model.frame_stack_num, []
        for part, given in zip(self._env.observations.parts, inputs, strict=False):
            space, values = part.space, given.reshape(given.shape[0], stack, -1)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
                starts = np.ravel(space.start).tolist()
                hot = [values[..., i : i + 1] == torch.arange(n) + starts[i] for i, n in enumerate(counts)]
                values = torch.cat([x.float() for x in hot], -1)
            elif part.image and part.image.as_bytes and space.dtype.kind == "f":
                values = (values * byte_gain(space, True)).round()
            rows.append(values.float())
        return self._network.shaped(torch.cat(rows, -1).flatten(1))

    def _every_action(self, output: Any) -> Tensor:
        return torch.arange(self._network.actions.size).expand(output.policy_logits.shape[0], -1)

    def _look_ahead(self, output: Any, actions: Tensor, depth: int = 1) -> Tensor:
        """[B, A] r + γ·v for actions [B, A, ...]. With more `depth`, v is that of the improved policy there."""
        count, supports = int(actions.shape[1]), self._network.supports

        def for_each(x: Tensor) -> Tensor:
            return torch.stack([x] * count, 1).flatten(0, 1)

        memory = tuple(for_each(state.transpose(0, 1)).transpose(0, 1) for state in output.reward_hidden_state)
        latent, flat = for_each(output.latent_state), actions.flatten(0, 1)
        step = self.model.recurrent_inference(latent, memory, flat)
        value = supports.value.decode(step.value)
        if depth > 1:
            q = self._look_ahead(step, self._every_action(step), depth - 1)
            value = (self._improved(step.policy_logits, q).softmax(1) * q).sum(1)
        value = self._network.refined(value, step) if self._blends else value
        value = value * self._network.sign(step.latent_state, value)
        ahead = supports.reward.decode(step.value_prefix) + self._discount * value
        if self._settings.climbs_q:
            learnt = self.model.q_heads(latent, flat, step.latent_state).mean(0)
            ahead = learnt + self._settings.search_weight * (ahead - learnt)
        return ahead.reshape(-1, count)

    def _choose(self, logits: Tensor, q: Tensor, legal: Tensor) -> Tensor:
        return self._improved(logits, q, (legal.float() - 1) * 1e9).argmax(1)

    def _improved(self, logits: Tensor, q: Tensor, barred: Tensor | float = 0.0) -> Tensor:
        """The improved policy's logits."""
        visits = self._settings.num_simulations / 2
        return logits / self._settings.prior_temperature + self._as_logits(q, visits, barred) + barred

    def _as_logits(self, q: Tensor, most_visits: float, barred: Tensor | float = 0.0) -> Tensor:
        """σ(Q)"""
        settings, low, high = self._settings, (q - barred).amin(1, keepdim=True), (q + barred).amax(1, keepdim=True)
        gain = (settings.gumbel_visit_offset + most_visits) * settings.gumbel_value_scale
        return gain * (q - low) / (high - low).clamp(min=settings.value_delta_max)

    def _from_samples(self, output: Any) -> Tensor:
        mean, std = Continuous.gaussian(output.policy_logits[:, None])
        unsquashed = (mean + std * self._noise).clamp(-SAMPLE_LIMIT, SAMPLE_LIMIT)
        if not self._noise.any():
            return unsquashed[:, 0].tanh()
        q = self._look_ahead(output, unsquashed.tanh())
        is_best = q.argmax(1, keepdim=True) == torch.arange(len(self._noise))
        weights = self._as_logits(q, 1).softmax(1) if self._blends else is_best.float()
        return (unsquashed * weights[..., None]).sum(1).tanh()

    def _from_choices(self, chosen: Tensor) -> Tensor:
        space: Any = self._env.action_space
        if isinstance(space, spaces.Box):
            return self._into_box(2 * chosen.float() / (self._env.actions.choices[0] - 1) - 1)
        return (chosen + torch.as_tensor(np.ravel(getattr(space, "start", 0))).long()).reshape(-1, *space.shape)

    def _into_box(self, unit: Tensor) -> Tensor:
        """As `ActionCodec` does."""
        space: Any = self._env.action_space
        low, high = (
            torch.as_tensor(bound.ravel().clip(-1e30, 1e30).astype(np.float32)) for bound in (space.low, space.high)
        )
        has_low, has_high = low > -1e30, high < 1e30
        values = low + (unit + 1) / 2 * (high - low)
        if not (has_low & has_high).all():
            grown = ((1 + unit) / (1 - unit)).sqrt()  # exp(arctanh)
            one_sided = torch.where(
                has_low, low + grown, torch.where(has_high, high - 1 / grown, (grown - 1 / grown) / 2)
            )
            values = torch.where(has_low & has_high, values, one_sided)
        values = torch.minimum(torch.maximum(values, low), high).reshape(-1, *space.shape)
        return values if space.dtype.kind == "f" else values.round().long()
