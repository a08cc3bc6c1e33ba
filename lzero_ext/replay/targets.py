"""Targets for a batch of unrolls.

The value target at step t is a λ-return cut at a horizon l:

    G_t = r_t + γ·((1 − c_{t+1})·v(s_{t+1}) + c_{t+1}·G_{t+1}),    c = 0 after l steps, and otherwise λ

Off-policy correction either multiplies each c by π′(a) / max π′ (`trace`), or shortens l with the data's age (`age`).
The trace covers the first action too: with its ratio as c, the target is (1 − c)·(the search's value) + c·G_t.
A terminal state has v = 0 and absorbs: past it, reward and value targets are 0 for any action. Where the data just
stops, the target bootstraps from the last observation and everything after it is masked.

EfficientZero V2 uses the latest search's value in place of G_t: always (`search`), or for older data (`mixed`).
"""

import numpy as np

from lzero_ext.fast.jit import kernel, kernel_inline
from lzero_ext.replay.records import Batch, Path
from lzero_ext.replay.storage import STEP, TERMINAL, Storage, copy_row, read_observation
from lzero_ext.replay.target_rule import TargetRule, agreement


@kernel
def fill_batch(
    storage: Storage,
    rule: TargetRule,
    parts: np.ndarray,
    reward_scale: float,
    batch: Batch,
    vectors: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    bootstrap_slots: np.ndarray,
) -> int:
    """Fill a zeroed batch whose `slots` are set and whose `actions`, or their `vectors` [K, B, F], are random.

    `scratch` is [W] slots and [W] floats. Returns M, and bootstrap_slots[:M] are the slots that need a network value.
    """
    (path, agreements), unroll, needed = scratch, len(batch.actions), 0
    for b in range(len(batch.slots)):
        path[0], steps = batch.slots[b], 0  # path[steps] is the last slot within reach
        while steps < len(path) - 1 and storage.slots[path[steps]].kind == STEP:
            path[steps + 1] = storage.slots[path[steps]].next
            steps += 1
        terminal = storage.slots[path[steps]].kind == TERMINAL
        for w in range(steps):
            agreements[w] = agreement(storage, parts, path[w]) if rule.trace else 1.0

        prefix = 0.0
        for k in range(unroll + 1):
            read_observation(storage, path[min(k, steps)], batch.observations[k, b])
            batch.value_mask[k, b] = k <= steps or terminal
            if k < unroll and k % rule.prefix_horizon == 0:
                prefix = 0.0
            if k < steps:
                copy_row(storage.policies[path[k]], batch.policies[k, b])
            if k < min(steps, unroll):
                slot = storage.slots[path[k]]
                batch.actions[k, b], batch.consistency_mask[k, b] = slot.action, 1
                copy_row(storage.vectors[path[k]], vectors[k, b])
                prefix += slot.reward / reward_scale
            if k < unroll:
                batch.prefixes[k, b] = prefix
            if k <= steps:
                known = _spread_return(storage, rule, agreements, path[: steps + 1], k, batch.bootstrap_weights[k, b])
                batch.value_base[k, b] = known / reward_scale

        for w in range(len(path)):
            used = False
            for k in range(unroll + 1):
                used |= batch.bootstrap_weights[k, b, w] != 0
            batch.bootstrap_rows[b, w] = needed if used else -1
            if used:
                bootstrap_slots[needed] = path[w]
                needed += 1
    return needed


@kernel
def fill_path(storage: Storage, slots: np.ndarray, reward_scale: float, path: Path, vectors: np.ndarray) -> None:
    """Fill a path of zeros whose signs are 1. Sampled actions go to `vectors` [W, B, F]."""
    for b in range(len(slots)):
        index = slots[b]
        for w in range(len(path.is_step)):
            slot = storage.slots[index]
            read_observation(storage, index, path.observations[w, b])
            path.is_step[w, b], path.is_terminal[w, b] = slot.kind == STEP, slot.kind == TERMINAL
            if slot.kind == STEP:
                copy_row(storage.legal[index], path.legal[w, b])
                if w < len(path.rewards):
                    path.actions[w, b], path.rewards[w, b] = slot.action, slot.reward / reward_scale
                    copy_row(storage.vectors[index], vectors[w, b])
                    path.signs[w, b] = _sign(storage, index)
                index = slot.next


@kernel_inline
def _sign(storage: Storage, slot: int) -> float:
    """−1 where the step passes the turn, since what the other player then gains is the mover's loss."""
    return -1.0 if storage.turn_passed.shape[1] and storage.turn_passed[slot, 0] else 1.0


@kernel_inline
def _spread_return(
    storage: Storage, rule: TargetRule, agreements: np.ndarray, path: np.ndarray, start: int, weights: np.ndarray
) -> float:
    """The target at path[start]: returns the part that is known, and writes the weight of each network value."""
    last = len(path) - 1
    if start == last:  # no step to learn from, so the target is the value of the true observation
        weights[start] = storage.slots[path[start]].kind != TERMINAL
        return 0.0
    age = (storage.counts[0].pushed - storage.slots[path[start]].born) % 2**32
    searched = storage.slots[path[start]].search_value
    if storage.counts[0].pushed >= rule.search_value_start and age >= rule.search_value_age and not np.isnan(searched):
        return searched
    end = min(start + max(1, rule.td_steps - int(age / rule.steps_per_age)), last)
    known, weight = 0.0, 1.0
    if rule.corrects_first and not np.isnan(searched):
        weight = agreements[start]
        known = (1 - weight) * searched
    for w in range(start + 1, end + 1):
        known += weight * storage.slots[path[w - 1]].reward
        weight *= rule.discount * _sign(storage, path[w - 1])
        slot = storage.slots[path[w]]
        carried = 0.0 if w == end else rule.td_lambda * agreements[w]
        if rule.use_root_value and slot.kind == STEP and not np.isnan(slot.search_value):
            known += weight * (1 - carried) * slot.search_value
        elif slot.kind != TERMINAL:
            weights[w] = weight * (1 - carried)
        weight *= carried
        if abs(weight) < 1e-6:  # too small to be worth a network value
            break
    return known
