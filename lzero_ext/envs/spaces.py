"""Completes the settings with what an environment's spaces decide."""

import itertools
import math
import warnings
from collections.abc import Mapping
from typing import Any

from lzero_ext.config.nested import plain
from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import Settings
from lzero_ext.envs.description import EnvDescription
from lzero_ext.errors import ConfigError
from lzero_ext.model.image_inputs import stacked_shape
from lzero_ext.model.ordered import LEAST_ORDERED, MOST_ORDERED

_DEFAULT_EVALUATION_LIMIT = 10_000
_ATARI_SHAPES = " On Atari, env.atari.screen_size, env.atari.gray_scale and env.kwargs.full_action_space change it."
_SEARCHES: dict[Any, str] = {
    "tree": "by tree search",
    "graph": "and takes equal observations for one state",
    "rollouts": "by rollouts that sample its chance",
}


def default_evaluation_limit(env: EnvDescription) -> int:
    return env.time_limit or _DEFAULT_EVALUATION_LIMIT


def read_spaces(settings: Settings, env: EnvDescription) -> dict[str, Any]:
    """The settings that the environment decides, by dotted key. Those that were given must agree."""
    shape, actions, given = env.observations.shape, env.actions, plain(settings.policy.model.model_dump())
    found: dict[str, Any] = {
        "continuous_action_space": actions.amounts > 0,
        "observation_shape": shape[0] if len(shape) == 1 else shape,
        "action_space_size": actions.count,
        "action_counts": actions.sampled_counts,
        "images": [image.model_dump() for image in env.observations.images],
    }
    is_atari = suite_of(settings.env.env_id) == "atari"
    for key, actual in found.items():
        flattened = _other_spellings(settings, env) if key == "observation_shape" else ()
        if given[key] not in (None, plain(actual), *flattened):
            said = getattr(settings.policy.model, key)
            if flattened:
                said, actual = (said,) if isinstance(said, int) else said, shape
            raise ConfigError(
                f"policy.model.{key} is {said} in the config, the model or the "
                f"checkpoint, but {actual} in the environment. Leave it out of the config, and use a model or a "
                f"checkpoint with the environment that it was made for.{_ATARI_SHAPES * is_atari}"
            )
    if settings.env.manually_discretization and not actions.boxes.size:
        raise ConfigError(f"env.manually_discretization is for a Box, not for {env.action_space}. Remove it.")
    found |= {"players": env.players, "reads_player": env.reads_player}
    found |= {"counts": _checked_counts(settings, env), "learns_rules": _learns_rules(settings, env)}
    found["ordered_parts"] = _ordered_parts(settings, env)
    found["model_type"] = "conv" if env.observations.images else "mlp"
    limit = settings.env.eval_max_episode_steps or default_evaluation_limit(env)
    decided: dict[str, Any] = {"env.eval_max_episode_steps": limit, "env.collector_env_num": env.vector_size}
    suited = "tree" if env.simulator_search == "graph" and settings.policy.search == "puct" else env.simulator_search
    decided["policy.suitable_search"] = suited
    return {f"policy.model.{key}": value for key, value in found.items()} | decided


def _checked_counts(settings: Settings, env: EnvDescription) -> Any:
    counts = env.counts if settings.policy.model.counts is None else settings.policy.model.counts
    ends = [0, *itertools.chain(*counts), 0 if env.observations.images else env.observations.size]
    if counts and (ends != sorted(ends) or any(start == stop for start, stop in counts)):
        raise ConfigError(
            f"policy.model.counts is {plain(counts)}, but must be pairs [start, stop] in rising order, within an "
            "observation that has no images. Leave it out."
        )
    return counts


def _ordered_parts(settings: Settings, env: EnvDescription) -> tuple[int, ...]:
    """The moves of games, and the buttons of those with images, are seldom quantities."""
    codec, given = env.actions, settings.policy.model.ordered_parts
    if given and (given != tuple(codec.choices) or codec.amounts):
        raise ConfigError(
            f"policy.model.ordered_parts is {list(given)}, but the action has choices among {codec.choices} and "
            f"{codec.amounts} amounts. Leave it out."
        )
    is_many = max(codec.choices, default=0) >= LEAST_ORDERED and codec.count <= MOST_ORDERED
    is_likely = is_many and env.players == 1 and not (codec.amounts or env.observations.images)
    return tuple(codec.choices) * is_likely if given is None else given


