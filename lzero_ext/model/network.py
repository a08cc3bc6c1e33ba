"""A model on its device, with the supports that give its outputs meaning."""

from typing import Any, cast

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.model.inference import Inference
from lzero_ext.model.packed import PackedModel, why_not_packable
from lzero_ext.model.protocol import input_shape
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel
from lzero_ext.model.support import supports_of

_ENCODER_ROWS = 128  # images per pass: few enough that their feature maps stay in cache


def choose_device(settings: PolicySettings, model: torch.nn.Module) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("policy.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    if settings.device != "auto":
        return torch.device(settings.device)
    # At the built-in model's sizes, a whole compiled simulation takes less time than one kernel launch on a GPU.
    compiled = settings.fused_search and isinstance(model, StateModel) and not model.changed_parts()
    return torch.device("cuda" if settings.cuda and not compiled and torch.cuda.is_available() else "cpu")


class Network:
    """Its values are in scaled rewards."""

    def __init__(self, model: torch.nn.Module, settings: PolicySettings, device: torch.device) -> None:
        self.model: Any = model.to(device).eval()
        self.device = device
        self.observation_shape, self.actions = input_shape(settings), actions_of(settings.model)
        self.stored_size = settings.model.frame_stack_num * frame_size(settings.model)
        self.takes_bytes = bool(settings.model.images)
        self.supports = supports_of(settings.model, device, settings.target_smoothing)
        self.why_not_packed = why_not_packable(model) if device.type == "cpu" else f"it is on {device.type}"
        self.packed = None if self.why_not_packed else PackedModel(cast(StateModel, model))
        self.inference = Inference(self.packed) if self.packed and settings.fused_search else None

    def to_device(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()  # so that the copy waits behind the GPU's work, and the CPU does not
        return tensor.to(self.device, non_blocking=True)

    def as_input(self, observations: np.ndarray) -> torch.Tensor:
        """Flat stored observations [..., size] as the model takes them: float32 [..., *observation_shape], or bytes."""
        stored = self.to_device(observations)
        return stored if self.takes_bytes else stored.float().unflatten(-1, self.observation_shape)

    def kernel_inputs(self, observations: np.ndarray) -> np.ndarray:
        """What `inference` takes for flat observations [B, size]."""
        assert self.packed
        if self.packed.has_encoder:
            return np.ascontiguousarray(observations, np.float32)
        with torch.no_grad():
            latents = [self.model.encode(rows) for rows in self.as_input(observations).split(_ENCODER_ROWS)]
        return torch.cat(latents).float().numpy()

    def values(self, observations: np.ndarray) -> torch.Tensor:
        """[B, size] to [B], on the device."""
        if not len(observations):
            return torch.zeros(0, device=self.device)
        if self.inference:
            return torch.from_numpy(self.inference.values(self.kernel_inputs(observations), self.supports.value.bins))
        with torch.no_grad():
            return self.supports.value.decode(self.model.initial_inference(self.as_input(observations)).value)

    def observe(self, observations: np.ndarray) -> None:
        """Update the input statistics with [B, size]."""
        if isinstance(self.model, StateModel | SpatialModel):
            self.model.observe(observations)
