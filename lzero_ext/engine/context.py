"""The context that middleware gets."""

from dataclasses import dataclass

from lzero_ext.algorithm.context import Context
from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.engine.imports import OnlineRLContext
from lzero_ext.replay import Transitions

__all__ = ["EvalReturn", "TrainingContext", "Transitions"]


@dataclass
class TrainingContext(Context, OnlineRLContext):
    """What middleware gets: the fields of the loop's `Context`, and DI-engine's.

    Of those, `env_step`, `env_episode`, `train_iter`, `last_eval_iter` and `last_eval_value` last from pass to pass.
    `eval_value` is set in the passes that have a score, and scalars put in `info_for_logging` are added to the curves.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.keep("stop")
