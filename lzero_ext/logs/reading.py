"""Takes logs in any of their forms, and gives the transitions to store with an account of them."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lzero_ext.envs.description import EnvDescription
from lzero_ext.errors import ConfigError
from lzero_ext.logs import encoding
from lzero_ext.logs.account import LogAccount, TableAccount, outliers_in
from lzero_ext.logs.columns import match_by_name
from lzero_ext.logs.cutting import cut
from lzero_ext.logs.episodes import minari_dataset, minari_episodes, steps_of_episodes
from lzero_ext.logs.files import read_table
from lzero_ext.logs.options import Choice, DoubtError, Options, Room
from lzero_ext.logs.records import Earlier, Logs
from lzero_ext.logs.repeats import Part, without_repeats
from lzero_ext.logs.table import Table


def read_logs(logs: Any, options: Options, env: EnvDescription, room: Room, earlier: Earlier) -> Logs:
    """All of them, or an error that names the first bad value."""
    parts, tables, notes, episodes, columns = [], [], [], {}, dict(earlier.columns)
    with within_memory(room):
        for number, item in enumerate(_items(logs, set())):
            if not isinstance(item, Path | pd.DataFrame | Table):
                episodes[number] = item
                continue
            spaces = env.observation_space, env.action_space
            table = item if isinstance(item, Table) else read_table(item, options, spaces, room)
            match_by_name(table.title, table.roles, columns, options.columns)
            if (steps := _steps_of_table(table, env)) is not None:
                title = table.title.replace("The DataFrame", "the DataFrame")
                parts.append(Part(title, steps, frozenset(table.label_names)))
            tables.append(_account_of(table, count := 0 if steps is None else len(steps.reward)))
            notes += table.notes
            room = room._replace(rows=room.rows and max(room.rows - count, 0))
        given = [name for name, value in vars(options).items() if value and name not in ("outliers", "repeats")]
        if episodes and not tables and given:
            raise ConfigError(f"{given[0]} is for tables, and these logs are none. Leave it out.")
        steps, more_notes = steps_of_episodes(episodes, env, bool(options.outliers))
        parts += [] if steps is None else [Part("the episodes", steps)]
        if not parts:
            raise ConfigError(
                "The logs hold no step. An episode needs an action, and the observations before and after it."
            )
        held = (
            x._replace(observation=env.history.newest(x.observation).astype(env.observations.dtype))
            for x in earlier.steps
        )
        new, last_notes = without_repeats(parts, held, options.repeats)
        transitions = encoding.as_transitions(encoding.joined(new), env.actions.kind, env.history) if new else None
    digest, counts = hashlib.sha256(), np.zeros(3, np.int64)
    for _, steps, _ in parts:
        counts += len(steps.reward), steps.terminated.sum(), steps.truncated.sum()
        for column in (steps.observation, steps.action, steps.reward, steps.terminated, steps.truncated):
            digest.update(np.ascontiguousarray(column).data)
    count, terminations, truncations = counts.tolist()
    notes += more_notes + last_notes
    account = LogAccount(count, terminations + truncations, terminations, truncations, tables, notes)
    return Logs(transitions, account, {role: names for role, names in columns.items() if names}, digest.hexdigest())


@contextlib.contextmanager
def within_memory(room: Room) -> Iterator[None]:
    """For what `Room.require` does not foresee."""
    try:
        yield
    except MemoryError:
        raise ConfigError(
            f"Reading the logs takes more than the {room.memory / 1e6:,.0f} MB of memory that this process can use. "
            "Give fewer rows or columns at a time, or more memory."
        ) from None


def _items(logs: Any, named: set[Path]) -> Iterator[Any]:
    """Tables and episodes."""
    if isinstance(logs, str | os.PathLike | Table):
        path = Path(logs.title if isinstance(logs, Table) else logs).expanduser()
        if path.resolve() in named:
            raise ConfigError(f"{path} is given twice, and its steps would be stored twice. Name it once.")
        named.add(path.resolve())
        dataset = minari_dataset(path)
        yield from [logs if isinstance(logs, Table) else path] if dataset is None else minari_episodes(dataset)
    elif hasattr(logs, "iterate_episodes"):
        yield from minari_episodes(logs)
    elif isinstance(logs, Mapping | pd.DataFrame) or hasattr(logs, "terminations"):
        yield logs
    elif isinstance(logs, Iterable) and not isinstance(logs, bytes) and not hasattr(logs, "read"):
        for item in logs:
            is_source = isinstance(item, str | os.PathLike | Table) or hasattr(item, "iterate_episodes")
            yield from _items(item, named) if is_source else [item]
    else:
        raise ConfigError(f"fit takes episodes, a table or its path, or a Minari dataset, not {type(logs).__name__}.")


def _steps_of_table(table: Table, env: EnvDescription) -> encoding.Steps | None:
    for role, space in (("observation", env.observation_space), ("action", env.action_space)):
        if (size := encoding.split_by_space(values := table.numbers(role), space)[1]) != values.shape[1]:
            raise ConfigError(
                f"{table.title} has {values.shape[1]} numbers for the {role}, in {table.roles[role]}, but {space} has "
                f"{size}. Name the right columns."
            )
    rows, has_next, is_unseen, terminated, truncated = cut(table, env.time_limit)
    if not len(rows):
        return None

    def taken(role: str, rows: np.ndarray = rows) -> np.ndarray:
        return table.numbers(role).T.take(rows, axis=1).T

    def locate(role: str, step: int, rows: np.ndarray = rows) -> str:
        return table.cell_of(role, rows[step])

    seen, locate_seen = table.numbers("observation"), partial(table.cell_of, "observation")
    frames = encoding.encode_observations(seen, env, locate_seen)
    after = frames.take(rows + 1, axis=0, mode="clip")
    if len(last := rows[has_next]):
        role = "next_observation"
        after[has_next] = encoding.encode_observations(taken(role, last), env, partial(locate, role, rows=last))
    legal = np.ones((len(rows), env.actions.count), np.bool_)
    if table.roles["action_mask"]:
        try:
            legal = encoding.each_distinct(env.actions.legal, taken("action_mask"), partial(locate, "action_mask"))
        except ConfigError as error:
            raise DoubtError(str(error), Choice("action_mask", None, "if it is no mask of actions")) from None
    actions, rewards = taken("action"), taken("reward")[:, 0]
    steps = encoding.Steps(frames.take(rows, axis=0), after, is_unseen, actions, legal, rewards, terminated, truncated)
    steps, reward_notes = encoding.checked(steps, env, locate, bool(table.options.outliers))
    table.notes += outliers_in(seen, locate_seen) + reward_notes
    return steps


def _account_of(table: Table, steps: int) -> TableAccount:
    columns, left_out = {role: x for role, x in table.roles.items() if x}, [name for name, _ in table.left_out()]
    return TableAccount(table.title, columns, left_out, table.row_count, steps, dict(+table.skipped))
