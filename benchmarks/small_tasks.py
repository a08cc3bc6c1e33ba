"""Small tasks on which to try the rules that were made for other ones."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Rain(gymnasium.Env):
    """Drops fall on a 10×10 grid, one every five steps, and a bucket earns 1 for each that it catches.

    The best score is about 17. With `zoom`, the grid is drawn as a screen, with each thing a quarter of its cell.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, zoom: int = 1) -> None:
        self._zoom = zoom
        shape, peak = ((10, 10, 2), 1) if zoom == 1 else ((10 * zoom, 10 * zoom, 1), 255)
        self.observation_space = spaces.Box(0, peak, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._bucket, self._drops = 0, 5, np.zeros((10, 10), np.uint8)
        return self._view(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._bucket = min(max(self._bucket + int(action) - 1, 0), 9)
        reward, self._drops = float(self._drops[8, self._bucket]), np.roll(self._drops, 1, 0)
        self._drops[9] = 0
        self._drops[0, self.np_random.integers(10)] = self._time % 5 == 0
        self._time += 1
        return self._view(), reward, False, self._time == 100, {}

    def _view(self) -> np.ndarray:
        bucket = np.zeros_like(self._drops)
        bucket[9, self._bucket] = 1
        if self._zoom == 1:
            return np.stack([self._drops, bucket], -1)
        corner = np.arange(self._zoom) < self._zoom // 2
        return np.kron(255 * (self._drops | bucket), np.outer(corner, corner))[..., None].astype(np.uint8)


class Meteors(gymnasium.Env):
    """A ship moves on a 9×9 grid. Stars fall every second step and earn 1, and rocks fall every third and end it all.

    Nothing shows those clocks, new things appear at random, and one action in ten is replaced by the one before.
    """

    action_space, observation_space = spaces.Discrete(5), spaces.Box(0, 1, (9, 9, 3), np.uint8)
    _MOVES = ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._last, self._ship, self._grid = 0, 0, (8, 4), np.zeros((9, 9, 3), np.uint8)
        self._grid[8, 4, 0] = 1
        return self._grid.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time, self._last = self._time + 1, int(action) if self.np_random.random() >= 0.1 else self._last
        (y, x), (dy, dx), grid = self._ship, self._MOVES[self._last], self._grid
        self._ship, grid[y, x, 0] = (min(max(y + dy, 1), 8), min(max(x + dx, 0), 8)), 0
        for plane, period, density in ((1, 2, 0.025), (2, 3, 0.12)):
            if self._time % period == 0:
                grid[..., plane] = np.vstack([self.np_random.random(9) < density, grid[:-1, :, plane]])
        _, star, rock = grid[self._ship]
        grid[self._ship] = 1, 0, rock
        return grid.copy(), float(star), bool(rock), self._time == 400, {}


class Stock(gymnasium.Env):
    """Orders of 0 to 20 come after four days. A unit left over costs 1 a day, and a lost sale `shortage`.

    Demand is Poisson, with a weekly pattern. The best rule that we found, which orders up to a level for each weekday,
    costs 9.12 a day. Tuned again for a shortage cost of 30, it costs 12.9.
    """

    action_space, observation_space = spaces.Discrete(21), spaces.Box(0, np.inf, (11,), np.float32)
    DAYS, _DEMAND = 112, (6, 6, 7, 8, 11, 14, 4)

    def __init__(self, shortage: float = 9.0) -> None:
        self.shortage = shortage

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._day, self._stock, self._orders = 0, 12, (8, 8, 8)
        return self._seen(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        left = self._stock - int(self.np_random.poisson(self._DEMAND[self._day % 7]))
        self._day, self._stock = self._day + 1, max(left, 0) + self._orders[0]
        self._orders = (*self._orders[1:], int(action))
        return self._seen(), -float(max(left, -self.shortage * left)), False, self._day == self.DAYS, {}

    def _seen(self) -> np.ndarray:
        return np.array([*(day == self._day % 7 for day in range(7)), self._stock, *self._orders], np.float32)


class Corridor(gymnasium.Env):
    """Only the far end pays, 30 steps to the right. A random walk hardly gets there in the episode's 100."""

    action_space, observation_space = spaces.Discrete(3), spaces.Box(0, 30, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = self._place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time, self._place = self._time + 1, max(self._place + int(action) - 1, 0)
        return np.float32([self._place]), float(self._place == 30), self._place == 30, self._time == 100, {}


class Gambler(gymnasium.Env):
    """Stake 1 to 4 on a coin that wins 40% of the time, to get from 4 to 16. Always staking 4 scores 0.12."""

    action_space, observation_space = spaces.Discrete(4), spaces.Discrete(17)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._money = 4
        return 4, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        stake = min(int(action) + 1, self._money, 16 - self._money)
        self._money += stake if self.np_random.random() < 0.4 else -stake
        return self._money, float(self._money == 16), self._money in (0, 16), False, {}


class _Counting(pettingzoo.AECEnv):
    """A game whose position is a few counts, shown as one-hot rows. Each move passes the turn."""

    possible_agents = ("first", "second")
    rows: int
    length: int

    def __init__(self) -> None:
        super().__init__()
        self.metadata = {"name": type(self).__name__}

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (self.rows, self.length))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(3)

    def observe(self, agent: str) -> np.ndarray:
        """The player's own count comes first."""
        return np.eye(self.length, dtype=np.float32)[self.counts[:: 1 if agent == self.agent_selection else -1]]

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {name: {} for name in self.agents}
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.rng = np.random.default_rng(seed)
        self.counts = self._first_counts()

    def step(self, action: Any) -> None:
        """Whoever brings their count to 0 wins."""
        self.counts[0] = max(self._count_after(int(action)), 0)
        if self.counts[0] == 0:
            self.rewards = {name: 1 if name == self.agent_selection else -1 for name in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        self.counts.reverse()
        self.agent_selection = "second" if self.agent_selection == "first" else "first"

    def _first_counts(self) -> list[int]:
        raise NotImplementedError

    def _count_after(self, action: int) -> int:
        raise NotImplementedError


class Race(_Counting):
    """Go 4 steps, or 4 to 10 half the time, or 40 one time in ten. Near counts are worth nearly the same."""

    rows, length = 2, 64

    def _first_counts(self) -> list[int]:
        return self.rng.integers(10, self.length, 2).tolist()

    def _count_after(self, action: int) -> int:
        steps, chance = ((4, 1), (int(self.rng.integers(4, 11)), 0.5), (40, 0.1))[action]
        return self.counts[0] - steps * int(self.rng.random() < chance)

    @staticmethod
    def opponent(observation: np.ndarray) -> int:
        """It takes the long shot when it is behind."""
        own, other = observation.argmax(1)
        return 2 if own > other + 4 else 0


class Matches(_Counting):
    """Take one to three matches from one pile. Near counts are worth the opposite."""

    rows, length = 1, 32

    def _first_counts(self) -> list[int]:
        return [int(self.rng.integers(5, self.length))]

    def _count_after(self, action: int) -> int:
        return self.counts[0] - 1 - action

    @staticmethod
    def opponent(observation: np.ndarray) -> int:
        """It makes no mistake, so the best score is 0."""
        return max(int(observation.argmax()) % 4 - 1, 0)
