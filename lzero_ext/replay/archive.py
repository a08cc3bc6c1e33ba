"""A buffer's arrays in a `Store`, in chunks, so that a save writes only those that changed.

`steps` holds what happened, which changes only where the ring is written. `targets` holds what learning keeps changing.
"""

import math
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.disk.store import Store
from lzero_ext.errors import DamagedError
from lzero_ext.replay.segment_tree import SegmentTree, set_leaves
from lzero_ext.replay.storage import EMPTY, LAST, NEVER_SEARCHED, STEP, TERMINAL, Storage

REPLAY_FORMAT = 2
CHUNK_BYTES = 4 * 2**20


class Contents(NamedTuple):
    storage: Storage
    weights: SegmentTree
    staleness: SegmentTree
    streams: np.ndarray

    def groups(self) -> dict[str, dict[str, np.ndarray]]:
        """Views of the filled slots."""
        storage, slots = self.storage, self.storage.slots
        steps = {name: slots[name] for name in ("kind", "next", "born", "action", "reward")}
        steps |= {
            name: getattr(storage, name) for name in ("observations", "previous", "legal", "vectors", "turn_passed")
        }
        targets = {"policies": storage.policies, "search_value": slots["search_value"], "uses": slots["uses"]}
        targets |= {"weights": self.weights.leaves, "staleness": self.staleness.leaves}
        filled = min(int(storage.counts[0]["written"]), len(slots))
        return {
            group: {name: column[:filled] for name, column in columns.items() if column[0].size}
            for group, columns in (("steps", steps), ("targets", targets))
        }


