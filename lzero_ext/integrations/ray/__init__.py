"""Training on Ray. Nothing here imports Ray until it is asked for."""

import importlib.util
from typing import Any

from lzero_ext.config.settings import RaySettings
from lzero_ext.errors import ConfigError


def require_ray(settings: RaySettings) -> None:
    if importlib.util.find_spec("ray") is None:
        raise ConfigError("Training on Ray needs the ray extra. Install it with: pip install ray")
    if "://" in (settings.address or ""):
        raise ConfigError(
            f"ray.address is {settings.address}, but the process that trains must be on the cluster. "
            "Run it on one of the nodes, or with `ray job submit`, and give HOST:PORT or auto."
        )


def ray_workers(*parts: Any) -> Any:
    """`RayWorkers(*parts)`"""
    from lzero_ext.integrations.ray.workers import RayWorkers

    return RayWorkers(*parts)
