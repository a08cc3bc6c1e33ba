"""Tells which Boxes are images, how they are laid out, and how they can be stored."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.config.settings import Image

_LEAST_SIDE = 5
_LEAST_FLOAT_SIDE = 16  # a small matrix of floats is more often a table than a picture


def image_of(space: spaces.Space, layout: str = "auto", insist: bool = False) -> Image | None:
    """None if the space is no image. With `insist`, a Box is one whatever its sides."""
    if not isinstance(space, spaces.Box) or not (shape := _four_axes(space.shape, layout)):
        return None
    is_float, side = space.dtype.kind == "f", min(shape[1:3])
    is_table = is_float and len(space.shape) == 2 and (side < _LEAST_FLOAT_SIDE or not space.is_bounded())
    if not insist and (side < _LEAST_SIDE or is_table):
        return None
    low, high = float(space.low.min()), float(space.high.max())
    as_bytes = (low == 0 and high in (1, 255)) if is_float else (low >= 0 and high <= 255)
    peak = max(abs(low), abs(high)) * byte_gain(space, as_bytes) if space.is_bounded() else 1.0
    return Image(shape=shape, as_bytes=as_bytes, peak=peak or 1.0)


def byte_gain(space: spaces.Box, as_bytes: bool) -> float:
    """What values are multiplied by when they are stored."""
    return 255 / float(space.high.max()) if as_bytes and space.dtype.kind == "f" else 1.0


def describe_image(space: spaces.Box, image: Image) -> str:
    before, height, width, after = image.shape
    sides = "channels last" if space.shape[-3:] == image.shape[1:] else "channels first"
    layout = {2: "no channel axis", 3: sides, 4: f"stacked frames, {sides}"}[len(space.shape)]
    stored = "float32" if not image.as_bytes else "256 levels of uint8" if space.dtype.kind == "f" else "uint8"
    channels = f"{before * after} channel" + "s" * (before * after > 1)
    return f"an image of {height}×{width} with {channels} ({layout}), stored as {stored}"


def is_lost_in_rounding(space: spaces.Box, image: Image, value: Any) -> bool:
    """Whether all of it lies within the first of its 256 levels, as if it had been divided by 255 once too often."""
    if not (image.as_bytes and space.dtype.kind == "f"):
        return False
    levels = np.asarray(value) * byte_gain(space, True)
    return bool(levels.max() <= 1 and (levels % 1).any())


def _four_axes(shape: tuple[int, ...], layout: str) -> tuple[int, int, int, int] | None:
    if len(shape) == 2:
        return 1, shape[0], shape[1], 1
    if len(shape) == 4 and shape[3] in (1, 3, 4):  # colour frames that a wrapper has stacked
        return shape[0], shape[1], shape[2], shape[3]
    if len(shape) == 4 and shape[1] in (1, 3, 4):
        return shape[0] * shape[1], shape[2], shape[3], 1
    if len(shape) != 3:
        return None
    a, b, c = shape
    if layout == "auto":  # two equal axes are the sides of a square; otherwise the channels are the shorter end
        is_first = b == c != a if (a == b or b == c) and b >= _LEAST_SIDE else a < c
        layout = "channels_first" if is_first else "channels_last"
    return (a, b, c, 1) if layout == "channels_first" else (1, a, b, c)
