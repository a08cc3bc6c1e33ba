"""Replaces an environment's observations with its pictures."""

from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from lzero_ext.envs.interface import read_reset, read_step
from lzero_ext.envs.masks import MASK_KEY, find_mask
from lzero_ext.envs.rendering import render_frame
from lzero_ext.errors import ConfigError

_SIDE = 64


class FromPixels(gymnasium.Wrapper):
    """Observes what `render` shows, shrunk to a small square."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = read_reset(self.env.reset(seed=seed), self.env.observation_space)
        return self._picture(), _with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = read_step(self.env.step(action))
        return self._picture(), reward, terminated, truncated, _with_mask(observation, info)

    def _picture(self) -> np.ndarray:
        frame = render_frame(self._draw, "leave env.from_pixels off", ConfigError)
        return np.array(Image.fromarray(frame).resize((_SIDE, _SIDE), Image.Resampling.BOX))

    def _draw(self) -> Any:
        return self.env.render()


class FromControlCamera(FromPixels):
    """DeepMind Control's first camera, as in the papers. Shadows and reflections would take five times as long."""

    def _draw(self) -> Any:
        plain = {"shadow": False, "reflection": False}
        return self.env.get_wrapper_attr("physics").render(_SIDE, _SIDE, 0, render_flag_overrides=plain)


def _with_mask(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    """It may have been a part of the observation."""
    return info if (mask := find_mask(observation, info)) is None else {**info, MASK_KEY: mask}
