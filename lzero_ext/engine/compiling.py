"""Completes the settings from the environment and the model, and compiles them into DI-engine's shape."""

import math
from typing import Any

from easydict import EasyDict

from lzero_ext.config.nested import plain
from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.di_engine import compile_config, get_env_manager_cls
from lzero_ext.engine.policy import POLICY_TYPE, EfficientZeroPolicy
from lzero_ext.envs.adapter import ENV_TYPE, GymnasiumAdapter
from lzero_ext.envs.pool import manager_config
from lzero_ext.errors import ConfigError

_DEFAULT_EVALUATION_LIMIT = 10_000


def with_env_shapes(settings: Settings, env: GymnasiumAdapter) -> Settings:
    model, shape = settings.policy.model, env.observations.shape
    given = (model.observation_shape,) if isinstance(model.observation_shape, int) else model.observation_shape
    for key, said, actual, fits in (
        ("observation_shape", given, shape, given in (None, shape, (math.prod(shape),))),
        (
            "action_space_size",
            model.action_space_size,
            env.actions.count,
            model.action_space_size in (None, env.actions.count),
        ),
    ):
        if not fits:
            raise ConfigError(
                f"policy.model.{key} is {said} in the config or the checkpoint, but {actual} in the environment. "
                "Leave it out of the config, and use a checkpoint with the environment that it was trained on."
            )
    registered_limit = env.env.spec.max_episode_steps if env.env.spec else None
    return with_values(
        settings,
        {
            "policy.model.observation_shape": shape[0] if len(shape) == 1 else shape,
            "policy.model.action_space_size": env.actions.count,
            "env.eval_max_episode_steps": settings.env.eval_max_episode_steps
            or registered_limit
            or _DEFAULT_EVALUATION_LIMIT,
        },
    )


def compile_settings(settings: Settings) -> Any:
    """The EasyDict that DI-engine's `create_policy`, `get_vec_env_setting` and `create_env_manager` take."""
    cfg, manager = EasyDict(plain(settings.model_dump())), manager_config(settings.env)
    cfg.env.update(
        type=ENV_TYPE,
        import_names=[GymnasiumAdapter.__module__],
        manager={"type": manager.type, "shared_memory": False},
    )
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
