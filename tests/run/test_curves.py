import subprocess
import sys

import pytest
from helpers import quick_agent

from lzero_ext.config.settings import Settings
from lzero_ext.run.curves import Curves, read_curves
from lzero_ext.run.folder import RunFolder


def write_points(folder, steps):
    """Returns the file, and its size after each point."""
    curves, sizes = Curves(folder, Settings(), wandb_id=""), []
    for step in steps:
        curves.write(step, {"half": step / 2})
        name, size = max(curves.mark().items())
        sizes.append(size)
    curves.close()
    return folder.curves / name, sizes


def points_in(folder):
    return [(point.step, point.value) for point in read_curves(folder).get("half", [])]


def test_a_file_cut_at_any_byte_gives_its_whole_points_and_the_next_files():
    folder = RunFolder("a run [é]")
    path, sizes = write_points(folder, [1, 2])
    write_points(folder, [3])
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        whole = [(step, step / 2) for step, size in zip([1, 2], sizes, strict=True) if size <= length]
        assert points_in(folder) == [*whole, (3, 1.5)]


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_damaged_last_point_is_left_out(filler):
    folder = RunFolder("run")
    path, (first, second) = write_points(folder, [1, 2])
    content = path.read_bytes()
    for length in range(first, second - 4):
        path.write_bytes(content[:length].ljust(second, filler))
        assert points_in(folder) == [(1, 0.5)]


def test_writing_curves_does_not_import_the_reader():
    """It would import TensorFlow where that is installed."""
    code = "import sys, lzero_ext.run.curves; assert 'tensorboard' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_programs_own_wandb_run_is_logged_to_and_left_open(monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": ".", "CONFIG_DIR": "."}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    try:
        own = wandb.init(dir=".")
        own.log({"mine": 1}, step=1000)
        quick_agent(values={"log.wandb": True}).train(8)
        assert wandb.run is own
        assert own.summary["env_step"] == 8
    finally:
        wandb.teardown()
