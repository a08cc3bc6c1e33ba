"""Keeps a program's own torch defaults out of what we build, and says where bfloat16 may be used."""

import contextlib
import contextvars
from collections.abc import Iterator

import torch

_IS_COARSE = contextvars.ContextVar("is_coarse", default=False)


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


@contextlib.contextmanager
def coarse_convolutions(is_wanted: bool) -> Iterator[None]:
    """For an update on the CPU. Acting keeps float32, so that a stored agent gives the same values everywhere."""
    token = _IS_COARSE.set(is_wanted and torch.cpu._is_avx512_bf16_supported())
    try:
        yield
    finally:
        _IS_COARSE.reset(token)


def convolution_precision() -> contextlib.AbstractContextManager:
    return torch.autocast("cpu", torch.bfloat16, cache_enabled=False) if _IS_COARSE.get() else contextlib.nullcontext()


def lowered(inputs: torch.Tensor) -> torch.Tensor:
    """For inputs of several layers, which autocast would convert for each."""
    return inputs.bfloat16() if _IS_COARSE.get() else inputs
