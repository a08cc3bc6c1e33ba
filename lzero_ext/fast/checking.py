"""Holds a program to torch, on the real inputs of its first run and of a later one now and then.

A check runs the function in torch, and asks two things. Are its operations still those that were traced? That has an
exact answer. And do the kernels give its numbers? There, a difference counts only if rounding cannot explain it.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.fast.program import PlacedCall, Program
from lzero_ext.fast.tracing import Recorder

_WORK_PER_CHECK = 200  # a program runs this many times as long as its last check took, before the next
_WARM_RUNS = 20  # heads that start at zero hide gradients from the first check, so there is a second one after these
_OWN_SHARE, _PEAK_SHARE, _FLOOR = 1e-3, 1e-4, 1e-6  # may differ: of a number, of its tensor's largest, and anyway
_SHAKES, _MARGIN = (3e-6, -3e-6, 2e-5, -2e-5, 1e-4, -1e-4), 4  # a ReLU near its kink flips under one of each pair
# The operations that kernels round otherwise than torch does.
_SUMS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "sum", "mean", "native_layer_norm", "native_batch_norm"}
_CURVES = {"exp", "log", "sigmoid", "tanh", "silu", "gelu", "softplus", "_softmax", "_log_softmax", "lerp"}

Answers = list[list[Tensor]]  # what each part that is left to torch gave, random numbers included


class CheckedProgram(Program):
    """A run that fails its check is done again in torch, so the caller gets the right results either way."""

    _keeps_tape = True

    def __init__(
        self, function: Callable, examples: Sequence[Tensor], alone: bool, threads: int, on_failure: Callable
    ) -> None:
        super().__init__(function, examples, alone, threads)
        self._function, self._examples, self._on_failure = function, examples, on_failure
        self._changed = list({(x.data_ptr(), x.shape): x for x in self._changed}.values())
        storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in self._changed}
        self._memory = [torch.empty(0, dtype=torch.uint8).set_(storage) for storage in storages.values()]
        self.is_stale = False  # it failed because the function now does something else, and not for its numbers
        self._has_failed = False
        self.time_to_check, self.time_in_checks, self._runs = 0.0, 0.0, 0

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        self._runs += 1
        if self.time_to_check > 0 and not (self._changed and self._runs == _WARM_RUNS):
            start, results = time.perf_counter(), super().__call__(*arrays)
            self.time_to_check -= time.perf_counter() - start
            return results
        given = [np.array(x) for x in arrays]
        if not self._has_failed and self._run_and_check(given):
            return self.outputs
        return [x.detach().float().numpy() for x in self._function(*self._as_tensors(given))]

    def over_rows(self, rows: np.ndarray) -> np.ndarray:
        start, results = time.perf_counter(), super().over_rows(rows)
        if not self._is_alone or self.was_right(time.perf_counter() - start):
            return results
        inputs = torch.tensor(rows, dtype=self._examples[0].dtype)
        return np.asarray(self._function(inputs)[0].detach().float().numpy())

    def was_right(self, seconds: float) -> bool:
        self.time_to_check -= seconds
        if self.time_to_check <= 0 and not self._has_failed:
            self._run_and_check([x.copy() for x in self.inputs], is_real=False)
        return not self._has_failed

    def _run_and_check(self, arrays: list[np.ndarray], is_real: bool = True) -> bool:
        """Leaves all as one plain run does, if it `is_real` and passes. Otherwise it leaves all as it was."""
        start, before, generator = time.perf_counter(), _copies(self._memory), torch.get_rng_state()
        answers: Answers = []
        self._load(arrays)
        for part in self._parts:
            part()
            answers += [_copies(part.outputs)] if isinstance(part, PlacedCall) else []
        outputs = [torch.from_numpy(x) for x in self.outputs]
        after = _copies([*self._memory, *outputs])
        try:
            with plain_torch():
                self._has_failed = not self._agrees(arrays, answers, before)
        except Exception:  # torch will raise it again, if it is the model's own
            self._has_failed = self.is_stale = True
        finally:
            _restore([*self._memory, *outputs], after)
        if self._has_failed or not is_real:
            _restore(self._memory, before)
            torch.set_rng_state(generator)
        self.time_in_checks += (took := time.perf_counter() - start)
        self.time_to_check = 0 if self._has_failed else _WORK_PER_CHECK * took
        if self._has_failed:
            self._on_failure(self)
        return not self._has_failed

    def _agrees(self, arrays: list[np.ndarray], answers: Answers, before: list[Tensor]) -> bool:
        """The parts that are left to torch may keep count of their calls, so both sides get their earlier answers."""

        def in_torch(shake: float) -> list[np.ndarray]:
            _restore(self._memory, before)
            return self._numbers(_Rehearsal(self._tape, answers, shake).run(self._function, self._as_tensors(arrays)))

        if answers:  # without what those parts have added to the gradients
            _restore(self._memory, before)
            self._load(arrays)
            remaining = iter(answers)
            for part in self._parts:
                _restore(part.outputs, next(remaining)) if isinstance(part, PlacedCall) else part()
        ours, theirs = self._numbers([torch.from_numpy(x) for x in self.outputs]), in_torch(0)
        excess = np.array([_excess(*pair) for pair in zip(ours, theirs, strict=True)])
        for shake in _SHAKES:
            if not excess.any():
                break
            spreads = np.array([_gaps(*pair).max(initial=0) for pair in zip(in_torch(shake), theirs, strict=True)])
            excess[excess <= _MARGIN * spreads] = 0
        return not excess.any()

    def _numbers(self, results: Sequence[Tensor]) -> list[np.ndarray]:
        return [np.array(x.detach().numpy(), np.float64, ndmin=1) for x in (*results, *self._changed)]

    def _as_tensors(self, arrays: list[np.ndarray]) -> list[Tensor]:
        pairs = zip(self._examples, arrays, strict=True)
        return [torch.empty_like(like).copy_(torch.from_numpy(array)) for like, array in pairs]


class _Rehearsal(Recorder):
    """Stops at the first operation that is not on the tape, so it changes nothing that the program does not."""

    def __init__(self, expected: list[tuple], answers: Answers, shake: float) -> None:
        """`shake` is the relative size of errors that stand in for rounding."""
        super().__init__()
        self._expected, self._answers, self._shake = expected, iter(answers), shake
        self._generator = np.random.default_rng(round(abs(shake) * 1e9))

    def note(self, *entry: Any) -> None:
        super().note(*entry)
        if self.tape[-1:] != self._expected[len(self.tape) - 1 : len(self.tape)]:
            self.fail(NoKernelError("has changed"))

    def call(self, function: Callable, inputs: Sequence[Tensor], outputs: list[Tensor], fills: bool = False) -> None:
        self.note("call", inputs, outputs)
        with _disable_current_modes():
            _restore(outputs, next(self._answers))

    def carry_out(self, name: str, operation: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if self._shake and name in _SUMS:
            arguments = [self._shaken(x.clone()) if isinstance(x, Tensor) else x for x in arguments]
        result = operation(*arguments, **options)
        if torch.Tag.nondeterministic_seeded in operation.tags:
            _restore([result], next(self._answers))
        return self._shaken(result) if self._shake and name.removesuffix("_") in _CURVES else result

    def _shaken(self, x: Tensor) -> Tensor:
        if x.is_floating_point():
            x.mul_(torch.as_tensor(1 + self._shake * self._generator.choice([-1, 1], x.shape), dtype=x.dtype))
        return x


def _gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers that are not finite are all alike, and infinitely far from the rest."""
    (first, first_is_lost), (second, second_is_lost) = map(_finite_part, (first, second))
    return np.where(first_is_lost == second_is_lost, np.abs(first - second), np.inf)


def _finite_part(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_lost = ~np.isfinite(x)
    return np.where(is_lost, 0, x), is_lost


def _excess(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest gap among those that are not small."""
    gaps, sizes = _gaps(ours, theirs), np.abs(_finite_part(theirs)[0])
    return float(gaps[gaps > _OWN_SHARE * sizes + _PEAK_SHARE * sizes.max(initial=0) + _FLOOR].max(initial=0))


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x.clone() for x in tensors]


def _restore(tensors: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
    for tensor, copy in zip(tensors, copies, strict=True):
        tensor.data.copy_(copy)
