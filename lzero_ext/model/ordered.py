"""Lets neighbouring choices share what is learnt, as they should if they are quantities.

Among many choices, each is tried too seldom for its own worth to stand out from noise. A trend over all of them does.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from lzero_ext.model.actions import Listed, trends

LEAST_ORDERED, MOST_ORDERED = 10, 512  # the choices in a part, and in all, where a trend is looked for
_DEGREE, _MOST_TRENDS = 3, 64
_OWN_GAIN, _TREND_GAIN = 0.2, 0.3


def ordered_basis(actions: Listed, parts: Sequence[int]) -> np.ndarray:
    """[F + n, F] from a head's outputs to advantages: one for each choice, so that any can differ, and n trends."""
    each = [trends(count, _DEGREE) for count in parts]
    shared = scipy.linalg.block_diag(*each) if actions.vector_size else _of_combinations(each)
    return np.vstack([_OWN_GAIN * np.eye(actions.size), _TREND_GAIN * shared.T]).astype(np.float32)


def _of_combinations(each: list[np.ndarray]) -> np.ndarray:
    """[A, n]: each part's trends, and then those of pairs of parts."""
    choices = np.indices([len(own) for own in each]).reshape(len(each), -1)
    singles = [own[chosen] for own, chosen in zip(each, choices, strict=True)]
    pairs = [(a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in itertools.combinations(singles, 2)]
    return np.column_stack([*singles, *pairs])[:, :_MOST_TRENDS]
