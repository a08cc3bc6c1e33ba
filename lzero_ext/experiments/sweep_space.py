"""What a sweep may choose from: for each key, a list of values or a range."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import flat_config, foreign_config, resolve_settings
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError

_RANGE_KEYS = {"low", "high", "log"}
TRIAL_SETTINGS = {"log.progress": False, "save.keep": 0, "policy.eval_freq": 2**31 - 1, "env.stop_value": None}
_NOT_TUNABLE = (*TRIAL_SETTINGS, "seed", "exp_name", "env.env_id", "env.eval_seeds", "policy.num_threads", "ray.")


def default_space(settings: Settings, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Around this environment's defaults. It leaves out what the user has `fixed`."""
    policy = settings.policy
    space = {
        "policy.learning_rate": {"low": policy.learning_rate / 5, "high": policy.learning_rate * 3, "log": True},
        "policy.discount_factor": [0.9, 0.95, 0.98, 0.99, 0.997],
        "policy.td_steps": sorted({1, 3, 8, 16, policy.td_steps}),
        "policy.batch_size": [max(policy.batch_size // 2, 2), policy.batch_size, policy.batch_size * 2],
        "policy.replay_ratio": [policy.replay_ratio / 2, policy.replay_ratio, policy.replay_ratio * 2],
        "policy.model.latent_state_dim": [policy.model.latent_state_dim, policy.model.latent_state_dim * 2],
        "policy.fixed_temperature_value": [policy.fixed_temperature_value * x for x in (0.5, 1, 2)],
    }
    return {key: choices for key, choices in space.items() if key not in fixed}


def checked_space(given: Any, cfg: Mapping[str, Any], env_id: str | None, own_env: bool) -> dict[str, Any]:
    """By dotted key, from a dict or a file. Each value must be a valid setting, and a range's ends get its type."""
    tree = read_config_file(given) if isinstance(given, str | os.PathLike) else plain(given)
    if not isinstance(tree, dict) or not tree:
        raise ConfigError("The space must be a dict from settings to a list of values, or to {low, high, log}.")
    space: dict[str, Any] = {}
    for key, value in _leaves(tree):
        setting, _, last = key.rpartition(".")
        if last in _RANGE_KEYS and not isinstance(value, list):
            space.setdefault(setting, {})[last] = value
        else:
            space[key] = value

    def resolved(values: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {"env.env_id": env_id}
        return resolve_settings(flat_config(cfg, values), arguments, report_idle=False, own_env=own_env).model_dump()

    for key, choices in space.items():
        values = [choices["low"], choices["high"]] if _is_range(choices) else choices
        if not isinstance(values, list) or not values:
            raise ConfigError(
                f"The space has {key}: {choices!r}. Give a list of values, or low below high, and above 0 with log."
            )
        settings = [resolved({key: value}) for value in values]
        require_tunable(key)
        if _is_range(choices):
            kind = _type_of_range(key, [*settings, resolved({})])
            space[key] = choices | {"low": kind(values[0]), "high": kind(values[1])}
    return space


def require_tunable(key: str) -> None:
    """Otherwise a score would be filed under a value that took no part in it."""
    if any(name.startswith(_NOT_TUNABLE) for name in flat_config({key: 0})):
        raise ConfigError(f"A sweep decides {key} itself, so it cannot vary it. Take it out of the space.")


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With their dotted keys, also among the environment's own arguments."""
    for name, value in tree.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def _is_range(choices: Any) -> bool:
    if not isinstance(choices, dict) or choices.keys() - _RANGE_KEYS or choices.get("log", False) not in (True, False):
        return False
    low, high = choices.get("low"), choices.get("high")
    if not all(type(end) in (int, float) for end in (low, high)):
        return False
    return (0 if choices.get("log") else -math.inf) < choices["low"] < choices["high"] < math.inf


def _type_of_range(key: str, settings: list[dict[str, Any]]) -> type:
    """From the setting at each end and at the start, which is all there is to go by for an environment's argument."""
    name = next(iter(dict(_leaves(foreign_config({key: 1})[0]))), key)  # in our own spelling
    found = [dict(_leaves(each)).get(name) for each in settings]
    if found[0] is None:  # one of LightZero's that stands for several of ours
        return float
    if type(found[0]) not in (int, float):
        raise ConfigError(f"{key} is no number, so it has no range. Give a list of values.")
    return float if any(isinstance(value, float) for value in found) else int
