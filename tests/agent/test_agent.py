import dataclasses
import json
import multiprocessing
import os
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, curves_of, quick_agent, weights_of
from toys import Faulty, Masked, Match, OwnModel, Spot, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import CheckpointError, ConfigError, DivergenceError, EnvError
from lzero_ext.model import StateModel


def test_a_run_explains_itself(capsys):
    agent = quick_agent(lambda: Match(length=4), {"log.interval": 80, "log.progress": True}, exp_name="some/run")
    result = agent.train(200)
    curves = curves_of(agent)
    assert curves["Buffer/num_of_transitions"] == {80: 80, 160: 160, 200: 200}
    assert curves["Buffer/num_of_all_collected_episodes"][200] == result.train_episodes == 48
    assert curves["Buffer/num_of_game_segments"][200] == 52
    assert curves["Buffer/mean_use_count"][200] == pytest.approx(80 * 16 / 200)
    assert 0 < curves["Buffer/memory_usage/game_segment_buffer"][200] < 1 < curves["Buffer/memory_usage/process"][200]
    assert (curves["test/env_step"], curves["test/length"], curves["test/length_std"]) == (
        {200: 200},
        {200: 4},
        {200: 0},
    )
    assert (curves["test/reward"][200], curves["test/reward_std"][200]) == (result.best_reward, result.best_reward_std)
    assert curves["train/total_loss"][200] < curves["train/total_loss"][80]
    losses = {f"train/{name}_loss" for name in ("policy", "value", "value_prefix", "consistency")}
    assert {*losses, "test/success_rate", "Buffer/mean_priority", "Buffer/max_priority"} <= set(curves)

    assert json.loads(Path("some/run/summary.json").read_text()) == {"format_version": 1, **dataclasses.asdict(result)}
    times = result.model_time, result.collector_time, result.batch_time, result.test_time
    assert min(times) > 0
    assert sum(times) < result.duration
    assert (result.train_steps, result.test_steps, result.test_episodes, result.wandb_url) == (200, 8, 2, None)
    printed = capsys.readouterr().err
    assert "200/200 steps, score" in printed
    assert "\r" not in printed


def test_steps_overshoot_by_less_than_one_per_environment():
    agent = quick_agent()
    assert [agent.train(step).train_steps for step in (1, 4, 1e1, np.int64(8))] == [4, 8, 20, 28]
    assert agent.env_steps == 28


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_success_rate_reward_metric_and_the_hook_before_evaluation(key):
    class Reporting(Steady):
        def reset(self, *, seed=None, options=None):
            self.seed = seed
            return super().reset()

        def step(self, action):
            return *super().step(action)[:4], {key: self.seed % 4 == 0}

    calls = []
    agent = quick_agent(Reporting, before_evaluation=calls.append, reward_metric=lambda e: e.seed + sum(e.rewards))
    result = agent.deploy(seed=range(12))
    assert (result.scores, result.success_rate) == (list(range(5, 17)), 0.25)
    assert result.eval_value_std == pytest.approx(np.std(range(12)))
    agent.train(8)
    assert calls == [agent, agent]


def test_wandb_gets_the_run(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, os.getcwd())
    import wandb

    agent, seen = quick_agent(values={"log.wandb": True}), []
    agent.use(lambda ctx: ctx.is_last and seen.append(wandb.run.config["policy"]["batch_size"]))
    try:
        assert agent.train(60).wandb_url is None  # an offline run has no address
    finally:
        wandb.teardown()
    (record,) = Path(agent.exp_name).glob("wandb/offline-*/*.wandb")
    assert b"test/reward" in record.read_bytes()
    assert seen == [16]


def test_no_reward_and_clipped_targets_are_reported(caplog):
    quick_agent(lambda: Steady(reward=0.0), {"policy.use_priority": True}).train(100)
    assert "No reward has been seen" in caplog.text
    quick_agent(lambda: Steady(reward=1e4), {"policy.reward_scale": 1}).train(100)
    assert "past the supports" in caplog.text
    quick_agent(values={"policy.n_episode": 1000}).train(100)
    assert "No update has run yet. Learning starts after" in caplog.text


