"""Sums and maxima over an array, 16 children to a node: a tree that takes 1 byte per leaf and is 5 deep at 1e6."""

from typing import NamedTuple

import numpy as np

from lzero_ext.fast.jit import as_float, kernel, kernel_inline, kernel_part

FAN = 16


class SegmentTree(NamedTuple):
    leaves: np.ndarray  # non-negative, padded to a multiple of FAN
    sums: np.ndarray  # float64, level by level, the root last
    peaks: np.ndarray
    levels: np.ndarray  # where each level starts in those two

    @property
    def total(self) -> float:
        return float(self.sums[-1])

    @property
    def peak(self) -> float:
        return float(self.peaks[-1])


def new_tree(size: int, dtype: type) -> SegmentTree:
    counts = [-(-size // FAN) * FAN]
    while counts[-1] > FAN:
        counts.append(-(-counts[-1] // FAN**2) * FAN)
    levels = np.cumsum([0, *counts[1:]], dtype=np.int64)
    return SegmentTree(np.zeros(counts[0], dtype), np.zeros(levels[-1] + 1), np.zeros(levels[-1] + 1), levels)


@kernel_part
def set_leaf(tree: SegmentTree, index: int, value: float) -> None:
    """Each ancestor is summed afresh, so no rounding error builds up."""
    tree.leaves[index] = value
    index //= FAN
    total, peak = 0.0, 0.0
    for leaf in tree.leaves[index * FAN : (index + 1) * FAN]:
        total, peak = total + leaf, max(peak, leaf)
    tree.sums[index], tree.peaks[index] = total, peak
    for level in range(1, len(tree.levels)):
        index //= FAN
        first, total, peak = tree.levels[level - 1] + index * FAN, 0.0, 0.0
        for child in range(np.uintp(first), np.uintp(first + FAN)):
            total, peak = total + tree.sums[child], max(peak, tree.peaks[child])
        tree.sums[tree.levels[level] + index], tree.peaks[tree.levels[level] + index] = total, peak


@kernel
def set_leaves(tree: SegmentTree, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        if i + 1 < len(indices) and indices[i] // FAN == indices[i + 1] // FAN:  # the next one sums their ancestors
            tree.leaves[indices[i]] = values[i]
        else:
            set_leaf(tree, indices[i], as_float(values[i]))


@kernel_inline
def _child_holding(children: np.ndarray, mass: float) -> tuple[int, float]:
    """Never an empty child, even where rounding has pushed `mass` past the end."""
    chosen = 0
    for child in range(FAN):
        if children[child] > 0:
            chosen = child
            if mass < children[child]:
                return chosen, mass
            mass -= children[child]
    return chosen, np.inf


@kernel_inline
def find_by_mass(tree: SegmentTree, share: float) -> int:
    """The leaf at which the running sum passes this share of the total."""
    index, mass = 0, share * tree.sums[-1]
    for level in range(len(tree.levels) - 2, -1, -1):
        child, mass = _child_holding(tree.sums[tree.levels[level] + index * FAN :], mass)
        index = index * FAN + child
    return index * FAN + _child_holding(tree.leaves[index * FAN :], mass)[0]


@kernel_inline
def _first_equal(children: np.ndarray, value: float) -> int:
    child = 0
    while child < FAN - 1 and children[child] != value:
        child += 1
    return child


@kernel
def find_largest(tree: SegmentTree, found: np.ndarray, values: np.ndarray) -> None:
    """Fill `found` and `values` with the largest leaves, in order. There must be that many above zero."""
    for i in range(len(found)):
        index, peak = 0, tree.peaks[-1]
        for level in range(len(tree.levels) - 2, -1, -1):
            index = index * FAN + _first_equal(tree.peaks[tree.levels[level] + index * FAN :], peak)
        found[i], values[i] = index * FAN + _first_equal(tree.leaves[index * FAN :], peak), peak
        set_leaf(tree, found[i], as_float(0))
    for i in range(len(found)):
        set_leaf(tree, found[i], values[i])
