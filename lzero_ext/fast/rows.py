"""Runs a kernel once for each row of some tensors, on the device where they are. On a GPU, it does not wait."""

import ctypes
import dataclasses
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.ptx import ENTRY, as_ptx


@dataclasses.dataclass(frozen=True)
class DeviceArray:
    """The bytes of a C-ordered NumPy array, in a tensor. Unlike a tensor, it can hold records."""

    data: Tensor
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def zeros(cls, rows: int, like: np.ndarray, device: torch.device) -> "DeviceArray":
        shape = rows, *like.shape[1:]
        return cls(torch.zeros(math.prod(shape) * like.itemsize, dtype=torch.uint8, device=device), like.dtype, shape)

    @classmethod
    def of(cls, tensor: Tensor) -> "DeviceArray":
        """It shares a contiguous tensor's memory."""
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        flat = tensor.contiguous().flatten() if tensor.numel() > 1 else tensor.as_strided([tensor.numel()], [1])
        return cls(flat.view(torch.uint8), dtype, tuple(tensor.shape))


def for_each_row(kernel: Any, rows: int, device: torch.device, *arguments: Any) -> None:
    """`kernel(row, *arguments)`, whose arguments are whole numbers, `DeviceArray`s and tuples of those."""
    types, words = types_of(arguments), np.fromiter(_words(arguments), np.int64)
    if device.type != "cuda":  # called as on a GPU, so that tests without one cover the words too
        function, unread = _on_host(kernel, types, len(words)), np.zeros(1, np.int64)
        for row in range(rows):
            function(unread.ctypes.data, unread.ctypes.data, row, *words.tolist())
        return
    addresses = words.ctypes.data + words.itemsize * np.arange(len(words))
    stream, given = (ctypes.c_void_p(x) for x in (torch.cuda.current_stream().cuda_stream, addresses.ctypes.data))
    grid, block = (rows, 1, 1), (1, 1, 1)  # threads of one block would wait for each other at every branch
    _call("cuLaunchKernel", _on_gpu(kernel, types, torch.cuda.current_device()), *grid, *block, 0, stream, given, None)


def types_of(arguments: tuple) -> tuple:
    return tuple(map(numba.typeof, _examples((0, *arguments))))


def _words(value: Any) -> Iterator[int]:
    """As Numba passes it to a compiled function."""
    if isinstance(value, DeviceArray):
        size, shape = value.dtype.itemsize, value.shape
        yield from (0, 0, math.prod(shape), size, value.data.data_ptr(), *shape)  # the zeros say that nobody owns it
        yield from (size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    elif isinstance(value, tuple):
        for part in value:
            yield from _words(part)
    else:
        yield value


def _examples(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_examples, value))
    return np.empty((0,) * len(value.shape), value.dtype) if isinstance(value, DeviceArray) else value


@functools.cache
def _on_host(kernel: Any, types: tuple, words: int) -> Any:
    kernel.compile(types)
    compiled = kernel.overloads[types]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (3 + words))(address)


@functools.cache
def _on_gpu(kernel: Any, types: tuple, gpu: int) -> ctypes.c_void_p:
    """Each GPU needs its own."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), as_ptx(kernel, types).encode())
    _call("cuModuleGetFunction", ctypes.byref(function), module, ENTRY.encode())
    return function


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise NoKernelError(f"got error {status} from the driver's {name}")


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
