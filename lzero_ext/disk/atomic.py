"""Writing a file so that a reader, or a crash, finds either the old one or the whole new one."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from lzero_ext.errors import SaveError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains a failure to write."""
    try:
        yield
    except SaveError:
        raise
    except OSError as error:
        raise SaveError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is whole. "
            "Free some space or mend the folder's permissions, then try again."
        ) from error


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)  # opening would follow a link
            with partial.open("wb") as file:
                with contextlib.suppress(OSError):  # a private file stays private
                    shutil.copymode(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # not every file system can sync a folder
        sync(path.parent)


def replace(source: Path, target: Path) -> None:
    """Windows refuses while another process, such as a viewer, has the target open. So there it waits a little."""
    for _ in range(20 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.1)
    return os.replace(source, target)


def sync(path: Path) -> None:
    """Wait until the disk has it, so that it survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
