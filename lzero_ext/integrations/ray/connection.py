"""Joins or starts Ray, and starts actors and tasks on it with errors that name their cause."""

import copy
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ray
from ray import cloudpickle, exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lzero_ext.config.settings import RaySettings
from lzero_ext.errors import ClusterError, ConfigError, LzeroError
from lzero_ext.integrations.ray.loopback import starting_quietly
from lzero_ext.messages import logger

_STARTED_HERE = "lzero-ext-local"  # a resource that marks the Ray that we start
_RETRIES = 3  # of one task, each on a fresh actor

writable = copy.deepcopy  # arrays from the object store are read-only, which the kernels are not compiled for


def connect(address: str | None) -> None:
    """A Ray that the program has already joined is used as it is. One that we start lasts until the program ends."""
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in ("local", "auto") and str(address).rpartition(":")[2] != joined.rpartition(":")[2]:
            raise ConfigError(f"ray.address is {address}, but this program is connected to {joined}. Use auto.")
        return
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address == "local":
            with starting_quietly():
                ray.init(address, logging_level=logging.ERROR, include_dashboard=False, resources={_STARTED_HERE: 1})
        else:
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise ClusterError(f"Cannot join Ray at {address}. Check it with `ray status`. {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without saving


def reservation(settings: RaySettings, actors: int, gpus: float) -> float:
    """The CPUs for each actor. On a Ray that we started none is reserved, so that a laptop has room for them all."""
    has = ray.cluster_resources()
    cpus = 0.0 if _STARTED_HERE in has else settings.cpus_per_actor
    for kind, needed in (("CPU", cpus * actors), ("GPU", gpus)):
        if needed > has.get(kind, 0):
            lack = f"The actors need {needed:g} {kind}s, and Ray has {has.get(kind, 0):g}."
            if _STARTED_HERE in has:
                raise ConfigError(f"{lack} Lower ray.learners or ray.gpus_per_actor.")
            logger.warning(f"{lack} Waiting {settings.timeout:g} s for more nodes; or lower ray.cpus_per_actor.")
    return cpus


def spawn(kind: type, *arguments: Any, is_replaceable: bool = False, **options: Any) -> Any:
    """An actor. Ray itself restarts a replaceable one, and gives it its task again."""
    restarts = {"max_restarts": -1, "max_task_retries": _RETRIES} if is_replaceable else {}
    return ray.remote(kind).options(**({"scheduling_strategy": "SPREAD"} | restarts | options)).remote(*arguments)


class _Placeholder:
    def gpu(self) -> str:
        return str(ray.get_gpu_ids()[0])


def reserve_own_gpu(index: int, timeout: float) -> list[Any]:
    """An actor that holds this process's GPU, which Ray would otherwise give to another learner."""
    visible, node = os.environ.get("CUDA_VISIBLE_DEVICES"), ray.get_runtime_context().get_node_id()
    own, holders = visible.split(",")[index] if visible else str(index), list[Any]()
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    count = next(int(found["Resources"].get("GPU", 0)) for found in ray.nodes() if found["NodeID"] == node)
    try:
        for _ in range(count):  # Ray cannot be asked for a particular one
            holders.append(spawn(_Placeholder, num_cpus=0, num_gpus=1, scheduling_strategy=here))
            if fetch(holders[-1].gpu.remote(), "The first learner's GPU", timeout) == own:
                return [holders.pop()]
        return []  # Ray does not hand this one out
    finally:
        for holder in holders:
            ray.kill(holder)


def fetch(reference: Any, who: str, timeout: float | None, if_dead: type[ClusterError] = ClusterError) -> Any:
    try:
        return ray.get(reference, timeout=timeout)
    except exceptions.GetTimeoutError:
        raise ClusterError(
            f"{who} did not answer within ray.timeout. See `ray status` for whether the cluster has room for it."
        ) from None
    except exceptions.RayTaskError as error:
        if isinstance(error.cause, LzeroError):
            raise type(error.cause)(f"{who}: {error.cause}") from error
        raise ClusterError(f"{who} failed. {error}") from None
    except exceptions.RayError as error:
        again = f" {_RETRIES + 1} times in a row" * (if_dead is ClusterError)
        raise if_dead(f"{who} died{again} ({type(error).__name__}).") from error


class PickledCode(NamedTuple):
    """The user's code, with the import path that it needs. Ray would unpack it before that path is set."""

    path: list[str]
    content: bytes

    @classmethod
    def of(cls, value: Any) -> "PickledCode":
        try:
            return cls([os.path.abspath(entry) for entry in sys.path], cloudpickle.dumps(value))
        except Exception as error:  # pickle raises many kinds
            raise ConfigError(
                f"env=, model= or other code cannot be sent to Ray: {error}. Open files inside the function."
            ) from error

    def open(self) -> Any:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        try:
            return cloudpickle.loads(self.content)
        except ImportError as error:
            raise ConfigError(f"A node lacks your code ({error}). Install it on every node.") from None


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
