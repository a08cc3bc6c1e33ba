"""Keeps a Ray that starts here from contacting anything but this machine. Ray has no public switch for that."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

import ray
from ray._private import ray_constants, services

from lzero_ext.errors import ClusterError


@contextlib.contextmanager
def starting_quietly() -> Iterator[None]:
    """A head node that starts inside listens on loopback alone, and has no dashboard process.

    Even with the dashboard and usage statistics off, that process asks cloud metadata addresses where it is running.
    Ray carries on as it does when the dashboard fails to start.
    """
    if not (hasattr(ray_constants, "ENABLE_RAY_CLUSTER") and hasattr(services, "start_api_server")):
        raise ClusterError(f"Ray {ray.__version__} cannot be kept on this machine. Run: pip install 'ray<2.62'")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")  # the first, on any system
    ray_constants.ENABLE_RAY_CLUSTER = False  # it was read at import
    with mock.patch.object(services, "start_api_server", return_value=(None, None)):
        yield
