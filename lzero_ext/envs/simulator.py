"""Lets the search play in copies of a live environment, which is itself only read."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from lzero_ext.algorithm.randomness import globals_kept
from lzero_ext.envs.copying import Copier, Snapshot
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import SWITCH_KEY, AgainstOpponent, SelfPlay, is_game
from lzero_ext.envs.interface import LegacyEnv, is_current, layers_of, read_step
from lzero_ext.envs.masks import find_mask, mask_method_of
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.search.simulator_world import Outcome

_INSTEAD = "Or set policy.plan_with to model."
_WALKS, _WALK_LENGTH = 12, 20  # of the random play that tries the copies


class EnvSimulator:
    """`env` is as the agent plays it, or a PettingZoo game. In a game, the copies play both sides."""

    def __init__(self, env: Any, description: EnvDescription) -> None:
        if is_game(env):
            env = SelfPlay(env, bool(description.reads_player))
        elif isinstance(env, AgainstOpponent):
            env = env.env
        self.env, self._description, self._copier = env if is_current(env) else LegacyEnv(env), description, Copier()
        self._has_mask_method = mask_method_of(self.env) is not None

    def snapshot(self) -> Snapshot:
        try:
            return self._copier.save(self.env)
        except Exception as error:  # each library has its own way to refuse
            raise ConfigError(
                f"{self._name} cannot be copied{self._culprit()}: {error}. Give it a __deepcopy__ that shares or "
                f"rebuilds that part. {_INSTEAD}"
            ) from error

    def reseed(self, seed: int) -> None:
        self._copier.reseed(seed)

    def enter(self, snapshot: Snapshot) -> None:
        self._copy = self._copier.load(snapshot)

    def save(self) -> Snapshot:
        return self._copier.save(self._copy)

    def step(self, action: Any) -> Outcome:
        env, codec = self._copy, self._description.actions
        try:
            observation, reward, terminated, truncated, info = read_step(env.step(codec.decode(action)))
            method = mask_method_of(env) if self._has_mask_method else None
            legal = codec.legal(None if terminated or truncated else find_mask(observation, info, method))
            frame = self._description.observations.encode(observation)
        except Exception as error:
            raise EnvError(f"A copy of {self._name} failed in a step: {type(error).__name__}: {error}") from error
        sign = 0 if terminated else -1 if self._description.players == 2 and info[SWITCH_KEY] else 1
        return Outcome(frame, legal, reward, sign, terminated or truncated, observation)

    def survey(self, first_frame: np.ndarray, first_legal: np.ndarray) -> str:
        """The `policy.simulator_search` that suits it, from random walks. Refuses copies that affect each other."""
        with globals_kept():
            start = self.snapshot()
            first, again, other = (list(self._walks(start, first_legal, seed)) for seed in (0, 0, _WALKS))
        if first != again and not self._has_emulator:
            raise ConfigError(
                f"Two copies of {self._name} played differently, with the same actions and seeds. They share state, as "
                "through a class attribute, a global, a closure or a file, or they make new unseeded generators. Keep "
                f"all state and generators in the instance's attributes. {_INSTEAD}"
            )
        if first != other or first != again:
            return "rollouts"
        codec, images = self._description.actions, self._description.observations.images
        is_listed = not (codec.is_continuous or codec.sampled_counts)
        can_merge = is_listed and self._description.players == 1 and all(image.is_grid for image in images)
        return "graph" if can_merge and _has_transpositions(first_frame.tobytes(), first) else "tree"

    def _walks(self, start: Snapshot, first_legal: np.ndarray, seed: int) -> Iterator[list[tuple]]:
        """Each step's action, reward, sign and frame. The seed is the environment's alone."""
        codec = self._description.actions
        for walk in range(_WALKS):
            rng, legal, steps = np.random.default_rng(walk), first_legal, []
            self.reseed(seed + walk)
            self.enter(start)
            for _ in range(_WALK_LENGTH):
                action = codec.random(legal, rng)
                frame, legal, reward, sign, is_over, _ = self.step(action)
                steps.append((action.tobytes(), reward, sign, frame.tobytes()))
                if is_over:
                    break
            yield steps

    @property
    def _name(self) -> str:
        *_, innermost = layers_of(self.env)
        return type(innermost.game.unwrapped if isinstance(innermost, SelfPlay) else innermost).__name__

    @property
    def _has_emulator(self) -> bool:
        """ALE's sticky actions come from a generator that cannot be seeded again."""
        return any(type(layer).__module__.startswith("ale_py") for layer in layers_of(self.env))

    def _culprit(self) -> str:
        for layer in reversed(list(layers_of(self.env))):
            for name, value in getattr(layer, "__dict__", {}).items():
                with contextlib.suppress(Exception):
                    self._copier.save(value)
                    continue
                return f", because of {type(layer).__name__}.{name}"
        return ""


def _has_transpositions(first_frame: bytes, walks: list[list[tuple]]) -> bool:
    """Whether different lines of play lead to one observation, and the same always follows from there."""
    lines, results = {first_frame: {()}}, dict[tuple, tuple]()
    for walk in walks:
        before, line = first_frame, tuple[Any, ...]()
        for action, *result in walk:
            if results.setdefault((before, action), tuple(result)) != tuple(result):
                return False
            before, line = result[-1], (*line, action)
            lines.setdefault(before, set()).add(line)
    return sum(len(ways) > 1 for ways in lines.values()) > 1
