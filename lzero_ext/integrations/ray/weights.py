"""Weights on their way through the object store."""

from collections.abc import Callable, Mapping
from functools import lru_cache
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


def publisher(network: Network, reward_scale: RewardScale) -> Callable[[int], Any]:
    """From a version to its reference. Each is put into the store once, however many actors read it."""
    return lru_cache(1)(lambda version: ray.put(Weights.of(version, network.model.state_dict(), reward_scale.value)))
