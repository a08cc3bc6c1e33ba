"""The tasks on which the learnt rules were designed. Each episode has a new level."""

import itertools
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Puzzle(gymnasium.Env):
    """Only the solution pays, and ends the episode."""

    action_space: Any = spaces.Discrete(4)
    limit = 30

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time, self.state = 0, self.new_level()
        return self.view(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time, self.state = self.time + 1, self.moved(self.state, int(action))
        return self.view(), float(self.is_solved()), self.is_solved(), self.time == self.limit, {}

    def distances(self, start: Any, farthest: int) -> dict[Any, int]:
        """The moves to each state."""
        moves, queue = {start: 0}, deque([start])
        while queue and moves[queue[0]] < farthest:
            state = queue.popleft()
            for later in {self.moved(state, action) for action in range(self.action_space.n)} - moves.keys():
                moves[later] = moves[state] + 1
                queue.append(later)
        return moves

    def pick(self, options: Any) -> Any:
        return sorted(options)[self.np_random.integers(len(options))]

    def new_level(self) -> Any:
        raise NotImplementedError

    def moved(self, state: Any, action: int) -> Any:
        raise NotImplementedError

    def is_solved(self) -> bool:
        raise NotImplementedError

    def view(self) -> Any:
        raise NotImplementedError


class Room(Puzzle):
    side, wall_share = 7, 0.2

    def build_walls(self) -> None:
        self.walls = self.np_random.random((self.side, self.side)) < self.wall_share
        self.floor = {cell for cell in itertools.product(range(self.side), repeat=2) if not self.walls[cell]}

    def planes(self, *things: Any) -> np.ndarray:
        """The walls, and then a plane for each list of cells."""
        image = np.zeros((self.side, self.side, 1 + len(things)), np.uint8)
        image[..., 0] = self.walls
        for plane, cells in enumerate(things, 1):
            for cell in cells:
                image[(*cell, plane)] = 1
        return image


def beside(cell: tuple[int, int], action: int) -> tuple[int, int]:
    return cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]


class Crate(Room):
    """Push a crate onto its mark. The shortest solution takes 4 to 12 moves, of 30."""

    observation_space: Any = spaces.Box(0, 1, (7, 7, 4), np.uint8)

    def new_level(self) -> Any:
        while True:
            self.build_walls()
            state = tuple(map(tuple, self.np_random.choice(sorted(self.floor), 2, replace=False).tolist()))
            reached: dict[Any, int] = {}
            for (_, crate), count in self.distances(state, 12).items():
                reached.setdefault(crate, count)
            if marks := [cell for cell, count in reached.items() if count >= 4]:
                self.mark = self.pick(marks)
                return state

    def moved(self, state: Any, action: int) -> Any:
        me = beside(state[0], action)
        crate = beside(me, action) if me == state[1] else state[1]
        return (me, crate) if me in self.floor and crate in self.floor else state

    def is_solved(self) -> bool:
        return bool(self.state[1] == self.mark)

    def view(self) -> Any:
        return self.planes(*([cell] for cell in (*self.state, self.mark)))


class Ice(Room):
    """Slide until a wall, and come to rest on the mark, 3 to 7 moves away. The cells are codes from 0 to 3."""

    observation_space, side, limit = spaces.Box(0, 3, (9, 9), np.int64), 9, 15

    def new_level(self) -> Any:
        while True:
            self.build_walls()
            state = self.pick(self.floor)
            if marks := [cell for cell, count in self.distances(state, 7).items() if count >= 3]:
                self.mark = self.pick(marks)
                return state

    def moved(self, state: Any, action: int) -> Any:
        while beside(state, action) in self.floor:
            state = beside(state, action)
        return state

    def is_solved(self) -> bool:
        return bool(self.state == self.mark)

    def view(self) -> Any:
        codes = self.walls.astype(np.int64)
        codes[self.mark], codes[self.state] = 2, 3
        return codes


class Pancakes(Puzzle):
    """Sort a stack of eight, by turning over its top two or more. It is 2 to 7 random turns from sorted."""

    observation_space, action_space, limit = spaces.MultiDiscrete([8] * 8), spaces.Discrete(7), 12

    def new_level(self) -> Any:
        state = goal = tuple(range(8))
        while state == goal:
            for action in self.np_random.integers(7, size=self.np_random.integers(2, 8)).tolist():
                state = self.moved(state, action)
        return state

    def moved(self, state: Any, action: int) -> Any:
        return state[action + 1 :: -1] + state[action + 2 :]

    def is_solved(self) -> bool:
        return bool(self.state == tuple(range(8)))

    def view(self) -> Any:
        return np.array(self.state)


class CrateByNumbers(Crate):
    """An empty room, told by the places of the player, the crate and the mark."""

    observation_space = spaces.Dict({name: spaces.MultiDiscrete([7, 7]) for name in ("me", "crate", "mark")})
    wall_share = 0.0

    def view(self) -> Any:
        return dict(zip(("me", "crate", "mark"), np.array([*self.state, self.mark]), strict=True))


class SlipperyCrate(Crate):
    """One move in ten goes a random way."""

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return super().step(self.np_random.integers(4) if self.np_random.random() < 0.1 else action)
