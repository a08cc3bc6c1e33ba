"""LightZero's checkpoints, configs and scripts. The fixtures were trained by real LightZero; see lightzero/."""

import copy
import importlib
import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from ding.config import Config
from easydict import EasyDict
from helpers import QUICK, ROOT, frames_of, quick_agent, weights_of
from lightzero.make_fixtures import NAMES, run_in_lightzero

from lzero_ext.agent import EfficientZeroAgent
from lzero_ext.agent.config.efficientzero import supported_env_cfg
from lzero_ext.cli import main
from lzero_ext.config.nested import flatten, plain
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.errors import CheckpointError, ConfigError

pytestmark = pytest.mark.filterwarnings("ignore:.*no effect")
FIXTURES, load = ROOT / "tests/data/lightzero", EfficientZeroAgent.from_pretrained
BRIEF = QUICK | {"policy.random_collect_episode_num": None, "policy.n_episode": None, "policy.update_per_collect": 1}
BRIEF |= {"env.eval_max_episode_steps": 5, "env.collector_env_num": 2, "policy.num_simulations": 2}


@torch.no_grad()
def largest_difference(agent, recorded):
    """Over the policy logits, the values and the value prefixes of an unroll, as logits and as numbers."""
    network, theirs = agent.policy.network, np.load(recorded)
    outputs = [network.model.initial_inference(network.as_input(theirs["observations"].reshape(3, -1)))]
    for action in torch.tensor(theirs["actions"]):
        outputs.append(
            network.model.recurrent_inference(outputs[-1].latent_state, outputs[-1].reward_hidden_state, action)
        )
    ours = {name: torch.stack([getattr(o, name) for o in outputs]) for name in ("policy_logits", "value")}
    ours["value_prefix"] = torch.stack([output.value_prefix for output in outputs[1:]])
    ours["decoded_value"] = network.supports.value.decode(ours["value"])
    ours["decoded_value_prefix"] = network.supports.reward.decode(ours["value_prefix"])
    assert len(outputs) == 7
    return max(np.abs(ours[name].numpy() - theirs[name]).max() for name in ours)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", NAMES)
def test_its_checkpoints_give_its_outputs_then_deploy_and_fine_tune(name):
    agent = load(FIXTURES / name, cfg=BRIEF)
    assert largest_difference(agent, FIXTURES / name / "unroll.npz") < 1e-4
    assert len(frames_of(agent.deploy(enable_save_replay=True).videos[0])) == 6
    assert agent.train(46).updates == 3
    assert largest_difference(agent, FIXTURES / name / "unroll.npz") > 1e-3
    assert weights_of(load(agent.exp_name)).equal(weights_of(agent))


def test_its_older_encoder_is_told_from_its_config_alone():
    agent = load(FIXTURES / "old_cartpole", cfg={"policy.model.sim_norm": True})
    assert largest_difference(agent, FIXTURES / "old_cartpole/unroll.npz") > 1e-2


@pytest.mark.slow
def test_its_cartpole_agent_scores_as_well_here():
    theirs = json.loads((FIXTURES / "cartpole/scores.json").read_text())
    agent = load(FIXTURES / "cartpole", cfg={"env.evaluator_env_num": 20})
    assert agent.deploy(seed=theirs["seeds"]).eval_value >= np.mean(theirs["scores"]) - 1 > 190


@pytest.mark.slow
def test_the_script_of_its_model_cards():
    policy_state_dict = torch.load(FIXTURES / "cartpole/pytorch_model.bin", map_location=torch.device("cpu"))
    cfg = EasyDict(Config.file_to_dict(str(FIXTURES / "cartpole/policy_config.py")).cfg_dict)
    # With 10 simulations the loaded agent scores 55. At its stored rate of 3e-3, 100 updates end anywhere up to 200.
    cheaper = {"update_per_collect": 50, "batch_size": 64, "num_simulations": 10, "learning_rate": 3e-4}
    cfg.exp_config.main_config.policy.update(cheaper)
    before = copy.deepcopy(cfg)
    agent = EfficientZeroAgent(
        env_id="CartPole-v0", exp_name="run", cfg=cfg.exp_config, policy_state_dict=policy_state_dict
    )
    result = agent.train(step=1600)
    assert result.wandb_url is None
    assert agent.best.deploy(enable_save_replay=True).eval_value >= 150
    assert cfg == before
    for name in ("total_config.py", f"ckpt/iteration_{result.updates}.pth.tar", "log/serial", "videos/seed_0.mp4"):
        assert Path("run", name).exists()
    assert agent.origin_cfg.main_config.policy.batch_size == agent.cfg.policy.batch_size == 64
    assert not agent.cfg.wandb_logger.video_logger
    assert (len(agent.collector_env_cfg), len(agent.evaluator_env_cfg)) == (8, 3)
    assert agent.env_fn(cfg=agent.evaluator_env_cfg[0]).reset()["observation"].shape == (4,)


