"""Reads CSV as people save it. pandas parses the rows, once the header, separator and decimal sign are known."""

import collections
import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd

from lzero_ext.errors import ConfigError
from lzero_ext.logs import columns
from lzero_ext.logs.numbers import BLANKS, decimal_of, decimal_shown, is_array
from lzero_ext.logs.options import Options, Room
from lzero_ext.logs.table import NUMERIC_ROLES, Table
from lzero_ext.logs.times import is_named_like_step

# Unicode, and what Windows saves in each region.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp932", "gb18030", "cp949", "cp950"]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1258)]
_SEPARATORS, _MOST_TITLE_LINES, _MOST_HEAD_CHARACTERS = ",;\t| ", 50, 2**18
_SAMPLED_CELLS, _CELLS_AT_ONCE, _MOST_FOOTER_BYTES = 2000, 2**21, 2000
# A number, a date or an array, but no unit like m3.
_FIGURES = r"[^A-Za-z]*\d[^A-Za-z]*|\W*\d.*\d.*|(array|tensor|np)[.(].*"


class _Layout(NamedTuple):
    names: list[str]
    separator: str
    row: int  # the header's, from 1
    last_line: int  # of the header
    body: bytes = b""  # the rows below it, as UTF-8
    width: int = 0  # their cells, which are more than the names if all end in a separator


def read_csv(title: str, content: bytes, options: Options, spaces: tuple[Any, Any], room: Room) -> Table:
    layout, skipped = _only_data(_find_layout(title, content, options))
    names, lines = layout.names, layout.body.count(b"\n") or layout.body.count(b"\r")
    try:
        roles = columns.assign(title, names, options.columns, *spaces)
    except ConfigError:
        if 2 * sum(bool(re.fullmatch(_FIGURES, name)) for name in names) > len(names):
            raise ConfigError(f"{title} seems to have no header. Add a first row that names the columns.") from None
        raise
    room._replace(rows=None).require(title, lines, len(names), len(content))
    numeric, labels, of_steps = (
        [names.index(name) for role in group for name in roles[role]]
        for group in (NUMERIC_ROLES, ("episode", "source"), ("action", "reward"))
    )
    try:
        if len(next(_records(layout), ())) > layout.width:  # pandas would cut the first row short
            _check_rows(title, layout, of_steps)
        # Without quotes, commas that separate the cells cannot be within them.
        may_differ = b'"' in layout.body if layout.separator == "," else b"," in layout.body or b"." in layout.body
        decimal = options.decimal if options.decimal or may_differ else "."
        if decimal is None:
            decimal, _ = decimal_shown(next(_chunks(layout, _SAMPLED_CELLS, dtype=object))[numeric])
        # If the first rows do not show the sign, the numbers stay text until all have been seen.
        types = dict.fromkeys(labels if decimal else labels + numeric, object)
        blanks = {index: [""] if index in labels else BLANKS for index in range(layout.width + 1)}
        parts, rows = [], 0
        for part in _chunks(layout, _CELLS_AT_ONCE, dtype=types, na_values=blanks, decimal=decimal or "."):
            parts.append(part)
            room.require(title, rows := rows + part[numeric[0]].count())
    except (pd.errors.ParserError, csv.Error) as error:
        if "out of memory" in str(error):
            raise MemoryError from None
        _check_rows(title, layout, of_steps)
        raise ConfigError(f"Cannot read the logs {title} as CSV: {str(error).strip()}. Is a quote left open?") from None
    frame = pd.concat(parts).set_axis(pd.RangeIndex(layout.row + 1, layout.row + 1 + sum(map(len, parts))))
    # pandas pads a short row, so the rows are looked at one by one if any may be of another length.
    separators, may_be_padded = len(frame) * (layout.width - 1), frame[len(names) - 1].hasnans
    has_more = frame.iloc[:, len(names) :].count().any()
    if has_more or lines > len(frame) or (may_be_padded and layout.body.count(layout.separator.encode()) != separators):
        _check_rows(title, layout, of_steps)
    frame = frame.iloc[:, : len(names)].set_axis(names, axis=1)
    decimal = decimal or decimal_of(title, frame.iloc[:, numeric], layout.separator)
    table = Table(title, frame, roles, options, decimal, skipped)
    only_separators = rb"[\r\n]%b[\W_]*[\r\n]" % re.escape(layout.separator.encode())
    if len(table.empty_rows) and not re.search(only_separators, layout.body):
        table.empty_rows = table.empty_rows[:0]  # blank lines, which never had cells
    return table


def _find_layout(title: str, content: bytes, options: Options) -> _Layout:
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = str(max(readings, key=lambda reading: _rank_as_table(reading, options), default="\0"))
    text = text.removesuffix("\x1a")  # DOS's end of a file
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(f"{title} is damaged, or is neither CSV nor Parquet: line {line} is not text.")
    if not text or text.isspace():
        raise ConfigError(f"{title} is empty.")
    lines = list(itertools.islice(io.StringIO(text[:_MOST_HEAD_CHARACTERS], newline=""), _MOST_TITLE_LINES))
    headers = [
        _header_at(lines, row, sign)
        for sign, (row, line) in itertools.product(_SEPARATORS, enumerate(lines, 1))
        if sign in line or '"' in line or row == 1
    ]
    header = max(headers, key=lambda header: _rank_as_header(header, options))
    names = header.names
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    names = [" ".join(name.split()) or f"Unnamed: {index}" for index, name in enumerate(names)]
    return header._replace(names=names, body=text[sum(map(len, lines[: header.last_line])) :].encode())


