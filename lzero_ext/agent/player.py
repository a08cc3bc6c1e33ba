"""Plays in the environment's own terms: its observations in, its actions out."""

import dataclasses
from typing import Any

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.envs.codecs import FrameStack, ObservationCodec
from lzero_ext.errors import ConfigError
from lzero_ext.search import Plan


class Player:
    def __init__(self, policy: EfficientZero, observations: ObservationCodec, actions: ActionCodec) -> None:
        self._policy, self.observations, self._actions = policy, observations, actions
        self._stack = FrameStack(policy.settings.model.frame_stack_num)

    def see(self, observation: Any, action_mask: Any, new_episode: bool) -> Observations:
        try:
            encoded, legal = self.observations.encode(observation), self._actions.legal(observation, action_mask)
        except ValueError as error:
            raise ConfigError(f"Cannot act: {error}.") from None
        return Observations(self._stack.add(encoded, new_episode)[None], legal[None])

    def act(self, seen: Observations) -> Any:
        return self._actions.decode(self._policy.search(seen).action[0])

    def plan(self, seen: Observations) -> tuple[np.ndarray, Plan]:
        """Also returns the action as the search has it."""
        found, decode = self._policy.plan(seen), self._actions.decode
        line = [decode(action) for action in found.best_line]
        actions = [decode(action) for action in found.actions]
        return found.best_line[0], dataclasses.replace(found, action=line[0], actions=actions, best_line=line)
