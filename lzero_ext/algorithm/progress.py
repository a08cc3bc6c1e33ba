"""Watches the collected steps for progress, and says what is most likely in the way where there is none."""

import numpy as np

from lzero_ext.model.network import Network
from lzero_ext.replay import Transitions
from lzero_ext.resumable import Resumable

NO_PROGRESS = "Training earns no more than it did at the start."
_PATIENCE = 1000  # updates before a lack of progress means anything
_RARE = 20  # rewards
_UNPREDICTABLE = 0.3


class Trend(Resumable):
    """The first values of a measure, and its latest ones."""

    saved = ("first", "latest")

    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most
        self.first, self.latest = list[float](), list[float]()

    def add(self, value: float, is_random: bool) -> None:
        is_early = not self.latest and len(self.first) < (self._most if is_random else self._least)
        (self.first if is_early else self.latest).append(value)
        del self.latest[: -self._most]

    def has_risen(self) -> bool:
        """By two standard errors."""
        first, latest = np.array(self.first), np.array(self.latest)
        if not len(latest):
            return False
        return bool(latest.mean() - first.mean() > 2 * (first.var() / len(first) + latest.var() / len(latest)) ** 0.5)


class ProgressCheck(Resumable):
    saved = (
        *("_rewards", "_returns", "_running", "_reward_range", "_paid_steps"),
        *("_has_terminated", "_has_varied", "_knows_start"),
    )

    def __init__(self, knows_start: bool = True) -> None:
        """A run that was saved without this record has nothing to compare with."""
        self._knows_start = knows_start
        self._rewards, self._returns = Trend(least=200, most=1000), Trend(least=4, most=50)
        self._running: dict[int, float] = {}  # each environment's return so far
        self._reward_range: list[float] = []
        self._paid_steps, self._has_terminated, self._has_varied = 0, False, False

    def note(self, new: Transitions) -> None:
        columns = new.env_id, new.reward, new.terminated | new.truncated, np.isnan(new.search_value)
        for env_id, reward, is_last, is_random in zip(*(column.tolist() for column in columns), strict=True):
            self._rewards.add(reward, is_random)
            self._running[env_id] = self._running.get(env_id, 0.0) + reward
            self._paid_steps += reward != 0
            if is_last:
                self._returns.add(self._running.pop(env_id), is_random)
        rewards = [*self._reward_range, *new.reward.tolist()]
        self._reward_range = [min(rewards), max(rewards)]
        self._has_terminated = self._has_terminated or bool(new.terminated.any())
        self._has_varied = self._has_varied or bool((new.next_observation != new.observation[:1]).any())

    def why_not_learning(self, network: Network, updates: int) -> str | None:
        """None if it is learning, if it is too early to say, or if no reward has been seen, which is said at once."""
        can_tell = self._knows_start and updates >= _PATIENCE and self._paid_steps
        if not can_tell or self._rewards.has_risen() or self._returns.has_risen():
            return None
        return f"{NO_PROGRESS} {self._reason(network)}"

    def _reason(self, network: Network) -> str:
        low, high = self._reward_range
        if low == high and not self._has_terminated:
            return (
                f"Every step has paid {low:g} and no episode has terminated, so no action looks better than another. "
                "If there is a goal, it has not been found: allow longer episodes, or reward progress towards it."
            )
        if not self._has_varied:
            return "The observation has never changed. Check that the environment shows its state."
        if self._paid_steps < _RARE:
            return f"Only {self._paid_steps} steps have paid a reward. Train longer, or reward progress towards them."
        if network.has_q and (share := float(network.model.q_heads.predictability)) < _UNPREDICTABLE:
            return (
                f"The model foresees only {share:.0%} of what a step changes. If that is chance, train longer. If the "
                "observation hides something, such as a speed, add it or set policy.model.memory to true."
            )
        return (
            "Train longer, and check that the actions can change the rewards. If they do so only hundreds of steps "
            "later, raise policy.discount_factor or env.action_repeat."
        )
