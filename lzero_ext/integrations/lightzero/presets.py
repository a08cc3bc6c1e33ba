"""The values of LightZero 0.2.0's six EfficientZero agent presets (github.com/opendilab/LightZero), in its shape."""

from typing import Any

from lzero_ext.config.nested import merge

WANDB_LOGGERS = tuple(f"{name}_logger" for name in ("gradient", "video", "plot", "action", "return"))
_COUNTS = {"collector_env_num": 8, "evaluator_env_num": 3}
_COMMON = {
    "seed": 0,
    "env": _COUNTS | {"n_evaluator_episode": 3, "manager": {"shared_memory": False}},
    "policy": _COUNTS
    | {"cuda": True, "env_type": "not_board_games", "batch_size": 256, "num_simulations": 50, "reanalyze_ratio": 0.0}
    | {"n_episode": 8, "eval_freq": 2000, "replay_buffer_size": 1_000_000},
    "wandb_logger": dict.fromkeys(WANDB_LOGGERS, False),
}
_LAYERS = {"discrete_action_encoding_type": "one_hot", "norm_type": "BN"}


def _states(observations: int, actions: int, width: int, **policy: Any) -> dict[str, Any]:
    model = {"observation_shape": observations, "action_space_size": actions, "model_type": "mlp"}
    model |= {"lstm_hidden_size": width, "latent_state_dim": width, **_LAYERS}
    policy |= {"optim_type": "Adam", "piecewise_decay_lr_scheduler": False, "learning_rate": 0.003}
    return {"env": {"continuous": False, "manually_discretization": False}, "policy": policy | {"model": model}}


def _atari(actions: int, explores: bool = False) -> dict[str, Any]:
    model = {"observation_shape": (4, 96, 96), "frame_stack_num": 4, "action_space_size": actions, "downsample": True}
    eps = {"eps_greedy_exploration_in_collect": explores, "type": "linear", "start": 1.0, "end": 0.05, "decay": 100_000}
    policy = {"game_segment_length": 400, "random_collect_episode_num": 0, "use_augmentation": True}
    policy |= {"update_per_collect": 1000}
    optimiser = {"optim_type": "SGD", "piecewise_decay_lr_scheduler": True, "learning_rate": 0.2}
    return {"env": {"obs_shape": (4, 96, 96)}, "policy": {"model": model | _LAYERS, "eps": eps, **policy, **optimiser}}


_PRESETS = {
    "BreakoutNoFrameskip-v4": merge(
        _atari(4, explores=True), {"env": {"collect_max_episode_steps": 5000, "eval_max_episode_steps": 20_000}}
    ),
    "CartPole-v0": _states(
        4, 2, 128, game_segment_length=50, update_per_collect=100, num_simulations=25, eval_freq=200
    ),
    "LunarLander-v2": merge(
        _states(8, 4, 256, game_segment_length=200, update_per_collect=200, grad_clip_value=0.5, eval_freq=1000),
        {"policy": {"model": {"res_connection_in_dynamics": True}}},
    ),
    "MsPacmanNoFrameskip-v4": _atari(9),
    "Pendulum-v1": merge(
        _states(3, 11, 128, game_segment_length=50, update_per_collect=200),
        {"env": {"manually_discretization": True, "each_dim_disc_size": 11}},
    ),
    "PongNoFrameskip-v4": _atari(6),
}
_ENV_CLASSES = {
    "CartPole-v0": ("cartpole_lightzero", "zoo.classic_control.cartpole.envs.cartpole_lightzero_env"),
    "LunarLander-v2": ("lunarlander", "zoo.box2d.lunarlander.envs.lunarlander_env"),
    "Pendulum-v1": ("pendulum_lightzero", "zoo.classic_control.pendulum.envs.pendulum_lightzero_env"),
}
_ATARI_CLASS = ("atari_lightzero", "zoo.atari.envs.atari_lightzero_env")
LIGHTZERO_IDS = tuple(_PRESETS)


def lightzero_preset(env_id: str) -> dict[str, Any]:
    names = {"exp_name": f"{env_id}-EfficientZero", "env": {"env_id": env_id}}
    return {"main_config": merge(names, _COMMON, _PRESETS[env_id]), "create_config": create_config(env_id)}


def create_config(env_id: str | None) -> dict[str, Any]:
    """With no `env` where LightZero's agent has none for this id."""
    config = {
        "env_manager": {"type": "subprocess"},
        "policy": {"type": "efficientzero", "import_names": ["lzero.policy.efficientzero"]},
    }
    if env_id not in LIGHTZERO_IDS:
        return config
    name, module = _ENV_CLASSES.get(env_id, _ATARI_CLASS)
    return {"env": {"type": name, "import_names": [module]}, **config}
