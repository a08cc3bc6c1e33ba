"""Encodes observations with images: a tower for each, and one dense layer over all that they find."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.tracing import in_torch, is_traced
from lzero_ext.model.image_inputs import ImageInputs, is_exported, vector_size
from lzero_ext.model.memory import MemoryGate, memory_of
from lzero_ext.model.motion_head import MotionHead
from lzero_ext.model.screen_tower import ScreenTower
from lzero_ext.model.towers import PATCH, tower_for

_ROWS_PER_PASS = 128  # few enough that their feature maps stay in cache


class ImageEncoder(nn.Module):
    def __init__(self, settings: ModelSettings, augmentation: Sequence[str] = ()) -> None:
        super().__init__()
        width, numbers = settings.latent_state_dim, settings.frame_stack_num * vector_size(settings)
        self.inputs, self._images = ImageInputs(settings, augmentation), settings.images or ()
        self.towers: Any = nn.ModuleList(
            (ScreenTower if image.is_screen and settings.screen_encoder != "plain" else tower_for)(image, settings)
            for image in self._images
        )
        self.vector = nn.Linear(numbers, width) if numbers else None
        self.memory_gate = (memory := memory_of(settings)) and MemoryGate(memory, numbers, settings.frame_stack_num)
        self.hidden_norm = nn.LayerNorm(width)
        # With more layers after a screen's features, the small gaps between choices are learnt much later.
        is_shallow = not settings.continuous_action_space and any(isinstance(x, ScreenTower) for x in self.towers)
        self.outer = nn.Identity() if is_shallow else nn.Linear(width, width)
        self.norm = nn.Identity() if is_shallow else nn.LayerNorm(width)
        self.motion = MotionHead(settings)  # only the loss calls it
        self.has_only_grids = all(image.is_grid for image in settings.images or ())
        fits = all(tower.compiles for tower in self.towers)
        self.compiles_pictures, self._augments = fits and settings.normalize_observations, bool(augmentation)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        sizes = [tower.dense.in_features for tower in self.towers] + ([self.vector.in_features] if self.vector else [])
        if self.has_only_grids and is_traced():
            if not frames.is_floating_point():
                frames = in_torch(self.inputs.as_numbers, frames, shape=(len(frames), self.inputs.size)).detach()
            features = self._convolve(frames, self.training)
        elif is_traced() and self.compiles_pictures and not (self.training and self._augments):
            features = self._convolve_patches(frames)
        else:  # a program calls this later, in another mode
            convolve = partial(self._convolve_in_passes, augments=self.training)
            features = in_torch(convolve, frames, shape=(len(frames), sum(sizes)))
        layers: list[Any] = [*(tower.dense for tower in self.towers), self.vector]
        parts = list(features.split(sizes, 1))
        parts[-1] = self.memory_gate(parts[-1]) if self.memory_gate else parts[-1]
        hidden = sum(layer(part) for layer, part in zip(layers, parts, strict=False))
        return self.norm(self.outer(self.hidden_norm(hidden).relu()))

    def locator_loss(self, frames: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """[B] from the actions [B, F] and the stored observations that they led to."""

        def over_screens(stacks: torch.Tensor, taken: torch.Tensor) -> torch.Tensor:
            found = ((i, tower.locator) for i, tower in enumerate(self.towers) if getattr(tower, "locator", None))
            return torch.stack([x.loss(self.inputs.screen(stacks, i, PATCH, True), taken) for i, x in found]).sum(0)

        return in_torch(over_screens, frames, actions, shape=(len(frames),))

    def observe(self, frames: np.ndarray) -> None:
        self.inputs.observe(frames)
        for index, tower in enumerate(self.towers):
            if _is_centred(tower) and tower.surroundings.is_surveying:
                tower.surroundings.observe(self.inputs.newest(torch.from_numpy(frames), index).numpy())

    def _convolve_in_passes(self, frames: torch.Tensor, augments: bool) -> torch.Tensor:
        is_split = frames.is_cpu and not (torch.is_grad_enabled() or is_exported())
        passes = frames.split(_ROWS_PER_PASS) if is_split else [frames]
        return _joined([self._convolve(rows, augments) for rows in passes], 0)

    def _convolve_patches(self, frames: torch.Tensor) -> torch.Tensor:
        towers = enumerate(zip(self.towers, self._images, strict=True))
        maps = [tower.of_patches(partial(self.inputs.patches, frames, i), image) for i, (tower, image) in towers]
        if self.vector:
            maps.append(in_torch(self.inputs.vector, frames, shape=(len(frames), self.vector.in_features)).detach())
        return _joined(maps, 1)

    def _convolve(self, frames: torch.Tensor, augments: bool = False) -> torch.Tensor:
        maps = []
        for index, tower in enumerate(self.towers):
            if isinstance(tower, ScreenTower):
                maps.append(tower(self.inputs.screen(frames, index, PATCH, augments)))
            else:
                image = self.inputs.image(frames, index, augments)
                maps.append(tower(image, self.inputs.newest(frames, index)) if _is_centred(tower) else tower(image))
        return _joined([*maps, self.inputs.vector(frames)] if self.vector else maps, 1)


def _is_centred(tower: nn.Module) -> bool:
    return getattr(tower, "surroundings", None) is not None


def _joined(parts: list[torch.Tensor], axis: int) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)
