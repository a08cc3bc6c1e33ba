"""What differs between Gymnasium's vector environments: how they restart, take seeds, and lay out infos and masks."""

import contextlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from torch.utils._pytree import tree_leaves

from lzero_ext.envs.interface import layers_of
from lzero_ext.envs.masks import MASK_METHOD
from lzero_ext.errors import ConfigError

FINAL_OBSERVATION_KEYS = "final_obs", "final_observation", "terminal_observation"  # from the newest to the oldest
_MODE_KEY = "autoreset_mode"


def holds_single_envs(env: VectorEnv) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def autoreset_mode_of(env: VectorEnv) -> AutoresetMode | None:
    """None if it does not say. ALE and older Gymnasium write it into metadata that other environments share."""
    inner = env.unwrapped
    mode = None if env.metadata is VectorEnv.metadata else env.metadata.get(_MODE_KEY)
    if env.metadata is inner.metadata:  # no wrapper has changed it
        mode = getattr(inner, _MODE_KEY, mode)
    return None if mode is None else AutoresetMode(mode)


def seed_list_type(env: VectorEnv) -> Callable[[list[int]], Any] | None:
    """How it takes a seed for each environment. Gymnasium's interface promises only one seed for them all."""
    if holds_single_envs(env):
        return list
    return np.array if isinstance(env.unwrapped, getattr(sys.modules.get("ale_py"), "AtariVectorEnv", ())) else None


def mask_method_of_vector(env: VectorEnv) -> Callable[[], Any] | None:
    """A function that returns a mask for each environment, or None if there is no `action_masks`."""
    for layer in layers_of(env):
        if hasattr(layer, MASK_METHOD):
            return lambda: _rows(found() if callable(found := getattr(layer, MASK_METHOD)) else found)
    inner: Any = env.unwrapped
    if holds_single_envs(env) and any(inner.call("has_wrapper_attr", MASK_METHOD)):
        return lambda: inner.call(MASK_METHOD)
    return None


def info_of(info: Any, index: int, count: int, keys: Collection[str] | None = None) -> dict[str, Any]:
    """The info of one of `count` environments, or only those `keys` of it.

    A vector's info is a list of infos, or a dict of batches in which `_key` says which entries of `key` are set.
    """
    if not isinstance(info, Mapping):
        return {key: value for key, value in (info[index] or {}).items() if keys is None or key in keys}
    own = {}
    for key in info if keys is None else filter(info.__contains__, keys):
        value, is_set = info[key], info.get(f"_{key}")
        if (str(key).startswith("_") and key[1:] in info) or not (is_set is None or is_set[index]):
            continue
        if isinstance(value, Mapping):
            own[key] = info_of(value, index, count)
        else:
            rows = _rows(value)
            is_batched = isinstance(rows, list | tuple) or len(getattr(rows, "shape", ())) > 0
            own[key] = rows[index] if is_batched and len(rows) == count else value
    return own


def _rows(batch: Any) -> Any:
    """Gymnasium batches a tuple part by part."""
    is_by_part = isinstance(batch, tuple) and all(getattr(part, "ndim", 0) > 1 for part in batch)
    return list(zip(*batch, strict=True)) if is_by_part else batch


def require_new_observations(env: Any) -> None:
    """In SameStep mode, Gymnasium keeps an episode's last observation without copying it, and then resets."""
    if holds_single_envs(env):
        with contextlib.closing(env.unwrapped.env_fns[0]()) as single:
            first, second = (tree_leaves(single.reset(seed=seed)[0]) for seed in (0, 1))
        if any(np.shares_memory(a, b) for a, b in zip(first, second, strict=True) if isinstance(a, np.ndarray)):
            raise ConfigError(
                "The environment reuses its observation's array, so in SameStep mode each reset overwrites the "
                "episode's last observation. Return a copy, or use another autoreset mode."
            )


def changed_attribute(env: Any) -> str | None:
    """A number, flag or text in which an instance differs from what its `spec` makes, as after `set_attr`."""
    with contextlib.closing(env.env_fns[0]() if holds_single_envs(env) else gymnasium.make_vec(env.spec)) as fresh:
        plain = {name: x for name, x in vars(fresh.unwrapped).items() if isinstance(x, int | float | str)}
    read = env.get_attr if holds_single_envs(env) else lambda name: [getattr(env, name)]
    return next((name for name, x in plain.items() if name[0] != "_" and {*map(str, read(name))} != {str(x)}), None)
