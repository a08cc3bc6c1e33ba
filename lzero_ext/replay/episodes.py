"""Reads stored steps back as transitions, episode by episode."""

from typing import Any

import numpy as np

from lzero_ext.replay.records import Moves, Transitions
from lzero_ext.replay.storage import STEP, TERMINAL, Storage, read_observations


def steps_by_episode(storage: Storage) -> np.ndarray:
    """The slots that hold a step, with each episode's together and the oldest episode first."""
    slots = storage.slots[: storage.counts[0]["written"]]
    is_step = slots["kind"] == STEP
    is_first = is_step.copy()
    is_first[slots["next"][is_step]] = False
    firsts = np.flatnonzero(is_first)
    following, goes_on, order = slots["next"].tolist(), is_step.tolist(), []
    for index in firsts[np.argsort((firsts - storage.counts[0]["written"]) % len(storage.slots))].tolist():
        while goes_on[index]:
            order.append(index)
            index = following[index]
    return np.array(order, np.int64)


def transitions_at(storage: Storage, indices: np.ndarray, first_serial: int, stack: int) -> Any:
    """As if from environment 0. An episode that is still running ends as truncated."""
    slots, frames = storage.slots[indices], storage.observations
    ends = storage.slots["kind"][slots["next"]]
    observations = np.empty((2, len(indices), stack * frames.shape[1]), frames.dtype)
    read_observations(storage, indices, observations[0])
    read_observations(storage, slots["next"].astype(np.int64), observations[1])
    steps = Transitions(
        env_id=np.zeros(len(indices), np.int64),
        serial=first_serial + np.arange(len(indices)),
        observation=observations[0],
        legal=storage.legal[indices],
        action=storage.vectors[indices] if storage.vectors.shape[1] else slots["action"].astype(np.int64),
        reward=slots["reward"].copy(),
        terminated=ends == TERMINAL,
        truncated=(ends != TERMINAL) & (ends != STEP),
        next_observation=observations[1],
        policy=storage.policies[indices],
        search_value=slots["search_value"].copy(),
        network_value=np.full(len(indices), np.nan, np.float32),
    )
    return Moves._make([*steps, storage.turn_passed[indices, 0]]) if storage.turn_passed.shape[1] else steps
