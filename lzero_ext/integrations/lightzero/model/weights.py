"""Recognises LightZero's weights, and reads the network's settings off their names and shapes."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from lzero_ext.errors import CheckpointError
from lzero_ext.integrations.lightzero.model.shared import LightZeroModel
from lzero_ext.model.composed import ComposedModel

_NEVER_USED = ("representation_network.downsample_net.conv2.", "dynamics_network.reward_resblocks.")  # before 0.1.0
_SCREENS = {36: 96, 64: 64}  # by the latent's cells


def is_lightzero_checkpoint(state: Mapping[str, Any]) -> bool:
    return "format_version" not in state and any(str(n).startswith("representation_network.") for n in state["model"])


def adapt_checkpoint(state: Mapping[str, Any], model: torch.nn.Module) -> Mapping[str, Any]:
    """Cuts a checkpoint of LightZero's down to what `model` can use. Any other comes back as it is."""
    if is_lightzero_checkpoint(state) and isinstance(model, ComposedModel):
        raise CheckpointError(
            "This checkpoint is LightZero's, and needs its architecture. Give it as policy_state_dict= when you "
            "make the agent, or set policy.model.architecture to lightzero."
        )
    if not (is_lightzero_checkpoint(state) and isinstance(model, LightZeroModel)):
        return state
    # Its optimiser's moments are left behind: they are stored by position, which differs between its versions.
    return {
        copy: {name: weight for name, weight in state[copy].items() if not name.startswith(_NEVER_USED)}
        for copy in ("model", "target_model")
        if copy in state
    }


def settings_of_weights(weights: Mapping[str, Any]) -> dict[str, Any]:
    """The settings by dotted key. `state_norm` and `sim_norm` leave no trace in the weights, so they need a config."""
    shapes = {name: tuple(getattr(weight, "shape", ())) for name, weight in weights.items()}
    try:
        is_mlp = "representation_network.fc_representation.0.weight" in shapes
        # A good agent's own play is narrow, and statistics that follow it undo what was learnt from failures.
        model, others = (_of_mlp(shapes), {"policy.freeze_batch_norm": True}) if is_mlp else _of_conv(shapes)
        model |= _of_heads(shapes, "_head" * is_mlp)
    except (KeyError, IndexError, ValueError, ZeroDivisionError) as error:
        raise CheckpointError(
            f"These weights are LightZero's, but not those of its EfficientZero model ({error!r}). "
            "Its MuZero, Sampled EfficientZero and other models cannot be loaded."
        ) from None
    return {f"policy.model.{key}": value for key, value in model.items()} | others


def _of_heads(shapes: Mapping[str, tuple[int, ...]], suffix: str) -> dict[str, Any]:
    *reward, reward_bins = _widths(shapes, "dynamics_network.fc_reward_head")
    *value, value_bins = _widths(shapes, f"prediction_network.fc_value{suffix}")
    *policy, actions = _widths(shapes, f"prediction_network.fc_policy{suffix}")
    projector, predictor = _widths(shapes, "projection"), _widths(shapes, "prediction_head")
    found = {
        "architecture": "lightzero",
        "action_space_size": actions,
        "lstm_hidden_size": shapes["dynamics_network.lstm.weight_hh_l0"][1],
        "reward_head_hidden_channels": reward,
        "value_head_hidden_channels": value,
        "policy_head_hidden_channels": policy,
        "reward_support_size": reward_bins,
        "value_support_size": value_bins,
        "support_scale": value_bins // 2,  # its bins are the whole numbers
        "self_supervised_learning_loss": bool(projector),
    }
    if projector:
        found |= {"projector_hidden_channels": projector[:-1], "predictor_hidden_channels": predictor[:-1]}
        found |= {"projection_dim": projector[-1]}
    return found


def _of_mlp(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    is_residual = "dynamics_network.fc_dynamics_1.0.weight" in shapes
    width, inputs = shapes[f"dynamics_network.fc_dynamics{'_1' * is_residual}.0.weight"]
    return {
        "model_type": "mlp",
        "latent_state_dim": width,
        "norm_type": "BN" if "dynamics_network.fc_reward_head.1.running_mean" in shapes else "LN",
        "res_connection_in_dynamics": is_residual,
        "discrete_action_encoding_type": _encoding(inputs - width),
    }


def _of_conv(shapes: Mapping[str, tuple[int, ...]]) -> tuple[dict[str, Any], dict[str, Any]]:
    channels, inputs, *_ = shapes["dynamics_network.conv.weight"]
    downsample = "representation_network.conv.weight" not in shapes
    planes = shapes[f"representation_network.{'downsample_net.conv1' if downsample else 'conv'}.weight"][1]
    maps = {
        f"{name}_head_channels": shapes[f"{part}_network.conv1x1_{name}.weight"][0]
        for part, name in (("dynamics", "reward"), ("prediction", "value"), ("prediction", "policy"))
    }
    model = maps | {
        "model_type": "conv",
        "norm_type": "BN",
        "num_channels": channels,
        "downsample": downsample,
        "num_res_blocks": sum(bool(re.fullmatch(r"dynamics_network.resblocks.\d+.conv1.0.weight", n)) for n in shapes),
        "discrete_action_encoding_type": _encoding(inputs - channels),
    }
    cells = shapes["prediction_network.fc_value.0.weight"][1] // maps["value_head_channels"]
    if not downsample or cells not in _SCREENS:
        return model, {}
    is_grey = planes % 3 != 0
    model["frame_stack_num"] = planes if is_grey else planes // 3
    return model, {"env.atari.screen_size": _SCREENS[cells], "env.atari.gray_scale": is_grey}


def _widths(shapes: Mapping[str, tuple[int, ...]], part: str) -> list[int]:
    """The outputs of its linear layers, each of which is followed by a norm and an activation."""
    widths: list[int] = []
    while (name := f"{part}.{3 * len(widths)}.weight") in shapes:
        widths.append(shapes[name][0])
    return widths


def _encoding(action_inputs: int) -> str:
    return "one_hot" if action_inputs > 1 else "not_one_hot"
