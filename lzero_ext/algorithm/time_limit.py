"""Finds out from the collected steps how long an episode may last. `Network.discount` follows that."""

import numpy as np

from lzero_ext.config.settings import Settings
from lzero_ext.model.network import Network
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable


class TimeLimit(Resumable):
    saved = ("_lengths", "_serials")

    def __init__(self, settings: Settings) -> None:
        self._is_own = settings.env.collect_max_episode_steps is None  # a cut of ours says nothing about the task
        self._only_first = settings.policy.episode_cut_share > 0  # the others' episodes may be cut too
        self._lengths: dict[int, int] = {}  # of each environment's running episode
        self._serials: dict[int, int] = {}  # that its next step will have, unless the episode is dropped

    def note(self, new: Transitions, network: Network) -> None:
        steps = zip(new.env_id.tolist(), new.serial.tolist(), new.terminated, new.truncated, strict=True)
        for env_id, serial, terminated, truncated in steps:
            length = 1 + (self._lengths[env_id] if self._serials.get(env_id) == serial else 0)
            self._lengths[env_id], self._serials[env_id] = 0 if terminated or truncated else length, serial + 1
            if truncated and not terminated and self._is_own and not (env_id and self._only_first) and network.has_q:
                network.model.q_heads.time_limit.clamp_(min=length)

    def note_logs(self, logs: Transitions, network: Network) -> None:
        """A log also stops at a gap, or where its file ends. So a cut counts only if no episode is longer."""
        ends = np.flatnonzero(logs.terminated | logs.truncated)
        lengths = np.diff(ends, prepend=-1)
        if network.has_q and not logs.terminated[ends[lengths == lengths.max()]].all():
            network.model.q_heads.time_limit.clamp_(min=int(lengths.max()))
