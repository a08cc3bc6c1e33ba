"""Turns an agent's weights into a checkpoint, and back. A checkpoint that is refused changes nothing."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.algorithm.optimisers import OptimiserState
from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.settings import PolicySettings
from lzero_ext.envs.space_records import require_same_spaces
from lzero_ext.errors import CheckpointError
from lzero_ext.locks import in_turn
from lzero_ext.model import StateModel
from lzero_ext.model.q_heads import with_spread_head
from lzero_ext.run.checkpoint import CHECKPOINT_FORMAT, CheckpointSource, architecture_settings, load_checkpoint


@in_turn
def weights_of(policy: EfficientZero) -> dict[str, Any]:
    """A checkpoint that is enough to act with. `model` holds the averaged weights, if there are any."""
    latest = _snapshot(policy.network.model.state_dict())
    weights = {"model": latest}
    if policy.average:
        weights = {"model": _snapshot(policy.average.network.model.state_dict()), "latest_model": latest}
    return weights | {
        "format_version": CHECKPOINT_FORMAT,
        "settings": {"policy": plain(policy.settings.model_dump())},
        "reward_scale": {"value": policy.reward_scale.value, "settled": policy.reward_scale.settled},
        "spaces": policy.spaces,
        "was_masked": policy.was_masked,
        "columns": policy.columns,
        "closeness": policy.network.closeness.value,
        "rules": policy.planner.record(),
    }


@in_turn
def checkpoint_of(policy: EfficientZero) -> dict[str, Any]:
    """With the learner's state too."""
    learner, state = policy.learner, weights_of(policy)
    (steps, first, second), latest = learner.optimiser.state(), state.get("latest_model", state["model"])
    moments = {"first": _snapshot(first), "second": _snapshot(second)}
    return state | {
        "target_model": latest if learner.target is policy.network else _snapshot(learner.target.model.state_dict()),
        "optimizer": {"type": policy.settings.optim_type, "steps": steps, **moments},
        "last_iter": learner.updates,
    }


@in_turn
def load_into(policy: EfficientZero, source: CheckpointSource, with_learner: bool = True) -> None:
    model, learner, scale = policy.network.model, policy.learner, policy.reward_scale
    state = load_checkpoint(source)
    _check_settings(state, policy.settings)
    for copy in (name for name in ("model", "latest_model", "target_model") if name in state):
        state = {**state, copy: with_spread_head(state[copy], model)}
        _check_shapes(state[copy], model)
    require_same_spaces(state.get("spaces"), policy.spaces, "checkpoint", policy.spaces_may_differ)
    _check_finite(state, model)
    policy.planner.load(state.get("rules"))
    policy.network.closeness.set(float(state.get("closeness", 0)))
    policy.was_masked = policy.was_masked or bool(state.get("was_masked"))
    policy.columns = state.get("columns") or policy.columns
    model.load_state_dict(state.get("latest_model", state["model"]) if policy.average else state["model"])
    if policy.average:
        policy.average.network.model.load_state_dict(state["model"])
    if "reward_scale" in state:
        scale.value, scale.settled = state["reward_scale"]["value"], state["reward_scale"]["settled"]
    if not with_learner:
        return
    if learner.target is not policy.network:
        learner.target.model.load_state_dict(state.get("target_model", state["model"]))
    saved = state.get("optimizer", {})
    if saved.get("type") != policy.settings.optim_type:  # another optimiser's moments would mislead this one
        saved = {"steps": 0, "first": {}, "second": {}}
    learner.optimiser.load_state(OptimiserState(saved["steps"], saved["first"], saved["second"]))


def state_of_policy(policy: EfficientZero) -> dict[str, Any]:
    """All that it takes to go on exactly."""
    return policy.state() | {"checkpoint": checkpoint_of(policy)}


def restore_policy(policy: EfficientZero, state: Mapping[str, Any]) -> None:
    load_into(policy, state["checkpoint"])
    policy.learner.updates = state["checkpoint"]["last_iter"]
    policy.restore(state)


def _snapshot(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Compact copies on the CPU. The originals may be views of one flat array, and go on changing."""
    return {name: x.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, x in tensors.items()}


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


def _check_finite(state: Mapping[str, Any], model: torch.nn.Module) -> None:
    optimiser, weights = state.get("optimizer", {}), dict(model.named_parameters())
    parts = {name: state.get(name, {}) for name in ("model", "latest_model", "target_model")}
    parts |= {f"optimizer's {name} moment": optimiser.get(name, {}) for name in ("first", "second")}
    for part, tensors in parts.items():
        for name, tensor in tensors.items():
            may_be_infinite = name not in weights and not isinstance(model, StateModel)  # a user's mask, say
            if isinstance(tensor, torch.Tensor) and (tensor.isnan() if may_be_infinite else ~tensor.isfinite()).any():
                raise CheckpointError(f"The checkpoint's {part} holds NaN or infinity in {name}. Use an earlier one.")
    if not 0 < (scale := state.get("reward_scale", {}).get("value", 1)) < math.inf:
        raise CheckpointError(f"The checkpoint's reward_scale is {scale}. Use an earlier one.")
