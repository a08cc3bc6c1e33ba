"""The head that keeps an image's latent on what moves."""

import math
from functools import reduce

import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.tracing import in_torch

_MOTION_CELLS = 24  # at most, along a side


class MotionHead(nn.Module):
    """Says, from a latent, where its image has just changed.

    Consistency alone is content with what is large and slow, such as a score on the screen, and loses a small ball.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._images, self._stack = settings.images or (), settings.frame_stack_num
        self._cells = [[math.ceil(side / _MOTION_CELLS) for side in image.shape[1:3]] for image in self._images]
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
        if self._stack > 1:  # then the first latent has seen a change too
            mask = torch.cat([torch.ones_like(mask[:1]), mask])
        logits = self.linear(latents[-len(mask) :]).float()
        changed = in_torch(self._changed_cells, stacks, shape=logits.shape).detach()
        per_cell = functional.softplus(logits) - logits * changed  # the binary cross-entropy
        return (per_cell.mean(2) * mask * weights).mean()

    def _changed_cells(self, stacks: torch.Tensor) -> torch.Tensor:
        """[T, B, cells] for each pair of neighbouring frames."""
        frames = stacks.unflatten(2, (self._stack, -1))
        sequence = torch.cat([frames[:1, :, -2], frames[:, :, -1]]) if self._stack > 1 else frames[:, :, -1]
        differences, start, found = (sequence[1:] ^ sequence[:-1]).flatten(0, 1), 0, []
        for image, (tall, wide) in zip(self._images, self._cells, strict=True):
            part, start = differences[:, start : start + image.stored_bytes], start + image.stored_bytes
            planes = part.view(len(part), *image.shape[:3], -1)
            pixels = _any_of(_any_of(planes, 4), 1)  # [T · B, H, W]
            pixels = functional.pad(pixels, (0, -image.shape[2] % wide, 0, -image.shape[1] % tall))
            rows = _any_of(pixels.unflatten(1, (-1, tall)), 2)
            found.append(_any_of(rows.unflatten(2, (-1, wide)), 3).flatten(1))
        return torch.cat(found, 1).float().sign().unflatten(0, (-1, sequence.shape[1]))


def _any_of(differences: torch.Tensor, axis: int) -> torch.Tensor:
    """Along a short axis, this is many times faster than torch's reductions."""
    return reduce(torch.bitwise_or, differences.unbind(axis))
