"""Standardises stored images and cuts them into patches, in one pass. A convolution over patches is then one product.

Patches of one pixel are the image with its channels last.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_ext.fast.jit import kernel
from lzero_ext.model.normaliser import CLIP, Normaliser

Pair = tuple[int, ...]  # down and across
_RUN = 4  # so many neighbours are moved as one 16-byte number, where the patches allow it


def standardised_patches(
    stacks: Tensor,
    shape: tuple[int, ...],
    normaliser: Normaliser,
    patch: Pair = (1, 1),
    padding: Pair = (0, 0),
    out: Tensor | None = None,
    shifts: Tensor | None = None,
) -> Tensor:
    """[B, stack, size] on the CPU to [B, H′, W′, n], in the order of `as_matrix`. `shape` is an `Image`'s.

    With `shifts` [2, B], each row's view first moves so far down and across, and its border repeats.
    """
    layout = stacks.shape[1], shape, patch, padding
    (sources, unit), scaled = _sources(*layout), np.zeros(stacks.shape[1:].numel() + _RUN, np.float32)
    patches = torch.empty(len(stacks), *patches_shape(*layout), dtype=torch.float32) if out is None else out
    moved: Any = scaled.view(unit), patches.flatten(1).numpy().view(unit)
    statistics = normaliser.mean.numpy(), normaliser.inverse_std.numpy()
    offsets = np.zeros((2, len(stacks)), np.int64) if shifts is None else shifts.numpy()
    planes = scaled[:-_RUN].reshape(-1, shape[1], shape[2] * shape[3])
    line = np.empty(3 * planes.shape[2], np.float32)
    _cut(stacks.contiguous().numpy(), *statistics, scaled, planes, shape[3], line, offsets, sources, *moved)
    return patches


def as_patches(planes: Tensor, shape: tuple[int, ...], patch: Pair, padding: Pair) -> Tensor:
    """The same from standardised images [B, channels, H, W], on any device."""
    rows, columns, size = patches_shape(planes.shape[1] // (shape[0] * shape[3]), shape, patch, padding)
    padded = functional.pad(planes, (padding[1], padding[1], padding[0], padding[0]))
    cells = padded[:, :, : rows * patch[0], : columns * patch[1]].unflatten(1, (-1, shape[3]))
    cells = cells.unflatten(4, (columns, patch[1])).unflatten(3, (rows, patch[0]))
    return cells.permute(0, 3, 5, 1, 4, 6, 2).reshape(-1, rows, columns, size)


def as_matrix(filters: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[outputs, channels, h, w] to [outputs, n]. A patch keeps the order that its numbers are stored in."""
    return filters.unflatten(1, (-1, shape[-1])).permute(0, 1, 3, 4, 2).flatten(1)


def patches_shape(stack: int, shape: tuple[int, ...], patch: Pair, padding: Pair) -> tuple[int, ...]:
    """Of one row of `standardised_patches`."""
    before, *sides, after = shape
    cells = ((side + 2 * extra) // step for side, extra, step in zip(sides, padding, patch, strict=True))
    return *cells, patch[0] * patch[1] * stack * before * after


@functools.cache
def _sources(stack: int, shape: tuple[int, ...], patch: Pair, padding: Pair) -> tuple[np.ndarray, type]:
    """Where in a stack each unit of the patches lies, and a type of that unit's size. Padding lies past the end."""
    count, (rows, columns, _) = stack * math.prod(shape), patches_shape(stack, shape, patch, padding)
    places = torch.arange(count).view(-1, *shape[1:])
    places = functional.pad(places, (0, 0, padding[1], padding[1], padding[0], padding[0]), value=count)
    places = places[:, : rows * patch[0], : columns * patch[1]].reshape(len(places), rows, patch[0], columns, -1)
    sources = places.permute(1, 3, 0, 2, 4).flatten().numpy().astype(np.uint32)
    if not (padding[1] or padding[0] or patch[1] % _RUN or shape[2] % _RUN):
        return sources[::_RUN] // _RUN, np.complex128
    return sources, np.float32


@kernel
def _cut(
    stacks: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    scaled: np.ndarray,
    planes: np.ndarray,
    channels: int,
    line: np.ndarray,
    shifts: np.ndarray,
    sources: np.ndarray,
    units: np.ndarray,
    out: np.ndarray,
) -> None:
    """`scaled` is scratch space for one stack. `planes` is the same memory, and so is `units`, in the type of `out`."""
    for b in range(len(stacks)):
        for frame in range(stacks.shape[1]):
            stored, of_frame = stacks[b, frame], scaled[frame * len(mean) :]
            for j in range(len(mean)):
                value = (np.float32(stored[j]) - mean[j]) * scale[j]
                value = np.float32(-CLIP) if value < np.float32(-CLIP) else value  # `max` would not be vectorised
                of_frame[j] = np.float32(CLIP) if value > np.float32(CLIP) else value
        if shifts[0, b] or shifts[1, b]:
            _shift(planes, channels, line, shifts[0, b], shifts[1, b])
        row = out[b]
        for j in range(len(sources)):
            row[j] = units[sources[j]]


@kernel
def _shift(planes: np.ndarray, channels: int, line: np.ndarray, down: int, across: int) -> None:
    """In place, in [planes, H, W · channels]. `line` is scratch space for three rows."""
    height, length = planes.shape[1:]
    reach = abs(across) * channels
    middle, moved = line[reach:], line[reach + across * channels :]
    for plane in planes:
        for step in range(height):
            y = step if down >= 0 else height - 1 - step  # so that no row is read after it was written
            source, target = plane[min(max(y + down, 0), height - 1)], plane[y]
            for j in range(length):
                middle[j] = source[j]
            for j in range(reach):
                line[j], middle[length + j] = source[j % channels], source[length - channels + j % channels]
            for j in range(length):
                target[j] = moved[j]
