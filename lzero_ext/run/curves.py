"""Sends scalars to TensorBoard and, if asked, to Weights & Biases. The x axis is environment steps."""

import collections
import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from lzero_ext.config.settings import Settings
from lzero_ext.disk.atomic import sync, writing
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.run.folder import RunFolder

_OUR_FILES = "events.out.tfevents.*.lzero-ext"
_WANDB_STEP = "env_step"


class Point(NamedTuple):
    step: int
    wall_time: float
    value: float


class Curves:
    """Open for the length of one `train` call."""

    def __init__(self, folder: RunFolder, settings: Settings, wandb_id: str) -> None:
        self._wandb: Any
        self._wandb, self._owns_wandb = (
            _start_wandb(folder, settings, wandb_id) if settings.log.wandb else (None, False)
        )
        self._folder, self._latest_step = folder.curves, 0
        self._open()

    @property
    def wandb_url(self) -> str | None:
        """None without wandb, and when it is offline."""
        return self._wandb.url if self._wandb and not self._wandb.offline else None

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._reopen_if_deleted()
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        self._write(Event(wall_time=time.time(), step=step, summary=summary))
        if self._wandb and not self._owns_wandb:  # the steps of that run are the program's own
            self._wandb.log({**scalars, _WANDB_STEP: step})
        elif self._wandb:
            self._latest_step = max(self._latest_step, step)  # it drops earlier ones, such as a score from Ray
            self._wandb.log(dict(scalars), step=self._latest_step)

    def mark(self) -> dict[str, int]:
        """The size of each file of curves, for `cut_back`."""
        self._reopen_if_deleted()
        with writing(self._path), contextlib.suppress(FileNotFoundError):
            sync(self._path)
        return {path.name: path.stat().st_size for path in self._path.parent.glob(_OUR_FILES)}

    def close(self) -> None:
        self._close_file()
        if self._wandb and self._owns_wandb:
            self._wandb.finish()

    def _open(self) -> None:
        self._path = self._folder / _OUR_FILES.replace("*", f"{time.time():.6f}")
        with writing(self._path):
            self._folder.mkdir(parents=True, exist_ok=True)
            # One record for each point. SummaryWriter would write one for each scalar, through a queue and a thread.
            self._records = RecordWriter(str(self._path))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def _close_file(self) -> None:
        with contextlib.suppress(OSError):  # each point was flushed, so `_write` has reported this already
            self._records.close()

    def _reopen_if_deleted(self) -> None:
        if not self._path.exists():
            logger.warning(f"{self._path} was deleted. The curves so far are lost, and go on in a new file.")
            self._close_file()
            self._open()

    def _write(self, event: Event) -> None:
        with writing(self._path):
            self._records.write(event.SerializeToString())
            self._records._writer.flush()  # the records' own `flush` waits for the disk, which `mark` sees to


def cut_back(folder: RunFolder, mark: Mapping[str, int]) -> None:
    """Drop the points since a save, which the resumed run is about to write again."""
    for path in folder.curves.glob(_OUR_FILES):
        with writing(path):
            if path.name not in mark:
                path.unlink()
            elif path.stat().st_size > mark[path.name]:
                os.truncate(path, mark[path.name])


def read_curves(folder: RunFolder) -> dict[str, list[Point]]:
    """Each file up to its first record that is cut off or damaged."""
    # Imported here because training never needs it.
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    curves = collections.defaultdict(list)
    for path in sorted(folder.curves.glob(_OUR_FILES)):
        for event in LegacyEventFileLoader(str(path)).Load():  # the newer one turns scalars into tensors
            for scalar in event.summary.value:
                curves[scalar.tag].append(Point(event.step, event.wall_time, scalar.simple_value))
    return dict(curves)


def _start_wandb(folder: RunFolder, settings: Settings, run_id: str) -> tuple[Any, bool]:
    """The run, and whether it was started here. One that the program has open is logged to, and left open."""
    import wandb

    if wandb.run:
        for group in ("test", "train", "time", "Buffer", "ray"):
            wandb.run.define_metric(f"{group}/*", step_metric=_WANDB_STEP)
        return wandb.run, False
    try:
        run = wandb.init(
            project=settings.log.wandb_project,
            name=folder.path.name,
            id=run_id,
            resume="allow",
            dir=str(folder.path),
            config=settings.model_dump(),
        )
    except wandb.Error as error:
        raise ConfigError(
            f"wandb could not start: {error} Put your key in WANDB_API_KEY, since the `wandb login` of the version "
            "that DI-engine installs refuses new keys. Or turn log.wandb off."
        ) from error
    return run, True
