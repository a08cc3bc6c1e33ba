"""Turns a module into an ONNX graph with either of torch's exporters, and keeps their output off the screen."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

import lzero_ext

_TRUSTED = [Path(package.__file__ or "").parent for package in (torch, lzero_ext)]


def trace_batch(module: nn.Module, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    """For a batch of any size. This exporter is quick, but lacks some layers, and freezes what Python decides."""
    content, names = io.BytesIO(), [f"input_{index}" for index in range(len(inputs))]
    options: dict[str, Any] = {"input_names": names, "dynamic_axes": {name: {0: "batch"} for name in names}}
    # It switches its log on, and would print the whole graph at a failure.
    silence = module.register_forward_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with silence, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.onnx.export(module, tuple(inputs), content, opset_version=17, dynamo=False, **options)  # type: ignore[arg-type]
    for warning in caught:
        if warning.category is torch.jit.TracerWarning and not any(
            map(Path(warning.filename).is_relative_to, _TRUSTED)
        ):
            raise ValueError(f"{warning.filename}, line {warning.lineno}, reads a tensor in Python")
    return onnx.load_from_string(content.getvalue())


def trace_row(module: nn.Module, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    """For a batch of one. This exporter takes seconds, has far more layers, and refuses what it cannot follow."""
    with _quiet():
        program = torch.export.export(module, tuple(x[:1].clone() for x in inputs), strict=False)
        exported: Any = torch.onnx.export(program, dynamo=True, verbose=False)
    return exported.model_proto


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
