"""Shows the settings in DI-engine's shape, as `agent.cfg`."""

from typing import Any

from easydict import EasyDict

from lzero_ext.config.env_arguments import as_given
from lzero_ext.config.nested import plain
from lzero_ext.config.settings import Settings
from lzero_ext.engine.arguments import EnvArguments
from lzero_ext.engine.imports import BaseLearner, deep_merge_dicts, get_env_manager_cls
from lzero_ext.engine.policy import POLICY_TYPE, EfficientZeroPolicy
from lzero_ext.envs.adapter import ENV_TYPE, GymnasiumAdapter, adapter_config
from lzero_ext.envs.pool import manager_config
from lzero_ext.integrations.lightzero.presets import WANDB_LOGGERS


def ding_config(settings: Settings) -> Any:
    """The EasyDict that DI-engine's `create_policy`, `get_vec_env_setting` and `create_env_manager` take."""
    cfg, manager = (
        EasyDict(plain(settings.model_dump(exclude={"env": {"kwargs", "eval_kwargs"}}))),
        manager_config(settings.env.manager),
    )
    cfg.env.update(type=ENV_TYPE, import_names=[GymnasiumAdapter.__module__])
    cfg.env.encoding, cfg.env.manager.shared_memory = adapter_config(settings)["encoding"], False
    cfg.wandb_logger = dict.fromkeys(WANDB_LOGGERS, False)
    cfg.policy.update(type=POLICY_TYPE, import_names=[EfficientZeroPolicy.__module__])
    # What `compile_config` would add. Its module imports scikit-learn, which takes as long as torch does.
    env = GymnasiumAdapter.default_config() | {"manager": get_env_manager_cls(manager).default_config()}
    unused = {"learn": {"learner": BaseLearner.default_config()}, "collect": {"collector": {}}}
    unused |= {"eval": {"evaluator": {}}, "other": {"replay_buffer": {}}}
    policy = deep_merge_dicts(unused, EfficientZeroPolicy.default_config())
    cfg = deep_merge_dicts(EasyDict(env=env, policy=policy), cfg)
    cfg.env.kwargs = EnvArguments(as_given(settings.env.kwargs))
    cfg.env.eval_kwargs = EnvArguments(as_given(settings.env.eval_kwargs))
    return cfg
