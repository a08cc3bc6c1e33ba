"""The two files of an agent in LightZero's model zoo: reads their settings, and writes them for its 0.2.0."""

import os
import pprint
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lzero_ext.config.files import read_config_file
from lzero_ext.config.lightzero_keys import REANALYZE_RATIO, RETIRED_IDS
from lzero_ext.config.resolve import foreign_config
from lzero_ext.config.settings import Settings
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.outputs import require_folder
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.lightzero.model.weights import settings_of_weights
from lzero_ext.integrations.lightzero.presets import LIGHTZERO_IDS, create_config
from lzero_ext.model.image_inputs import frame_size, stacked_shape
from lzero_ext.run.checkpoint import portable, save_checkpoint

LIGHTZERO_WEIGHTS, LIGHTZERO_CONFIG = "pytorch_model.bin", "policy_config.py"
WHOLE_CONFIG = "total_config.py"  # in its run folders
_POLICY_KEYS = (
    "batch_size learning_rate weight_decay momentum grad_clip_value num_simulations discount_factor td_steps "
    "num_unroll_steps lstm_horizon_len piecewise_decay_lr_scheduler replay_ratio update_per_collect eval_freq "
    "use_augmentation value_loss_weight ssl_loss_weight value_delta_max pb_c_init"
)
_MODEL_KEYS = (
    "action_space_size model_type frame_stack_num lstm_hidden_size discrete_action_encoding_type state_norm "
    "value_support_size reward_support_size self_supervised_learning_loss reward_head_hidden_channels "
    "value_head_hidden_channels policy_head_hidden_channels"
)
_MLP_KEYS = "latent_state_dim norm_type res_connection_in_dynamics"
_CONV_KEYS = "num_channels num_res_blocks downsample reward_head_channels value_head_channels policy_head_channels"


def settings_of_files(weights: Mapping[str, Any], config: Path | None) -> tuple[dict[str, Any], float | None]:
    """The settings by dotted key, and the config's reanalyze_ratio, for which we have no key."""
    values, unused = foreign_config(read_config_file(config)) if config else ({}, [])
    if unused:
        warnings.warn(f"These keys of {config} have no effect here: {', '.join(unused)}.", stacklevel=5)
    ratio = values.pop(REANALYZE_RATIO, None)
    return settings_of_weights(weights) | portable(values), ratio


def export_agent(folder: Path, settings: Settings, checkpoint: Mapping[str, Any], model: torch.nn.Module) -> None:
    _require_exportable(settings, checkpoint["reward_scale"]["value"])
    require_folder(folder)
    if taken := [name for name in (LIGHTZERO_WEIGHTS, LIGHTZERO_CONFIG) if os.path.lexists(folder / name)]:
        raise ConfigError(f"{folder} already holds a {taken[0]}. Choose another folder.")
    config = _config(settings)
    policy = config["main_config"]["policy"]
    options = {"momentum": policy["momentum"]} if policy["optim_type"] == "SGD" else {}
    options |= {"lr": policy["learning_rate"], "weight_decay": policy["weight_decay"]}
    optimiser = getattr(torch.optim, policy["optim_type"])(model.parameters(), **options)  # it insists on one
    weights = checkpoint["model"]
    state = {"model": weights, "target_model": weights, "optimizer": optimiser.state_dict()}
    save_checkpoint(state, folder / LIGHTZERO_WEIGHTS)
    with atomic_file(folder / LIGHTZERO_CONFIG) as file:
        file.write(f"exp_config = {pprint.pformat(config, width=120, sort_dicts=False)}\n".encode())


