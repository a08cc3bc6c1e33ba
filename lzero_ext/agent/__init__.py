"""The front door. Its modules have the names of those in `lzero.agent`."""

from lzero_ext.garbage import importing

with importing():
    from lzero_ext.agent.efficientzero import EfficientZeroAgent
    from lzero_ext.agent.judging import Comparison
    from lzero_ext.algorithm.results import EvalReturn
    from lzero_ext.run.summary import TrainingReturn
    from lzero_ext.search import Forecast, Plan

__all__ = ["Comparison", "EfficientZeroAgent", "EvalReturn", "Forecast", "Plan", "TrainingReturn"]
