"""Stacks defaults, presets, a checkpoint's architecture and the user's config into validated settings."""

import difflib
import os
import re
import reprlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from lzero_ext.config.effects import idle_settings, is_framework_key, preset_misfit
from lzero_ext.config.files import read_config_file
from lzero_ext.config.lightzero_keys import REANALYZE_RATIO, reanalysis_settings, successor_of, translate
from lzero_ext.config.nested import ENV_ARGUMENT_KEYS, flatten, leaves, merge, plain, unflatten
from lzero_ext.config.presets import can_have_q_heads, presets_for, recipe
from lzero_ext.config.settings import Settings
from lzero_ext.errors import ConfigError

ConfigSource = Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike[str] | None
Dotted = Mapping[str, Any]  # settings by dotted key

# What other libraries call these. By spelling, each is nearer to some other key.
_USUAL_NAMES = {
    "gamma": "policy.discount_factor",
    "lr": "policy.learning_rate",
    "learning_starts": "policy.random_collect_steps",
    "total_timesteps": "max_env_step",
    **dict.fromkeys(("n_envs", "num_envs"), "env.collector_env_num"),
}
_MOST_NAMED = 10
_Q_HEADS = "policy.model.num_q_heads"
_KEYS = list(flatten(Settings().model_dump()))
_SECTIONS = {key.rsplit(".", depth)[0] for key in _KEYS for depth in range(1, key.count(".") + 1)}


class Config:
    """The user's config, parsed once.

    `arguments` (by dotted key) win over `cfg`, that over `stored` (by dotted key), and that over the presets.
    `inherited` counts as stored, unless `cfg` chooses a preset.
    """

    def __init__(
        self,
        cfg: ConfigSource,
        arguments: Dotted,
        stored: Dotted,
        own_model: bool = False,
        own_env: bool = False,
        inherited: Dotted | None = None,
    ) -> None:
        self._arguments, self._stored, self._own_model, self._own_env = _if_set(arguments), stored, own_model, own_env
        self._given, self._unused = _under_our_keys(cfg, self._arguments.get("env.env_id"), own_env)
        self._notes: list[str] = []
        if self._given.pop("policy.adapt_discount", False):  # in a run's stored config, or a sweep's
            self._notes.append("policy.adapt_discount has no effect, because the discount no longer follows the data.")
        _refuse_unknown_keys(self._given)
        key = "env.from_pixels"
        if key in stored and self._given.get(key, stored[key]) != stored[key]:
            raise ConfigError(f"These weights were trained with {key} = {stored[key]}. Leave it out, or start anew.")
        if inherited and not self._given.get("preset"):
            self._stored = {**inherited, **stored}

        named = [values.get("env.env_id") for values in (self._arguments, self._given)]
        self._env_id = _choose_env_id(successor_of(named[0]), successor_of(named[1]), is_made=not own_env)
        if (first := next((name for name in named if name is not None), None)) != self._env_id:
            self._notes.append(f"Gymnasium has retired {first}, so its successor {self._env_id} is used.")
            self._arguments["env.env_id"] = self._env_id
        key = "policy.model.model_type"
        if own_model and key in stored and self._given.pop(key, "auto") not in ("auto", stored[key]):
            self._notes.append(f"{key} has no effect, because the agent was given a model.")
        self._ratio = self._given.pop(REANALYZE_RATIO, None)

    def settings(self, spaces: Dotted | None = None, report_idle: bool = False) -> Settings:
        """`spaces` is what the environment decides. Without it, these are enough to make that environment."""
        chosen, unused = self._given | self._arguments | _if_set(spaces or {}), self._unused
        key = "env.collector_env_num"
        if report_idle and key in self._given and self._given[key] != chosen[key]:
            self._notes.append(f"{key} has no effect, because the VectorEnv has {chosen[key]} environments.")
        if report_idle and (spaces or {}).get(key) and self._given.get("policy.episode_cut_share"):
            self._notes.append("policy.episode_cut_share has no effect, because a VectorEnv ends its own episodes.")
        if "max_env_step" in chosen:
            chosen = {"fit_schedules": False} | chosen
        known = {**self._stored, "preset": None, **chosen}
        presets = presets_for(self._env_id, known, self._own_env)
        below = merge(presets, unflatten(self._stored))
        settings = _validate(merge(below, unflatten(chosen)))
        if settings.policy.model.num_q_heads and not can_have_q_heads(flatten(settings.model_dump())):
            settings = with_values(settings, {_Q_HEADS: 0})
            self._notes += [f"{_Q_HEADS} has no effect, because this model has no Q heads."] * report_idle
        if self._ratio is not None:
            values = reanalysis_settings(self._ratio, settings.policy)
            if any(self._given.get(key, value) != value for key, value in values.items()):
                unused = [*unused, REANALYZE_RATIO]  # overruled by our own keys
            else:
                settings = with_values(settings, values)
        _check_together(settings)
        for note in self._notes_on(settings, _validate(below), unused) if report_idle else ():
            warnings.warn(note, stacklevel=3)
        return settings

    def _notes_on(self, settings: Settings, below: Settings, unused: list[str]) -> Iterator[str]:
        before, after, policy = flatten(below.model_dump()), flatten(settings.model_dump()), settings.policy
        changed = [key for key in self._given if before[key] != after[key]]
        yield from self._notes + idle_settings(settings, changed, self._own_model, self._own_env)
        if settings.preset and (self._own_model or self._given.get("preset")):
            wanted = flatten(recipe(settings.preset))
            stored = [key for key in wanted if key in self._stored and key not in self._given]
            if lost := ", ".join(key for key in stored if plain(after[key]) != plain(wanted[key])):
                yield (
                    f"The model that was given decides {lost}, against the preset {settings.preset}. Build it with the "
                    "preset's values."
                    if self._own_model
                    else f"The stored weights decide {lost}, against the preset {settings.preset}. For all of the "
                    "preset, start without them."
                )
        if self._given.get("preset") and (misfit := preset_misfit(settings)):
            yield misfit
        is_chosen = self._given.keys() & {"policy.lstm_horizon_len", "policy.num_unroll_steps"}
        if is_chosen and policy.prefix_horizon > policy.num_unroll_steps:
            yield (
                f"policy.lstm_horizon_len ({policy.lstm_horizon_len}) is longer than policy.num_unroll_steps "
                f"({policy.num_unroll_steps}), so the search will use value prefixes that were never trained. Lower it."
            )
        if unused:
            yield f"These keys of LightZero or DI-engine have no effect here: {', '.join(sorted(unused))}."


