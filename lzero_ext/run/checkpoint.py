"""Checkpoints: dictionaries of tensors and plain values, which load without running any code."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.settings import Settings
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.store import require_format
from lzero_ext.errors import CheckpointError, DamagedError
from lzero_ext.messages import logger
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.migrations import before_format_4, before_q_heads, checkpoint_settings

CHECKPOINT_FORMAT = 4
ARCHITECTURE = (
    *("policy.model.", "policy.use_value_prefix", "policy.lstm_horizon_len"),
    *("env.action_repeat", "env.manually_discretization", "env.each_dim_disc_size", "env.max_listed_actions"),
    *("env.image_layout", "env.from_pixels", "env.atari."),
)
_ACTING = (
    *("policy.search", "policy.num_simulations", "policy.backup", "policy.prior_temperature", "policy.discount_factor"),
    *(
        "policy.eval_num_simulations",
        "policy.search_weight",
    ),
    *("policy.plan_with", "policy.simulator_search", "policy.rollout_steps"),
    *(
        "policy.max_num_considered_actions",
        "policy.max_inner_actions",
        "policy.gumbel_",
        "policy.pb_c_",
        "policy.value_delta_max",
    ),
    *("policy.num_sampled_actions", "policy.num_inner_sampled_actions", "policy.wide_sample_", "policy.blind_sample_"),
)
_LOCAL = (
    *("exp_name", "log.", "save.", "ray.", "env.manager.", "env.allow_changed_spaces"),
    *("policy.device", "policy.num_threads", "policy.replay_buffer_size"),
)

CheckpointSource = Mapping[str, Any] | str | os.PathLike[str]


def save_checkpoint(state: Mapping[str, Any], *paths: Path) -> None:
    content = io.BytesIO()
    torch.save(state, content)
    for path in paths:
        with atomic_file(path) as file:
            file.write(content.getbuffer())


def load_checkpoint(source: CheckpointSource) -> Mapping[str, Any]:
    """From a dictionary, a file, or a run folder (its best checkpoint). Bare model weights will do too."""
    state = _read(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
    if isinstance(state, Mapping) and state and all(isinstance(value, torch.Tensor) for value in state.values()):
        state = {"model": state}
    if not isinstance(state, Mapping) or not isinstance(state.get("model"), Mapping):
        raise CheckpointError("This is no checkpoint: expected a dictionary with the weights under 'model'.")
    version = state.get("format_version", CHECKPOINT_FORMAT)
    require_format("The checkpoint", version, CHECKPOINT_FORMAT)
    if version < 3:
        settings = checkpoint_settings(state.get("settings", {}), version)
        return {**state, "format_version": CHECKPOINT_FORMAT, "settings": settings}
    names = list(map(str, state["model"]))
    if "settings" not in state and "dynamics.0.inner.weight" in names:  # bare weights of the built-in model
        settings = {"policy": {"model": {"model_type": "mlp"}}} if "encoder.mlp.layers.0.weight" in names else {}
        has_q_heads = any(name.startswith("q_heads.") for name in names)
        state = {**state, "settings": settings if has_q_heads else before_q_heads(settings)}
    return before_format_4(state)


def _read(path: Path) -> Any:
    if path.is_dir():
        run = RunFolder(str(path))
        try:
            return _read(run.best_checkpoint)
        except DamagedError as error:
            if not run.latest_checkpoint.is_file():
                raise
            latest = _read(run.latest_checkpoint)
            logger.warning(f"{error} Using {run.latest_checkpoint} instead.")
            return latest
    if not path.is_file():
        raise CheckpointError(
            f"There is no checkpoint at {path}. Give a checkpoint file, or the folder of a trained run."
        )
    try:
        _verify_checksums(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a bad file
        raise DamagedError(
            f"Cannot load {path}: it is damaged, or holds objects other than tensors and plain values, which are "
            f"never unpickled ({type(error).__name__}). Use another checkpoint."
        ) from error


def _verify_checksums(path: Path) -> None:
    """torch writes the zip file's checksums, unless told not to, but never verifies them."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (name := archive.testzip()):
                raise zipfile.BadZipFile(name)


def settings_to_store(settings: Settings) -> dict[str, Any]:
    return plain(settings.model_dump() | {"exp_name": None})  # the folder may move


def stored_settings(state: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the checkpoint was trained with, by dotted key."""
    return flatten(plain(state.get("settings", {})))


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that describe a machine or a run, and not the agent."""
    return {key: value for key, value in values.items() if not key.startswith(_LOCAL)}


def acting_settings(state: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings that decide, beside the weights, which action the agent takes."""
    return {key: value for key, value in stored_settings(state).items() if key.startswith(_ACTING)}


def architecture_settings(state: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings without which the weights would not fit, or would mean something else."""
    return {key: value for key, value in stored_settings(state).items() if key.startswith(ARCHITECTURE)}
