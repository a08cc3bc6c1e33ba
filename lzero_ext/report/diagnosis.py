"""Tries a run's saved model on its saved data: its error by unroll depth, and whether its latent has collapsed."""

from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import Settings
from lzero_ext.errors import CheckpointError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.integrations.architectures import build_model
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import Targets, unroll_model
from lzero_ext.replay import Batch
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.saves import read_newest
from lzero_ext.run.store import Store

_ROWS, _ROWS_WITH_IMAGES = 1024, 128
_COLLAPSED = 0.01  # the latent's spread over observations, as a share of its size


class Diagnosis(NamedTuple):
    """Mean absolute errors in the user's rewards, up to twice the trained depth. NaN where no episode lasts so long."""

    reward_errors: np.ndarray  # [depth], from depth 1
    value_errors: np.ndarray  # [depth + 1], from depth 0, against the value targets
    has_collapsed: bool


def diagnose(folder: RunFolder) -> Diagnosis:
    """From the newest whole save."""
    store = Store(folder.saves)
    if not store.saves():
        raise CheckpointError("It has no save.")

    settings, replay, trainer = read_newest(store, _with_longer_unrolls)
    policy = trainer["policy"]
    if not len(replay):
        raise CheckpointError("Its save holds no steps.")
    if not policy["checkpoint"]["last_iter"]:
        raise CheckpointError("It has had no update yet.")
    with torch.random.fork_rng(devices=[]), plain_torch():
        network = Network(build_model(settings.policy), settings.policy, torch.device("cpu"))
    network.model.load_state_dict(load_checkpoint(policy["checkpoint"])["model"])
    rng, scale = np.random.default_rng(0), policy["reward_scale"]["value"]
    slots = rng.choice(replay.held_slots(), _ROWS_WITH_IMAGES if network.takes_bytes else _ROWS)
    batch = replay.batch_at(slots, np.ones(len(slots), np.float32), rng, scale)
    return _measure(network, batch, settings.policy.prefix_horizon, scale)


def _with_longer_unrolls(saved: dict[str, Any]) -> Settings:
    if "model" in saved["trainer"]["given"]:
        raise CheckpointError("It has a model of its own, and code is never stored.")
    settings = Settings.model_validate(saved["settings"])
    return with_values(settings, {"policy.num_unroll_steps": min(2 * settings.policy.num_unroll_steps, 100)})


@torch.no_grad()
def _measure(network: Network, batch: Batch, horizon: int, scale: float) -> Diagnosis:
    known = {name: torch.from_numpy(getattr(batch, name)) for name in Targets._fields if name in Batch._fields}
    known |= dict.fromkeys(("values", "first_q"), torch.zeros(()))  # unrolling needs no targets
    steps = Targets(**known | {"observations": network.as_input(batch.observations)})
    unroll = unroll_model(network.model, steps, network.supports, horizon)
    values, prefixes = unroll.values.numpy(), unroll.value_prefixes.numpy()
    bootstraps = network.values(batch.bootstrap_observations, batch.bootstrap_rows).numpy()
    value_errors = values - batch.value_base - (batch.bootstrap_weights * bootstraps).sum(-1)
    prefix_errors, continues = prefixes - batch.prefixes, (np.arange(len(prefixes)) % horizon > 0)[:, None]
    reward_errors = prefix_errors - continues * np.roll(prefix_errors, 1, 0)  # a reward is a difference of prefixes

    def mean(errors: np.ndarray, is_real: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return scale * (np.abs(errors) * is_real).sum(1) / is_real.sum(1)

    is_step, latents = batch.consistency_mask, unroll.latents[0].flatten(1)
    spread = latents.var(0).mean().sqrt() / latents.square().mean().sqrt().clamp_min(1e-12)
    has_collapsed = bool(spread < _COLLAPSED and (batch.observations[0] != batch.observations[0, :1]).any())
    is_state = np.concatenate([np.ones_like(is_step[:1]), is_step])
    return Diagnosis(mean(reward_errors, is_step), mean(value_errors, is_state), has_collapsed)
