"""Weights on their way through the object store."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from lzero_ext.model.network import Network
from lzero_ext.model.reward_scale import RewardScale


class Weights(NamedTuple):
    version: int  # the updates behind them
    arrays: dict[str, np.ndarray]
    reward_scale: float

    @classmethod
    def of(cls, version: int, tensors: Mapping[str, torch.Tensor], reward_scale: float) -> "Weights":
        return cls(version, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, reward_scale)


class Publisher:
    """Puts each version of a network into the store once, however many actors read it."""

    def __init__(self, network: Network, reward_scale: RewardScale) -> None:
        self._network, self._reward_scale = network, reward_scale
        self._version = -1
        self._reference: Any = None

    def latest(self, version: int) -> Any:
        if version != self._version:
            weights = Weights.of(version, self._network.model.state_dict(), self._reward_scale.value)
            self._version, self._reference = version, ray.put(weights)
        return self._reference
