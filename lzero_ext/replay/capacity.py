"""How many slots a buffer gets, and whether they fit in memory."""

import contextlib
from pathlib import Path

import psutil

from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError

_DEFAULT_CAPACITY, _DEFAULT_BYTES = 1_000_000, 2 * 10**9


def choose_capacity(settings: Settings, slot_bytes: int) -> int:
    capacity, memory = settings.policy.replay_buffer_size, usable_memory()
    if capacity is None:
        capacity = max(min(_DEFAULT_CAPACITY, min(_DEFAULT_BYTES, memory // 2) // slot_bytes), settings.smallest_buffer)
    if capacity * slot_bytes > memory:
        raise ConfigError(
            f"policy.replay_buffer_size of {capacity:,} needs {capacity * slot_bytes / 1e9:,.1f} GB, but this process "
            f"can use {memory / 1e9:,.1f} GB more. Lower it to {memory // 2 // slot_bytes:,} or less."
        )
    return capacity


def grown_capacity(capacity: int, needed: int, slot_bytes: int) -> int:
    """Room for `needed` slots and, as memory allows, for as many new steps as there was before."""
    if needed * slot_bytes > (memory := usable_memory()):
        raise ConfigError(
            f"With these logs, the replay buffer needs {needed * slot_bytes / 1e6:,.0f} MB of memory, but this process "
            f"can use {memory / 1e6:,.0f} MB more. Give fewer steps, or more memory."
        )
    return max(needed, min(needed + capacity, memory // 2 // slot_bytes))


def usable_memory() -> int:
    """The least that the machine, a container or `ulimit` allows, less what this process already takes."""
    process = psutil.Process()
    used = process.memory_info()
    room = [limit - used.rss for limit in (psutil.virtual_memory().total, *control_group_limits())]
    for name, field in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) != psutil.RLIM_INFINITY:
            room.append(limit - getattr(used, field, 0))
    return max(min(room), 0)


def control_group_limits(system: Path = Path("/")) -> list[int]:
    """Docker, Kubernetes and Slurm set these on the process's group or on one above it. psutil does not see them."""
    limits = []
    with contextlib.suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            folder, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents) if controllers in ("", "memory") else ():
                with contextlib.suppress(OSError, ValueError):  # no such level here, or "max"
                    limits.append(int((system / "sys/fs/cgroup" / folder / level / file).read_text()))
    return limits