@pytest.mark.parametrize(("name", "env_id"), [("cartpole", "CartPole-v0"), ("pong_64", "ALE/Pong-v5")])
def test_its_weights_alone_select_its_architecture(name, env_id):
    agent = EfficientZeroAgent(env_id, policy_state_dict=FIXTURES / name / "pytorch_model.bin")
    assert largest_difference(agent, FIXTURES / name / "unroll.npz") < 1e-4
    with pytest.raises(CheckpointError, match="is LightZero's, and needs its architecture"):
        EfficientZeroAgent(env_id).policy.learn_mode.load_state_dict(torch.load(FIXTURES / name / "pytorch_model.bin"))


def test_its_run_folder_loads():
    Path("run/ckpt").mkdir(parents=True)
    shutil.copy(FIXTURES / "pendulum/total_config.py", "run")
    weights = torch.load(FIXTURES / "pendulum/pytorch_model.bin")["model"]
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)]).state_dict()
    torch.save(
        {"model": weights, "target_model": weights, "optimizer": optimiser, "last_iter": 9},
        "run/ckpt/ckpt_best.pth.tar",
    )
    for source in ("run", "run/ckpt/ckpt_best.pth.tar"):
        assert largest_difference(load(source), FIXTURES / "pendulum/unroll.npz") < 1e-4


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_nothing_in_its_files_is_run(monkeypatch):
    folder = shutil.copytree(FIXTURES / "cartpole", Path("zoo"))
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    text = (folder / "policy_config.py").read_text()
    (folder / "policy_config.py").write_text(text.replace("lzero.policy.efficientzero", "planted"))
    load(folder, cfg=BRIEF).train(2)
    for changed, message in (
        (text.replace('"CartPole-v0"', '"planted:CartPole-v0"'), "would import a module"),
        (text + "open('ran', 'w')", "holds code, which is never run"),
        (text.replace("0.003", "open('ran', 'w')"), "holds code, which is never run"),
    ):
        (folder / "policy_config.py").write_text(changed)
        with pytest.raises(ConfigError, match=message):
            load(folder)
    torch.save({"model": Trap()}, folder / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="never unpickled"):
        load(folder)
    assert not Path("ran").exists()


def test_its_other_models_are_refused():
    weights = torch.load(FIXTURES / "cartpole/pytorch_model.bin")["model"]
    with pytest.raises(CheckpointError, match="not those of its EfficientZero model"):
        quick_agent(policy_state_dict={name: weight for name, weight in weights.items() if "lstm" not in name})


def test_a_retired_id_maps_to_its_successor_with_a_notice():
    with pytest.warns(UserWarning, match="retired LunarLander-v2, so its successor LunarLander-v3"):
        agent = EfficientZeroAgent("LunarLander-v2")
    assert (agent.cfg.env.env_id, agent.cfg.max_env_step) == ("LunarLander-v3", 60_000)


@pytest.mark.parametrize("env_id", supported_env_cfg)
def test_each_key_of_its_presets_is_honoured_or_reported_once(env_id):
    cfg = importlib.import_module(f"lzero_ext.agent.config.efficientzero.gym_{env_id.lower().replace('-', '_')}").cfg
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent = EfficientZeroAgent(env_id, cfg=cfg)
    reported, ours = re.findall(r"\w+(?:\.\w+)+", " ".join(str(w.message) for w in caught)), flatten(plain(agent.cfg))
    screen = [ours["policy.model.frame_stack_num"], *[ours["env.atari.screen_size"]] * 2]
    ours |= {f"policy.{kind}_env_num": ours[f"env.{kind}_env_num"] for kind in ("collector", "evaluator")}
    ours |= {"policy.reanalyze_ratio": float(ours["policy.use_reanalyze"]), "policy.env_type": "not_board_games"}
    ours |= {"env.obs_shape": screen, "policy.model.observation_shape": screen} if "NoFrameskip" in env_id else {}
    for key, value in flatten(plain(cfg.main_config) | {"exp_name": agent.exp_name}).items():
        assert reported.count(key) <= 1
        assert key in reported or ours[key] == (value if value != "LunarLander-v2" else "LunarLander-v3"), key
    assert {"policy.game_segment_length", "policy.import_names"} <= set(reported)
    assert ours["env.manager.type"] == "subprocess"


@pytest.mark.slow
def test_its_cartpole_preset_learns_with_our_network():
    cfg = copy.deepcopy(supported_env_cfg["CartPole-v0"])
    cfg.main_config.env.stop_value, cfg.create_config.env_manager.type = 195, "base"
    assert EfficientZeroAgent("CartPole-v0", cfg=cfg).train(step=20_000).stopped_early


def test_a_shape_sets_the_screen_only_where_we_preprocess_it():
    cfg = {"env.env_id": "ALE/Pong-v5", "policy.model.observation_shape": (12, 84, 84)}
    ours, own = resolve_settings(cfg), resolve_settings(cfg, own_env=True)
    assert (ours.env.atari.screen_size, ours.env.atari.gray_scale, ours.policy.model.frame_stack_num) == (84, False, 4)
    assert (own.policy.model.observation_shape, own.policy.model.frame_stack_num) == ((12, 84, 84), 1)


