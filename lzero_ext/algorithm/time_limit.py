"""Finds out from the collected steps how long an episode may last. `Network.discount` follows that."""

from lzero_ext.config.settings import Settings
from lzero_ext.model.network import Network
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable


class TimeLimit(Resumable):
    saved = ("_lengths",)

    def __init__(self, settings: Settings) -> None:
        self._is_own = settings.env.collect_max_episode_steps is None  # a cut of ours says nothing about the task
        self._lengths: dict[int, int] = {}  # of each environment's running episode

    def note(self, new: Transitions, network: Network) -> None:
        for env_id, terminated, truncated in zip(new.env_id.tolist(), new.terminated, new.truncated, strict=True):
            length = self._lengths.get(env_id, 0) + 1
            self._lengths[env_id] = 0 if terminated or truncated else length
            if truncated and not terminated and self._is_own and network.has_q:
                network.model.q_heads.time_limit.clamp_(min=length)
