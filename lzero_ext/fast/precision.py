"""Keeps a program's own torch defaults out of what we build."""

import contextlib
from collections.abc import Iterator

import torch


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
