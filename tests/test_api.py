"""docs/api.md and `__all__` agree, and programs written against an earlier release still run."""

import importlib
import re
import subprocess
import sys

import pytest
from helpers import ROOT, quick_agent
from setuptools import find_packages
from setuptools.config.pyprojecttoml import load_file

_, *SECTIONS = re.split(r"^## `(.+)`$", (ROOT / "docs" / "api.md").read_text(), flags=re.MULTILINE)
PAGE = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))
MODULES = ("", ".agent", ".agent.config.efficientzero", ".config.settings", ".engine.context", ".errors")
MODULES += (".model", ".replay")


def test_the_page_has_every_public_module():
    assert set(PAGE) == {f"lzero_ext{path}" for path in MODULES}


@pytest.mark.parametrize("path", PAGE)
def test_the_page_lists_what_a_module_exports(path):
    module = importlib.import_module(path)
    assert sorted(re.findall(r"^\| `(\w+)`", PAGE[path], re.MULTILINE)) == sorted(module.__all__)
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize(
    "line",
    [
        "from lzero_ext import EfficientZeroAgent, ReplayBuffer, __version__, train_seeds, write_report",
        "from lzero_ext.agent import EfficientZeroAgent",
        "from lzero_ext.agent.config.efficientzero import supported_env_cfg",
        "from lzero_ext.agent.config.efficientzero.gym_cartpole_v0 import cfg",
        "from lzero_ext.config.settings import ModelSettings",
        "from lzero_ext.engine.context import TrainingContext",
        "from lzero_ext.model import NetworkOutput, StateModel",
        "from lzero_ext.replay import *",
    ],
)
def test_the_imports_of_f2bca4es_examples_work(line):
    exec(line, {})


def test_the_policy_has_the_attributes_that_the_page_names():
    policy = quick_agent().policy
    names = ("learn_mode", "collect_mode", "eval_mode", "settings", "network", "learner", "reward_scale")
    assert [name for name in (*names, "observe", "describe") if not hasattr(policy, name)] == []


def test_the_algorithm_loads_no_outside_system():
    code = "import sys, lzero_ext.algorithm.loop; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"ding", "ditk", "gym", "gymnasium", "huggingface_hub", "ray", "lzero_ext.run"}


@pytest.mark.slow
def test_training_and_acting_import_nothing_slow_that_they_do_not_need(tmp_path):
    code = (
        "import gc, sys; from lzero_ext import EfficientZeroAgent\n"
        "agent = EfficientZeroAgent('CartPole-v1'); agent.train(280); agent.act([0, 0, 0, 0])\n"
        "assert gc.isenabled() and not gc.get_freeze_count(); print(*sys.modules)"
    )
    for _ in range(2):  # the first run may have to compile kernels
        loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split())
    assert not loaded & {"pandas", "sklearn", "scipy.stats", "matplotlib", "torch._dynamo", "numba.np.linalg"}


def test_the_config_is_what_di_engine_would_compile():
    from ding.config import compile_config
    from ding.envs import get_env_manager_cls

    agent = quick_agent()
    parts = {"env": agent.env_fn.func, "env_manager": get_env_manager_cls(agent.cfg.env.manager)}
    compiled = compile_config(agent.cfg, **parts, policy=type(agent.policy), evaluator=None, save_cfg=False)
    assert compiled == agent.cfg


def test_every_package_is_shipped():
    shipped = load_file(ROOT / "pyproject.toml")["tool"]["setuptools"]["packages"]
    assert sorted(shipped) == sorted([*find_packages(ROOT, include=["lzero_ext*"]), "lzero_ext.presets"])
