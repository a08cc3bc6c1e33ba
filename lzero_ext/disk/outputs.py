"""Checks where an output is to go, before the work: it replaces only an earlier output of its own kind.

A file is judged by its content, through any link, and never by its name.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from lzero_ext.errors import ConfigError

LIBRARY = "lzero-ext"  # how our outputs name their maker
_SIGNED_BYTES = 2**22  # a video's index comes before its signature


def require_folder(path: Path) -> None:
    """One that exists, or can be made, and may be written to."""
    nearest = next(folder for folder in (path.absolute(), *path.absolute().parents) if os.path.lexists(folder))
    if not os.path.isdir(nearest):
        raise ConfigError(f"Cannot write in {path}: {nearest} is a file or a broken link. Choose another folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write in {path}: {nearest} is read-only. Choose another folder.")


def require_file(path: Path, kind: str, is_ours: Callable[[Path], object]) -> None:
    """`is_ours` says whether a file that is already there is a `kind` as this package wrote it."""
    if path.name in ("", "..") or os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. Give a name for the {kind} itself.")
    require_folder(path.parent)
    if not is_replaceable(path, is_ours):
        raise ConfigError(
            f"{path} exists and is no {kind} as {LIBRARY} wrote it, so it is not replaced. "
            "Write somewhere else, or move it away."
        )
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(f"{path} is read-only, so it is not replaced. Write somewhere else, or move it away.")


def is_replaceable(path: Path, is_ours: Callable[[Path], object]) -> bool:
    """Nothing is lost with an empty file, such as `tempfile` makes."""
    try:
        if not path.exists():
            return not path.is_symlink()
        return path.is_file() and (not path.stat().st_size or bool(is_ours(path)))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write {path}: {error}. Choose another name.") from None


def signed(pattern: bytes) -> Callable[[Path], object]:
    """An `is_ours` for files whose start matches a regular expression."""

    def has_signature(path: Path) -> object:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_SIGNED_BYTES), re.DOTALL)

    return has_signature


def is_our_video(path: Path) -> object:
    """By its comment. Those of the first release have none, but have our encoder's settings."""
    return signed(rb"....ftyp.*(made by lzero-ext|x264 - core.{,600} rc_lookahead=10 rc=crf mbtree=1 crf=25\.0)")(path)


def require_onnx_target(path: Path) -> None:
    require_file(path.expanduser(), "ONNX file", _is_our_onnx)


def _is_our_onnx(path: Path) -> bool:
    import onnx  # takes a while to import
    from google.protobuf.message import DecodeError

    if not signed(b"\x08")(path):  # the IR version comes first, so a large file of another kind need not be read
        return False
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError:
        return False
    outputs = [(output.name, output.type.tensor_type.shape.dim[:1]) for output in model.graph.output]
    # The first release left torch's name on its files.
    is_unsigned = [(name, [size.dim_param for size in sizes]) for name, sizes in outputs] == [("action", ["batch"])]
    return model.producer_name == LIBRARY or (model.producer_name == "pytorch" and is_unsigned)
