"""Turns a module into an ONNX graph with either of torch's exporters, and keeps their output off the screen."""

import contextlib
import functools
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

_TRUSTED = Path(torch.__file__).parent, Path(__file__).parents[2]  # torch and this package


def _attention(query: Tensor, *arguments: Any, **options: Any) -> Any:
    if query.dim() == 4:  # the exporter has this case
        return NotImplemented
    return torch.ops.aten._scaled_dot_product_attention_math(query, *arguments, **options)[0]


def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The maxima, and zeros in place of their indices. A model that uses those fails the comparison with torch."""
    for axis, size in enumerate(sizes, x.dim() - len(sizes)):
        spans = [(i * x.shape[axis] // size, -(-(i + 1) * x.shape[axis] // size)) for i in range(size)]
        x = torch.stack([x.narrow(axis, start, stop - start).amax(axis) for start, stop in spans], axis)
    return x, torch.zeros_like(x, dtype=torch.int64)


# Layers that the newer exporter has only in part, or not at all.
_REWRITES: dict[Any, Any] = {
    torch.ops.aten.scaled_dot_product_attention.default: _attention,
    **{getattr(torch.ops.aten, f"adaptive_max_pool{axes}d").default: _adaptive_max_pool for axes in (1, 2, 3)},
}


def translations(module: nn.Module, inputs: Sequence[Tensor]) -> list[tuple[Callable[[], onnx.ModelProto], bool]]:
    """Ways to try, the quickest first, each with whether its graph takes only a batch of one.

    TorchScript's exporter is quick, but lacks some layers and freezes what Python decides. `torch.export` takes
    seconds, and refuses what it cannot follow. Each exporter has a few operations that the other lacks.
    """
    row = tuple(x[:1].clone() for x in inputs)

    @functools.cache
    def program() -> Any:
        _start_autograd()
        return torch.export.export(module, row, strict=False).run_decompositions(_REWRITES)

    def by_script_if_fixed() -> onnx.ModelProto:
        program()  # which proves that Python decides nothing by a tensor's values
        return _by_script(module, row, {})

    return [
        (lambda: _by_script(module, inputs, {0: "batch"}), False),
        (lambda: _by_export(program()), True),
        (by_script_if_fixed, True),
    ]


def _by_script(module: nn.Module, inputs: Sequence[Tensor], axes: dict[int, str]) -> onnx.ModelProto:
    content, names = io.BytesIO(), [f"input_{index}" for index in range(len(inputs))]
    options: dict[str, Any] = {"input_names": names, "dynamic_axes": dict.fromkeys(names, axes), "opset_version": 17}
    # It switches its log on, and would print the whole graph at a failure.
    silence = module.register_forward_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with silence, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.onnx.export(module, tuple(inputs), content, dynamo=False, **options)  # type: ignore[arg-type]
    for warning in caught if axes else ():
        is_trusted = any(map(Path(warning.filename).is_relative_to, _TRUSTED))
        if warning.category is torch.jit.TracerWarning and not is_trusted:
            raise ValueError(f"{warning.filename}, line {warning.lineno}, reads a tensor in Python")
    return onnx.load_from_string(content.getvalue())


def _start_autograd() -> None:
    """torch.export leaves a make-believe GPU. If autograd first ran after that, no forked process could use it."""
    if not torch.cuda.is_available():
        with torch.enable_grad():
            torch.zeros((), requires_grad=True).clone().backward()


def _by_export(program: Any) -> onnx.ModelProto:
    exported: Any = torch.onnx.export(program, dynamo=True, verbose=False)
    return exported.model_proto


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
