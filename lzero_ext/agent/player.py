"""Plays in the environment's own terms: its observations in, its actions out."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lzero_ext.agent.live_envs import LiveEnvs
from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import PLAYER_KEY, with_player
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.model.history import History, Running
from lzero_ext.rules.past import Pasts
from lzero_ext.search import Forecast, Plan


class _Episodes(Running):
    is_shared = False  # by several threads, as when a server starts one for each request

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self.past = Pasts()

    def note(self, actions: np.ndarray) -> None:
        self.actions = actions
        self.past.note(actions)


class View(NamedTuple):
    """Observations that have been added to their episodes, and wait for their actions."""

    seen: Observations
    given: list[tuple[Any, Any]]  # each one's own observation and mask
    episodes: _Episodes


class Player:
    def __init__(
        self, policy: EfficientZero, env: EnvDescription, needs_masks: bool = True, action_repeat: int = 1
    ) -> None:
        """Without `needs_masks`, a missing mask means that the environment gave none.

        `action_repeat` is what a live environment that the user passes must have.
        """
        self._policy, self._env, self._needs_masks, self._legality = policy, env, needs_masks, env.legality
        self._has_warned = False
        self._simulators = LiveEnvs(env, policy.settings.uses_simulator, action_repeat)
        self._batch, self._latest, self._of_thread = _Episodes(env.history), _Episodes(env.history), threading.local()

    def see(
        self,
        observation: Any,
        action_mask: Any,
        new_episode: bool,
        player: int | None = None,
        env: Any = None,
        last_action: Any = None,
    ) -> View:
        simulators = self._simulators.of(None if env is None else [env], 1)
        if action_mask is None and simulators and (method := simulators()[0].mask_method):
            action_mask = find_mask(observation, {}, method)
        frames, mask, legal = self._read(observation, action_mask, player)
        if mask is None:
            self._refuse_missing_mask()
        with _refusing("act"), self._policy.lock:
            taken = None if last_action is None else [self._env.actions.encode(last_action)]
            is_new = _flags(new_episode, 1)
            episodes = self._episode(is_new[0])
            stored, pasts = self._add(episodes, frames, is_new, taken)
        return View(Observations(stored, legal[None], simulators, pasts), [(observation, mask)], episodes)

    def see_batch(self, observations: Any, action_masks: Any, new_episodes: Any, live: Any, last_actions: Any) -> View:
        env = self._env
        with _refusing("act"):
            frames = env.observations.encode_batch(observations)
            masks, count = find_mask(observations, {MASK_KEY: action_masks}), len(frames)
            if masks is None and isinstance(observations, list):
                masks = [find_mask(row, {}) for row in observations]
            masks = [None] * count if masks is None else rows_of(masks, env.action_space)
            if not isinstance(last_actions, Iterable | None) or getattr(last_actions, "ndim", 1) == 0:
                raise ValueError("a batch needs a last_action for each row")
            taken = (
                None if last_actions is None else [*map(env.actions.encode, rows_of(last_actions, env.action_space))]
            )
            if not count:
                raise ValueError("the batch is empty")
            if len(masks) != count or len(taken or masks) != count:
                raise ValueError(f"a batch of {count} observations needs as many masks and last actions")
            rows = rows_of(observations, env.observation_space) if env.is_legal else [None] * count
            given = list(zip(rows, masks, strict=True))
            legal = np.array([self._legality.legal(*each) for each in given])
            if any(mask is None for mask in masks):  # before the frames are remembered
                self._refuse_missing_mask()
            simulators = self._simulators.of(live, count)
            with self._policy.lock:
                stored, pasts = self._add(self._batch, frames, _flags(new_episodes, count), taken)
        return View(Observations(stored, legal, simulators, pasts), given, self._batch)

    def act(self, view: View) -> Any:
        return self._env.actions.decode(self._settle(view, self._policy.search(view.seen).action)[0])

    def act_on_batch(self, view: View) -> Any:
        codec = self._env.actions
        return codec.batched(codec.decode_batch(self._settle(view, self._policy.search(view.seen).action)))

    def plan(self, view: View) -> Plan:
        found = self._policy.plan(view.seen)
        line = [*self._settle(view, found.best_line[0][None]), *found.best_line[1:]]
        return self._decoded(dataclasses.replace(found, best_line=line))

    def plan_in_pool(self, seen: Observations) -> tuple[np.ndarray, Plan]:
        """Also returns the action as the search has it."""
        found = self._policy.plan(seen)
        return found.best_line[0], self._decoded(found)

    def imagine(self, observation: Any, actions: Any, new_episode: bool, player: int | None, env: Any) -> Forecast:
        """It leaves the remembered frames as they are."""
        frames, mask, legal = self._read(observation, None, player, "imagine")
        codec, encoded = self._env.actions, []
        is_single = isinstance(actions, Mapping) or getattr(actions, "ndim", 1) == 0
        if not isinstance(actions, Iterable) or is_single or not (actions := list(actions)):
            raise ConfigError("imagine needs a list of actions, one for each step. For a single one, pass [action].")
        for step, action in enumerate(actions):
            with _refusing(f"imagine actions[{step}] = {action!r}"):
                actions[step] = (
                    codec.checked(action, codec.legal(None))
                    if step
                    else self._legality.checked(action, observation, mask)
                )
                encoded.append(codec.encode(action))
        with self._policy.lock:
            episodes = _Episodes(self._env.history) if new_episode else self._running_episode()
            stored = episodes.ending_with(frames)
            pasts = episodes.past.ending_with(stored)
        simulators = None if env is None else self._simulators.of([env], 1)
        found = self._policy.imagine(Observations(stored, legal[None], simulators, pasts), np.array(encoded))
        if isinstance(boards := found.observations, np.ndarray):
            space = self._env.observations.parts[0].space
            boards = boards.reshape(-1, *space.shape).astype(space.dtype)
        elif boards and not simulators:  # from the learnt rules, as they are stored
            boards = [self._env.observations.decode(frame) for frame in boards]
        return dataclasses.replace(found, actions=actions, observations=boards)

    def continue_from(self, other: "Player") -> None:
        self._latest, self._batch = copy.deepcopy((other._latest, other._batch))

    def _add(
        self, episodes: _Episodes, frames: np.ndarray, is_new: np.ndarray, taken: list[Any] | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored observations, and their pasts for the learnt rules."""
        has_memory, has_rules = self._env.history.memory, self._policy.planner.remembers
        is_lost = episodes.stored is None if has_memory else has_rules and not episodes.past.can_go_on(frames)
        other = self._latest if episodes is self._batch else self._batch
        if has_memory and is_lost and other.stored is not None and not is_new.all():
            raise ValueError("single observations and batches have their own episodes. Pass new_episode=True")
        if is_lost and not (self._has_warned or is_new.all()):
            self._has_warned = True
            logger.warning(
                "This agent goes by what has happened earlier in an episode, and knows nothing of that for this call. "
                "Pass new_episode=True with each episode's first observation, and keep the size and the order of a "
                "batch until then."
            )
        if taken is not None:
            episodes.note(np.array(taken))
        stored = episodes.add(frames, is_new)
        return stored, episodes.past.add(stored, is_new) if has_rules else None

    def _settle(self, view: View, actions: np.ndarray) -> np.ndarray:
        """The search's actions, or the nearest legal ones. Their episodes remember them."""
        if self._legality.may_replace:
            with _refusing("act"):
                actions = np.array(
                    [self._legality.nearest(x, *own) for x, own in zip(actions, view.given, strict=True)]
                )
        view.episodes.note(actions)
        return actions

    def _decoded(self, found: Plan) -> Plan:
        line, actions = ([*map(self._env.actions.decode, each)] for each in (found.best_line, found.actions))
        return dataclasses.replace(found, action=line[0], actions=actions, best_line=line)

    def _read(self, observation: Any, action_mask: Any, player: int | None, verb: str = "act") -> tuple[Any, Any, Any]:
        """The encoded frame [1, size], its mask as it was given, and the legal actions."""
        if self._env.reads_player and not (isinstance(observation, Mapping) and PLAYER_KEY in observation):
            observation = with_player(observation, _checked_seat(player))
        mask = find_mask(observation, {MASK_KEY: action_mask})
        with _refusing(verb, lambda: self._likely_slip(observation)):
            frames = self._env.observations.encode(observation)[None]
        with _refusing(verb):
            return frames, mask, self._legality.legal(observation, mask)

    def _likely_slip(self, observation: Any) -> str:
        is_pair = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
        if is_pair and not isinstance(self._env.observation_space, spaces.Tuple):
            return " reset returns (observation, info): pass the first of them."
        return " agent.make_env() gives frames with any preprocessing." if self._env.observations.images else ""

    def _refuse_missing_mask(self) -> None:
        if self._needs_masks and self._env.needs_masks(self._policy.was_masked):
            raise ConfigError(
                "This agent's environment has action masks, so without one its action could be illegal. Pass it as "
                "action_mask=, with all ones where every action is allowed."
            )

    def _episode(self, is_new: bool) -> _Episodes:
        if is_new:
            self._of_thread.episode = self._latest = _Episodes(self._env.history)
        episode = self._running_episode()
        episode.is_shared |= episode is not getattr(self._of_thread, "episode", None)
        return episode

    def _running_episode(self) -> _Episodes:
        """A thread that began an episode goes on with it. Any other goes on with the one that was begun last."""
        own = getattr(self._of_thread, "episode", None)
        return own if own and not own.is_shared else self._latest


@contextlib.contextmanager
def _refusing(verb: str, hint: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot {verb}: {str(error).rstrip('.')}.{hint()}") from error


def _flags(new_episodes: Any, count: int) -> np.ndarray:
    flags = np.ravel(False if new_episodes is None else new_episodes)
    if flags.dtype.kind not in "biuf" or len(flags) not in (1, count):
        raise ValueError(f"{count} observations need as many new_episode flags, or one True or False for all")
    return flags != 0


def _checked_seat(player: Any) -> int:
    if player is None:
        raise ConfigError("This game's observation does not show whose turn it is. Pass player=0 or player=1.")
    if np.ndim(player) or player not in (0, 1):
        raise ConfigError(f"player must be 0 or 1, not {player!r}.")
    return int(player)
