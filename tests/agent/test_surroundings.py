"""The views of a grid that are centred on its lone things."""

import runpy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, quick_agent
from hypothesis import given
from hypothesis import strategies as st
from toys import Match

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.model.surroundings import Surroundings

SHAPE = 6, 9, 2


def grids(count, seed=0):
    """Plane 0 has one 2 and several 1s, and plane 1 a crowd."""
    rng = np.random.default_rng(seed)
    found = (rng.random((count, *SHAPE)) < 0.3).astype(np.uint8)
    places = rng.integers(SHAPE[:2], size=(count, 2))
    found[np.arange(count), places[:, 0], places[:, 1], 0] = 2
    return found, places


def surveyed(frames):
    (image,) = ObservationCodec(spaces.Box(0, 2, SHAPE, np.uint8), "auto", "channels_last").images
    module = Surroundings(image)
    module.observe(frames.reshape(len(frames), -1).astype(np.float32))
    return module


def read_by(module, grid):
    """What the layer gets from each view."""
    read = []
    hook = module.linear.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    module(torch.tensor(grid, dtype=torch.float32).view(1, -1))
    hook.remove()
    return read[0].view(len(module.things), -1).numpy()


@given(st.integers(0, 1000))
def test_a_view_is_the_cells_around_the_lone_thing_and_its_place(seed):
    (grid,), ((y, x),) = grids(1, seed)
    first, *spare = read_by(surveyed(grids(30)[0]), grid)
    window = np.pad(grid, ((3, 3), (3, 3), (0, 0)))[y : y + 7, x : x + 7]
    expected = [*(1.5 * window).transpose(1, 2, 0).ravel(), *3 * np.eye(6)[y], *3 * np.eye(9)[x]]
    assert first.tolist() == expected
    assert not np.any(spare)


def test_the_choice_of_things_ends_with_the_survey_and_is_stored_with_the_weights():
    frames, others = grids(500)[0], np.zeros((5000, np.prod(SHAPE)), np.float32)
    module, blank = surveyed(frames), surveyed(others[:1])
    assert not read_by(blank, frames[0]).any()
    before = read_by(module, frames[0])
    module.observe(others)
    blank.load_state_dict(module.state_dict())
    assert before.any()
    assert read_by(module, frames[0]).tolist() == read_by(blank, frames[0]).tolist() == before.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("stack", [1, 2])
def test_an_agent_with_views_is_compiled_saved_and_exported(stack):
    cues, values = list(grids(2)[0]), {"policy.model.frame_stack_num": stack, "policy.plan_with": "model"}
    agent = quick_agent(make := lambda: Match(spaces.Box(0, 2, SHAPE, np.uint8), cues), values)
    agent.train(400)
    assert "fused search and fused updates" in agent.policy.describe()
    assert (agent.policy.network.model.encoder.towers[0].surroundings.things == 2).any()
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved", env=make)
    assert loaded.batch_evaluate(10).eval_value == agent.batch_evaluate(10).eval_value == 1
    assert agent.export_onnx("agent.onnx").agent.eval_value == 1


@pytest.mark.slow
def test_an_arcade_game_with_chance_and_hidden_clocks_is_learnt():
    """Random play scores 0.4."""
    meteors = runpy.run_path(str(ROOT / "benchmarks" / "small_tasks.py"))["Meteors"]
    agent = EfficientZeroAgent(env=meteors)
    agent.train(16_000)
    assert agent.policy.planner.is_ready
    assert agent.batch_evaluate(seeds=range(20)).eval_value > 3
