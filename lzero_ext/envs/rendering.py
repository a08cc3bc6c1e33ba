"""Gets a picture from an environment, with no display."""

import contextlib
import os
import re
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lzero_ext.errors import VideoError

_REMEDY = 'Give the environment a render() that returns a [height, width, 3] uint8 array in render_mode="rgb_array"'


@contextlib.contextmanager
def headless() -> Iterator[None]:
    """Keeps pygame from looking for a screen and a sound card, and from greeting."""
    defaults = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def picture_of_text(text: str) -> np.ndarray:
    """With each character in a cell of its own, so that a board lines up."""
    picture, font = Image.new("RGB", (480, 400), "white"), ImageFont.load_default(24)
    pen = ImageDraw.Draw(picture)
    for row, line in enumerate(text.splitlines()):
        for column, character in enumerate(line):
            pen.text((16 + column * (32 if len(line) < 15 else 13), 20 + row * 32), character, "black", font, "mm")
    return np.asarray(picture)


def frame_rate_of(env: Any) -> float:
    return env.metadata.get("render_fps") or 30


def lacks_rgb_array(env: Any) -> bool:
    """Whether it lists its render modes, and rgb_array is not among them."""
    return "rgb_array" not in (env.metadata.get("render_modes") or ["rgb_array"])


def switch_to_pictures(env: Any) -> bool:
    """Sets the render mode to rgb_array if it has none. Returns whether it did."""
    if switches := env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        try:
            env.unwrapped.render_mode = "rgb_array"
        except AttributeError:  # a property that cannot be set
            return False
    return switches


def render_frame(
    render: Callable[[], Any], otherwise: str = "deploy without a video", fault: type[Exception] = VideoError
) -> np.ndarray:
    """[H, W, 3] uint8, with the even sides that players need. `otherwise` is how to do without it."""
    remedy = f"{_REMEDY}, or {otherwise}."
    try:
        with headless():
            frame = np.asarray(render())
    except Exception as error:
        if re.search("OpenGL|EGL|MUJOCO_GL", repr(error)):
            remedy = f"Without a display, install OSMesa (libosmesa6 on Debian), or {otherwise}."
        raise fault(f"The environment cannot render ({error!r}). {remedy}") from error
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or frame.dtype != np.uint8 or not frame.size:
        found = f"{frame.dtype} of shape {frame.shape}" if frame.ndim else reprlib.repr(frame.item())
        raise fault(f"The environment rendered no picture, but {found}. {remedy}")
    frame = frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]
    if frame.shape[0] % 2 or frame.shape[1] % 2:
        frame = np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), mode="edge")
    return np.ascontiguousarray(frame)
