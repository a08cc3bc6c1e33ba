"""Finds the wrappers whose numbers depend on all that they have seen, which no saved agent could reproduce."""

from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv

_INNER = "env", "_env"  # the second is DI-engine's
_IN_WORKERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}


def running_statistics_in(env: Any) -> tuple[str, ...]:
    """Their names, also inside a vector environment. Frozen ones are plain functions, and do not count."""
    return tuple(dict.fromkeys(_names(env, set())))


def _names(layer: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(layer))
    own = getattr(layer, "__dict__", {})
    if any(map(_is_running_mean, own.values())) and getattr(layer, "update_running_mean", True):
        yield type(layer).__name__
    if isinstance(layer, AsyncVectorEnv):
        is_frozen = all(layer.call("has_wrapper_attr", "update_running_mean")) and not any(
            layer.get_attr("update_running_mean")
        )
        yield from (
            name for key, name in _IN_WORKERS.items() if not is_frozen and any(layer.call("has_wrapper_attr", key))
        )
    for inner in (*map(own.get, _INNER), *(own["envs"] if isinstance(own.get("envs"), list) else ())):
        if hasattr(inner, "step") and id(inner) not in seen:
            yield from _names(inner, seen)


def _is_running_mean(value: Any) -> bool:
    """Gymnasium, gym, Stable-Baselines3 and DI-engine give theirs the same name, and home-made ones the same parts."""
    has_parts = {"mean", "count"} <= {name.strip("_") for name in getattr(value, "__dict__", ())}
    return type(value).__name__ == "RunningMeanStd" or (has_parts and hasattr(value, "update"))
