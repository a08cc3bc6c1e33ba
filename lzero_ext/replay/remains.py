"""Reads as much of a stored buffer as is whole and fits: the newest slots, less those of damaged files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_ext.disk.store import Store
from lzero_ext.errors import DamagedError
from lzero_ext.replay.archive import Contents, read_chunk, take_into_use
from lzero_ext.replay.storage import LAST, NEVER_SEARCHED, STEP


def read_remains(store: Store, record: Mapping[str, Any], contents: Contents, actions: int) -> list[str]:
    """Into an empty buffer of any capacity, oldest first. Returns what is wrong with each file that was left out."""
    storage, weights, staleness, streams = contents
    filled, faults = min(record["counts"]["written"], record["capacity"]), dict[str, str]()
    for digest in (*record["steps"]["files"], *record["targets"]["files"]):
        try:
            store.get(digest)
        except DamagedError as error:
            faults[digest] = str(error)
    by_age = np.roll(np.arange(filled), -record["counts"]["written"])
    is_whole = np.array([digest not in faults for digest in record["steps"]["files"]], np.bool_)
    kept = by_age[is_whole[by_age // record["steps"]["rows"]]][-len(storage.slots) :]
    place = np.full(filled, -1)  # of each stored slot here
    place[kept] = np.arange(len(kept))

    counts, slots = storage.counts[0], storage.slots[: len(kept)]
    counts["written"], slots["search_value"] = len(kept), np.nan
    weights.leaves[: len(kept)], staleness.leaves[: len(kept)] = 1, NEVER_SEARCHED  # unless a file says otherwise
    for group, columns in contents.groups().items():
        rows = record[group]["rows"]
        for start, digest in zip(range(0, filled, rows), record[group]["files"], strict=True):
            if digest not in faults and (is_kept := (places := place[start : start + rows]) >= 0).any():
                for name, stored in read_chunk(store, digest, columns, len(places)).items():
                    columns[name][places[is_kept]] = stored[is_kept]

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
    take_into_use(contents, actions)
    return list(faults.values())
