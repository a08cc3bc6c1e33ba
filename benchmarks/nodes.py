"""A real Ray cluster of two nodes on this machine, on loopback. The tests use it too."""

import contextlib
import os
import signal
from collections.abc import Iterator

import ray
from ray.cluster_utils import Cluster

from lzero_ext.integrations.ray.loopback import starting_quietly


@contextlib.contextmanager
def two_nodes() -> Iterator[str]:
    """Yields its address. Each node claims eight CPUs, whatever the machine has."""
    os.environ.update(RAY_enable_worker_prestart="0")
    node, handler = {"num_cpus": 8, "object_store_memory": 2**28}, signal.getsignal(signal.SIGTERM)
    with starting_quietly():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        ray.shutdown()
        cluster.shutdown()
        signal.signal(signal.SIGTERM, handler)
