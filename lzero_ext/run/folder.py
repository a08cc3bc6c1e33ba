"""The run folder, laid out as LightZero's is."""

import itertools
import pprint
import re
from pathlib import Path

from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.run.atomic import atomic_file

FOLDER_FORMAT = 1


class RunFolder:
    def __init__(self, name: str) -> None:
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
        self.videos = self.path / "videos"
        self.summary = self.path / "summary.json"

    @classmethod
    def create(cls, settings: Settings) -> "RunFolder":
        """Take the folder that the settings name or, if that holds anything, the first free one with a suffix."""
        wanted = settings.exp_name or re.sub(r"[^\w.-]", "_", settings.env.env_id or "custom") + "-EfficientZero"
        stem = str(Path(wanted).resolve()) if Path(wanted).name in ("", "..") else str(Path(wanted))
        for name in itertools.chain([wanted], (f"{stem}_{n}" for n in itertools.count(2))):
            folder = cls(name)
            try:
                if folder._claim(settings):
                    break
            except (OSError, ValueError) as error:
                raise ConfigError(f"Cannot make the run folder {name!r}: {error}. Choose another exp_name.") from error
        folder.record(settings)
        if name != wanted:
            logger.info(f"{wanted} is taken, so this run goes to {name}.")
        return folder

    def record(self, settings: Settings) -> None:
        """The settings that the run goes on with."""
        for path in (self.config, self.whole_config):
            with atomic_file(path) as file:
                file.write(self._config_text(settings))

    def numbered_checkpoint(self, updates: int) -> Path:
        return self.checkpoints / f"iteration_{updates}.pth.tar"

    def prune_checkpoints(self, keep: int) -> None:
        matches = (re.fullmatch(r"iteration_(\d+)\.pth\.tar", path.name) for path in self.checkpoints.iterdir())
        for updates in sorted((int(match[1]) for match in matches if match), reverse=True)[keep:]:
            self.numbered_checkpoint(updates).unlink(missing_ok=True)

    def _claim(self, settings: Settings) -> bool:
        if self.path.is_file():
            return False
        self.path.mkdir(parents=True, exist_ok=True)
        if any(self.path.iterdir()):
            return False
        try:
            with self.config.open("xb") as file:  # only one process can win
                file.write(self._config_text(settings))
        except FileExistsError:
            return False
        return True

    def _config_text(self, settings: Settings) -> bytes:
        config = pprint.pformat(settings.model_dump() | {"exp_name": self.name}, width=120, sort_dicts=False)
        return f"format_version = {FOLDER_FORMAT}\nexp_config = {config}\n".encode()
