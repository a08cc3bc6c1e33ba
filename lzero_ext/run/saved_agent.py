"""A saved agent's folder: `model.safetensors`, `config.json`, and for people, `README.md` and `replay.mp4`."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from lzero_ext.config.nested import flatten, unflatten
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.outputs import LIBRARY, is_replaceable, require_folder
from lzero_ext.disk.store import require_format
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.run.checkpoint import CHECKPOINT_FORMAT, portable
from lzero_ext.run.migrations import before_format_4, before_q_heads
from lzero_ext.version import __version__

AGENT_FORMAT = 3
CONFIG, WEIGHTS, CARD, VIDEO = "config.json", "model.safetensors", "README.md", "replay.mp4"


def write_agent(folder: Path, checkpoint: Mapping[str, Any], evaluation: Mapping[str, Any]) -> None:
    """It keeps only the weights that the agent acts with, and none of the learner's state."""
    rules = {"rules": json.dumps(checkpoint["rules"], separators=(",", ":"))} if checkpoint.get("rules") else None
    weights = safetensors.torch.save(checkpoint["model"], rules)
    config = {
        "library_name": LIBRARY,
        "format_version": AGENT_FORMAT,
        "library_version": __version__,
        "weights_sha256": _digest(weights),
        "reward_scale": checkpoint["reward_scale"],
        "updates": checkpoint["optimizer"]["steps"],
        "env_steps": checkpoint["last_step"],
        "needs": checkpoint["needs"],
        "spaces": checkpoint["spaces"],
        "was_masked": checkpoint["was_masked"],
        "closeness": checkpoint["closeness"],
        "columns": checkpoint["columns"],
        "evaluation": evaluation,
        "settings": unflatten(portable(flatten(checkpoint["settings"]))),
    }
    (folder / WEIGHTS).write_bytes(weights)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def read_agent(config_path: Path, weights_path: Path) -> dict[str, Any]:
    """The saved agent, in the form of a checkpoint."""
    config = read_config(config_path)
    try:
        require_format("This agent", config["format_version"], AGENT_FORMAT)
        content = weights_path.read_bytes()
        if _digest(content) != config["weights_sha256"]:
            raise CheckpointError(_broken(weights_path, f"is cut off, or does not belong to this {CONFIG}"))
        scale = {"value": float(config["reward_scale"]["value"]), "settled": bool(config["reward_scale"]["settled"])}
        if not 0 < scale["value"] < float("inf") or config["updates"] < 0:
            raise ValueError("reward_scale or updates is out of range")
        optimiser = {"type": config["settings"]["policy"]["optim_type"], "steps": int(config["updates"])}
        with safetensors.safe_open(weights_path, "pt") as file:
            rules = json.loads((file.metadata() or {}).get("rules", "null"))
        checkpoint: dict[str, Any] = {
            "rules": rules,
            "format_version": CHECKPOINT_FORMAT,
            "model": safetensors.torch.load(content),
            "optimizer": optimiser | {"first": {}, "second": {}},
            "reward_scale": scale,
            "settings": before_q_heads(config["settings"]) if config["format_version"] == 1 else config["settings"],
            "last_step": int(config["env_steps"]),
            "needs": list(config["needs"]),
            "spaces": config.get("spaces"),
            "was_masked": bool(config.get("was_masked")),
            "closeness": float(config.get("closeness", 0)),
            "columns": {role: list(map(str, names)) for role, names in dict(config.get("columns") or {}).items()},
        }
        return dict(before_format_4(checkpoint))
    except CheckpointError:
        raise
    except OSError as error:
        raise CheckpointError(_broken(weights_path, f"cannot be read ({error.strerror})")) from None
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise CheckpointError(_broken(config_path, f"is malformed ({error!r})")) from None


def read_config(path: Path) -> dict[str, Any]:
    """Empty if it is another library's."""
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(_broken(path, f"is cut off or unreadable ({error})")) from None
    return config if isinstance(config, dict) and config.get("library_name") == LIBRARY else {}


def is_our_config(path: Path) -> bool:
    try:
        return bool(read_config(path))
    except CheckpointError:
        return False


def require_target(folder: Path) -> None:
    """An earlier saved agent may be replaced, but no other model, and no project's own README."""
    require_folder(folder)
    config = read_config(folder / CONFIG) if is_our_config(folder / CONFIG) else {}

    def belongs(path: Path) -> bool:
        return bool(config) and (path.name != WEIGHTS or _digest(path.read_bytes()) == config.get("weights_sha256"))

    for name in (CONFIG, WEIGHTS, CARD, VIDEO):
        if not is_replaceable(folder / name, belongs):
            raise ConfigError(f"{folder} holds a {name} that is no saved agent's. Choose another folder.")


def copy_files(source: Path, folder: Path) -> None:
    """All are written before any is replaced, so that a full disk leaves an earlier agent whole."""
    with contextlib.ExitStack() as written:
        for path in source.iterdir():
            file = written.enter_context(atomic_file(folder / path.name))
            file.write(path.read_bytes())
            file.flush()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _broken(path: Path, fault: str) -> str:
    return f"{path} {fault}. Copy the agent again; from the Hub, pass force_download=True."
