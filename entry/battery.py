"""A battery that trades against hourly prices, and the rule that runs it today. docs/logs.md uses both.

python entry/battery.py    # writes the rule's logs as battery.csv, learns from them, and writes battery.onnx
"""

import csv

import gymnasium
import numpy as np
from gymnasium import spaces

HOURS, LEVELS, EFFICIENCY, WEAR = 24, 4, 0.95, 1.0
COLUMNS = {"observation": ["hour", "charge", "price"], "action": "order", "reward": "profit"}
COLUMNS |= {"episode": "day", "terminated": "day_over"}


class Battery(gymnasium.Env):
    """Each hour it sells a quarter of its capacity (−1), waits (0) or buys one (1). An episode is a day.

    Prices have a morning and an evening peak, a level that differs from day to day, and noise.
    """

    observation_space = spaces.Box(np.float32([0, 0, -np.inf]), np.float32([HOURS, LEVELS, np.inf]))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        hours = np.arange(HOURS + 1)
        peaks = 25 * np.exp(-(((hours - 8) / 2) ** 2)) + 45 * np.exp(-(((hours - 19) / 2.5) ** 2))
        self.prices = self.np_random.normal(40, 8) + peaks + self.np_random.normal(0, 5, HOURS + 1)
        self.hour = self.charge = 0
        return self._observe(), {}

    def step(self, action):
        moved, price = int(np.clip(action, -self.charge, LEVELS - self.charge)), self.prices[self.hour]
        profit = -moved * price * (EFFICIENCY if moved < 0 else 1 / EFFICIENCY) - WEAR * abs(moved)
        self.hour, self.charge = self.hour + 1, self.charge + moved
        return self._observe(), float(profit), self.hour == HOURS, False, {}

    def _observe(self):
        return np.float32([self.hour, self.charge, self.prices[self.hour]])


def rule(observation):
    """Buy below one price and sell above another, and empty the battery before the day ends."""
    hour, charge, price = observation
    return -1 if price > 60 or HOURS - hour <= charge else 1 if price < 40 and hour < 20 else 0


def write_logs(path, days=1000, overruled=0.15):
    """Operators overrule the rule now and then. Only such variety shows what another order would have earned."""
    env, rng = Battery(), np.random.default_rng(0)
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["day", "hour", "charge", "price", "order", "profit", "day_over"])
        for day in range(days):
            seen, is_over = env.reset(seed=1000 + day)[0], False
            while not is_over:
                order = int(rng.integers(-1, 2)) if rng.random() < overruled else rule(seen)
                after, profit, is_over, *_ = env.step(order)
                table.writerow([day, *(f"{number:.4g}" for number in seen), order, f"{profit:.2f}", is_over])
                seen = after


if __name__ == "__main__":
    from lzero_ext import EfficientZeroAgent

    write_logs("battery.csv")
    spaces_only = {"observation_space": Battery.observation_space, "action_space": Battery.action_space}
    agent = EfficientZeroAgent(exp_name="runs/battery", eval_env=Battery, **spaces_only)
    agent.fit("battery.csv", columns=COLUMNS)
    print(agent.compare(rule, seeds=range(200)))
    print(agent.export_onnx("battery.onnx", seeds=range(200)))
