"""Checks logged episodes, and turns them into the transitions that the buffer stores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.codecs import FrameStack
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.interface import read_reward
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import LEAST_VARIANCE, Continuous, Listed
from lzero_ext.replay import Transitions

_KEYS = ("observations", "actions", "rewards", "terminated")
_OPTIONAL_KEYS = ("action_masks", "truncated", "infos")
_FIRST_SERIAL = 2**40  # past any of an environment's own


class LoggedEpisode(NamedTuple):
    observations: Sequence[Any]  # T + 1, or T if it terminates and the last was not logged
    actions: Sequence[Any]  # T
    rewards: Sequence[Any]  # T
    terminated: bool
    masks: Sequence[Any] | None
    locate: Callable[[int, str], str]  # names the place of a step's "observations", "actions", "rewards" or "masks"


def episode_of(given: Any, number: int, env: EnvDescription) -> LoggedEpisode:
    """From a dict of arrays."""
    name = f"Episode {number}"
    if not isinstance(given, Mapping):
        raise ConfigError(f"{name} is a {type(given).__name__}. Give a dict of {', '.join(_KEYS)}.")
    for problem, keys in (("lacks", set(_KEYS) - set(given)), ("has", set(given) - {*_KEYS, *_OPTIONAL_KEYS})):
        if keys:
            raise ConfigError(
                f"{name} {problem} {sorted(map(str, keys))}. It takes {', '.join(_KEYS)}, and may have action_masks."
            )
    try:
        observations, actions = rows_of(given["observations"], env.observation_space), list(given["actions"])
        rewards, ends, masks = list(given["rewards"]), np.ravel(given["terminated"]), given.get("action_masks")
        lengths = {"observations": (len(observations), 1), "rewards": (len(rewards), 0)}
        lengths |= {} if masks is None else {"action_masks": (len(masks), 1)}
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{name} must have one entry for each step under each key ({error!r}).") from None
    for key, (length, more) in lengths.items():
        if length != len(actions) + more:
            why = ": one before each action, and one after the last" * more
            raise ConfigError(
                f"{name} has {len(actions)} actions and {length} {key}. It needs {len(actions) + more}{why}."
            )
    if ends.size not in (1, len(actions)) or not np.isin(ends, (0, 1)).all() or ends[:-1].any():
        raise ConfigError(f"{name}'s terminated must be one boolean, or one for each step and true only at the last.")
    return LoggedEpisode(
        observations, actions, rewards, bool(ends[-1:].any()), masks, lambda step, part: f"{name}, {part}[{step}]"
    )


def as_transitions(episodes: Sequence[LoggedEpisode], env: EnvDescription, kind: Listed, stack: int) -> Transitions:
    """All of them, or an error that names the first bad value."""
    read = [(episode, _read(episode, env, kind)) for episode in episodes if len(episode.actions)]
    if not read:
        raise ConfigError(
            "The logs hold no step. An episode needs an action, and the observations before and after it."
        )
    unseen = _unlike_any(np.concatenate([frames for _, (frames, *_) in read]))
    columns: dict[str, list[np.ndarray]] = {name: [] for name in Transitions._fields}
    for episode, (frames, actions, legal, rewards) in read:
        shown, frame_stack = [*frames, unseen][: len(actions) + 1], FrameStack(stack)
        stacked, is_last = np.stack([frame_stack.add(frame) for frame in shown]), np.arange(len(actions))[::-1] == 0
        found = {"observation": stacked[:-1], "next_observation": stacked[1:], "action": actions, "legal": legal}
        found |= {"reward": rewards, "terminated": is_last & episode.terminated}
        for name, column in (found | {"truncated": is_last & (not episode.terminated)}).items():
            columns[name].append(column)
    joined = {name: np.concatenate(parts) for name, parts in columns.items() if parts}
    steps = len(joined["reward"])
    return Transitions(
        env_id=np.zeros(steps, np.int64),
        serial=_FIRST_SERIAL + np.arange(steps),
        policy=_certain_of(joined["action"], kind),
        search_value=np.full(steps, np.nan, np.float32),
        network_value=np.full(steps, np.nan, np.float32),
        **joined,
    )


def _read(episode: LoggedEpisode, env: EnvDescription, kind: Listed) -> tuple[np.ndarray, ...]:
    def each(part: str, convert: Callable[[Any], Any], values: Sequence[Any]) -> np.ndarray:
        converted = []
        for step, value in enumerate(values):
            try:
                converted.append(convert(value))
            except (TypeError, ValueError) as error:
                raise ConfigError(f"{episode.locate(step, part)}: {error}.") from None
        return np.array(converted)

    steps = range(len(episode.actions))
    frames = each("observations", env.observations.encode, episode.observations)
    masks = [
        find_mask(episode.observations[t], {} if episode.masks is None else {MASK_KEY: episode.masks[t]}) for t in steps
    ]
    actions, legal = (
        each("actions", env.actions.encode, episode.actions),
        each("action_masks", env.actions.legal, masks),
    )
    if not (is_allowed := kind.allowed(actions, legal)).all():
        raise ConfigError(
            f"{episode.locate(int(is_allowed.argmin()), 'actions')}: that step's mask forbids the action."
        )
    return frames, actions, legal, each("rewards", read_reward, episode.rewards).astype(np.float32)


def _unlike_any(frames: np.ndarray) -> np.ndarray:
    """Stands for a terminal observation that was not logged. A real one in its place would get two values."""
    return np.zeros_like(frames[0]) if frames.dtype == np.uint8 else frames.max(0) + np.ptp(frames, axis=0)


def _certain_of(actions: np.ndarray, kind: Listed) -> np.ndarray:
    """Policy targets that clone the logs."""
    if isinstance(kind, Continuous):
        return np.concatenate([np.arctanh(actions), np.full_like(actions, LEAST_VARIANCE)], 1)
    return actions if kind.vector_size else (actions[:, None] == np.arange(kind.size)).astype(np.float32)
