"""The command `fit`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from lzero_ext.errors import ConfigError
from lzero_ext.logs.options import ROLES, Choice, DoubtError, Options


def fit(arguments: argparse.Namespace) -> None:
    try:
        _fit(arguments)
    except DoubtError as error:
        raise ConfigError(error.spelt(Choice.in_command)) from None


def _fit(arguments: argparse.Namespace) -> None:
    from lzero_ext.config.files import parse_overrides
    from lzero_ext.config.nested import unflatten
    from lzero_ext.config.resolve import flat_config
    from lzero_ext.disk.outputs import require_onnx_target

    if arguments.onnx is not None:
        require_onnx_target(Path(arguments.onnx).expanduser())
    values = flat_config(arguments.config, parse_overrides(arguments.set))
    has_env = bool(arguments.env or values.get("env.env_id"))
    if sum(map(bool, (has_env, arguments.choices, arguments.bounds))) > 1:
        raise ConfigError("--env, --choices and --bounds each say what the actions are. Keep one.")
    reading = {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Options)}
    reading["columns"] = {role: getattr(arguments, role) for role in ROLES if getattr(arguments, role)}

    from lzero_ext.agent import EfficientZeroAgent

    logs, spaces = list(arguments.logs), None
    if not has_env:
        logs[0], spaces = _first_with_spaces(arguments, Options.of(reading), values.get("policy.replay_buffer_size"))
    named = {"env.env_id": arguments.env, "seed": arguments.seed, "exp_name": arguments.out}
    agent = EfficientZeroAgent._without_folder(named, unflatten(values), spaces)
    if arguments.check:
        return print(agent.check_logs(logs, **reading))
    result = agent.fit(logs, arguments.updates, **reading)
    work = f"{result.updates:,} updates on {len(agent.replay):,} steps"
    print(f"{work} took {result.duration:.1f} s. The run is in {agent.exp_name}")
    if arguments.onnx:
        agent.export_onnx(arguments.onnx)
        print(f"The file is {arguments.onnx}")


def _first_with_spaces(arguments: argparse.Namespace, options: Options, buffer_size: Any) -> tuple[Any, Any]:
    """The first of the logs, read so that it need not be read again, and the spaces that it shows."""
    import numpy as np
    from gymnasium import spaces

    from lzero_ext.logs.episodes import minari_dataset
    from lzero_ext.logs.files import read_table
    from lzero_ext.logs.reading import within_memory
    from lzero_ext.run.log_intake import room_for_logs

    first, choices, bounds = Path(arguments.logs[0]).expanduser(), arguments.choices, arguments.bounds
    if (dataset := minari_dataset(first)) is not None and not (choices or bounds):
        return first, (dataset.observation_space, dataset.action_space)
    if dataset is not None:
        raise ConfigError("A Minari dataset says what its actions are. Remove --choices and --bounds.")
    if not (choices or (bounds and bounds[0] < bounds[1])):
        raise ConfigError("Say what the actions are: --choices N, --bounds LOW HIGH with LOW below HIGH, or --env ID.")
    with within_memory(room := room_for_logs(buffer_size if isinstance(buffer_size, int) else None)):
        table = read_table(first, options, (None, None), room)
        observations, actions = (table.numbers(role).shape[1] for role in ("observation", "action"))
    action_space: Any = spaces.Box(bounds[0], bounds[1], (actions,)) if bounds else spaces.Discrete(choices)
    if choices and actions > 1:
        action_space = spaces.MultiDiscrete([choices] * actions)
    return table, (spaces.Box(-np.inf, np.inf, (observations,)), action_space)
