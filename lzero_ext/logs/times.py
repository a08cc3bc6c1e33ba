"""Reads the columns that say when a row happened: counts, dates and times. It also finds them among the others."""

import contextlib
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import key_of
from lzero_ext.logs.options import Choice, DoubtError
from lzero_ext.logs.table import Table

_COMPACT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their digits
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_CLOCK = r"\d\d?:\d\d[\d:.]*( [AP]M)?"
# A date in figures or with the month's name, a time of day, a date without separators, or Unix time.
_TIME = (
    r"(?i).{0,20}(\d([-/.])\d\d?\2\d|\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\W+\d|\d:\d\d).{0,30}"
    r"|\d{4}-\d\d|(19|20)\d{6}(\d\d){0,3}|1\d{9}(\d{3}){0,3}(\.\d+)?"
)
_COUNT_NAMES = "t|(step|frame)_?(id|idx|index|no)?|steps|global_step"
_TIME_NAMES, _INDEX_NAMES = "time_?stamp|date_?time|time(_(m?s|sec|seconds|min|h))?|date|ts", "index|unnamed_0"


class Times(NamedTuple):
    values: np.ndarray  # [N] numbers, or times in nanoseconds
    kind: str  # "number", "date", "clock" (a time of day) or "span"


def is_named_like_step(name: str) -> bool:
    return bool(re.fullmatch(f"{_COUNT_NAMES}|{_TIME_NAMES}|{_INDEX_NAMES}", key_of(name)))


def possible_steps(table: Table) -> list[list[str]]:
    """The columns without a role that may be the step, the likeliest first. A date and a time of day make one."""
    heads = {
        name: [str(cell).strip() for cell in cells.iloc[:50].dropna()] or [""]
        for name, cells in table.left_out()
        if table.names.count(name) == 1
    }
    counts, named, indices = (
        [name for name in heads if re.fullmatch(pattern, key_of(name))]
        for pattern in (_COUNT_NAMES, _TIME_NAMES, _INDEX_NAMES)
    )
    times = [name for name, head in heads.items() if re.fullmatch(_TIME, head[0])]
    days = [name for name in times if not any(":" in cell.removesuffix("00:00:00") for cell in heads[name])]
    clocks = [name for name in times if re.fullmatch(_CLOCK, heads[name][0]) and name not in days]
    clocks += [name for name in table.names if key_of(name) == "hour" and table.cells(name).dtype.kind == "i"]
    pairs = [[days[0], clocks[0]]] if days and clocks else []
    return [[name] for name in counts] + pairs + [[name] for name in dict.fromkeys(named + times + indices)]


def read_times(table: Table, names: list[str], date_format: str | None, fill: bool = False) -> Times:
    """Of several columns, the coarsest comes first. With `fill`, a blank is read as the cell above it."""
    columns = [table.cells(name) for name in names]
    columns = [cells.ffill().bfill() if fill and cells.hasnans else cells for cells in columns]
    if len(names) > 1 and re.search("%[HI]", date_format or ""):
        columns = [columns[0].astype(str).str.cat([cells.astype(str) for cells in columns[1:]], " ")]
    first, *others = (
        _read_column(table, name, cells, date_format if name == names[0] else None)
        for name, cells in zip(names, columns, strict=False)
    )
    if not others:
        return first
    if {first.kind, others[0].kind} in ({"date", "clock"}, {"date", "span"}) and len(others) == 1:
        return Times(first.values + others[0].values, "date")
    total = np.zeros(len(table))
    for values, _ in (first, *others):  # as the digits of one number
        distinct = np.unique(values)
        digits = (values - distinct[0]) / (np.diff(distinct).min() if len(distinct) > 1 else 1)
        total = total * (digits.max() + 1) + digits
    return Times(total, "span")


