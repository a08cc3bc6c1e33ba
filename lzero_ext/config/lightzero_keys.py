"""Says what LightZero's keys mean here, from its version 0.0.3 on. Those that share our names need no entry."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from lzero_ext.config.presets import suite_of
from lzero_ext.config.settings import PolicySettings
from lzero_ext.errors import ConfigError

REANALYZE_RATIO = "policy.reanalyze_ratio"
RETIRED_IDS = {
    "BipedalWalker-v2": "BipedalWalker-v3",
    "Blackjack-v0": "Blackjack-v1",
    "CarRacing-v2": "CarRacing-v3",
    "CliffWalking-v0": "CliffWalking-v1",
    "FrozenLake-v0": "FrozenLake-v1",
    "FrozenLake8x8-v0": "FrozenLake8x8-v1",
    "LunarLander-v2": "LunarLander-v3",
    "LunarLanderContinuous-v2": "LunarLanderContinuous-v3",
    "Pendulum-v0": "Pendulum-v1",
}
_MUJOCO_PY_IDS = r"(Ant|HalfCheetah|Hopper|Humanoid|Swimmer|Walker2d)-v3"  # registered still, but only to raise
_RENAMED = {
    "env.env_name": "env.env_id",
    "env.frame_skip": "env.action_repeat",
    "env.frame_stack_num": "policy.model.frame_stack_num",
    **{f"env.{name}": f"env.atari.{name}" for name in ("gray_scale", "episode_life", "clip_rewards")},
    "policy.battle_mode": "env.battle_mode",
    "policy.collector_env_num": "env.collector_env_num",
    "policy.evaluator_env_num": "env.evaluator_env_num",
    "policy.lr_piecewise_constant_decay": "policy.piecewise_decay_lr_scheduler",
    "policy.model_update_ratio": "policy.replay_ratio",
    "policy.policy_entropy_loss_weight": "policy.policy_entropy_weight",
    "policy.use_wandb": "log.wandb",
    "policy.model.num_of_sampled_actions": "policy.num_sampled_actions",
    "policy.model.proj_out": "policy.model.projection_dim",
    "policy.model.pred_out": "policy.model.projection_dim",
    **{f"policy.model.fc_{h}_layers": f"policy.model.{h}_head_hidden_channels" for h in ("reward", "value", "policy")},
}
_LAYERS = {"proj_hid": ("projector_hidden_channels", 2), "pred_hid": ("predictor_hidden_channels", 1)}
_ONLY_VALUES = {  # any other asks for an algorithm that is not here
    "policy.model.categorical_distribution": True,
    **{f"policy.{name}": False for name in ("sampled_algo", "gumbel_algo", "use_rnd_model")},
    "policy.collect_with_pure_policy": False,
}
_WITHOUT_EFFECT = {
    "env": "act_scale action_clip agent_vs_human bot_action_type prob_expert_agent prob_random_agent "
    "prob_random_action_in_bot channel_last continuous enable_chance env_type flate_observation "
    "game_wrapper max_episode_steps "
    "obs_shape observation_shape render_mode_human replay_path replay_path_gif save_replay save_replay_gif scale "
    "transform2string warp_frame",
    "policy": "action_type analysis_dormant_ratio analysis_sim_norm cal_dormant_ratio dormant_threshold "
    "eval_offline game_segment_length gray_scale ignore_done mcts_ctree model_path monitor_extra_statistics "
    "init_w normalize_prob_of_sampled_actions num_segments policy_loss_type "
    "reuse_search target_update_freq_for_intrinsic_reward transform2string "
    "use_ture_chance_label_in_chance_encoder",
    "policy.model": "analysis_dormant_ratio analysis_sim_norm bias gray_scale harmony_balance image_channel "
    "bound_type fixed_sigma_value last_linear_layer_init_zero sigma_type",
}
_IDLE_KEYS = {f"{section}.{name}" for section, names in _WITHOUT_EFFECT.items() for name in names.split()}
_IDLE_SECTIONS = ("env.metadrive.", "env.max_frames.")  # for environments of LightZero's own
_SCREEN_KEYS = ("policy.model.observation_shape", "env.observation_shape", "env.obs_shape")


def translate(given: Mapping[str, Any], env_id: str | None, own_env: bool) -> tuple[dict[str, Any], list[str]]:
    """The values under our dotted keys, and the keys without effect. `policy.reanalyze_ratio` is only checked."""
    values, idle = dict(given), []

    def move(theirs: str, ours: str, value: Any) -> None:
        values.pop(theirs, None)
        if values.setdefault(ours, value) != value:
            idle.append(theirs)  # overruled by our own key

    if (kind := values.pop("policy.env_type", "not_board_games")) != "not_board_games":
        if kind != "board_games" or not (own_env or suite_of(env_id or str(values.get("env.env_id"))) == "board"):
            raise ConfigError(
                f"policy.env_type is {kind!r}, but can only be 'not_board_games' without a PettingZoo game. "
                "Pass one, or remove the key."
            )
        for key in {"policy.model.observation_shape", "policy.model.model_type"} & values.keys():  # of its own boards
            idle.append(key)
            del values[key]
    for key, only in _ONLY_VALUES.items():
        if values.pop(key, only) != only:
            raise ConfigError(f"{key} can only be {only!r} here, not {given[key]!r}. Remove it, or use LightZero.")
    for key in sorted(_RENAMED.keys() & values.keys()):
        move(key, _RENAMED[key], values[key])
    for name, (ours, count) in _LAYERS.items():
        if (key := f"policy.model.{name}") in values:
            move(key, f"policy.model.{ours}", [values[key]] * count)
    for head, scale in (("value", "support_scale"), ("reward", "reward_support_scale")):
        if (key := f"policy.model.{head}_support_range") in values:
            edge, bins = _support_of(key, values[key])
            move(key, f"policy.model.{scale}", edge)
            move(key, f"policy.model.{head}_support_size", bins)
    if "_disc" in str(values.get("env.type")):  # such a class of LightZero's always discretises
        values["env.manually_discretization"] = True
    is_preprocessed_here = not own_env and "policy.model.images" not in values  # which only our own configs have
    if is_preprocessed_here and suite_of(env_id or str(values.get("env.env_id"))) == "atari":
        for key in (key for key in _SCREEN_KEYS if _is_stack_of_screens(values.get(key))):
            channels, side, _ = values[key]
            stack = values.setdefault("policy.model.frame_stack_num", channels // 3 if channels % 3 == 0 else channels)
            values.setdefault("env.atari.gray_scale", channels == stack)
            move(key, "env.atari.screen_size", side)
    if values.get("env.stop_value") == math.inf:
        values["env.stop_value"] = None
    # The encoder changed in 0.1.0 while its weights' names did not. A whole config tells which version wrote it.
    if "policy.mcts_ctree" in given and "policy.analysis_sim_norm" not in given:
        values.setdefault("policy.model.sim_norm", False)
    ratio = values.get(REANALYZE_RATIO)
    if ratio is not None and not (isinstance(ratio, int | float) and 0 <= ratio <= 1):
        raise ConfigError(f"policy.reanalyze_ratio cannot be {ratio!r}: it should be a number from 0 to 1.")
    dropped = [key for key in values if key in _IDLE_KEYS or key.startswith(_IDLE_SECTIONS)]
    return {key: value for key, value in values.items() if key not in dropped}, [*dict.fromkeys(idle), *dropped]


def reanalysis_settings(ratio: float, policy: PolicySettings) -> dict[str, Any]:
    """Ours that give as many searches as LightZero's share of each batch takes."""
    positions = max(round(ratio * policy.batch_size * policy.reanalyze_interval), 1)
    return {"policy.use_reanalyze": ratio > 0} | ({"policy.reanalyze_batch_size": positions} if ratio else {})


