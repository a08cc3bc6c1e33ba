"""Makes a `Table` of a file, a Parquet folder or a DataFrame, within the room that there is."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import assign
from lzero_ext.logs.csv_text import read_csv
from lzero_ext.logs.numbers import decimal_of
from lzero_ext.logs.options import Options, Room
from lzero_ext.logs.table import NUMERIC_ROLES, Table

_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_OTHER_FORMATS = {
    rb"PK[\x03\x05]": "a workbook, a NumPy .npz file or a zip archive of several files",
    rb"\xd0\xcf\x11\xe0": "a workbook",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"ARROW1\0": "an Arrow or Feather file",
    rb"SQLite format": "a SQLite database",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb'[\[\s]*\{\s*"': "JSON",
}
_BLOCK = 2**22


def read_table(source: Any, options: Options, spaces: tuple[Any, Any], room: Room) -> Table:
    """`spaces` are the observation's and the action's, or None where they are not known."""
    if not isinstance(source, Path):
        room.require("The DataFrame", *source.shape)
        return _from_frame("The DataFrame", source, 0, options, spaces)
    try:
        content = None if source.is_dir() else _content(source, room)
        if content is None or re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", content):
            return _from_frame(str(source), _read_parquet(source, room), 1, options, spaces)
    except pa.ArrowMemoryError:
        raise
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise ConfigError(f"Cannot read the logs {source}: {getattr(error, 'strerror', None) or error}") from None
    for start, kind in _OTHER_FORMATS.items():
        if re.match(start, content):
            raise ConfigError(f"{source} is {kind}. Save it as CSV or Parquet, or load it and give fit a DataFrame.")
    return read_csv(str(source), content, options, spaces, room)


def _content(path: Path, room: Room) -> bytes:
    blocks = list[bytes]()
    with path.open("rb") as file:
        library = next((found for start, found in _COMPRESSED.items() if re.match(start, file.peek())), None)
        stream = library.open(file) if library else file
        if not library and file.peek().startswith(b"PK\3\4") and zipfile.is_zipfile(path):
            archive = zipfile.ZipFile(path)
            members = [x for x in archive.infolist() if not x.is_dir() and not x.filename.startswith("__MACOSX/")]
            try:
                stream = archive.open(members[0]) if len(members) == 1 else stream
            except RuntimeError as error:  # a password, or an unknown compression
                raise OSError(f"{error}. Unpack it first.") from None
        while block := stream.read(_BLOCK):
            blocks.append(block)
            room.require(str(path), text=max(len(blocks[:-1]) * _BLOCK, path.stat().st_size))
    return b"".join(blocks)


def _read_parquet(path: Path, room: Room) -> pd.DataFrame:
    """A folder's files are read in the order of the numbers in their names."""
    files = pyarrow.dataset.dataset(path, format="parquet", schema=pa.schema([])).files
    if not files or (path.is_dir() and any(file.lower().endswith((".csv", ".hdf5", ".json")) for file in files)):
        raise ConfigError(f"{path} is a folder, but neither a Parquet nor a Minari dataset. Name the files in it.")
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file))
    dataset = pyarrow.dataset.dataset(files, format="parquet", partitioning="hive", partition_base_dir=str(path))
    first, *others = dataset.get_fragments()
    for other in others:  # Arrow would keep the first one's columns, and fill or drop the rest
        if set(other.physical_schema.names) != set(first.physical_schema.names):
            raise ConfigError(f"{other.path} has other columns than {first.path}. Name the files one by one.")
    room.require(str(path), dataset.count_rows(), len(dataset.schema))
    return dataset.to_table().to_pandas()


def _from_frame(title: str, frame: Any, first_row: int, options: Options, spaces: tuple[Any, Any]) -> Table:
    """Its index counts as columns, unless that only numbers the rows."""
    names = ["_".join(map(str, x)).strip("_") if isinstance(x, tuple) else str(x).strip() for x in frame.columns]
    columns = [cells.array for _, cells in frame.items()]
    for level, name in enumerate(frame.index.names):
        is_plain = name is None and frame.index.equals(pd.RangeIndex(len(frame)))
        if (name := "index" if name is None else str(name)) not in names and not is_plain:
            names, columns = [*names, name], [*columns, frame.index.get_level_values(level).array]
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(first_row, first_row + len(frame)), copy=False)
    roles = assign(title, names, options.columns, *spaces)
    frame.columns, numeric = names, [name for role in NUMERIC_ROLES for name in roles[role]]
    return Table(title, frame, roles, options, options.decimal or decimal_of(title, frame[numeric]))
