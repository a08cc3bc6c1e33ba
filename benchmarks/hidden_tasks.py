"""Tasks that hide a part of their state, or whose actions have several parts."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def showing(env_id: str, entries: list[int]) -> gymnasium.Env:
    """With only these entries of its observation."""
    env = gymnasium.make(env_id)
    space: Any = env.observation_space
    shown = spaces.Box(space.low[entries], space.high[entries])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[entries], shown)


class Cue(gymnasium.Env):
    """One of two lamps flashes in one of the first five steps. At the last step, naming it earns 1, and else costs 1.

    The observation also has a lamp for the last step, and a sensor that gives only noise.
    """

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (4,), np.float32)

    def __init__(self, length: int = 20) -> None:
        self._length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time, self._lamp, self._flash = 0, self.np_random.integers(2), self.np_random.integers(5)
        return self._view(), {}

    def step(self, action: Any) -> Step:
        self._time += 1
        is_last = self._time == self._length
        return self._view(), is_last * (1.0 if action == self._lamp else -1.0), is_last, False, {}

    def _view(self) -> np.ndarray:
        lamps = np.eye(2)[self._lamp] * (self._time == self._flash)
        return np.float32([*lamps, self._time == self._length - 1, self.np_random.normal()])


class Warehouse(gymnasium.Env):
    """`Stock` of small_tasks.py, as the real job has it. Orders of 0 to 20 take 4 days, and a lost sale costs 9.

    `shows_orders=False` hides the open orders. `truck` limits the sum of a day's orders, by a mask over all their
    combinations. With `express`, the action is a Dict, and supplier 1 delivers in 2 days for 1 more a unit.
    """

    DAYS, DEMAND, LEVELS = 112, (6, 6, 7, 8, 11, 14, 4), (42, 50, 48, 47, 45, 41, 35)

    def __init__(self, products: int = 1, shows_orders: bool = True, truck: int = 0, express: bool = False) -> None:
        self.products, self._shows_orders, self._truck, self._express = products, shows_orders, truck, express
        self.observation_space = spaces.Box(0, np.inf, (7 + products * (1 + 3 * shows_orders),), np.float32)
        self.action_space = spaces.MultiDiscrete([21] * products) if products > 1 else spaces.Discrete(21)
        if express:
            self.action_space = spaces.Dict({"quantity": self.action_space, "supplier": spaces.Discrete(2)})
        self._info = {"action_mask": np.indices([21] * products).sum(0).ravel() <= truck} if truck else {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._day, self._stock, self._orders = 0, np.full(self.products, 12), np.full((3, self.products), 8)
        return self._view(), dict(self._info)

    def step(self, action: Any) -> Step:
        order = np.ravel(action["quantity"] if self._express else action)
        if self._truck and order.sum() > self._truck:
            raise ValueError(f"the order {order} does not fit into the truck")
        rushed = order * bool(self._express and action["supplier"])
        left = self._stock - self.np_random.poisson(self.DEMAND[self._day % 7], self.products)
        cost = left.clip(0).sum() - 9 * left.clip(max=0).sum() + rushed.sum()
        self._stock, self._orders = left.clip(0) + self._orders[0], np.vstack([self._orders[1:], order - rushed])
        self._orders[0] += rushed
        self._day += 1
        return self._view(), -float(cost), False, self._day == self.DAYS, dict(self._info)

    def rule(self) -> Any:
        """Orders up to the best levels that we found for one product, and scales that down to fit the truck."""
        order = (self.LEVELS[self._day % 7] - self._stock - self._orders.sum(0)).clip(0, 20)
        order = order * self._truck // order.sum() if 0 < self._truck < order.sum() else order
        order = order if self.products > 1 else order[0]
        return {"quantity": order, "supplier": 0} if self._express else order

    def _view(self) -> np.ndarray:
        return np.float32(
            [*np.eye(7)[self._day % 7], *self._stock, *(self._orders.ravel() if self._shows_orders else ())]
        )
