"""What a sweep may choose from: for each key, a list of values or a range."""

import os
from collections.abc import Mapping
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.resolve import flat_config, resolve_settings
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError

_RANGE_KEYS = {"low", "high", "log"}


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
    """By dotted key, from a dict or a file. Each value that it names must be a valid setting."""
    tree = read_config_file(given) if isinstance(given, str | os.PathLike) else plain(given)
    if not isinstance(tree, dict) or not tree:
        raise ConfigError("The space must be a dict from settings to a list of values, or to {low, high, log}.")
    space: dict[str, Any] = {}
    for key, value in flatten(tree).items():
        if (last := key.rpartition(".")[2]) in _RANGE_KEYS:
            space.setdefault(key.rpartition(".")[0], {})[last] = value
        else:
            space[key] = value
    for key, choices in space.items():
        is_range = isinstance(choices, dict) and all(type(choices.get(end)) in (int, float) for end in ("low", "high"))
        if is_range and choices["low"] < choices["high"] and (choices["low"] > 0 or not choices.get("log")):
            choices = [choices["low"], choices["high"]]
        if not isinstance(choices, list) or not choices:
            raise ConfigError(
                f"The space has {key}: {choices!r}. Give a list of values, or low below high, and above 0 with log."
            )
        for value in choices:
            resolve_settings(flat_config(cfg, {key: value}), {"env.env_id": env_id}, report_idle=False, own_env=own_env)
    return space
