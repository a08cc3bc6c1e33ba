"""Chooses the number that rewards are divided by, so that returns of any size fit the supports."""

import numpy as np

from lzero_ext.config.settings import PolicySettings
from lzero_ext.fast.jit import kernel
from lzero_ext.messages import logger
from lzero_ext.model.support import supports_of
from lzero_ext.resumable import Resumable


class RewardScale(Resumable):
    """The mean size of the non-zero rewards, moved until the largest return is 2.5% to 25% of the support's limit.

    Once a head has been trained on a non-zero reward, the scale changes only when returns near the support's edge.
    """

    saved = ("value", "settled", "_running", "_largest_return", "_total_size", "_count")

    def __init__(self, settings: PolicySettings) -> None:
        self._automatic = settings.reward_scale is None
        self._glides = settings.model.num_q_heads > 0
        self._discount = settings.discount_factor
        self._limit = min(support.limit for support in supports_of(settings.model))
        self._running: dict[int, float] = {}  # each environment's discounted sum of past rewards
        self._largest_return = self._total_size = 0.0
        self._count = 0
        self.value = settings.reward_scale or 1.0
        self.settled = False

    @property
    def reward_seen(self) -> bool:
        return self._count > 0

    def settle(self) -> None:
        """Call when the heads are trained."""
        self.settled = self.settled or self.reward_seen

    def update(self, env_ids: np.ndarray, rewards: np.ndarray, ended: np.ndarray) -> None:
        running = np.array([self._running.get(env_id, 0.0) for env_id in range(env_ids.max(initial=-1) + 1)])
        sums = self._largest_return, self._total_size
        self._largest_return, self._total_size = _add_rewards(env_ids, rewards, ended, self._discount, running, sums)
        self._running.update(enumerate(running.tolist()))
        self._count += int(np.count_nonzero(rewards))
        if self._automatic and self._glides and self.settled:
            self.value = max(self.value, self._largest_return / (0.25 * self._limit))
        outgrown = self._largest_return > 0.75 * self._limit * self.value
        if self._automatic and self.reward_seen and (outgrown or not self.settled):
            roomy = self._largest_return / (0.25 * self._limit)
            self.value = min(max(self._total_size / self._count, roomy), 10 * roomy)
            if self.settled:
                logger.info(f"Returns have grown, so rewards are now divided by {self.value:.3g} inside the model.")


@kernel
def _add_rewards(
    env_ids: np.ndarray, rewards: np.ndarray, ended: np.ndarray, discount: float, running: np.ndarray, sums: tuple
) -> tuple[float, float]:
    """A kernel, since logs bring millions of steps at once. `sums` are the largest return and the rewards' size."""
    largest, total = sums
    for i in range(len(rewards)):
        discounted = discount * running[env_ids[i]] + rewards[i]
        running[env_ids[i]] = 0.0 if ended[i] else discounted
        largest, total = max(largest, abs(discounted)), total + abs(rewards[i])
    return largest, total
