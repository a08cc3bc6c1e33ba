"""Stacks defaults, presets, a checkpoint's architecture and the user's config into validated settings."""

import difflib
import os
import re
import reprlib
import warnings
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from lzero_ext.config.effects import idle_settings, is_framework_key
from lzero_ext.config.files import read_config_file
from lzero_ext.config.nested import flatten, leaves, merge, plain, unflatten
from lzero_ext.config.presets import presets_for
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.lightzero.keys import successor_of, translate

ConfigSource = Mapping[str, Any] | str | os.PathLike[str] | None

_MOST_NAMED = 10
_RATIO = "policy.reanalyze_ratio"
_KEYS = list(flatten(Settings().model_dump()))
_SECTIONS = {key.rsplit(".", depth)[0] for key in _KEYS for depth in range(1, key.count(".") + 1)}


def resolve_settings(
    cfg: ConfigSource = None,
    arguments: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
    own_model: bool = False,
    report_idle: bool = True,
    own_env: bool = False,
) -> Settings:
    """`arguments` (by dotted key) win over `cfg`, that over `stored` (by dotted key), and that over the presets."""
    arguments = {key: plain(value) for key, value in (arguments or {}).items() if value is not None}
    given, unused = _under_our_keys(cfg, arguments.get("env.env_id"), own_env)
    _refuse_unknown_keys(given)

    stored, notes, model_type = stored or {}, [], "policy.model.model_type"
    named = [values["env.env_id"] for values in (arguments, given) if values.get("env.env_id") is not None]
    env_id = _choose_env_id(*(successor_of(values.get("env.env_id")) for values in (arguments, given)))
    if named and named[0] != env_id:
        notes.append(f"Gymnasium has retired {named[0]}, so its successor {env_id} is used.")
        arguments["env.env_id"] = env_id
    if own_model and model_type in stored and given.pop(model_type, "auto") not in ("auto", stored[model_type]):
        notes.append(f"{model_type} has no effect, because the agent was given a model.")
    known = {**stored, "preset": None, **given, **arguments}
    below = merge(presets_for(env_id, known, own_env), unflatten(stored))
    ratio = given.pop(_RATIO, None)
    settings = _validate(merge(below, unflatten(given | arguments)))
    if ratio is not None:
        settings, overruled = _with_reanalyze_ratio(settings, ratio, given)
        unused += [_RATIO] * overruled
    _check_together(settings)

    before, after = flatten(_validate(below).model_dump()), flatten(settings.model_dump())
    notes += idle_settings(settings, [key for key in given if before[key] != after[key]], own_model, own_env)
    policy = settings.policy
    if policy.prefix_horizon > policy.num_unroll_steps and {"policy.lstm_horizon_len", "policy.num_unroll_steps"} & set(
        given
    ):
        notes.append(
            f"policy.lstm_horizon_len ({policy.lstm_horizon_len}) is longer than policy.num_unroll_steps "
            f"({policy.num_unroll_steps}), so the search will use value prefixes that were never trained. Lower it."
        )
    if unused:
        notes.append(f"These keys of LightZero or DI-engine have no effect here: {', '.join(sorted(unused))}.")
    for note in notes if report_idle else ():
        warnings.warn(note, stacklevel=3)
    return settings


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A copy with some dotted keys replaced."""
    return _validate(merge(settings.model_dump(), unflatten(values)))


def settings_of_compiled(cfg: Mapping[str, Any]) -> Settings:
    """From the whole or a part of what DI-engine's `compile_config` returns."""
    return resolve_settings(cfg, report_idle=False)


def flat_config(*sources: ConfigSource) -> dict[str, Any]:
    """Configs of any accepted shape, by dotted key. Later ones win."""
    return merge(*map(_flatten_source, sources))


