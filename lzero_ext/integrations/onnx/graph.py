"""All that lies between an environment's observation and its action, as one torch module."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from lzero_ext.envs.description import EnvDescription
from lzero_ext.integrations.onnx.codecs import ActionWriter, ObservationReader, recalled
from lzero_ext.integrations.onnx.ports import masks_combinations
from lzero_ext.model.actions import SAMPLE_LIMIT, Continuous
from lzero_ext.model.network import Network
from lzero_ext.search import Searcher
from lzero_ext.search.blending import BlendingSearcher
from lzero_ext.search.world import LatentWorld, Root, State

_MOST_LOOKED_AT = 64  # with more actions, only the Q heads judge them
_MOST_LINES = 400  # of play that a model which knows the rules follows to their end
_LARGEST = 1e30  # so that sums and differences of scores stay finite


class Controller(nn.Module):
    """Its inputs are the observation's parts in the codec's order, then any memory, and the mask of any choices.

    It scores each action as the root of a search does after one visit to each.
    """

    def __init__(self, network: Network, searcher: Searcher, env: EnvDescription) -> None:
        super().__init__()
        self.model, self._network, self._settings = network.model, network, searcher.settings
        self._world = LatentWorld(network, searcher.world.values_by_q)
        self._noise, self._discount = torch.from_numpy(searcher.candidate_noise()), self._settings.discount_factor
        self._blends, self._explores = isinstance(searcher, BlendingSearcher), bool(self._noise.any())
        self._observations, self._actions, self._env = ObservationReader(env), ActionWriter(env.actions), env
        # A listed action is one part, with every combination as a choice.
        self._parts = [slice(*ends) for ends in itertools.pairwise(network.actions.parts.tolist())]
        self._first_amount, self._has_table = network.actions.first_amount, masks_combinations(env)
        self._noise = self._noise[:, self._first_amount :]
        if env.actions.is_listed or self._has_table:
            self._combinations = torch.from_numpy(
                np.indices(env.actions.choices).reshape(len(env.actions.choices), -1).T.copy()
            )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The file's outputs, and then [B, n] the model's predictions that the action follows from."""
        (frames, is_bad), codec, memory = self._observations(inputs), self._env.actions, self._env.history.memory
        if memory:
            frames, remember = recalled(memory, frames, state := inputs[len(self._env.observations.parts)])
            is_bad = is_bad | (state - state).isnan().any(1)  # as infinities are too
        root = self._world.root(frames.flatten(1))
        policy = root.logits.float()
        predicted, taken = [policy], list[Tensor]()
        chosen, units = torch.zeros_like(policy[:, :0], dtype=torch.int64), policy[:, :0]
        if self._parts:
            predicted.append(q := torch.zeros_like(policy) if codec.amounts else self._q_of_choices(root))
            chosen, has_none = self._choices(_finite(policy), _finite(q), inputs[-1])
            is_bad = is_bad | has_none
            taken = [(chosen[:, i, None] == torch.arange(x.stop - x.start)).float() for i, x in enumerate(self._parts)]
        if codec.amounts:
            predicted.append(q := self._q_of_samples(root, taken))
            units = self._blend(_finite(policy[:, self._first_amount :]), _finite(q))
        is_bad = is_bad | torch.cat(predicted, 1).isnan().any(1)  # a huge input can overflow inside the model
        states = [remember(chosen[:, 0] if codec.is_listed else torch.cat([*taken, units], 1))] if memory else []
        actions = self._actions(self._combinations.index_select(0, chosen[:, 0]) if codec.is_listed else chosen, units)
        return *actions, is_bad, *states, torch.cat(predicted, 1)

    def _choices(self, policy: Tensor, q: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """[B, parts], and [B] whether the mask allows nothing. With combinations, as `Legality.nearest` finds them."""
        counts, masks = self._env.actions.choices, [mask[:, part] for part in self._parts]
        if self._has_table:
            tables = (
                mask.float().reshape(-1, math.prod(counts[:i]), n, math.prod(counts[i + 1 :]))
                for i, n in enumerate(counts)
            )
            masks = [table.amax(3).amax(1) > (0 if self._env.mask_kind == "combinations" else -1) for table in tables]
        pairs = zip(self._parts, masks, strict=True)
        chosen = torch.stack([self._choose(policy[:, part], q[:, part], legal) for part, legal in pairs], 1)
        if not self._has_table:
            return chosen, torch.stack([~legal.any(1) for legal in masks], 1).any(1)
        distances = ((self._combinations - chosen[:, None]).float() ** 2).sum(2)
        return self._combinations.index_select(0, torch.where(mask, distances, _LARGEST).argmin(1)), ~mask.any(1)

    def _q_of_choices(self, root: Root) -> Tensor:
        has_q, settings, kind = self._network.has_q, self._settings, self._network.actions
        q = torch.zeros_like(root.logits)
        if kind.vector_size:  # each part takes its best choice
            return self.model.q_heads.table(root.state[0])[1].mean(0) if has_q else q
        q = root.listed_q if has_q else q
        if kind.size > _MOST_LOOKED_AT:
            return q
        depth = int(math.log(_MOST_LINES, max(kind.size, 2))) if settings.model.learns_rules else 1
        ahead = self._look_ahead(root.state, self._every_action(root.state), depth)
        return q + (settings.search_weight if has_q else 1) * (ahead - q)

    def _q_of_samples(self, root: Root, chosen: list[Tensor]) -> Tensor:
        """Of the amounts, beside the one-hots of any choices."""
        if not self._explores:
            return torch.zeros_like(root.logits[:, :1])
        samples = self._samples(root.logits[:, self._first_amount :]).tanh()
        choices = [torch.stack([one_hot] * len(self._noise), 1) for one_hot in chosen]
        return self._look_ahead(root.state, torch.cat([*choices, samples], 2))

    def _every_action(self, state: State) -> Tensor:
        return torch.arange(self._network.actions.size).expand(state[0].shape[0], -1)

    def _look_ahead(self, state: State, actions: Tensor, depth: int = 1) -> Tensor:
        """[B, A] r + γ·v for actions [B, A, ...]. With more `depth`, v is that of the improved policy there."""
        count = int(actions.shape[1])
        step = self._world.step(tuple(torch.stack([x] * count, 1).flatten(0, 1) for x in state), actions.flatten(0, 1))
        value = step.value
        if depth > 1:
            q = self._look_ahead(step.state, self._every_action(step.state), depth - 1)
            value = (self._improved(step.logits, q).softmax(1) * q).sum(1)
        ahead = step.prefix + self._discount * step.sign * value
        if self._settings.climbs_q:
            ahead = step.learnt_q + self._settings.search_weight * (ahead - step.learnt_q)
        return ahead.reshape(-1, count)

    def _choose(self, logits: Tensor, q: Tensor, legal: Tensor) -> Tensor:
        """[B] A legal choice's score is finite, so no barred one ties with it."""
        lowest_legal = torch.where(legal, q, _LARGEST).amin(1, keepdim=True)
        scores = _finite(self._improved(logits, torch.where(legal, q, lowest_legal)))
        return torch.where(legal, scores, -2 * _LARGEST).argmax(1)

    def _improved(self, logits: Tensor, q: Tensor) -> Tensor:
        """The improved policy's logits."""
        return logits / self._settings.prior_temperature + self._as_logits(q, self._settings.num_simulations / 2)

    def _as_logits(self, q: Tensor, most_visits: float) -> Tensor:
        """σ(Q)"""
        settings, low, high = self._settings, q.amin(1, keepdim=True), q.amax(1, keepdim=True)
        gain = (settings.gumbel_visit_offset + most_visits) * settings.gumbel_value_scale
        return gain * ((q - low) / (high - low).clamp(min=settings.value_delta_max))

    def _samples(self, policy: Tensor) -> Tensor:
        """[B, candidates, F] before tanh."""
        mean, std = Continuous.gaussian(policy[:, None])
        return (mean + std * self._noise).clamp(-SAMPLE_LIMIT, SAMPLE_LIMIT)

    def _blend(self, policy: Tensor, q: Tensor) -> Tensor:
        """[B, F] between −1 and 1."""
        samples = self._samples(policy)
        if not self._explores:
            return samples[:, 0].tanh()
        is_best = q.argmax(1, keepdim=True) == torch.arange(len(self._noise))
        weights = self._as_logits(q, 1).softmax(1) if self._blends else is_best.float()
        return (samples * weights[..., None]).sum(1).tanh()


def _finite(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), 0.0, x).clamp(-_LARGEST, _LARGEST)
