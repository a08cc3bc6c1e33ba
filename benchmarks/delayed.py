"""Small tasks whose rewards come long after the actions that earn them. A short horizon gets each of them wrong.

python benchmarks/delayed.py    # prints each seed's score after 10,000 steps, in five minutes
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


class Harvest(_Timed):
    """Action 1 costs 0.5. In the first 20 steps, each also earns 1 at the very last step. The best score is 10."""

    def _pay(self, action: int) -> float:
        self.amount += action * (self.time < 20) / 20
        return 20.0 * self.amount * (self.time == 59) - 0.5 * action


class Orchard(gymnasium.Env):
    """Action 1 costs 0.2, and earns 0.6 after 35 steps, if that is within the episode's 60. The best score is 10."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (36,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.planted = 0, [0] * 35
        return np.zeros(36, np.float32), {}

    def step(self, action: Any) -> Step:
        reward = 0.6 * self.planted[0] - 0.2 * int(action)
        self.time, self.planted = self.time + 1, [*self.planted[1:], int(action)]
        return np.array([self.time / 60, *self.planted], np.float32), reward, False, self.time == 60, {}


def score(task: type[gymnasium.Env], seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(None, seed, folder, cfg={"policy.num_threads": 1, "log.progress": False}, env=task)
        agent.train(10_000)
        return round(agent.deploy().eval_value, 2)


if __name__ == "__main__":
    for task in (Patience, Savings, Upkeep, Harvest, Orchard):
        print(task.__name__, [score(task, seed) for seed in range(5)], flush=True)
