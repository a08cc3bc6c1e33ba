"""Writes mp4 files with the ffmpeg that imageio-ffmpeg ships. No display, system ffmpeg or shell is involved."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from lzero_ext.disk.atomic import replace
from lzero_ext.disk.outputs import LIBRARY
from lzero_ext.errors import VideoError

_SIGNATURE = f"comment=made by {LIBRARY}"


class VideoFile:
    """A context manager. The file appears under its name only once ffmpeg has read all its frames back."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self.path = path.absolute()  # so that ffmpeg takes it for neither an option nor a URL
        self._partial = self.path.with_name(f".{path.stem}.partial.mp4")
        self._frames_per_second, self._frames = frames_per_second, 0
        self._writer: Any = None
        self._shape: tuple[int, ...] = ()

    def __enter__(self) -> "VideoFile":
        return self

    def add(self, frame: np.ndarray) -> None:
        if self._writer and frame.shape != self._shape:
            raise VideoError(f"Frames changed shape from {self._shape} to {frame.shape}. Render them all at one size.")
        with self._explained():
            if self._writer is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._partial.unlink(missing_ok=True)  # ffmpeg would follow a link
                self._shape = frame.shape
                self._writer = imageio_ffmpeg.write_frames(
                    str(self._partial),
                    (frame.shape[1], frame.shape[0]),
                    fps=self._frames_per_second,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                    output_params=["-preset", "veryfast", "-movflags", "+faststart", "-metadata", _SIGNATURE],
                )
                self._writer.send(None)
            self._writer.send(frame)
        self._frames += 1

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._writer is None:
            return
        try:
            with self._explained():
                self._writer.close()
                if error_type is None:
                    found, _seconds = imageio_ffmpeg.count_frames_and_secs(str(self._partial))
                    if found != self._frames:
                        raise OSError(f"it holds {found} of {self._frames} frames")
                    replace(self._partial, self.path)
        finally:
            self._partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise VideoError(f"Cannot write {self.path}. Check the folder and the free space. {error}") from error