def foreign_config(cfg: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """One that the user cannot edit, by our dotted keys, and the keys that it had to lose, unknown ones included."""
    values, unused = _under_our_keys(cfg, None, own_env=False)
    unused += _unknown_keys(values)
    return {key: value for key, value in values.items() if key not in unused}, sorted(unused)


def _under_our_keys(cfg: ConfigSource, env_id: Any, own_env: bool) -> tuple[dict[str, Any], list[str]]:
    """The values, and the keys of LightZero and DI-engine that have no effect."""
    values, unused = translate(flat_config(cfg), env_id if isinstance(env_id, str) else None, own_env)
    unused += filter(is_framework_key, values)
    return {key: value for key, value in values.items() if key not in unused}, unused


def _with_reanalyze_ratio(settings: Settings, ratio: float, given: Mapping[str, Any]) -> tuple[Settings, bool]:
    """As many searches as LightZero's share of each batch takes. Also returns whether our own keys overrule it."""
    positions = round(ratio * settings.policy.batch_size * settings.policy.reanalyze_interval)
    values = {"policy.use_reanalyze": ratio > 0} | ({"policy.reanalyze_batch_size": max(positions, 1)} if ratio else {})
    overruled = any(given.get(key, value) != value for key, value in values.items())
    return settings if overruled else with_values(settings, values), overruled


def _flatten_source(cfg: ConfigSource) -> dict[str, Any]:
    tree = read_config_file(cfg) if isinstance(cfg, str | os.PathLike) else plain({} if cfg is None else cfg)
    if not isinstance(tree, dict):
        raise ConfigError(f"cfg must be a dict or the path of a YAML, JSON or TOML file, not {type(cfg).__name__}.")
    values: dict[str, Any] = {}
    for key, value in leaves(tree):
        key = _in_our_case(key).removeprefix("main_config.").removeprefix("create_config.")
        key = key.replace("env_manager.", "env.manager.", 1) if key.startswith("env_manager.") else key
        if key in values and values[key] != value:
            raise ConfigError(f"{key} is given twice, as {values[key]!r} and as {value!r}. Keep one.")
        if not (value is None and key in _SECTIONS):  # a YAML section with nothing under it
            values[key] = value
    if isinstance(cfg, str | os.PathLike) and values.get("ray.address") not in (None, "local", "auto"):
        raise ConfigError(
            f"{cfg} names the cluster {values['ray.address']!r}. A cluster runs code in whoever joins it, so a file "
            "may only say local or auto. Give the address yourself, with --ray or in a dict."
        )
    arguments = {key: values.pop(key) for key in list(values) if key.startswith("env.kwargs.")}
    if arguments:
        values["env.kwargs"] = merge(values.get("env.kwargs", {}), unflatten(arguments)["env"]["kwargs"])
    return values


def _in_our_case(key: str) -> str:
    """All our keys are in lower case. The environment's own arguments keep theirs."""
    return re.sub(r"(?is)^((main_config\.)?env\.kwargs\.|.*)", lambda ours: ours[0].lower(), key, count=1)


def _choose_env_id(argument: object, configured: object) -> str | None:
    if argument is not None and not isinstance(argument, str):
        raise ConfigError(f"env_id must be text, not {argument!r}. Pass a function that makes an environment as env=.")
    if argument is not None and configured not in (None, argument):
        raise ConfigError(f"The environment is given as {argument!r}, but the config says {configured!r}. Keep one.")
    if argument is None and ":" in str(configured):
        raise ConfigError(
            f"The stored environment id {configured!r} would import a module, which a config may not do. "
            "If you trust it, give the same id yourself as an argument: --env, or env_id= from Python."
        )
    return argument or (None if configured is None else str(configured))


def _unknown_keys(given: Mapping[str, Any]) -> list[str]:
    return [key for key in given if key not in _KEYS and key != _RATIO]


def _refuse_unknown_keys(given: Mapping[str, Any]) -> None:
    unknown = _unknown_keys(given)
    problems = [
        f"{key} is a section, so it needs keys under it, not {reprlib.repr(given[key])}."
        if key in _SECTIONS
        else f"Unknown setting {key[:100]}. The nearest is {_nearest_key(key[:100])}."
        for key in unknown[:_MOST_NAMED]
    ]
    if len(unknown) > _MOST_NAMED:
        problems.append(f"There are {len(unknown) - _MOST_NAMED:,} more unknown settings.")
    if problems:
        raise ConfigError("\n".join(problems))


def _nearest_key(wrong: str) -> str:
    def likeness(key: str) -> float:
        # The last part counts most, which finds a right name in the wrong section.
        whole = difflib.SequenceMatcher(None, wrong.lower(), key).ratio()
        return whole + 2 * difflib.SequenceMatcher(None, wrong.lower().split(".")[-1], key.split(".")[-1]).ratio()

    return max(_KEYS, key=likeness)


def _validate(tree: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            location = ".".join(map(str, problem["loc"]))
            key = next((key for key in _KEYS if f"{location}.".startswith(f"{key}.")), location)
            reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it").replace("tuple", "list")
            problems.setdefault(key, f"{key} cannot be {problem['input']!r}: {reason}.")
        raise ConfigError("\n".join(problems.values())) from None


def _check_together(settings: Settings) -> None:
    policy, smallest = settings.policy, settings.smallest_buffer
    if policy.replay_buffer_size is not None and policy.replay_buffer_size < smallest:
        raise ConfigError(
            f"policy.replay_buffer_size is {policy.replay_buffer_size}, too small for this policy.batch_size and "
            f"env.collector_env_num. Raise it to at least {smallest}."
        )
    if policy.num_inner_sampled_actions > policy.num_sampled_actions:
        raise ConfigError("policy.num_inner_sampled_actions cannot be above policy.num_sampled_actions. Lower it.")
    if policy.wide_sample_share + policy.blind_sample_share > 1:
        raise ConfigError("policy.wide_sample_share and policy.blind_sample_share add up to more than 1. Lower one.")
    ray, envs = settings.ray, settings.env.collector_env_num
    if ray.address and (ray.collectors or 1) > envs:
        raise ConfigError(f"ray.collectors is {ray.collectors}, but env.collector_env_num is only {envs}. Raise that.")
    if ray.address and (policy.batch_size % ray.learners or policy.batch_size < 2 * ray.learners):
        raise ConfigError(
            f"{ray.learners} learners cannot share a policy.batch_size of {policy.batch_size}. Change one."
        )
    if policy.device == "cuda" and not policy.cuda:
        raise ConfigError("policy.device is cuda, but policy.cuda is false. Remove one of them.")
