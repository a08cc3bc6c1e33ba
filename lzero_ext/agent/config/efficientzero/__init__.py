"""LightZero's own values, not our tuned ones, so that they match the checkpoints that were trained with them."""

from easydict import EasyDict

from lzero_ext.integrations.lightzero.presets import LIGHTZERO_IDS, lightzero_preset

__all__ = ["supported_env_cfg"]

supported_env_cfg = EasyDict({env_id: lightzero_preset(env_id) for env_id in LIGHTZERO_IDS})
