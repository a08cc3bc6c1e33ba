"""Stores small runs and agents with the installed release, and what they answer, for `test_formats.py`.

Usage, with the release first on the import path: python make_release_fixtures.py data/COMMIT
"""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from toys import Aim, Drift, OwnModel, Spot

from lzero_ext import EfficientZeroAgent
from lzero_ext.config.settings import ModelSettings
from lzero_ext.model import StateModel

HEADS = ("reward_head", "value_head", "policy_head", "projector", "predictor")
SIZES = {"latent_state_dim": 12, "lstm_hidden_size": 6, "projection_dim": 8, "num_channels": 2}
SIZES |= {f"{head}_hidden_channels": (8,) for head in HEADS} | {"value_support_size": 21, "reward_support_size": 11}
SHORT = {"random_collect_steps": 40, "batch_size": 8, "eval_freq": 1000}


def own_encoder():
    encoder = nn.Sequential(nn.Linear(4, 10), nn.GELU(), nn.Linear(10, 12), nn.LayerNorm(12))
    return StateModel(4, 2, ModelSettings(**SIZES), encoder=encoder)


# The id, the settings under `policy`, and a function for the arguments that are code.
CASES = {
    "listed": ("CartPole-v1", {}, dict),
    "paper": ("CartPole-v0", {}, dict),
    "continuous": ("Pendulum-v1", {}, dict),
    "factored": (None, {}, lambda: {"env": lambda: Aim(spaces.MultiDiscrete([70, 70]), [[9, 1], [2, 60]], 69)}),
    "pixels": (None, {"model": SIZES | {"frame_stack_num": 2}}, lambda: {"env": Drift}),
    "own_encoder": ("CartPole-v1", {"model": {}}, lambda: {"model": own_encoder()}),
}
Q_SIZES = SIZES | {"q_head_hidden_channels": (8,)}
# From 293ec86 on. It lowered the discount of the first, and raised that of the second.
CASES_WITH_Q = {
    "short": (None, {"model": Q_SIZES}, lambda: {"env": lambda: gymnasium.make("CartPole-v1", max_episode_steps=15)}),
    "falling": ("Hopper-v5", {"model": Q_SIZES, "random_collect_steps": 520}, dict),
    "factored": (None, {"model": Q_SIZES}, lambda: {"env": lambda: Aim(spaces.MultiDiscrete([9] * 4), [[1], [7]], 8)}),
    "pixels": (None, {"model": Q_SIZES | {"frame_stack_num": 2}}, CASES["pixels"][2]),
    "grid": (None, {"model": Q_SIZES}, lambda: {"env": Spot}),
    "spatial": (None, {"model": SIZES | {"spatial_latent": True}, "num_simulations": 4}, CASES["pixels"][2]),
    "game": ("pettingzoo/tictactoe_v3", {"model": Q_SIZES}, dict),
    "board": ("pettingzoo/connect_four_v3", {"model": SIZES, "eval_num_simulations": 30}, dict),
    "counts": ("open_spiel/pig", {"model": Q_SIZES}, dict),
    "logs": ("CartPole-v1", {"model": Q_SIZES}, dict),
    "paper": CASES["paper"],
    "own_network": ("CartPole-v1", {"model": {}}, lambda: {"model": OwnModel(4, 2)}),
}
RELEASES = {"f2bca4e": CASES, "293ec86": CASES_WITH_Q}


def plans(agent):
    """What it thinks at the start of three episodes."""
    env = agent.make_env()
    found = [agent.plan(env.reset(seed=seed)[0], new_episode=True) for seed in range(3)]
    fields = ("action", "priors", "q_values", "value", "network_value")
    return {name: np.array([getattr(plan, name) for plan in found], float).tolist() for name in fields}


def next_losses(agent):
    """Of two updates, so that the second depends on the optimiser's state."""
    batch = agent.replay.sample(8, np.random.default_rng(0), reward_scale=agent.policy.reward_scale.value)
    return [agent.policy.learn_mode.forward(batch, 1e-2).metrics[:6].tolist() for _ in range(2)]


def random_logs():
    rng = np.random.default_rng(0)
    steps = {"actions": (rng.random(20) < 0.2).astype(int), "rewards": np.ones(20), "terminated": True}
    return [{"observations": rng.normal(0, 0.1, (21, 4)), **steps} for _ in range(3)]


def store(folder, name):
    env_id, policy, code = RELEASES[Path(folder).name][name]
    torch.manual_seed(0)
    cfg = {"policy": {"model": SIZES, **SHORT, **policy}, "save": {"keep": 1}, "env": {"n_evaluator_episode": 1}}
    cfg |= {"preset": "paper"} if name == "paper" else {}
    agent = EfficientZeroAgent(env_id, 1, f"{folder}/{name}/run", cfg=cfg, **code())
    if name == "logs":
        agent.fit(random_logs(), updates=30)
    stop = agent.cfg.policy.random_collect_steps + 120
    agent.use(lambda ctx: agent.interrupt() if ctx.env_step >= stop else None)
    agent.train(stop + 96)
    agent.save_pretrained(f"{folder}/{name}/agent", seeds=0, video=False)
    expected = {"plans": plans(agent)}
    Path(folder, name, "expected.json").write_text(json.dumps(expected) + "\n")
    for spare in ("agent/README.md", "run/total_config.py", "run/saves/.lock"):
        Path(folder, name, spare).unlink(missing_ok=True)
    shutil.rmtree(Path(folder, name, "run/ckpt"), ignore_errors=True)


if __name__ == "__main__":
    for case in RELEASES[Path(sys.argv[1]).name]:
        store(sys.argv[1], case)
