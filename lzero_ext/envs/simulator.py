"""Lets the search play in copies of a live environment, which is itself only read."""

import contextlib
from typing import Any

from lzero_ext.envs.copying import Copier, Snapshot
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import SWITCH_KEY, AgainstOpponent, SelfPlay, is_game
from lzero_ext.envs.interface import LegacyEnv, is_current, layers_of, read_step
from lzero_ext.envs.masks import find_mask, mask_method_of
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.search.simulator_world import Outcome

INSTEAD = "Or leave policy.plan_with out."
_NO_LIMITS = (
    "In copies of the environment, is_legal= and masks of combinations work only for listed actions. "
    f"Have the environment limit the action itself. {INSTEAD}"
)


class EnvSimulator:
    """`env` is as the agent plays it, or a PettingZoo game. In a game, the copies play both sides."""

    def __init__(self, env: Any, description: EnvDescription) -> None:
        if is_game(env):
            env = SelfPlay(env, bool(description.reads_player))
        elif isinstance(env, AgainstOpponent):
            env = env.env
        self.env, self._description, self._copier = env if is_current(env) else LegacyEnv(env), description, Copier()
        self.mask_method, self._legality = mask_method_of(self.env), description.legality
        if description.is_legal and not description.actions.is_listed:
            raise ConfigError(_NO_LIMITS)
        if description.players == 2 and description.history.memory:
            raise ConfigError(f"In copies of a game, the opponent has no memory. Drop policy.model.memory. {INSTEAD}")

    def snapshot(self) -> Snapshot:
        try:
            return self._copier.save(self.env)
        except Exception as error:  # each library has its own way to refuse
            raise ConfigError(
                f"{self.name} cannot be copied{self._culprit()} ({type(error).__name__}: {error}). Change that part, "
                f"or give the environment a __deepcopy__ that shares or rebuilds it. {INSTEAD}"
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
            method = mask_method_of(env) if self.mask_method else None
            mask = None if (is_over := terminated or truncated) else find_mask(observation, info, method)
            legal = codec.legal(None) if is_over else self._legality.legal(observation, mask)
            frame = self._description.observations.encode(observation)
        except Exception as error:
            raise EnvError(f"A copy of {self.name} failed in a step: {type(error).__name__}: {error}") from error
        if codec.table(mask) is not None:
            raise ConfigError(_NO_LIMITS)
        sign = 0 if terminated else -1 if self._description.players == 2 and info[SWITCH_KEY] else 1
        return Outcome(frame, legal, reward, sign, is_over, observation)

    def has_drawn(self) -> bool:
        """Whether a copy has taken a random number since `reseed`. Asking spoils the generators."""
        return self._copier.has_drawn()

    @property
    def name(self) -> str:
        *_, innermost = layers_of(self.env)
        return type(innermost.game.unwrapped if isinstance(innermost, SelfPlay) else innermost).__name__

    @property
    def has_emulator(self) -> bool:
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
