"""One ring of slots for all environments. A slot holds an observation and, once it is known, the step taken from it.

Each slot links to the next of its episode. The ring overwrites the oldest slot and links point to newer ones, so
whatever follows a live slot is live too. No observation is stored twice, and a running episode is usable at once.
With frame stacking, a slot keeps only its newest frame, and a link back to the slot before.
"""

from typing import NamedTuple

import numpy as np

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.jit import as_float, as_int, kernel, kernel_inline
from lzero_ext.model.actions import actions_of
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.replay.records import Batch, Transitions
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
_TREE_BYTES = 2 * (4 + 1)  # a leaf, and its share of the inner nodes, in each tree


class Storage(NamedTuple):
    slots: np.ndarray  # [N] SLOT
    observations: np.ndarray  # [N, frame size]
    previous: np.ndarray  # [N, 1] with frame stacking, else [N, 0]
    legal: np.ndarray  # [N, F]
    policies: np.ndarray  # [N, P]
    vectors: np.ndarray  # [N, F] sampled actions, else [N, 0]
    turn_passed: np.ndarray  # [N, 1] in a game, else [N, 0]
    counts: np.ndarray  # [1] COUNTS


def bytes_per_slot(model: ModelSettings, dtype: np.dtype) -> int:
    return sum(column.nbytes for column in new_storage(1, model, dtype)[:-1]) + _TREE_BYTES


def new_storage(capacity: int, model: ModelSettings, dtype: np.dtype) -> Storage:
    """Zeros cost no memory until they are written."""
    actions = actions_of(model)
    return Storage(
        np.zeros(capacity, SLOT),
        np.zeros((capacity, frame_size(model)), dtype),
        np.zeros((capacity, int(model.frame_stack_num > 1)), np.int32),
        np.zeros((capacity, actions.size), np.bool_),
        np.zeros((capacity, actions.policy_size), np.float32),
        np.zeros((capacity, actions.vector_size), np.float32),
        np.zeros((capacity, model.players - 1), np.bool_),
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
def read_observation(storage: Storage, index: int, stack: np.ndarray) -> None:
    """Fill `stack`, oldest frame first. Before the episode's start, or its oldest slot, the first frame repeats."""
    size = storage.observations.shape[1]
    for end in range(len(stack), 0, -size):
        copy_row(storage.observations[index], stack[end - size : end])
        if end > size:
            earlier = storage.previous[index, 0]
            if storage.slots[earlier].kind == STEP and storage.slots[earlier].next == index:
                index = earlier


@kernel
def read_observations(storage: Storage, indices: np.ndarray, stacks: np.ndarray) -> None:
    for i in range(len(indices)):
        read_observation(storage, indices[i], stacks[i])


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
    extras: tuple,
    new_weights: np.ndarray,
    update: int,
) -> None:
    """`extras` are the rows of `vectors` and `turn_passed`. With sampled actions, `new.action` is zeros."""
    vectors, turn_passed = extras
    counts, newest = storage.counts[0], new.observation.shape[1] - storage.observations.shape[1]
    for i in range(len(new.action)):
        stream = streams[new.env_id[i]]
        # The open slot must outlive the claim of one more.
        continues = stream.serial == new.serial[i] and counts.written - stream.written < len(storage.slots) - 1
        index = stream.slot if continues else _claim_slot(storage, weights, staleness, as_int(LAST))
        following = _claim_slot(storage, weights, staleness, as_int(TERMINAL if new.terminated[i] else LAST))
        copy_row(new.observation[i, newest:], storage.observations[index])
        copy_row(new.next_observation[i, newest:], storage.observations[following])
        if newest:
            storage.previous[following, 0] = index
        copy_row(vectors[i], storage.vectors[index])
        copy_row(turn_passed[i], storage.turn_passed[index])
        copy_row(new.legal[i], storage.legal[index])
        copy_row(new.policy[i], storage.policies[index])
        slot = storage.slots[index]
        slot.kind, slot.next, slot.born = STEP, following, counts.pushed
        slot.action, slot.reward, slot.search_value = new.action[i], new.reward[i], new.search_value[i]
        set_leaf(weights, index, as_float(new_weights[i]))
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


@kernel
def fill_batch(storage: Storage, reward_scale: float, batch: Batch, vectors: np.ndarray) -> None:
    """Fill a blank batch that has its `slots`, and listed actions. Sampled ones go to `vectors` [L, B, F]."""
    for b in range(len(batch.slots)):
        index = batch.slots[b]
        for t in range(len(batch.is_step)):
            slot = storage.slots[index]
            read_observation(storage, index, batch.observations[t, b])
            batch.is_step[t, b], batch.is_terminal[t, b] = slot.kind == STEP, slot.kind == TERMINAL
            if t < len(batch.signs):
                batch.signs[t, b] = 1
            if slot.kind != STEP:
                continue
            copy_row(storage.legal[index], batch.legal[t, b])
            copy_row(storage.policies[index], batch.policies[t, b])
            batch.ages[t, b] = (storage.counts[0].pushed - slot.born) % 2**32
            if not np.isnan(slot.search_value):
                batch.search_values[t, b], batch.is_searched[t, b] = slot.search_value / reward_scale, 1
            if t < len(batch.signs):
                batch.actions[t, b], batch.rewards[t, b] = slot.action, slot.reward / reward_scale
                copy_row(storage.vectors[index], vectors[t, b])
                if storage.turn_passed.shape[1] and storage.turn_passed[index, 0]:
                    batch.signs[t, b] = -1
            index = slot.next