def _read_column(table: Table, name: str, cells: pd.Series, date_format: str | None) -> Times:
    if (is_blank := cells.isna() | (cells.dtype.kind in "OU" and cells == "NaT")).any():
        raise ConfigError(f"{table.place(is_blank.to_numpy().argmax(), [name])}: the step is blank.")
    if re.match(r"\d+ days? ", str(cells.iloc[0])) and not (spans := pd.to_timedelta(cells, errors="coerce")).hasnans:
        cells = spans
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind in "mM":
        return Times(_nanoseconds(cells), "date" if cells.dtype.kind == "M" else "span")
    if date_format:
        return _read_text(table, name, cells, [date_format])
    if cells.dtype.kind in "iu":
        steps = cells.to_numpy(np.int64)  # floats would round a clock's nanoseconds
    elif cells.dtype.kind == "f" or re.fullmatch(r"[-+]?[\d ]*[.,]?\d+([eE][-+]?\d+)?", str(cells.iloc[0]).strip()):
        steps = cells.to_numpy(np.float64) if cells.dtype.kind == "f" else table.column(name)[:, 0]
        if not (is_finite := np.isfinite(steps)).all():
            raise ConfigError(f"{table.place(int(is_finite.argmin()), [name])}: the step is blank or infinite.")
    else:
        return _read_text(table, name, cells, _formats_for(str(cells.iloc[0]).strip()))
    digits = f"{steps.min():.0f}"
    if len(digits) in _COMPACT_DATES and digits[:2] in ("19", "20") and not (steps % 1).any():
        with contextlib.suppress(ConfigError):
            return _read_text(table, name, pd.Series(steps.astype(np.int64)), [_COMPACT_DATES[len(digits)]])
    return Times(steps, "number")


def _formats_for(text: str) -> list[str]:
    if re.match(r"\d{4}-\d", text):
        return ["ISO8601"]
    if re.fullmatch(_CLOCK, text):
        return list(_CLOCKS)
    if match := re.match(r"\d\d?([./ -])(\d\d?|[A-Za-z]{3})\1(\d{4}|\d\d)\b", text):
        sign, month, year = match[1], "%m" if match[2].isdigit() else "%b", "%Y" if len(match[3]) == 4 else "%y"
        is_day_first = sign == "." or month == "%b"
        dates = [sign.join([*order, year]) for order in [("%d", month), (month, "%d")][: 1 if is_day_first else 2]]
        return [date + clock for date in dates for clock in ([f" {x}" for x in _CLOCKS] if ":" in text else [""])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of which comes first, the day or the month
        return [guessed] if (guessed := guess_datetime_format(text)) else []


def _read_text(table: Table, name: str, cells: pd.Series, formats: list[str]) -> Times:
    """By the one of these formats that fits every cell."""
    text, readings = cells.astype(str).str.strip(), {}
    try:
        for form in formats:
            if not pd.isna(pd.to_datetime(text.iloc[0], format=form, errors="coerce")):
                readings[form] = _parsed(text, form)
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
    if any((other != times).any() for _, other in others):
        raise DoubtError(
            f"{table.place(0, [name])}: in {text.iloc[0]}, either the day or the month could come first.",
            *(Choice("date_format", form) for form in whole),
        )
    return Times(times, "clock" if form in _CLOCKS else "date")


def _parsed(text: pd.Series, form: str) -> pd.Series:
    """pandas is slow at all forms but ISO's, so each distinct day and each time of day is parsed once."""
    if form == "ISO8601":
        return pd.to_datetime(text, format=form, errors="coerce", utc=True)
    day, _, clock = form.partition(" ")
    if clock in _CLOCKS and (pc.count_substring(cells := pa.array(text), " ").to_numpy() > 0).all():
        days, clocks = (pc.list_element(pc.split_pattern(cells, " ", max_splits=1), x).to_pandas() for x in (0, 1))
        return _parsed(days, day) + (_parsed(clocks.str.lstrip(), clock) - pd.Timestamp("1900", tz="UTC"))
    codes, distinct = pd.factorize(text)
    return pd.Series(pd.to_datetime(distinct, format=form, errors="coerce", utc=True)[codes])


def _nanoseconds(times: pd.Series) -> np.ndarray:
    """Since the first."""
    return (times - times.iloc[0]).to_numpy("m8[ns]").view(np.int64)
