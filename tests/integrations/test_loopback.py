"""A Ray that we start contacts no other address. The hook in no_network/ sees Python's sockets, not those of C++."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

ONE_TASK = "import ray, time; ray.get(ray.remote(lambda: 1).remote()); time.sleep(3)"  # the requests came at once
STARTS = {
    "local": f"from lzero_ext.integrations.ray.connection import connect\nconnect('local')\n{ONE_TASK}",
    "two nodes": "from lzero_ext.integrations.ray.connection import connect\nfrom nodes import two_nodes\n"
    f"with two_nodes() as address:\n    connect(address); {ONE_TASK}",
}


def watched(code):
    """Returns the command lines of the processes that had the hook, and what it stopped."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    path = os.pathsep.join(map(str, [ROOT / "tests/no_network", ROOT / "benchmarks"]))
    Path("stopped").touch()
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables | {"PYTHONPATH": path, "NO_NETWORK_NOTES": os.getcwd()}
    )
    assert done.returncode == 0
    return Path("watched").read_text(), Path("stopped").read_text()


@pytest.mark.parametrize("start", [x if x == "local" else pytest.param(x, marks=pytest.mark.slow) for x in STARTS])
def test_no_process_of_ray_reaches_beyond_this_machine(start):
    processes, stopped = watched(STARTS[start])
    assert stopped == ""
    assert "default_worker.py" in processes
    assert "dashboard.py" not in processes


def test_the_hook_notes_and_stops_an_outside_address():
    """The event alone is raised, so no socket is involved."""
    code = "import sys, pytest\nwith pytest.raises(PermissionError): sys.audit('socket.getaddrinfo', 'outside.invalid')"
    assert "outside.invalid" in watched(code)[1]


def test_a_ray_without_the_private_names_is_refused(monkeypatch):
    from lzero_ext.errors import ClusterError
    from lzero_ext.integrations.ray.loopback import starting_quietly

    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(ClusterError, match="pip install"), starting_quietly():
        pytest.fail("It would have started.")


@pytest.mark.slow
def test_the_first_learners_gpu_is_kept_from_the_others():
    """Ray counts GPUs that it is told of, whether or not they exist."""
    code = """
from lzero_ext.integrations.ray.loopback import starting_quietly
from lzero_ext.integrations.ray.connection import _Placeholder, ray, reserve_own_gpu, spawn
with starting_quietly():
    ray.init("local", num_gpus=3, include_dashboard=False)
held = reserve_own_gpu(1, 60)
others = [spawn(_Placeholder, num_cpus=0, num_gpus=1) for _ in range(2)]
print(*sorted(ray.get([actor.gpu.remote() for actor in others], timeout=60)))
"""
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).endswith("0 2\n")
