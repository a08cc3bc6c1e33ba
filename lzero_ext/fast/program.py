"""Records a network as a list of layers over one flat array, for the kernels to run forward and backward."""

from typing import Any, NamedTuple

import numpy as np

from lzero_ext.fast.ops import ABSENT, OP, Kind
from lzero_ext.fast.simd import LANES, aligned_zeros, padded


def row_stride(width: int) -> int:
    """Whole vectors, and never a multiple of 512 bytes, at which rows would compete for the same cache sets."""
    return padded(width) + (LANES if padded(width) % 128 == 0 else 0)


class Block(NamedTuple):
    """A [rows, width] matrix among a program's activations."""

    offset: int
    rows: int
    width: int
    stride: int
    learns: bool = False  # whether a gradient flows into it

    def part(self, start: int, stop: int) -> "Block":
        return self._replace(offset=self.offset + start * self.stride, rows=stop - start)

    def detached(self) -> "Block":
        return self._replace(learns=False)

    def within(self, data: np.ndarray) -> np.ndarray:
        """This block as a [rows, width] view of the activations."""
        return data[self.offset : self.offset + self.rows * self.stride].reshape(self.rows, -1)[:, : self.width]

    def place(self) -> tuple[int, int, int]:
        return self.offset, self.stride, self.width


class Program:
    """Allocates blocks, and records the layers between them."""

    def __init__(self, training: bool = False) -> None:
        self.training = training  # may be switched off for a stretch, like torch.no_grad
        self._records: list[dict[str, Any]] = []
        self._transposed: dict[int, int] = {}
        self._size = 0

    def block(self, rows: int, width: int, learns: bool = False) -> Block:
        stride = row_stride(width)
        return Block(self.reserve(rows * stride), rows, width, stride, learns)

    def reserve(self, size: int) -> int:
        offset = self._size
        self._size += padded(size)
        return offset

    def add(
        self, kind: Kind, x: Block, width: int, out: Block | None = None, other: Block | None = None, **fields: Any
    ) -> Block:
        """Record a layer from x to a block of the given width: a new one, or `out`."""
        y = out or self.block(x.rows, width, self.training)
        for block in (y, other or y):
            if (block.rows, block.width) != (x.rows, width):  # the kernels check no bounds
                raise ValueError(f"{kind.name} needs a [{x.rows}, {width}] block, not [{block.rows}, {block.width}]")
        if kind == Kind.DENSE and self.training and x.learns:
            if fields["weight"] not in self._transposed:
                self._transposed[fields["weight"]] = self.reserve(width * x.stride)
            fields["transposed"] = self._transposed[fields["weight"]]
        sizes = {"rows": x.rows, "x_width": x.width, "x_stride": x.stride, "y_width": width, "y_stride": y.stride}
        places = {"x": x.offset, "y": y.offset, "other": other.offset if other else ABSENT, "bias": ABSENT}
        self._records.append({"kind": kind, "learns": self.training, "x_learns": x.learns} | sizes | places | fields)
        return y

    def take_ops(self) -> np.ndarray:
        """The layers recorded since the last call."""
        records, self._records = self._records, []
        return np.array([tuple(record.get(name, 0) for name in OP.names or ()) for record in records], OP)

    def new_data(self) -> np.ndarray:
        """Activations, or their gradients, for every block allocated so far."""
        return aligned_zeros(self._size)


def ops_to_transpose(ops: np.ndarray) -> np.ndarray:
    """One op for each dense layer whose input needs a gradient."""
    dense = ops[(ops["kind"] == Kind.DENSE) & (ops["learns"] != 0) & (ops["x_learns"] != 0)]
    return dense[np.unique(dense["weight"], return_index=True)[1]]
