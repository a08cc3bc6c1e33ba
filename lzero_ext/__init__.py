"""EfficientZero on DI-engine, with compiled search and learning."""

import importlib
from typing import TYPE_CHECKING, Any

from lzero_ext.version import __version__ as __version__

if TYPE_CHECKING:
    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.experiments.repeats import resume_seeds, train_seeds
    from lzero_ext.experiments.sweeps import resume_sweep, sweep
    from lzero_ext.replay import Transitions
    from lzero_ext.replay.replay_buffer import ReplayBuffer
    from lzero_ext.report.page import write_report

__all__ = [
    "EfficientZeroAgent",
    "ReplayBuffer",
    "Transitions",
    "resume_seeds",
    "resume_sweep",
    "sweep",
    "train_seeds",
    "write_report",
]
_HOMES = {"EfficientZeroAgent": "agent", "ReplayBuffer": "replay", "Transitions": "replay"}
_HOMES |= {"resume_seeds": "experiments.repeats", "train_seeds": "experiments.repeats", "write_report": "report.page"}
_HOMES |= dict.fromkeys(("resume_sweep", "sweep"), "experiments.sweeps")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lzero-ext --help` loads neither torch nor DI-engine.
    if name in _HOMES:
        return getattr(importlib.import_module(f"lzero_ext.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
