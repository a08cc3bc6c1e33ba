"""A folder of JSON indexes, and of the safetensors files that they list.

A data file is named by its SHA-256, so indexes share whatever has not changed, and damage shows. An index is written
after its files and atomically, so it is there only if all of it is.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np
import safetensors.torch
import torch

from lzero_ext.disk.atomic import atomic_file, writing
from lzero_ext.disk.outputs import require_file, require_folder, signed
from lzero_ext.errors import CheckpointError, DamagedError, FolderInUseError, LzeroError
from lzero_ext.messages import logger

STORE_FORMAT = 1
_DIGEST = re.compile(r"[0-9a-f]{64}")
_SAVE_NAME = re.compile(r"step_\d+\.json")
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError, safetensors.SafetensorError)

Result = TypeVar("Result")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._data = folder, folder / "data"
        self._sound: dict[str, tuple[int, int]] = {}  # the size and time of each file that was written or verified here

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process ends, in whatever way."""
        if not self.folder.is_dir():
            require_folder(self.folder)
        lock = filelock.FileLock(self.folder / ".lock", timeout=0)
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise FolderInUseError(
                    f"Another agent or process is writing to {self.folder}. Stop it first, or work on a copy."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def put(self, tensors: dict[str, torch.Tensor]) -> str:
        content = safetensors.torch.save(tensors)
        digest = hashlib.sha256(content).hexdigest()
        if not self.holds(digest):
            with atomic_file(self._path(digest)) as file:
                file.write(content)
            self._sound[digest] = self._state_of(digest)
        return digest

    def holds(self, digest: str) -> bool:
        return digest in self._sound and self._path(digest).is_file() and self._state_of(digest) == self._sound[digest]

    def get(self, digest: str) -> dict[str, torch.Tensor]:
        content = _read(self._path(digest))
        if hashlib.sha256(content).hexdigest() != digest:
            raise DamagedError(f"{self._path(digest)} is cut off or changed")
        self._sound[digest] = self._state_of(digest)
        return safetensors.torch.load(content)

    def write_index(self, name: str, tree: Mapping[str, Any], files: Iterable[str]) -> None:
        """`files` are those from `put` that the tree refers to. Its own arrays go to one more."""
        if not _SAVE_NAME.fullmatch(name):  # a run's folder is ours, and a damaged save there must be replaced
            self.require_index_target(name)
        tensors: dict[str, torch.Tensor] = {}
        body = {"content": _split(tree, tensors), "arrays": self.put(tensors), "files": sorted(set(files))}
        with atomic_file(self.folder / name) as file:
            file.write(json.dumps({"format_version": STORE_FORMAT, "sha256": _checksum(body), **body}).encode())

    def require_index_target(self, name: str) -> None:
        require_file(self.folder / name, "index", signed(rb'{"format_version": \d+, "sha256": "'))

    def saves(self) -> list[str]:
        """The indexes named by `save_name`, newest first."""
        return sorted((path.name for path in self.folder.glob("step_*.json")), reverse=True)

    def read_first_whole(self, names: Iterable[str], read: Callable[[dict[str, Any]], Result]) -> Result:
        """`read` gets an index's tree, and may `get` its files. At any damage, the next index is tried."""
        problems = []
        for name in names:
            try:
                index = self._index(name)
                result = read(_join(index["content"], self.get(index["arrays"])))
            except _MALFORMED as error:
                if isinstance(error, LzeroError) and not isinstance(error, DamagedError):
                    raise
                reason = error if isinstance(error, DamagedError) else f"its content is malformed ({error!r})"
                problems.append(f"The save {self.folder / name} is damaged: {reason}.")
            else:
                for problem in problems:
                    logger.warning(f"{problem} Using {name} instead.")
                return result
        raise DamagedError("\n".join([*problems, f"{self.folder} holds no whole save. Restore it from a copy."]))

    def sweep(self) -> None:
        """Delete the data files that no index lists, and what a crash left half written."""
        indexes = [path.name for path in self.folder.glob("*.json") if path.is_file()]
        listed = {digest for name in indexes for digest in self.files_of(name)}
        for path in self._data.glob("*.safetensors"):
            if _DIGEST.fullmatch(path.stem) and path.stem not in listed:
                path.unlink()
                self._sound.pop(path.stem, None)
        for path in (*self._data.glob(".*.safetensors.partial"), *self.folder.glob(".*.json.partial")):
            path.unlink()

    def files_of(self, name: str) -> list[str]:
        """Empty for an index that is damaged."""
        try:
            index = self._index(name)
        except DamagedError:
            return []
        return [index["arrays"], *index["files"]]

    def _index(self, name: str) -> dict[str, Any]:
        content = _read(self.folder / name)
        try:
            index = json.loads(content)
            version, checksum = index.pop("format_version"), index.pop("sha256", None)
        except _MALFORMED:
            raise DamagedError("it is cut off, or is no index") from None
        if isinstance(version, int) and version > STORE_FORMAT:  # anything else may be damage
            require_format(self.folder / name, version, STORE_FORMAT)
        if checksum != _checksum(index):
            raise DamagedError("it does not match its checksum")
        return index

    def _state_of(self, digest: str) -> tuple[int, int]:
        status = self._path(digest).stat()
        return status.st_size, status.st_mtime_ns

    def _path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise DamagedError(f"{digest!r} is no name of a data file")
        return self._data / f"{digest}.safetensors"


class MemoryStore(Store):
    """Keeps its data files in memory, for copying and pickling a buffer."""

    def __init__(self) -> None:
        super().__init__(Path())
        self._held: dict[str, dict[str, np.ndarray]] = {}  # torch cannot unpickle its unsigned types

    def put(self, tensors: dict[str, torch.Tensor]) -> str:
        self._held[name := str(len(self._held))] = {key: tensor.numpy() for key, tensor in tensors.items()}
        return name

    def get(self, digest: str) -> dict[str, torch.Tensor]:
        return {key: torch.from_numpy(array) for key, array in self._held[digest].items()}


def save_name(step: int) -> str:
    return f"step_{step:012d}.json"


def require_format(what: object, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise CheckpointError(
            f"{what} has format {version!r}, and this lzero-ext reads formats up to {newest}. Upgrade it."
        )


def _split(tree: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """What JSON can hold of nested dictionaries and lists. Arrays move to `tensors`, and leave their key behind."""
    if isinstance(tree, np.ndarray | torch.Tensor):
        key, is_array = str(len(tensors)), isinstance(tree, np.ndarray)
        tensors[key] = torch.as_tensor(tree).clone(memory_format=torch.contiguous_format)
        return {"$array" if is_array else "$tensor": key}
    if isinstance(tree, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in tree):
            return {key: _split(value, tensors) for key, value in tree.items()}
        return {"$items": _split(list(tree.items()), tensors)}
    if isinstance(tree, list | tuple):
        return [_split(value, tensors) for value in tree]
    return tree.item() if isinstance(tree, np.generic) else tree


def _join(tree: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if isinstance(tree, list):
        return [_join(value, tensors) for value in tree]
    if not isinstance(tree, dict):
        return tree
    if "$tensor" in tree:
        return tensors[tree["$tensor"]]
    if "$array" in tree:
        return tensors[tree["$array"]].numpy()
    if "$items" in tree:
        return dict(_join(tree["$items"], tensors))
    return {key: _join(value, tensors) for key, value in tree.items()}


def _checksum(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing") from None
    except OSError as error:  # no sign of damage, so nothing is set aside for it
        raise CheckpointError(f"Cannot read {path}: {error.strerror}. Mend that, and try again.") from error
