"""Plays in the environment's own terms: its observations in, its actions out."""

import copy
import dataclasses
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import PLAYER_KEY, with_player
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.search import Plan


class _Episode(FrameStack):
    is_shared = False  # by several threads, as when a server starts one for each request


class Player:
    def __init__(self, policy: EfficientZero, env: EnvDescription, warns: bool = True) -> None:
        self._policy, self._env, self._warns = policy, env, warns
        self._batch = FrameStack(policy.settings.model.frame_stack_num)
        self._latest, self._of_thread = _Episode(policy.settings.model.frame_stack_num), threading.local()

    def see(self, observation: Any, action_mask: Any, new_episode: bool, player: int | None = None) -> Observations:
        """In a game that does not show whose turn it is, and without `player`, it has one row for each seat."""
        if self._env.reads_player and not (isinstance(observation, Mapping) and PLAYER_KEY in observation):
            if player is None:
                warnings.warn(
                    "This game's observation does not show whose turn it is. Pass player=0 or 1.", stacklevel=3
                )
            rows = [
                self.see(with_player(observation, seat), action_mask, False)
                for seat in (0, 1)
                if player in (None, seat)
            ]
            if not rows:
                raise ConfigError(f"player must be 0 or 1, not {player!r}.")
            return Observations(*map(np.concatenate, zip(*rows, strict=True)))
        mask = find_mask(observation, {MASK_KEY: action_mask})
        try:
            encoded, legal = self._env.observations.encode(observation), self._env.actions.legal(mask)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot act: {error}.") from None
        if mask is None:
            self._warn_of_no_mask()
        with self._policy.lock:
            return Observations(self._episode(new_episode).add(encoded)[None], legal[None])

    def act(self, seen: Observations) -> Any:
        found = self._policy.search(seen)
        is_known = len(found.action) == 1  # or else, the move that is best on average over the seats
        return self._env.actions.decode(
            found.action[0] if is_known else np.nan_to_num(found.q_values.mean(0), nan=-np.inf).argmax()
        )

    def act_on_batch(self, observations: Any, action_masks: Any, new_episodes: Any) -> np.ndarray:
        env = self._env
        try:
            frames, masks = (
                env.observations.encode_batch(observations),
                find_mask(observations, {MASK_KEY: action_masks}),
            )
            if masks is None and isinstance(observations, list):
                masks = [find_mask(row, {}) for row in observations]
            masks = [None] * len(frames) if masks is None else masks
            if len(masks) != len(frames) or np.size(new_episodes) not in (1, len(frames)):
                raise ValueError(f"a batch of {len(frames)} observations needs as many masks and new_episode flags")
            legal = np.array([env.actions.legal(mask) for mask in masks])
            if self._batch.length > 1:
                with self._policy.lock:
                    frames = self._batch.add_batch(frames, new_episodes)
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot act: {error}.") from None
        if any(mask is None for mask in masks):
            self._warn_of_no_mask()
        return np.asarray(env.actions.decode_batch(self._policy.search(Observations(frames, legal)).action))

    def plan(self, seen: Observations) -> tuple[np.ndarray, Plan]:
        """Also returns the action as the search has it."""
        found, decode = self._policy.plan(Observations(seen.values[:1], seen.legal[:1])), self._env.actions.decode
        line = [decode(action) for action in found.best_line]
        actions = [decode(action) for action in found.actions]
        return found.best_line[0], dataclasses.replace(found, action=line[0], actions=actions, best_line=line)

    def continue_from(self, other: "Player") -> None:
        self._latest, self._batch = copy.copy(other._latest), copy.copy(other._batch)

    def _warn_of_no_mask(self) -> None:
        if self._warns and (self._policy.was_masked or self._env.has_mask_method):
            warnings.warn(
                "This agent's environment has action masks, but none was given, so the action may be illegal. "
                "Pass it as action_mask=.",
                stacklevel=4,
            )

    def _episode(self, is_new: bool) -> _Episode:
        """A thread that began an episode goes on with it. Any other goes on with the one that was begun last."""
        if is_new:
            self._of_thread.episode = self._latest = _Episode(self._latest.length)
        own = getattr(self._of_thread, "episode", None)
        if own and not own.is_shared:
            return own
        self._latest.is_shared |= own is not self._latest
        return self._latest
