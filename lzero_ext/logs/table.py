"""A table whose columns have their roles. It reads cells as numbers, flags or labels, and names a bad one's place."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lzero_ext.errors import ConfigError
from lzero_ext.logs.numbers import CellError, numbers_in
from lzero_ext.logs.options import Choice, DoubtError, Options
from lzero_ext.logs.records import Roles

NUMERIC_ROLES = ("observation", "next_observation", "action", "reward", "action_mask", "step")
_NO_LABELS = ("", "None", "nan", "NULL")
_TOTAL = r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean|итого|合计|合計)\b.{0,20}"


@dataclasses.dataclass
class Table:
    title: str
    frame: pd.DataFrame  # always in the file's order. Its index has the row numbers that a spreadsheet would show
    roles: Roles
    options: Options
    decimal: str
    skipped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # rows, by the reason
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        """Rows that hold no data are set aside, and counted."""
        self.row_count, self._numbers = len(self.frame) + self.skipped.total(), dict[str, np.ndarray]()
        self.names: list[str] = self.frame.columns.tolist()
        self._order: np.ndarray | slice = slice(None)
        self.label_names: list[str] = []  # of its episodes and sources, once they are read
        rewards = self.cells(self.roles["reward"][0])
        unpaid = self.frame[rewards.isna()]
        self.empty_rows = unpaid.index[unpaid.isna().all(axis=1)]  # each may be a step that was lost
        self._skip("empty", self.empty_rows)
        if rewards.dtype.kind in "OU":
            self._skip_headers()
        last = self.frame.iloc[-1].reset_index(drop=True).dropna() if len(self.frame) > 1 else pd.Series()
        is_total = len(last) and re.fullmatch(_TOTAL, str(last.iloc[0]).strip().casefold())
        if is_total and self.frame.iloc[:, last.index[0]].tolist().count(last.iloc[0]) == 1:
            self._skip("with totals", self.frame.index[-1:])
        if not len(self.frame):
            raise ConfigError(f"{self.title} has no rows of data.")

    def __len__(self) -> int:
        return len(self.frame)

    def left_out(self) -> list[tuple[str, pd.Series]]:
        """The columns that have no role, with their names."""
        taken = {name for names in self.roles.values() for name in names}
        return [(name, self.frame.iloc[self._order, i]) for i, name in enumerate(self.names) if name not in taken]

    def reorder(self, rows: np.ndarray) -> None:
        """Once. From then on, the methods give and take rows in this order."""
        if (np.diff(rows) < 0).any():
            self._order = rows
            self._numbers = {role: values.T.take(rows, axis=1).T for role, values in self._numbers.items()}

    def row_number(self, row: int) -> int:
        return self.frame.index[row if isinstance(self._order, slice) else self._order[row]]

    def place(self, row: int, names: Sequence[str] = ()) -> str:
        columns = f", column{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""
        return f"{self.title}, row {self.row_number(row)}{columns}"

    def cell_of(self, role: str, row: int, entry: int | None = None) -> str:
        """The place of one of `numbers(role)`, or of a whole row of them."""
        names = self.roles[role]
        return self.place(row, names if entry is None or len(names) != self.numbers(role).shape[1] else [names[entry]])

    def cells(self, name: str) -> pd.Series:
        if (count := self.names.count(name)) > 1:
            raise ConfigError(f"{self.title} has {count} columns named {name!r}. Rename all but one.")
        return self.frame[name].iloc[self._order]

    def column(self, name: str) -> np.ndarray:
        """[rows, n]"""
        try:
            return numbers_in(self.cells(name), self.decimal)
        except CellError as error:
            raise ConfigError(f"{self.title}, row {error.args[0]}, column {name}: {error.args[1]}.") from None

    def numbers(self, role: str) -> np.ndarray:
        """[rows, n], with NaN for a blank."""
        if role not in self._numbers:
            # Column by column in memory, as the frame is.
            columns = [np.zeros((0, len(self))), *(self.column(name).T for name in self.roles[role])]
            self._numbers[role] = np.concatenate(columns).T
        return self._numbers[role]

    def flags(self, role: str) -> np.ndarray:
        """[rows]. A blank is false."""
        try:
            values = self.numbers(role)
        except ConfigError as error:
            raise ConfigError(f"{error} Write 1 and 0, true and false, yes and no, or on and off.") from None
        is_flag = (values == 1) | (values == 0) | np.isnan(values)
        self.refuse(role, ~is_flag | (values.shape[1] > 1), "must be true or false")
        return (values == 1).any(1)

    def labels(self) -> np.ndarray:
        """[rows] a number for each source and episode, in the order in which they first appear."""
        labels = np.zeros(len(self), np.int64)
        for role in ("source", "episode"):
            for name in self.roles[role]:
                codes = self._codes(role, name)
                labels = pd.factorize(labels * len(self) + codes)[0] if labels.any() else codes
        return labels

    def refuse(self, role: str, is_wrong: np.ndarray, fault: str) -> None:
        """`is_wrong` has the shape of `numbers(role)`."""
        if is_wrong.any():
            place = self.cell_of(role, *np.argwhere(is_wrong)[0])
            raise ConfigError(f"{place}: the {role} {fault}. Mend the cell, or leave that episode out.")

    def _codes(self, role: str, name: str) -> np.ndarray:
        cells = self.cells(name)
        codes, found = pd.factorize(cells if pd.api.types.is_scalar(cells.iloc[0]) else cells.astype(str))
        text = list(map(str, np.asarray(found, object)))
        self.label_names += text
        if not all(map(str.isdigit, text)):
            text = [unicodedata.normalize("NFC", label).strip().removesuffix(".0") for label in text]
            merged, distinct = pd.factorize(np.array([None if x in _NO_LABELS else x for x in text], object))
            codes = np.append(merged, -1)[codes]
            alike = np.append(pd.factorize(np.array([_loosely(x) for x in distinct], object))[0], -1)[codes]
            if (is_respelt := (np.diff(codes) != 0) & (np.diff(alike) == 0)).any():
                spellings = " and ".join(map(repr, distinct[codes[is_respelt.argmax() :][:2]]))
                raise ConfigError(
                    f"{self.place(int(is_respelt.argmax()) + 1, [name])}: {spellings} may be the same {role}. Spell "
                    "them alike if so, and otherwise tell them apart by more."
                )
        if codes.min() < 0:
            raise DoubtError(
                f"{self.place(int(codes.argmin()), [name])}: the {role} is blank. Fill it in.",
                Choice(role, None, "to do without the column"),
            )
        return codes

    def _skip_headers(self) -> None:
        """As where files were joined. Under another header, the cells would be read as what they are not."""
        spellings = [name + space for name in self.names for space in ("", " ")]
        headers = self.frame[self.cells(self.roles["reward"][0]).isin(spellings)]
        for row, *cells in headers.fillna("").astype(str).drop_duplicates().itertuples():
            for ours, theirs in zip(self.names, cells, strict=True):
                if theirs.strip('\ufeff#" ').split() != re.sub(r"^Unnamed: \d+$", "", ours).strip('#"').split():
                    raise ConfigError(
                        f"{self.title}, row {row}: it is another header, with {theirs!r} in place of {ours!r}. Split "
                        "the file there and give both parts, whose columns are then matched by name."
                    )
        self._skip("repeating the header", headers.index)

    def _skip(self, reason: str, rows: pd.Index) -> None:
        if len(rows):
            self.frame = self.frame.drop(rows)
            self.skipped[reason] += len(rows)


def _loosely(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
