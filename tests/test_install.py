"""The package, installed outside the checkout, runs the main job. The git URL installs what is committed."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT, frames_of

pytestmark = pytest.mark.slow


def run(*command):
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DISPLAY")}
    return subprocess.run([*map(str, command)], env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_from_a_git_url_and_from_a_wheel(tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    pip, command, url = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/lzero-ext", f"git+{ROOT.as_uri()}"
    run(pip, "wheel", "--no-deps", "--wheel-dir", "wheels", url)
    for name, source in (("git", url), ("wheel", next(tmp_path.glob("wheels/*.whl")))):
        run(pip, "install", source)
        assert "10,000 steps took" in run(command, "train", "CartPole-v1", "--video", "--out", name)
        assert len(frames_of(f"{name}/videos/seed_0.mp4")) > 475
        run(pip, "uninstall", "--yes", "lzero-ext")
