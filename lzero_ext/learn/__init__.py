"""The loss and the update."""

from lzero_ext.learn.learner import Learner
from lzero_ext.learn.records import METRICS, UpdateResult

__all__ = ["METRICS", "Learner", "UpdateResult"]
