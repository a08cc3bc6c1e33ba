"""A running mean of the weights, which plays better and more steadily than the latest ones.

Its window grows with the updates (Shamir and Zhang, arXiv 1212.1824), so it neither lags early nor wavers late.
"""

import copy

import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network


class WeightAverage:
    def __init__(self, source: Network, settings: PolicySettings) -> None:
        self._source, self._share = source, settings.weight_averaging
        self.network = Network(copy.deepcopy(source.model), settings, source.device)
        self._pairs = list(zip(_weights(self.network), _weights(source), strict=True))
        self._is_stale = False  # whether the source's input statistics have moved on

    def update(self, updates: int) -> None:
        for mean, latest in self._pairs:
            mean.lerp_(latest, 1 / (1 + self._share * updates))
        self._is_stale = True

    def note_new_statistics(self) -> None:
        self._is_stale = True

    def current(self) -> Network:
        if self._is_stale:
            for ours, theirs in zip(self.network.model.buffers(), self._source.model.buffers(), strict=True):
                ours.copy_(theirs)
            self._is_stale = False
        return self.network


def _weights(network: Network) -> list[torch.Tensor]:
    if network.compiler:
        return [network.compiler.weights.flat]
    return [weight.detach() for weight in network.model.parameters()]
