"""Notices when an episode's history predicts its next step clearly better than the latest observation does.

Ridge regressions are compared on the latest steps. Both have the model's latents, so that history gets no credit for
what is only a bend in the dynamics.
"""

import numpy as np
import torch

from lzero_ext.config.settings import PolicySettings
from lzero_ext.model.history import History
from lzero_ext.model.image_inputs import frame_size
from lzero_ext.model.memory import EXACT_STEPS, Memory
from lzero_ext.model.network import Network
from lzero_ext.replay import Transitions

_MOST_STEPS, _LEAST_STEPS, _MOST_FEATURES = 4096, 1000, 400
_MOST_INPUTS = 1024  # and actions, or the steps that are kept would take much memory
_FIRST_UPDATES, _GROWTH = 1000, 2  # of the updates, from one look to the next
_SURPRISES = 0.1  # the share of the steps whose rewards are also judged by themselves
_OF_ERROR, _OF_VARIANCE, _STANDARD_ERRORS = 0.3, 0.1, 5  # that history must take off


class HiddenStateCheck:
    def __init__(self, settings: PolicySettings) -> None:
        model = settings.model
        is_plain = model.players == 1 and not (model.memory or model.images)
        size = max(model.frame_stack_num * frame_size(model), model.action_space_size or 0)
        self._is_on = is_plain and model.num_q_heads > 0 and size <= _MOST_INPUTS
        self._ring: Transitions | None = None
        self._count, self._due = 0, _FIRST_UPDATES

    def note(self, new: Transitions) -> None:
        if not self._is_on:
            return
        if self._ring is None:
            self._ring = Transitions._make(np.zeros((_MOST_STEPS, *x.shape[1:]), x.dtype) for x in new)
        places = (self._count + np.arange(min(len(new.reward), _MOST_STEPS))) % _MOST_STEPS
        for kept, column in zip(self._ring, new, strict=True):
            kept[places] = column[-_MOST_STEPS:]
        self._count += len(places)

    def finding(self, network: Network, updates: int) -> str | None:
        """It looks only now and then."""
        if not (self._is_on and self._ring) or updates < self._due or self._count < _LEAST_STEPS:
            return None
        self._due = _GROWTH * updates
        share, what = gain_from_history(self._ring.select(slice(self._count)), network)
        self._is_on = not share
        if not share:
            return None
        return (
            f"With the episode's history, {what} is predicted with {share:.0%} less error than from the latest "
            "observation alone. If that hides a part of the state, set policy.model.memory to true."
        )


def gain_from_history(steps: Transitions, network: Network) -> tuple[float, str]:
    """The share of the squared error that history takes off, and for what. 0 where it is not clear."""
    steps = steps.select(np.lexsort((steps.serial, steps.env_id)))
    frames, after = steps.observation.astype(np.float32), steps.next_observation.astype(np.float32)
    follows = (np.diff(steps.serial, append=-1) == 1) & (np.diff(steps.env_id, append=-1) == 0)
    memory = Memory((), frames.shape[1], network.actions)
    stored, _ = History(1, memory).along(frames, steps.action, after, follows & ~(steps.terminated | steps.truncated))
    seen, state = memory.seen(frames), memory.state_in(stored[:, frames.shape[1] :])
    taken = memory.after(state, seen, steps.action)[:, 0, memory.seen_width :]
    with torch.no_grad():
        latents = network.model.initial_inference(network.as_input(frames)).latent_state
        latents = torch.cat([latents, network.model.next_latent(latents, network.to_device(steps.action))], 1)
    present = np.column_stack([seen, taken, latents[:, :_MOST_FEATURES].float().cpu().numpy()])
    past = np.concatenate([state[:, :1], state[:, EXACT_STEPS:], state[:, 1:EXACT_STEPS]], 1).reshape(len(seen), -1)
    gains, misses = _gains(present, past, np.column_stack([steps.reward, memory.seen(after) - seen]))
    if gains.any():
        return float(gains.max()), "the next observation" if gains.argmax() else "the reward"
    # A cue decides which action pays, and often only at a few steps.
    for rows in (np.arange(len(seen)), np.sort(misses[:, 0].argsort()[-int(_SURPRISES * len(seen)) :])):
        width = min(len(rows) // 8, _MOST_FEATURES) // max(taken.shape[1], 1)
        now, then = (_products(x[rows, :width], taken[rows]) for x in (seen, past))
        if gain := _gains(np.column_stack([present[rows], now]), then, steps.reward[rows, None])[0][0]:
            return float(gain), "the reward"
    return 0.0, ""


def _gains(present: np.ndarray, past: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[targets] the shares of error that are clearly taken off, and [N, targets] the errors without history."""
    targets = _standardised(targets)
    without, with_past = (_errors(x, targets) for x in (present, np.column_stack([present, past[:, :_MOST_FEATURES]])))
    gain, error = (without - with_past).mean(0), without.mean(0).clip(1e-9, 1)
    doubt = _STANDARD_ERRORS * (without - with_past).std(0) / len(targets) ** 0.5
    gain = np.minimum(gain, error - with_past.mean(0))  # a baseline that is worse than the mean is no baseline
    return gain / error * (gain > np.maximum(doubt, np.maximum(_OF_ERROR * error, _OF_VARIANCE))), without


def _errors(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Squared, in each half of the steps, of the regression that was fitted to the other half."""
    features, errors = _standardised(features), np.empty_like(targets)
    is_even = np.arange(len(targets)) * 8 // len(targets) % 2 == 0
    for fitted in (is_even, ~is_even):
        x = features[fitted]
        weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ targets[fitted])
        errors[~fitted] = (features[~fitted] @ weights - targets[~fitted]) ** 2
    return errors


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (_standardised(a)[:, :, None] * b[:, None]).reshape(len(a), -1)


def _standardised(x: np.ndarray) -> np.ndarray:
    x = np.nan_to_num(x.astype(np.float64))
    spread = x.std(0)
    return (x - x.mean(0)) / np.where(spread > 1e-6 * np.abs(x).max(0), spread, np.inf)
