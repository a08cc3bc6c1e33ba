"""Finds an environment's action mask, and reads it in each common spelling."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

MASK_KEY = "action_mask"
_PLURAL = "action_masks"  # sb3-contrib's name

MaskMethod = Callable[[], Any]


def mask_method_of(env: gymnasium.Env) -> MaskMethod | None:
    """`action_masks`, of the outermost layer that has it."""
    if not env.has_wrapper_attr(_PLURAL):
        return None
    found = env.get_wrapper_attr(_PLURAL)
    return found if callable(found) else functools.partial(env.get_wrapper_attr, _PLURAL)


def find_mask(observation: Any, info: Mapping[str, Any], method: MaskMethod | None = None) -> Any:
    """None if there is none."""
    for holder in (info, observation):
        if isinstance(holder, Mapping):
            for key in (MASK_KEY, _PLURAL):
                if (mask := holder.get(key)) is not None:
                    return mask
    return method() if method else None


def mask_rows(mask: Any) -> list[np.ndarray]:
    """One flat array of booleans, or one for each sequence that a list or tuple holds."""
    if isinstance(mask, list | tuple) or getattr(mask, "dtype", None) == np.object_:
        if len(mask) and hasattr(mask[0], "__len__") and getattr(mask[0], "ndim", 1):
            return [row for part in mask for row in mask_rows(part)]
        mask = list(mask)
    numbers = np.ravel(np.asarray(mask))
    if numbers.dtype.kind not in "biuf" or (numbers.dtype.kind == "f" and np.isnan(numbers).any()):
        raise ValueError(f"the action mask must hold numbers or booleans, and no NaN, but is {mask!r}")
    return [numbers > 0]


def read_mask(mask: Any, choices: Sequence[int], is_listed: bool, prefers_parts: bool) -> np.ndarray:
    """For an action whose parts have these `choices`: a boolean for each combination, or else for each choice."""
    rows, combinations, total = mask_rows(mask), math.prod(choices), sum(choices)
    flat, is_table = np.concatenate(rows), getattr(mask, "shape", None) == (len(choices), max(choices))
    is_joint = is_listed and len(flat) == combinations
    if len(choices) == 1 or [len(row) for row in rows] != list(choices):
        if is_joint and len(choices) > 1 and len(flat) == total:
            is_joint = not prefers_parts
            if is_joint and not flat.all():
                _warn_of_ambiguity(choices)
        if is_joint:
            rows = [flat]
        elif is_table:  # with short rows padded
            rows = [row[:count] for row, count in zip(flat.reshape(len(choices), -1), choices, strict=True)]
        elif len(flat) == total and (len(rows) == 1 or len(rows) != len(choices)):
            rows = np.split(flat, np.cumsum(choices)[:-1])
        else:
            raise ValueError(_misfit([len(row) for row in rows], choices, is_listed))
    if not all(row.any() for row in rows):
        raise ValueError("the action mask allows no action, although the episode has not ended")
    return functools.reduce(np.logical_and.outer, rows).ravel() if is_listed else np.concatenate(rows)


def _misfit(found: list[int], choices: Sequence[int], is_listed: bool) -> str:
    has = f"the action mask has {' + '.join(map(str, found))} entries for"
    if len(choices) == 1:
        return f"{has} {choices[0]} actions. Give one for each action, 1 where it is allowed"
    if not is_listed:
        return f"{has} {sum(choices)} choices, counted over all the parts of a sampled action"
    return f"{has} {math.prod(choices)} actions, whose parts have {' + '.join(map(str, choices))} choices"


def _warn_of_ambiguity(choices: Sequence[int]) -> None:
    warnings.warn(
        f"For parts of {list(choices)} choices, this action mask could have one entry for each combination or one for "
        "each choice. It is read as the former. If it is the latter, give a tuple with one mask for each part.",
        stacklevel=1,
    )
