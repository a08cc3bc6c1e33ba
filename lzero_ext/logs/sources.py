"""Notices rows of several machines that take turns in one table, under a column that has no role."""

import re

import numpy as np
import pandas as pd

from lzero_ext.logs.columns import key_of
from lzero_ext.logs.options import Choice, DoubtError, Options
from lzero_ext.logs.table import Table
from lzero_ext.logs.times import is_named_like_step, possible_steps

_TELLING_ROWS, _LEAST_ROUNDS, _MOST_ENTRIES = 5000, 4, 64
_CALENDAR = "(^|_)(second|minute|hour|(week)?day|dayofweek|dow|week|month|quarter|season)s?(_|$)"  # these go round too


def require_one_source(table: Table, options: Options, rows: np.ndarray, goes_on: np.ndarray) -> None:
    """`goes_on` [N − 1]: whether the next of `rows` would be taken for what a step led to."""
    if "source" in options.columns or table.roles["next_observation"] or not goes_on.any():
        return
    rows, goes_on = rows[:_TELLING_ROWS], goes_on[: _TELLING_ROWS - 1]
    times = {name for names in possible_steps(table) for name in names}
    for name in table.left_out:
        if name in times or is_named_like_step(name) or re.search(_CALENDAR, key_of(name)):
            continue
        cells = table.frame[table.names.index(name)].iloc[rows]
        if cells.hasnans or cells.dtype.kind == "b" or (cells.dtype.kind == "f" and (cells % 1).any()):
            continue
        if _takes_turns(
            pd.factorize(cells.astype(str))[0], table.numbers("observation")[rows, :_MOST_ENTRIES], goes_on
        ):
            raise DoubtError(
                f"{table.title}: the values of the column {name} take turns, as if the rows were of several machines.",
                Choice(
                    "source", [*table.roles["source"], name] if table.roles["source"] else name, "to keep them apart"
                ),
                Choice("source", table.roles["source"] or None, "if each row follows from the one before it"),
            )


def _takes_turns(codes: np.ndarray, seen: np.ndarray, goes_on: np.ndarray) -> bool:
    """Labels that go round do, unless the observations speak against it. Others do only if those speak for it."""
    count, changes, places = codes.max() + 1, np.diff(codes) != 0, np.arange(len(codes))
    in_episode = places - np.maximum.accumulate(places * np.append(True, ~goes_on))
    if count * _LEAST_ROUNDS > len(codes) or 5 * changes[goes_on].sum() <= goes_on.sum() or (codes == in_episode).all():
        return False

    def jumps(order: np.ndarray) -> np.ndarray:
        """[n] how far each entry moves from row to row."""
        return np.abs(np.diff(seen[order], axis=0)).mean(0) + 1e-12

    apart, shuffled = (jumps(np.lexsort((x, codes))) for x in (places, np.random.default_rng(0).permutation(places)))
    ratios = apart / jumps(places)
    if np.mean((codes[count:] == codes[:-count]) & changes[count - 1 :]) > 0.6:
        return ratios.min() < 0.8 or ratios.max() < 1.3
    return ((ratios < 0.5) & (apart < 0.5 * shuffled)).any() and np.median(ratios) < 1
