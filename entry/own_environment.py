"""Train on an environment of your own, from one file: walk to a goal on a small grid."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext import EfficientZeroAgent

SIZE = 5
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class GridWalk(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = spaces.Dict({name: spaces.Box(0, SIZE - 1, (2,), np.int64) for name in ("walker", "goal")})
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        cells = self.np_random.choice(SIZE * SIZE, 2, replace=False)
        self.walker, self.goal = np.stack(np.divmod(cells, SIZE), axis=1)
        self.steps = 0
        return self._observation(), self._info()

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.walker = self.walker + MOVES[action]
        self.steps += 1
        info = self._info()
        return self._observation(), float(info["is_success"]), info["is_success"], self.steps == 20, info

    def render(self) -> np.ndarray:
        picture = np.full((SIZE, SIZE, 3), 240, np.uint8)
        picture[tuple(self.goal)], picture[tuple(self.walker)] = (40, 160, 80), (50, 90, 200)
        return picture.repeat(48, axis=0).repeat(48, axis=1)

    def _observation(self) -> dict:
        return {"walker": self.walker, "goal": self.goal}

    def _info(self) -> dict:
        reachable = self.walker + MOVES
        on_the_grid = ((reachable >= 0) & (reachable < SIZE)).all(axis=1)
        return {"action_mask": on_the_grid, "is_success": bool((self.walker == self.goal).all())}


if __name__ == "__main__":
    agent = EfficientZeroAgent(env=GridWalk, exp_name="runs/grid-walk")
    agent.train(step=6_000)
    print("Success rate:", agent.best.batch_evaluate(50).success_rate)
    print("Video:", agent.deploy(enable_save_replay=True, concatenate_all_replay=True, seed=[0, 1, 2]).videos[-1])