class Archive:
    """Writes and reads one buffer, and remembers which of its chunks the store already holds."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self.store, self._contents = store, contents
        self._last: Mapping[str, Any] | None = None

    def write(self) -> dict[str, Any]:
        """Returns the record that `read` takes. `files_of` lists its files."""
        counts, streams = self._contents.storage.counts, self._contents.streams
        record: dict[str, Any] = {
            "format_version": REPLAY_FORMAT,
            "counts": {name: int(counts[0][name]) for name in counts.dtype.names or ()},
            "streams": {name: streams[name].tolist() for name in streams.dtype.names or ()},
        }
        for group, columns in self._contents.groups().items():
            row_bytes = sum(column.itemsize * math.prod(column.shape[1:]) for column in columns.values())
            rows = max(1, CHUNK_BYTES // row_bytes)
            kept = self._untouched_chunks(rows) if group == "steps" else {}
            files = [
                kept.get(start // rows) or self.store.put(_tensors(columns, slice(start, start + rows)))
                for start in range(0, len(next(iter(columns.values()))), rows)
            ]
            record[group] = {"rows": rows, "files": files}
        self._last = record
        return record

    def read(self, record: Mapping[str, Any]) -> None:
        """Into an empty buffer of the same layout."""
        storage, streams = self._contents.storage, self._contents.streams
        for field in storage.counts.dtype.names or ():
            storage.counts[field] = record["counts"][field]
        if len(record["streams"]["slot"]) == len(streams):  # with other environments, no episode goes on
            for field in streams.dtype.names or ():
                streams[field] = record["streams"][field]
        for column, rows, stored in self._chunks(record):
            column[rows] = stored
        self._take_into_use()
        self._last = record

    def salvage(self, record: Mapping[str, Any]) -> list[str]:
        """Read the newest undamaged slots into an empty buffer of any capacity. Returns each damaged file's fault."""
        storage, weights, staleness, streams = self._contents
        filled, faults = min(record["counts"]["written"], record["capacity"]), dict[str, str]()
        for digest in files_of(record):
            try:
                self.store.get(digest)
            except DamagedError as error:
                faults[digest] = str(error)
        by_age = np.roll(np.arange(filled), -record["counts"]["written"])
        is_whole = np.array([digest not in faults for digest in record["steps"]["files"]], np.bool_)
        kept = by_age[is_whole[by_age // record["steps"]["rows"]]][-len(storage.slots) :]
        place = np.full(filled, -1)  # where each stored slot goes, oldest first
        place[kept] = np.arange(len(kept))

        counts, slots = storage.counts[0], storage.slots[: len(kept)]
        counts["written"], slots["search_value"] = len(kept), np.nan
        weights.leaves[: len(kept)], staleness.leaves[: len(kept)] = 1, NEVER_SEARCHED  # unless a file says otherwise
        for column, rows, stored in self._chunks(record, skipped=faults):
            is_kept = place[rows] >= 0
            column[place[rows][is_kept]] = stored[is_kept]

        following, earlier = place[slots["next"]], place[storage.previous[: len(kept)]]
        slots["kind"][(slots["kind"] == STEP) & (following < 0)] = LAST
        slots["next"], storage.previous[: len(kept)] = following.clip(0), earlier.clip(0)
        is_step = slots["kind"] == STEP
        for column in (weights.leaves[: len(kept)], staleness.leaves[: len(kept)], slots["uses"]):
            column[~is_step] = 0
        counts["transitions"], counts["uses"] = is_step.sum(), slots["uses"].sum()
        counts["pushed"], counts["episodes"] = record["counts"]["pushed"], record["counts"]["episodes"]
        if len(record["streams"]["slot"]) == len(streams) and filled:
            streams["slot"] = place[record["streams"]["slot"]]
            streams["serial"] = np.where(streams["slot"] < 0, -1, record["streams"]["serial"])
            streams["written"] = streams["slot"] + 1
        self._take_into_use()
        return list(faults.values())

    def _chunks(
        self, record: Mapping[str, Any], skipped: Container[str] = ()
    ) -> Iterator[tuple[np.ndarray, slice, np.ndarray]]:
        """For each column of each chunk: the buffer's column, the chunk's slots when it was stored, and its values."""
        filled = min(record["counts"]["written"], record["capacity"])
        for group, columns in self._contents.groups().items():
            rows = record[group]["rows"]
            for start, digest in zip(range(0, filled, rows), record[group]["files"], strict=True):
                if digest in skipped:
                    continue
                chunk = self.store.get(digest)
                for name, column in columns.items():
                    stored, shape = chunk[name].numpy(), (min(rows, filled - start), *column.shape[1:])
                    if (stored.shape, stored.dtype) != (shape, column.dtype):
                        raise DamagedError(f"its {name} are {stored.dtype} {stored.shape}, not {shape}")
                    if stored.dtype.kind == "f" and name != "search_value" and not np.isfinite(stored).all():
                        raise DamagedError(f"its {name} are not all finite")
                    yield column, slice(start, start + rows), stored

    def _take_into_use(self) -> None:
        """Check the arrays that were read, and build the trees over their leaves."""
        _check_links(self._contents)
        for tree in (self._contents.weights, self._contents.staleness):
            live = np.flatnonzero(tree.leaves)
            set_leaves(tree, live, tree.leaves[live].astype(np.float64))

    def _untouched_chunks(self, rows: int) -> dict[int, str]:
        """The files of the chunks whose slots were neither claimed since the last save, nor open at that save."""
        if not self._last or self._last["steps"]["rows"] != rows:
            return {}
        storage, since = self._contents.storage, self._last["counts"]["written"]
        capacity, written = len(storage.slots), int(storage.counts[0]["written"])
        claimed = np.arange(since, min(written, since + capacity)) % capacity
        touched = set(np.unique(claimed // rows).tolist()) | {slot // rows for slot in self._last["streams"]["slot"]}
        files = enumerate(self._last["steps"]["files"])
        return {chunk: digest for chunk, digest in files if chunk not in touched and self.store.holds(digest)}


def files_of(record: Mapping[str, Any]) -> list[str]:
    return [*record["steps"]["files"], *record["targets"]["files"]]


def _tensors(columns: Mapping[str, np.ndarray], rows: slice) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(column[rows].copy()) for name, column in columns.items()}


def _check_links(contents: Contents) -> None:
    """The kernels check no bounds, and a checksum does not show who wrote the file."""
    (steps, targets), counts, streams = contents.groups().values(), contents.storage.counts[0], contents.streams
    kind, filled = steps["kind"], len(steps["kind"])
    is_step, oldest = kind == STEP, counts["written"] % len(contents.storage.slots)

    def below(values: np.ndarray, limit: int) -> bool:
        return bool(((values >= 0) & (values < limit)).all())

    def place_in_time(slots: np.ndarray) -> np.ndarray:
        return (slots.astype(np.int64) - oldest) % len(contents.storage.slots)

    following = steps["next"][is_step]
    sound = (
        counts["written"] >= 0
        and ((kind > EMPTY) & (kind <= TERMINAL)).all()
        and below(following, filled)
        and (place_in_time(following) > place_in_time(np.flatnonzero(is_step))).all()
        and len(np.unique(following)) == len(following)
        and below(steps.get("previous", following), filled)
        and below(steps["action"][is_step], contents.storage.legal.shape[1])
        and below(streams["slot"][streams["serial"] >= 0], filled)
        and (targets["weights"] >= 0).all()
        and not targets["weights"][~is_step].any()
        and (np.sign(targets["staleness"]) == is_step).all()
        and (counts["transitions"], counts["uses"]) == (is_step.sum(), targets["uses"][is_step].sum())
    )
    if not sound:
        raise DamagedError("its transitions do not link up")
