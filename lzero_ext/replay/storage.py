"""One ring of slots for all environments. A slot holds an observation and, once it is known, the step taken from it.

Each slot links to the next of its episode. The ring overwrites the oldest slot and links point to newer ones, so
whatever follows a live slot is live too. No observation is stored twice, and a running episode is usable at once.
"""

from typing import NamedTuple

import numpy as np

from lzero_ext.kernels.jit import as_float, as_int, kernel, kernel_inline
from lzero_ext.replay.records import Transitions
from lzero_ext.replay.segment_tree import SegmentTree, find_by_mass, new_tree, set_leaf

EMPTY, STEP, LAST, TERMINAL = range(4)  # LAST: truncated there, or the newest of a running episode

SLOT = np.dtype(
    [
        ("next", np.int32),
        ("born", np.uint32),  # transitions pushed before this one, modulo 2³²
        ("action", np.int32),
        ("reward", np.float32),
        ("search_value", np.float32),
        ("uses", np.uint16),
        ("kind", np.uint8),
    ]
)
COUNTS = np.dtype([(name, np.int64) for name in ("written", "pushed", "transitions", "episodes", "uses")])
STREAM = np.dtype([("slot", np.int64), ("serial", np.int64), ("written", np.int64)])  # an environment's open episode
NEVER_SEARCHED = 2**31 - 1  # a leaf of `staleness`; a search at update u makes it NEVER_SEARCHED − 1 − u


class Storage(NamedTuple):
    slots: np.ndarray  # [N] SLOT
    observations: np.ndarray  # [N, size]
    legal: np.ndarray  # [N, A]
    policies: np.ndarray  # [N, A]
    counts: np.ndarray  # [1] COUNTS


def bytes_per_slot(observation_size: int, dtype: np.dtype, actions: int) -> int:
    return SLOT.itemsize + observation_size * dtype.itemsize + actions * (1 + 4) + 2 * (4 + 1)  # the last: two trees


def new_storage(capacity: int, observation_size: int, dtype: np.dtype, actions: int) -> Storage:
    """Zeros cost no memory until they are written."""
    return Storage(
        np.zeros(capacity, SLOT),
        np.zeros((capacity, observation_size), dtype),
        np.zeros((capacity, actions), np.bool_),
        np.zeros((capacity, actions), np.float32),
        np.zeros(1, COUNTS),
    )


def new_trees(capacity: int) -> tuple[SegmentTree, SegmentTree]:
    """Sampling weights and staleness. Both are zero for a slot that holds no step."""
    return new_tree(capacity, np.float32), new_tree(capacity, np.int32)


@kernel_inline
def copy_row(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@kernel_inline
def _claim_slot(storage: Storage, weights: SegmentTree, staleness: SegmentTree, kind: int) -> int:
    counts = storage.counts[0]
    index = counts.written % len(storage.slots)
    slot = storage.slots[index]
    if slot.kind == STEP:
        counts.transitions -= 1
        counts.uses -= slot.uses
        set_leaf(weights, index, as_float(0))
        set_leaf(staleness, index, as_float(0))
    slot.kind, slot.uses = kind, 0
    counts.written += 1
    return index


@kernel
def push(
    storage: Storage,
    weights: SegmentTree,
    staleness: SegmentTree,
    streams: np.ndarray,
    new: Transitions,
    new_weights: np.ndarray,
    update: int,
) -> None:
    counts = storage.counts[0]
    for i in range(len(new.action)):
        stream = streams[new.env_id[i]]
        # The open slot must outlive the claim of one more.
        continues = stream.serial == new.serial[i] and counts.written - stream.written < len(storage.slots) - 1
        index = stream.slot if continues else _claim_slot(storage, weights, staleness, as_int(LAST))
        following = _claim_slot(storage, weights, staleness, as_int(TERMINAL if new.terminated[i] else LAST))
        copy_row(new.observation[i], storage.observations[index])
        copy_row(new.next_observation[i], storage.observations[following])
        copy_row(new.legal[i], storage.legal[index])
        copy_row(new.policy[i], storage.policies[index])
        slot = storage.slots[index]
        slot.kind, slot.next, slot.born = STEP, following, counts.pushed
        slot.action, slot.reward, slot.search_value = new.action[i], new.reward[i], new.search_value[i]
        set_leaf(weights, index, new_weights[i])
        set_leaf(staleness, index, as_float(NEVER_SEARCHED - (0 if np.isnan(slot.search_value) else 1 + update)))
        ended = new.terminated[i] or new.truncated[i]
        stream.slot, stream.serial, stream.written = following, -1 if ended else new.serial[i] + 1, counts.written
        counts.pushed += 1
        counts.transitions += 1
        counts.episodes += ended


@kernel
def draw(
    storage: Storage, weights: SegmentTree, shares: np.ndarray, max_use: int, drawn: np.ndarray, masses: np.ndarray
) -> None:
    """Sample slots by weight, one at a time so that none passes `max_use` (0: no limit) within a batch."""
    for i in range(len(drawn)):
        index = find_by_mass(weights, shares[i])
        slot = storage.slots[index]
        drawn[i], masses[i] = index, weights.leaves[index]
        if slot.uses < 65_535:
            slot.uses += 1
            storage.counts[0].uses += 1
        if slot.uses == max_use:
            set_leaf(weights, index, as_float(0))
