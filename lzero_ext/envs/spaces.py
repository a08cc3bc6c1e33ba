"""Completes the settings with what an environment's spaces decide."""

import contextlib
import math
from typing import Any

from gymnasium import spaces

from lzero_ext.algorithm.randomness import Isolation, Stream, generator
from lzero_ext.config.nested import plain
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.making import EnvFunction
from lzero_ext.errors import ConfigError
from lzero_ext.model.image_inputs import stacked_shape

_DEFAULT_EVALUATION_LIMIT = 10_000


def sample_env(settings: Settings, function: EnvFunction | None) -> GymnasiumAdapter:
    """One that is closed already, and is only for its spaces and codecs."""
    isolated = Isolation(generator(settings.seed, Stream.WEIGHTS)).active()
    with isolated, contextlib.closing(GymnasiumAdapter(adapter_config(settings), function)) as sample:
        return sample


def read_spaces(settings: Settings, env: GymnasiumAdapter) -> dict[str, Any]:
    """The settings that the environment decides, by dotted key. Those that were given must agree."""
    shape, actions, given = env.observations.shape, env.actions, plain(settings.policy.model.model_dump())
    found: dict[str, Any] = {
        "continuous_action_space": actions.is_continuous,
        "observation_shape": shape[0] if len(shape) == 1 else shape,
        "action_space_size": actions.count,
        "action_counts": actions.sampled_counts,
        "images": [image.model_dump() for image in env.observations.images],
    }
    for key, actual in found.items():
        flattened = _other_spellings(settings, env) if key == "observation_shape" else ()
        if given[key] not in (None, plain(actual), *flattened):
            said = getattr(settings.policy.model, key)
            if flattened:
                said, actual = (said,) if isinstance(said, int) else said, shape
            raise ConfigError(
                f"policy.model.{key} is {said} in the config, the model or the "
                f"checkpoint, but {actual} in the environment. Leave it out of the config, and use a model or a "
                "checkpoint with the environment that it was made for."
            )
    if settings.env.manually_discretization and not isinstance(env.env.action_space, spaces.Box):
        raise ConfigError(f"env.manually_discretization is for a Box, not for {env.env.action_space}. Remove it.")
    found["model_type"] = "conv" if env.observations.images else "mlp"
    registered_limit = env.env.spec.max_episode_steps if env.env.spec else None
    limit = settings.env.eval_max_episode_steps or registered_limit or _DEFAULT_EVALUATION_LIMIT
    return {f"policy.model.{key}": value for key, value in found.items()} | {"env.eval_max_episode_steps": limit}


def _other_spellings(settings: Settings, env: GymnasiumAdapter) -> list[Any]:
    """Of the observation's shape: flat, or as LightZero's, which counts an image's stacked frames as channels."""
    size, images = math.prod(env.observations.shape), env.observations.images
    return [size, [size], *(list(stacked_shape(image, settings.policy.model)) for image in images[:1])]


def describe_spaces(settings: Settings, env: GymnasiumAdapter) -> list[str]:
    """A sentence for each choice that a user would not take for granted."""
    model = settings.policy.model
    scaling = "divided by its upper bound"
    if model.normalize_observations:
        scaling = "centred on each pixel's running mean and scaled by each channel's spread"
    stacking = f", in stacks of {model.frame_stack_num}" * (model.frame_stack_num > 1)
    sentences = [f"The {image}, {scaling}{stacking}." for image in env.observations.describe_images()]
    return sentences + list(filter(None, [env.actions.describe()]))
