"""What the MLP and the convolutional network have in common."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.model.protocol import NetworkOutput


class LightZeroModel(nn.Module):
    representation_network: Any  # observations to a latent
    dynamics_network: Any  # a latent, an action [B, action_width(settings)] and a memory to the next two and a prefix
    prediction_network: Any  # a latent to policy and value logits
    freezes_norms = False

    def __init__(self, settings: ModelSettings, parts: Sequence[nn.Module], latent_size: int) -> None:
        super().__init__()
        self._settings = settings
        self.representation_network, self.dynamics_network, self.prediction_network = parts
        if settings.self_supervised_learning_loss:
            width = settings.projection_dim
            self.projection = dense([latent_size, *settings.projector_hidden_channels, width], "BN")[:-1]
            self.prediction_head = dense([width, *settings.predictor_hidden_channels, width], "BN")[:-2]

    def train(self, mode: bool = True) -> "LightZeroModel":
        super().train(mode)
        for part in (self.representation_network, self.dynamics_network, self.prediction_network):
            for layer in part.modules() if self.freezes_norms else ():
                if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                    layer.eval()
        return self

    def initial_inference(self, observation: torch.Tensor) -> NetworkOutput:
        latent = self._scaled(self.representation_network(observation))
        blank = latent.new_zeros(1, latent.shape[0], self._settings.lstm_hidden_size)
        policy, value = self.prediction_network(latent)
        return NetworkOutput(latent, policy, value, None, (blank, blank))

    def recurrent_inference(
        self, latent_state: torch.Tensor, reward_hidden_state: tuple[torch.Tensor, ...], action: torch.Tensor
    ) -> NetworkOutput:
        count = self._settings.action_space_size or 0
        is_one_hot = self._settings.discrete_action_encoding_type == "one_hot"
        encoded = functional.one_hot(action, count).float() if is_one_hot else action[:, None].float() / count
        latent, memory, prefix = self.dynamics_network(latent_state, encoded, reward_hidden_state)
        latent = self._scaled(latent)
        policy, value = self.prediction_network(latent)
        return NetworkOutput(latent, policy, value, prefix, memory)

    def project(self, latent_state: torch.Tensor, with_grad: bool = True) -> torch.Tensor:
        projection = self.projection(latent_state.flatten(1))
        return self.prediction_head(projection) if with_grad else projection.detach()

    def _scaled(self, latent: torch.Tensor) -> torch.Tensor:
        if not self._settings.state_norm:
            return latent
        flat = latent.flatten(1)
        low, high = flat.amin(1, keepdim=True), flat.amax(1, keepdim=True)
        return ((flat - low) / (high - low).clamp_min(1e-8)).reshape(latent.shape)


class FullPrecisionLSTM(nn.LSTM):
    """Autocast would run cuDNN's in float16, whatever type it was asked for, and small gradients would vanish."""

    def forward(self, inputs: torch.Tensor, memory: Any) -> Any:
        with torch.autocast("cuda", enabled=False):
            return super().forward(inputs.float(), (memory[0].float(), memory[1].float()))  # type: ignore[has-type]


def action_width(settings: ModelSettings) -> int:
    return (settings.action_space_size or 0) if settings.discrete_action_encoding_type == "one_hot" else 1


def dense(widths: Sequence[int], norm_type: str) -> Any:
    """A linear layer, a norm and a ReLU for each pair of widths. Callers slice off what they do not end with."""
    norm, layers = nn.BatchNorm1d if norm_type == "BN" else nn.LayerNorm, nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), norm(outputs), nn.ReLU()])
    return layers


def head(inputs: int, hidden: Sequence[int], outputs: int, norm_type: str) -> nn.Sequential:
    """It ends in a linear layer that starts at zero."""
    layers = dense([inputs, *hidden, outputs], norm_type)[:-2]
    for weight in layers[-1].parameters():
        nn.init.zeros_(weight)
    return layers