def _require_exportable(settings: Settings, reward_scale: float) -> None:
    model = settings.policy.model
    if not model.is_lightzero:
        raise ConfigError(
            "Only an agent of LightZero's architecture can be exported to it. Train with --preset lightzero. For ONNX, "
            "end --out with .onnx, or call export_onnx."
        )
    scales = {model.support_scale, model.reward_support_scale or model.support_scale}
    bins = {model.value_support_size, model.reward_support_size, *(2 * scale + 1 for scale in scales)}
    projector, sides = model.projector_hidden_channels, {side for i in model.images or () for side in i.shape[1:3]}
    fixed_layers = len(projector) == 2 and projector[0] == projector[1] and len(model.predictor_hidden_channels) == 1
    for holds, need in (
        (reward_scale == 1, "policy.reward_scale = 1"),
        (not model.unbiased_support, "policy.model.unbiased_support off"),
        (len(bins) == 1, "2 × policy.model.support_scale + 1 bins in both supports"),
        (model.images or model.sim_norm, "policy.model.sim_norm on, which agents from before its 0.1.0 lack"),
        (
            fixed_layers or not model.self_supervised_learning_loss,
            "two equal projector layers, and one in the predictor",
        ),
        (len(model.reward_head_hidden_channels) == 1, "one hidden layer in the value prefix head"),
        (model.value_head_hidden_channels and model.policy_head_hidden_channels, "a hidden layer in each head"),
        (not (model.images and model.downsample) or sides in ({64}, {96}), "screens of 64×64 or 96×96"),
        (model.images or model.frame_stack_num == 1, "no frame stack for an MLP"),
    ):
        if not holds:
            raise ConfigError(f"LightZero 0.2.0 would misread this agent. It needs {need}. Train one that way.")


def _config(settings: Settings) -> dict[str, Any]:
    ours, sizes = settings.policy, settings.policy.model
    model = sizes.model_dump(
        mode="json", include=set(f"{_MODEL_KEYS} {_CONV_KEYS if sizes.images else _MLP_KEYS}".split())
    )
    model |= {"observation_shape": frame_size(sizes), "support_scale": int(sizes.support_scale)}
    if sizes.self_supervised_learning_loss:
        model |= {"proj_hid": sizes.projector_hidden_channels[0], "pred_hid": sizes.predictor_hidden_channels[0]}
        model |= dict.fromkeys(("proj_out", "pred_out"), sizes.projection_dim)
    env_id = _lightzero_id(settings.env.env_id)
    counts = settings.env.model_dump(include={"collector_env_num", "evaluator_env_num"})
    env = {"env_id": env_id, **counts, "n_evaluator_episode": settings.env.evaluator_env_num}
    env |= {"manager": {"shared_memory": False}}
    if sizes.images:
        shape = stacked_shape(sizes.images[0], sizes)
        model |= {"observation_shape": shape, "image_channel": shape[0] // sizes.frame_stack_num}
        env |= {"observation_shape": shape, "gray_scale": settings.env.atari.gray_scale}
        env |= {"frame_skip": settings.env.action_repeat, "eval_max_episode_steps": settings.env.eval_max_episode_steps}
    else:
        env |= {"continuous": False}
        env |= settings.env.model_dump(include={"manually_discretization", "each_dim_disc_size"})
    policy = ours.model_dump(include=set(_POLICY_KEYS.split())) | counts | {"model": model}
    policy |= {"optim_type": ours.optim_type.removesuffix("W"), "n_episode": settings.env.collector_env_num}
    policy |= {"reanalyze_ratio": 0.0, "replay_buffer_size": 1_000_000}
    main = {"exp_name": f"{env_id}-EfficientZero", "env": env, "policy": policy}
    return {"main_config": main, "create_config": create_config(env_id)}


def _lightzero_id(env_id: str | None) -> str | None:
    names = {RETIRED_IDS.get(name, name): name for name in LIGHTZERO_IDS}
    names |= {f"ALE/{name.removesuffix('NoFrameskip-v4')}-v5": name for name in LIGHTZERO_IDS}
    if env_id not in names:
        warnings.warn(
            f"LightZero's agent has no environment {env_id}. Its model and policy can load this.", stacklevel=2
        )
    return names.get(env_id or "", env_id)
