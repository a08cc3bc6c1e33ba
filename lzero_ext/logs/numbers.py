"""Turns a column of any type into numbers. pandas has parsed the plain ones, so this is for text and for arrays."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lzero_ext.logs.options import Choice, DoubtError

BLANKS = ("", "nan", "NaN", "NULL", "null", "None", "none", "NA", "na", "N/A", "n/a", "\\N", "\\n", "<NA>")
_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "vero"), 1.0)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "off", "falsch", "faux", "falso"), 0.0)
# For each decimal sign, what may stand between thousands, and a whole number's pattern.
_BETWEEN = {".": "[, \u00a0\u202f'’]", ",": "[. \u00a0\u202f'’]"}
_NUMBER = {
    sign: rf"[+-]?([1-9]\d{{0,2}}({between}\d{{3}})+|\d*)([{sign}]\d*)?(e[+-]?\d+)?"
    for sign, between in _BETWEEN.items()
}
_CALL = r"(?:array|tensor|np\.\w+)\("  # as NumPy and torch print themselves
_ARRAY = rf"(?s)\s*(?:\[.*\]|\(.*[,\s].*\)|{_CALL}.*\))\s*"
_WRAPPING = rf"{_CALL}|,\s*(?:dtype|device|grad_fn)=[^,)]*"
_SAMPLED_CELLS = 100
_AS_SPACES = str.maketrans("[](),", "     ")


class CellError(Exception):
    """Its arguments are the cell's label in the index, and what is wrong with it."""


