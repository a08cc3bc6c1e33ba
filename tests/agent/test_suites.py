"""Atari, MinAtar, MuJoCo and DeepMind Control, and every preset."""

import ctypes.util
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from helpers import curves_of, quick_agent
from toys import Masked, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.config.presets import preset_names
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.atari import REFERENCE_SCORES, human_normalised

BRIEF = {"env.eval_max_episode_steps": 5, "env.n_evaluator_episode": 1, "env.collector_env_num": 2}
BRIEF |= {"policy.batch_size": 4, "policy.random_collect_steps": 12, "policy.replay_ratio": 0.5}
BRIEF |= {"policy.reanalyze_interval": 2, "policy.reanalyze_batch_size": 4}
EXAMPLES = {
    "continuous": ("MountainCarContinuous-v0", None),
    "games": ("pettingzoo/tictactoe_v3", None),
    "boards": ("pettingzoo/connect_four_v3", None),
    "grids": ("MinAtar/Freeway-v1", None),
    "classic": ("CartPole-v1", "classic"),
    "classic-sampled": ("MountainCarContinuous-v0", "classic"),
    "classic-pixels": ("MinAtar/Breakout-v1", "classic"),
    "pixels": ("ALE/Breakout-v5", None),
    "continuous-pixels": ("CarRacing-v3", None),
    "atari": ("PongNoFrameskip-v4", None),
    "classic on Atari": ("ALE/Boxing-v5", "classic"),
    "minatar": ("MinAtar/Breakout-v1", None),
    "dmc": ("dm_control/reacher-easy-v0", None),
    "mujoco": ("HalfCheetah-v5", None),
    "atari-paper": ("ALE/Pong-v5", "atari-paper"),
    "paper": ("Pendulum-v1", "paper"),
    "lightzero": ("MinAtar/Breakout-v1", "lightzero"),
    "muzero": ("CartPole-v1", "muzero"),
    "pixels-large": ("ALE/Pong-v5", "pixels-large"),
    "quick": ("Pendulum-v1", "quick"),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", sorted({*preset_names(), *EXAMPLES, *EfficientZeroAgent.supported_env_list}))
def test_every_preset_trains(name):
    env_id, recipe = EXAMPLES.get(name, (name, None))
    agent = quick_agent(env_id, BRIEF | {"preset": recipe})
    assert agent.train(20).updates == 4
    assert np.isfinite(curves_of(agent)["train/total_loss"][20])
    env = agent.make_env()
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))


def test_the_quick_preset_swings_the_pendulum_up():
    agent = EfficientZeroAgent("Pendulum-v1", cfg={"preset": "quick", "policy.eval_freq": 1000})
    agent.train(3000)
    assert agent.batch_evaluate(20).eval_value > -300


def test_pendulum_can_be_discretised_as_lightzero_does():
    agent = quick_agent("Pendulum-v1", BRIEF | {"env.manually_discretization": True})
    agent.train(20)
    assert agent.cfg.policy.model.action_space_size == 11
    assert round(float(agent.act([1, 0, 0])[0]) / 0.4, 5) % 1 == 0


def adapter(env_id, is_train=False, function=None, **env):
    return GymnasiumAdapter(adapter_config(resolve_settings({"env": env}, {"env.env_id": env_id}), is_train), function)


def play(env, seed, steps):
    rng, seen = np.random.default_rng(0), [env.reset(seed)["observation"]]
    for _ in range(steps):
        step = env.step(int(rng.integers(env.actions.count)))
        seen.append(step.obs["observation"])
        if step.done:
            break
    return np.array(seen)


def test_both_atari_names_give_the_same_game_with_four_frames_a_step_and_no_sticky_actions():
    old, new = adapter("PongNoFrameskip-v4"), adapter("ALE/Pong-v5", atari={"noop_max": 30})
    assert np.array_equal(play(old, 3, 60), play(new, 3, 60))
    ale = new.env.unwrapped.ale
    assert 1 <= ale.getEpisodeFrameNumber() - 4 * 60 <= 30
    assert (ale.getFloat("repeat_action_probability"), ale.getInt("max_num_frames_per_episode")) == (0, 108_000)
    sticky = adapter("ALE/Pong-v5", atari={"sticky_actions": 0.25})
    assert not np.array_equal(play(sticky, 3, 60), play(new, 3, 60))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("is_train", "atari", "starts"), [(False, {}, True), (True, {}, False), (False, {"eval_epsilon": 0}, False)]
)
def test_in_evaluation_a_game_starts_although_the_agent_never_fires(is_train, atari, starts):
    env = adapter("ALE/Breakout-v5", is_train, atari=atari)
    env.reset(0)
    for _ in range(1500):
        env.step(0)
    assert (env.env.unwrapped.ale.lives() < 5) == starts


def test_lives_and_clipping_apply_in_training_alone():
    outcomes = {}
    for is_train in (True, False):
        env, rng, rewards, ends = (
            adapter("ALE/Qbert-v5", is_train, atari={"eval_epsilon": 0}),
            np.random.default_rng(0),
            [],
            0,
        )
        env.reset(0)
        is_over = False
        while not is_over:
            step = env.step(int(rng.integers(env.actions.count)))
            rewards.append(step.reward)
            ends, is_over = ends + step.done, env.env.unwrapped.ale.game_over()
            if step.done:
                env.reset(1)
        outcomes[is_train] = rewards, ends
    assert (outcomes[True][1], outcomes[False][1]) == (4, 1)
    assert max(outcomes[False][0]) >= 25
    assert outcomes[True][0] == np.sign(outcomes[False][0]).tolist()


