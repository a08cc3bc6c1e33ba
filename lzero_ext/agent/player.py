"""Plays in the environment's own terms: its observations in, its actions out."""

import copy
import dataclasses
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lzero_ext.agent.live_envs import LiveEnvs
from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import PLAYER_KEY, with_player
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.rules.past import Pasts, note_actions
from lzero_ext.search import Forecast, Plan


class _Episode(FrameStack):
    is_shared = False  # by several threads, as when a server starts one for each request

    def __init__(self, length: int) -> None:
        super().__init__(length)
        self.past = Pasts()


class Player:
    def __init__(
        self, policy: EfficientZero, env: EnvDescription, needs_masks: bool = True, action_repeat: int = 1
    ) -> None:
        """Without `needs_masks`, a missing mask means that the environment gave none.

        `action_repeat` is what a live environment that the user passes must have.
        """
        self._policy, self._env, self._needs_masks = policy, env, needs_masks
        self._has_warned = False
        self._simulators = LiveEnvs(env, policy.settings.uses_simulator, action_repeat)
        self._batch = _Episode(policy.settings.model.frame_stack_num)
        self._latest, self._of_thread = _Episode(policy.settings.model.frame_stack_num), threading.local()

    def see(
        self, observation: Any, action_mask: Any, new_episode: bool, player: int | None = None, env: Any = None
    ) -> Observations:
        simulators = self._simulators.of(None if env is None else [env], 1)
        if action_mask is None and simulators and (method := simulators()[0].mask_method):
            action_mask = find_mask(observation, {}, method)
        encoded, mask, legal = self._read(observation, action_mask, player)
        if mask is None:
            self._refuse_missing_mask()
        with self._policy.lock:
            episode = self._episode(new_episode)
            stack = episode.add(encoded)[None]
            return Observations(stack, legal[None], simulators, self._pasts(episode, stack, new_episode))

    def act(self, seen: Observations) -> Any:
        return self._env.actions.decode(self._search(seen)[0])

    def act_on_batch(self, observations: Any, action_masks: Any, new_episodes: Any, live: Any = None) -> np.ndarray:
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
            if any(mask is None for mask in masks):  # before the frames are remembered
                self._refuse_missing_mask()
            simulators = self._simulators.of(live, len(frames))
            with self._policy.lock:
                frames = self._batch.add_batch(frames, new_episodes) if self._batch.length > 1 else frames
                pasts = self._pasts(self._batch, frames, new_episodes)
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot act: {str(error).rstrip('.')}.") from None
        return np.asarray(env.actions.decode_batch(self._search(Observations(frames, legal, simulators, pasts))))

    def plan(self, seen: Observations) -> tuple[np.ndarray, Plan]:
        """Also returns the action as the search has it."""
        found, decode = self._policy.plan(seen), self._env.actions.decode
        note_actions(seen.pasts, found.best_line[0][None])
        line = [decode(action) for action in found.best_line]
        actions = [decode(action) for action in found.actions]
        return found.best_line[0], dataclasses.replace(found, action=line[0], actions=actions, best_line=line)

    def imagine(self, observation: Any, actions: Any, new_episode: bool, player: int | None, env: Any) -> Forecast:
        """It leaves the remembered frames as they are."""
        frame, _, legal = self._read(observation, None, player, "imagine")
        codec, encoded = self._env.actions, []
        if not isinstance(actions, Iterable) or getattr(actions, "ndim", 1) == 0 or not (actions := list(actions)):
            raise ConfigError("imagine needs a list of actions, one for each step. For a single one, pass [action].")
        for step, action in enumerate(actions):
            try:
                actions[step] = codec.checked(action, codec.legal(None) if step else legal)
                encoded.append(codec.encode(action))
            except (TypeError, ValueError) as error:
                raise ConfigError(f"Cannot imagine actions[{step}] = {action!r}: {error}.") from None
        with self._policy.lock:
            episode = _Episode(self._latest.length) if new_episode else self._running_episode()
            stack = episode.ending_with(frame)[None]
            pasts = episode.past.ending_with(stack)
        simulators = None if env is None else self._simulators.of([env], 1)
        found = self._policy.imagine(Observations(stack, legal[None], simulators, pasts), np.array(encoded))
        if isinstance(boards := found.observations, np.ndarray):
            space = self._env.observations.parts[0].space
            boards = boards.reshape(-1, *space.shape).astype(space.dtype)
        elif boards and not simulators:  # from the learnt rules, as they are stored
            boards = [self._env.observations.decode(frame) for frame in boards]
        return dataclasses.replace(found, actions=actions, observations=boards)

    def continue_from(self, other: "Player") -> None:
        self._latest, self._batch = copy.deepcopy((other._latest, other._batch))

    def _pasts(self, episode: _Episode, stored: np.ndarray, is_new: Any) -> np.ndarray | None:
        if not self._policy.planner.remembers:
            return None
        if not (self._has_warned or episode.past.can_go_on(stored) or np.all(is_new)):
            self._has_warned = True
            logger.warning(
                "This agent's rules remember the last action and how long cells have stayed the same, and it has no "
                "such memory for this call. Pass new_episode=True with each episode's first observation, and keep the "
                "size and the order of a batch until then."
            )
        return episode.past.add(stored, np.ravel(is_new))

    def _search(self, seen: Observations) -> np.ndarray:
        note_actions(seen.pasts, actions := self._policy.search(seen).action)
        return actions

    def _read(self, observation: Any, action_mask: Any, player: int | None, verb: str = "act") -> tuple[Any, Any, Any]:
        """The encoded frame, its mask as it was given, and the legal actions."""
        if self._env.reads_player and not (isinstance(observation, Mapping) and PLAYER_KEY in observation):
            observation = with_player(observation, _checked_seat(player))
        mask = find_mask(observation, {MASK_KEY: action_mask})
        try:
            return self._env.observations.encode(observation), mask, self._env.actions.legal(mask)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot {verb}: {error}.") from None

    def _refuse_missing_mask(self) -> None:
        if self._needs_masks and (self._policy.was_masked or self._env.has_masks):
            raise ConfigError(
                "This agent's environment has action masks, so without one its action could be illegal. Pass it as "
                "action_mask=, with all ones where every action is allowed."
            )

    def _episode(self, is_new: bool) -> _Episode:
        if is_new:
            self._of_thread.episode = self._latest = _Episode(self._latest.length)
        episode = self._running_episode()
        episode.is_shared |= episode is not getattr(self._of_thread, "episode", None)
        return episode

    def _running_episode(self) -> _Episode:
        """A thread that began an episode goes on with it. Any other goes on with the one that was begun last."""
        own = getattr(self._of_thread, "episode", None)
        return own if own and not own.is_shared else self._latest


def _checked_seat(player: Any) -> int:
    if player is None:
        raise ConfigError("This game's observation does not show whose turn it is. Pass player=0 or player=1.")
    if np.ndim(player) or player not in (0, 1):
        raise ConfigError(f"player must be 0 or 1, not {player!r}.")
    return int(player)
