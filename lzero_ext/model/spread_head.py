"""Learns how far the model's own predictions are off, through chance or ignorance. Only `imagine` reads it.

The reward's and the value's distributions cannot say that: most errors are smaller than one of their bins.
"""

import torch
from torch import Tensor, nn

from lzero_ext.model.actions import Listed
from lzero_ext.model.layers import MLP

_WIDTH, _FOLLOWING_RATE, _MOST_LOG_RATIO = 32, 0.02, 8.0


class SpreadHead(nn.Module):
    """For a step: the squared error of its reward, and of the value after it, as log ratios to their running means."""

    usual: Tensor  # [2] the roots of those means; 0 until it is trained

    def __init__(self, width: int, actions: Listed) -> None:
        super().__init__()
        self._actions, self.mlp = actions, MLP(width + actions.size, [_WIDTH], 2, start_at_zero=True)
        self.register_buffer("usual", torch.zeros(2))

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        """[..., 2] standard deviations, or NaN if it is untrained."""
        return self.usual.where(self.usual > 0, torch.nan) * (self._log_ratios(latent, action) / 2).exp()

    def loss(self, latent: Tensor, action: Tensor, errors: Tensor) -> Tensor:
        """[K, B] from errors [K, B, 2]. Poisson's likelihood is highest at the squares' mean, whatever their law."""
        squares, log_ratios = errors.detach() ** 2, self._log_ratios(latent, action)
        means = (self.usual**2).lerp(squares.mean((0, 1)) + 1e-12, _FOLLOWING_RATE)
        self.usual.copy_(means.sqrt())
        return (log_ratios.exp() - squares / means * log_ratios).sum(-1)

    def _log_ratios(self, latent: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([latent.detach(), self._actions.as_vector(action)], -1)
        return self.mlp(inputs).float().clamp(max=_MOST_LOG_RATIO)
