"""Keeps a program's own torch defaults out of what we build, and says where convolutions may be less exact."""

import contextlib
import contextvars
from collections.abc import Iterator

import torch

_WAY = contextvars.ContextVar("way", default="exact")
_MOST_THREADS = 2  # Winograd's kernels use one thread, and are about twice as quick as torch's on one


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """New tensors are float32, and can be trained. The default type is the whole process's, so use this briefly."""
    default, has_gradients = torch.get_default_dtype(), torch.is_grad_enabled()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients), torch.autocast("cpu", enabled=False):
            yield
    finally:
        if default != torch.float32:
            torch.set_default_dtype(default)


def prefers_winograd(torch_threads: int) -> bool:
    return torch_threads <= _MOST_THREADS and not torch.cpu._is_avx512_bf16_supported()


@contextlib.contextmanager
def coarse_convolutions(is_wanted: bool) -> Iterator[None]:
    """For an update on the CPU. Acting keeps float32, so that a stored agent gives the same values everywhere."""
    otherwise = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "exact"
    way = "winograd" if prefers_winograd(torch.get_num_threads()) else otherwise
    token = _WAY.set(way if is_wanted else "exact")
    try:
        yield
    finally:
        _WAY.reset(token)


def convolution_precision() -> contextlib.AbstractContextManager:
    return (
        torch.autocast("cpu", torch.bfloat16, cache_enabled=False)
        if _WAY.get() == "bfloat16"
        else contextlib.nullcontext()
    )


def lowered(inputs: torch.Tensor) -> torch.Tensor:
    """For inputs of several layers, which autocast would convert for each."""
    return inputs.bfloat16() if _WAY.get() == "bfloat16" else inputs


def allows_winograd() -> bool:
    return _WAY.get() == "winograd"