def successor_of(env_id: Any) -> Any:
    """The id itself, unless Gymnasium has retired it and the user has not registered it again."""
    registered = getattr(sys.modules.get("gymnasium"), "registry", ())
    if isinstance(env_id, str) and re.fullmatch(_MUJOCO_PY_IDS, env_id) and "gymnasium_robotics" not in sys.modules:
        return env_id.replace("-v3", "-v4")
    return RETIRED_IDS.get(env_id, env_id) if isinstance(env_id, str) and env_id not in registered else env_id


def _support_of(key: str, given: Any) -> tuple[float, int]:
    """The outermost bin and the number of bins, from the arguments of `arange`."""
    match given:
        case [int() | float() as start, int() | float() as stop, int() | float() as step] if (
            step > 0 and math.isfinite(bins := (stop - start) / step) and math.isclose(-start, stop - step)
        ):
            return -start, round(bins)
    raise ConfigError(f"{key} cannot be {given!r}: it should be start, stop and step around 0, such as [-50, 51, 1].")


def _is_stack_of_screens(shape: Any) -> bool:
    """Such as (4, 96, 96). Our own shape is that of one frame, with any colours last."""
    return isinstance(shape, list) and len(shape) == 3 and all(type(n) is int for n in shape) and shape[1] == shape[2]
