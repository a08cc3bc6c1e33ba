"""Action repeat, and the small mends that some suites need."""

from typing import Any

import gymnasium
import numpy as np

from lzero_ext.envs.interface import read_reset, read_step
from lzero_ext.envs.masks import find_mask, mask_method_of, mask_rows

_MINATAR_CELL_PIXELS = 32


class ActionRepeat(gymnasium.Wrapper):
    """Stops early at the episode's end, and when the action mask changes, since the action may no longer be legal."""

    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self._repeats, self._mask_method = repeats, mask_method_of(env)
        self.metadata = {**env.metadata, "render_fps": (env.metadata.get("render_fps") or 30) / repeats}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = read_reset(self.env.reset(seed=seed), self.observation_space)
        self._mask = self._mask_now(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = read_step(self.env.step(action))
            total += reward
            if terminated or truncated:
                break
            before, self._mask = self._mask, self._mask_now(observation, info)
            if before != self._mask:
                break
        return observation, total, terminated, truncated, info

    def _mask_now(self, observation: Any, info: dict[str, Any]) -> list | None:
        mask = find_mask(observation, info, self._mask_method)
        return None if mask is None else [row.tolist() for row in mask_rows(mask)]


class MendedMinAtar(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone, and renders pictures that can be watched."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.metadata = {**env.metadata, "render_fps": 10}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0  # a sticky action would outlive its episode
        return self.env.reset(seed=seed)

    def render(self) -> Any:
        cells = (np.asarray(self.env.render()) * 255).astype(np.uint8)
        return cells.repeat(_MINATAR_CELL_PIXELS, 0).repeat(_MINATAR_CELL_PIXELS, 1)