def _learns_rules(settings: Settings, env: EnvDescription) -> bool:
    model, (part, *others) = settings.policy.model, env.observations.parts
    is_game = env.players == 2 and settings.env.battle_mode == "self_play_mode"
    is_ours = not (model.is_lightzero or model.spatial_latent or settings.policy.use_value_prefix)
    can = is_game and is_ours and not others and not model.reads_past and not env.actions.sampled_counts
    if model.learns_rules and not (can and part.image and part.image.is_grid):
        raise ConfigError(
            "policy.model.learns_rules is for self-play on a board of at most 10×10 that is all of the observation, "
            "with the built-in model and no value prefix. Leave it out."
        )
    return can and env.is_plain_board if model.learns_rules is None else model.learns_rules


def _other_spellings(settings: Settings, env: EnvDescription) -> list[Any]:
    """The observation's shape may be given flat, or as in LightZero, with an image's stacked frames as channels."""
    size, images = math.prod(env.observations.shape), env.observations.images
    return [size, [size], *(list(stacked_shape(image, settings.policy.model)) for image in images[:1])]


def choices_made(settings: Settings, env: EnvDescription, own_model: bool) -> list[str]:
    """A sentence for each choice that a user would not take for granted."""
    model = settings.policy.model
    scaling = "divided by its upper bound"
    if model.normalize_observations:
        scaling = "centred on each pixel's running mean and scaled by each channel's spread"
    stacking = f", in stacks of {model.frame_stack_num}" * (model.frame_stack_num > 1)
    sentences = [f"The {image}, {scaling}{stacking}." for image in env.observations.describe_images()]
    if model.frame_stack_num == model.players == 1 and any(image.is_screen for image in env.observations.images):
        sentences.append("No frames are stacked. If one observation shows no motion, set policy.model.frame_stack_num.")
    if not own_model:
        sentences += [
            f"The {name} is flattened, not read as an image." for name in env.observations.flattened_screens()
        ]
    if model.learns_rules:
        sentences = ["The observation is a board, and the model learns to predict it cell by cell."]
    if model.memory:
        sentences.append("The model has a memory of the episode's observations and actions.")
    if model.counts:
        sentences.append(f"The observation has {len(model.counts)} long one-hot rows, which are read as counts.")
    if settings.policy.uses_simulator:
        sentences.append(f"It plans in copies of the environment, {_SEARCHES[settings.policy.search_in_copies]}.")
    return sentences + list(filter(None, [env.actions.describe()]))


def require_learnable(settings: Settings, env: EnvDescription, checkpoint: Mapping[str, Any] | None) -> None:
    """Refuses what would be learnt wrongly. An agent that was already trained so only gets a warning."""
    if env.is_legal and (env.players == 2 or settings.env.action_repeat > 1):
        raise ConfigError(
            "is_legal= is not asked about an opponent's moves, or about the repeats of an action. Give a game masks, "
            "and set env.action_repeat to 1."
        )
    if ((checkpoint or {}).get("spaces") or {}).get("has_is_legal") and not env.is_legal:
        raise ConfigError(
            "This agent was given is_legal=, and code is never stored. From Python, pass it again, or its actions "
            "could be illegal."
        )
    faults = []
    if env.running_statistics:
        faults.append(running_statistics_fault(env))
        if checkpoint and (checkpoint.get("spaces") or {}).get("running_statistics") == []:  # it was trained without
            raise ConfigError(faults[0])
    faults += [
        f"The first {name} is so far below its space's upper bound that it would be stored as black. If it was divided "
        "by 255, declare bounds of 0 and 1. With any other upper bound than 1 or 255, it is stored unrounded."
        for name in env.faint_images
    ]
    if env.hides_information and not settings.env.allow_hidden_information:
        faults.append(
            "This game hides information from the player who moves, so no fixed move is best, and the agent could be "
            "exploited. To train on it all the same, set env.allow_hidden_information to true."
        )
    for fault in faults:
        if not checkpoint:
            raise ConfigError(fault)
        warnings.warn(fault, stacklevel=5)


def running_statistics_fault(env: EnvDescription) -> str:
    return (
        f"{env.running_statistics[0]} keeps running statistics, which are neither shared between environments nor "
        "saved, so evaluation and a loaded agent get other numbers than training did. Remove it: the agent "
        "standardises observations and rewards itself, and saves those statistics with its weights."
    )
