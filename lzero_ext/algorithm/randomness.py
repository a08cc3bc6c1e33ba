"""An agent's random numbers, kept apart from those of the process that it runs in."""

import contextlib
import enum
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from lzero_ext.resumable import Resumable


class Stream(enum.IntEnum):
    """An agent's independent streams of random numbers."""

    WEIGHTS = 0
    EXPLORATION = 1
    EPISODES = 2
    SAMPLING = 3
    REANALYSE = 4
    TRAINING_GLOBALS = 5
    EVALUATION = 6
    ACTORS = 7


def generator(seed: int, stream: Stream, *branch: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *branch)))


def episode_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Never below 2²⁰, so that the seeds that people type into `deploy` give episodes that training has not seen."""
    return rng.integers(2**20, 2**31, count).tolist()


class Isolation(Resumable):
    """Inside `active()`, the global generators of Python, NumPy and torch are the agent's own.

    Our code does not use them, but users' environments, dropout and weight initialisation do.
    """

    def __init__(self, rng: np.random.Generator, threads: int | None = None, cuda: bool = False) -> None:
        seed, self._threads, self._cuda = int(rng.integers(2**32)), threads, cuda
        self._is_active = False
        self._own: dict[str, Any] = {
            "python": random.Random(seed).getstate(),
            "numpy": np.random.RandomState(seed).get_state(),
            **{device: torch.Generator(device).manual_seed(seed).get_state() for device in ["cpu"] + ["cuda"] * cuda},
        }

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer, outer_threads = self._read_globals(), torch.get_num_threads()
        self._set_globals(self._own)
        torch.set_num_threads(self._threads or outer_threads)
        self._is_active = True
        try:
            yield
        finally:
            self._own, self._is_active = self._read_globals(), False
            torch.set_num_threads(outer_threads)
            self._set_globals(outer)

    def state(self) -> dict[str, Any]:
        state = self._read_globals() if self._is_active else self._own
        version, words, spare = state["python"]
        return state | {"python": (version, np.array(words, np.int64), spare)}

    def restore(self, state: Mapping[str, Any]) -> None:
        """A save from another device leaves this one's generator as it is."""
        version, words, spare = state["python"]
        self._own |= {**state, "python": (version, tuple(words.tolist()), spare), "numpy": tuple(state["numpy"])}

    def _read_globals(self) -> dict[str, Any]:
        state = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": torch.get_rng_state()}  # noqa: NPY002
        return state | ({"cuda": torch.cuda.get_rng_state()} if self._cuda else {})

    def _set_globals(self, state: Mapping[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])  # noqa: NPY002
        torch.set_rng_state(state["cpu"])
        if self._cuda:
            torch.cuda.set_rng_state(state["cuda"])


def globals_kept() -> contextlib.AbstractContextManager[None]:
    """For a block that seeds or draws from the global generators."""
    return Isolation(np.random.default_rng(0)).active()
