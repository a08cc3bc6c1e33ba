"""Episodes that are given as dicts of arrays, or by Minari."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.interface import read_reward
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.errors import ConfigError
from lzero_ext.logs.account import outliers_in
from lzero_ext.logs.encoding import Steps, checked, each, joined

_KEYS = ("observations", "actions", "rewards", "terminated")
_OPTIONAL_KEYS = ("action_masks", "truncated", "infos")


def steps_of_episodes(
    given: Mapping[int, Any], env: EnvDescription, keeps_outliers: bool
) -> tuple[Steps | None, list[str]]:
    """From episodes by their numbers. Also returns notes for the account."""
    read = {number: steps for number, episode in given.items() if (steps := _read(episode, f"Episode {number}", env))}
    notes = [f"{len(given) - len(read):,} episodes hold no step."] * (len(read) < len(given))
    if not read:
        return None, notes
    starts = np.cumsum([0, *(len(steps.reward) for steps in read.values())])

    def locate(role: str, row: int) -> str:
        index = np.searchsorted(starts, row, "right") - 1
        return f"Episode {list(read)[index]}, {role}s[{row - starts[index]}]"

    steps, reward_notes = checked(joined(list(read.values())), env, locate, keeps_outliers)
    if steps.observation.dtype != np.uint8:
        notes += outliers_in(steps.observation, lambda row, entry: locate("observation", row))
    return steps, notes + reward_notes


def _read(given: Any, name: str, env: EnvDescription) -> Steps | None:
    if hasattr(given, "terminations"):  # Minari's
        arrays = given.observations, given.actions, given.rewards, given.terminations
        given = dict(zip(_KEYS, arrays, strict=True), action_masks=(given.infos or {}).get("action_mask"))
    if not isinstance(given, Mapping):
        raise ConfigError(f"{name} is a {type(given).__name__}. Give a dict of {', '.join(_KEYS)}.")
    for problem, keys in (("lacks", set(_KEYS) - set(given)), ("has", set(given) - {*_KEYS, *_OPTIONAL_KEYS})):
        if keys:
            raise ConfigError(
                f"{name} {problem} {sorted(map(str, keys))}. It takes {', '.join(_KEYS)}, and may have action_masks. "
                "Give arrays that run over several episodes as a DataFrame."
            )
    try:
        observations, rewards = rows_of(given["observations"], env.observation_space), list(given["rewards"])
        actions, masks = rows_of(given["actions"], env.action_space), given.get("action_masks")
        masks = rows_of(masks, env.action_space) if isinstance(masks, Mapping) else masks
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

    def encoded(key: str, convert: Callable[[Any], Any], values: list[Any]) -> np.ndarray:
        return each(convert, values, lambda step: f"{name}, {key}[{step}]")

    def as_numbers(action: Any) -> np.ndarray:
        env.actions.encode(action)  # refuses what is no action
        return env.actions.numbers_of(action)

    found = [find_mask(observations[t], {} if masks is None else {MASK_KEY: masks[t]}) for t in range(len(actions))]
    frames = encoded("observations", env.observations.encode, observations)
    is_last, has_ended = np.arange(len(actions)) == len(actions) - 1, bool(ends["terminated"][-1])
    return Steps(
        observation=frames[:-1],
        next_observation=frames[1:],
        is_unseen=np.zeros_like(is_last),
        action=encoded("actions", as_numbers, actions),
        legal=encoded("action_masks", env.actions.legal, found),
        reward=encoded("rewards", read_reward, rewards),
        terminated=is_last & has_ended,
        truncated=is_last & (not has_ended),
    )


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
