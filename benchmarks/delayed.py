"""Small tasks whose rewards come long after the actions that earn them. A short horizon gets each of them wrong."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class _Timed(gymnasium.Env):
    """Lasts 60 steps, and shows the time and one amount. `shift` is added to every reward."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (2,), np.float32)

    def __init__(self, shift: float = 0.0, terminates: bool = False) -> None:
        self._shift, self._terminates = shift, terminates

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.amount = 0, 0.0
        return np.zeros(2, np.float32), {}

    def step(self, action: Any) -> Step:
        reward = self._pay(int(action)) + self._shift
        self.time += 1
        is_over, seen = self.time == 60, np.array([self.time / 60, self.amount], np.float32)
        return seen, reward, is_over and self._terminates, is_over and not self._terminates, {}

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
