"""Data-parallel learning on `torch.distributed`: gloo on CPUs, NCCL on GPUs.

The group is our own, not the default one, so a program's own distributed work and other agents are left alone.
"""

import os
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import distributed

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.update_result import UpdateResult
from lzero_ext.replay import Batch


class Rendezvous(NamedTuple):
    host: str
    port: int
    size: int
    timeout: timedelta


def host_rendezvous(host: str, size: int, seconds: float) -> tuple[Rendezvous, Any]:
    """Also returns the store, which must be kept. It listens on `host` alone."""
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    rendezvous = Rendezvous(host, listener.getsockname()[1], size, timedelta(seconds=seconds))
    options: dict[str, Any] = {"timeout": rendezvous.timeout, "wait_for_workers": False}
    store = distributed.TCPStore(host, rendezvous.port, size, True, master_listen_fd=listener.detach(), **options)
    return rendezvous, store


class LearnerGroup:
    """One learner's place in the group. Making it waits for all the others."""

    def __init__(self, rendezvous: Rendezvous, rank: int, own_host: str, policy: EfficientZero) -> None:
        store = distributed.TCPStore(rendezvous.host, rendezvous.port, rendezvous.size, False, rendezvous.timeout)
        self._size, self._policy = rendezvous.size, policy
        if policy.network.device.type == "cuda":
            # Or its watchdog would end this process when another learner dies, rather than raise.
            os.environ.update(TORCH_NCCL_BLOCKING_WAIT="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
            nccl: Any = distributed.ProcessGroupNCCL
            self._group = nccl(store, rank, rendezvous.size, rendezvous.timeout)
        else:
            self._group = _gloo(store, rank, own_host, rendezvous)

    def update(self, share: Batch, learning_rate: float) -> UpdateResult:
        """With the mean of everyone's gradients, and the first learner's input and batch-norm statistics."""
        statistics = [buffer.view(-1).view(torch.uint8) for buffer in self._policy.network.model.buffers()]
        _as_one(statistics, lambda flat: self._group.broadcast(flat, 0).wait())
        optimiser = self._policy.learner.optimiser
        optimiser.share_gradients = lambda gradients: _as_one(gradients, self._average)
        try:
            return self._policy.update(share, learning_rate)
        finally:
            optimiser.share_gradients = None

    def leave(self) -> None:
        self._group.abort()
        del self._group

    def _average(self, flat: torch.Tensor) -> None:
        self._group.allreduce(flat).wait()
        flat /= self._size


def _as_one(tensors: Sequence[torch.Tensor], change: Callable[[torch.Tensor], object]) -> None:
    """One transfer, however many tensors."""
    if tensors:
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        change(flat)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def _gloo(store: Any, rank: int, own_host: str, rendezvous: Rendezvous) -> Any:
    gloo: Any = distributed.ProcessGroupGloo
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return gloo(store, rank, rendezvous.size, rendezvous.timeout)
    options = gloo._Options()  # its default is whatever the host's name resolves to, which other nodes may not reach
    options._devices, options._timeout = [gloo.create_device(own_host)], rendezvous.timeout
    return gloo(store, rank, rendezvous.size, options)
