"""Small tasks whose rewards come long after the actions that earn them. A short horizon gets each of them wrong.

python benchmarks/delayed.py    # prints each seed's score after 10,000 steps, in two minutes
"""

import tempfile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext import EfficientZeroAgent

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class _Timed(gymnasium.Env):
    """Lasts 60 steps, and shows the time and one amount."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.amount = 0, 0.0
        return np.zeros(2, np.float32), {}

    def step(self, action: Any) -> Step:
        reward = self._pay(int(action))
        self.time += 1
        return np.array([self.time / 60, self.amount], np.float32), reward, False, self.time == 60, {}

    def _pay(self, action: int) -> float:
        raise NotImplementedError


class Patience(_Timed):
    """Take 1 at the first step, or leave it and get 10 at step 55."""

    def _pay(self, action: int) -> float:
        if self.time == 0:
            self.amount = action
            return 1.0 - action
        return 10.0 * self.amount * (self.time == 54)


class Savings(_Timed):
    """Action 1 costs 0.2. In each of the first 25 steps, it also earns 0.6 at step 55. The best score is 10."""

    def _pay(self, action: int) -> float:
        self.amount += action * (self.time < 25) / 25
        return 15.0 * self.amount * (self.time == 54) - 0.2 * action


class Upkeep(_Timed):
    """Action 0 wears a machine, and action 1 costs 0.1. At step 58 it earns 16, less 0.3 for each step of wear.

    The best score is 10.3.
    """

    def _pay(self, action: int) -> float:
        self.amount += (1 - action) / 60 * (self.time < 57)
        return (16 - 18 * self.amount) * (self.time == 57) - 0.1 * action


def score(task: type[_Timed], seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(None, seed, folder, cfg={"policy.num_threads": 1, "log.progress": False}, env=task)
        agent.train(10_000)
        return round(agent.deploy().eval_value, 2)


if __name__ == "__main__":
    for task in (Patience, Savings, Upkeep):
        print(task.__name__, [score(task, seed) for seed in range(5)], flush=True)
