"""Checks that a checkpoint fits a model before anything is loaded, so that a refused one changes nothing."""

from collections.abc import Mapping
from typing import Any

import torch

from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import CheckpointError
from lzero_ext.integrations.lightzero.model import LightZeroModel
from lzero_ext.integrations.lightzero.model.weights import is_lightzero_checkpoint, used_weights
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel
from lzero_ext.run.checkpoint import CheckpointSource, architecture_settings, load_checkpoint


def fitting_checkpoint(source: CheckpointSource, model: torch.nn.Module, settings: PolicySettings) -> Mapping[str, Any]:
    state = load_checkpoint(source)
    if is_lightzero_checkpoint(state) and isinstance(model, StateModel | SpatialModel):
        raise CheckpointError(
            "This checkpoint is LightZero's, and needs its architecture. Give it as policy_state_dict= when you "
            "make the agent, or set policy.model.architecture to lightzero."
        )
    if is_lightzero_checkpoint(state) and isinstance(model, LightZeroModel):
        state = used_weights(state)
    _check_settings(state, settings)
    for copy in ("model", "latest_model", "target_model"):
        _check_shapes(state.get(copy, state["model"]), model)
    return state


def _check_settings(state: Mapping[str, Any], settings: PolicySettings) -> None:
    ours = flatten({"policy": plain(settings.model_dump())})
    stored = {key: value for key, value in architecture_settings(state).items() if key.startswith("policy.")}
    if settings.reward_scale and "reward_scale" in state:
        stored["policy.reward_scale"] = state["reward_scale"]["value"]
    for key, value in stored.items():
        if ours.get(key) != value:
            raise CheckpointError(
                f"The checkpoint was trained with {key} = {value}, but here it is {ours.get(key)}. "
                "Use it with the environment and the model settings that it was made for."
            )


def _check_shapes(stored: Mapping[str, Any], model: torch.nn.Module) -> None:
    shapes, theirs = (
        {name: tuple(getattr(tensor, "shape", ())) for name, tensor in weights.items()}
        for weights in (model.state_dict(), stored)
    )
    for name in shapes | theirs:
        if shapes.get(name) != theirs.get(name):
            raise CheckpointError(
                f"The checkpoint does not fit the model: {name} is {theirs.get(name, 'missing')} there and "
                f"{shapes.get(name, 'missing')} here. If it was trained with model=, pass the same kind of model."
            )
