"""Spreads whole runs over a cluster, as Ray tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from lzero_ext.config.settings import RaySettings
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.ray.connection import PickledCode, connect, fetch


def spread(
    function: Callable[[int], Any], seeds: Sequence[int], settings: RaySettings, jobs: int | None
) -> Iterator[Any]:
    """`function(seed)` for each, in order. If a task's process or node dies, Ray runs it again."""
    connect(settings.address)
    needs = {"CPU": settings.cpus_per_actor, "GPU": settings.gpus_per_actor}
    for kind, needed in needs.items():
        if needed > max(node["Resources"].get(kind, 0) for node in ray.nodes()):
            raise ConfigError(f"No node has the {needed:g} {kind}s of ray.{kind.lower()}s_per_actor. Lower it.")
    task = ray.remote(_run).options(num_cpus=needs["CPU"], num_gpus=needs["GPU"], scheduling_strategy="SPREAD")
    code, started = PickledCode.of(function), list[Any]()

    def results() -> Iterator[Any]:
        for seed in seeds:
            if jobs and len(started) >= jobs:
                ray.wait(started, num_returns=len(started) - jobs + 1)
            started.append(task.remote(code, seed))
        for seed, reference in zip(seeds, started, strict=True):
            yield fetch(reference, f"Seed {seed}", None)

    return results()


def _run(code: PickledCode, seed: int) -> Any:
    return code.open()(seed)
