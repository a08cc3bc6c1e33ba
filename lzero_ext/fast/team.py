"""Runs a program's strands on several threads.

A thread keeps to its own strand, and takes over any other that is left lying. So a helper that wakes late, or never,
only costs time.
"""

import contextlib
import ctypes
import itertools
import os
import platform
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import joblib
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from lzero_ext.fast.interpreter import call_interpreter
from lzero_ext.fast.jit import intrinsic, kernel, kernel_part
from lzero_ext.fast.strands import Strands

_MOST_THREADS = 16
_APART = 16  # counters lie this many int64 apart, so that no two share a cache line
# In spins of about 30 ns: before another's strand is taken, before a nap, and before an idle helper goes to sleep.
_PATIENCE, _LONG_WAIT, _LINGERING = 16, 50_000, 150_000
_WAKING = 10_000  # and for a helper to wake up
_NAP = 1e-4
_HAS_PAUSE = platform.machine().lower() in ("x86_64", "amd64")
_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None

_newest_run, _run_numbers = np.zeros(_APART, np.int64), itertools.count(1)


Errand = Callable[[Callable[[], bool]], None]  # does other work, a little at a time, while its argument says so


class _Run(NamedTuple):
    ops: np.ndarray
    waits: np.ndarray
    progress: np.ndarray
    newest: np.ndarray
    number: int
    lingering: int


def usable_threads() -> int:
    """Within the process's affinity, and its container's quota."""
    return min(int(joblib.cpu_count()), _MOST_THREADS)


def run_together(strands: Strands) -> None:
    with _shared_out(strands, 1, _LINGERING) as run:
        _take_part(run, 0)


def run_beside(strands: Strands, errand: Errand) -> None:
    """Helpers take every strand, and this thread runs the errand until they are done or it is."""
    with _shared_out(strands, 0, 0) as run:
        _await_start(run.progress, run.newest, run.number)
        errand(lambda: bool(run.progress[:, 0].min() < 2 * strands.ops.shape[1]))
        _take_part(run, 0)


@contextlib.contextmanager
def _shared_out(strands: Strands, first: int, lingering: int) -> Iterator[_Run]:
    """Each strand from the `first` goes to a helper."""
    run = _Run(*strands, np.zeros((len(strands.ops), _APART), np.int64), _newest_run, next(_run_numbers), 0)
    try:
        cores = _other_cores()
        for number, strand in enumerate(range(first, len(strands.ops))):
            _helper(os.getpid(), number).start_on(run._replace(lingering=lingering), strand, cores)
        yield run
    except BaseException:  # such as Ctrl-C. The helpers must not be left writing
        _take_part(run, 0)
        raise


class _Helper(threading.Thread):
    def __init__(self, number: int) -> None:
        super().__init__(name=f"lzero-ext helper {number}", daemon=True)
        self._jobs, self._cores = queue.SimpleQueue[tuple[_Run, int]](), set[int]()
        self.start()

    def start_on(self, run: _Run, strand: int, cores: set[int]) -> None:
        if cores and cores != self._cores and self.native_id:
            os.sched_setaffinity(self.native_id, cores)
            self._cores = cores
        self._jobs.put((run, strand))

    def run(self) -> None:
        while True:
            _take_part(*self._jobs.get())


@cache
def _helper(process: int, number: int) -> _Helper:
    """A forked `process` has lost its parent's."""
    return _Helper(number)


def _other_cores() -> set[int]:
    """In a virtual machine, Linux tends to wake a helper on the caller's core, and to leave it there."""
    return os.sched_getaffinity(0) - {_current_core()} if _current_core else set()


def _take_part(run: _Run, strand: int) -> None:
    while not _work(*run, strand):
        time.sleep(_NAP)  # the thread that we wait for may need this core


@kernel
def _work(
    ops: np.ndarray, waits: np.ndarray, progress: np.ndarray, newest: np.ndarray, number: int, lingering: int, own: int
) -> bool:
    """Returns whether every strand is finished. `progress` is twice the pieces that are done, plus 1 while taken."""
    if own == 0:  # from in here, so that the helpers find Python's lock free
        _store(newest.ctypes.data, number)
    idle, unfinished = 0, len(ops)
    while unfinished and idle < _LONG_WAIT:
        idle, unfinished = idle + 1, 0
        for turn in range(len(ops) if idle > _PATIENCE else 1):
            strand = (own + turn) % len(ops)
            if _advance(ops[strand], waits[strand], progress, strand):
                idle = _PATIENCE if turn else 0
            unfinished += idle <= _PATIENCE or _load(progress[strand].ctypes.data) < 2 * ops.shape[1]
        _pause()
    for _ in range(0 if unfinished else lingering):  # the next run is usually sooner than a wake-up
        if _load(newest.ctypes.data) > number:
            break
        _pause()
    return not unfinished


@kernel
def _await_start(progress: np.ndarray, newest: np.ndarray, number: int) -> None:
    """A helper needs Python's lock for a moment, and an errand might keep that for long."""
    _store(newest.ctypes.data, number)
    for _ in range(_WAKING):
        if _load(progress[-1].ctypes.data):
            break
        _pause()


@kernel_part
def _advance(ops: np.ndarray, waits: np.ndarray, progress: np.ndarray, strand: int) -> bool:
    """Run a strand until it has to wait. Returns whether it ran at all."""
    counter = progress[strand].ctypes.data
    state = _load(counter)
    done = state // 2
    if state % 2 or not _is_ready(waits, done, progress) or not _take(counter, state):
        return False
    goes_on = True
    while goes_on:
        call_interpreter(ops[done : done + 1])
        done += 1
        goes_on = _is_ready(waits, done, progress)
        _store(counter, 2 * done + goes_on)
    return True


@kernel_part
def _is_ready(waits: np.ndarray, piece: int, progress: np.ndarray) -> bool:
    if piece == len(waits):
        return False
    for other in range(len(progress)):
        if waits[piece, other] and _load(progress[other].ctypes.data) < 2 * waits[piece, other]:
            return False
    return True


def _counter(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, ir.IntType(64).as_pointer())


@intrinsic
def _load(_: Any, address: Any) -> Any:
    return types.int64(address), lambda _, builder, __, x: builder.load_atomic(_counter(builder, x[0]), "acquire", 8)


@intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[1], _counter(builder, arguments[0]), "release", 8)

    return types.void(address, types.int64), generate


@intrinsic
def _take(_: Any, address: Any, state: Any) -> Any:
    """Add 1 to a counter if it is still at `state`, and say whether it was."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        address, state = arguments
        swap = builder.cmpxchg(_counter(builder, address), state, builder.add(state, state.type(1)), "acquire")
        return builder.extract_value(swap, 1)

    return types.boolean(address, types.int64), generate


@intrinsic
def _pause(_: Any) -> Any:
    """Leaves the core to its other hardware thread for a moment."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        if _HAS_PAUSE:
            nothing = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, nothing, "llvm.x86.sse2.pause"), [])

    return types.void(), generate
