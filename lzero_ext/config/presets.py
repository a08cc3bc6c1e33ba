"""Presets: short YAML files of what differs from the defaults.

Most are chosen by the environment's spaces or its suite, and the recipes by the user.
"""

import itertools
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lzero_ext.config.files import read_config_file
from lzero_ext.config.model_settings import Image
from lzero_ext.config.nested import flatten, merge, plain
from lzero_ext.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"  # or a checkout

ATARI_ID = r"ALE/(\w+)-v5|(\w+)NoFrameskip-v[04]"
ATARI_PROTOCOL_ARGUMENTS = ("frameskip", "repeat_action_probability", "obs_type")
_SUITE_IDS = {
    "atari": ATARI_ID,
    "board": r"(pettingzoo|open_spiel)/\w+",
    "demo": r"lzero_ext/.+",
    "dmc": r"dm_control/.+",
    "minatar": r"MinAtar/.+",
    "mujoco": r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted\w*Pendulum|Pusher|Reacher|Swimmer|Walker2d)-v\d",
}
RECIPES = "atari-paper", "classic", "lightzero", "muzero", "paper", "pixels-large", "quick"
# The steps in which these are solved, as their default `max_env_step`.
BUDGETS = {
    "Acrobot-v1": 20_000,
    "CartPole-v0": 5_000,
    "CartPole-v1": 10_000,
    "LunarLander-v3": 60_000,
    "LunarLanderContinuous-v3": 60_000,
    "Pendulum-v1": 6_000,
}
_MUJOCO_BUDGET = 100_000
_SCREEN_STACK = 4
_CONTROL_REPEATS = 4
# Of these, the presets for continuous actions and for games keep what they have without a screen.
_FOR_LONE_CHOICES = (
    *("adapt_to_chance", "fixed_temperature_value", "max_action_hold"),
    *("policy_loss_weight", "ssl_loss_weight", "gumbel_value_scale", "adam_epsilon", "explore_with_target"),
)


@cache
def _preset(name: str) -> dict[str, Any]:
    return read_config_file(_FOLDER / f"{name}.yaml")


def suite_of(env_id: str | None) -> str | None:
    name = (env_id or "").rpartition(":")[2]
    return next((suite for suite, pattern in _SUITE_IDS.items() if re.fullmatch(pattern, name)), None)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def presets_for(env_id: str | None, known: Mapping[str, Any], own_env: bool) -> dict[str, Any]:
    """All the presets under the `known` settings, which are by dotted key, from the general to the particular."""
    suite = suite_of(env_id)
    budget = _MUJOCO_BUDGET if suite == "mujoco" else BUDGETS.get(env_id or "")
    chosen = [
        {"max_env_step": budget} if budget else {},
        recipe("lightzero") if _is_lightzero(known) else {},
        recipe(known["preset"]) if known.get("preset") else {},
    ]
    wanted = flatten(merge(*chosen)) | dict(known)
    names = _automatic(wanted, suite)
    layers, is_atari = [*(plain(_preset(name)) for name in names), *chosen], suite == "atari"
    if "pixels" in names and {"continuous", "games"} & set(names):
        screens = layers[names.index("pixels")]["policy"]
        for key in _FOR_LONE_CHOICES:
            del screens[key]
        del screens["model"]["q_head_hidden_channels"]
    kwargs = known.get("env.kwargs")
    takes_over = isinstance(kwargs, dict) and any(name in kwargs for name in ATARI_PROTOCOL_ARGUMENTS)
    if is_atari and not known.get("env.atari.preprocess", not takes_over):
        own_env = True
        layers.append({"env": {"atari": {"preprocess": False}}})
    if is_atari and known.get("policy.plan_with") == "environment":  # its copies would seem to be games of chance
        layers.append({"env": {"atari": {"eval_epsilon": 0}}})
    if suite == "dmc" and "pixels" in names:  # in a shorter step, most things move by less than a pixel
        layers.append({"env": {"action_repeat": _CONTROL_REPEATS}})
    if known.get("env.from_pixels"):  # a process that is forked from one that has drawn with OpenGL hangs
        layers.append({"env": {"manager": {"context": "spawn"}}})
    if own_env:  # the user decides what a step and an observation are
        layers.append({"env": {"action_repeat": 1}, "policy": {"model": {"frame_stack_num": 1}}})
    # One picture shows no speed. With other channels than grey or colour, it is most likely a stack already.
    channels = _screen_channels(known)
    if channels and channels <= {1, 3} and "games" not in names and not _is_lightzero(wanted):
        layers.append({"policy": {"model": {"frame_stack_num": _SCREEN_STACK}}})
    return merge(*layers)


def can_have_q_heads(known: Mapping[str, Any]) -> bool:
    return not (_is_lightzero(known) or known.get("policy.model.learns_rules"))


def _is_lightzero(known: Mapping[str, Any]) -> bool:
    return str(known.get("policy.model.architecture")).lower() == "lightzero"


def _automatic(known: Mapping[str, Any], suite: str | None) -> list[str]:
    model = {key.removeprefix("policy.model."): value for key, value in known.items()}
    if model.get("learns_rules"):
        return ["games", "boards"]
    continuous, images = model.get("continuous_action_space"), model.get("images")
    has_screen = bool(_screen_channels(known))
    by_default = not (model.get("spatial_latent") and images)  # the paper's model has Q heads only if asked
    has_q = model.get("num_q_heads", by_default) != 0 and can_have_q_heads(known)
    if known.get("preset") and flatten(recipe(known["preset"])).get("policy.model.num_q_heads") == 0:
        has_q = False  # Q heads that are added to such a recipe change nothing else in it
    applies = {
        "continuous": has_q and continuous,
        "pixels": has_q and has_screen,
        "continuous-pixels": has_q and continuous and has_screen,
        "grids": has_q and images and not has_screen,
        "atari": suite == "atari",
        "dmc": suite == "dmc",
        "classic": not has_q,
        "classic-sampled": not has_q and (continuous or model.get("action_counts")),
        "classic-pixels": not has_q and images,
        "games": model.get("players") == 2,
    }
    return [name for name, holds in applies.items() if holds]


def _screen_channels(known: Mapping[str, Any]) -> set[int]:
    try:
        images = [Image.model_validate(image) for image in known.get("policy.model.images") or ()]
    except (TypeError, ValueError):  # a config's own nonsense, which validation is about to name
        return set()
    return {image.shape[0] * image.shape[3] for image in images if image.is_screen}


def recipe(name: object) -> dict[str, Any]:
    if str(name).lower() not in RECIPES:
        if str(name).lower() in preset_names():
            fault = f"The preset {name} is chosen from the environment. Leave it out, or choose"
        else:
            fault = f"There is no preset {name!r}. Choose"
        raise ConfigError(f"{fault} one of: {', '.join(RECIPES)}.")
    return plain(_preset(str(name).lower()))


def preset_description(name: str) -> str:
    """The comment that its file begins with."""
    lines = itertools.takewhile(lambda line: line.startswith("#"), preset_text(name).splitlines())
    return " ".join(line.removeprefix("#").strip() for line in lines)


def preset_text(name: str) -> str:
    """The file as written, with its comments."""
    for known in preset_names():
        if known.lower() == name.lower():
            return (_FOLDER / f"{known}.yaml").read_text(encoding="utf-8")
    raise ConfigError(f"There is no preset {name!r}. Choose one of: {', '.join(preset_names())}.")
