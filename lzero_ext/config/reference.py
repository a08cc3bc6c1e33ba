"""Prints the tables of docs/settings.md from the settings' own help texts."""

import json
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from lzero_ext.config.section import Section
from lzero_ext.config.settings import Settings

# Those that people choose, by what they want to change.
_COMMON = {
    "The run": "preset seed exp_name max_env_step env.stop_value policy.device policy.num_threads log.wandb",
    "The environment": "env.kwargs env.collector_env_num env.manager.type env.action_repeat "
    "env.from_pixels env.collect_max_episode_steps policy.model.frame_stack_num policy.model.memory",
    "Evaluation": "env.n_evaluator_episode env.eval_seeds env.eval_kwargs env.eval_max_episode_steps policy.eval_freq",
    "Learning": "policy.discount_factor policy.learning_rate policy.batch_size policy.replay_ratio policy.td_steps "
    "policy.weight_decay policy.replay_buffer_size policy.model.latent_state_dim",
    "Search and exploration": "policy.plan_with policy.num_simulations policy.eval_num_simulations "
    "policy.random_collect_steps policy.random_action_share",
    "Saves": "save.interval_seconds save.keep",
}
_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def settings_reference() -> tuple[str, str]:
    """The common settings, and the others by their section."""
    fields, common = dict(_fields(Settings)), list[str]()
    for title, keys in _COMMON.items():
        common.append(f"### {title}\n\n{_HEADER}" + "".join(_row(key, fields.pop(key)) for key in keys.split()))
    sections: dict[str, str] = {}
    for key, field in fields.items():
        section, _, name = key.rpartition(".")
        sections[section] = sections.get(section, _HEADER) + _row(name, field)
    others = [f"### {f'`{section}`' if section else 'Top level'}\n\n{rows}" for section, rows in sections.items()]
    return "\n".join(["## Common settings\n", *common]), "\n".join(["## The other keys\n", *others])


def _fields(section: type[Section], path: str = "") -> Iterator[tuple[str, FieldInfo]]:
    nested = {name: type(x.default) for name, x in section.model_fields.items() if isinstance(x.default, Section)}
    yield from ((path + name, field) for name, field in section.model_fields.items() if name not in nested)
    for name, below in nested.items():
        yield from _fields(below, f"{path}{name}.")


def _row(name: str, field: FieldInfo) -> str:
    default = "unset" if field.default is None else f"`{json.dumps(field.default).strip(chr(34))}`"
    return f"| `{name}` | {default} | {field.description} |\n"


if __name__ == "__main__":
    print(*settings_reference(), sep="\n", end="")
