import os
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext.fast import simd
from lzero_ext.fast.matmul import matmul
from lzero_ext.fast.program import row_stride


@numba.njit
def call_matmul(*arguments):
    matmul(*arguments)


@numba.njit
def apply_functions(x, out):
    for j in range(0, len(x), simd.LANES):
        simd.store(out[0], j, simd.exp(simd.load(x, j)))
        simd.store(out[1], j, simd.sigmoid(simd.load(x, j)))
        simd.store(out[2], j, simd.tanh(simd.load(x, j)))


@given(st.integers(1, 11), st.integers(1, 300), st.integers(1, 150), st.booleans(), st.booleans(), st.booleans())
def test_matmul_agrees_with_numpy_and_stays_within_its_rows(rows, depth, width, has_bias, has_addend, relu):
    rng, stride = np.random.default_rng(rows), row_stride(width)
    a, b, bias, addend = (
        rng.normal(size=shape).astype(np.float32) for shape in ((rows, depth), (depth, stride), stride, (rows, stride))
    )
    out = np.full((rows + 1, stride), 7, np.float32)
    extras = bias[: stride * has_bias], (addend.ravel()[: addend.size * has_addend], stride)
    call_matmul((rows, depth, width), (a.ravel(), depth, 1), (b.ravel(), stride), *extras, (out.ravel(), stride), relu)
    expected = a.astype(float) @ b + bias * has_bias + addend * has_addend
    assert out[:rows, :width] == pytest.approx((expected.clip(0) if relu else expected)[:, :width], abs=2e-4)
    assert (out[rows] == 7).all()
    assert (out[:, simd.padded(width) :] == 7).all()


def test_vector_functions_agree_with_numpy():
    x = np.concatenate([np.linspace(-30, 30, 1597), [-1e30, 1e30, np.nan]]).astype(np.float32)
    out, exact = np.empty((3, len(x)), np.float32), x.astype(float).clip(-30, 30)
    apply_functions(x, out)
    np.testing.assert_allclose(out[0], np.exp(exact), rtol=3e-6)
    np.testing.assert_allclose(out[1], 1 / (1 + np.exp(-exact)), atol=3e-7)
    np.testing.assert_allclose(out[2], np.tanh(exact), atol=5e-7)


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


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "")])
def test_kernels_are_right_without_avx512(cpu, features, tmp_path):
    variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    tests = [str(ROOT / "tests" / name) for name in ("search", "algorithm/test_update.py")]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=os.environ | variables, check=True)
