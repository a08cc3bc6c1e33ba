"""Plays at random in copies of an environment, to see whether they can be trusted and which search suits them."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.algorithm.randomness import globals_kept
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.simulator import INSTEAD, EnvSimulator
from lzero_ext.errors import ConfigError

_STARTS, _WALKS, _WALK_LENGTH = 3, 8, 20
_MORE_WALKS = 120  # from each start, if it draws random numbers that have made no difference so far


class _Step(NamedTuple):
    action: bytes
    reward: float
    sign: int
    frame: bytes


class _Start:
    """The first state of one episode."""

    def __init__(self, pool: Any, seed: int) -> None:
        pool.reset({0: seed})
        self.simulator: EnvSimulator = pool.simulators([0])[0]
        self._snapshot, self._legal = self.simulator.snapshot(), pool.current.legal[0].copy()
        self._actions, self._seeds = pool.description.actions, 2 * seed * _MORE_WALKS
        self.frame = (
            pool.description.history.newest(pool.current.values)[0]
            .astype(pool.description.observations.dtype)
            .tobytes()
        )
        self._draws = False
        self.walks = [self._walk(number) for number in range(_WALKS)]
        self.is_repeatable = self.walks == [self._walk(number) for number in range(_WALKS)]
        self.is_untouched = self.simulator.snapshot().pickled == self._snapshot.pickled

    def has_chance(self) -> bool:
        numbers = range(_MORE_WALKS if self._draws else _WALKS)
        return not self.is_repeatable or any(self._walk(n) != self._walk(n, other_dice=True) for n in numbers)

    def _walk(self, number: int, other_dice: bool = False) -> list[_Step]:
        """The number decides the actions."""
        rng, legal, steps = np.random.default_rng(number), self._legal, []
        self.simulator.reseed(self._seeds + 2 * number + other_dice)
        self.simulator.enter(self._snapshot)
        for _ in range(_WALK_LENGTH):
            frame, legal, reward, sign, is_over, _ = self.simulator.step(action := self._actions.random(legal, rng))
            steps.append(_Step(action.tobytes(), reward, sign, frame.tobytes()))
            if is_over:
                break
        self._draws = self._draws or self.simulator.has_drawn()
        return steps


def suitable_search(pool: Any) -> str:
    """For `policy.simulator_search`. It resets the pool's first environment."""
    with globals_kept():
        starts = [_Start(pool, seed) for seed in range(_STARTS)]
        simulator = starts[0].simulator
        if not all(start.is_untouched and (start.is_repeatable or simulator.has_emulator) for start in starts):
            raise ConfigError(
                f"Copies of {simulator.name} changed the original, or played differently with the same actions and "
                "seeds. They share state, as through a class attribute, a global or a file, or they make unseeded "
                f"generators. Keep all state and generators in the instance's attributes. {INSTEAD}"
            )
        if any(start.has_chance() for start in starts):
            return "rollouts"
    if any(a.frame == b.frame and a.walks != b.walks for a in starts for b in starts):
        warnings.warn(
            f"Episodes of {simulator.name} that look the same go on differently, and its copies know how. The search "
            "will see hidden state, or a future that was drawn or seeded at reset, which a real controller cannot.",
            stacklevel=1,
        )
        return "tree"
    return "graph" if _can_merge(pool.description) and _has_transpositions(starts) else "tree"


def _can_merge(env: EnvDescription) -> bool:
    is_plain = env.actions.is_listed and env.players == 1 and not env.history.memory
    return is_plain and all(image.is_grid for image in env.observations.images)


def _has_transpositions(starts: list[_Start]) -> bool:
    """Whether different lines of play lead to one observation, and the same always follows from there."""
    lines, results = dict[tuple, set[tuple]](), dict[tuple, _Step]()
    for start in starts:
        for walk in start.walks:
            before, line = start.frame, tuple[bytes, ...]()
            for step in walk:
                if results.setdefault((before, step.action), step) != step:
                    return False
                before, line = step.frame, (*line, step.action)
                lines.setdefault((start.frame, before), set()).add(line)
    return sum(len(ways) > 1 for ways in lines.values()) > 1
