"""Decides whether stored state and stored data fit the agent that is to go on with them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lzero_ext.config.nested import flatten, plain, unflatten
from lzero_ext.config.resolve import ConfigSource, flat_config, resolve_settings
from lzero_ext.config.settings import Settings
from lzero_ext.envs.space_records import require_same_spaces
from lzero_ext.errors import ConfigError
from lzero_ext.messages import logger
from lzero_ext.replay.replay_buffer import ReplayBuffer
from lzero_ext.run.checkpoint import ARCHITECTURE

# What the saved weights, optimiser, buffer and episodes are laid out by.
_FIXED = (
    *ARCHITECTURE,
    *("seed", "exp_name", "preset", "policy.optim_type", "policy.reward_scale"),
    *("policy.use_priority", "policy.priority_prob_alpha", "policy.max_use"),
)
_HOOKS = {"middleware": "Add it again with agent.use", "before_evaluation": "Pass it to resume again"}
_DATA_LAYOUT = ("observation_shape", "action_space_size", "continuous_action_space", "action_counts", "images")
_ENV_LAYOUT = (
    *("env.from_pixels", "env.image_layout", "env.atari.screen_size", "env.atari.gray_scale"),
    *("env.manually_discretization", "env.each_dim_disc_size"),
)
_PAST = ("frame_stack_num", "memory")


def resumed_settings(
    saved: Mapping[str, Any], cfg: ConfigSource, env_id: str | None, given: Collection[str]
) -> Settings:
    """The saved settings with the user's changes. `given` names the arguments with code that the user passed."""
    if (had := saved["trainer"]["given"]) is not None:  # an earlier release's checkpoint does not say
        _require_same_code(had, given, saved["trainer"]["warm_up"]["is_over"])
    stored, changes = flatten(plain(saved["settings"])), flat_config(cfg)
    stored.pop("env.allow_changed_spaces", None)  # consent is for one change
    if "max_env_step" in changes:
        stored.pop("fit_schedules", None)
    # A cluster runs code in whoever joins it, so only the user names one.
    if stored.pop("ray.address", None) and "ray.address" not in changes:
        logger.info("This run was on Ray, and goes on in this process. --ray, or ray.address, would use Ray again.")
    owned: dict[str, Any] = {"own_model": "model" in given, "own_env": "env" in given}
    settings = resolve_settings(unflatten(stored | changes), {"env.env_id": env_id}, report_idle=False, **owned)
    now = flatten(plain(settings.model_dump()))
    for key in (*changes, "env.env_id"):
        is_first_env = key == "env.env_id" and stored[key] is None and "env" not in given  # it had only spaces
        if key.startswith((*_FIXED, "env.env_id")) and now.get(key) != stored.get(key) and not is_first_env:
            raise ConfigError(
                f"{key} is {stored.get(key)!r} in this run, and cannot change when it is resumed. {_way_on(key)}"
            )
    resolve_settings(changes, {"env.env_id": env_id}, stored, **owned)  # reports the changes that have no effect
    return settings


def _require_same_code(had: Collection[str], has: Collection[str], is_warm: bool) -> None:
    needed = {"env", "eval_env", "opponent", "model", "extra_loss", "targets", "reward_metric"} | (
        set() if is_warm else {"warmup_hook"}
    )
    if missing := sorted(needed & set(had) - set(has)):
        raise ConfigError(
            f"This run was given {missing[0]}=, and code is never stored. From Python, pass it again: "
            f"EfficientZeroAgent.resume(folder, {missing[0]}=...)."
        )
    if extra := sorted({"model", "extra_loss", "targets", "reward_metric"} & set(has) - set(had)):
        raise ConfigError(f"This run had no {extra[0]}=, and cannot be resumed with one. Leave it out.")
    if "warmup_hook" in has and "warmup_hook" not in had and is_warm:
        raise ConfigError("warmup_hook would never run, since this run's warm-up is over. Leave it out.")


def without_hooks(had: list[str], without: str | Iterable[str]) -> list[str]:
    names = [without] if isinstance(without, str) else list(without)
    if unknown := [name for name in names if name not in _HOOKS]:
        raise ConfigError(f"A run can go on without {' or '.join(_HOOKS)}, but not without {unknown[0]!r}.")
    return [name for name in had if name.split()[0] not in names]


def require_same_hooks(had: list[str], has: list[str]) -> None:
    """Checked when training goes on, and not by `resume`, since middleware is added after that."""
    for missing in Counter(had) - Counter(has):
        if (kind := missing.split()[0]) in _HOOKS:
            raise ConfigError(
                f"This run had {missing}, and code is never stored. {_HOOKS[kind]}. To go on without it, or with "
                f"other code in its place, resume with without={kind!r}, or --without {kind}."
            )


def check_warm_start(data: ReplayBuffer, replay: ReplayBuffer) -> None:
    """`data` is about to be copied into `replay`."""
    if not hasattr(data, "transitions"):
        raise ConfigError(f"replay= takes a ReplayBuffer or a folder, not {type(data).__name__}.")
    theirs, ours = data.settings, replay.settings
    for key in (*_DATA_LAYOUT, *_PAST):
        there, here = (getattr(settings.policy.model, key) for settings in (theirs, ours))
        if _comparable(there) != _comparable(here):
            raise ConfigError(
                f"The replay data has policy.model.{key} = {there}, but here it is {here}. "
                "Use it with the environment and the settings that it was collected with."
            )
    require_same_spaces(data.spaces, replay.spaces, "replay data", ours.env.allow_changed_spaces)
    for key in ("env_id", "kwargs", "action_repeat"):
        there, here = getattr(theirs.env, key), getattr(ours.env, key)
        if there != here and None not in (there, here) and not ours.env.allow_changed_spaces:
            raise ConfigError(
                f"The replay data has env.{key} = {there}, but here it is {here}, so its steps may teach the wrong "
                "dynamics. To learn from it all the same, set env.allow_changed_spaces to true."
            )


def _way_on(key: str) -> str:
    if key.removeprefix("policy.model.") in (*_DATA_LAYOUT, *_PAST, *_ENV_LAYOUT):
        return "Start a new run: this one's weights and data do not fit."
    weights = "" if key.startswith((*ARCHITECTURE, "preset")) else "its weights (policy_state_dict=, --weights) and "
    return f"Start a new run from {weights}its data (replay=, --replay)."


def _comparable(value: Any) -> Any:
    """Unset is the same as empty, and 4 as (4,)."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value or None
