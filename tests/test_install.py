"""The package, installed outside the checkout, runs the main job. The git URL installs what is committed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, frames_of
from uv import find_uv_bin

pytestmark = pytest.mark.slow


def run(*command):
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "DISPLAY")}
    return subprocess.run([*map(str, command)], env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_from_a_git_url_then_from_a_wheel_then_editable(tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    pip, command, url = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/lzero-ext", f"git+{ROOT.as_uri()}"
    run(pip, "wheel", "--no-deps", "--wheel-dir", "wheels", url)
    for name, source in (("git", url), ("wheel", next(tmp_path.glob("wheels/*.whl")))):
        run(pip, "install", source)
        assert "10,000 steps took" in run(command, "train", "CartPole-v1", "--video", "--out", name)
        assert len(frames_of(f"{name}/videos/seed_0.mp4")) > 475
        run(pip, "uninstall", "--yes", "lzero-ext")

    assert not any(tmp_path.glob("venv/lib/*/site-packages/lzero_ext"))
    run("git", "clone", "--quiet", ROOT, "clone")
    run(pip, "install", "--editable", "./clone")
    found = run(pip.with_name("python"), "-c", "import lzero_ext; print(lzero_ext.__file__)")
    assert Path(found.strip()) == tmp_path / "clone/lzero_ext/__init__.py"
    assert "Score" in run(command, "evaluate", "wheel", "--episodes", "1")
    shutil.rmtree("venv")


BESIDE_NUMPY_2 = """
from importlib.metadata import version

import gym
from packaging.version import Version

from lzero_ext import EfficientZeroAgent

for name, floor in {"numpy": "2", "flask": "3", "wandb": "0.22.3"}.items():
    assert Version(version(name)) >= Version(floor), name
for env_id in ("CartPole-v1", "Acrobot-v1"):  # gym's step checker uses np.bool8, and its Acrobot np.float_
    cfg = {"log.wandb": True, "env.n_evaluator_episode": 1}
    agent = EfficientZeroAgent(env=lambda: gym.make(env_id, max_episode_steps=20), exp_name=env_id, cfg=cfg)
    assert agent.train(300).updates
    agent.deploy(enable_save_replay=True)
"""


def test_beside_numpy_2_with_di_engines_pins_overridden(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": ".", "CONFIG_DIR": "."}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    uv, python, command = find_uv_bin(), tmp_path / "venv/bin/python", tmp_path / "venv/bin/lzero-ext"
    run("git", "clone", "--quiet", ROOT, "clone")
    run(uv, "venv", "--python", sys.executable, "venv")
    install = ["pip", "install", "--override", "overrides.txt", ".", "numpy>=2", "flask>=3"]
    run(uv, "--directory", "clone", *install, "--python", python)

    assert "10,000 steps took" in run(command, "train", "CartPole-v1", "--video", "--out", "run")
    assert len(frames_of("run/videos/seed_0.mp4")) > 475
    run(command, "report", "run")

    run(python, "-c", BESIDE_NUMPY_2)
    for folder in (Path("CartPole-v1"), Path("Acrobot-v1")):
        assert len(frames_of(folder / "videos/seed_0.mp4")) > 5
        (record,) = folder.glob("wandb/offline-*/*.wandb")
        assert b"test/reward" in record.read_bytes()
    shutil.rmtree("venv")  # gigabytes, which pytest would keep


def test_with_the_lowest_declared_versions(tmp_path):
    uv, python, command = find_uv_bin(), tmp_path / "venv/bin/python", tmp_path / "venv/bin/lzero-ext"
    run("git", "clone", "--quiet", ROOT, "clone")
    run(uv, "venv", "--python", sys.executable, "venv")
    run(uv, "--directory", "clone", "pip", "install", "--resolution", "lowest-direct", "-e", ".", "--python", python)

    assert "10,000 steps took" in run(command, "train", "CartPole-v1", "--video", "--out", "run")
    assert len(frames_of("run/videos/seed_0.mp4")) > 400
    assert "10,100 steps took" in run(command, "resume", "run", "--steps", "100")
    run(command, "report", "run")
    run(command, "save", "run", "--out", "saved", "--episodes", "1")
    assert "Score" in run(command, "evaluate", "saved", "--episodes", "1")
    assert "1,100 steps took" in run(command, "train", "Pendulum-v1", "--steps", "1100")
    shutil.rmtree("venv")
