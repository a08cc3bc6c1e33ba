"""Turns batches into updates, and keeps the target network."""

import copy

import torch

from lzero_ext.algorithm.autograd_update import AutogradUpdate
from lzero_ext.algorithm.fused_update import FusedUpdate
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.network import Network
from lzero_ext.replay import Batch


class Learner:
    def __init__(self, network: Network, settings: PolicySettings) -> None:
        self.network, self._settings, self.updates = network, settings, 0
        # The network that bootstraps and reanalyses.
        self.target = network
        if settings.use_target_network:
            self.target = Network(copy.deepcopy(network.model), settings, network.device)
        self.is_fused = bool(
            settings.fused_update
            and network.packed
            and network.packed.holds_encoder
            and all(weight.requires_grad for weight in network.model.parameters())
        )
        self.optimiser = FusedUpdate(network, settings) if self.is_fused else AutogradUpdate(network, settings)

    def update(self, batch: Batch, learning_rate: float) -> UpdateResult:
        if self.target is not self.network and self.updates % self._settings.target_update_freq == 0:
            self.target.model.load_state_dict(self.network.model.state_dict())
        bootstrap_values = self.target.values(batch.bootstrap_observations)
        with torch.enable_grad():
            result = self.optimiser(batch, bootstrap_values, learning_rate)
        self.updates += 1
        return result
