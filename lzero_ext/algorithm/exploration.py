"""Exploration for as long as nothing tells one action from another: each is held for a while.

Independent random actions mostly cancel out, and a model that has seen no difference in reward cannot do better.
Holding actions is the idea of εz-greedy (Dabney et al., arXiv 2006.01782).
"""

import numpy as np

from lzero_ext.model.actions import Listed
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable


class ActionHold(Resumable):
    saved = ("is_active", "_held", "_steps_left", "_first_reward")

    def __init__(self, longest_hold: int, actions: Listed, envs: int, rng: np.random.Generator) -> None:
        self._longest_hold, self._actions, self._rng = longest_hold, actions, rng
        self._held = np.zeros((envs, actions.size), np.float32) if actions.vector_size else np.zeros(envs, np.int64)
        self._steps_left = np.zeros(envs, np.int64)
        self._first_reward: float | None = None
        self.is_active = longest_hold > 1

    def apply(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Keep each held action while it lasts and is legal. Otherwise take up the proposed one."""
        renew = (self._steps_left == 0) | ~self._actions.allowed(self._held, legal)
        lengths = ((self._longest_hold + 1) ** self._rng.random(len(legal))).astype(np.int64)  # log-uniform
        self._held[renew] = actions[renew]
        self._steps_left = np.where(renew, lengths, self._steps_left) - 1
        return self._held.copy()

    def observe(self, new: Transitions) -> None:
        self.note_rewards(new)
        self._steps_left[new.terminated | new.truncated] = 0

    def note_rewards(self, new: Transitions) -> None:
        """It ends for good once two rewards differ, or a termination cuts a stream of non-zero ones."""
        if self._first_reward is None:
            self._first_reward = float(new.reward[0])
        self.is_active = not ((new.reward != self._first_reward).any() or (self._first_reward and new.terminated.any()))
