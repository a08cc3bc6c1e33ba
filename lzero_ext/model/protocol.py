"""What a model must offer. The names and shapes are LightZero's."""

import math
import warnings
from typing import NamedTuple, Protocol

import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.fast.compiler import mark_as_users
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.model.memory import memory_size


class NetworkOutput(NamedTuple):
    """Any object with these attributes will do."""

    latent_state: torch.Tensor  # [B, ...]
    policy_logits: torch.Tensor  # [B, P]; see actions.py
    value: torch.Tensor  # [B, value_support_size] logits
    value_prefix: torch.Tensor | None = None  # [B, reward_support_size] logits; not read from initial_inference
    reward_hidden_state: tuple[torch.Tensor, ...] = ()  # each [layers, B, H]; zero at the start and at each reset


class Model(Protocol):
    """Met by a `torch.nn.Module` with these methods."""

    def initial_inference(self, observation: torch.Tensor, /) -> NetworkOutput:
        """From float32 observations [B, *observation_shape]."""

    def recurrent_inference(
        self, latent_state: torch.Tensor, reward_hidden_state: tuple[torch.Tensor, ...], action: torch.Tensor, /
    ) -> NetworkOutput:
        """One step of the dynamics, with int64 actions [B] counted from 0, or sampled ones as float32 [B, F]."""

    def project(self, latent_state: torch.Tensor, /, with_grad: bool = True) -> torch.Tensor:
        """[B, P]: predictor(projector(latent)), or the detached projector(latent). Only consistency needs it."""


def require_spaces(settings: PolicySettings) -> None:
    if settings.model.observation_shape is None or settings.model.action_space_size is None:
        raise ConfigError("Set policy.model.observation_shape and action_space_size, or use a config from agent.cfg.")


def observation_shape(settings: PolicySettings) -> tuple[int, ...]:
    require_spaces(settings)
    shape = settings.model.observation_shape or ()
    return (shape,) if isinstance(shape, int) else shape


def input_shape(settings: PolicySettings) -> tuple[int, ...]:
    stack, shape = settings.model.frame_stack_num, observation_shape(settings)
    shape = (math.prod(shape) + memory_size(settings.model),) if settings.model.memory else shape
    return shape if stack == 1 else (stack, *shape)


def check_model(model: torch.nn.Module, settings: PolicySettings) -> None:
    """Run a user's model once, and name whatever does not meet the protocol."""
    if not isinstance(model, torch.nn.Module):
        raise ConfigError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    for method in ("initial_inference", "recurrent_inference"):
        if not hasattr(model, method):
            raise ConfigError(f"The model has no {method} method. lzero_ext.model.Model lists what it needs.")
    if settings.projects and not hasattr(model, "project"):
        raise ConfigError(
            "The model has no project method. Add one, or set policy.model.self_supervised_learning_loss to false."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ConfigError("The model has no parameters to train.")
    mark_as_users(model)
    if others := [name for name, x in model.state_dict().items() if not isinstance(x, torch.Tensor)]:
        raise ConfigError(f"The model's state holds {others[0]}, but only tensors are saved. Make it a buffer.")
    shape, rows, sizes = input_shape(settings), 3, settings.model
    inputs = torch.zeros(rows, *shape)
    if sizes.images:
        inputs = torch.zeros(rows, sizes.frame_stack_num * frame_size(sizes), dtype=torch.uint8)
    try:
        found = _output_shapes(model, inputs.to(next(model.parameters()).device), settings)
    except Exception as error:
        if doubles := [weight for weight in model.parameters() if weight.dtype == torch.float64]:
            warnings.warn("The model's float64 weights are converted to float32, as its inputs are.", stacklevel=2)
            for tensor in (*doubles, *(x for name, x in model.named_buffers() if not name.endswith(".statistics"))):
                tensor.data = tensor.data.float() if tensor.dtype == torch.float64 else tensor.data
            return check_model(model, settings)
        past = f"ModelSettings(frame_stack_num={sizes.frame_stack_num}, memory={sizes.memory})"
        hint = f"That includes the past, so a StateModel needs settings={past}. " * sizes.reads_past
        raise ConfigError(
            f"The model failed on a batch of observations of shape {shape}: {error!r}. {hint}"
            "lzero_ext.model.Model lists what it needs."
        ) from error
    for name, key, actual in found:
        expected = (rows, actions_of(sizes).policy_size if name == "policy_logits" else getattr(sizes, key))
        if actual != expected:
            raise ConfigError(
                f"The model's {name} has shape {actual} for {rows} observations, but policy.model.{key} calls for "
                f"{expected}. Change one of them."
            )


@torch.no_grad()
def _output_shapes(
    module: torch.nn.Module, observations: torch.Tensor, settings: PolicySettings
) -> list[tuple[str, str, tuple[int, ...]]]:
    model: Model = module.eval()  # type: ignore[assignment]
    rows = len(observations)
    root = model.initial_inference(observations)
    kind = actions_of(settings.model)
    actions = torch.zeros(rows, kind.size) if kind.vector_size else torch.full((rows,), kind.size - 1)
    step = model.recurrent_inference(root.latent_state, root.reward_hidden_state, actions.to(observations.device))
    if step.latent_state.shape != root.latent_state.shape:
        raise ValueError("recurrent_inference must keep the latent state's shape")
    if any(state.dim() != 3 or state.shape[1] != rows for state in step.reward_hidden_state):
        raise ValueError("reward_hidden_state must be a tuple of [layers, batch, width] tensors")
    if step.value_prefix is None:
        raise ValueError("recurrent_inference must return value_prefix")
    if settings.projects:
        predicted, target = model.project(step.latent_state), model.project(root.latent_state, with_grad=False)
        if predicted.dim() != 2 or predicted.shape != target.shape:
            raise ValueError("project must return [batch, width], the same with and without with_grad")
    shapes = [("value_prefix", "reward_support_size", tuple(step.value_prefix.shape))]
    for output in (root, step):
        shapes.append(("policy_logits", "action_space_size", tuple(output.policy_logits.shape)))
        shapes.append(("value", "value_support_size", tuple(output.value.shape)))
    return shapes
