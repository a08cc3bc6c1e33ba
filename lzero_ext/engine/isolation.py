"""Keeps an agent from disturbing the process that it runs in, and the other way round."""

import contextlib
import enum
import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings

_SMALL_MODEL = 1_000_000  # parameters; below this, torch's threads spend more time waiting than working
_MOST_THREADS = 8


class Stream(enum.IntEnum):
    """An agent's independent streams of random numbers."""

    WEIGHTS = 0
    EXPLORATION = 1
    EPISODES = 2
    SAMPLING = 3
    REANALYSE = 4
    TRAINING_GLOBALS = 5
    EVALUATION = 6


def generator(seed: int, stream: Stream, *branch: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *branch)))


def episode_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Never below 2²⁰, so that the seeds that people type into `deploy` give episodes that training has not seen."""
    return rng.integers(2**20, 2**31, count).tolist()


def search_threads(settings: PolicySettings) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return settings.num_threads or min(cores, _MOST_THREADS)


def torch_threads(settings: PolicySettings, model: torch.nn.Module) -> int:
    is_small = sum(weight.numel() for weight in model.parameters()) < _SMALL_MODEL and not settings.model.images
    return settings.num_threads or (1 if is_small else torch.get_num_threads())


class Isolation:
    """Inside `active()`, the global generators of Python, NumPy and torch are the agent's own.

    Our code does not use them, but users' environments, dropout and weight initialisation do.
    """

    def __init__(self, rng: np.random.Generator, threads: int | None = None, cuda: bool = False) -> None:
        seed, self._threads, self._cuda = int(rng.integers(2**32)), threads, cuda
        devices = ["cpu", "cuda"] if cuda else ["cpu"]
        self._state: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            *(torch.Generator(device).manual_seed(seed).get_state() for device in devices),
        )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer, outer_threads = self._exchange(self._state), torch.get_num_threads()
        torch.set_num_threads(self._threads or outer_threads)
        try:
            yield
        finally:
            torch.set_num_threads(outer_threads)
            self._state = self._exchange(outer)

    def _exchange(self, state: tuple[Any, ...]) -> tuple[Any, ...]:
        previous: tuple[Any, ...] = (random.getstate(), np.random.get_state(), torch.get_rng_state())  # noqa: NPY002
        random.setstate(state[0])
        np.random.set_state(state[1])  # noqa: NPY002
        torch.set_rng_state(state[2])
        if self._cuda:
            previous += (torch.cuda.get_rng_state(),)
            torch.cuda.set_rng_state(state[3])
        return previous
