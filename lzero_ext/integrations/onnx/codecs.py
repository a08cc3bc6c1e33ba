"""What the environment's codecs do with NumPy, in torch operations that can be exported."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lzero_ext.envs.actions import AS_GOOD_AS_INFINITE
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.images import byte_gain
from lzero_ext.integrations.onnx.ports import action_port


class ObservationReader:
    def __init__(self, env: EnvDescription, stack: int) -> None:
        self._parts, self._stack = env.observations.parts, stack

    def __call__(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """[B, stack · size], and [B] whether `act` would refuse it. Each value that it would refuse is read as 0."""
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
        return torch.cat(rows, -1).flatten(1), (~torch.cat(are_sound, 1)).any(1)


class ActionWriter:
    def __init__(self, env: EnvDescription) -> None:
        space: Any = env.action_space
        codec, precision = env.actions, action_port(space).traced_dtype
        self._shape, self._is_whole = space.shape, space.dtype.kind != "f"
        if isinstance(space, spaces.Box):
            self._low, self._high = _inwards(space.low, precision, 1), _inwards(space.high, precision, -1)
            # Not within the graph, whose exporter would round the threshold to float32.
            self._has_bounds = self._low > -AS_GOOD_AS_INFINITE, self._high < AS_GOOD_AS_INFINITE
            self._is_bounded = bool(torch.stack(self._has_bounds).all())
        if codec.is_continuous:
            return
        # Row c holds listed action c, or else choice c of each part.
        rows: Any = range(max(codec.sampled_counts or [codec.count]))
        if codec.sampled_counts:
            rows = [np.concatenate([np.arange(n) == min(c, n - 1) for n in codec.sampled_counts]) for c in rows]
        self._table = torch.from_numpy(np.array([np.ravel(codec.decode(row)) for row in rows]).astype(precision))
        if isinstance(space, spaces.Box):
            self._table = self._table.clamp(self._low, self._high)

    def from_choices(self, chosen: Tensor) -> Tensor:
        """From [B, 1] listed actions, or [B, parts] choices."""
        return self._table.gather(0, chosen.expand(-1, self._table.shape[1])).reshape(-1, *self._shape)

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
