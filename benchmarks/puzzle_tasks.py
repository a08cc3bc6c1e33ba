"""Puzzles with a new level in each episode.

The learnt rules were designed on Crate and its two variants, on Ice and on Pancakes. The others came afterwards.
"""

import itertools
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.envs.crate import Crate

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


class KeyMaze(Room):
    """Fetch the key, open the door in the wall that divides the room, and reach the goal: 6 to 24 moves, of 80."""

    observation_space = spaces.Dict({"map": spaces.Box(0, 1, (7, 7, 5), np.uint8), "has_key": spaces.Discrete(2)})
    wall_share, limit = 0.15, 80

    def new_level(self) -> Any:
        while True:
            self.build_walls()
            axis, place, way = self.np_random.integers(2), self.np_random.integers(2, 5), self.np_random.choice([-1, 1])
            divide = {cell for cell in np.ndindex(7, 7) if cell[axis] == place}
            self.door = self.pick(divide)
            self.floor = self.floor - divide | {self.door}
            self.walls = np.array([cell not in self.floor for cell in np.ndindex(7, 7)]).reshape(7, 7)
            near, far = ({cell for cell in self.floor if side * (cell[axis] - place) > 0} for side in (way, -way))
            self.key, self.goal = self.pick(near), self.pick(far)
            state = self.pick(near - {self.key}), False, False
            if self.distances(state, 24).get((self.goal, True, True), 0) >= 6:
                return state

    def moved(self, state: Any, action: int) -> Any:
        (_, has_key, is_open), me = state, beside(state[0], action)
        if me not in self.floor or (me == self.door and not has_key):
            return state
        return me, has_key or me == self.key, is_open or me == self.door

    def is_solved(self) -> bool:
        return bool(self.state[0] == self.goal)

    def view(self) -> Any:
        me, has_key, is_open = self.state
        planes = self.planes([me], [self.key] * (not has_key), [self.door] * (not is_open), [self.goal])
        return {"map": planes, "has_key": int(has_key)}


class LightsOut(Puzzle):
    """A press turns a light and its four neighbours on or off. It takes 1 to 6, of 12, to darken the 5×5."""

    observation_space, action_space, limit = spaces.MultiBinary((5, 5)), spaces.Discrete(25), 12

    def new_level(self) -> Any:
        state = np.zeros((5, 5), np.int8)
        for action in self.np_random.permutation(25)[: self.np_random.integers(1, 7)].tolist():
            state = self.moved(state, action)
        return state

    def moved(self, state: Any, action: int) -> Any:
        rows, columns = np.indices((5, 5))
        return state ^ (abs(rows - action // 5) + abs(columns - action % 5) <= 1)

    def is_solved(self) -> bool:
        return not self.state.any()

    def view(self) -> Any:
        return self.state


class Tiles(Puzzle):
    """The 8-puzzle, 2 to 20 moves from solved by a walk that never repeats itself. It allows 40."""

    observation_space, limit = spaces.Box(0, 8, (3, 3), np.int64), 40

    def new_level(self) -> Any:
        walk = [tuple(range(9))]
        for _ in range(self.np_random.integers(2, 21)):
            onward = {self.moved(walk[-1], action) for action in range(4)} - set(walk)
            walk += [self.pick(onward)] if onward else []
        return walk[-1]

    def moved(self, state: Any, action: int) -> Any:
        row, column = beside(divmod(state.index(0), 3), action)
        if not (0 <= row < 3 and 0 <= column < 3):
            return state
        tile = state[3 * row + column]
        return tuple(tile if each == 0 else 0 if each == tile else each for each in state)

    def is_solved(self) -> bool:
        return bool(self.state == tuple(range(9)))

    def view(self) -> Any:
        return np.reshape(self.state, (3, 3))
