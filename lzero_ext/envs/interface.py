"""Calls `reset` and `step`, and reads their results as any generation of gym or Gymnasium has written them."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read_reset(result: Any, space: Any) -> tuple[Any, dict[str, Any]]:
    """The observation and the info, from both or from the observation alone."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        if result is None:
            raise ValueError("reset returned None. It must return (observation, info)")
        return result, {}
    last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    if isinstance(last, spaces.Dict) and set(result[1] or ()) == set(
        last.spaces
    ):  # an observation that looks like both
        return result, {}
    return result[0], dict(result[1] or {})


def read_step(result: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    """From five values, or from four with one `done`."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise ValueError(
            f"step returned {reprlib.repr(result)}. It must return (observation, reward, terminated, truncated, info)"
        )
    observation, reward, *ends, info = result
    if not isinstance(info := {} if info is None else info, Mapping):
        raise ValueError(f"the info is a {type(info).__name__}. Return a dict, which may be empty")
    if len(ends) == 1:
        truncated = bool(ends[0]) and bool(info.get("TimeLimit.truncated"))
        ends = [bool(ends[0]) and not truncated, truncated]
    return observation, read_reward(reward), bool(ends[0]), bool(ends[1]), info  # type: ignore[return-value]


def read_reward(reward: Any) -> float:
    try:
        if not isinstance(reward, int | float):
            reward = reward.item() if hasattr(reward, "item") else np.asarray(reward).item()
        number = float(reward)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        raise ValueError(f"the reward is {reprlib.repr(reward)}. It must be one number") from None
    if not abs(number) < _FLOAT32_MAX:
        raise ValueError(f"the reward is {number}")
    return number


def snapshot(value: Any, depth: int = 8) -> Any:
    """An environment may fill the same containers again in its next episode. Other objects stay themselves."""
    if type(value) is dict and depth:
        return {key: snapshot(child, depth - 1) for key, child in value.items()}
    if type(value) is list and depth:
        return [snapshot(child, depth - 1) for child in value]
    return value.copy() if type(value) in (np.ndarray, set) else value
