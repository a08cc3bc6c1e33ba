"""Exploration beside the search's noise: now and then, a random action is held for a while.

Independent random actions mostly cancel out, and a search cannot aim for a reward that the model has never seen.
Holding actions is the idea of εz-greedy (Dabney et al., arXiv 2006.01782).

Early episodes may also be cut short. A body that has fallen over, and goes on for long, would learn to move like that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.actions import Listed
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable

# Each share of random steps falls as 1 / (1 + count / the count that halves it).
_LASTING_STEPS = 3000
_SEEKING_SHARE, _SEEKING_STEPS, _SEEKING_FINDS = 0.5, 12_000, 3
_SHARE_OF_EPISODE = 0.05  # the longest hold, once the seeking is over
_SHORTEST_CUT, _DENSE_FINDS = 100, 0.1  # in steps, and as a share of the steps
_MOST_COMPARED = 10_000  # of the steps that come at once, as logs do


class Strength(NamedTuple):
    share: float  # of the steps
    longest_hold: float
    longest_episode: float = math.inf
    spares_first: bool = True  # one environment of a run is never cut, and sees the task to its end


class ExplorationClock(Resumable):
    """Says how hard to explore: harder while the task has given little feedback.

    Feedback is a positive reward, a termination, or a reward that changes although the action does not. A cost for
    each step or for the action alone is none, since it says nothing about where to go.
    """

    saved = ("_steps", "_episodes", "_finds", "_has_terminated", "_last")

    def __init__(self, settings: PolicySettings) -> None:
        self._first_share, self._longest_hold = settings.random_action_share, settings.max_action_hold
        self._cut_share, self._has_terminated = settings.episode_cut_share, False
        self._steps = self._episodes = self._finds = 0
        self._last: dict[int, list[Any]] = {}  # each environment's action and reward

    def note(self, new: Transitions) -> None:
        self._steps += len(new.reward)
        self._episodes += int((new.terminated | new.truncated).sum())
        is_feedback = new.terminated | (new.reward > 0)
        columns = (column[:_MOST_COMPARED].tolist() for column in (new.env_id, new.action, new.reward))
        for row, (env_id, action, reward) in enumerate(zip(*columns, strict=True)):
            last_action, last_reward = self._last.get(env_id, (None, None))
            is_feedback[row] |= action == last_action and reward != last_reward
            self._last[env_id] = [action, reward]
        self._finds += int(is_feedback.sum())
        self._has_terminated = self._has_terminated or bool(new.terminated.any())

    def strength(self) -> Strength:
        lasting = self._first_share / (1 + self._steps / _LASTING_STEPS)
        seeking = _SEEKING_SHARE / (1 + self._steps / _SEEKING_STEPS) / (1 + self._finds / _SEEKING_FINDS)
        if 0 < lasting < seeking:
            return Strength(seeking, self._longest_hold)
        hold = min(self._longest_hold, max(1, _SHARE_OF_EPISODE * self._steps / (self._episodes + 1)))
        return Strength(lasting, hold, self._longest_episode())

    def _longest_episode(self) -> float:
        """No cut where failures end by themselves, or where a reward may lie beyond it."""
        if not self._cut_share or self._has_terminated or self._finds < _DENSE_FINDS * self._steps:
            return math.inf
        return max(_SHORTEST_CUT, self._cut_share * self._steps)


class RandomHolds(Resumable):
    saved = ("_held", "_steps_left")

    def __init__(self, actions: Listed, envs: int, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng
        self._held = np.zeros((envs, actions.size), np.float32) if actions.vector_size else np.zeros(envs, np.int64)
        self._steps_left = np.zeros(envs, np.int64)

    def apply(self, proposed: np.ndarray, legal: np.ndarray, strength: Strength) -> np.ndarray:
        """The actions to play. A hold's length is log-uniform, and it ends early if its action becomes illegal."""
        share, longest = strength.share, strength.longest_hold
        if not share:
            return proposed
        left, mean_length = self._steps_left, max(1, longest / math.log(longest + 1) - 0.5)
        left[~self._actions.allowed(self._held, legal)] = 0
        chance, length = self._rng.random((2, len(legal)))
        starts = (left == 0) & (chance < share / (share + mean_length * (1 - share)))
        if starts.any():
            self._held[starts] = self._actions.bold(legal[starts], self._rng)
            left[starts] = (longest + 1) ** length[starts]
        actions, holds = proposed.copy(), left > 0
        actions[holds] = self._held[holds]
        left -= holds
        return actions

    def let_go(self, env_ids: list[int]) -> None:
        self._steps_left[env_ids] = 0
