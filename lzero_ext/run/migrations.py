"""What older formats left unsaid, or said differently."""

import math
from collections.abc import Mapping
from typing import Any

from lzero_ext.algorithm.progress import ProgressCheck
from lzero_ext.config.nested import merge, plain
from lzero_ext.config.settings import PolicySettings
from lzero_ext.messages import logger
from lzero_ext.model.q_heads import with_todays_buffers

# Settings that came later, at the values that describe how things worked before them.
_BEFORE_IMAGES = {
    "env": {"action_repeat": 1, "atari": {"preprocess": False}},
    "policy": {
        "model": {
            "model_type": "mlp",
            "frame_stack_num": 1,
            "reward_from_action": False,
            "continuous_action_space": False,
            "action_counts": [],
            "images": [],
        }
    },
}
_BEFORE_Q_HEADS = {
    "policy": {"model": {"num_q_heads": 0}, "backup": "mean", "target_update": "copy", "random_action_share": 0.0}
}
_BEFORE_SCREENS = {
    "policy": {
        "model": {"screen_encoder": "plain"},
        "horizon_annealing": 0,
        "adam_epsilon": 1e-8,
        "explore_with_target": False,
    },
    "env": {"atari": {"eval_epsilon": 0.0}},
}
_METRICS_OF_SAVE_1 = (
    *("total_loss", "policy_loss", "value_loss", "value_prefix_loss", "consistency_loss"),
    *("grad_norm", "clipped", "motion_loss"),
)


def before_q_heads(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from checkpoints before format 3, saves before format 3, and saved agents of format 1."""
    return before_screens(merge(_BEFORE_Q_HEADS, plain(settings)))


def before_screens(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Any stored settings. Those that lack the keys of the `pixels` preset are from before them."""
    has_images = settings.get("policy", {}).get("model", {}).get("images")
    return merge(_BEFORE_SCREENS if has_images else {}, plain(settings))


def checkpoint_settings(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Of a checkpoint of format 1 or 2."""
    return before_q_heads(merge(_BEFORE_IMAGES if version == 1 else {}, plain(settings)))


def before_format_4(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """The discount followed a record in the Q heads, and the agent keeps the one that it had reached."""
    settings, weights = before_screens(checkpoint.get("settings", {})), checkpoint["model"]
    policy = settings.setdefault("policy", {})
    if "model" in policy and "q_heads.basis" not in weights:
        policy["model"].setdefault("ordered_parts", [])
    if (actions := policy.get("model", {}).get("action_space_size") or 0) > PolicySettings().max_inner_actions:
        policy.setdefault("max_inner_actions", actions)  # the search kept them all
    if "adapt_discount" not in policy and "q_heads.time_limit" not in weights:
        return {**checkpoint, "settings": settings} if "settings" in checkpoint else checkpoint
    if policy.get("model", {}).get("counts"):
        policy["model"]["counts_as"] = "number"
    if policy.pop("adapt_discount", True) and "q_heads.time_limit" in weights:
        limit, discount = float(weights["q_heads.time_limit"]), policy.get("discount_factor", 0.99)
        fitting = 1 - 3 / limit if limit else 1.0
        discount = min(max(fitting, 0.95), discount)
        policy["discount_factor"] = max(discount, min(fitting, 0.997) * float(weights.get("q_heads.can_fall", 0)))
    copies = [name for name in ("model", "latest_model", "target_model") if name in checkpoint]
    return {**checkpoint, **{name: with_todays_buffers(checkpoint[name]) for name in copies}, "settings": settings}


def migrate_save(saved: dict[str, Any]) -> None:
    """In place. The checkpoint inside has a version of its own."""
    version, trainer = saved["format_version"], saved["trainer"]
    collector, monitor = trainer["collector"], trainer["monitor"]
    if version < 2:
        collector["action_hold"] = collector.pop("persistence")
        sums = dict(zip(_METRICS_OF_SAVE_1, monitor["metric_sums"].tolist(), strict=True))
        monitor["metric_sums"] = sums if monitor["metric_count"] else {}
    if version < 3:
        saved["settings"], holds = before_q_heads(saved["settings"]), collector.pop("action_hold")
        policy, is_searching = saved["settings"]["policy"], bool(holds["is_active"])
        policy["random_action_share"] = 0.3 * is_searching  # it was still holding actions, to find a first reward
        collector["holds"] = {"held": holds["held"], "steps_left": holds["steps_left"]}
        counts = {"steps": collector["steps"], "episodes": collector["episodes"]}
        collector["exploration_clock"] = counts | {"finds": 0}
        trainer |= {
            "offline_updates": 0,
            "outlook": ProgressCheck(knows_start=False).state(),
        }
        trainer["evaluated_updates"] = (trainer.pop("next_evaluation") - 1) * policy["eval_freq"]
    if version < 4:
        collector["exploration_clock"]["has_terminated"] = False
        saved["settings"]["policy"]["episode_cut_share"] = 0.0
    if version < 5:
        stored = {"settings": saved["settings"], "model": trainer["policy"]["checkpoint"]["model"]}
        saved["settings"] = before_format_4(stored)["settings"]
        planner = {"allowances": {}, "lines": {}, "need": 1.0, "planned_share": 0.0}
        imagined = {"columns": {}, "written": 0, "uses_left": 0}
        trainer["policy"] |= {"simulator_steps": 0, "planner": planner, "imagined": imagined}
        counts = {"steps": collector["steps"], "fitted_at": 0, "regrown_at": 0}
        trainer["rule_learner"] = counts | {"has_erred": False, "is_discrete": True, "was_ready": False, "pasts": {}}
        trainer |= {"steps_played": [0, 0], "overlapping": None}
        trainer["outlier_filter"] = {"held": None, "inputs": {}}
        collector["exploration_clock"]["last"] = {}
        trainer["time_limit"] = {"ongoing": -math.inf, "final": -math.inf, "counts": 0}
        if "middleware" in trainer["given"]:  # which may have been that of several seeds or of a sweep
            trainer["given"].remove("middleware")
            logger.info("If you gave this run middleware, add it again with agent.use.")
