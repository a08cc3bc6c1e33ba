import contextlib
import gc
import os
import runpy
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
from helpers import ROOT
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from lzero_ext.fast.ops import Kind
from lzero_ext.fast.program import Program


def compiled(function, *inputs):
    program = Program(function, [x.clone() for x in inputs])
    return program, [torch.tensor(result) for result in program(*(x.numpy() for x in inputs))]


@given(st.integers(1, 11), st.integers(1, 300), st.integers(1, 150), st.booleans(), st.booleans(), st.booleans())
def test_a_layer_is_one_product_that_agrees_with_float64(rows, depth, width, has_bias, has_addend, relu):
    def layer(a, b, bias, addend):
        y = torch.addmm(bias, a, b) if has_bias else a @ b
        y = addend + y if has_addend else y
        return [y.relu() if relu else y]

    torch.manual_seed(rows)
    inputs = [torch.randn(shape) for shape in ((rows, depth), (depth, width), width, (rows, width))]
    program, (found,) = compiled(layer, *inputs)
    torch.testing.assert_close(found.double(), layer(*(x.double() for x in inputs))[0], rtol=0, atol=2e-4)
    assert program.ops["kind"].tolist() == [Kind.MATMUL]


@given(st.integers(1, 9), st.integers(1, 70), st.integers(0, 3), st.integers(0, 3))
def test_an_op_writes_its_own_part_of_a_tensor_and_no_more(rows, width, above, beside):
    def fill_part(x, weight):
        y = x.clone()
        y[above : above + rows, beside : beside + width] = x[:rows, :width] @ weight
        y[:1, :width].mul_(3)
        return [y]

    inputs = torch.randn(rows + 3, width + beside), torch.randn(width, width)
    torch.testing.assert_close(compiled(fill_part, *inputs)[1], fill_part(*inputs), rtol=0, atol=1e-4)


@example((3, 2, 3, 6), (5, 3, 11), (1, (0, 5)), torch.channels_last, True)  # sliding filters, along each axis
@example((3, 2, 6, 3), (5, 11, 3), (1, (5, 0)), torch.channels_last, True)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 50), st.integers(3, 6), st.integers(3, 6)),
    st.tuples(st.integers(1, 20), st.integers(2, 3), st.integers(2, 3)),
    st.tuples(st.integers(1, 2), st.integers(0, 1)),
    st.sampled_from([torch.channels_last, torch.contiguous_format]),
    st.booleans(),
)
def test_a_convolution_and_its_gradients_agree_with_float64(shape, filters, geometry, layout, has_bias):
    def both_ways(*tensors):
        x, weight, bias = (tensor.detach().requires_grad_() for tensor in tensors)
        laid_out = (tensor.contiguous(memory_format=layout) for tensor in (x, weight))
        y = functional.conv2d(*laid_out, bias if has_bias else None, *geometry)
        return [y, *torch.autograd.grad((y * y).sum() / 2 + bias.sum(), (x, weight, bias))]

    torch.manual_seed(shape[1])
    inputs = torch.randn(shape), torch.randn(filters[0], shape[1], *filters[1:]) / 10, torch.randn(filters[0])
    found = [result.double() for result in compiled(both_ways, *inputs)[1]]
    torch.testing.assert_close(found, both_ways(*(x.double() for x in inputs)), rtol=1e-4, atol=2e-4)


FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("exp", "sigmoid", "tanh", "relu", "abs", "neg", "square")},
    **{name: getattr(functional, name) for name in ("silu", "gelu", "softplus")},
    **{name: lambda x, name=name: getattr(x.abs() + 1e-3, name)() for name in ("log", "sqrt", "rsqrt", "reciprocal")},
    "gelu by tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "clamp": lambda x: x.clamp(-1, 2) + x.clamp(min=0.5) + x.clamp(max=-3),
    "extremes": lambda x: torch.maximum(x, x * x) + torch.minimum(x, 1 - x),
    "choices": lambda x: torch.where(torch.logical_and(x > 1, x <= 5), x**3, 2.0).masked_fill(x < -7, 4),
    "softmax": lambda x: x.view(-1, 20).softmax(1) * x.view(-1, 20),
    "log softmax down": lambda x: x.view(20, -1).log_softmax(0),
    "reductions": lambda x: x.view(4, 20, -1).amax(1).sum(0) + x.view(4, 20, -1).amin((0, 1)) + x.mean(),
    "products": lambda x: x.view(4, 20, -1).transpose(1, 2) @ x.view(4, 20, -1).sigmoid() / 100,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_and_their_gradients_agree_with_float64(name):
    def both_ways(x):
        y = FUNCTIONS[name](x := x.detach().requires_grad_())
        return [y, *torch.autograd.grad(y.sum(), x)]

    x = torch.linspace(-25, 25, 1600) + 1e-3
    found = [result.double() for result in compiled(both_ways, x)[1]]
    torch.testing.assert_close(found, both_ways(x.double()), rtol=1e-5, atol=1e-5)


def test_what_is_not_finite_comes_through():
    x = torch.tensor([np.nan, np.inf, 0, -1])
    for function in (torch.log, torch.relu, torch.tanh, torch.sigmoid, functional.softplus, lambda x: x.clamp(-1, 1)):
        torch.testing.assert_close(compiled(lambda x, f=function: [f(x)], x)[1][0], function(x), equal_nan=True)


def test_inputs_of_another_shape_are_refused():
    program = Program(lambda x: [x + 1], [torch.zeros(4, 3)])
    with pytest.raises(ValueError, match=r"\(4, 3\)"):
        program(np.zeros((1, 3), np.float32))
    with pytest.raises(ValueError, match=r"\(3,\)"):
        program.over_rows(np.zeros((9, 4), np.float32))
    assert (program.over_rows(np.arange(27).reshape(9, 3)).ravel() == np.arange(1, 28)).all()


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    shutil.copytree(ROOT / "lzero_ext", tmp_path / "lzero_ext", ignore=shutil.ignore_patterns("__pycache__"))
    header = "from lzero_ext.fast.jit import kernel\n"
    caller = "from lzero_ext.fast.inner import inner\n@kernel\ndef outer():\n    return inner()\n"
    (tmp_path / "lzero_ext/fast/outer.py").write_text(header + caller)

    def run(value):
        (tmp_path / "lzero_ext/fast/inner.py").write_text(f"{header}@kernel\ndef inner():\n    return {value}\n")
        code = "from lzero_ext.fast.outer import outer; print(outer())"
        done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True, check=True)
        return int(done.stdout), "Compiling kernels" in done.stderr

    assert [run(1), run(1), run(2)] == [(1, True), (1, False), (2, True)]
    assert not any((tmp_path / "lzero_ext").rglob("*.nb?"))  # they would outlive `pip uninstall`


def test_numbas_switch_for_debugging_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(ImportError, match="Unset NUMBA_DISABLE_JIT"):
        runpy.run_path(str(ROOT / "lzero_ext/fast/jit.py"))


@pytest.mark.parametrize("was_collecting", [True, False])
@pytest.mark.parametrize("argument", [1, "not a number"])
def test_garbage_collection_is_paused_only_while_a_kernel_compiles(was_collecting, argument):
    seen = []

    def look():
        """Stands for its overload."""

    @numba.extending.overload(look)
    def while_compiling():
        seen.append(gc.isenabled())
        return lambda: 0

    def add(x):
        return look() + x

    add.__module__ = "lzero_ext.fast"
    try:
        gc.enable() if was_collecting else gc.disable()
        with contextlib.nullcontext() if argument == 1 else pytest.raises(numba.TypingError):
            numba.njit(add)(argument)
        assert (set(seen), gc.isenabled()) == ({False}, was_collecting)
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features"),
    # The last has AVX-512's wide tiles, but not its instructions, so that any machine can check them.
    [("haswell", "+avx2,+fma"), ("x86-64", ""), ("haswell", "+avx512f,-avx512f,+avx2,+fma")],
    ids=["avx2", "sse2", "wide tiles"],
)
def test_kernels_are_right_on_other_processors(cpu, features, tmp_path):
    variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    tests = [str(ROOT / "tests" / name) for name in ("search", "algorithm", "fast")]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=os.environ | variables, check=True)
