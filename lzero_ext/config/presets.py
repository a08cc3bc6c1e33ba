"""Presets: short YAML files of what differs from the defaults.

A family's preset is chosen by the environment's spaces or its suite, an environment's by its id, a recipe by the user.
"""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import merge, plain
from lzero_ext.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"  # or a checkout

ATARI_ID = r"ALE/(\w+)-v5|(\w+)NoFrameskip-v[04]"
ATARI_PROTOCOL_ARGUMENTS = ("frameskip", "repeat_action_probability", "obs_type")
_SUITE_IDS = {
    "atari": ATARI_ID,
    "dmc": r"dm_control/.+",
    "minatar": r"MinAtar/.+",
    "mujoco": r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted\w*Pendulum|Pusher|Reacher|Swimmer|Walker2d)-v\d",
}
FAMILIES = ("sampled", "pixels", *_SUITE_IDS)


@cache
def _presets() -> dict[str, dict[str, Any]]:
    return {path.stem: read_config_file(path) for path in sorted(_FOLDER.glob("*.yaml"))}


def suite_of(env_id: str | None) -> str | None:
    name = (env_id or "").rpartition(":")[2]
    return next((suite for suite, pattern in _SUITE_IDS.items() if re.fullmatch(pattern, name)), None)


def tuned_env_ids() -> list[str]:
    return [name for name, preset in _presets().items() if "env_id" in preset.get("env", {})]


def recipe_names() -> list[str]:
    return [name for name in _presets() if name not in (*tuned_env_ids(), *FAMILIES)]


def presets_for(env_id: str | None, known: Mapping[str, Any], own_env: bool) -> dict[str, Any]:
    """All the presets under the `known` settings, which are by dotted key, from the general to the particular."""
    continuous, factored, pixels = (
        bool(known.get(f"policy.model.{key}")) for key in ("continuous_action_space", "action_counts", "images")
    )
    families = [(continuous or factored) and "sampled", pixels and "pixels", suite_of(env_id)]
    layers = [
        *(plain(_presets()[name]) for name in (*families, env_id in tuned_env_ids() and env_id) if name),
        recipe("lightzero") if str(known.get("policy.model.architecture")).lower() == "lightzero" else {},
        recipe(known["preset"]) if known.get("preset") else {},
    ]
    kwargs = known.get("env.kwargs")
    takes_over = isinstance(kwargs, dict) and any(name in kwargs for name in ATARI_PROTOCOL_ARGUMENTS)
    if suite_of(env_id) == "atari" and not known.get("env.atari.preprocess", not takes_over):
        own_env = True
        layers.append({"env": {"atari": {"preprocess": False}}})
    if own_env:  # the user decides what a step and an observation are
        layers.append({"env": {"action_repeat": 1}, "policy": {"model": {"frame_stack_num": 1}}})
    return merge(*layers)


def recipe(name: object) -> dict[str, Any]:
    if str(name).lower() not in recipe_names():
        raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(recipe_names())}.")
    return plain(_presets()[str(name).lower()])


def preset_text(name: str) -> str:
    """The file as written, with its comments."""
    for known in _presets():
        if known.lower() == name.lower():
            return (_FOLDER / f"{known}.yaml").read_text(encoding="utf-8")
    raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(_presets())}.")
