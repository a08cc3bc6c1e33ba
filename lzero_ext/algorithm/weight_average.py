"""A running mean of the weights, which plays better and more steadily than the latest ones.

Its window grows with the updates (Shamir and Zhang, arXiv 1212.1824), so it neither lags early nor wavers late.
"""

import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.modules import copy_of
from lzero_ext.model.network import Network


class WeightAverage:
    def __init__(self, source: Network, settings: PolicySettings) -> None:
        shared = source.model.buffers()  # the input statistics are not averaged
        self.network = Network(copy_of(source.model, shared), settings, source.device, source.closeness)
        self._means, self._latest = _weights(self.network), _weights(source)
        self._share = settings.weight_averaging

    def update(self, updates: int) -> None:
        self.follow(1 / (1 + self._share * updates))

    def follow(self, rate: float) -> None:
        torch._foreach_lerp_(self._means, self._latest, rate)


def _weights(network: Network) -> list[torch.Tensor]:
    if network.compiler:
        return [network.compiler.weights.flat]
    return [weight.detach() for weight in network.model.parameters()]
