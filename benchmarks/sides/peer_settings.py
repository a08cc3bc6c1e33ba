"""The peers' hyperparameters: those of RL Baselines3 Zoo (hyperparams/ppo.yml, dqn.yml, sac.yml and crossq.yml)."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    environments: int
    budget: int  # schedules run over it
    arguments: dict[str, Any]


_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
_CARTPOLE_PPO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "ent_coef": 0.0}
_CARTPOLE_PPO |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
_CARTPOLE_DQN = {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000}
_CARTPOLE_DQN |= {"gamma": 0.99, "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
_CARTPOLE_DQN |= {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
_LANDER_PPO = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
_LANDER_DQN = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
_LANDER_DQN |= {"gamma": 0.99, "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
_LANDER_DQN |= {"exploration_fraction": 0.12, "exploration_final_eps": 0.1}
_MUJOCO_CROSSQ = {"learning_rate": 1e-3, "learning_starts": 5000, "policy_delay": 3}
_MUJOCO_CROSSQ |= {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}}}
_MUJOCO = {"SAC": Recipe(1, 10**6, {"learning_starts": 10_000}), "CrossQ": Recipe(1, 5 * 10**6, _MUJOCO_CROSSQ)}

RECIPES = {  # by the environment's name, without its version
    "CartPole": {"PPO": Recipe(8, 100_000, _CARTPOLE_PPO), "DQN": Recipe(1, 50_000, _CARTPOLE_DQN | _WIDE)},
    "LunarLander": {"PPO": Recipe(16, 10**6, _LANDER_PPO), "DQN": Recipe(1, 100_000, _LANDER_DQN | _WIDE)},
    "Pendulum": {
        "SAC": Recipe(1, 20_000, {"learning_rate": 1e-3}),
        "CrossQ": Recipe(1, 20_000, {"policy_delay": 2} | _WIDE),
    },
    "Hopper": _MUJOCO,
    "HalfCheetah": _MUJOCO,
}
IN_JAX = ("SAC", "CrossQ")  # taken from SBX, and the others from Stable-Baselines3
