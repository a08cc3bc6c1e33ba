"""Replay: storage, priorities, and the order of reanalysis."""

from typing import Any

from lzero_ext.replay.records import Batch, Moves, Positions, Transitions

__all__ = ["Batch", "Moves", "Positions", "ReplayBuffer", "Transitions"]


def __getattr__(name: str) -> Any:
    if name != "ReplayBuffer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lzero_ext.run.replay_buffer import ReplayBuffer  # it writes files, so nothing here may load it sooner

    return ReplayBuffer