def _only_data(layout: _Layout) -> tuple[_Layout, collections.Counter[str]]:
    """Without a row of units and a footer, and with a name for R's row numbers. Also counts the skipped rows."""
    skipped = collections.Counter({"above the header": layout.row - 1})
    names, body, head = layout.names, layout.body, []
    footer = re.search(rb"(\n# [^\n]*)+\s*\Z", body[-_MOST_FOOTER_BYTES:])
    if footer and (layout.separator == " " or footer[0].count(layout.separator.encode()) < len(names) - 1):
        body, skipped["in the footer"] = body[: 1 - len(footer[0])], footer[0].count(b"\n#")
    with contextlib.suppress(csv.Error):  # `_check_rows` will name it
        head = list(itertools.islice(_records(layout._replace(body=body)), 6))
    has_figures = [any(re.fullmatch(_FIGURES, cell, re.DOTALL) for cell in cells) for cells in head[:2]]
    if has_figures == [False, True] and set(head[0]) - set(BLANKS) and not set(head[0]) & set(names):
        body, head, skipped["with units"] = re.split(rb"\r\n?|\n", body, maxsplit=1)[1], head[1:], 1
    head = [cells for cells in head if any(cells)]
    if {len(cells) for cells in head} == {len(names) + 1} and any(cells[-1] for cells in head):
        numbers = [int(cells[0]) for cells in head if cells[0].isdecimal()]
        counts_rows = len(numbers) == len(head) > 1 and all(a < b for a, b in itertools.pairwise(numbers))
        if counts_rows and (body.startswith(b'"') or (layout.separator == " " and not is_named_like_step(names[0]))):
            names = ["Unnamed: 0", *names]
    width = max(min(map(len, head), default=0), len(names))
    return layout._replace(names=names, body=body, width=width, row=layout.row + skipped["with units"]), +skipped


def _header_at(lines: list[str], row: int, separator: str) -> _Layout:
    """A quoted name may run over several lines."""
    records = csv.reader([lines[row - 1].lstrip("#"), *lines[row:]], delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):
        return _Layout(next(records), separator, row, row - 1 + records.line_num)
    return _Layout([], separator, row, row)


def _rank_as_table(reading: charset_normalizer.CharsetMatch, options: Options) -> tuple[Any, ...]:
    """A few letters among numbers fit several encodings. The right one has lines, and the names that the user gave."""
    head = reading.raw[:_MOST_HEAD_CHARACTERS].decode(reading.encoding, "ignore")
    wanted = [columns.key_of(name) for name in columns.listed(options.columns) if not name.isascii()]
    found = sum(key in columns.key_of(head[: _MOST_HEAD_CHARACTERS // 8]) for key in wanted)
    return "\n" in head or "\r" in head, "\0" not in head, found


def _rank_as_header(header: _Layout, options: Options) -> tuple[Any, ...]:
    """The widest row of words. One that names the reward comes before all others."""
    names, sign, row = header[:3]
    words = sum(bool(re.match(r"\W*[^\W\d]", name)) for name in names)
    has_reward = (row == 1 or 2 * words > sum(map(bool, names))) and columns.is_header(names, options.columns)
    return has_reward and sign != " ", has_reward, sign != " " and words > 1, words, -header.last_line, -row


def _chunks(layout: _Layout, cells: int, **options: Any) -> Iterator[pd.DataFrame]:
    """With a spare column, since pandas does not check the length of a chunk's first row."""
    width = layout.width + 1
    yield from pd.read_csv(
        io.BytesIO(layout.body or b"\n"),
        sep=layout.separator,
        names=range(width),
        index_col=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        low_memory=False,
        chunksize=cells // width + 1,
        **options,
    )


def _records(layout: _Layout) -> Any:
    text = io.TextIOWrapper(io.BytesIO(layout.body), "utf-8", newline="")
    return csv.reader(text, delimiter=layout.separator, skipinitialspace=True)


def _check_rows(title: str, layout: _Layout, step_columns: list[int]) -> None:
    """A step whose cells may have slipped under other names is refused, and so are rows that a quote has swallowed."""
    width, row, line, records = len(layout.names), layout.row, 0, _records(layout)
    try:
        for row, cells in enumerate(records, layout.row + 1):
            if len(cells) < width:
                is_odd = any(cells[index] for index in step_columns if index < len(cells))
            else:
                is_odd = any(cells[width:] if len(cells) <= layout.width else cells)
            if is_odd:
                raise ConfigError(f"{title}, row {row}: it has {len(cells)} cells under {width} names.")
            is_one_line, line = records.line_num == line + 1, records.line_num
            if not is_one_line and any(x.count(layout.separator) >= width - 1 and not is_array(x) for x in cells):
                raise ConfigError(f"{title}, row {row}: a quote is left open, and takes in the rows below it.")
    except csv.Error as error:
        raise ConfigError(f"Cannot read the logs {title} after row {row}: {error}. Is a quote left open?") from None
