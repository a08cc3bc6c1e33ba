"""Orders stock from two suppliers, with the open orders hidden and a limit on express orders. docs/stock.md follows it.

python entry/stock.py    # trains, compares with a schedule, writes stock.onnx, and plays with that file alone
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

DAYS, DEMAND, MOST, SHORTAGE = 112, (6, 6, 7, 8, 11, 14, 4), 20, 9.0
LEAD_TIMES, SURCHARGES = (4, 2), (0.0, 1.0)  # of the usual supplier, and of the express one


class Stock(gymnasium.Env):
    """It shows the weekday and what is on the shelf. A unit left over costs 1 a day, and a lost sale 9."""

    observation_space = spaces.Dict(shelf=spaces.Box(0, np.inf, (1,)), weekday=spaces.Discrete(7))
    action_space = spaces.Dict(quantity=spaces.Discrete(MOST + 1), supplier=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.shelf, self.arrivals = 0, 12, np.zeros(DAYS + max(LEAD_TIMES))
        self.arrivals[1:4] = 8
        return self._observe(), {}

    def step(self, action):
        if not is_legal(self._observe(), action):
            raise ValueError(f"{action} cannot be ordered on day {self.day}")
        self.arrivals[self.day + LEAD_TIMES[action["supplier"]]] += action["quantity"]
        left = self.shelf - self.np_random.poisson(DEMAND[self.day % 7])
        cost = max(left, -SHORTAGE * left) + SURCHARGES[action["supplier"]] * action["quantity"]
        self.day += 1
        self.shelf = max(left, 0) + self.arrivals[self.day]
        return self._observe(), -float(cost), False, self.day == DAYS, {}

    def _observe(self):
        return {"shelf": np.float32([self.shelf]), "weekday": self.day % 7}


def is_legal(observation, action):
    """The express van holds 8 units, and does not run at the weekend."""
    return bool(action["supplier"] == 0 or (action["quantity"] <= 8 and observation["weekday"] < 5))


def schedule(observation):
    """Without knowing the open orders: as much as is usually sold on the day of the delivery."""
    return {"quantity": DEMAND[(observation["weekday"] + LEAD_TIMES[0]) % 7], "supplier": 0}


def play_with_file(path, seed=0):
    """A season's cost a day, with nothing but onnxruntime."""
    import onnxruntime

    session, env, cost = onnxruntime.InferenceSession(path), Stock(), 0.0
    orders = [{"quantity": quantity, "supplier": supplier} for quantity in range(MOST + 1) for supplier in range(2)]
    (size,) = (port.shape[1] for port in session.get_inputs() if port.name == "memory")
    seen, memory = env.reset(seed=seed)[0], np.zeros((1, size), np.float32)
    for _ in range(DAYS):
        feed = {"shelf": seen["shelf"][None], "weekday": np.int64([seen["weekday"]]), "memory": memory}
        feed["action_mask"] = np.array([[is_legal(seen, order) for order in orders]])
        quantity, supplier, memory = session.run(["action.quantity", "action.supplier", "next_memory"], feed)
        seen, reward, *_ = env.step({"quantity": quantity[0], "supplier": supplier[0]})
        cost -= reward
    return cost / DAYS


if __name__ == "__main__":
    from lzero_ext import EfficientZeroAgent

    agent = EfficientZeroAgent(env=Stock, exp_name="runs/stock", cfg={"policy.model.memory": True}, is_legal=is_legal)
    agent.train(step=int(sys.argv[1]) if sys.argv[1:] else 40_000)
    print(agent.compare(schedule, seeds=range(30)))
    agent.export_onnx("stock.onnx", seeds=range(10))
    print(f"The file alone: {play_with_file('stock.onnx'):.2f} a day")
