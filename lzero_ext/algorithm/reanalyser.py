"""Searches stored positions again, to bring their targets up to date."""

import numpy as np

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.randomness import Stream, generator
from lzero_ext.replay.records import Positions, Reanalysis
from lzero_ext.resumable import Resumable
from lzero_ext.search import LatentWorld, Searcher


class Reanalyser(Resumable):
    saved = ("_rng",)

    def __init__(self, policy: EfficientZero, seed: int) -> None:
        self._has_noise, self._scale = policy.settings.reanalyze_noise, policy.reward_scale
        self._searcher = Searcher(LatentWorld(policy.learner.target), policy.settings, policy.search_threads)
        self._rng, self._lock = generator(seed, Stream.REANALYSE), policy.lock

    def search(self, positions: Positions) -> Reanalysis:
        slots, observations, legal = positions
        noise = self._searcher.draw_noise(self._rng, len(slots)) if self._has_noise else None
        with self._lock:  # without a target network, it shares its programs with `act`
            result = self._searcher.search(observations, legal, noise)
        values = result.value * np.float32(self._scale.value)
        return Reanalysis(slots, result.policy, values, result.value - result.network_value)
