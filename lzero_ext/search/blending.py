"""Acts with continuous actions and Q heads: the mean of the candidates, weighted by the improved policy.

The best of a few samples is mostly noise, in every direction but the one in which Q rises. In a weighted mean of
mirrored pairs that noise cancels, and where Q prefers none of them, what is left is the policy's mode.
"""

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.search.searcher import Searcher
from lzero_ext.search.steps import SearchResult
from lzero_ext.search.world import LatentWorld

_SOFTER = 0.6  # than the improved policy of training, so that one candidate's error does not decide


def searcher_for_acting(network: Network, settings: PolicySettings, threads: int) -> Searcher:
    acting = settings.for_acting
    blends = acting.climbs_q and acting.num_simulations > 1
    return (BlendingSearcher if blends else Searcher)(LatentWorld(network, values_by_q=blends), acting, threads)


class BlendingSearcher(Searcher):
    def __init__(self, world: LatentWorld, settings: PolicySettings, threads: int = 1) -> None:
        pairs = min(settings.num_sampled_actions, settings.num_simulations // 2)  # so that each is visited
        changes = {"num_sampled_actions": 2 * pairs, "wide_sample_share": 0, "blind_sample_share": 0}
        changes["num_inner_sampled_actions"] = min(settings.num_inner_sampled_actions, 2 * pairs)
        softer = {"gumbel_value_scale": _SOFTER * settings.gumbel_value_scale}
        super().__init__(world, settings.model_copy(update=changes | softer), threads)
        draws = mirrored_draws(pairs, self._actions.amount_count)
        firsts = self._actions.first_amount  # any choices are the policy's likeliest
        draws = np.pad(draws, ((0, 0), (firsts, 0))).ravel()
        self._no_noise[0, self._slots : self._slots + len(draws)] = draws

    def _outside_choice(self, result: SearchResult) -> np.ndarray:
        return self._as_actions(result).action[0]

    def _as_actions(self, result: SearchResult) -> SearchResult:
        chosen, amounts = np.split(result.candidates, [self._actions.first_amount], -1)
        unsquashed = (result.policy[..., None] * np.arctanh(amounts)).sum(1)
        is_sound = np.isfinite(unsquashed)  # an action stays valid even where the network has diverged
        blend = np.concatenate([chosen[:, 0], np.tanh(np.where(is_sound, unsquashed, 0))], 1)
        return super()._as_actions(result)._replace(action=blend)


def mirrored_draws(pairs: int, size: int) -> np.ndarray:
    """[2 · pairs, size] with a mean square of 1. They are made orthogonal, so that no direction is favoured."""
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(pairs, size)), full_matrices=False)
    half = left @ right * max(pairs, size) ** 0.5
    return np.concatenate([half, -half])