def test_atari_replay_is_within_a_tenth_of_the_raw_frames_and_scores_are_normalised():
    values = {"policy.random_collect_steps": 600, "env.eval_kwargs.max_episode_steps": 40}  # frames
    values["env.eval_max_episode_steps"] = 11
    agent = quick_agent("ALE/BattleZone-v5", BRIEF | values)  # 18 actions, the most
    agent.train(600)
    assert 1 < agent.replay.statistics(0).bytes_used / (600 * agent.cfg.env.atari.screen_size**2) <= 1.1
    assert curves_of(agent)["test/human_normalized_score"][600] == pytest.approx(-2360 / (37187.5 - 2360))


def test_human_normalised_scores():
    adapter("ALE/Pong-v5")
    assert len(REFERENCE_SCORES) == 26
    for game, (random, human) in REFERENCE_SCORES.items():
        for env_id in (f"ALE/{game}-v5", f"{game}NoFrameskip-v4"):
            assert env_id in gymnasium.registry
            assert [human_normalised(env_id, score) for score in (random, human)] == [0, 1]
    assert human_normalised("ALE/Pong-v5", 20.1) == pytest.approx(1.156, abs=1e-3)
    assert human_normalised("ALE/Tetris-v5", 1) is human_normalised("CartPole-v1", 1) is None


def test_an_atari_id_beside_a_users_function_wraps_nothing():
    agent = quick_agent(Steady, env_id="ALE/Pong-v5")
    assert agent.batch_evaluate(1).lengths == [5]


def test_action_repeat_sums_rewards_and_never_plays_a_masked_action():
    assert quick_agent(Steady, {"env.action_repeat": 2}).deploy().lengths == [3]
    assert quick_agent(Steady, {"env.action_repeat": 2}).deploy().eval_value == 5
    assert quick_agent(Masked, {"env.action_repeat": 4}).train(100).updates
    assert quick_agent("dm_control/cartpole-swingup-v0").deploy().lengths == [500]


def test_a_minatar_episode_depends_on_its_seed_alone():
    env = adapter("MinAtar/Breakout-v1", kwargs={"sticky_action_prob": 0.9})
    first = play(env, 0, 20)
    for last_action in range(4):
        env.env.unwrapped.game.last_action = last_action
        assert np.array_equal(play(env, 0, 20), first)


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "MinAtar/Breakout-v1"])
def test_a_suite_is_filmed(env_id):
    (video,) = quick_agent(env_id, BRIEF).deploy(enable_save_replay=True).videos
    assert video.stat().st_size > 1000


@pytest.mark.slow
def test_a_missing_extra_gives_its_install_line():
    program = """
import sys
sys.modules.update(dict.fromkeys(["ale_py", "minatar", "mujoco"]))
from lzero_ext.cli import main
for env_id in ("ALE/Pong-v5", "MinAtar/Breakout-v1", "dm_control/reacher-easy-v0", "Hopper-v5"):
    assert main(["train", env_id]) == 2
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    for package in ("ale-py", "minatar", "'shimmy[dm-control]'", "'gymnasium[mujoco]'"):
        assert f"pip install {package}" in errors


@pytest.mark.parametrize(
    ("values", "shape"), [({"env.kwargs": {"obs_type": "ram"}}, 128), ({"env.atari.preprocess": False}, [210, 160, 3])]
)
def test_the_atari_protocol_steps_aside_when_asked(values, shape):
    agent = quick_agent("ale_py:ALE/Pong-v5", values)
    model, env = agent.cfg.policy.model, agent.make_env()
    assert (model.observation_shape, model.frame_stack_num) == (shape, 1 if shape == 128 else 4)  # as for any screen
    env.step(agent.act(env.reset(seed=0)[0]))
    assert env.unwrapped.ale.getEpisodeFrameNumber() == 4  # the registered frame skip, and no more


@pytest.mark.mostly_slow
@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "Pendulum-v1"])
def test_a_run_is_rebuilt_from_its_config_and_evaluated_by_the_command(env_id, capsys):
    agent = quick_agent(env_id, BRIEF | {"env.manager.type": "subprocess"})
    agent.train(20)
    with pytest.warns(UserWarning, match="DI-engine have no effect"):
        assert EfficientZeroAgent(cfg=agent.cfg).cfg.policy == agent.cfg.policy
    assert main(["evaluate", agent.exp_name, "--episodes", "1"]) == 0
    assert str(agent.batch_evaluate(1)) in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="this machine has no OSMesa")
def test_torchs_compiler_can_be_imported_after_mujocos_renderer():
    script = "import lzero_ext; lzero_ext.EfficientZeroAgent('Hopper-v5'); import torch._dynamo"
    variables = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY")}
    assert subprocess.run([sys.executable, "-c", script], env=variables, check=False).returncode == 0
