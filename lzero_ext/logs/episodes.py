"""Episodes that are given as dicts of arrays, or by Minari."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.interface import read_reward
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.logs.account import outliers_in, require_likely_rewards
from lzero_ext.logs.encoding import Locate, Steps, each, encode_actions, require_allowed
from lzero_ext.model.actions import Listed

_KEYS = ("observations", "actions", "rewards", "terminated")
_OPTIONAL_KEYS = ("action_masks", "truncated", "infos")


class _Episode(NamedTuple):
    number: int
    frames: np.ndarray  # [T + 1, size]
    actions: np.ndarray  # [T, n] as they were logged
    legal: np.ndarray  # [T, F]
    rewards: np.ndarray  # [T]
    terminated: bool


def steps_of_episodes(
    given: Mapping[int, Any], env: EnvDescription, kind: Listed, keeps_outliers: bool
) -> tuple[Steps | None, list[str]]:
    """From episodes by their numbers. Also returns notes for the account."""
    read = [_read(episode, number, env) for number, episode in given.items()]
    episodes = [episode for episode in read if episode is not None]
    notes = [f"{len(read) - len(episodes):,} episodes hold no step."] * (len(episodes) < len(read))
    if not episodes:
        return None, notes
    ends = np.cumsum([len(episode.rewards) for episode in episodes])

    def place_in(key: str) -> Locate:
        def locate(row: int) -> str:
            index = np.searchsorted(ends, row, "right")
            return f"Episode {episodes[index].number}, {key}[{row - ends[index] + len(episodes[index].rewards)}]"

        return locate

    logged, legal, rewards = (
        np.concatenate([getattr(x, name) for x in episodes]) for name in ("actions", "legal", "rewards")
    )
    actions = encode_actions(logged, env, place_in("actions"))
    require_allowed(actions, legal, kind, place_in("actions"))
    seen, after = (np.concatenate([x.frames[rows] for x in episodes]) for rows in (slice(-1), slice(1, None)))
    terminated, truncated, is_unseen = np.zeros((3, len(rewards)), np.bool_)
    terminated[ends - 1] = [episode.terminated for episode in episodes]
    truncated[ends - 1] = ~terminated[ends - 1]
    require_likely_rewards(rewards, terminated | truncated, place_in("rewards"), keeps_outliers)
    notes += outliers_in(seen, lambda row, entry: place_in("observations")(row)) if seen.dtype != np.uint8 else []
    notes += outliers_in(rewards[:, None], lambda row, entry: place_in("rewards")(row))
    return Steps(seen, after, is_unseen, actions, legal, rewards, terminated, truncated), notes


def _read(given: Any, number: int, env: EnvDescription) -> _Episode | None:
    name, given = f"Episode {number}", _from_minari(given) if hasattr(given, "terminations") else given
    if not isinstance(given, Mapping):
        raise ConfigError(f"{name} is a {type(given).__name__}. Give a dict of {', '.join(_KEYS)}.")
    for problem, keys in (("lacks", set(_KEYS) - set(given)), ("has", set(given) - {*_KEYS, *_OPTIONAL_KEYS})):
        if keys:
            raise ConfigError(
                f"{name} {problem} {sorted(map(str, keys))}. It takes {', '.join(_KEYS)}, and may have action_masks. "
                "Give arrays that run over several episodes as a DataFrame."
            )
    try:
        observations, actions = rows_of(given["observations"], env.observation_space), list(given["actions"])
        rewards, masks = list(given["rewards"]), given.get("action_masks")
        lengths = {"observations": (len(observations), 1), "rewards": (len(rewards), 0)}
        lengths |= {} if masks is None else {"action_masks": (len(masks), 1)}
        ends = {key: np.ravel(given[key]) for key in ("terminated", "truncated") if given.get(key) is not None}
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{name} must have one entry for each step under each key ({error!r}).") from None
    for key, (length, more) in lengths.items():
        if length != len(actions) + more:
            why = ": one before each action, and one after the last" * more
            raise ConfigError(
                f"{name} has {len(actions)} actions and {length} {key}. It needs {len(actions) + more}{why}."
            )
    for key, flags in ({"terminated": np.array([None])} | ends).items():
        if flags.size not in (1, len(actions)) or not np.isin(flags, (0, 1)).all() or flags[:-1].any():
            raise ConfigError(f"{name}'s {key} must be one boolean, or one for each step and true only at the last.")
    if not actions:
        return None

    def place_in(key: str) -> Locate:
        return lambda step: f"{name}, {key}[{step}]"

    def as_numbers(action: Any) -> np.ndarray:
        env.actions.encode(action)  # refuses what is no action
        return np.ravel(action).astype(np.float64)

    found = [find_mask(observations[t], {} if masks is None else {MASK_KEY: masks[t]}) for t in range(len(actions))]
    return _Episode(
        number,
        each(env.observations.encode, observations, place_in("observations")),
        each(as_numbers, actions, place_in("actions")),
        each(env.actions.legal, found, place_in("action_masks")),
        each(read_reward, rewards, place_in("rewards")).astype(np.float32),
        bool(ends["terminated"][-1]),
    )


def _from_minari(episode: Any) -> dict[str, Any]:
    found = {name: getattr(episode, name) for name in ("observations", "actions", "rewards")}
    masks = (episode.infos or {}).get("action_mask")
    return found | {"terminated": episode.terminations} | ({} if masks is None else {"action_masks": masks})


def minari_dataset(path: Path) -> Any:
    """That of a folder, or None."""
    folder = next((found for found in (path, path / "data") if (found / "metadata.json").is_file()), None)
    if folder is None:
        return None
    try:
        import minari
    except ImportError:
        raise ConfigError(f"{path} is a Minari dataset. Install that with: pip install 'minari[hdf5]'") from None
    with _refusing_damage(path):
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ConfigError(
                f"{path} does not state its spaces, and Minari would run its environment's code to find them."
            )
        if metadata["minari_version"] not in minari.supported_dataset_versions:
            raise ConfigError(
                f"{path} was written by Minari {metadata['minari_version']}, which Minari {minari.__version__} cannot "
                "read. Later ones need NumPy 2: install with overrides.txt, as the README says, and upgrade minari."
            )
        return minari.MinariDataset(folder)


def minari_episodes(dataset: Any) -> list[Any]:
    with _refusing_damage(dataset.storage.data_path):
        return list(dataset)


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ConfigError, MemoryError):
        raise
    except Exception as error:  # Minari, h5py and Arrow each have their own, and Minari asserts
        raise ConfigError(f"Cannot read the Minari dataset {path}, which may be damaged: {error!r:.200}") from None
