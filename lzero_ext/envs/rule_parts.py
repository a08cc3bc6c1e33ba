"""Describes the stored observation to the learner of rules, which knows no spaces."""

import math

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.rules.layout import Part


def rule_parts(codec: ObservationCodec) -> list[Part]:
    parts = []
    for _, space, start, _, dtype, image in codec.parts:
        counts = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", ())
        shape = image.shape if image else _four_axes(space.shape)
        parts.append(Part(start * codec.dtype.itemsize, dtype.name, shape, tuple(np.ravel(counts).tolist())))
    return parts


def _four_axes(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Of a grid that is too small to count as an image. Two equal axes are its sides."""
    if len(shape) == 2:
        return 1, shape[0], shape[1], 1
    if len(shape) != 3:
        return 1, 1, math.prod(shape), 1
    a, b, c = shape
    return (a, b, c, 1) if b == c != a or (a != b and a < c) else (1, a, b, c)
