"""Turns logged values into what the buffer stores, all steps at once. The codecs word the refusals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces

from lzero_ext.envs.actions import UNIT_LIMIT, part_at
from lzero_ext.envs.amounts import AS_GOOD_AS_INFINITE
from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.logs.account import outliers_in, require_likely_rewards
from lzero_ext.model.actions import LEAST_VARIANCE, Listed
from lzero_ext.model.history import History
from lzero_ext.replay import Transitions

Locate = Callable[[int], str]  # names the place of a row
_FIRST_SERIAL = 2**40  # past any of an environment's own
_MOST_CLIPPED = 0.05  # of the largest logged action


class Steps(NamedTuple):
    """Whole episodes, one after another, with one frame in each observation."""

    observation: np.ndarray  # [N, size]
    next_observation: np.ndarray  # [N, size]
    is_unseen: np.ndarray  # [N] where that was terminal, and not logged
    action: np.ndarray  # [N] or [N, F]. Before `checked`, [N, n] as it was logged
    legal: np.ndarray  # [N, F]
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]


def joined(parts: Sequence[Steps]) -> Steps:
    return parts[0] if len(parts) == 1 else Steps(*map(np.concatenate, zip(*parts, strict=True)))


def checked(
    steps: Steps, env: EnvDescription, locate: Callable[[str, int], str], keeps_outliers: bool
) -> tuple[Steps, list[str]]:
    """With the actions encoded, and notes on the rewards. `locate` names the place of a role in a row."""
    actions = _encode_actions(steps.action, env, partial(locate, "action"))
    if not steps.legal.all() and not (is_allowed := env.actions.kind.allowed(actions, steps.legal)).all():
        raise ConfigError(f"{locate('action', int(is_allowed.argmin()))}: that step's mask forbids the action.")
    if env.is_legal:
        steps = steps._replace(legal=_within_limits(steps, env, partial(locate, "action")))
    require_likely_rewards(steps.reward, steps.terminated | steps.truncated, partial(locate, "reward"), keeps_outliers)
    notes = outliers_in(steps.reward[:, None], lambda row, entry: locate("reward", row))
    return steps._replace(action=actions, reward=steps.reward.astype(np.float32)), notes


def each(convert: Callable[[Any], Any], values: Sequence[Any] | np.ndarray, locate: Locate) -> np.ndarray:
    converted = []
    for row, value in enumerate(values):
        try:
            converted.append(convert(value))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{locate(row)}: {error}.") from None
    return np.array(converted)


def each_distinct(convert: Callable[[Any], Any], values: np.ndarray, locate: Locate) -> np.ndarray:
    """`each`, for [N, n] in which few rows differ."""
    codes = pd.factorize(values[:, 0])[0]
    for column in values.T[1:]:
        codes = pd.factorize(codes * len(values) + pd.factorize(column)[0])[0]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return each(convert, values[firsts], lambda row: locate(firsts[row]))[codes]


def split_by_space(values: np.ndarray, space: Any) -> tuple[Any, int]:
    """[N, n] as a batch of the space, and how many numbers that has. The batch is of no use unless they are n."""
    used = 0

    def take(part: Any) -> Any:
        nonlocal used
        if isinstance(part, spaces.Dict):
            return {key: take(child) for key, child in part.spaces.items() if key != MASK_KEY or part is not space}
        if isinstance(part, spaces.Tuple):
            return tuple(map(take, part.spaces))
        start, used = used, used + math.prod(part.shape)
        return values[:, start:used].reshape(len(values), *part.shape) if used <= values.shape[1] else None

    return take(space), used


def encode_observations(values: np.ndarray, env: EnvDescription, locate: Locate) -> np.ndarray:
    """From finite numbers [N, n]."""
    codec, space = env.observations, env.observation_space
    batch, _ = split_by_space(values, space)
    frames, is_sound = np.zeros((len(values), codec.size), codec.dtype), not codec.images
    for part in codec.parts if is_sound else ():
        numbers, target = part_at(batch, part.path).reshape(len(values), -1), frames[:, part.start : part.stop]
        if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(part.space.n if isinstance(part.space, spaces.Discrete) else part.space.nvec)
            choices = np.concatenate([np.arange(count) for count in counts])
            target[:] = np.repeat(numbers - np.ravel(part.space.start), counts, axis=1) == choices
            is_sound &= target.sum(dtype=np.int64) == numbers.size
        else:
            with np.errstate(all="ignore"):
                target[:] = numbers
            is_sound &= (np.isfinite(target) if codec.dtype == np.float32 else target == numbers).all()
    if not is_sound and (is_huge := np.abs(values) > np.finfo(np.float32).max).any():
        row, entry = np.argwhere(is_huge)[0]
        raise ConfigError(f"{locate(row)}: {values[row, entry]:g} is too large for float32. Mend it, or scale it down.")
    with np.errstate(over="ignore"):
        return frames if is_sound else each(codec.encode, rows_of(batch, space), locate)


def _encode_actions(values: np.ndarray, env: EnvDescription, locate: Locate) -> np.ndarray:
    """From finite numbers [N, n]."""
    codec = env.actions
    if not codec.amounts:
        return each_distinct(codec.encode_numbers, values, locate)
    boxes, space, logged, values = codec.boxes, env.action_space, values, values[:, codec.in_box]
    try:
        units = boxes.to_unit(values).clip(-UNIT_LIMIT, UNIT_LIMIT).astype(np.float32)
    except ValueError:
        units = each(boxes.to_unit, values, locate)
    if codec.choices:
        choices = np.where(codec.in_box, codec.numbers_of(codec.decode(codec.any_legal(codec.legal(None)))), logged)
        units = np.column_stack([each_distinct(codec.encode_numbers, choices, locate)[:, : -codec.amounts], units])
    # The policy stays a little inside a bound, and goes only so far where there is none.
    low, high = boxes.low, boxes.high
    least, most = boxes.from_unit(np.outer([-1, 1], np.full(len(low), UNIT_LIMIT)))
    slack = _MOST_CLIPPED * np.abs(values).max()
    is_lost = (values > low) & (values < least - np.where(low > -AS_GOOD_AS_INFINITE, slack, 1e-3))
    is_lost |= (values < high) & (values > most + np.where(high < AS_GOOD_AS_INFINITE, slack, 1e-3))
    if is_lost.any():
        row, entry = np.argwhere(is_lost)[0]
        raise ConfigError(
            f"{locate(row)}: the agent cannot play {values[row, entry]:g}, since in {space} it reaches only from "
            f"{least[entry]:.3g} to {most[entry]:.3g}. Give the actions finite bounds that are close to those logged."
        )
    return units


def _within_limits(steps: Steps, env: EnvDescription, locate: Locate) -> np.ndarray:
    """The masks, less what the user's function forbids. It must allow each logged action."""
    legality, codec = env.legality, env.actions

    def checked_mask(row: int) -> np.ndarray:
        observation = env.observations.decode(steps.observation[row])
        legality.checked(codec.from_numbers(steps.action[row]), observation, None)
        return legality.legal(observation, None)

    return steps.legal & each(checked_mask, range(len(steps.reward)), locate)


