"""Completes the settings from the environment and the model, and compiles them into DI-engine's shape."""

import math
from functools import partial
from typing import Any

import torch
from easydict import EasyDict
from gymnasium import spaces

from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import ENV_TYPE, GymnasiumAdapter, adapter_config
from lzero_ext.envs.making import EnvFunction
from lzero_ext.envs.pool import manager_config
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.ding.imports import compile_config, get_env_manager_cls
from lzero_ext.integrations.ding.policy import POLICY_TYPE, EfficientZeroPolicy
from lzero_ext.integrations.lightzero.presets import WANDB_LOGGERS
from lzero_ext.model import StateModel
from lzero_ext.model.image_inputs import stacked_shape

_DEFAULT_EVALUATION_LIMIT = 10_000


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


def settings_of_model(model: torch.nn.Module | None) -> dict[str, Any]:
    """The settings that a user's model decides, by dotted key."""
    if not isinstance(model, StateModel):
        return {} if model is None else {"policy.model.model_type": "mlp"}  # it gets observations as they are
    sizes = plain(model.settings.model_dump(exclude_none=True)) | {
        "model_type": "conv" if model.settings.images else "mlp",
        "continuous_action_space": bool(model.settings.continuous_action_space),
        "action_counts": model.settings.action_counts or (),
    }
    return flatten({"policy": {"model": sizes, "use_value_prefix": model.lstm is not None}})


def describe_spaces(settings: Settings, env: GymnasiumAdapter) -> list[str]:
    """A sentence for each choice that a user would not take for granted."""
    model = settings.policy.model
    scaling = "divided by its upper bound"
    if model.normalize_observations:
        scaling = "centred on each pixel's running mean and scaled by each channel's spread"
    stacking = f", in stacks of {model.frame_stack_num}" * (model.frame_stack_num > 1)
    sentences = [f"The {image}, {scaling}{stacking}." for image in env.observations.describe_images()]
    return sentences + list(filter(None, [env.actions.describe()]))


def compile_settings(settings: Settings) -> Any:
    """The EasyDict that DI-engine's `create_policy`, `get_vec_env_setting` and `create_env_manager` take."""
    cfg, manager = EasyDict(plain(settings.model_dump())), manager_config(settings.env)
    cfg.env.update(
        type=ENV_TYPE,
        encoding=adapter_config(settings)["encoding"],
        import_names=[GymnasiumAdapter.__module__],
        manager=cfg.env.manager | {"shared_memory": False},
    )
    cfg.wandb_logger = dict.fromkeys(WANDB_LOGGERS, False)
    cfg.policy.update(type=POLICY_TYPE, import_names=[EfficientZeroPolicy.__module__])
    # Left to itself it would save the caller's git diff, and rename the run.
    return compile_config(
        cfg,
        env=GymnasiumAdapter,
        env_manager=get_env_manager_cls(manager),
        policy=EfficientZeroPolicy,
        evaluator=None,
        seed=settings.seed,
        save_cfg=False,
        renew_dir=False,
    )


def lightzero_views(
    cfg: Any, settings: Settings, function: EnvFunction | None
) -> tuple[EasyDict, tuple[Any, list[Any], list[Any]]]:
    """What LightZero's agent shows as `origin_cfg`, and as `env_fn` with its collector's and evaluator's configs."""
    kinds = {name: {key: cfg[name][key] for key in ("type", "import_names")} for name in ("env", "policy")}
    origin = EasyDict(main_config=cfg, create_config=kinds | {"env_manager": {"type": cfg.env.manager.type}})
    collecting, evaluating = (
        [EasyDict(adapter_config(settings, is_train))] * count
        for is_train, count in ((True, cfg.env.collector_env_num), (False, cfg.env.evaluator_env_num))
    )
    return origin, (partial(GymnasiumAdapter, function=function), collecting, evaluating)