def test_an_existing_run_is_never_overwritten_and_its_name_stays_text(tmp_path):
    name = str(tmp_path / 'it\'s a "run"\n$(x)')
    assert [quick_agent(exp_name=name).exp_name for _ in range(3)] == [name, f"{name}_2", f"{name}_3"]
    saved = runpy.run_path(f"{name}_2/policy_config.py")["exp_config"]
    assert saved["exp_name"] == f"{name}_2"
    assert EfficientZeroAgent(cfg=saved).cfg.policy.batch_size == 16


@pytest.mark.mostly_slow
@pytest.mark.parametrize("form", ["folder", "file", "dict", "weights"])
def test_checkpoints_load_in_safe_mode_and_bring_their_sizes(form):
    sizes = {"policy.model.latent_state_dim": 24, "policy.learning_rate": np.float64(0.002)}
    agent = quick_agent(values=sizes)
    agent.train(200)
    path = Path(agent.checkpoint_save_dir, "ckpt_best.pth.tar")
    state = torch.load(path, weights_only=True)
    assert {"model", "target_model", "optimizer"} <= set(state)
    assert (state["last_iter"], state["last_step"], state["format_version"]) == (80, 200, 4)
    source = {"folder": agent.exp_name, "file": path, "dict": state, "weights": state["model"]}[form]
    loaded = quick_agent(values=sizes if form == "weights" else {}, policy_state_dict=source)
    assert weights_of(loaded).equal(weights_of(agent))
    assert loaded.deploy(seed=[1, 2]).scores == agent.deploy(seed=[1, 2]).scores


def test_a_checkpoint_of_format_1_still_plays():
    agent = EfficientZeroAgent("CartPole-v0", policy_state_dict=ROOT / "tests/data/checkpoint_format_1.pth.tar")
    assert agent.batch_evaluate(10).eval_value >= 190


@pytest.mark.parametrize("bare", [False, True])
def test_a_checkpoint_of_format_1_keeps_its_flattened_images(bare):
    state = torch.load(ROOT / "tests/data/checkpoint_format_1_grid.pth.tar")
    source, sizes = (state["model"], state["settings"]["policy"]["model"]) if bare else (state, {})
    agent = quick_agent(Spot, {"policy.model": sizes}, policy_state_dict=source)
    assert agent.cfg.policy.model.model_type == "mlp"
    assert agent.batch_evaluate(20).eval_value == 1


def test_a_checkpoint_of_format_2_still_plays():
    agent = EfficientZeroAgent("Pendulum-v1", policy_state_dict=ROOT / "tests/data/checkpoint_format_2.pth.tar")
    assert agent.batch_evaluate(10).eval_value >= -250


def test_the_agent_acts_with_the_running_mean_of_its_weights():
    agent, biases = quick_agent(values={"policy.weight_averaging": 0.5, "policy.update_per_collect": 1}), []
    bias = agent.policy.network.model.value_head.layers[-1].bias
    agent.use(lambda ctx: ctx.updates_due and biases.append(bias.detach().clone())).train(120)
    mean = torch.zeros_like(bias)
    for update, latest in enumerate(biases, 1):
        mean += (latest - mean) / (1 + 0.5 * update)
    state = agent.policy.learn_mode.state_dict()
    torch.testing.assert_close(state["model"]["value_head.layers.1.bias"], mean)

    def value(policy):
        return policy.eval_mode.forward({0: [0.0] * 4})[0]["predicted_value"]

    averaged, latest = (
        quick_agent(values={"policy.weight_averaging": 0}, policy_state_dict=state | {"model": state[name]}).policy
        for name in ("model", "latest_model")
    )
    assert value(agent.policy) == value(averaged) != value(latest)


