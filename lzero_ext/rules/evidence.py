"""Which steps count when a tree is grown. A step that a stuck agent takes a hundred times shows only one thing."""

from typing import NamedTuple

import numpy as np

from lzero_ext.rules.trees import Steps

_LEAST_THRIFT = 0.3
_COUNTED_TRIES = [8**power - 1 for power in range(7)]  # a step that is mispredicted again and again must win in the end


class Evidence(NamedTuple):
    counts: np.ndarray  # [N] for each step. All tries count of a step that has had different results
    thrift: float  # multiplies the cost of every test: where few steps are new, a tree may as well learn them by heart


def weigh(steps: Steps, observed: int) -> Evidence:
    """`observed` is the layout's."""
    weights = np.random.default_rng(0).random(observed + 2)
    causes = np.einsum("ij,j->i", steps.before[:, :observed], weights[:-2]) + np.pi * steps.actions
    results = np.einsum("ij,j->i", steps.after[:, : observed + 2], weights)
    order = np.argsort(causes, kind="stable")
    _, firsts, sizes = np.unique(causes[order], return_index=True, return_counts=True)
    differ = np.maximum.reduceat(results[order], firsts) != np.minimum.reduceat(results[order], firsts)
    counts = np.empty(len(order), np.bool_)
    counts[order] = np.isin(np.arange(len(order)) - firsts.repeat(sizes), _COUNTED_TRIES) | differ.repeat(sizes)
    return Evidence(counts, float(np.clip(3 * (sizes == 1).sum() / len(order), _LEAST_THRIFT, 1)))
