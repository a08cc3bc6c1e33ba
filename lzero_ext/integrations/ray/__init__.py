"""Training on Ray. Nothing here imports Ray until it is asked for."""

import importlib.util
from functools import partial
from typing import Any

import torch

from lzero_ext.config.settings import RaySettings
from lzero_ext.errors import ConfigError


def require_ray(settings: RaySettings) -> None:
    if importlib.util.find_spec("ray") is None:
        raise ConfigError("Training on Ray needs the ray extra. Install it with: pip install 'ray<2.62'")
    if settings.learners > 1 and torch.__version__ < "2.8":  # its own comparison, by release
        raise ConfigError(f"Several learners need torch 2.8 or later, not {torch.__version__}. Upgrade it.")
    if "://" in (settings.address or ""):
        raise ConfigError(
            f"ray.address is {settings.address}, but the process that trains must be on the cluster. "
            "Run it on one of the nodes, or with `ray job submit`, and give HOST:PORT or auto."
        )


def ray_loop(env: Any, model: Any) -> Any:
    """A `Loop` whose workers are Ray's actors. The arguments are the user's code, which the actors need too."""
    from lzero_ext.algorithm.loop import Loop
    from lzero_ext.integrations.ray.workers import RayWorkers

    return partial(Loop, distribute=partial(RayWorkers, env=env, model=model))
