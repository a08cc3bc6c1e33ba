"""Views of a grid that are centred on its lone things, of which the player is usually one.

A rock just above the player then looks the same wherever the two are, and is learnt once.
"""

import numpy as np
import torch
from torch import Tensor, nn

from lzero_ext.config.settings import Image
from lzero_ext.model.normaliser import CLIP

WIDTH = 64  # of what it finds
_VIEWS, _REACH = 3, 3  # the latter in cells to each side
_SURVEYED_FRAMES, _LONE_SHARE = 500, 0.9
_NO_THING = -3e38  # no cell holds this
_INPUT_GAIN, _GAIN = 3.0, 5.0  # so that each is as loud as what it is added to


class Surroundings(nn.Module):
    """A *thing* is a whole number from 1 to 255 in one plane. The first frames decide which are lone."""

    frames: Tensor  # [1] that have been surveyed
    peak: Tensor  # [1] their largest value, and at least 1
    lone_frames: Tensor  # [planes, 256] those in which each thing came exactly once
    things: Tensor  # [views, size] each view's value in the cells of its plane
    places: Tensor  # [size, H + W] each cell's row and column, one-hot
    row_shifts: Tensor
    column_shifts: Tensor

    def __init__(self, image: Image) -> None:
        super().__init__()
        before, height, width, after = self._shape = image.shape
        _, rows, columns, _ = torch.from_numpy(np.indices(image.shape).reshape(4, -1))
        self.register_buffer("frames", torch.zeros(1))
        self.register_buffer("peak", torch.ones(1))
        self.register_buffer("lone_frames", torch.zeros(before * after, 256))
        self.register_buffer("things", torch.full((_VIEWS, image.size), _NO_THING))
        self.register_buffer("places", torch.cat([torch.eye(height)[rows], torch.eye(width)[columns]], 1), False)
        self.register_buffer("row_shifts", _shifts(height), persistent=False)
        self.register_buffer("column_shifts", _shifts(width), persistent=False)
        self.linear = nn.Linear(_VIEWS * ((2 * _REACH + 1) ** 2 * before * after + height + width), WIDTH)

    def forward(self, frame: Tensor) -> Tensor:
        """[B, size] as it is stored, to [B, `WIDTH`]. A crowd is not made quieter here, since its near part recurs."""
        (_, height, width, _), rows, found = self._shape, frame.shape[0], []
        grid = (frame * (_INPUT_GAIN / self.peak)).clamp(-CLIP, CLIP).reshape(-1, *self._shape)
        cells = grid.permute(0, 2, 3, 1, 4).flatten(2).transpose(1, 2)  # [B, W · planes, H]
        for thing in self.things:
            place = ((frame == thing).float() @ self.places).clamp(max=1)
            down = (place[:, :height] @ self.row_shifts).reshape(rows, height, -1)
            across = (place[:, height:] @ self.column_shifts).reshape(rows, width, -1)
            strips = torch.bmm(cells, down).reshape(rows, width, -1).flatten(2)
            found += [torch.bmm(across.transpose(1, 2), strips).flatten(1), place * _INPUT_GAIN]
        return self.linear(torch.cat(found, 1)).relu() * _GAIN

    @property
    def is_surveying(self) -> bool:
        return bool(self.frames < _SURVEYED_FRAMES)

    def observe(self, frames: np.ndarray) -> None:
        """[B, size] as they are stored."""
        (before, _, _, after), frames = self._shape, frames[: _SURVEYED_FRAMES - int(self.frames)]
        planes = np.broadcast_to(np.arange(before * after).reshape(before, 1, 1, after), self._shape).ravel()
        counts = self.lone_frames.cpu().numpy().copy()
        for frame in frames:
            is_thing = (frame >= 1) & (frame < 256) & (frame % 1 == 0)
            things = 256 * planes[is_thing] + frame[is_thing].astype(np.int64)
            counts += np.bincount(things, minlength=counts.size).reshape(counts.shape) == 1
        self.frames += len(frames)
        self.peak.clamp_(min=float(np.abs(frames).max(initial=1)))
        self.lone_frames.copy_(torch.from_numpy(counts))
        self.things.fill_(_NO_THING)
        lone = np.argwhere(counts > _LONE_SHARE * int(self.frames)).tolist()
        for thing, (plane, value) in zip(self.things, lone, strict=False):
            thing[torch.from_numpy(planes == plane)] = value


def _shifts(side: int) -> Tensor:
    """From a one-hot place [side] to [side · offsets]: the places within reach of it. Past the edge there is none."""
    places, offsets = torch.arange(side), torch.arange(-_REACH, _REACH + 1)
    return (places[:, None, None] + offsets == places[:, None]).float().flatten(1)
