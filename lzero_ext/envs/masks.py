"""Finds an environment's action mask, and reads it in each common spelling."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"  # sb3-contrib's name
MASK_KEYS = MASK_KEY, MASK_METHOD
MAX_COMBINATIONS = 100_000  # that a mask may have entries for

MaskMethod = Callable[[], Any]


def mask_method_of(env: gymnasium.Env) -> MaskMethod | None:
    """`action_masks`, of the outermost layer that has it."""
    if not env.has_wrapper_attr(MASK_METHOD):
        return None
    found = env.get_wrapper_attr(MASK_METHOD)
    return found if callable(found) else functools.partial(env.get_wrapper_attr, MASK_METHOD)


def find_mask(observation: Any, info: Mapping[str, Any], method: MaskMethod | None = None) -> Any:
    """From the info, the observation or the method, in that order. None if there is no mask."""
    for holder in (info, observation):
        if isinstance(holder, Mapping):
            for key in MASK_KEYS:
                if (mask := holder.get(key)) is not None:
                    return mask
    return method() if method else None


def mask_rows(mask: Any) -> list[np.ndarray]:
    """One flat array of booleans, or one for each sequence that a list or tuple holds."""
    if isinstance(mask, Mapping) or (isinstance(mask, tuple) and any(part is None for part in mask)):
        parts = mask.values() if isinstance(mask, Mapping) else mask
        return [row for part in parts if part is not None for row in mask_rows(part)]
    if isinstance(mask, list | tuple) or getattr(mask, "dtype", None) == np.object_:
        if len(mask) and hasattr(mask[0], "__len__") and getattr(mask[0], "ndim", 1):
            return [row for part in mask for row in mask_rows(part)]
        mask = list(mask)
    numbers = np.ravel(np.asarray(mask))
    if numbers.dtype.kind not in "biuf" or (numbers.dtype.kind == "f" and np.isnan(numbers).any()):
        raise ValueError(f"the action mask must hold numbers or booleans, and no NaN, but is {mask!r}")
    return [numbers > 0]


def read_mask(mask: Any, choices: Sequence[int], is_listed: bool, layout: str, is_sb3: bool) -> np.ndarray:
    """For an action whose parts have these `choices`: a boolean for each combination, or else for each choice.

    `layout` is the setting `env.mask_layout`. `is_sb3` is for a method `action_masks`, which joins the parts' masks.
    """
    rows = mask_rows(mask)
    flat, parts = np.concatenate(rows), _by_parts(mask, rows, choices)
    fits_combinations = is_listed and len(flat) == math.prod(choices)
    if fits_combinations:
        _require_one_reading(rows, parts, choices, layout, is_sb3)
    if parts and (layout != "combinations" or len(choices) == 1):
        rows = parts
    elif fits_combinations and layout != "parts":
        rows = [flat]
    else:
        said = "" if layout == "auto" or len(choices) == 1 else f", and env.mask_layout is {layout}"
        raise ValueError(_misfit([*map(len, rows)], choices) + said)
    if not all(row.any() for row in rows):
        raise ValueError("the action mask allows no action, although the episode has not ended. Legal ones are above 0")
    return functools.reduce(np.logical_and.outer, rows).ravel() if is_listed else np.concatenate(rows)


def as_table(mask: Any, choices: Sequence[int], layout: str, is_sb3: bool) -> np.ndarray | None:
    """[*choices] bool, or None unless the mask is one of combinations. The arguments are those of `read_mask`."""
    rows = mask_rows(mask)
    if layout == "parts" or sum(map(len, rows)) != math.prod(choices):
        return None
    _require_one_reading(rows, parts := _by_parts(mask, rows, choices), choices, layout, is_sb3)
    return None if parts and layout != "combinations" else np.concatenate(rows).reshape(choices)


def _require_one_reading(
    rows: list[np.ndarray], parts: list[np.ndarray], choices: Sequence[int], layout: str, is_sb3: bool
) -> None:
    """For a mask with as many entries as there are combinations."""
    is_stated = layout != "auto" or parts is rows or (is_sb3 and sum(map(len, rows)) == sum(choices))
    if parts and len(choices) > 1 and not (is_stated or all(row.all() for row in rows)):
        raise ValueError(
            f"for parts of {list(choices)} choices, the action mask could have an entry for each combination or for "
            "each choice. Set env.mask_layout to combinations or parts, or give a tuple with each part's mask"
        )


def _by_parts(mask: Any, rows: list[np.ndarray], choices: Sequence[int]) -> list[np.ndarray]:
    """Each part's mask, if it can be read that way."""
    sizes, table = [*map(len, rows)], (len(choices), max(choices))
    if sizes == list(choices):
        return rows
    if getattr(mask, "shape", None) == table or sizes == [table[1]] * table[0]:  # with short rows padded
        return [row[:count] for row, count in zip(np.concatenate(rows).reshape(table), choices, strict=True)]
    if sum(sizes) == sum(choices) and len(rows) != len(choices):
        return np.split(np.concatenate(rows), np.cumsum(choices)[:-1])
    return []


def _misfit(found: list[int], choices: Sequence[int]) -> str:
    has = f"the action mask has {' + '.join(map(str, found))} entries for"
    if len(choices) == 1:
        return f"{has} {choices[0]} actions. Give one for each action, 1 where it is allowed"
    if math.prod(choices) > MAX_COMBINATIONS:
        return (
            f"{has} {sum(choices)} choices, counted over all the parts. With over {MAX_COMBINATIONS:,} combinations, "
            "limit those with is_legal="
        )
    return f"{has} {math.prod(choices)} actions, whose parts have {' + '.join(map(str, choices))} choices"
