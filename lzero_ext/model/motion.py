"""A head that says, from a latent, where its image has just changed.

Consistency alone is content with what is large and slow, such as a score on the screen, and loses a small ball.
"""

import math

import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings

_MOST_CELLS = 24  # along a side


class MotionHead(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._images, self._stack = settings.images or (), settings.frame_stack_num
        self._cells = [[math.ceil(side / _MOST_CELLS) for side in image.shape[1:3]] for image in self._images]
        count = sum(
            math.ceil(image.shape[1] / tall) * math.ceil(image.shape[2] / wide)
            for image, (tall, wide) in zip(self._images, self._cells, strict=True)
        )
        self.linear = nn.Linear(settings.latent_state_dim, count)
        nn.init.constant_(self.linear.bias, -4)  # most cells are still

    def forward(
        self, latents: torch.Tensor, stacks: torch.Tensor, mask: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """The loss for latents [K + 1, B, width], stored observations [K + 1, B, size], mask [K, B], weights [B]."""
        frames = stacks.unflatten(2, (self._stack, -1))
        sequence = frames[:, :, -1]
        if self._stack > 1:  # then the first latent has seen a change too
            sequence, mask = torch.cat([frames[:1, :, -2], sequence]), functional.pad(mask, (0, 0, 1, 0), value=1)
        logits = self.linear(latents[-len(mask) :]).float()
        per_cell = functional.binary_cross_entropy_with_logits(logits, self._changed_cells(sequence), reduction="none")
        return (per_cell.mean(2) * mask * weights).mean()

    def _changed_cells(self, sequence: torch.Tensor) -> torch.Tensor:
        """Frames [T + 1, B, bytes] to [T, B, cells]."""
        differences, start, found = (sequence[1:] ^ sequence[:-1]).flatten(0, 1), 0, []
        for image, cell in zip(self._images, self._cells, strict=True):
            part, start = differences[:, start : start + image.stored_bytes], start + image.stored_bytes
            pixels = part.float().view(len(part), *image.shape[:3], -1).sum((1, 4))
            found.append(functional.avg_pool2d(pixels, cell, ceil_mode=True).flatten(1))
        return torch.cat(found, 1).sign().unflatten(0, (-1, sequence.shape[1]))
