"""A run's saves: when one is due, which are kept, and who may write them."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lzero_ext.config.settings import SaveSettings, Settings
from lzero_ext.disk.store import Store, require_format, save_name
from lzero_ext.errors import CheckpointError, DamagedError, FolderInUseError
from lzero_ext.messages import logger
from lzero_ext.replay.archive import files_of
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.run.checkpoint import load_checkpoint, settings_to_store
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.migrations import migrate_save

SAVE_FORMAT = 5

SettingsFor = Callable[[dict[str, Any]], Settings]  # from a save, the settings to go on with


class Saves:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._newest_seen: bytes | None = None
        self._last_step, self._last_time = 0, time.monotonic()

    @functools.cached_property
    def store(self) -> Store:
        """Not before the folder has been claimed, which may change its name."""
        return Store(self._folder.saves)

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

    def read(self, settings_for: SettingsFor) -> tuple[Settings, ReplayBuffer | None, dict[str, Any]]:
        """The settings, the buffer and the trainer's state. If only weights are left: no buffer, and a checkpoint."""
        if not self.store.saves():
            hint = "Give the folder of a run that has started training."
            if (latest := self._folder.latest_checkpoint).exists():
                hint = f"To train on from its weights, use --weights or policy_state_dict= with {latest}."
            raise CheckpointError(f"There is no save to resume in {self._folder.name}. {hint}")
        with self.store.locked():
            self._newest_seen = self._newest()
            try:
                return read_newest(self.store, settings_for)
            except DamagedError as error:
                return self._last_resort(settings_for, error)

    def _last_resort(self, settings_for: SettingsFor, damage: DamagedError) -> tuple[Settings, Any, dict[str, Any]]:
        faults, checkpoints = str(damage).splitlines()[:-1], []
        for path in self._folder.checkpoints.glob("*.pth.tar"):
            with contextlib.suppress(CheckpointError, KeyError):
                checkpoints.append(((found := load_checkpoint(path))["last_step"], path, found))
        if not checkpoints:  # then the run has come no further than its first save
            return read_newest(self.store, settings_for, from_the_start=True)
        step, path, checkpoint = max(checkpoints, key=lambda found: found[:2])
        run = {"given": checkpoint.get("given"), "warm_up": {"is_over": True}}
        settings = settings_for({"settings": checkpoint["settings"], "trainer": run})
        logger.warning(
            f"{' '.join(faults)} The run goes on from the weights in {path}, of step {step:,}. The replay data, the "
            "running episodes and any later steps are lost."
        )
        return settings, None, dict(checkpoint)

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


def read_newest(
    store: Store, settings_for: SettingsFor, from_the_start: bool = False
) -> tuple[Settings, ReplayBuffer, dict[str, Any]]:
    """The newest whole save, or else what is left of the newest. That of step 0 counts only if alone or asked for."""

    def read(saved: dict[str, Any], salvage: bool = False) -> tuple[Settings, ReplayBuffer, dict[str, Any]]:
        require_format("The save", saved["format_version"], SAVE_FORMAT)
        migrate_save(saved)
        settings = settings_for(saved)
        return settings, ReplayBuffer.read_from(store, saved["replay"], settings, salvage), saved["trainer"]

    names = [name for name in store.saves() if from_the_start or name != save_name(0)] or store.saves()
    try:
        return store.read_first_whole(names, read)
    except DamagedError:
        return store.read_first_whole(names, functools.partial(read, salvage=True))
