"""The run folder, laid out as LightZero's is."""

import contextlib
import itertools
import pprint
import re
from collections.abc import Iterator
from pathlib import Path

from lzero_ext.config.settings import Settings
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger

FOLDER_FORMAT = 1


class RunFolder:
    def __init__(self, name: str) -> None:
        self._point_at(name)
        self.is_claimed, self._wanted = True, name

    def _point_at(self, name: str) -> None:
        self.name = name
        self.path = Path(name).expanduser().absolute()  # so that a later chdir moves nothing
        self.checkpoints = self.path / "ckpt"
        self.best_checkpoint = self.checkpoints / "ckpt_best.pth.tar"
        self.latest_checkpoint = self.checkpoints / "ckpt_latest.pth.tar"
        self.curves = self.path / "log" / "serial"
        self.saves = self.path / "saves"
        self.config = self.path / "policy_config.py"
        self.whole_config = self.path / "total_config.py"  # the same, under LightZero's other name
        self.seeds_plan = self.path / "seeds.json"  # only in the folder of several seeds
        self.sweep_plan = self.path / "sweep.json"
        self.videos = self.path / "videos"
        self.outcome = self.path / "outcome.json"
        self.summary = self.path / "summary.json"

    @classmethod
    def create(cls, settings: Settings) -> "RunFolder":
        folder = cls.planned(settings)
        folder.claim(settings)
        return folder

    @classmethod
    def planned(cls, settings: Settings) -> "RunFolder":
        """The folder that `claim` would take now. Nothing is written."""
        folder = cls(settings.exp_name or re.sub(r"[^\w.-]", "_", settings.env.env_id or "custom") + "-EfficientZero")
        folder.is_claimed = False
        with contextlib.suppress(OSError, ValueError):  # `claim` will say what is wrong with it
            next(folder._free_names())
        return folder

    def claim(self, settings: Settings) -> None:
        """Take the folder that the settings name or, if that holds anything, the first free one with a suffix."""
        try:
            next(name for name in self._free_names() if self._take(settings))
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot make the run folder {self.name!r}: {error}. Choose another exp_name.") from error
        self.is_claimed = True
        self.record(settings)
        if self.name != self._wanted:
            logger.info(f"{self._wanted} is taken, so this run goes to {self.name}.")

    def record(self, settings: Settings) -> None:
        """Write the settings that the run goes on with."""
        for path in (self.config, self.whole_config):
            with atomic_file(path) as file:
                file.write(self._config_text(settings))

    def numbered_checkpoint(self, updates: int) -> Path:
        return self.checkpoints / f"iteration_{updates}.pth.tar"

    def prune_checkpoints(self, keep: int) -> None:
        matches = (re.fullmatch(r"iteration_(\d+)\.pth\.tar", path.name) for path in self.checkpoints.glob("*"))
        for updates in sorted((int(match[1]) for match in matches if match), reverse=True)[keep:]:
            self.numbered_checkpoint(updates).unlink(missing_ok=True)

    def _free_names(self) -> Iterator[str]:
        """The wanted name and its numbered variants, where nothing is yet. The folder points at each in turn."""
        wanted = Path(self._wanted)
        stem = str(wanted.resolve() if wanted.name in ("", "..") else wanted)
        for name in itertools.chain([self._wanted], (f"{stem}_{n}" for n in itertools.count(2))):
            self._point_at(name)
            if not (self.path.is_file() or (self.path.is_dir() and any(self.path.iterdir()))):
                yield name

    def _take(self, settings: Settings) -> bool:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with self.config.open("xb") as file:  # only one process can win
                file.write(self._config_text(settings))
        except FileExistsError:
            return False
        return True

    def _config_text(self, settings: Settings) -> bytes:
        config = pprint.pformat(
            settings.model_dump() | {"exp_name": self.name}, width=120, sort_dicts=False, compact=True
        )
        return f"format_version = {FOLDER_FORMAT}\nexp_config = {config}\n".encode()
