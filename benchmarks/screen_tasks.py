"""Tasks that show only a screen."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE = 64


class Fireflies(gymnasium.Env):
    """A net of 5×5 pixels catches insects of 2×2 that fly over a meadow. A firefly earns 1, and a wasp costs 1.

    What is caught appears again elsewhere. `chase` plays it well.
    """

    action_space, observation_space = spaces.Discrete(5), spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    _MOVES = 3 * np.array([(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)])
    _WORTH = np.array([1, 1, 1, -1, -1])
    _MEADOW = (np.random.default_rng(0).random((SIDE, SIDE, 1)) * (20, 70, 20)).astype(np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._net = 0, np.full(2, SIDE // 2)
        self._places, self._speeds = np.zeros((2, len(self._WORTH), 2))
        self._release(np.ones(len(self._WORTH), bool))
        return self._view(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time, self._net = self._time + 1, (self._net + self._MOVES[action]).clip(2, SIDE - 3)
        self._speeds[np.abs(self._places + self._speeds - SIDE / 2) > SIDE / 2 - 2] *= -1
        self._places += self._speeds
        is_caught = (np.abs(self._places - self._net) <= 4).all(1)
        self._release(is_caught)
        return self._view(), float(self._WORTH @ is_caught), False, self._time == 200, {}

    def chase(self) -> int:
        """The move towards the nearest firefly."""
        ahead = (self._places + 2 * self._speeds)[self._WORTH > 0]
        return int(np.linalg.norm(ahead[:, None] - self._net - self._MOVES, axis=2).min(0).argmin())

    def _release(self, which: np.ndarray) -> None:
        self._places[which] = self.np_random.uniform(2, SIDE - 2, (which.sum(), 2))
        self._speeds[which] = self.np_random.uniform(-1, 1, (which.sum(), 2))

    def _view(self) -> np.ndarray:
        screen, (y, x) = self._MEADOW.copy(), self._net
        screen[y - 2 : y + 3, x - 2 : x + 3] = 120, 160, 255
        for (y, x), worth in zip(self._places.astype(int), self._WORTH, strict=True):
            screen[y : y + 2, x : x + 2] = (255, 255, 90) if worth > 0 else (255, 40, 40)
        return screen