def test_a_failed_write_leaves_the_last_checkpoint_whole(monkeypatch):
    agent = quick_agent()
    agent.train(60)
    before = {path: path.read_bytes() for path in Path(agent.checkpoint_save_dir).iterdir()}

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        agent.train(60)
    assert {path: path.read_bytes() for path in Path(agent.checkpoint_save_dir).iterdir()} == before


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_bad_checkpoints_are_refused():
    state = quick_agent().policy.learn_mode.state_dict()
    torch.save(state | {"extra": Trap()}, "trap.pt")
    torch.save(state, "cut.pt")
    os.truncate("cut.pt", 5000)
    for source, message in [
        ("nowhere.pt", "no checkpoint at"),
        ("trap.pt", "never unpickled"),
        ("cut.pt", "damaged"),
        (state | {"format_version": 99}, "Upgrade"),
        ({"other": 1}, "under 'model'"),
        (OwnModel(4, 2).state_dict(), "does not fit the model"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            quick_agent(policy_state_dict=source, exp_name="new")
    with pytest.raises(CheckpointError, match=r"support_scale = 20.0, but here it is 5.0"):
        quick_agent(values={"policy.model.support_scale": 5}, policy_state_dict=state, exp_name="new")
    with pytest.raises(ConfigError, match=r"observation_shape is \(4,\) .* but \(6,\)"):
        quick_agent("Acrobot-v1", policy_state_dict=state, exp_name="new")
    assert not Path("sprung").exists()
    assert not Path("new").exists()


def without_project():
    model = OwnModel(4, 2)
    model.project = None
    return model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"policy.bacth_size": 8}}, "nearest is policy.batch_size"),
        ({"values": {"policy.gamma": 0.9}}, "nearest is policy.discount_factor"),
        ({"values": {"lr": 0.1}}, "nearest is policy.learning_rate"),
        ({"values": {"policy.discount_factor": 1.5}}, "discount_factor cannot be 1.5"),
        ({"values": {"policy.model.observation_shape": [2, 3]}}, r"\(2, 3\) .* but \(4,\)"),
        ({"values": {"policy.replay_buffer_size": 10}}, "at least 48"),
        ({"values": {"env.kwargs": {"colour": 1}}}, "colour"),
        ({"env": "CartPol-v1"}, "Did you mean.*CartPole"),
        ({"env": lambda: Match(action_space=spaces.Tuple([spaces.Text(2)]))}, "only Discrete"),
        ({"values": {"env.manually_discretization": True}}, "is for a Box"),
        ({"values": {"policy.model.model_type": "conv"}}, "no observation is a Box with an image's axes"),
        ({"values": {"policy.num_sampled_actions": 2, "policy.num_inner_sampled_actions": 3}}, "cannot be above"),
        ({"env": "Pendulum-v1", "model": StateModel(3, 1)}, "continuous_action_space is False .* but True"),
        (
            {"env": "ALE/Pong-v5", "values": {"env.kwargs": {"frameskip": 2}, "env.atari.preprocess": True}},
            "Use env.action_repeat",
        ),
        ({"env": lambda: Match(spaces.Dict(a=spaces.Dict(b=spaces.Text(5))))}, r"observation\['a'\]\['b'\]"),
        ({"env": lambda: Match(action_space=spaces.MultiBinary(600))}, "1,200 choices"),
        ({"env": Steady()}, "takes a function"),
        ({"env": lambda: "text"}, "must return"),
        ({"env": None}, "Name an environment"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"reward_metric": 3}, "must be a function"),
        ({"model": torch.nn.Linear(4, 2)}, "no initial_inference"),
        ({"model": OwnModel(5, 2)}, r"failed on a batch of observations of shape \(4,\)"),
        ({"model": OwnModel(4, 3)}, "action_space_size calls for"),
        ({"model": OwnModel(4, 2, bins=11)}, "support_size calls for"),
        ({"model": without_project(), "values": {"preset": "classic"}}, "failed on a batch"),
    ],
)
def test_bad_input_is_refused_before_any_file_is_written(arguments, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(**arguments)
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_is_refused_where_there_is_none():
    with pytest.raises(ConfigError, match="finds no CUDA device"):
        quick_agent(values={"policy.device": "cuda"})


def test_bad_arguments_to_methods():
    agent = quick_agent()
    for call, message in [
        (lambda: agent.train(0), "step must be"),
        (lambda: agent.train(float("inf")), "step must be"),
        (lambda: agent.batch_evaluate(2.5), "n_evaluator_episode must be"),
        (lambda: agent.deploy(seed=[]), "empty"),
        (lambda: agent.act([1, 2]), r"its shape is \(2,\)"),
        (lambda: agent.act([0, 0, 0, np.nan]), "NaN"),
        (lambda: agent.act([0, 0, 0, 0], [0, 0]), "allows no action"),
        (lambda: agent.use(print, after="lern"), "no stage 'lern'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()
    assert agent.act([0, 0, 0, 0], [0, 1]) == 1
    agent.cfg.policy.learning_rate = 0.1
    with pytest.raises(ConfigError, match=r"agent.cfg.policy.learning_rate was changed"):
        agent.train(10)


def test_best_is_refused_in_mid_training():
    agent = quick_agent(before_evaluation=lambda agent: agent.best)
    with pytest.raises(ConfigError, match="mid-training"):
        agent.train(8)


def test_fine_tuning_goes_on_from_the_checkpoints_learning_rate_and_keeps_its_skill():
    agent = EfficientZeroAgent("CartPole-v0", policy_state_dict=ROOT / "tests/data/checkpoint_format_1.pth.tar")
    agent.train(600)
    assert curves_of(agent)["train/learning_rate"][600] == pytest.approx(3e-3 / (1 + (1200 + 100) / 300) ** 0.5)
    assert agent.batch_evaluate().eval_value > 150


def test_an_own_encoder_is_trained_and_fused():
    encoder = torch.nn.Linear(4, 64)
    before = encoder.weight.clone()
    agent = quick_agent(model=StateModel(4, 2, encoder=encoder))
    agent.train(80)
    assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    assert not encoder.weight.equal(before)


def fail(observation, reward):
    raise KeyError("boom")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("manager", ["base", "subprocess"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Faulty(fail), "at step 37.*KeyError: 'boom'"),
        (lambda: Faulty(lambda observation, reward: (observation + np.nan, reward)), "at step 37.*observation.*NaN"),
        (lambda: Faulty(lambda observation, reward: (observation, np.inf)), "at step 37.*reward is inf"),
        (lambda: Masked(masks=[(0, 1, 0), (0, 0, 0)]), "at step 1.*allows no action"),
    ],
)
def test_a_faulty_environment_ends_the_run_and_names_the_step(make, message, manager):
    workers = set(multiprocessing.active_children())
    with pytest.raises(EnvError, match=message):
        quick_agent(make, {"env.manager.type": manager}).train(100)
    assert set(multiprocessing.active_children()) <= workers


def test_a_dead_worker_ends_the_run():
    workers = set(multiprocessing.active_children())
    with pytest.raises(EnvError, match="worker process died"):
        quick_agent(lambda: Faulty(lambda *_: os._exit(1)), {"env.manager.type": "subprocess"}).train(100)
    assert set(multiprocessing.active_children()) <= workers


def test_ctrl_c_inside_an_environment_stays_ctrl_c_and_training_can_go_on():
    interrupts = [KeyboardInterrupt()]

    def interrupt_once(observation, reward):
        if interrupts:
            raise interrupts.pop()
        return observation, reward

    agent = quick_agent(lambda: Faulty(interrupt_once))
    with pytest.raises(KeyboardInterrupt):
        agent.train(100)
    assert agent.train(24).train_steps == 60
    assert agent.replay.statistics(0).segments == 8


def test_broken_weights_are_never_saved():
    agent = quick_agent()
    agent.train(60)
    agent.use(
        lambda ctx: ctx.is_last and agent.policy.network.model.encoder.norm.bias.data.fill_(np.nan), after="learn"
    )
    with pytest.raises(DivergenceError, match="weights is nan"):
        agent.train(20)
    assert torch.load(Path(agent.checkpoint_save_dir, "ckpt_latest.pth.tar"))["last_step"] == 60


@pytest.mark.parametrize("fused", [True, False])
def test_divergence_stops_the_run_and_saves_nothing_broken(fused):
    values = {"policy.learning_rate": 1e12, "policy.fused_update": fused, "policy.eval_freq": 1}
    agent = quick_agent(values=values | {"policy.update_per_collect": 1})
    with pytest.raises(DivergenceError, match=r"at step \d+, update \d+: (total_loss|grad_norm) is (nan|inf)"):
        agent.train(400)
    assert weights_of(agent.best).isfinite().all()


def test_an_environment_in_place_of_its_id_is_told_where_to_go():
    with pytest.raises(ConfigError, match=r"not a TimeLimit.*env=lambda"):
        EfficientZeroAgent(gymnasium.make("CartPole-v1"))
