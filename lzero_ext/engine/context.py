"""The context that middleware gets."""

from lzero_ext.integrations.ding.context import TrainingContext

__all__ = ["TrainingContext"]
