"""LightZero's two EfficientZero networks. Parts carry its names, so that weights pass both ways unchanged."""

from collections.abc import Sequence

from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.lightzero.model.conv import ConvModel
from lzero_ext.integrations.lightzero.model.mlp import SIM_NORM_GROUP, MlpModel
from lzero_ext.integrations.lightzero.model.shared import LightZeroModel
from lzero_ext.model.image_inputs import vector_size


def build_lightzero_model(settings: PolicySettings, augmentation: Sequence[str]) -> LightZeroModel:
    sizes = settings.model
    for is_wrong, lack in (
        (sizes.samples_actions, "takes only listed actions. Set env.manually_discretization to true"),
        (not settings.use_value_prefix, "always has a value prefix. Set policy.use_value_prefix to true"),
        (sizes.images and (sizes.images[1:] or vector_size(sizes)), "takes one image alone. Use model_type mlp"),
        (
            not sizes.images and sizes.sim_norm and sizes.latent_state_dim % SIM_NORM_GROUP,
            f"needs a policy.model.latent_state_dim that {SIM_NORM_GROUP} divides. Change it",
        ),
    ):
        if is_wrong:
            raise ConfigError(f"LightZero's architecture {lack}.")
    model = ConvModel(sizes, augmentation) if sizes.images else MlpModel(sizes)
    model.freezes_norms = settings.freeze_batch_norm
    return model
