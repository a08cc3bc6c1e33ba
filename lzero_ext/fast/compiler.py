"""Compiles functions of one module when they are first needed, and says why where it cannot."""

import pickle
import random
import traceback
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import nn

from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.fast.program import Program
from lzero_ext.fast.weights import FlatWeights
from lzero_ext.messages import logger

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PLAIN = (bool, int, float, str, type(None))


class _Programs(dict[Hashable, Program | None]):
    def __reduce__(self) -> Any:
        return _Programs, ()  # they hold addresses, so a copy must compile its own


class Compiler:
    """A program does not run the module's Python again, so code that is not torch's or ours is watched for changes."""

    def __init__(self, module: nn.Module, try_out: Callable[[], object], threads: int = 1) -> None:
        """`try_out` raises if the module does not work."""
        self._names = {layer: name for name, layer in module.named_modules()}
        self._watched = [x for x in self._names if is_foreign(x)]
        self.weights, self._programs = FlatWeights(module), _Programs()
        self.threads = threads
        try:
            if self._watched:
                try_out()
        except Exception:  # such code may take a view of a weight, which needs torch's own layout
            self.weights = FlatWeights(module, for_products=False)
        self._attributes = self._read_attributes()
        self._hooks = [(layer, getattr(layer, kind)) for layer in self._names for kind in HOOKS]
        self._any_hooks = [hooks for _, hooks in self._hooks]  # the same, for a quick look at every call
        self.obstacle: str | None = None  # why something is left to torch
        self._is_off = False

    def program(self, key: Hashable, function: Callable, examples: Callable, alone: bool = False) -> Program | None:
        """The one that is kept under `key`, or else a new one. None means that torch has to run the function."""
        self.refresh()
        if any(self._any_hooks):
            self.obstacle = f"{_describe(next(layer for layer, hooks in self._hooks if hooks), self._names)} has a hook"
            return None
        if key not in self._programs and not self._is_off:
            self._programs[key] = None
            try:
                with plain_torch():
                    inputs, before = examples(), self._random_states()
                    program = Program(function, inputs, alone, self.threads)
                if self._random_states() != before:
                    raise NoKernelError("draws random numbers outside torch")
                self._programs[key] = program
            except Exception as error:  # if the fault is the model's, torch will raise it again
                reason = str(error) if isinstance(error, NoKernelError) else f"raised {error!r}"
                self.obstacle = self.obstacle or f"{self._culprit(error)} {reason}"
            self._notice_changes()
        return None if self._is_off else self._programs[key]

    def refresh(self) -> None:
        """Call before using `weights.flat`."""
        if self.weights.has_moved:
            self.weights.gather()
            self._programs.clear()
            self._attributes = self._read_attributes()
        if self._watched and self._notice_changes():
            logger.info(f"From now on the model runs in torch, because {self.obstacle}.")

    def _notice_changes(self) -> bool:
        now = self._attributes if self._is_off else self._read_attributes()
        changed = [layer for layer, old, new in zip(self._watched, self._attributes, now, strict=True) if old != new]
        if changed:
            self.obstacle, self._is_off = f"{_describe(changed[0], self._names)} has attributes that change", True
        return bool(changed)

    def _read_attributes(self) -> list[list[Any]]:
        return [
            [_summary(value) for name, value in (vars(layer) | layer._buffers).items() if name != "training"]
            for layer in self._watched
        ]

    def _random_states(self) -> bytes:
        """Empty for our own code, which draws none, so that another thread's draws cannot send it to torch."""
        return pickle.dumps((random.getstate(), np.random.get_state())) if self._watched else b""  # noqa: NPY002

    def _culprit(self, error: Exception) -> str:
        """The innermost layer that was running. It may belong to a copy of the module, such as a target network."""
        frames = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        layers = [x for x in frames if isinstance(x, nn.Module)]
        names = {layer: name for x in layers[:1] for name, layer in x.named_modules()} | self._names
        return next((_describe(x, names) for x in reversed(layers) if x in names), "its code")


def is_foreign(layer: nn.Module) -> bool:
    return not type(layer).__module__.startswith(("torch.", "lzero_ext."))


def _describe(layer: nn.Module, names: dict[nn.Module, str]) -> str:
    return f"{names[layer] or 'the model'} ({type(layer).__name__})"


def _summary(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.data_ptr()
    return value if isinstance(value, _PLAIN) else (id(value), len(value) if isinstance(value, list | dict) else 0)
