"""For board games: a model that learns the rules exactly, so that the search can look far ahead.

Its dynamics predict the next board, cell by cell. Rounded, that is a real position again, which is encoded afresh, so
errors do not add up with depth. A latent is a board's features followed by the board itself.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.precision import plain_torch
from lzero_ext.fast.tracing import in_torch
from lzero_ext.model.image_inputs import ImageInputs, stacked_shape
from lzero_ext.model.layers import MLP
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.towers import ConvBlock

_RULE_CHANNELS = 16


class BoardModel(StateModel):
    @plain_torch()
    def __init__(self, settings: ModelSettings) -> None:
        assert settings.images
        cells, actions = settings.images[0].size, settings.action_space_size or 0
        width = settings.latent_state_dim + cells
        flat = {"latent_state_dim": width, "images": (), "normalize_observations": False, "reward_from_action": False}
        super().__init__(cells, actions, settings.model_copy(update=flat), use_value_prefix=False)
        self.settings, self._cells, self.action_embedding = settings, cells, nn.Identity()
        self.encoder = BoardEncoder(settings)
        self.dynamics: Any = _Rules(stacked_shape(settings.images[0], settings), actions)
        self.end_head, self.legal_head = MLP(width, [32], 1, True), MLP(width, [32], actions, True)

    def advance(self, latent: Tensor, embedded_action: Tensor) -> Tensor:
        return self.encoder.of_board((self.next_board(latent, embedded_action) > 0).float())

    def next_board(self, latent: Tensor, action: Tensor) -> Tensor:
        """[B, cells] logits."""
        return self.dynamics(latent[:, -self._cells :].detach(), action)

    def boards_in(self, latent: Tensor) -> Tensor:
        """[B, cells] in the order of the observation's own axes."""
        assert self.settings.images
        before, rows, columns, after = self.settings.images[0].shape
        return latent[:, -self._cells :].view(-1, rows, columns, before, after).permute(0, 3, 1, 2, 4).flatten(1)

    def barred(self, latent: Tensor) -> Tensor:
        """[B, A] 1 for the moves that seem illegal."""
        return (self.legal_head(latent) < 0).float()

    def goes_on(self, latent: Tensor) -> Tensor:
        """[B] the chance that the step to a predicted latent has not ended the game."""
        return (-self.end_head(latent)[:, 0].float()).sigmoid()


class BoardEncoder(nn.Module):
    has_only_grids = True

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        assert settings.images
        self._image, channels, width = settings.images[0], settings.num_channels, settings.latent_state_dim
        self._shape = planes, rows, columns = stacked_shape(self._image, settings)
        self.inputs = ImageInputs(settings.model_copy(update={"normalize_observations": False}))
        blocks = (ConvBlock(channels) for _ in range(settings.num_encoder_blocks))
        self.tower = nn.Sequential(nn.Conv2d(planes, channels, 3, padding=1), nn.ReLU(), *blocks)
        self.by_cell, self.anywhere = nn.Linear(channels * rows * columns, width), nn.Linear(channels, width, False)
        self.norm = nn.LayerNorm(width)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor) -> Tensor:
        return self.of_board(self.board(observations))

    def board(self, observations: Tensor) -> Tensor:
        """Stored ones [B, size] to zeros and ones [B, cells], with the planes last."""
        if not observations.is_floating_point():
            observations = in_torch(self.inputs.as_numbers, observations, shape=(len(observations), self.inputs.size))
        return (observations.detach().view(-1, *self._image.shape).permute(0, 2, 3, 1, 4).flatten(1) > 0).float()

    def of_board(self, board: Tensor) -> Tensor:
        maps = self.tower(_as_planes(board, self._shape)).permute(0, 2, 3, 1).flatten(1, 2)
        # The sum lets a pattern, such as a winning line, count wherever it is.
        features = self.by_cell(maps.flatten(1)) + self.anywhere(maps.sum(1) * maps.shape[1] ** -0.5)
        return torch.cat([self.norm(features).relu(), board], 1)


class _Rules(nn.Module):
    def __init__(self, shape: tuple[int, int, int], actions: int) -> None:
        super().__init__()
        self._shape = planes, rows, columns = shape
        self.before = nn.Conv2d(planes, _RULE_CHANNELS, 3, padding=1)
        self.move = nn.Embedding(actions, rows * columns * _RULE_CHANNELS)
        self.after = nn.Conv2d(_RULE_CHANNELS, _RULE_CHANNELS, 3, padding=1)
        self.cell = nn.Linear(_RULE_CHANNELS, planes)
        nn.init.zeros_(self.move.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, board: Tensor, action: Tensor) -> Tensor:
        move = self.move(action).view(-1, *self._shape[1:], _RULE_CHANNELS).permute(0, 3, 1, 2)
        hidden = (self.before(_as_planes(board, self._shape)) + 4 * move).relu()
        return 4 * self.cell((hidden + self.after(hidden)).relu().permute(0, 2, 3, 1)).flatten(1)


def _as_planes(board: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """[B, planes, H, W] of ±1, which a convolution can tell from the zeros beyond the edge."""
    return (2 * board - 1).view(-1, *shape[1:], shape[0]).permute(0, 3, 1, 2)
