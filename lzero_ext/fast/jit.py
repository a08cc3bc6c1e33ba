"""The decorator that every compiled function uses."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numba.core import event

from lzero_ext.fast.parts import PartCompiler
from lzero_ext.garbage import collection_paused
from lzero_ext.messages import logger

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise ImportError("lzero-ext's kernels generate machine code, and cannot run as Python. Unset NUMBA_DISABLE_JIT.")

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba compiles a callee afresh for each literal and each width of number that it is given. These casts prevent that.
as_int: Any = np.int64
as_float: Any = np.float64
# `numba.extending.intrinsic`, whose own annotation counts the typing context as an argument.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _source_digest() -> str:
    """Of the files that have kernels or generate code. A kernel takes constants from no others."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py")))
    return hashlib.sha256(b"".join(text for text in texts if re.search(rb"@kernel|llvmlite", text))).hexdigest()


_SOURCE_DIGEST = _source_digest()
# Not inside the package, as Numba would have it: pip leaves such files when it uninstalls, and their folder would then
# import as an empty `lzero_ext` that hides a later editable install.
_CACHE_FOLDER = Path(__file__).parents[2] / "__pycache__" / "lzero_ext_kernels"


def _compile(function: Function, **options: Any) -> Function:
    # Without Numba's runtime (_nrt) a kernel cannot allocate, and pays for no reference counts.
    options |= {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    if options.get("cache"):
        # Numba watches only the function's own file, and would keep stale copies of callees from other files.
        cache = dispatcher._cache
        if not (hasattr(cache._cache_file, "_source_stamp") and hasattr(cache, "_load_overload")):
            raise ImportError(f"Numba {numba.__version__} caches in a way that lzero-ext does not know. Install 0.68.")
        cache._cache_file._source_stamp = _SOURCE_DIGEST
        cache.load_overload = functools.partial(_load_machine_code, cache)
    return cast(Function, dispatcher)


def _load_machine_code(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own way first imports and registers all that it can compile, which takes far longer than loading."""
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. The machine code is cached on disk."""
    config: Any = numba.config
    given = config.CACHE_DIR
    try:
        config.CACHE_DIR = given or str(_CACHE_FOLDER)  # Numba reads it now, and has no such option for one function
        return _compile(function, cache=True)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
    finally:
        config.CACHE_DIR = given
    _warn_of_no_cache()
    return _compile(function)


@functools.cache
def _warn_of_no_cache() -> None:
    logger.warning("No folder for compiled kernels can be written, so each start compiles them. Set NUMBA_CACHE_DIR.")


def kernel_part(function: Function) -> Function:
    """Compile a function that only kernels call. Calling it from Python is an error."""
    return _compile(function, no_cpython_wrapper=True, pipeline_class=PartCompiler)


def kernel_inline(function: Function) -> Function:
    """As `kernel_part`, for a short function in an inner loop."""
    return _compile(function, no_cpython_wrapper=True, pipeline_class=PartCompiler, forceinline=True)


def _is_ours(compilation: event.Event) -> bool:
    return bool(compilation.data["dispatcher"].py_func.__module__.startswith("lzero_ext."))


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and _is_ours(started):
            self.given = True
            logger.info("Compiling kernels for this machine. Later runs load them from a cache.")

    def on_end(self, ended: event.Event) -> None:
        """Nothing to say."""


class _CollectionPause(event.Listener):
    """Compiling makes so many objects that Python would search all of torch's for garbage again and again."""

    def __init__(self) -> None:
        self._paused_for, self._pause = None, contextlib.ExitStack()

    def on_start(self, started: event.Event) -> None:
        if _is_ours(started) and self._paused_for is None:
            self._paused_for = started.data
            self._pause.enter_context(collection_paused())

    def on_end(self, ended: event.Event) -> None:
        if ended.data is self._paused_for:
            self._paused_for = None
            self._pause.close()


event.register("numba:compile", _CompileNotice())
event.register("numba:compile", _CollectionPause())
