"""Replay: the ring of steps, priorities, the order of reanalysis, and the buffer's files."""

from lzero_ext.replay.records import Batch, Moves, Positions, Transitions
from lzero_ext.replay.replay_buffer import ReplayBuffer

__all__ = ["Batch", "Moves", "Positions", "ReplayBuffer", "Transitions"]
