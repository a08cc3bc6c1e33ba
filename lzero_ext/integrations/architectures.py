"""Builds the model that the settings name: one of ours, or LightZero's."""

import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.integrations.lightzero.model import build_lightzero_model
from lzero_ext.model.board_model import BoardModel
from lzero_ext.model.protocol import observation_shape
from lzero_ext.model.spatial_model import SpatialModel
from lzero_ext.model.state_model import StateModel


def build_model(settings: PolicySettings) -> torch.nn.Module:
    sizes, augmentation = settings.model, settings.augmentation if settings.use_augmentation else ()
    if sizes.is_lightzero:
        return build_lightzero_model(settings, augmentation)
    if sizes.learns_rules:
        return BoardModel(sizes)
    if sizes.images and sizes.spatial_latent:
        return SpatialModel(sizes, settings.use_value_prefix, augmentation)
    shape, actions = observation_shape(settings), sizes.action_space_size or 0
    return StateModel(shape, actions, sizes, use_value_prefix=settings.use_value_prefix, augmentation=augmentation)
