"""Start-up, and the share of a run that is framework. Usage: python our_overhead.py imports|start|run|shares"""

import collections
import sys
import time
from typing import Any

from serving import answer, timed


def imports() -> None:
    import ding.config
    import ding.envs
    import ding.framework
    import ding.policy  # noqa: F401
    import torch  # noqa: F401


def start() -> None:
    """Far enough to have run every kernel: the warm-up, an update and an evaluation."""
    from lzero_ext import EfficientZeroAgent

    assert EfficientZeroAgent("CartPole-v1").train(280).updates > 0


def run() -> float:
    from lzero_ext import EfficientZeroAgent

    return EfficientZeroAgent("CartPole-v1").train(5000).duration


def shares() -> dict[str, float]:
    """Each function's own time, less that of the clocked functions that it calls. The clocks count against us."""
    from ding.envs import BaseEnvManager

    from lzero_ext import EfficientZeroAgent
    from lzero_ext.algorithm.loop import Loop
    from lzero_ext.engine.pipeline import Pipeline
    from lzero_ext.envs.managed import ManagedEnv
    from lzero_ext.run.curves import Curves
    from lzero_ext.run.monitor import Monitor
    from lzero_ext.run.summary import TrainingReturn
    from lzero_ext.run.trainer import Trainer

    seconds, inner = collections.defaultdict[str, float](float), [0.0]

    def clock(group: str, owner: type, name: str) -> None:
        function = getattr(owner, name)

        def clocked(*arguments: Any, **keywords: Any) -> Any:
            inner.append(0.0)
            started = time.perf_counter()
            result = function(*arguments, **keywords)
            spent = time.perf_counter() - started
            seconds[group] += spent - inner.pop()
            inner[-1] += spent
            return result

        clocked.__name__ = name
        setattr(owner, name, clocked)

    start()
    for group, owner, names in (
        ("pipeline", Pipeline, "run"),
        ("env manager", BaseEnvManager, "step reset launch close"),
        ("logging", Trainer, "_log"),
        ("logging", Monitor, "note_update note_evaluation"),
        ("logging", Curves, "__init__ close"),
        ("logging", TrainingReturn, "save"),
        ("checkpoints", Loop, "save"),
        ("environments", ManagedEnv, "__init__ step reset"),
        ("the rest", Loop, "collect push learn evaluate"),
    ):
        for name in names.split():
            clock(group, owner, name)
    duration = EfficientZeroAgent("CartPole-v1").train(10_000).duration
    return {group: spent / duration for group, spent in seconds.items()}


if __name__ == "__main__":
    answer({"imports": timed(imports), "start": timed(start), "run": run, "shares": shares}[sys.argv[1]]())
