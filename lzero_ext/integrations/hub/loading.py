"""Finds an agent in a repository, a folder or a file, ours or LightZero's, and reads it without running any of it."""

import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.config.lightzero_keys import REANALYZE_RATIO
from lzero_ext.config.resolve import ConfigSource, flat_config, foreign_config
from lzero_ext.envs.space_records import spaces_to_play_without
from lzero_ext.errors import CheckpointError, ConfigError, HubError
from lzero_ext.integrations.lightzero.files import LIGHTZERO_CONFIG, LIGHTZERO_WEIGHTS, WHOLE_CONFIG, settings_of_files
from lzero_ext.integrations.lightzero.model.weights import is_lightzero_checkpoint
from lzero_ext.run import saved_agent
from lzero_ext.run.checkpoint import CheckpointSource, load_checkpoint, portable, stored_settings

Finder = Callable[[str], Path | None]


class StoredAgent(NamedTuple):
    checkpoint: Mapping[str, Any]
    settings: dict[str, Any]  # by dotted key, without those that describe a machine or a run
    reanalyze_ratio: float | None = None  # LightZero's

    def settings_for(
        self, cfg: ConfigSource, env_id: str | None, given: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The `cfg` and the `stored` of `resolve_settings`. `given` names the user's arguments with code."""
        stored, changes = dict(self.settings), flat_config(cfg)
        trained_on, needs = stored.pop("env.env_id", None), self.checkpoint.get("needs", ())
        if "model" in needs and "model" not in given:
            raise ConfigError("This agent has a model of its own, and code is never stored. From Python, pass model=.")
        has_env = env_id or "env" in given or "env.env_id" in changes
        if not (has_env or spaces_to_play_without(self.checkpoint)) and ("env" in needs or not trained_on):
            raise ConfigError(
                "The agent names no Gymnasium id that it was trained on. Give one with --env or env_id=, or from "
                "Python, a function that makes its environment with env=."
            )
        below = {} if env_id else {"env.env_id": trained_on}  # as a config's, so that it may import no module
        if self.reanalyze_ratio is not None and not any("reanalyze" in key for key in changes):
            below[REANALYZE_RATIO] = self.reanalyze_ratio
        return below | changes, stored


def load_weights(source: CheckpointSource) -> Mapping[str, Any]:
    """Reads a checkpoint, or a saved agent's folder as a checkpoint."""
    folder = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if folder and (folder / saved_agent.WEIGHTS).exists():
        return saved_agent.read_agent(folder / saved_agent.CONFIG, folder / saved_agent.WEIGHTS)
    return load_checkpoint(source)


def load_agent(source: str | os.PathLike[str], **hub_options: Any) -> StoredAgent:
    path = Path(source).expanduser()
    if isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not path.exists():
        return _from_hub(source, hub_options)
    if named := [key for key in ("revision", "token", "cache_dir", "force_download") if hub_options.get(key)]:
        raise ConfigError(f"{named[0]} is for a repository on the Hub, but {source} is a path. Leave it out.")
    folder = path if path.is_dir() else path.parent.parent if path.parent.name == "ckpt" else path.parent

    def find(name: str) -> Path | None:
        return folder / name if (folder / name).exists() else None

    if path.is_dir() and (agent := _from_saved_agent(find, path) or _from_zoo(find)):
        return agent
    return _from_checkpoint(path, find(WHOLE_CONFIG) or find(LIGHTZERO_CONFIG))


def _from_hub(repo_id: str, options: dict[str, Any]) -> StoredAgent:
    from lzero_ext.integrations.hub.remote import Repository  # its client takes a while to import

    repository = Repository(repo_id, **options)
    try:
        # Offline, the client retries for half a minute over a file that it lacks, so ask first for what it has.
        agent = _from_zoo(repository.find) if repository.is_cached(LIGHTZERO_WEIGHTS) else None
        agent = agent or _from_saved_agent(repository.find, repo_id) or _from_zoo(repository.find)
    except HubError as error:
        raise HubError(f"{error} If you meant a folder, there is none at {Path(repo_id).absolute()}.") from error
    except CheckpointError:
        if not repository.was_unreachable:
            raise
        agent = None
    if agent:
        return agent
    if repository.was_unreachable:
        raise HubError(
            f"There is no folder {repo_id}, the Hub cannot be reached, and the cache has no whole copy. Check the "
            "path, or else the network, HF_HUB_OFFLINE and local_files_only."
        )
    raise CheckpointError(f"{repo_id} holds neither a saved agent nor LightZero's {LIGHTZERO_WEIGHTS}. Check the id.")


def _from_saved_agent(find: Finder, where: object) -> StoredAgent | None:
    if not (config := find(saved_agent.CONFIG)) or not saved_agent.read_config(config):
        return None
    if not (weights := find(saved_agent.WEIGHTS)):
        raise CheckpointError(f"{where} has no {saved_agent.WEIGHTS}. Copy or push the agent again.")
    return _from_ours(saved_agent.read_agent(config, weights))


def _from_zoo(find: Finder) -> StoredAgent | None:
    if (weights := find(LIGHTZERO_WEIGHTS)) and (config := find(LIGHTZERO_CONFIG)):
        return _from_checkpoint(weights, config)
    return None


def _from_checkpoint(path: Path, config: Path | None) -> StoredAgent:
    checkpoint = load_checkpoint(path)
    if not is_lightzero_checkpoint(checkpoint):
        return _from_ours(checkpoint)
    return StoredAgent(checkpoint, *settings_of_files(checkpoint["model"], config))


def _from_ours(checkpoint: Mapping[str, Any]) -> StoredAgent:
    values, unused = foreign_config(stored_settings(checkpoint))
    if unused:
        warnings.warn(f"These stored keys are unknown here, and have no effect: {', '.join(unused)}.", stacklevel=5)
    return StoredAgent(checkpoint, portable(values))
