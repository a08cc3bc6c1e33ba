"""A run's saves: when one is due, which are kept, and who may write them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lzero_ext.config.settings import SaveSettings, Settings
from lzero_ext.errors import CheckpointError, FolderInUseError
from lzero_ext.run.checkpoint import settings_to_store
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.migrations import migrate_save
from lzero_ext.run.replay_archive import files_of
from lzero_ext.run.replay_buffer import ReplayBuffer
from lzero_ext.run.store import Store, require_format, save_name

SAVE_FORMAT = 3

SettingsFor = Callable[[dict[str, Any]], Settings]  # from a save, the settings to go on with
Save = tuple[Settings, ReplayBuffer, dict[str, Any]]  # the last is the trainer's state


class Saves:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.store = folder, Store(folder.saves)
        self._newest_seen: bytes | None = None
        self._last_step, self._last_time = 0, time.monotonic()

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """The right to write to the run folder. It is not held between `train` calls, so others can resume."""
        with self.store.locked():
            if self._newest() not in (None, self._newest_seen):
                raise FolderInUseError(
                    f"Another agent has trained in {self._folder.name} since this one did. To go on from where that "
                    "one stopped, resume the folder again."
                )
            try:
                yield
            finally:
                self._newest_seen = self._newest()

    def is_due(self, step: int, settings: SaveSettings) -> bool:
        every = settings.interval_steps
        by_steps = every is not None and step // every > self._last_step // every
        return by_steps or time.monotonic() - self._last_time >= settings.interval_seconds

    def write(self, step: int, settings: Settings, replay: ReplayBuffer, trainer: Mapping[str, Any]) -> None:
        name = save_name(step)
        try:
            saved = {"settings": settings_to_store(settings), "trainer": trainer, "replay": replay.write_to(self.store)}
            self.store.write_index(name, {"format_version": SAVE_FORMAT, **saved}, files_of(saved["replay"]))
            self._prune(name, settings.save.keep)
        finally:
            self.store.sweep()
        self._last_step, self._last_time = step, time.monotonic()

    def read(self, settings_for: SettingsFor) -> Save:
        """To go on from."""
        if not self.store.saves():
            hint = "Give the folder of a run that has started training."
            if (latest := self._folder.latest_checkpoint).exists():
                hint = f"To train on from its weights, use --weights or policy_state_dict= with {latest}."
            raise CheckpointError(f"There is no save to resume in {self._folder.name}. {hint}")
        with self.store.locked():
            self._newest_seen = self._newest()
            return read_newest(self.store, settings_for)

    def _prune(self, newest: str, keep: int) -> None:
        whole = []
        for name in self.store.saves():
            if name > newest or not self.store.files_of(name):  # a later one was passed over as damaged
                (self.store.folder / name).replace(self.store.folder / f"{name}.damaged")
            else:
                whole.append(name)
        for name in whole[keep:]:
            (self.store.folder / name).unlink()

    def _newest(self) -> bytes | None:
        names = self.store.saves()
        return (self.store.folder / names[0]).read_bytes() if names else None


def read_newest(store: Store, settings_for: SettingsFor) -> Save:
    """The newest save that is whole."""

    def read(saved: dict[str, Any]) -> Save:
        require_format("The save", saved["format_version"], SAVE_FORMAT)
        migrate_save(saved)
        settings = settings_for(saved)
        return settings, ReplayBuffer.read_from(store, saved["replay"], settings), saved["trainer"]

    return store.read_first_whole(store.saves(), read)
