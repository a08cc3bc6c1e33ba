"""Makes stored observations from frames: a stack of the latest, each followed by the memory at its time."""

import copy
from typing import Any

import numpy as np

from lzero_ext.model.memory import Memory


class History:
    """Frames are [B, size], as the codec encodes them. An episode starts with copies of its first."""

    def __init__(self, stack: int, memory: Memory | None = None) -> None:
        self.stack, self.memory, self.has_past = stack, memory, stack > 1 or memory is not None
        is_bytes = memory and memory.images
        self._tail = memory.size * (4 if is_bytes else 1) if memory else 0

    def layout(self, size: int, dtype: np.dtype) -> tuple[int, np.dtype]:
        """Of a stored observation, from that of a frame."""
        is_widened = self.memory and not self.memory.images
        return self.stack * (size + self._tail), np.dtype(np.float32) if is_widened else dtype

    def first(self, frames: np.ndarray) -> np.ndarray:
        if self.memory:
            seen = self._seen(frames)
            frames = self._joined(frames, self.memory.read(self.memory.first(seen), seen))
        return np.tile(frames, self.stack)

    def after(self, stored: np.ndarray, actions: Any, frames: np.ndarray) -> np.ndarray:
        """From the stored observations at which these actions were taken."""
        if memory := self.memory:
            state = memory.state_in(np.ascontiguousarray(stored[:, -self._tail :]).view(np.float32))
            state = memory.after(state, self._seen(self.newest(stored)), np.asarray(actions))
            frames = self._joined(frames, memory.read(state, self._seen(frames)))
        return np.concatenate([stored[:, frames.shape[1] :], frames], 1) if self.stack > 1 else frames

    def along(
        self, frames: np.ndarray, actions: np.ndarray, next_frames: np.ndarray, goes_on: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored observations before and after each step of episodes that lie one after another."""
        size, dtype = self.layout(frames.shape[1], frames.dtype)
        (before, after), rows = np.empty((2, len(frames), size), dtype), np.flatnonzero(~np.roll(goes_on, 1))
        before[rows] = self.first(frames[rows])
        while len(rows):  # all the episodes at once
            after[rows] = self.after(before[rows], actions[rows], next_frames[rows])
            rows = rows[goes_on[rows]] + 1
            before[rows] = after[rows - 1]
        return before, after

    def newest(self, stored: np.ndarray) -> np.ndarray:
        """The latest frame alone."""
        size = stored.shape[1]
        return stored[:, size - size // self.stack : size - self._tail]

    def _seen(self, frames: np.ndarray) -> np.ndarray:
        assert self.memory
        parts = []
        for image in self.memory.images:
            pixels, frames = np.split(frames, [image.stored_bytes], 1)
            parts.append(pixels if image.as_bytes else pixels.copy().view(np.float32))
        rest = frames.copy().view(np.float32) if parts else frames
        return self.memory.seen(np.concatenate([*parts, rest], 1, dtype=np.float32))

    def _joined(self, frames: np.ndarray, read: np.ndarray) -> np.ndarray:
        read = read.astype(np.float32, copy=False)
        return np.concatenate([frames, read.view(np.uint8) if self.memory and self.memory.images else read], 1)


class Running:
    """The stored observations of B episodes that run side by side. Set `actions` to those that were taken at them."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.stored: np.ndarray | None = None
        self.actions: Any = None

    def add(self, frames: np.ndarray, is_first: Any = False, only_first: bool = False) -> np.ndarray:
        """With `only_first`, those that go on stay as they are."""
        if not self.history.has_past:
            return frames
        if self.stored is None or np.all(is_first):
            self.stored = self.history.first(frames)
            return self.stored
        if len(self.stored) != len(frames):
            raise ValueError("the batch's size has changed within its episodes. Pass new_episode=True")
        stored = self.stored if only_first else self.history.after(self.stored, self.actions, frames)
        if np.any(is_first):
            stored = np.where(np.reshape(is_first, (-1, 1)), self.history.first(frames), stored)
        self.stored = stored
        return stored

    def ending_with(self, frames: np.ndarray) -> np.ndarray:
        """The stored observations as they are if these are their newest frames, and otherwise what `add` would give."""
        if self.stored is not None and np.array_equal(self.history.newest(self.stored), frames):
            return self.stored
        return copy.copy(self).add(frames)
