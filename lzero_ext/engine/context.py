"""The context that middleware gets."""

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.integrations.ding.pipeline import TrainingContext
from lzero_ext.replay import Transitions

__all__ = ["EvalReturn", "TrainingContext", "Transitions"]
