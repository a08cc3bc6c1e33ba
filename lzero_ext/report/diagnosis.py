"""Tries a run's saved model on its saved data: its error by unroll depth, and whether its latent has collapsed."""

from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.algorithm.bootstrap import bootstrap_for
from lzero_ext.algorithm.randomness import Isolation
from lzero_ext.algorithm.targets import make_targets
from lzero_ext.algorithm.time_limit import TimeLimit
from lzero_ext.algorithm.workers import RunFacts
from lzero_ext.config.resolve import with_values
from lzero_ext.config.settings import PolicySettings, Settings
from lzero_ext.disk.store import Store
from lzero_ext.errors import CheckpointError
from lzero_ext.fast.precision import plain_torch
from lzero_ext.integrations.architectures import build_model
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import per_step, unroll_model
from lzero_ext.replay import Batch
from lzero_ext.run.checkpoint import load_checkpoint
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.saves import read_newest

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
    (time_limit := TimeLimit(settings.policy)).restore(trainer["time_limit"])
    facts = RunFacts(settings.max_env_step, time_limit.clocks())
    batch = facts.fill_in(replay.batch_at(slots, np.ones(len(slots), np.float32), rng, scale))
    with Isolation(rng).active():  # a continuous policy's targets are sampled
        return _measure(network, batch, settings.policy, scale)


def _with_longer_unrolls(saved: dict[str, Any]) -> Settings:
    if "model" in saved["trainer"]["given"]:
        raise CheckpointError("It has a model of its own, and code is never stored.")
    settings = Settings.model_validate(saved["settings"])
    return with_values(settings, {"policy.num_unroll_steps": min(2 * settings.policy.num_unroll_steps, 100)})


@torch.no_grad()
def _measure(network: Network, sampled: Batch, settings: PolicySettings, scale: float) -> Diagnosis:
    bootstrap, horizon = bootstrap_for(network, network.model, settings), settings.prefix_horizon
    steps = Batch._make(map(network.to_device, bootstrap.prepare(sampled)))
    steps = steps._replace(observations=network.as_input(steps.observations))
    batch = make_targets(steps, bootstrap(steps), settings)
    unroll = unroll_model(network.model, batch, network.supports, horizon)
    value_errors = (unroll.values - batch.values).numpy()
    reward_errors = per_step(unroll.value_prefixes - batch.prefixes, horizon).numpy()

    def mean(errors: np.ndarray, is_real: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return scale * (np.abs(errors) * is_real).sum(1) / is_real.sum(1)

    is_step, latents = batch.consistency_mask.numpy(), unroll.latents[0].flatten(1)
    spread = latents.var(0).mean().sqrt() / latents.square().mean().sqrt().clamp_min(1e-12)
    has_collapsed = bool(spread < _COLLAPSED and (batch.observations[0] != batch.observations[0, :1]).any())
    is_state = np.concatenate([np.ones_like(is_step[:1]), is_step])
    return Diagnosis(mean(reward_errors, is_step), mean(value_errors, is_state), has_collapsed)
