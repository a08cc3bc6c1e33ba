"""Presets: short YAML files of what differs from the defaults.

A family's preset is chosen by the environment's spaces or its suite, an environment's by its id, a recipe by the user.
Those of a suite or an environment hold a protocol and a budget: how the agent learns follows the spaces alone.
"""

import itertools
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.model_settings import LARGEST_GRID
from lzero_ext.config.nested import flatten, merge, plain
from lzero_ext.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"  # or a checkout

ATARI_ID = r"ALE/(\w+)-v5|(\w+)NoFrameskip-v[04]"
ATARI_PROTOCOL_ARGUMENTS = ("frameskip", "repeat_action_probability", "obs_type")
_SUITE_IDS = {
    "atari": ATARI_ID,
    "board": r"(pettingzoo|open_spiel)/\w+",
    "dmc": r"dm_control/.+",
    "minatar": r"MinAtar/.+",
    "mujoco": r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted\w*Pendulum|Pusher|Reacher|Swimmer|Walker2d)-v\d",
}
_SUITES_WITH_PRESETS = [suite for suite in _SUITE_IDS if suite != "board"]
FAMILIES = (
    "continuous",
    "pixels",
    "grids",
    "arcade",
    "games",
    "boards",
    "classic-sampled",
    "classic-pixels",
    "classic-arcade",
    *_SUITES_WITH_PRESETS,
)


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
    layers = [
        *(
            plain(_presets()[name])
            for name in (suite_of(env_id), env_id in tuned_env_ids() and env_id)
            if name in _presets()
        ),
        recipe("lightzero") if str(known.get("policy.model.architecture")).lower() == "lightzero" else {},
        recipe(known["preset"]) if known.get("preset") else {},
    ]
    is_atari = suite_of(env_id) == "atari"
    families = _families(flatten(merge(*layers)) | dict(known), is_atari)
    layers = [*(plain(_presets()[name]) for name in families), *layers]
    kwargs = known.get("env.kwargs")
    takes_over = isinstance(kwargs, dict) and any(name in kwargs for name in ATARI_PROTOCOL_ARGUMENTS)
    if is_atari and not known.get("env.atari.preprocess", not takes_over):
        own_env = True
        layers.append({"env": {"atari": {"preprocess": False}}})
    if own_env:  # the user decides what a step and an observation are
        layers.append({"env": {"action_repeat": 1}, "policy": {"model": {"frame_stack_num": 1}}})
    return merge(*layers)


def can_have_q_heads(known: Mapping[str, Any]) -> bool:
    is_spatial = known.get("policy.model.spatial_latent") and known.get("policy.model.images")
    is_lightzero = str(known.get("policy.model.architecture")).lower() == "lightzero"
    return not (is_spatial or is_lightzero or known.get("policy.model.learns_rules"))


def _families(known: Mapping[str, Any], is_atari: bool) -> list[str]:
    continuous, factored, images = (
        known.get(f"policy.model.{key}") for key in ("continuous_action_space", "action_counts", "images")
    )
    if known.get("policy.model.learns_rules"):
        return ["games", "boards"]
    if known.get("policy.model.num_q_heads") == 0 or not can_have_q_heads(known):
        applies = {"classic": True, "classic-sampled": continuous or factored, "classic-pixels": images}
        applies["classic-arcade"] = is_atari
    else:
        applies = {"continuous": continuous, "pixels": images, "grids": images and _are_grids(images)}
        applies["arcade"] = images and is_atari
    applies["games"] = known.get("policy.model.players") == 2
    return [name for name, holds in applies.items() if holds]


def _are_grids(images: Any) -> bool:
    try:
        return all(max(image["shape"][1:3]) <= LARGEST_GRID for image in images)
    except (TypeError, KeyError, ValueError):  # a config's own nonsense, which validation is about to name
        return False


def recipe(name: object) -> dict[str, Any]:
    if str(name).lower() not in recipe_names():
        raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(recipe_names())}.")
    return plain(_presets()[str(name).lower()])


def preset_description(name: str) -> str:
    """The comment that its file begins with."""
    lines = itertools.takewhile(lambda line: line.startswith("#"), preset_text(name).splitlines())
    return " ".join(line.removeprefix("#").strip() for line in lines)


def preset_text(name: str) -> str:
    """The file as written, with its comments."""
    for known in _presets():
        if known.lower() == name.lower():
            return (_FOLDER / f"{known}.yaml").read_text(encoding="utf-8")
    raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(_presets())}.")
