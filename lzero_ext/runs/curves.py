"""Sends scalars to TensorBoard and, if asked, to Weights & Biases. The x axis is environment steps."""

import time
from collections.abc import Mapping
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.runs.folder import RunFolder


class Curves:
    """Open for the length of one `train` call."""

    def __init__(self, folder: RunFolder, settings: Settings, wandb_id: str) -> None:
        self._wandb = _start_wandb(folder, settings, wandb_id) if settings.log.wandb else None
        folder.curves.mkdir(parents=True, exist_ok=True)
        # One record for each point. SummaryWriter would write one for each scalar, through a queue and a thread.
        self._records = RecordWriter(str(folder.curves / f"events.out.tfevents.{time.time():.6f}.lzero-ext"))
        self._records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    @property
    def wandb_url(self) -> str | None:
        """None without wandb, and when it is offline."""
        return self._wandb.url if self._wandb and not self._wandb.offline else None

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        self._records.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        self._records.flush()
        if self._wandb:
            self._wandb.log(dict(scalars), step=step)

    def close(self) -> None:
        self._records.close()
        if self._wandb:
            self._wandb.finish()


def _start_wandb(folder: RunFolder, settings: Settings, run_id: str) -> Any:
    import wandb

    try:
        return wandb.init(
            project=settings.log.wandb_project,
            name=folder.path.name,
            id=run_id,
            resume="allow",
            dir=str(folder.path),
            config=settings.model_dump(),
            reinit=True,
        )
    except wandb.Error as error:
        raise ConfigError(f"wandb could not start: {error} Run `wandb login`, or turn log.wandb off.") from error
