"""The suites that come as extras: registers and mends their environments, and names an extra that is missing."""

import contextlib
import ctypes.util
import importlib
import os
import pkgutil
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from lzero_ext.engine.imports import root_logger_untouched
from lzero_ext.errors import ConfigError

_MINATAR_CELL_PIXELS = 32
# What each extra of pyproject.toml installs.
_EXTRA_PACKAGES = {
    "atari": "ale-py 'opencv-python-headless<4.12'",
    "box2d": "'gymnasium[box2d]'",
    "dmc": "'shimmy[dm-control]'",
    "games": "pettingzoo chess open_spiel shimmy",
    "minatar": "minatar",
    "mujoco": "'gymnasium[mujoco]'",
}


def missing_package(env_id: str, extra: str | None, error: Exception) -> ConfigError:
    if extra:
        return ConfigError(f"{env_id} needs the {extra} extra. Install it with: pip install {_EXTRA_PACKAGES[extra]}")
    return ConfigError(f"{env_id} needs a package that is missing: {error}")


def make_game(env_id: str, kwargs: Mapping[str, Any], render: bool) -> Any:
    """From an id such as pettingzoo/connect_four_v3 or open_spiel/pig."""
    library, name = env_id.split("/")
    try:
        make = _classic_game(name, render) if library == "pettingzoo" else _open_spiel_game(name)
    except ImportError as error:
        extra = "games" if error.name in ("pettingzoo", "pyspiel", "shimmy") else None
        raise missing_package(env_id, extra, error) from error
    try:
        return make(**kwargs)
    except Exception as error:  # each game has its own way to object
        raise ConfigError(f"{env_id} cannot be made with env.kwargs = {dict(kwargs)}: {error}") from error


def _classic_game(name: str, render: bool) -> Callable[..., Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # importing a game's module works in every version
        modules = pkgutil.iter_modules(importlib.import_module("pettingzoo.classic").__path__)
        if name not in (games := [module.name for module in modules if re.search(r"_v\d+$", module.name)]):
            raise ConfigError(f"PettingZoo has no classic game {name!r}. Choose one of: {', '.join(games)}.")
        make = importlib.import_module(f"pettingzoo.classic.{name}").env
    # Chess loads its pictures only when it is made.
    return lambda **kwargs: make(**kwargs | ({"render_mode": "rgb_array"} if render else {}))


def _open_spiel_game(name: str) -> Callable[..., Any]:
    if name not in importlib.import_module("pyspiel").registered_names():
        raise ConfigError(f"OpenSpiel has no game {name!r}. Check the spelling.")
    wrapper = importlib.import_module("shimmy.openspiel_compatibility").OpenSpielCompatibilityV0
    return lambda **kwargs: wrapper(game_name=name, config=kwargs)


def register_suite(suite: str | None) -> None:
    if suite == "atari":
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each environment prints a banner
        importlib.import_module("cv2").setNumThreads(1)  # frames are too small to share, and workers are forked
    elif suite == "minatar" and not any(name.startswith("MinAtar/") for name in gymnasium.registry):
        importlib.import_module("minatar.gym").register_envs()
    elif suite == "demo" and "lzero_ext/Crate-v0" not in gymnasium.registry:
        gymnasium.register("lzero_ext/Crate-v0", "lzero_ext.envs.crate:Crate")
    elif suite in ("dmc", "mujoco"):
        with _renderer_chosen(), root_logger_untouched():
            importlib.import_module("mujoco")
            if suite == "dmc":
                _import_control_suite()


@contextlib.contextmanager
def _renderer_chosen() -> Iterator[None]:
    """MuJoCo picks its renderer at import. Its default needs a display, and without one can abort the process."""
    is_open = sys.platform == "linux" and "mujoco" not in sys.modules
    if is_open and not {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        found = (name.lower() for name in ("OSMesa", "EGL") if ctypes.util.find_library(name))
        os.environ["MUJOCO_GL"] = next(found, "disable")
    if is_open and os.environ.get("MUJOCO_GL", "").lower() in ("osmesa", "egl"):
        with contextlib.suppress(ImportError):  # torch may import it later, which would crash on Mesa's LLVM
            importlib.import_module("triton")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glfw")
        yield


def _import_control_suite() -> None:
    # Its thread for rendering is gone before its contexts are freed, which fills the exit with errors.
    os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")
    try:
        importlib.import_module("dm_control.suite")
    except ImportError as error:
        if error.name or os.environ.get("MUJOCO_GL") != "egl":
            raise
        os.environ["MUJOCO_GL"] = "disable"  # EGL has no driver. States need none
        importlib.import_module("dm_control.suite")
    importlib.import_module("shimmy")


class MinAtarFixes(gymnasium.Wrapper):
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


class MujocoFixes(gymnasium.Wrapper):
    """Draws and frees in its own OpenGL context. Gymnasium uses the latest one, which spoils another's pictures."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._renderer = env.get_wrapper_attr("mujoco_renderer")
        self._free = weakref.finalize(self, _free_viewer, self._renderer)

    def render(self) -> Any:
        if self._renderer.viewer:
            self._renderer.viewer.make_context_current()
        return self.env.render()

    def close(self) -> None:
        self._free()
        self.env.close()


def _free_viewer(renderer: Any) -> None:
    if viewer := renderer.viewer:
        viewer.make_context_current()
        viewer.con.free()
        viewer.free()
