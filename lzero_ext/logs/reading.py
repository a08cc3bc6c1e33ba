"""Takes logs in any of their forms."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lzero_ext.envs.description import EnvDescription
from lzero_ext.errors import ConfigError
from lzero_ext.logs.columns import check_columns
from lzero_ext.logs.episodes import LoggedEpisode, episode_of
from lzero_ext.logs.tables import LoggedSteps


def read_logs(logs: Any, env: EnvDescription, columns: Any, decimal: str | None) -> list[LoggedEpisode]:
    check_columns({} if columns is None else columns)
    if decimal not in (None, ".", ","):
        raise ConfigError(f"decimal must be '.' or ',', not {decimal!r}.")
    episodes, has_table = list[LoggedEpisode](), False
    for number, item in enumerate(_items(logs)):
        if isinstance(item, Path) or hasattr(item, "iloc"):
            steps, has_table = LoggedSteps(item, columns or {}, decimal, env.observation_space), True
            episodes += steps.episodes(env.observation_space, env.action_space)
        else:
            episodes.append(episode_of(_from_minari(item) if hasattr(item, "terminations") else item, number, env))
    if episodes and not has_table and (columns or decimal):
        raise ConfigError("columns and decimal are for tables, and these logs are none. Leave them out.")
    return episodes


def minari_dataset(path: Path) -> Any:
    """That of a folder, or None."""
    folder = next((found for found in (path, path / "data") if (found / "metadata.json").is_file()), None)
    if folder is None:
        return None
    try:
        import minari
    except ImportError:
        raise ConfigError(f"{path} is a Minari dataset. Install that with: pip install 'minari[hdf5]'") from None
    if not {"observation_space", "action_space"} <= set(
        minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
    ):
        raise ConfigError(
            f"{path} does not state its spaces, and Minari would run its environment's code to find them."
        )
    return minari.MinariDataset(folder)


def _items(logs: Any) -> Iterator[Any]:
    """Tables and episodes."""
    if isinstance(logs, str | os.PathLike):
        path = Path(logs).expanduser()
        dataset = minari_dataset(path)
        yield from [path] if dataset is None else dataset
    elif isinstance(logs, Mapping) or hasattr(logs, "iloc") or hasattr(logs, "terminations"):
        yield logs
    elif isinstance(logs, Iterable):
        for item in logs:
            yield from _items(item) if isinstance(item, str | os.PathLike) else [item]
    else:
        raise ConfigError(f"fit takes episodes, a table or a Minari dataset, not {type(logs).__name__}.")


def _from_minari(episode: Any) -> dict[str, Any]:
    found = {name: getattr(episode, name) for name in ("observations", "actions", "rewards")}
    masks = (episode.infos or {}).get("action_mask")
    return found | {"terminated": episode.terminations} | ({} if masks is None else {"action_masks": masks})
