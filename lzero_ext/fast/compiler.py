"""Compiles functions of one module when they are first needed, again after a change, and says why where it cannot."""

import contextlib
import copy
import pickle
import random
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lzero_ext.fast.checking import CheckedProgram
from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.fast.program import Program
from lzero_ext.fast.reach import is_foreign
from lzero_ext.fast.watch import Watch, describe
from lzero_ext.fast.weights import FlatWeights
from lzero_ext.messages import logger

_CALM_CALLS = 300  # in torch, this many take a few times as long as compiling again does
_MOST_QUICK_CHANGES = 3  # each within those calls of the last. After more, torch takes over until that many are calm
_SELDOM = 64  # requests between looks for changes, where none is expected
_MARK = "_is_users_model"
_COPIED = Tensor, dict, list, tuple, set  # other attributes, which may hold a lock or a file, are shared


def mark_as_users(module: nn.Module) -> None:
    """Have it and its copies watched and checked, as a module with a class of the user's is anyway."""
    setattr(module, _MARK, True)


class Compiler:
    """A program does not run the module's Python again, so the module is watched, and a user's is checked too.

    Each request for a program looks for changes. A `with` block looks once, for all the requests in it.
    """

    def __init__(self, module: nn.Module, try_out: Callable[[], object], threads: int = 1, pads: bool = True) -> None:
        """`try_out` raises if the module does not work. Unless it `pads` them for speed, weights stay contiguous."""
        self._module, self._try_out, self.threads, self._pads = module, try_out, threads, pads
        self.copies: list[Compiler] = []  # of deep copies of the module, which are to follow its changes
        self._programs: dict[Hashable, Program | None] = {}
        self.obstacle: str | None = None  # why something is left to torch
        self._built_with = set(module.modules())
        self._calm_calls, self._quick_changes, self._open_blocks = 0, 0, 0
        self._changes_itself, self._calls_per_look, self._calls_to_look = False, 1, 0
        self._lay_out(torch.empty(0, dtype=torch.float32))
        self._start_watching()

    def __getstate__(self) -> dict[str, Any]:
        """Programs and the watch hold addresses, so a copy must make its own."""
        return vars(self) | {
            "_programs": {},
            "_watch": None,
            "_open_blocks": 0,
            "_calls_per_look": 1,
            "_calls_to_look": 0,
        }

    def __enter__(self) -> None:
        self.refresh()
        self._open_blocks += 1

    def __exit__(self, *_: object) -> None:
        self._open_blocks -= 1

    @contextlib.contextmanager
    def looking_seldom(self) -> Iterator[None]:
        """For a run, which says when to `expect_change`. The copies do so too."""
        everyone = self, *self.copies
        for compiler in everyone:
            compiler._calls_per_look = _SELDOM
        try:
            yield
        finally:
            for compiler in everyone:
                compiler._calls_per_look, compiler._calls_to_look = 1, 0

    def expect_change(self) -> None:
        """Look at the next request, even while `looking_seldom`."""
        self._calls_to_look = 0

    def program(self, key: Hashable, function: Callable, examples: Callable, alone: bool = False) -> Program | None:
        """The one that is kept under `key`, or else a new one. None means that torch has to run the function."""
        self.refresh()
        if hooked := self._watch.hooked(with_gradients=not alone):
            self.obstacle = f"{hooked} has a hook"
            return None
        if key not in self._programs and not self._is_off:
            self._compile(key, function, examples, alone)
        return self._programs.get(key)

    def refresh(self) -> None:
        """Call before using `weights`, which is a new object once the module has other parameters."""
        if self._open_blocks:
            return
        self._calm_calls, self._calls_to_look = self._calm_calls + 1, self._calls_to_look - 1
        if self._watch is None:
            self._start_over()
        elif self._calls_to_look <= 0:
            self._calls_to_look = self._calls_per_look
            self._look_while_off() if self._is_off else self._look()

    def doubt(self) -> None:
        """Have each program checked at its next run, and give a module that kept changing another chance."""
        self.refresh()
        if self._is_restless:
            self._quick_changes = 0
            self._start_over()
        self._doubt_programs()
        for other in self.copies:
            other.doubt()

    def doubt_the_unwatched(self) -> None:
        """As `doubt`, if the module's code may read what cannot be watched, such as a file."""
        is_looking = self._calls_per_look == 1 and not self._open_blocks
        if is_looking and self._programs and not self._watch.reach.is_complete:
            self.doubt()

    @property
    def _is_restless(self) -> bool:
        return self._quick_changes > _MOST_QUICK_CHANGES and not self._changes_itself

    @property
    def _is_off(self) -> bool:
        return self._changes_itself or self._is_restless

    def _doubt_programs(self) -> None:
        for program in self._programs.values():
            if isinstance(program, CheckedProgram):
                program.time_to_check = 0

    def _compile(self, key: Hashable, function: Callable, examples: Callable, alone: bool) -> None:
        watch, self._programs[key] = self._watch, None
        modes = [layer.training for layer in watch.names]
        try:
            with plain_torch():
                inputs, before = examples(), self._random_states()
                program = (
                    CheckedProgram(function, inputs, alone, self.threads, self._note_failure)
                    if self._is_users
                    else Program(function, inputs, alone, self.threads)
                )
            if self._random_states() != before:
                raise NoKernelError("draws random numbers outside torch")
            self._programs[key] = program
        except Exception as error:  # if the fault is the model's, torch will raise it again
            reason = str(error) if isinstance(error, NoKernelError) else f"raised {error!r}"
            self.obstacle = self.obstacle or f"{self._culprit(error)} {reason}"
        if self._is_users and watch.has_changed() and modes == [layer.training for layer in watch.names]:
            self._judge_side_effects()

    def _judge_side_effects(self) -> None:
        """Of tracing. A program would not have them, which is harmless for a global count of calls, say."""
        watch = self._watch
        new_tensors = {*Watch(self._module, True).reach.tensors} - {*watch.reach.tensors}
        if layer := watch.changed_layer(own_only=not new_tensors):
            watch.undo_changes()
            self._programs.clear()
            self.obstacle, self._changes_itself = f"{describe(layer, watch.names)} has attributes that change", True
        else:
            for compiler in (self, *self.copies):
                if compiler._watch:
                    compiler._watch.overlook_changes()

    def _note_failure(self, program: CheckedProgram) -> None:
        if program not in self._programs.values():  # the change has been noted
            return None
        if program.is_stale:
            return self._note_change("what the model's code does")
        self._programs = {key: None if x is program else x for key, x in self._programs.items()}
        self.obstacle = "its compiled results differed from torch's"
        return logger.warning("A compiled part of the model gave other results than torch, so it now runs in torch.")

    def _note_change(self, what: str) -> None:
        was_compiled = any(self._programs.values())
        self._count_change()
        if self._is_restless:
            self.obstacle = f"{what} keeps changing"
        if was_compiled:
            now = "runs in torch until the changes stop" if self._is_restless else "is traced again"
            logger.info(f"There is a change in {what}, so the model {now}.")

    def _count_change(self) -> None:
        self._quick_changes = self._quick_changes + 1 if self._calm_calls <= _CALM_CALLS else 1
        self._start_over()

    def _look(self) -> None:
        if not self._watch.has_changed():
            return
        if self.weights.fits(self._module):  # new data for a weight is copied to where the programs read it
            self.weights.gather()
        if self._watch.has_changed():
            layer = self._watch.changed_layer()
            self._note_change(f"{describe(layer, self._watch.names)} or something that it reads" if layer else "a hook")

    def _look_while_off(self) -> None:
        """Seldom at more than the weights, since starting over takes milliseconds."""
        is_due = self._is_restless and self._calm_calls >= _CALM_CALLS
        if not self.weights.fits(self._module) or (is_due and self._watch.has_changed()):
            self._start_over()
        elif is_due:
            self._quick_changes, self._calm_calls, self.obstacle = _MOST_QUICK_CHANGES, 0, None
        else:
            self.weights.gather()

    def _start_over(self) -> None:
        self._doubt_programs()  # a search may be under way with one
        self._programs.clear()
        self._calm_calls, self.obstacle = 0, self.obstacle if self._is_off else None
        with plain_torch():
            self.weights.gather() if self.weights.fits(self._module) else self._lay_out(self.weights.flat)
            self._start_watching()
            for other in self.copies:
                _make_like(other._module, self._module, self._watch.reach.tensors)
                other._count_change()

    def _lay_out(self, flat: Tensor) -> None:
        self.weights = FlatWeights(self._module, flat, self._pads)
        try:
            if any(map(is_foreign, self._module.modules())):
                self._try_out()
        except Exception:  # such code may take a view of a weight, which needs torch's own layout
            self.weights = FlatWeights(self._module, flat, for_products=False)

    def _start_watching(self) -> None:
        layers = set(self._module.modules())
        self._is_users = hasattr(self._module, _MARK) or any(map(is_foreign, layers)) or layers != self._built_with
        self._watch: Watch = Watch(self._module, self._is_users)

    def _random_states(self) -> bytes:
        """Empty for our own code, which draws none, so that another thread's draws cannot send it to torch."""
        if not any(map(is_foreign, self._watch.names)):
            return b""
        return pickle.dumps((random.getstate(), np.random.get_state(), self._watch.reach.generators))  # noqa: NPY002

    def _culprit(self, error: Exception) -> str:
        """The innermost layer that was running. It may belong to a copy of the module, such as a target network."""
        frames = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        layers = [x for x in frames if isinstance(x, nn.Module)]
        names = {layer: name for x in layers[:1] for name, layer in x.named_modules()} | self._watch.names
        return next((describe(x, names) for x in reversed(layers) if x in names), "its code")


def _make_like(twin: nn.Module, source: nn.Module, tensors: list[Tensor]) -> None:
    """Give a deep copy the source's layers and attributes. It keeps each tensor whose name and shape have stayed."""
    attributes = (x for layer in source.modules() for x in vars(layer).values())
    made: dict[int, Any] = {id(x): x for x in attributes if not (callable(x) or isinstance(x, _COPIED))}
    made |= {id(x): x.detach() for x in tensors if not x.is_leaf} | {id(source): twin}
    own = dict([*twin.named_parameters(), *twin.named_buffers()])
    for name, tensor in [*source.named_parameters(), *source.named_buffers()]:
        if name in own and own[name].shape == tensor.shape:
            made[id(tensor)] = own[name]
    if not {*twin.buffers()}.isdisjoint(source.buffers()):
        made |= {id(x): x for x in source.buffers()}
    twin.__dict__ = copy.deepcopy(vars(source), made)
    twin.eval()