def as_transitions(steps: Steps, kind: Listed, history: History) -> Transitions:
    seen, after, count = steps.observation, steps.next_observation, len(steps.reward)
    if steps.is_unseen.any():
        after[steps.is_unseen] = _placeholder(seen, after[(steps.terminated | steps.truncated) & ~steps.is_unseen])
    if history.has_past:
        seen, after = history.along(seen, steps.action, after, ~(steps.terminated | steps.truncated))
    unsearched = np.full(count, np.nan, np.float32)
    return Transitions(
        env_id=np.zeros(count, np.int64),
        serial=np.arange(_FIRST_SERIAL, _FIRST_SERIAL + count),
        observation=seen,
        legal=steps.legal,
        action=steps.action,
        reward=steps.reward,
        terminated=steps.terminated,
        truncated=steps.truncated,
        next_observation=after,
        policy=_cloning_targets(steps.action, kind),
        search_value=unsearched,
        network_value=unsearched,
    )


def _placeholder(seen: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Stands for a terminal observation that was not logged. A real one in its place would get two values."""
    if seen.dtype == np.uint8:
        return np.zeros_like(seen[0])
    columns = np.concatenate([seen.T, last.T], axis=1, out=np.empty((seen.shape[1], len(seen) + len(last)), seen.dtype))
    return (2 * columns.max(1).astype(np.float64) - columns.min(1)).clip(max=np.finfo(np.float32).max)


def _cloning_targets(actions: np.ndarray, kind: Listed) -> np.ndarray:
    """Policies that are certain of the logged actions."""
    if kind.vector_size:
        chosen, amounts = np.split(actions, [kind.first_amount], 1)
        return np.concatenate([chosen, np.arctanh(amounts), np.full_like(amounts, LEAST_VARIANCE)], 1)
    policies = np.zeros((len(actions), kind.size), np.float32)
    policies[np.arange(len(actions)), actions] = 1
    return policies
