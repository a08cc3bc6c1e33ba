"""Puts a table's rows in the order in which they happened, and finds where one does not follow from the one before."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import key_of
from lzero_ext.logs.options import Choice, DoubtError
from lzero_ext.logs.table import Table
from lzero_ext.logs.times import Times, is_named_like_step, possible_steps, read_times

_GAP = 1.5  # usual strides. A clock's jitter and a month's length stay below it
_SECOND, _DAY = 10**9, 86_400 * 10**9
_SAMPLED_ROWS, _LEAST_ROUNDS, _MOST_ENTRIES = 5000, 4, 64
_CALENDAR = "(^|_)(second|minute|hour|(week)?day|dayofweek|dow|week|month|quarter|season)s?(_|$)"  # these go round too
GAP_CHOICES = (
    Choice("gaps", "cut", "if steps are missing there"),
    Choice("gaps", "join", "if none is, as over a weekend"),
)
SOURCE_CHOICE = Choice("source", "NAME", "if the rows are of several machines")


class Order(NamedTuple):
    rows: np.ndarray  # [N] of the table, with each episode's together
    is_linked: np.ndarray  # [N − 1] whether the next row may belong to the same episode
    is_gap: np.ndarray  # [N − 1] whether rows seem to be missing before it
    doubt: str | None  # why they seem to be, or None if they surely are


class _Verdict(NamedTuple):
    """On the times in the order of the rows."""

    is_unordered: np.ndarray  # [N − 1] where they fall or repeat
    is_gap: np.ndarray  # [N − 1]
    is_rising: bool  # mostly
    is_even: bool


def order_of(table: Table, is_step: np.ndarray, is_end: np.ndarray) -> Order:
    labels = table.labels()
    rows = np.argsort(labels, kind="stable")
    is_linked, is_open = np.diff(labels[rows]) == 0, is_step & ~is_end
    if not table.roles["step"]:
        goes_on = is_linked & is_open[rows[:-1]]
        _require_one_source(table, rows, goes_on)
        is_timed = _require_no_other_order(table, rows, goes_on, is_linked & is_step[rows[:-1]])
        if not table.roles["step"]:
            return Order(rows, is_linked, *_gaps_without_step(table, rows, goes_on, is_timed))

    names = table.roles["step"]
    steps, kind = read_times(table, names, table.options.date_format)
    is_date = kind == "date"
    strides = np.diff(steps[rows])
    if (is_linked & (strides <= 0)).any():
        by_step = np.lexsort((steps, labels))
        if not (is_twice := is_linked & (np.diff(steps[by_step]) == 0)).any():
            falls = is_linked & (strides < 0)
            wraps = not is_date and (strides[falls] == -np.ptp(steps)).all() and 1 < falls.sum() < is_linked.sum() / 3
            if wraps:
                raise DoubtError(
                    f"{table.place(rows[falls.argmax() + 1], names)}: within episodes, the step goes from its highest "
                    "back to its lowest, as an hour does at midnight.",
                    Choice("step", None, "if the rows are right as they stand"),
                )
            rows, strides = by_step, np.diff(steps[by_step])
        else:
            # Without episode labels, the count may start again with each episode.
            before, after, start = rows[:-1], rows[1:], steps.min()
            has_ended = is_end[before] | ~is_step[before]
            restarts = (steps[after] == start) & np.where(has_ended, not is_date, (start in (0, 1)) & (strides < 0))
            restarts |= ~is_step[before] & is_step[after] & (strides == 0)  # an end and a start at the same time
            if table.roles["episode"] or (is_linked & (strides <= 0) & ~restarts).any():
                is_repeat = is_linked & (strides == 0) & ~restarts
                at = None if table.roles["episode"] or not is_repeat.any() else is_repeat.argmax()
                first, second = by_step[is_twice.argmax() :][:2] if at is None else rows[at:][:2]
                _require_one_source(table, by_step, is_linked & is_open[by_step[:-1]])
                raise _repeated_step(table, first, second, is_date)
            is_linked &= strides > 0
    _require_one_source(table, rows, is_linked & is_open[rows[:-1]])
    within = strides[is_linked & ~is_end[rows[:-1]]]
    is_count = not is_date and steps.min() in (0, 1) and (within == 1).any() and (within >= 1).all()
    is_gap = is_linked & (strides > _GAP * (1 if is_count else _median(within)))
    # A count that skips the same number again and again may be one of days, without the weekends.
    skips = strides[is_gap & ~is_end[rows[:-1]]]
    is_sure = is_count and (len(skips) < 2 or _median(skips) == 2 or np.mean(skips == _median(skips)) <= 0.5)
    return Order(rows, is_linked, is_gap, None if is_sure else f"{' and '.join(names)} jumps")


def _gaps_without_step(table: Table, rows: np.ndarray, goes_on: np.ndarray, is_timed: bool) -> tuple[np.ndarray, str]:
    # Parallel episodes take turns all the time. One that comes back after a while may be another of that name.
    is_gap = goes_on & (np.diff(rows) > 1) & (not table.roles["source"])
    is_gap &= 2 * is_gap.sum() <= goes_on.sum()
    doubt = "its episode comes back after others" if is_gap.any() else "an empty row within its episode precedes it"
    if len(table.empty_rows) and not is_timed:
        is_empty = goes_on & (np.diff(np.searchsorted(table.empty_rows, table.frame.index[rows])) > 0)
        is_gap |= is_empty & (is_empty.sum() < max(goes_on.sum(), 2))  # unless it is double-spaced
    return is_gap, doubt


def _median(strides: np.ndarray) -> float:
    return np.quantile(strides, 0.5, method="lower") if len(strides) else np.inf


def _repeated_step(table: Table, first: int, second: int, is_date: bool) -> DoubtError:
    place = table.place(second, table.roles["step"])
    doubt = f"{place}: its episode has this step twice, here and in row {table.row_number(first)}."
    if np.array_equal(*table.numbers("observation")[[first, second]]):
        doubt += " Remove a repeated row."
    elif is_date:
        doubt += " If the clocks were put back then, give the times in UTC or with their offsets."
    return DoubtError(
        doubt,
        SOURCE_CHOICE,
        Choice("episode", ["NAME", "..."], "if they are of different episodes"),
        Choice("step", None, "if the rows are right as they stand"),
    )


def _require_no_other_order(table: Table, rows: np.ndarray, goes_on: np.ndarray, follows_step: np.ndarray) -> bool:
    """What looks like the step is left out only if it agrees with the order of the rows. With `gaps`, it may jump.

    Returns whether a time shows that no row is missing.
    """
    if "step" in table.options.columns:
        return False
    if not (candidates := possible_steps(table)) and table.options.date_format:
        raise DoubtError(
            f"{table.title} has no column for the step, which a date format is for.", Choice("step", "NAME")
        )
    for names in candidates:
        is_filled = np.all([table.cells(name).notna() for name in names], 0)[rows]
        pairs = [x & is_filled[:-1] & is_filled[1:] for x in (goes_on, follows_step)]
        if not (found := [_verdict(table, names, times, rows, *pairs) for times in _readings(table, names)]):
            continue
        is_unordered, is_gap, is_rising, is_even = min(found, key=lambda x: (x.is_unordered.sum(), x.is_gap.sum()))
        if is_gap.any() and not is_unordered.any() and table.options.gaps:
            table.roles["step"] = names
        elif (is_odd := is_unordered | is_gap).any():
            raise DoubtError(
                f"{table.place(rows[is_odd.argmax() + 1], names)}: by this, the row does not follow the one before it.",
                Choice("step", names if len(names) > 1 else names[0], "to sort the rows by it"),
                *([SOURCE_CHOICE] if is_unordered.any() else GAP_CHOICES),
                Choice("step", None, "to take the rows as they stand"),
            )
        if is_rising:
            return is_even and bool(is_filled.all())
    return False


def _readings(table: Table, names: list[str]) -> Iterator[Times]:
    """None if the columns hold no times, and two if either the day or the month could come first."""
    try:
        yield read_times(table, names, table.options.date_format, fill=True)
    except DoubtError as doubt:
        yield from (read_times(table, names, choice.value, fill=True) for choice in doubt.args[1:])
    except ConfigError:
        return


def _verdict(
    table: Table, names: list[str], times: Times, rows: np.ndarray, goes_on: np.ndarray, follows_step: np.ndarray
) -> _Verdict:
    steps = times.values[rows]
    strides = np.diff(steps)
    if times.kind == "clock":  # it goes on past midnight
        strides = np.where(strides < -_DAY // 2, strides + _DAY, strides)
    is_regular, ways = _is_even(strides[goes_on], times.kind), np.sign(strides[goes_on])
    is_repeat = is_regular & (strides == 0) & (goes_on | (follows_step & (steps[1:] > steps.min())))
    is_rising = bool(2 * ways.sum() > len(ways))
    # A date that goes to and fro, as a due date does, says nothing of the order. Shuffled times are even once sorted.
    is_clock = is_named_like_step(names[0]) or 2 * abs(ways.sum()) > np.count_nonzero(ways)
    if table.roles["next_observation"] or not (is_clock or _is_even(np.diff(np.sort(steps)), times.kind)):
        goes_on = np.zeros_like(goes_on)  # a next observation shows for itself what follows what
    is_gap = goes_on & is_regular & (strides > _GAP * _median(strides[goes_on]))
    return _Verdict(is_repeat | (goes_on & (strides < 0)), is_gap, is_rising, is_regular)


def _is_even(strides: np.ndarray, kind: str) -> bool:
    usual = _median(strides)
    jitter = 0.1 if kind != "number" and usual >= _SECOND else 1e-6
    return bool(usual > 0 and 2 * (np.abs(strides - usual) <= jitter * usual).sum() > len(strides))


def _require_one_source(table: Table, rows: np.ndarray, goes_on: np.ndarray) -> None:
    """Notices machines that take turns, under a column that has no role.

    `goes_on` [N − 1]: whether the next of `rows` would be taken for what a step led to.
    """
    if "source" in table.options.columns or table.roles["next_observation"] or not goes_on.any():
        return
    rows, goes_on = rows[:_SAMPLED_ROWS], goes_on[: _SAMPLED_ROWS - 1]
    times = {name for names in possible_steps(table) for name in names}
    seen, sources = table.numbers("observation")[rows, :_MOST_ENTRIES], table.roles["source"]
    for name, column in table.left_out():
        if name in times or is_named_like_step(name) or re.search(_CALENDAR, key_of(name)):
            continue
        cells = column.iloc[rows]
        if cells.hasnans or cells.dtype.kind == "b" or (cells.dtype.kind == "f" and (cells % 1).any()):
            continue
        if _takes_turns(pd.factorize(cells.astype(str))[0], seen, goes_on):
            raise DoubtError(
                f"{table.title}: the values of the column {name} take turns, as if the rows were of several machines.",
                Choice("source", [*sources, name] if sources else name, "to keep them apart"),
                Choice("source", sources or None, "if each row follows from the one before it"),
            )


def _takes_turns(codes: np.ndarray, seen: np.ndarray, goes_on: np.ndarray) -> bool:
    """Whether the labels are of machines. Labels in a fixed cycle are, unless the observations are smoother as they
    stand. Others are only if the observations are much smoother within each label.
    """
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
