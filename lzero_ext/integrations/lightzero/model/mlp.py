"""LightZero's network for vector observations."""

from typing import Any

import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.integrations.lightzero.model.shared import FullPrecisionLSTM, LightZeroModel, action_width, dense, head
from lzero_ext.model.image_inputs import frame_size

SIM_NORM_GROUP = 8


class MlpModel(LightZeroModel):
    def __init__(self, settings: ModelSettings) -> None:
        parts = [part(settings) for part in (_Representation, _Dynamics, _Prediction)]
        super().__init__(settings, parts, settings.latent_state_dim)


class _Representation(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._sim_norm, width = settings.sim_norm, settings.latent_state_dim
        inputs = settings.frame_stack_num * frame_size(settings)
        self.fc_representation = head(inputs, [width], width, settings.norm_type)
        if settings.sim_norm:
            self.fc_representation[2] = nn.GELU("tanh")

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        latent = self.fc_representation(observation.flatten(1))
        return latent.reshape(latent.shape[0], -1, SIM_NORM_GROUP).softmax(2).flatten(1) if self._sim_norm else latent


class _Dynamics(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, memory, norm = settings.latent_state_dim, settings.lstm_hidden_size, settings.norm_type
        self._is_residual = settings.res_connection_in_dynamics
        transition = dense([width + action_width(settings), width, width], norm)
        if self._is_residual:
            self.fc_dynamics_1, self.fc_dynamics_2 = transition, dense([width] * 3, norm)
        else:
            self.fc_dynamics = transition
        self.lstm = FullPrecisionLSTM(width, memory)
        self.fc_reward_head = head(memory, settings.reward_head_hidden_channels, settings.reward_support_size, norm)

    def forward(self, latent: torch.Tensor, action: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any, Any]:
        joined = torch.cat([latent, action], 1)
        latent = latent + self.fc_dynamics_1(joined) if self._is_residual else self.fc_dynamics(joined)
        summary, memory = self.lstm((self.fc_dynamics_2(latent) if self._is_residual else latent)[None], memory)
        return latent, memory, self.fc_reward_head(summary[0])


class _Prediction(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, norm = settings.latent_state_dim, settings.norm_type
        self.fc_prediction_common = dense([width] * 3, norm)
        self.fc_value_head = head(width, settings.value_head_hidden_channels, settings.value_support_size, norm)
        self.fc_policy_head = head(width, settings.policy_head_hidden_channels, settings.action_space_size or 0, norm)

    def forward(self, latent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.fc_prediction_common(latent)
        return self.fc_policy_head(features), self.fc_value_head(features)
