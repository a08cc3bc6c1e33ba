"""Plays in the environment's own terms: its observations in, its actions out."""

import copy
import dataclasses
import threading
import warnings
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.search import Plan


class _Episode(FrameStack):
    is_shared = False  # by several threads, as when a server starts one for each request


class Player:
    def __init__(self, policy: EfficientZero, env: EnvDescription) -> None:
        self._policy, self._env = policy, env
        self._latest, self._of_thread = _Episode(policy.settings.model.frame_stack_num), threading.local()

    def see(self, observation: Any, action_mask: Any, new_episode: bool) -> Observations:
        mask = find_mask(observation, {MASK_KEY: action_mask})
        try:
            encoded, legal = self._env.observations.encode(observation), self._env.actions.legal(mask)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot act: {error}.") from None
        if mask is None and (self._policy.was_masked or self._env.has_mask_method):
            warnings.warn(
                "This agent's environment has action masks, but none was given, so the action may be illegal. "
                "Pass it as action_mask=.",
                stacklevel=3,
            )
        with self._policy.lock:
            return Observations(self._episode(new_episode).add(encoded)[None], legal[None])

    def act(self, seen: Observations) -> Any:
        return self._env.actions.decode(self._policy.search(seen).action[0])

    def plan(self, seen: Observations) -> tuple[np.ndarray, Plan]:
        """Also returns the action as the search has it."""
        found, decode = self._policy.plan(seen), self._env.actions.decode
        line = [decode(action) for action in found.best_line]
        actions = [decode(action) for action in found.actions]
        return found.best_line[0], dataclasses.replace(found, action=line[0], actions=actions, best_line=line)

    def continue_from(self, other: "Player") -> None:
        self._latest = copy.copy(other._latest)

    def _episode(self, is_new: bool) -> _Episode:
        """A thread that began an episode goes on with it. Any other goes on with the one that was begun last."""
        if is_new:
            self._of_thread.episode = self._latest = _Episode(self._latest.length)
        own = getattr(self._of_thread, "episode", None)
        if own and not own.is_shared:
            return own
        self._latest.is_shared |= own is not self._latest
        return self._latest