def test_its_reanalyze_ratio_is_as_many_searches():
    policy = resolve_settings({"policy": {"reanalyze_ratio": 0.25, "batch_size": 100}}).policy
    assert policy.reanalyze_batch_size / policy.reanalyze_interval == 25


@pytest.mark.parametrize(
    ("env", "values", "message"),
    [
        ("CartPole-v1", {"policy.env_type": "board_games"}, "can only be 'not_board_games'"),
        ("CartPole-v1", {"policy.reanalyze_ratio": 2}, "from 0 to 1"),
        ("Pendulum-v1", {"preset": "lightzero"}, "takes only listed actions"),
        ("CartPole-v1", {"preset": "lightzero", "policy.model.latent_state_dim": 12}, "that 8 divides"),
    ],
)
def test_what_it_can_do_and_we_cannot_is_refused(env, values, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(env, values)


@pytest.mark.parametrize("name", ["pendulum", "old_pong_96"])
def test_an_export_loads_again(name):
    assert main(["export", str(FIXTURES / name), "--out", "out"]) == 0
    assert largest_difference(load("out"), FIXTURES / name / "unroll.npz") < 1e-4
    assert main(["export", str(FIXTURES / name), "--out", "out"]) == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "Train with --preset lightzero"),
        ({"preset": "lightzero", "policy.model.support_scale": 20}, "bins in both supports"),
        ({"preset": "lightzero", "policy.model.sim_norm": False}, "sim_norm on"),
    ],
)
def test_an_export_that_it_would_misread_is_refused(values, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(values=values).export("out")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "values", "steps", "score"),
    [
        ("CartPole-v0", {"env.stop_value": 201, "policy.batch_size": 64}, 2_000, 180),
        ("ALE/Pong-v5", BRIEF | {"env.atari.screen_size": 64, "policy.model.num_channels": 8}, 60, -21),
    ],
)
def test_real_lightzero_loads_and_plays_what_we_trained(env_id, values, steps, score, tmp_path):
    # A good agent must stay good there. LightZero's search leans on the policy, which learns later than the values,
    # so training does not stop at the first good score. Some seeds of this recipe stall short of it.
    for seed in range(5):
        agent = EfficientZeroAgent(env_id, seed, cfg=values | {"preset": "lightzero"})
        agent.train(steps)
        if min(agent.batch_evaluate().scores) >= score:  # with a mean just above it, three episodes are a toss-up
            break
    agent.export("out")
    run_in_lightzero("load_export.py", tmp_path / "out")
    assert largest_difference(agent, "out/unroll.npz") < 1e-4
    assert np.load("out/unroll.npz")["score"] >= score


ZOO_STYLE = """
from easydict import EasyDict
env_id = "Hopper-v3"
if env_id in ["Ant-v3"]:
    joints = 8
elif env_id == "Hopper-v3":
    joints = 3
levels = 2
continuous = CONTINUOUS
config = dict(
    exp_name=f"runs/{env_id[:-3]}_k{joints}",
    env=dict(env_id=env_id, action_clip=True, collector_env_num=2, each_dim_disc_size=levels),
    policy=dict(
        model=dict(
            action_space_size=joints if continuous else int(levels ** joints),
            num_of_sampled_actions=5,
            value_support_range=(-10.0, 11.0, 1.0),
        ),
        cos_lr_scheduler=True,
        policy_loss_type="cross_entropy",
        replay_buffer_size=int(1e4),
    ),
)
main_config = EasyDict(config)
create_config = EasyDict(dict(env=dict(type="KIND"), collector=dict(type="episode_muzero")))
if __name__ == "__main__":
    raise SystemExit
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "actions"), [("mujoco_lightzero", 3), ("mujoco_disc_lightzero", 8)])
def test_a_config_in_the_zoos_style_loads_as_a_file_and_as_a_pair(kind, actions):
    text, names = ZOO_STYLE.replace("CONTINUOUS", str(actions == 3)).replace("KIND", kind), {}
    Path("zoo_config.py").write_text(text)
    exec(text, names)
    for cfg in ("zoo_config.py", [names["main_config"], names["create_config"]]):
        agent = EfficientZeroAgent(cfg=cfg)
        policy, schedules = agent.cfg.policy, agent._trainer.loop.schedules
        assert (agent.cfg.env.env_id, agent.exp_name[:14]) == ("Hopper-v4", "runs/Hopper_k3")
        assert (policy.model.action_space_size, policy.num_sampled_actions) == (actions, 5)
        assert (policy.model.support_scale, policy.model.value_support_size) == (10, 21)
        assert schedules.learning_rate(0, 500_000) == pytest.approx(policy.learning_rate / 2)


@pytest.mark.parametrize(
    "line", ["a = 9 ** 9 ** 9", "a = f'{1:9999999999}'", "a = 'x' * 9", "a = 'xx'" + "\na = f'{a}{a}'" * 50]
)
def test_a_python_config_cannot_take_long_or_much_memory(line):
    Path("config.py").write_text(f"{line}\nexp_config = {{}}")
    with pytest.raises(ConfigError, match=r"line \d+ (holds code|cannot be worked out)"):
        EfficientZeroAgent("CartPole-v1", cfg="config.py")
