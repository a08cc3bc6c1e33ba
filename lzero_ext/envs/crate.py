"""lzero_ext/Crate-v0, a small puzzle on which to see the agent plan."""

import itertools
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Cell = tuple[int, int]

_SIDE, _MOVES = 7, ((-1, 0), (1, 0), (0, -1), (0, 1))
_FEWEST_MOVES, _MOST_MOVES, _TIME_LIMIT = 4, 12, 30
_CELL_PIXELS, _FLOOR = 56, (236, 232, 222)
# In the order of drawing: the plane, its colour, the pixels left free around it, and whether it is round.
_LOOKS = (
    (0, (60, 66, 80), 0, False),
    (3, (110, 200, 130), 2, False),
    (2, (200, 130, 50), 9, False),
    (1, (60, 130, 240), 9, True),
)


class Crate(gymnasium.Env):
    """Push the crate onto its mark, in a new room each episode. The planes are walls, player, crate and mark."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space: Any = spaces.Box(0, 1, (_SIDE, _SIDE, 4), np.uint8)
    action_space = spaces.Discrete(4)
    wall_share = 0.2

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        marks: list[Cell] = []
        while not marks:
            self.walls, self.time = self.np_random.random((_SIDE, _SIDE)) < self.wall_share, 0
            self.floor = {cell for cell in itertools.product(range(_SIDE), repeat=2) if not self.walls[cell]}
            self.state: Any = tuple(map(tuple, self.np_random.choice(sorted(self.floor), 2, replace=False).tolist()))
            marks = sorted(cell for cell, moves in self._moves_to_push().items() if moves >= _FEWEST_MOVES)
        self.mark = marks[self.np_random.integers(len(marks))]
        return self.view(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, self.time = self._moved(self.state, int(action)), self.time + 1
        is_solved = self.state[1] == self.mark
        return self.view(), float(is_solved), is_solved, self.time == _TIME_LIMIT, {}

    def view(self) -> Any:
        planes = np.zeros((_SIDE, _SIDE, 4), np.uint8)
        planes[..., 0] = self.walls
        for plane, cell in enumerate((*self.state, self.mark), 1):
            planes[(*cell, plane)] = 1
        return planes

    def render(self) -> Any:
        picture, planes = np.full((_SIDE * _CELL_PIXELS, _SIDE * _CELL_PIXELS, 3), _FLOOR, np.uint8), Crate.view(self)
        offsets = abs(np.indices((_CELL_PIXELS, _CELL_PIXELS)) - (_CELL_PIXELS - 1) / 2)
        for plane, colour, margin, is_round in _LOOKS:
            shape = (np.hypot(*offsets) if is_round else offsets.max(0)) < _CELL_PIXELS / 2 - margin
            picture[np.kron(planes[..., plane], shape) > 0] = colour
        return picture

    def get_action_meanings(self) -> list[str]:
        return ["up", "down", "left", "right"]

    def _moved(self, state: tuple[Cell, Cell], action: int) -> tuple[Cell, Cell]:
        (me, crate), (dy, dx) = state, _MOVES[action]
        me = me[0] + dy, me[1] + dx
        crate = (crate[0] + dy, crate[1] + dx) if me == crate else crate
        return (me, crate) if me in self.floor and crate in self.floor else state

    def _moves_to_push(self) -> dict[Cell, int]:
        """The fewest that bring the crate to each cell."""
        moves, queue, reached = {self.state: 0}, deque([self.state]), {self.state[1]: 0}
        while queue and moves[queue[0]] < _MOST_MOVES:
            state = queue.popleft()
            for later in {self._moved(state, action) for action in range(4)} - moves.keys():
                moves[later] = moves[state] + 1
                reached.setdefault(later[1], moves[later])
                queue.append(later)
        return reached
