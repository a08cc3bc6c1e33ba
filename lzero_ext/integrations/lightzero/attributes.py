"""The attributes that LightZero's agent has and ours does not need."""

from functools import partial
from typing import Any

from easydict import EasyDict

from lzero_ext.config.env_arguments import as_given
from lzero_ext.config.settings import Settings
from lzero_ext.engine.arguments import EnvArguments
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.making import EnvFunction


def agent_attributes(cfg: Any, settings: Settings, function: EnvFunction | None) -> tuple[Any, Any, Any, Any]:
    """`origin_cfg`, `env_fn`, `collector_env_cfg` and `evaluator_env_cfg`."""
    kinds = {name: {key: cfg[name][key] for key in ("type", "import_names")} for name in ("env", "policy")}
    configs = [adapter_config(settings, is_train) for is_train in (True, False)]
    training, evaluation = (EasyDict(x | {"kwargs": EnvArguments(as_given(x["kwargs"]))}) for x in configs)
    return (
        EasyDict(main_config=cfg, create_config=kinds | {"env_manager": {"type": cfg.env.manager.type}}),
        partial(GymnasiumAdapter, function=function),
        [training] * cfg.env.collector_env_num,
        [evaluation] * cfg.env.evaluator_env_num,
    )
