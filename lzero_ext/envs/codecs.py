"""Translates an environment's observations into the flat arrays used inside."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lzero_ext.config.model_settings import SMALLEST_SCREEN, Image
from lzero_ext.envs.actions import part_at
from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.images import byte_gain, describe_image, image_of, is_lost_in_rounding
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError

MAX_OBSERVATION_SIZE = 1_000_000


class _Part(NamedTuple):
    path: tuple[str | int, ...]
    space: Any
    start: int
    stop: int
    dtype: np.dtype  # of what is written there
    image: Image | None


def _name(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):  # so that the order of the keys changes nothing
            if path or key != MASK_KEY:
                yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise ConfigError(
            f"The {_name(path)} is a {space}, which cannot be encoded. Wrap the environment so that it is made of "
            "Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
        )


def _nested(space: Any, leaves: dict[Any, Any], path: tuple[str | int, ...]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(space[key], leaves, (*path, key)) for key in space.spaces if path or key != MASK_KEY}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(child, leaves, (*path, index)) for index, child in enumerate(space.spaces))
    return leaves[path]


class ObservationCodec:
    """Joins all the parts into one vector, with discrete ones as one-hot.

    Where there are images for a convolutional model, the vector is bytes, as `model/image_inputs.py` reads them.
    """

    def __init__(self, space: spaces.Space, model_type: str = "mlp", image_layout: str = "auto") -> None:
        leaves = list(_leaves(space))
        numbers = sum(int(spaces.flatdim(leaf)) for _, leaf in leaves)
        if not 0 < numbers <= MAX_OBSERVATION_SIZE:
            raise ConfigError(
                f"The observation space {space} encodes to {numbers:,} numbers; 1 to {MAX_OBSERVATION_SIZE:,} can "
                "be used. Wrap the environment to change its observations."
            )
        found = _find_images([leaf for _, leaf in leaves], model_type, image_layout)
        self.images = tuple(image for image in found if image)
        boxes = [leaf for _, leaf in leaves if isinstance(leaf, spaces.Box)]
        fits_bytes = self.images or all(box.dtype in (np.uint8, np.bool_) for box in boxes)
        self.dtype = np.dtype(np.uint8 if fits_bytes else np.float32)
        # A model sees a lone Box in its own shape.
        self.shape: tuple[int, ...] = (len(leaves) == len(boxes) == 1 and boxes[0].shape) or (numbers,)
        self._space = space
        self._is_lone_box = isinstance(space, spaces.Box) and self.dtype == np.float32
        self.parts: list[_Part] = []
        self.size = 0
        for (path, leaf), image in sorted(zip(leaves, found, strict=True), key=lambda pair: pair[1] is None):
            dtype = np.dtype(np.uint8 if image and image.as_bytes else np.float32) if self.images else self.dtype
            start, self.size = self.size, self.size + int(spaces.flatdim(leaf)) * dtype.itemsize // self.dtype.itemsize
            self.parts.append(_Part(path, leaf, start, self.size, dtype, image))

    def describe_images(self) -> list[str]:
        return [f"{_name(p.path)} is {describe_image(p.space, p.image)}" for p in self.parts if p.image]

    def flattened_screens(self) -> list[str]:
        """The parts that are as large as a screen, but no image."""
        boxes = [p for p in self.parts if not p.image and isinstance(p.space, spaces.Box)]
        return [_name(p.path) for p in boxes if sum(side >= SMALLEST_SCREEN for side in p.space.shape) > 1]

    def faint_images(self, observation: Any) -> tuple[str, ...]:
        """The parts of which rounding would leave next to nothing."""
        images = [(p, p.image) for p in self.parts if p.image]
        return tuple(_name(p.path) for p, x in images if is_lost_in_rounding(p.space, x, part_at(observation, p.path)))

    def encode(self, observation: Any) -> np.ndarray:
        if self._is_lone_box and type(observation) is np.ndarray and observation.shape == self.shape:
            flat = observation.astype(np.float32).ravel()
            if math.isfinite(flat.dot(flat)):  # the common case, at a third of the cost
                return flat
        flat = np.zeros(self.size, self.dtype)
        for path, space, start, stop, dtype, image in self.parts:
            target = flat[start:stop].view(dtype)
            try:
                value = np.asarray(part_at(observation, path))
                if value.size != math.prod(space.shape) or (
                    value.ndim > 1 < len(space.shape) and value.shape != space.shape
                ):
                    raise ValueError(f"its shape is {value.shape}")
                if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                    target[_one_hot_positions(space, value)] = 1
                elif image and image.as_bytes and space.dtype.kind == "f":
                    levels = np.rint(value.ravel() * byte_gain(space, True))
                    if levels.min() < 0 or levels.max() > 255:
                        raise ValueError(f"its values go from {value.min():g} to {value.max():g}, past its bounds")
                    _copy_numbers(levels, target)
                else:
                    _copy_numbers(value.ravel(), target)
            except (LookupError, TypeError, ValueError) as error:
                reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"the {_name(path)} does not fit its space {space}: {reason}") from None
        return flat

    def decode(self, flat: np.ndarray) -> Any:
        """The reverse of `encode`, with no mask."""
        values = {}
        for path, space, start, stop, dtype, image in self.parts:
            numbers = flat[start:stop].view(dtype)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                numbers = (
                    numbers.nonzero()[0] - _one_hot_positions(space, np.asarray(space.start)) + np.ravel(space.start)
                )
            elif image and (gain := byte_gain(space, image.as_bytes)) != 1:
                numbers = numbers / gain
            values[path] = numbers.astype(space.dtype).reshape(space.shape)[()]
        return _nested(self._space, values, ())

    def encode_batch(self, observations: Any) -> np.ndarray:
        """[B, size]"""
        if self._is_lone_box and isinstance(observations, np.ndarray) and observations.shape[1:] == self.shape:
            flat = observations.astype(np.float32).reshape(len(observations), self.size)
            if np.isfinite(flat).all():
                return flat
        rows = [self.encode(row) for row in rows_of(observations, self._space)]
        return np.array(rows, self.dtype).reshape(len(rows), self.size)


def _find_images(leaves: list[Any], model_type: str, layout: str) -> list[Image | None]:
    found = [None if model_type == "mlp" else image_of(leaf, layout) for leaf in leaves]
    if model_type == "auto" and layout != "auto":
        for leaf, image in zip(leaves, found, strict=True):
            if not image and image_of(leaf):
                raise ConfigError(f"An image of shape {leaf.shape} cannot be {layout}. Remove env.image_layout.")
    if model_type == "conv" and not any(found):
        found = [image_of(leaf, layout, insist=True) for leaf in leaves]
        if not any(found):
            raise ConfigError(
                "policy.model.model_type is conv, but no observation is a Box with an image's axes. "
                "Leave it out. If it comes from stored weights, use them with the environment that they know."
            )
    return found


def _copy_numbers(values: np.ndarray, target: np.ndarray) -> None:
    if values.dtype.kind == "f" and target.dtype == np.uint8 and not np.isfinite(values).all():
        raise ValueError("it holds a NaN or an infinite value")
    target[:] = values
    if target.dtype == np.float32:
        if np.count_nonzero(np.isfinite(target)) < len(target):
            raise ValueError("it holds a NaN or an infinite value")
    elif values.dtype not in (np.uint8, np.bool_) and (target != values).any():
        raise ValueError("it holds values that are past its bounds, or are not whole numbers from 0 to 255")


def _one_hot_positions(space: spaces.Discrete | spaces.MultiDiscrete, value: np.ndarray) -> np.ndarray:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    chosen = value.ravel() - np.ravel(space.start).astype(np.int64)
    if not ((chosen >= 0) & (chosen < counts) & (chosen % 1 == 0)).all():
        raise ValueError(f"it is {value}")
    return np.cumsum(counts) - counts + chosen.astype(np.int64)
