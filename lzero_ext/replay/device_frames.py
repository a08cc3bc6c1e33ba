"""A copy of a buffer's frames on a GPU. Stacking a batch's frames on the CPU takes longer than learning from them."""

from typing import Any

import numpy as np
import torch

from lzero_ext.locks import in_turn
from lzero_ext.replay.buffer import Buffer
from lzero_ext.replay.records import Batch, Positions

_MOST_OF_FREE_MEMORY = 0.5
_BYTES_PER_COPY = 2**26


class DeviceFrames(Buffer):
    """A view of `source` to sample from, whose observations are tensors on the device.

    It shares the source's arrays, but has each slot's number in place of its frame. So the kernels stack numbers.
    """

    def __init__(self, source: Buffer, device: torch.device) -> None:
        vars(self).update(vars(source))
        self._on_host = source._storage.observations
        self._storage = self._storage._replace(observations=np.arange(self.capacity)[:, None])
        self._frames = torch.empty_like(torch.from_numpy(self._on_host), device=device)
        self._written, self._open = 0, np.zeros(0, np.int64)  # as they were at the last copy

    @in_turn
    def batch_at(self, slots: np.ndarray, weights: np.ndarray, rng: np.random.Generator, reward_scale: float) -> Batch:
        self._copy_new_frames()
        batch = super().batch_at(slots, weights, rng, reward_scale)
        return batch._replace(observations=self._stacks(batch.observations))

    @in_turn
    def stalest(self, count: int) -> Positions:
        self._copy_new_frames()
        positions = super().stalest(count)
        return positions._replace(observations=self._stacks(positions.observations))

    def _stacks(self, numbers: np.ndarray) -> Any:
        """[..., stack] to [..., stack · frame size]"""
        frames = self._frames.index_select(0, self._send(numbers.ravel()))
        return frames.view(*numbers.shape[:-1], self._stack * frames.shape[1])

    def _copy_new_frames(self) -> None:
        if (written := int(self._counts["written"])) == self._written:
            return
        claimed = np.arange(max(self._written, written - self.capacity), written) % self.capacity
        changed = np.union1d(claimed, self._open)  # an episode's next step writes its open slot again
        for slots in np.array_split(changed, 1 + len(changed) * self._on_host[0].nbytes // _BYTES_PER_COPY):
            self._frames.index_copy_(0, self._send(slots), self._send(self._on_host[slots]))
        newest = self._streams["slot"].astype(np.int64)
        self._written, self._open = written, newest[newest >= 0]

    def _send(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self._frames.is_cuda else tensor).to(self._frames.device, non_blocking=True)


def to_sample_from(buffer: Buffer, device: torch.device) -> Buffer:
    """A `DeviceFrames` if the buffer holds images that the GPU has room for, and otherwise the buffer itself."""
    if not (device.type == "cuda" and buffer.settings.policy.model.images and buffer.settings.policy.fused_update):
        return buffer
    fits = buffer._storage.observations.nbytes <= _MOST_OF_FREE_MEMORY * torch.cuda.mem_get_info()[0]
    return DeviceFrames(buffer, device) if fits else buffer


def on_host(batch: Batch) -> Batch:
    frames = batch.observations
    return batch._replace(observations=frames.cpu().numpy()) if isinstance(frames, torch.Tensor) else batch
