"""What the environment's codecs do with NumPy, in torch operations that can be exported."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lzero_ext.envs.actions import ActionCodec, Leaf
from lzero_ext.envs.amounts import AS_GOOD_AS_INFINITE
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.images import byte_gain
from lzero_ext.integrations.onnx.ports import action_port
from lzero_ext.model.memory import Memory


class ObservationReader:
    def __init__(self, env: EnvDescription) -> None:
        self._parts, self._stack = env.observations.parts, env.history.stack

    def __call__(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """[B, stack, size], and [B] whether `act` would refuse it. Each value that it would refuse is read as 0."""
        rows, are_sound = [], []
        for part, given in zip(self._parts, inputs, strict=False):
            space, values = part.space, given.reshape(given.shape[0], self._stack, -1)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
                starts = np.ravel(space.start).tolist()
                hot = [values[..., i : i + 1] == torch.arange(n) + starts[i] for i, n in enumerate(counts)]
                is_sound, values = torch.stack([x.any(-1) for x in hot], -1), torch.cat([x.float() for x in hot], -1)
            else:
                if part.dtype == np.uint8 and space.dtype.kind == "f":
                    values = (values * byte_gain(space, True)).round()
                limits: Any = np.iinfo(np.uint8) if part.dtype == np.uint8 else np.finfo(np.float32)
                is_sound = (values >= float(limits.min)) & (values <= float(limits.max))  # never for a NaN
                values = torch.where(is_sound, values, 0.0)
            rows.append(values)
            are_sound.append(is_sound.flatten(1))
        return torch.cat(rows, -1), (~torch.cat(are_sound, 1)).any(1)


def recalled(memory: Memory, frames: Tensor, given: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The frames [B, stack, size] with their memory, and a function from the actions to the next `given`."""
    seen, stack, ends = memory.seen(frames[:, -1], torch), int(frames.shape[1]), 1 + memory.rows * memory.width
    has_begun, state = given[:, :1, None] > 0, given[:, 1:ends].reshape(-1, memory.rows, memory.width)
    state = torch.where(has_begun, state, memory.first(seen, torch))
    reads = memory.read(state, seen, torch)[:, None]
    if stack > 1:
        reads = torch.cat(
            [torch.where(has_begun, given[:, ends:].reshape(-1, stack - 1, memory.size), reads), reads], 1
        )

    def after(actions: Tensor) -> Tensor:
        later = memory.after(state, seen, actions, torch).flatten(1)
        return torch.cat([torch.ones_like(given[:, :1]), later, reads.flatten(1)[:, memory.size :]], 1)

    return torch.cat([frames, reads], 2), after


class ActionWriter:
    def __init__(self, codec: ActionCodec) -> None:
        self._leaves = [_LeafWriter(codec, leaf) for leaf in codec.leaves]

    def __call__(self, chosen: Tensor, units: Tensor) -> list[Tensor]:
        """Each leaf's values, from each part's choice [B, parts] and the amounts [B, n] between −1 and 1."""
        found = []
        for writer in self._leaves:
            if writer.parts:
                found.append(writer.from_choices(chosen[:, : writer.parts]))
                chosen = chosen[:, writer.parts :]
            else:
                found.append(writer.from_unit(units[:, : writer.size]))
                units = units[:, writer.size :]
        return found


class _LeafWriter:
    def __init__(self, codec: ActionCodec, leaf: Leaf) -> None:
        space, precision = leaf.space, action_port(leaf.space).traced_dtype
        self.parts, self.size = len(leaf.choices), math.prod(space.shape)
        self._shape, self._is_whole = space.shape, space.dtype.kind != "f"
        if isinstance(space, spaces.Box):
            self._low, self._high = _inwards(space.low, precision, 1), _inwards(space.high, precision, -1)
            # Not within the graph, whose exporter would round the threshold to float32.
            self._has_bounds = self._low > -AS_GOOD_AS_INFINITE, self._high < AS_GOOD_AS_INFINITE
            self._is_bounded = bool(torch.stack(self._has_bounds).all())
        if not self.parts:
            return
        last, units = np.array(codec.choices) - 1, np.zeros(codec.amounts)
        rows = [codec.numbers_with(last.clip(max=c), units)[leaf.numbers] for c in range(max(leaf.choices))]
        self._table = torch.from_numpy(np.array(rows).astype(space.dtype).astype(precision))  # row c has choice c
        if isinstance(space, spaces.Box):
            self._table = self._table.clamp(self._low, self._high)

    def from_choices(self, chosen: Tensor) -> Tensor:
        return self._table.gather(0, chosen).reshape(-1, *self._shape)

    def from_unit(self, unit: Tensor) -> Tensor:
        """From [B, F] between −1 and 1."""
        low, high, unit = self._low, self._high, unit.to(self._low.dtype)
        values = low + (unit + 1) / 2 * (high - low)
        if not self._is_bounded:
            has_low, has_high = self._has_bounds
            grown = ((1 + unit) / (1 - unit)).sqrt()  # exp(arctanh)
            unbounded = torch.where(has_high, high - 1 / grown, (grown - 1 / grown) / 2)
            values = torch.where(has_low, torch.where(has_high, values, low + grown), unbounded)
        return (values.round() if self._is_whole else values).maximum(low).minimum(high).reshape(-1, *self._shape)


def _inwards(bounds: np.ndarray, precision: Any, direction: int) -> Tensor:
    """Flat and finite. They are rounded towards the inside of the space, so that no action leaves it."""
    exact = bounds.ravel().astype(object).clip(-AS_GOOD_AS_INFINITE, AS_GOOD_AS_INFINITE)  # Python compares exactly
    rounded = exact.astype(precision)
    is_outside = (direction * rounded.astype(object) < direction * exact) & (abs(exact) < AS_GOOD_AS_INFINITE)
    return torch.from_numpy(np.where(is_outside, np.nextafter(rounded, precision(direction * np.inf)), rounded))
