"""The command `fit`."""

import argparse
from pathlib import Path
from typing import Any

from lzero_ext.errors import ConfigError

ROLES = (
    *("observation", "action", "reward", "terminated", "truncated"),
    *("episode", "step", "next_observation", "action_mask"),
)


def fit(arguments: argparse.Namespace) -> None:
    from lzero_ext.agent import EfficientZeroAgent
    from lzero_ext.config.files import parse_overrides
    from lzero_ext.config.nested import unflatten
    from lzero_ext.config.resolve import flat_config

    values = flat_config(arguments.config, parse_overrides(arguments.set))
    columns = {role: getattr(arguments, role) for role in ROLES if getattr(arguments, role)}
    has_env = bool(arguments.env or values.get("env.env_id"))
    if sum(map(bool, (has_env, arguments.choices, arguments.bounds))) > 1:
        raise ConfigError("--env, --choices and --bounds each say what the actions are. Keep one.")
    spaces = {} if has_env else _spaces_of(arguments, columns)
    agent = EfficientZeroAgent(arguments.env, arguments.seed, arguments.out, cfg=unflatten(values), **spaces)
    try:
        result = agent.fit(arguments.logs, arguments.updates, columns=columns, decimal=arguments.decimal)
    except ConfigError:
        if not len(agent.replay):  # the logs were refused, and the next try should find the name free
            for path in Path(agent.exp_name).expanduser().glob("*_config.py"):
                path.unlink()
        raise
    work = f"{result.updates:,} updates on {len(agent.replay):,} steps"
    print(f"{work} took {result.duration:.1f} s. The run is in {agent.exp_name}")
    if arguments.onnx:
        agent.export_onnx(arguments.onnx)
        print(f"The file is {arguments.onnx}")


def _spaces_of(arguments: argparse.Namespace, columns: dict[str, Any]) -> dict[str, Any]:
    import numpy as np
    from gymnasium import spaces

    from lzero_ext.logs.reading import minari_dataset
    from lzero_ext.logs.tables import LoggedSteps

    first = Path(arguments.logs[0]).expanduser()
    if (dataset := minari_dataset(first)) is not None and not (arguments.choices or arguments.bounds):
        return {"observation_space": dataset.observation_space, "action_space": dataset.action_space}
    if dataset is not None or not (
        arguments.choices or (arguments.bounds and arguments.bounds[0] < arguments.bounds[1])
    ):
        raise ConfigError("A table, and only a table, needs --choices N, --bounds LOW HIGH or --env for its actions.")
    values = LoggedSteps(first, columns, arguments.decimal, None).values
    observations, actions = (values[role].shape[1] for role in ("observation", "action"))
    action_space: Any = (
        spaces.Box(arguments.bounds[0], arguments.bounds[1], (actions,))
        if arguments.bounds
        else spaces.Discrete(arguments.choices)
    )
    if arguments.choices and actions > 1:
        action_space = spaces.MultiDiscrete([arguments.choices] * actions)
    return {"observation_space": spaces.Box(-np.inf, np.inf, (observations,)), "action_space": action_space}
