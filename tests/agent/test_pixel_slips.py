"""What is easily got wrong with a screen is either handled or named."""

import ctypes.util
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import quick_agent
from toys import Match

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.errors import ConfigError

COLOUR = spaces.Box(0, 255, (32, 32, 3), np.uint8)
FLOATS = spaces.Box(0, 255, (32, 32, 3), np.float32)


def showing(space, value=None):
    return lambda: Match(space, [space.sample() if value is None else np.full(space.shape, value, space.dtype)] * 2)


@pytest.mark.parametrize("kind", ["plain", "subprocess", "vector"])
def test_an_image_that_would_be_rounded_to_black_is_refused(kind):
    make = showing(FLOATS, 0.45)
    env = (lambda: gymnasium.vector.SyncVectorEnv([make] * 2)) if kind == "vector" else make
    with pytest.raises(ConfigError, match="declare bounds of 0 and 1"):
        quick_agent(env, {"env.manager.type": "subprocess"} if kind == "subprocess" else {})


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("high", "value", "stored"), [(255, 0, 0), (255, 1, 1), (255, 9.7, 10), (1, 0.45, 115)])
def test_a_dark_image_that_survives_rounding_is_taken(high, value, stored):
    agent = quick_agent(showing(spaces.Box(0, high, (32, 32, 3), np.float32), value))
    agent.train(8)
    assert (agent.replay.sample(4).observations[0] == stored).all()


def test_weights_that_were_trained_on_such_an_image_still_load():
    quick_agent(showing(FLOATS, 9.0), exp_name="run").train(4)
    agent = EfficientZeroAgent.from_pretrained("run", env=showing(FLOATS, 0.45))
    assert agent.batch_evaluate(1).scores[0] in (0, 1)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("values", "frames"),
    [
        ({}, 4),
        ({"preset": "paper"}, 4),
        ({"policy.model.num_q_heads": 0}, 4),
        ({"policy.model.spatial_latent": True}, 4),
        ({"preset": "paper", "policy.model.frame_stack_num": 2}, 2),
    ],
)
def test_every_recipe_sees_motion_on_a_screen(values, frames):
    assert quick_agent(showing(COLOUR), values).cfg.policy.model.frame_stack_num == frames


@pytest.mark.parametrize(
    ("space", "said"),
    [
        (spaces.Box(0, 255, (32, 32, 4), np.uint8), "No frames are stacked"),
        (spaces.Box(0, np.inf, (32, 32), np.float32), "flattened, not read as an image"),
    ],
)
def test_the_log_says_when_a_screen_is_not_treated_as_one(space, said, caplog):
    quick_agent(showing(COLOUR)).train(4)
    assert said not in caplog.text
    quick_agent(showing(space)).train(4)
    assert said in caplog.text


def test_a_layout_that_leaves_no_image_is_refused():
    with pytest.raises(ConfigError, match="cannot be channels_first"):
        quick_agent(showing(COLOUR), {"env.image_layout": "channels_first"})


def test_other_names_of_an_atari_game_point_to_the_one_with_the_protocol():
    with pytest.raises(ConfigError, match="use ALE/Breakout-v5"):
        EfficientZeroAgent("Breakout-v5")
    for env_id in ("Pong-v4", "ALE/Pong"):
        with pytest.warns(UserWarning) as caught:  # noqa: PT030  Gymnasium has its own for the second
            EfficientZeroAgent(env_id)
        assert any("protocol, use ALE/Pong-v5" in str(warning.message) for warning in caught)


def test_act_names_the_usual_slips():
    agent = EfficientZeroAgent("ALE/Pong-v5")
    with pytest.raises(ConfigError, match="make_env"):
        agent.act(np.zeros((210, 160, 3), np.uint8))
    with pytest.raises(ConfigError, match="pass the first"):
        agent.act(agent.make_env().reset(seed=0))


def test_a_preset_that_stored_weights_overrule_is_reported():
    quick_agent(showing(COLOUR), exp_name="run").train(4)
    with pytest.warns(UserWarning, match=r"stored weights decide policy\.model\.num_channels"):
        quick_agent(showing(COLOUR), {"preset": "pixels-large"}, policy_state_dict="run")


@pytest.mark.parametrize(("preset", "kind"), [("pixels-large", "screens"), ("Quick", "continuous actions")])
def test_a_preset_for_another_kind_of_task_is_reported(preset, kind):
    with pytest.warns(UserWarning, match=f"is made for {kind}"):
        EfficientZeroAgent("CartPole-v1", cfg={"preset": preset})


@pytest.mark.filterwarnings("error:The preset")
def test_a_preset_that_fits_is_taken_in_silence():
    assert EfficientZeroAgent("Pendulum-v1", cfg={"preset": "quick"}).cfg.preset == "quick"
    assert quick_agent(showing(COLOUR), {"preset": "pixels-large"}).cfg.preset == "pixels-large"


def test_a_mode_that_the_game_lacks_is_named():
    with pytest.raises(ConfigError, match=r"'mode': 99.*see env\.kwargs"):
        EfficientZeroAgent("ALE/Pong-v5", cfg={"env.kwargs.mode": 99})


def test_an_automatic_preset_is_not_called_unknown():
    with pytest.raises(ConfigError, match="chosen from the environment"):
        quick_agent(values={"preset": "pixels"})


def test_the_command_can_export_without_playing(caplog):
    quick_agent(exp_name="run").train(4)
    caplog.clear()
    assert main(["export", "run", "--out", "quick.onnx", "--no-compare"]) == 0
    without = len(caplog.records)
    caplog.clear()
    assert main(["export", "run", "--out", "compared.onnx"]) == 0
    assert len(caplog.records) > without


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["dm_control/cartpole-swingup-v0", "InvertedPendulum-v5"])
@pytest.mark.parametrize("has_driver", [True, False])
def test_without_a_display_mujoco_draws_or_names_the_fix(env_id, has_driver):
    script = f"""
import lzero_ext
lzero_ext.EfficientZeroAgent({env_id!r}).make_env().reset()
try:
    lzero_ext.EfficientZeroAgent({env_id!r}, cfg={{"env.from_pixels": True}}).train(4)
    print("drawn")
except lzero_ext.errors.LzeroError as error:
    print(error)
import torch._dynamo
"""
    variables = {key: value for key, value in os.environ.items() if key not in ("MUJOCO_GL", "DISPLAY")}
    variables |= {} if has_driver else {"__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}
    said = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=True)
    if ctypes.util.find_library("OSMesa"):
        assert "drawn" in said.stdout
    else:
        assert "libosmesa6" in said.stdout or (has_driver and "drawn" in said.stdout)
