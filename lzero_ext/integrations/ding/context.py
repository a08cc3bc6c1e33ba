"""What the stages of the pipeline, and users' middleware, pass to each other."""

import dataclasses

from lzero_ext.integrations.ding.imports import OnlineRLContext
from lzero_ext.replay import Transitions
from lzero_ext.run.results import EvalReturn


@dataclasses.dataclass
class TrainingContext(OnlineRLContext):
    """One pass: a step in each environment (on Ray, one collector's task), and whatever has become due.

    Of DI-engine's fields, `env_step`, `env_episode`, `train_iter`, `last_eval_iter` and `last_eval_value` last from
    pass to pass. `train_data` (the last Batch), `train_output` (its metrics) and `eval_value` are set in the passes
    that have them, and scalars put in `info_for_logging` are added to the curves.
    """

    transitions: Transitions | None = None
    updates_due: int = 0
    evaluation: EvalReturn | None = None
    is_last: bool = False  # the budget is spent
    stop: bool = False  # set it to end training after this pass

    @property
    def ends_call(self) -> bool:
        return bool(self.is_last or self.stop)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.keep("stop")
