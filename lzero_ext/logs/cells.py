"""Reads the columns of a CSV file, a Parquet file or a DataFrame as numbers, and names the place of a bad cell."""

import csv
import io
import json
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.errors import ConfigError

_SEPARATORS, _MOST_TITLE_LINES = ",;\t|", 50
_BLANKS = {"", "null", "none", "na", "n/a", "\\n", "nan", "<na>"}
_WORDS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)
_GROUPED = r"[+-]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?"  # with a thousands separator, and then a decimal one


def plain_name(name: object) -> str:
    return " ".join(str(name).split()).casefold()


class Table:
    """`rows` are the numbers that a spreadsheet would show beside them."""

    def __init__(self, title: str, names: Sequence[Any], columns: Sequence[Any], rows: Iterable[int]) -> None:
        self.title, self.names, self.rows = title, [str(name).strip() for name in names], list(rows)
        self._columns, self.decimal = columns, "."

    def place(self, row: int, names: Sequence[str]) -> str:
        return f"{self.title}, row {self.rows[row]}, column{'s' * (len(names) > 1)} {', '.join(names)}"

    def cells(self, name: str) -> list[Any]:
        found = [index for index, ours in enumerate(self.names) if plain_name(ours) == plain_name(name)]
        if len(found) != 1:
            raise ConfigError(f"{self.title} has {len(found) or 'no'} columns named {name!r}. It has {self.names}.")
        return list(self._columns[found[0]])

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """[rows, n], with NaN for a blank. A column of lists counts as several."""
        parts = [np.zeros((len(self.rows), 0))]
        for name in names:
            found: list[Any] = []
            for row, cell in enumerate(self.cells(name)):
                try:
                    found.append(self._read(cell))
                except (TypeError, ValueError):
                    raise ConfigError(f"{self.place(row, [name])}: {cell!r} is not a number.") from None
            width = max((len(x) for x in found if isinstance(x, list)), default=0)
            for row, x in enumerate(found if width else ()):
                if np.size(x) != width and not np.isnan(x).all():
                    raise ConfigError(f"{self.place(row, [name])}: it holds {np.size(x)} numbers, and others {width}.")
                found[row] = np.broadcast_to(x if np.size(x) else np.nan, width)
            parts.append(np.array(found, np.float64).reshape(len(found), width or 1))
        return np.concatenate(parts, 1)

    def choose_decimal(self, names: Sequence[str], given: str | None) -> None:
        """One sign for the whole file. 1,234 alone does not tell which."""
        texts = [
            (row, name, x.strip()) for name in names for row, x in enumerate(self.cells(name)) if isinstance(x, str)
        ]
        with_commas = [found for found in texts if "," in found[2] and not found[2].startswith("[")]
        is_point = re.compile(_GROUPED % (",", r"\.")).fullmatch
        if given or not with_commas:
            self.decimal = given or "."
        elif not all(is_point(text.replace("−", "-")) for *_, text in with_commas):
            is_comma = re.compile(_GROUPED % (r"\.", ",")).fullmatch
            points = sum("." in text and not is_comma(text) for *_, text in texts)
            self.decimal = "." if points > len(with_commas) else ","
        elif not any("." in text for *_, text in texts):
            row, name, text = with_commas[0]
            raise ConfigError(
                f"{self.place(row, [name])}: the comma in {text} could mark decimals or thousands. Say which is the "
                "decimal sign with decimal=, or --decimal."
            )

    def _read(self, cell: Any) -> float | list[float]:
        if isinstance(cell, str):
            text = re.sub(r"\s", "", cell).replace("−", "-").casefold()
            if text in _BLANKS or text in _WORDS:
                return _WORDS.get(text, np.nan)
            if text.startswith("["):
                return self._read(json.loads(text))
            other = "," if self.decimal == "." else "."
            if other in text and not re.fullmatch(_GROUPED % (re.escape(other), re.escape(self.decimal)), text):
                raise ValueError
            return float(text.replace(other, "").replace(",", "."))
        if isinstance(cell, list | tuple | np.ndarray):
            return [number for part in cell for number in np.ravel(self._read(part))]
        return np.nan if cell is None or str(cell) == "<NA>" else float(cell)


def read_table(source: Any, is_header: Callable[[Sequence[str]], bool]) -> Table:
    """From a path or a DataFrame. `is_header` tells the row of names from any title above it."""
    if not isinstance(source, Path):
        columns = [source.iloc[:, index] for index in range(source.shape[1])]
        return Table("The DataFrame", list(source.columns), columns, range(len(source)))
    try:
        content = source.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the logs {source}: {error.strerror}.") from None
    if content.startswith(b"PK"):
        raise ConfigError(f"{source} is a workbook or an archive. Save it as CSV or Parquet.")
    return _read_parquet(source) if content.startswith(b"PAR1") else _read_text(source, content, is_header)


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet  # it takes a while

    try:
        table = pyarrow.parquet.read_table(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise ConfigError(f"Cannot read the logs {path}: {error}") from None
    return Table(str(path), table.column_names, [x.to_pylist() for x in table.columns], range(1, len(table) + 1))


def _read_text(path: Path, content: bytes, is_header: Callable[[Sequence[str]], bool]) -> Table:
    lines = list(io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace"))
    try:
        splits = [
            (number, sign, next(csv.reader([line], delimiter=sign, skipinitialspace=True), []))
            for number, line in enumerate(lines[:_MOST_TITLE_LINES])
            for sign in _SEPARATORS
        ]
        widest = max(splits, key=lambda split: len(split[2]), default=(0, ",", []))  # the error will list its names
        start, sign, names = next((split for split in splits if is_header(split[2])), widest)
        records = enumerate(csv.reader(lines[start + 1 :], delimiter=sign, skipinitialspace=True), start + 2)
        rows = {number: row for number, row in records if any(map(str.strip, row)) and row != names}
    except csv.Error as error:
        raise ConfigError(f"Cannot read the logs {path} as CSV: {error}.") from None
    widest_row = max(len(names), statistics.mode(map(len, rows.values())) if rows else 0)  # all may end in a separator
    for number, row in rows.items():
        if len(row) > widest_row or any(map(str.strip, row[len(names) :])):
            raise ConfigError(f"{path}, row {number}: it has {len(row)} cells under {len(names)} names.")
    columns = [[row[index] if index < len(row) else "" for row in rows.values()] for index in range(len(names))]
    return Table(str(path), names, columns, rows)
