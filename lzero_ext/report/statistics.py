"""What several seeds' scores say together, as Agarwal et al. recommend (arXiv 2108.13264)."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy

_RESAMPLES = 10_000


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%, by percentile bootstrap over the seeds; None for a single seed

    def __str__(self) -> str:
        return f"{self.value:.5g}" + (" (95%: {:.5g} to {:.5g})".format(*self.interval) if self.interval else "")


def mean(scores: Sequence[float]) -> Estimate:
    return _estimate(scores, np.mean)


def interquartile_mean(scores: Sequence[float]) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down: below four seeds it drops none."""
    return _estimate(scores, partial(scipy.stats.trim_mean, proportiontocut=0.25))


def _estimate(scores: Sequence[float], statistic: Callable[..., np.ndarray]) -> Estimate:
    values = np.sort(np.asarray(scores, np.float64))
    if len(values) == 1 or np.isnan(values).any():
        return Estimate(float(values.mean()), None)
    result = scipy.stats.bootstrap([values], statistic, n_resamples=_RESAMPLES, method="percentile", rng=0)
    low, high = map(float, result.confidence_interval)
    return Estimate(float(statistic(values)), (low, high))
