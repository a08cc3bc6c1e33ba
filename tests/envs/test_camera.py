"""`env.from_pixels`."""

import ctypes.util
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from helpers import quick_agent
from toys import Masked, Painted, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import LzeroError

SEEING = {"env.from_pixels": True, "policy.model.num_channels": 8}


def test_the_observation_is_the_picture_after_the_last_repeat():
    agent = quick_agent(Painted, SEEING | {"env.action_repeat": 2})
    env = agent.make_env()
    np.testing.assert_array_equal(env.reset(seed=0)[0], np.zeros((64, 64, 3), np.uint8), strict=True)
    np.testing.assert_array_equal(env.step(0)[0], np.full((64, 64, 3), 80, np.uint8), strict=True)
    assert agent.cfg.policy.model.frame_stack_num == 4


def test_a_saved_agent_sees_pictures_without_being_told():
    agent = quick_agent("CartPole-v1", SEEING)
    agent.train(48)
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved")
    picture, _ = loaded.make_env().reset(seed=0)
    assert picture.shape == (64, 64, 3)
    assert picture.min() < 128 < picture.max()
    assert loaded.plan(picture).value == agent.plan(picture, new_episode=True).value


def test_a_mask_in_the_observation_still_holds():
    class Seen(Masked):
        def render(self):
            return np.full((8, 8, 3), self.time, np.uint8)

    assert quick_agent(lambda: Seen("observation"), SEEING).train(60).updates > 0  # it raises on an illegal action


class Blind(Steady):
    def render(self):
        return None


@pytest.mark.parametrize(
    "env", [Blind, "open_spiel/tic_tac_toe", lambda: gymnasium.make_vec("CartPole-v1", 2)], ids=["blind", "game", "vec"]
)
def test_where_there_is_no_picture_to_use_it_is_refused(env):
    with pytest.raises(LzeroError, match=r"env\.from_pixels"):
        quick_agent(env, SEEING).train(8)


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="there is nothing to render MuJoCo with")
def test_deepmind_control_is_seen_and_its_process_ends_quietly():
    script = """
from lzero_ext import EfficientZeroAgent
env = EfficientZeroAgent("dm_control/cartpole-swingup-v0", cfg={"env.from_pixels": True}).make_env()
first, later = env.reset(seed=0)[0], [env.step([1.0])[0] for _ in range(10)][-1]
print(first.shape, 0 < (first != later).mean() < 0.2)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, "Exception ignored" in done.stderr) == ("(64, 64, 3) True\n", False)


@pytest.mark.parametrize("values", [{"policy.plan_with": "environment"}, {"env.image_layout": "channels_first"}])
def test_settings_that_cannot_go_with_it_are_refused(values):
    with pytest.raises(LzeroError, match=r"env\.from_pixels"):
        quick_agent(Painted, SEEING | values)


def test_weights_keep_what_they_saw():
    quick_agent(Painted, SEEING, exp_name="run").train(4)
    with pytest.raises(LzeroError, match=r"trained with env\.from_pixels = True"):
        quick_agent(Painted, {"env.from_pixels": False}, policy_state_dict="run")


def test_one_instance_can_serve_for_training_and_evaluation():
    rig, one_each = Painted(), {"env.collector_env_num": 1, "env.evaluator_env_num": 1}
    agent = quick_agent(lambda: rig, SEEING | one_each)
    assert agent.train(48).updates == 4
    assert agent.deploy(True).videos
    assert agent.train(8).updates == 8


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="there is nothing to render MuJoCo with")
def test_mujocos_pictures_outlast_other_environments_and_reach_subprocesses():
    script = """
from lzero_ext import EfficientZeroAgent
cfg = {"env.from_pixels": True, "env.manager.type": "subprocess", "env.collector_env_num": 1}
cfg |= {"env.n_evaluator_episode": 1, "env.evaluator_env_num": 1}
ours, other = (EfficientZeroAgent(x, cfg={"env.from_pixels": True}).make_env() for x in ("Hopper-v5", "Reacher-v5"))
first, _ = ours.reset(seed=0)[0], other.reset(seed=0)
second, _ = ours.reset(seed=0)[0], other.close()
print(first.any(), (first == second).all(), (first == ours.reset(seed=0)[0]).all())
EfficientZeroAgent("InvertedPendulum-v5", cfg=cfg).train(4)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=150)
    assert (done.stdout, "Exception ignored" in done.stderr) == ("True True True\n", False)
