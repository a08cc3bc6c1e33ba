"""The record of one op on matrices of [rows, width], as the kernels read it. A program is an array of them."""

from enum import IntEnum

import numpy as np
from llvmlite import ir


class Kind(IntEnum):
    FUNCTION = 0  # out = function(a, b, ...), number by number
    MATMUL = 1  # out = a @ b + c + d, then ReLU if `relu`; a is [rows, depth]
    RESTRIDE = 2  # out = a, for any strides
    FOLD = 3  # out[row] = function(a[row] · b[row]), the sum or the maximum, times c[row] if there is one


DEPTH_BLOCK = 128  # a product sums this many depths at a time, which keeps their slice of b in cache
INPUTS = ("a", "b", "c", "d", "e")
# An operand is its place (0 if absent), the distance between its rows, and that between the numbers in a row.
_OPERANDS = [name + part for name in ("out", *INPUTS) for part in ("", "_row", "_step")]
# `interpreter` is the address of the compiled `run_ops`.
_NAMES = ["interpreter", "kind", "function", "rows", "width", "depth", "relu", "spills", *_OPERANDS]
OP = np.dtype([(name, np.int64) for name in _NAMES], align=True)


class Fields(dict[str, ir.Value]):
    """An op's fields, in code that is being generated."""

    def __init__(self, builder: ir.IRBuilder, op: ir.Value) -> None:
        self._builder, numbers = builder, builder.bitcast(op, ir.IntType(64).as_pointer())
        for i, name in enumerate(_NAMES):
            self[name] = builder.load(builder.gep(numbers, [ir.IntType(64)(i)]))

    def room(self, row: ir.Value, column: ir.Value) -> ir.Value:
        """How many numbers may be written there.

        Writing part of a vector is slow on many CPUs. An op that `spills` writes a row's last vector whole, into the
        rows that follow, before it writes those.
        """
        builder = self._builder
        later_rows = builder.mul(builder.sub(builder.sub(self["rows"], row), row.type(1)), self["spills"])
        return builder.add(builder.sub(self["width"], column), builder.mul(later_rows, self["width"]))

    def row_start(self, name: str, row: ir.Value) -> ir.Value:
        return self._builder.add(self[name], self._builder.mul(row, self[f"{name}_row"]))
