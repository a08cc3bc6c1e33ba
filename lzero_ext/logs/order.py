"""Puts a table's rows in the order in which they happened, and finds where one does not follow from the one before."""

import contextlib
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import key_of
from lzero_ext.logs.options import Choice, DoubtError, Options
from lzero_ext.logs.table import Table

_GAP = 1.5  # usual strides. A clock's jitter and a month's length stay below it
_COMPACT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their digits
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
# Columns that may be the step, the likeliest first.
_MAYBE_STEPS = (
    "t|(step|frame)_?(id|idx|index|no)?|steps|global_step",
    "time_?stamp|date_?time|time|date|ts",
    "index|unnamed_0",
)


class Order(NamedTuple):
    rows: np.ndarray  # [N] of the table, with each episode's together
    is_linked: np.ndarray  # [N − 1] whether the next row may belong to the same episode
    is_gap: np.ndarray  # [N − 1] whether rows seem to be missing before it
    doubt: str | None = None  # unless they surely are


class _Steps(NamedTuple):
    values: np.ndarray  # [N] numbers, or times in nanoseconds
    is_date: bool


def order_of(table: Table, options: Options, is_step: np.ndarray, is_end: np.ndarray) -> Order:
    labels = table.labels()
    rows = np.argsort(labels, kind="stable")
    is_linked = np.diff(labels[rows]) == 0
    if not table.roles["step"]:
        goes_on = is_linked & is_step[rows[:-1]] & ~is_end[rows[:-1]]
        if "step" not in options.columns:
            _require_no_other_order(table, options, rows, goes_on, is_linked & is_step[rows[:-1]])
        # Parallel episodes take turns all the time. One that comes back after a while may be another of that name.
        is_gap = goes_on & (np.diff(rows) > 1) & (not table.roles["source"])
        takes_turns = 2 * is_gap.sum() > goes_on.sum()
        return Order(rows, is_linked, is_gap & ~takes_turns, "its episode comes back after others")

    name = table.roles["step"][0]
    steps, is_date = _read_steps(table, name, options)
    strides = np.diff(steps[rows])
    if (is_linked & (strides <= 0)).any():
        by_step = np.lexsort((steps, labels))
        if not (is_twice := is_linked & (np.diff(steps[by_step]) == 0)).any():
            falls = is_linked & (strides < 0)
            wraps = not is_date and (strides[falls] == -np.ptp(steps)).all() and 1 < falls.sum() < is_linked.sum() / 3
            if wraps:
                raise DoubtError(
                    f"{table.place(rows[falls.argmax() + 1], [name])}: within episodes, the step goes from its highest "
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
                raise DoubtError(
                    f"{table.place(second, [name])}: its episode has this step twice, here and in row "
                    f"{table.frame.index[first]}. Remove a repeated row.",
                    Choice("episode", ["NAME", "..."], "if they are of different episodes"),
                    Choice("step", None, "if the rows are right as they stand"),
                )
            is_linked &= strides > 0
    within = strides[is_linked & ~is_end[rows[:-1]]]
    is_count = not is_date and steps.min() in (0, 1) and (within == 1).any() and (within >= 1).all()
    is_gap = is_linked & (strides > _GAP * (1 if is_count else _usual(within)))
    # A count that skips the same number again and again may be one of days, without the weekends.
    skips = strides[is_gap & ~is_end[rows[:-1]]]
    is_sure = is_count and (len(skips) < 2 or _usual(skips) == 2 or np.mean(skips == _usual(skips)) <= 0.5)
    return Order(rows, is_linked, is_gap, None if is_sure else f"{name} jumps")


def _usual(strides: np.ndarray) -> float:
    return np.quantile(strides, 0.5, method="lower") if len(strides) else np.inf


def _require_no_other_order(
    table: Table, options: Options, rows: np.ndarray, goes_on: np.ndarray, follows_step: np.ndarray
) -> None:
    """A column that looks like the step is left out only if it agrees with the order of the rows."""
    names = [x for pattern in _MAYBE_STEPS for x in table.left_out if re.fullmatch(pattern, key_of(x))]
    if options.date_format and not names:
        raise DoubtError(
            f"{table.title} has no column for the step, which a date format is for.", Choice("step", "NAME")
        )
    for name in names:
        try:
            steps = _read_steps(table, name, options).values[rows]
        except DoubtError as error:
            raise DoubtError(*error.args, Choice("step", None, "to take the rows as they stand")) from None
        except ConfigError:
            continue
        strides = np.diff(steps)
        usual = _usual(strides[goes_on])
        is_regular = usual > 0 and 2 * (strides[goes_on] == usual).sum() > goes_on.sum()
        is_odd = is_regular & (strides == 0) & (goes_on | (follows_step & (steps[1:] > steps.min())))
        if not table.roles["next_observation"]:  # which shows for itself what follows what
            is_odd |= goes_on & ((strides < 0) | (is_regular & (strides > _GAP * usual)))
        if is_odd.any():
            raise DoubtError(
                f"{table.place(rows[is_odd.argmax() + 1], [name])}: by this column, the row does not follow the one "
                "before it.",
                Choice("step", name, "to go by the column"),
                Choice("step", None, "to take the rows as they stand"),
            )
        return


def _read_steps(table: Table, name: str, options: Options) -> _Steps:
    cells, steps = table.cells(name), None
    if (is_blank := cells.isna() | (cells.dtype.kind in "OU" and cells == "NaT")).any():
        raise ConfigError(f"{table.place(is_blank.to_numpy().argmax(), [name])}: the step is blank.")
    if re.match(r"\d+ days? ", str(cells.iloc[0])) and not (spans := pd.to_timedelta(cells, errors="coerce")).hasnans:
        cells = spans
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind in "mM":
        return _Steps(_nanoseconds(cells), cells.dtype.kind == "M")
    if options.date_format:
        return _read_times(table, name, cells, [options.date_format])
    if cells.dtype.kind in "iu":
        steps = cells.to_numpy(np.int64)  # floats would round a clock's nanoseconds
    elif cells.dtype.kind == "f" or re.fullmatch(r"[-+]?[\d ]*[.,]?\d+([eE][-+]?\d+)?", str(cells.iloc[0]).strip()):
        steps = table.column(name)[:, 0]
        if not np.isfinite(steps).all():
            raise ConfigError(
                f"{table.place(int(np.isfinite(steps).argmin()), [name])}: the step is blank or infinite."
            )
    if steps is None:
        return _read_times(table, name, cells, _formats_for(str(cells.iloc[0]).strip()))
    digits = f"{steps.min():.0f}"
    if len(digits) in _COMPACT_DATES and digits[:2] in ("19", "20") and not (steps % 1).any():
        with contextlib.suppress(ConfigError):
            return _read_times(table, name, pd.Series(steps.astype(np.int64)), [_COMPACT_DATES[len(digits)]])
    return _Steps(steps, False)


def _formats_for(text: str) -> list[str]:
    if re.match(r"\d{4}-\d", text):
        return ["ISO8601"]
    if match := re.match(r"\d\d?([./-])\d\d?\1(\d{4}|\d\d)\b", text):  # only with points is the day always first
        sign, year = match[1], "%Y" if len(match[2]) == 4 else "%y"
        dates = [sign.join([*order, year]) for order in [("%d", "%m"), ("%m", "%d")][: 1 if sign == "." else 2]]
        return [date + clock for date in dates for clock in ([f" {x}" for x in _CLOCKS] if ":" in text else [""])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of which comes first, the day or the month
        return [guessed] if (guessed := guess_datetime_format(text)) else list(_CLOCKS)


def _read_times(table: Table, name: str, cells: pd.Series, formats: list[str]) -> _Steps:
    """By the one of these formats that fits every cell."""
    text, readings = cells.astype(str).str.strip(), {}
    try:
        for form in formats:
            if not pd.isna(pd.to_datetime(text.iloc[0], format=form, errors="coerce")):
                readings[form] = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ConfigError(f"The date format {formats[0]!r} cannot be used: {error}.") from None
    whole = {form: _nanoseconds(times) for form, times in readings.items() if not times.hasnans}
    if not whole:
        row = max((times.isna().to_numpy().argmax() for times in readings.values()), default=0)
        fault = f"{table.place(row, [name])}: {text.iloc[row]!r:.60} is neither a number nor a time"
        if readings or name not in table.roles["step"]:
            raise ConfigError(f"{fault} like those above it.")
        raise DoubtError(f"{fault} in a known form.", Choice("date_format", "%d/%m/%Y %H:%M", "or the like"))
    (form, times), *others = whole.items()
    if any((other - other[0] != times - times[0]).any() for _, other in others):
        raise DoubtError(
            f"{table.place(0, [name])}: in {text.iloc[0]}, either the day or the month could come first.",
            *(Choice("date_format", form) for form in whole),
        )
    return _Steps(times, form not in _CLOCKS)


def _nanoseconds(times: pd.Series) -> np.ndarray:
    """Since the first."""
    return (times - times.iloc[0]).to_numpy("m8[ns]").view(np.int64)
