"""All that lies between an environment's observation and its action, as one torch module."""

import itertools
import math

import torch
from torch import Tensor, nn

from lzero_ext.envs.description import EnvDescription
from lzero_ext.integrations.onnx.codecs import ActionWriter, ObservationReader
from lzero_ext.model.actions import SAMPLE_LIMIT, Continuous
from lzero_ext.model.network import Network
from lzero_ext.search import Searcher
from lzero_ext.search.blending import BlendingSearcher
from lzero_ext.search.world import LatentWorld, Root, State

_MOST_LOOKED_AT = 64  # with more actions, only the Q heads judge them
_MOST_LINES = 400  # of play that a model which knows the rules follows to their end
_LARGEST = 1e30  # so that sums and differences of scores stay finite


class Controller(nn.Module):
    """Its inputs are the observation's parts in the codec's order, and then the mask of any discrete actions.

    It scores each action as the root of a search does after one visit to each.
    """

    def __init__(self, network: Network, searcher: Searcher, env: EnvDescription) -> None:
        super().__init__()
        self.model, self._network, self._settings = network.model, network, searcher.settings
        self._world = LatentWorld(network, searcher.world.values_by_q)
        self._noise, self._discount = torch.from_numpy(searcher.candidate_noise()), self._settings.discount_factor
        self._blends, self._explores = isinstance(searcher, BlendingSearcher), bool(self._noise.any())
        self._observations, self._actions = (
            ObservationReader(env, self._settings.model.frame_stack_num),
            ActionWriter(env),
        )
        # A listed action is one part, with every combination as a choice.
        counts = () if env.actions.is_continuous else env.actions.sampled_counts or (env.actions.count,)
        self._parts = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actions, [B] whether the input was bad, and [B, n] the model's predictions that they follow from."""
        observations, is_bad = self._observations(inputs)
        root = self._world.root(observations)
        policy, q = root.logits.float(), self._q_of_choices(root) if self._parts else self._q_of_samples(root)
        is_bad = is_bad | torch.cat([policy, q], 1).isnan().any(1)  # a huge input can overflow inside the model
        policy, q = _finite(policy), _finite(q)
        if self._parts:
            legal = inputs[-1]
            chosen = [self._choose(policy[:, part], q[:, part], legal[:, part]) for part in self._parts]
            is_bad = is_bad | torch.stack([~legal[:, part].any(1) for part in self._parts], 1).any(1)
            action = self._actions.from_choices(torch.stack(chosen, 1))
        else:
            action = self._actions.from_unit(self._blend(policy, q))
        return action, is_bad, torch.cat([policy, q], 1)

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

    def _q_of_samples(self, root: Root) -> Tensor:
        if not self._explores:
            return torch.zeros_like(root.logits[:, :1])
        return self._look_ahead(root.state, self._samples(root.logits).tanh())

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
