"""Checks where an output is to go, before the work: it replaces only an earlier output of its own kind.

A file is judged by its content, through any link, and never by its name.
"""

import os
from collections.abc import Callable
from pathlib import Path

from lzero_ext.errors import ConfigError

LIBRARY = "lzero-ext"  # how our outputs name their maker


def require_folder(path: Path) -> None:
    """One that exists, or can be made, and may be written to."""
    nearest = next(folder for folder in (path.absolute(), *path.absolute().parents) if os.path.lexists(folder))
    if not os.path.isdir(nearest):
        raise ConfigError(f"Cannot write in {path}: {nearest} is a file or a broken link. Choose another folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot write in {path}: {nearest} is read-only. Choose another folder.")


def require_file(path: Path, kind: str, is_ours: Callable[[Path], object]) -> None:
    """`is_ours` says whether a file that is already there is a `kind` that this package wrote."""
    if path.name in ("", "..") or os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. Give a name for the {kind} itself.")
    require_folder(path.parent)
    try:
        may_go = (
            path.is_file() and (not path.stat().st_size or is_ours(path)) if path.exists() else not path.is_symlink()
        )
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    if not may_go:
        raise ConfigError(
            f"{path} exists and is no {kind} that {LIBRARY} wrote, so it is not replaced. "
            "Choose another name, or move it away."
        )


def require_onnx_target(path: Path) -> None:
    require_file(path.expanduser(), "ONNX file", _is_our_onnx)


def _is_our_onnx(path: Path) -> bool:
    import onnx  # takes a while to import
    from google.protobuf.message import DecodeError

    with path.open("rb") as file:
        if file.read(1) != b"\x08":  # the IR version comes first, so a large file of another kind need not be read
            return False
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError:
        return False
    outputs = [(output.name, output.type.tensor_type.shape.dim[:1]) for output in model.graph.output]
    # The first release left torch's name on its files.
    is_unsigned = [(name, [size.dim_param for size in sizes]) for name, sizes in outputs] == [("action", ["batch"])]
    return model.producer_name == LIBRARY or (model.producer_name == "pytorch" and is_unsigned)
