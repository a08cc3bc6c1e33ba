"""What became of every row and column of the logs, and which of their values stand out."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from lzero_ext.errors import ConfigError
from lzero_ext.logs.options import Choice, DoubtError

_OUTLIER_FACTOR, _SAMPLED_ROWS, _MOST_NOTES = 100, 1000, 12
_REWARD_FACTOR, _PENALTY_FACTOR, _RECURRING = 200, 2000, 5
_LARGEST_REWARD = 1e30  # returns must fit in float32 too


@dataclasses.dataclass(frozen=True)
class TableAccount:
    title: str
    columns: dict[str, list[str]]  # for each role that has any, in the order in which they are used
    left_out: list[str]  # the other columns
    rows: int
    steps: int
    other_rows: dict[str, int]  # those that are no step, by what they are


@dataclasses.dataclass(frozen=True)
class LogAccount:
    steps: int
    episodes: int
    terminations: int
    truncations: int
    tables: list[TableAccount]
    notes: list[str]  # on gaps, outliers and repeats

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        before = None
        for table in self.tables:
            rows = "".join(f", {count:,} {what}" for what, count in table.other_rows.items())
            yield f"{table.title} has {table.rows:,} rows: {table.steps:,} steps{rows}."
            if (columns := table.columns | {"left out": table.left_out or ["none"]}) != before:
                yield from (f"  {role + ':':18}{', '.join(names)}" for role, names in columns.items())
            before = columns
        yield from self.notes
        ends = f"{self.terminations:,} terminations and {self.truncations:,} truncations"
        yield f"The logs hold {self.steps:,} steps in {self.episodes:,} episodes, with {ends}."


def require_likely_rewards(rewards: np.ndarray, is_last: np.ndarray, locate: Callable[[int], str], meant: bool) -> None:
    """A few rewards far beyond all others set the scale, and the rest then count for nothing.

    A true penalty or prize tends to recur, and to end its episode. It may be larger for either, and any size for both.
    """
    sizes = np.abs(rewards)
    if sizes[row := int(sizes.argmax())] >= _LARGEST_REWARD:
        raise ConfigError(
            f"{locate(row)}: the reward {rewards[row]:g} is too large. Mend it, or scale all rewards down."
        )
    paid = sizes[sizes > 0]
    if meant or len(paid) < 2:
        return
    paid.partition(rank := int(0.9 * (len(paid) - 1)))
    top = np.sort(paid[rank:])
    for index in np.flatnonzero(top[1:] > _REWARD_FACTOR * top[:-1]):
        is_far = sizes > top[index]
        signs = int(is_far.sum() >= _RECURRING) + int(is_last[is_far].all() and is_last.mean() < 0.5)
        if signs == 0 or (signs == 1 and top[index + 1] > _PENALTY_FACTOR * top[index]):
            others = f", as are {is_far.sum() - 1:,} more" * int(is_far.sum() > 1)
            raise DoubtError(
                f"{locate(row)}: the reward {rewards[row]:g} is far beyond the rest{others}. Those reach only "
                f"±{top[index]:.3g}, and would count for nothing beside it. Mend it if it is a fault.",
                Choice("outliers", "keep", "if it is meant"),
            )


def outliers_in(values: np.ndarray, locate: Callable[[int, int], str]) -> list[str]:
    """A note on the farthest cell in each column of [N, n], if it is a hundred times as far out as most are."""
    sample = values[np.random.default_rng(0).integers(len(values), size=_SAMPLED_ROWS)]
    low, middle, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0, method="nearest")
    notes = []
    for entry in np.flatnonzero(high > low):
        distances = np.abs(values[:, entry] - middle[entry])
        if count := np.count_nonzero(distances > _OUTLIER_FACTOR * (high[entry] - low[entry])):
            row, others = int(distances.argmax()), f", as are {count - 1:,} more" * (count > 1)
            notes.append(
                f"{locate(row, entry)}: {values[row, entry]:g} is an outlier{others}. Most are from {low[entry]:.3g} "
                f"to {high[entry]:.3g}. It is kept, so mend it if it is a fault."
            )
    return notes[:_MOST_NOTES]
