"""Replay: storage, priorities, targets, and the order of reanalysis."""

from lzero_ext.replay.buffer import ReplayBuffer
from lzero_ext.replay.records import Batch, Positions, Transitions

__all__ = ["Batch", "Positions", "ReplayBuffer", "Transitions"]
