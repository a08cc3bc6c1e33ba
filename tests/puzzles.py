"""Small puzzles with a new level in each episode."""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Push(gymnasium.Env):
    """Push a box onto its mark, in a room of 5×5 with a few walls at its rim."""

    observation_space, action_space = spaces.Box(0, 1, (5, 5, 4), np.uint8), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.me, self.box, self.mark = 1 + np.transpose(divmod(self.np_random.permutation(9)[:3], 3))
        self.walls, self.time = np.zeros((5, 5), bool), 0
        self.walls[::4, ::4] = self.np_random.random((2, 2)) < 0.5
        return self.view(), {}

    def step(self, action):
        me, self.time = self.me + MOVES[action], self.time + 1
        box = self.box + MOVES[action] * (me == self.box).all()
        if self.is_free(me) and self.is_free(box):
            self.me, self.box = me, box
        is_solved = bool((self.box == self.mark).all())
        return self.view(), float(is_solved), is_solved, self.time == 20, {}

    def is_free(self, cell):
        return 0 <= min(cell) <= max(cell) < len(self.walls) and not self.walls[tuple(cell)]

    def view(self):
        planes = np.zeros((5, 5, 4), np.uint8)
        planes[..., 0] = self.walls
        for plane, cell in enumerate((self.me, self.box, self.mark), 1):
            planes[(*cell, plane)] = 1
        return planes


class PushWithFlag(Push):
    """A grid beside a vector is stored in another way."""

    observation_space = spaces.Dict({"grid": Push.observation_space, "flag": spaces.Discrete(2)})

    def view(self):
        return {"grid": super().view(), "flag": int(self.me[0] == 0)}


class Slide(Push):
    """Slide until a wall, and stop on the mark. Not every level can be solved."""

    observation_space = spaces.Box(0, 3, (6, 6), np.int64)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.walls, self.time = self.np_random.random((6, 6)) < 0.25, 0
        self.me, self.mark = self.np_random.permutation(np.argwhere(~self.walls))[:2]
        return self.view(), {}

    def step(self, action):
        while self.is_free(self.me + MOVES[action]):
            self.me = self.me + MOVES[action]
        is_solved, self.time = bool((self.me == self.mark).all()), self.time + 1
        return self.view(), float(is_solved), is_solved, self.time == 10, {}

    def view(self):
        codes = self.walls.astype(np.int64)
        codes[tuple(self.mark)], codes[tuple(self.me)] = 2, 3
        return codes


class Walk(Slide):
    """Walk to the mark. The places are numbers beside a map, and every reward is a little noisy."""

    observation_space = spaces.Dict(
        {"map": spaces.MultiBinary((6, 6)), "me": spaces.MultiDiscrete([6, 6]), "mark": spaces.MultiDiscrete([6, 6])}
    )

    def step(self, action):
        self.me = self.me + MOVES[action] * self.is_free(self.me + MOVES[action])
        is_solved, self.time = bool((self.me == self.mark).all()), self.time + 1
        reward = self.np_random.normal(1, 0.05) if is_solved else self.np_random.normal(0, 1e-4)
        return self.view(), reward, is_solved, self.time == 20, {}

    def view(self):
        return {"map": self.walls.astype(np.int8), "me": self.me, "mark": self.mark}


class Rotate(gymnasium.Env):
    """Sort five numbers by swapping the first two, or by turning all of them. Each step costs 1.

    The swap is barred while the 4 is first, and the mask says so.
    """

    observation_space, action_space = spaces.Dict({"row": spaces.MultiDiscrete([5] * 5)}), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.time = np.roll(self.np_random.permutation(5), 1), 0
        return self.view()

    def step(self, action):
        if action or self.row[0] != 4:
            self.row = np.roll(self.row, 2 * action - 3) if action else self.row[[1, 0, 2, 3, 4]]
        (observation, info), self.time = self.view(), self.time + 1
        return observation, -1.0, bool((np.diff(self.row) == 1).all()), self.time == 30, info

    def view(self):
        return {"row": self.row}, {"action_mask": np.array([self.row[0] != 4, True, True])}
