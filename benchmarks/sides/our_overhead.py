"""Start-up, and the share of a run that is framework. Usage: python our_overhead.py act|warming|start|run|shares"""

import collections
import itertools
import sys
import time
from pathlib import Path
from typing import Any

from serving import answer, timed


def first_act() -> list[float]:
    """The seconds of torch's import, of ours after it, of loading an agent, and of its first action."""
    marks = [time.perf_counter()]
    import torch  # noqa: F401

    marks.append(time.perf_counter())
    from lzero_ext import EfficientZeroAgent

    marks.append(time.perf_counter())
    agent = EfficientZeroAgent.from_pretrained(Path(__file__).parents[2] / "agents" / "CartPole-v1")
    marks.append(time.perf_counter())
    agent.act([0, 0, 0, 0])
    return [later - earlier for earlier, later in itertools.pairwise([*marks, time.perf_counter()])]


def warming() -> float:
    """How much longer a process's first short run takes than its second."""
    import lzero_ext.agent  # noqa: F401

    return timed(start)() - timed(start)()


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
    answer({"act": first_act, "warming": warming, "start": timed(start), "run": run, "shares": shares}[sys.argv[1]]())
