"""Searches stored positions again, to bring their targets up to date."""

import numpy as np

from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.algorithm.threads import search_threads
from lzero_ext.config.settings import Settings
from lzero_ext.model.network import Network
from lzero_ext.replay.records import Positions, Reanalysis
from lzero_ext.resumable import Resumable
from lzero_ext.search import Searcher


class Reanalyser(Resumable):
    saved = ("_rng",)

    def __init__(self, network: Network, settings: Settings) -> None:
        self._has_noise = settings.policy.reanalyze_noise
        self._searcher = Searcher(network, settings.policy, search_threads(settings.policy))
        self._rng = generator(settings.seed, Stream.REANALYSE)

    def search(self, positions: Positions, reward_scale: float) -> Reanalysis:
        slots, observations, legal = positions
        noise = self._searcher.draw_noise(self._rng, len(slots)) if self._has_noise else None
        result = self._searcher.search(observations, legal, noise)
        return Reanalysis(
            slots, result.policy, result.value * np.float32(reward_scale), result.value - result.network_value
        )