def numbers_in(cells: pd.Series, decimal: str) -> np.ndarray:
    """[rows, n], with NaN for a blank. A column of arrays counts as several."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)[:, None]
    filled = cells.dropna()
    sample = [x for x in filled.iloc[:: len(filled) // _SAMPLED_CELLS + 1] if not (isinstance(x, str) and x in BLANKS)]
    is_printed = [isinstance(x, str) and is_array(x) for x in sample]
    if any(is_printed) and np.mean(is_printed) >= 0.5:
        return _as_rows(cells.index, *_printed_arrays(cells))
    try:
        is_nested = sample and np.ndim(sample[0])
        return _as_rows(cells.index, *_arrays(cells)) if is_nested else _scalars(cells, decimal)[:, None]
    except (TypeError, ValueError):  # cells that pandas cannot compare, such as dicts or a list among numbers
        odd = next((row for row, cell in cells.items() if not pd.api.types.is_scalar(cell)), cells.index[0])
        raise CellError(odd, f"{cells[odd]!r:.60} is not a number") from None


def is_array(text: str) -> bool:
    return bool(re.fullmatch(_ARRAY, text))


def decimal_shown(frame: pd.DataFrame) -> tuple[str | None, list[str]]:
    """The sign that the cells of text show, if any, and the cells that could have either, such as 1,234."""
    cells = {cell for _, x in frame.items() if x.dtype.kind in "OU" for cell in x if isinstance(cell, str)}
    marked = pd.Series(sorted(cell for cell in cells if "." in cell or "," in cell), dtype=object)
    fits = {sign: _tidy(marked).str.fullmatch(pattern).to_numpy(bool) for sign, pattern in _NUMBER.items()}
    points, commas = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
    return "," if commas > points else "." if points else None, marked[fits["."] & fits[","]].tolist()


def decimal_of(title: str, frame: pd.DataFrame, separator: str | None = None) -> str:
    """One sign for all the columns. Where commas separate the cells, a point is taken to mark decimals."""
    sign, doubtful = decimal_shown(frame)
    doubtful = [cell for cell in doubtful if "," in cell] or doubtful * (separator != ",")
    if sign or not doubtful:
        return sign or "."
    name, row, cell = next((name, *found) for name, x in frame.items() for found in x[x.isin(doubtful)].items())
    raise DoubtError(
        f"{title}, row {row}, column {name}: the {'comma' if ',' in cell else 'point'} in {cell} could mark "
        "decimals or thousands.",
        Choice("decimal", ",", "for decimal commas"),
        Choice("decimal", ".", "for decimal points"),
    )


def _tidy(text: pd.Series) -> pd.Series:
    return text.astype(str).str.strip().str.lower().str.replace("−", "-")


def _scalars(cells: pd.Series, decimal: str) -> np.ndarray:
    """Each distinct cell is read once."""
    codes, distinct = pd.factorize(cells.astype(object) if cells.dtype.kind in "mM" else cells)
    distinct = pd.Series(np.asarray(distinct, object), dtype=object)
    is_text = np.array([isinstance(cell, str) for cell in distinct], bool)
    others = distinct.mask(is_text | np.iscomplexobj(cells))
    values = pd.to_numeric(others, errors="coerce").to_numpy(np.float64, copy=True)
    text = _tidy(distinct[is_text])
    plain = text.str.replace(_BETWEEN[decimal], "", regex=True).str.replace(",", ".")
    fits = text.str.fullmatch(_NUMBER[decimal] + "|[+-]?inf(inity)?")
    values[is_text] = pd.to_numeric(plain.where(fits), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    words = np.full(len(values), np.nan)
    words[is_text] = text.map(_WORDS).to_numpy(np.float64)
    # Among other numbers, a word is a cell that has slipped, and the other way round.
    is_word, is_other = ~np.isnan(words), ~np.isnan(values) & ~np.isin(values, (0, 1))
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    if counts[is_word].sum() > counts[is_other].sum():
        if is_other.any():
            raise CellError(cells.index[codes == is_other.argmax()][0], "it must be true or false, as the others are")
        values = np.where(is_word, words, values)
    is_bad = np.isnan(values)
    is_bad[is_text] &= ~text.isin([blank.lower() for blank in BLANKS]).to_numpy(bool)
    if is_bad.any():
        cell = distinct[is_bad.argmax()]
        sign = f" with {decimal!r} as the decimal sign" * bool(re.fullmatch(r"[-\d]+[.,][\d.,]+", str(cell)))
        raise CellError(cells.index[codes == is_bad.argmax()][0], f"{cell!r:.60} is not a number{sign}")
    return np.append(values, np.nan)[codes]  # a missing cell's code is −1


def _arrays(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """How many entries each cell has, and all of them in a row."""
    arrays = [np.ravel(cell) for cell in cells.tolist()]
    entries = np.concatenate(arrays)
    while entries.dtype == object and any(isinstance(entry, np.ndarray) for entry in entries):  # Parquet's nested lists
        arrays = [np.hstack(list(array)) if array.size else array for array in arrays]
        entries = np.concatenate(arrays)
    return np.array([len(array) for array in arrays]), pd.Series(entries)


def _printed_arrays(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The same from text, with commas or spaces between the entries."""
    text = pa.array(cells.fillna("").astype(str).tolist())
    is_array = pc.or_(pc.match_substring_regex(text, f"^{_ARRAY}$"), pc.is_in(text, pa.array(BLANKS)))
    joined = "\0".join(text.to_pylist())
    faults = {"is no array like the others": pc.invert(is_array)}
    if "..." in joined:
        faults["was shortened when it was printed. Write one column for each number"] = pc.match_substring(text, "...")
    if "," in joined:
        has_both = pc.and_(*(pc.match_substring_regex(text, pattern) for pattern in (r"\d,\d", r"\d;?\s+-?\d")))
        faults["has commas that could mark decimals. Write points within brackets"] = has_both
    for fault, is_wrong in faults.items():
        if (row := pc.index(is_wrong, True).as_py()) >= 0:
            raise CellError(cells.index[row], f"{cells.iloc[row]!r:.60} {fault}")
    bare = (re.sub(_WRAPPING, " ", joined) if "(" in joined else joined).translate(_AS_SPACES)
    split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pa.array(bare.split("\0"))))
    lengths, entries = pc.list_value_length(split).to_numpy(), pc.list_flatten(split)
    try:
        return lengths, pc.if_else(pc.equal(entries, ""), "nan", entries).cast(pa.float64()).to_pandas()
    except pa.ArrowInvalid:  # words, or a cell to name
        return lengths, entries.to_pandas()


def _as_rows(index: pd.Index, lengths: np.ndarray, entries: pd.Series) -> np.ndarray:
    rows = np.repeat(np.arange(len(lengths)), lengths)
    is_plain = entries.dtype.kind in "biuf"
    values = entries.to_numpy(np.float64) if is_plain else _scalars(entries.set_axis(index[rows]), ".")
    is_filled = np.bincount(rows, ~np.isnan(values), len(lengths)) > 0
    width = np.bincount(lengths[is_filled], minlength=1).argmax() or 1
    if (is_odd := is_filled & (lengths != width)).any():
        raise CellError(index[is_odd][0], f"it holds {lengths[is_odd][0]} numbers, and others {width}")
    numbers = np.full((len(lengths), width), np.nan)
    numbers[is_filled] = values[is_filled[rows]].reshape(-1, width)
    return numbers