def resolve_settings(
    cfg: ConfigSource = None,
    arguments: Dotted | None = None,
    stored: Dotted | None = None,
    own_model: bool = False,
    report_idle: bool = True,
    own_env: bool = False,
) -> Settings:
    """For where no environment is looked at."""
    return Config(cfg, arguments or {}, stored or {}, own_model, own_env).settings(report_idle=report_idle)


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A copy with some dotted keys replaced."""
    return _validate(merge(settings.model_dump(), unflatten(values)))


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


def _if_set(values: Dotted) -> dict[str, Any]:
    return {key: plain(value) for key, value in values.items() if value is not None}


def _flatten_source(cfg: ConfigSource) -> dict[str, Any]:
    if isinstance(cfg, list | tuple) and len(cfg) == 2 and all(isinstance(part, Mapping) for part in cfg):
        cfg = {"main_config": cfg[0], "create_config": cfg[1]}  # as LightZero's `train_muzero` takes them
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
    for name in ENV_ARGUMENT_KEYS:
        if arguments := {key[len(name) + 1 :]: values.pop(key) for key in list(values) if key.startswith(f"{name}.")}:
            values[name] = merge(values.get(name, {}), unflatten(arguments))
    return values


def _in_our_case(key: str) -> str:
    """All our keys are in lower case. The environment's own arguments keep theirs."""
    return re.sub(r"(?is)^((main_config\.)?env\.(eval_)?kwargs\.|.*)", lambda ours: ours[0].lower(), key, count=1)


def _choose_env_id(argument: object, configured: object, is_made: bool) -> str | None:
    if argument is not None and not isinstance(argument, str):
        raise ConfigError(f"env_id must be text, not {argument!r}. Pass a function that makes an environment as env=.")
    if argument is not None and configured not in (None, argument):
        raise ConfigError(f"The environment is given as {argument!r}, but the config says {configured!r}. Keep one.")
    if is_made and argument is None and ":" in str(configured):
        raise ConfigError(
            f"The stored environment id {configured!r} would import a module, which a config may not do. "
            "If you trust it, give the same id yourself as an argument: --env, or env_id= from Python."
        )
    return argument or (None if configured is None else str(configured))


def _unknown_keys(given: Mapping[str, Any]) -> list[str]:
    return [key for key in given if key not in _KEYS and key != REANALYZE_RATIO]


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

    return _USUAL_NAMES.get(wrong.lower().rpartition(".")[2]) or max(_KEYS, key=likeness)


def _validate(tree: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            location = ".".join(map(str, problem["loc"]))
            key = next((key for key in _KEYS if f"{location}.".startswith(f"{key}.")), location)
            reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it").replace("tuple", "list")
            reason += ", in square brackets" * (problem["type"] == "tuple_type")
            problems.setdefault(key, f"{key} cannot be {problem['input']!r}: {reason}.")
        raise ConfigError("\n".join(problems.values())) from None


def _check_together(settings: Settings) -> None:
    policy, model, smallest = settings.policy, settings.policy.model, settings.smallest_buffer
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
    if model.players == 2 and (policy.use_value_prefix or not (model.num_q_heads or model.learns_rules)):
        raise ConfigError(
            "A game of two players needs the built-in model with its Q heads, and no value prefix. Leave out the "
            "preset, the model or the settings that change that."
        )
    if policy.uses_simulator and (ray.address or settings.env.manager.type != "base"):
        raise ConfigError(
            "policy.plan_with: environment copies the environments in this process, so it cannot be used on Ray or "
            "with env.manager.type subprocess. Remove one of them."
        )
    can_merge = model.players == 1 and not model.samples_actions and policy.search == "gumbel"
    if policy.uses_simulator and policy.simulator_search == "graph" and not can_merge:
        raise ConfigError(
            "policy.simulator_search: graph needs one player, listed actions and policy.search: gumbel. Use tree."
        )
    if settings.env.from_pixels and policy.uses_simulator:
        raise ConfigError("Copies of the environment draw no pictures. Remove env.from_pixels or policy.plan_with.")
    if settings.env.from_pixels and settings.env.image_layout == "channels_first":
        raise ConfigError("The pictures of env.from_pixels have their channels last. Remove env.image_layout.")
    if policy.device == "cuda" and not policy.cuda:
        raise ConfigError("policy.device is cuda, but policy.cuda is false. Remove one of them.")
