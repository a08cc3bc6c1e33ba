"""Takes logs in any of their forms, and gives the transitions to store with an account of them."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lzero_ext.envs.description import EnvDescription
from lzero_ext.errors import ConfigError
from lzero_ext.logs import encoding
from lzero_ext.logs.account import LogAccount, TableAccount, outliers_in, require_likely_rewards
from lzero_ext.logs.columns import Roles, match_by_name
from lzero_ext.logs.cutting import cut
from lzero_ext.logs.episodes import minari_dataset, minari_episodes, steps_of_episodes
from lzero_ext.logs.files import read_table
from lzero_ext.logs.options import Choice, DoubtError, Options, Room
from lzero_ext.logs.repeats import Part, without_repeats
from lzero_ext.logs.table import Table
from lzero_ext.model.actions import Listed
from lzero_ext.replay import Transitions


class Logs(NamedTuple):
    transitions: Transitions | None  # those that the buffer lacks, if any
    account: LogAccount
    columns: Roles  # the order of the vectors' columns, for later logs to follow
    digest: str  # of all their steps


class Earlier(NamedTuple):
    """What the agent has been given before."""

    columns: Roles
    steps: Iterable[Transitions]


def read_logs(
    logs: Any, options: Options, env: EnvDescription, kind: Listed, stack: int, room: Room, earlier: Earlier
) -> Logs:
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
            if (steps := _steps_of_table(table, options, env, kind)) is not None:
                parts.append(
                    Part(table.title.replace("The DataFrame", "the DataFrame"), steps, frozenset(table.label_names))
                )
            tables.append(_account_of(table, count := 0 if steps is None else len(steps.reward)))
            notes += table.notes
            room = room._replace(rows=room.rows and max(room.rows - count, 0))
        given = [name for name, value in vars(options).items() if value and name not in ("outliers", "repeats")]
        if episodes and not tables and given:
            raise ConfigError(f"{given[0]} is for tables, and these logs are none. Leave it out.")
        steps, more_notes = steps_of_episodes(episodes, env, kind, bool(options.outliers))
        parts += [] if steps is None else [Part("the episodes", steps)]
        if not parts:
            raise ConfigError(
                "The logs hold no step. An episode needs an action, and the observations before and after it."
            )
        new, last_notes = without_repeats(parts, earlier.steps, options.repeats)
        transitions = encoding.as_transitions(new, kind, stack) if new else None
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


def _steps_of_table(table: Table, options: Options, env: EnvDescription, kind: Listed) -> encoding.Steps | None:
    for role, space in (("observation", env.observation_space), ("action", env.action_space)):
        if (size := encoding.split_by_space(values := table.numbers(role), space)[1]) != values.shape[1]:
            raise ConfigError(
                f"{table.title} has {values.shape[1]} numbers for the {role}, in {table.roles[role]}, but {space} has "
                f"{size}. Name the right columns."
            )
    rows, following, has_next, terminated, truncated = cut(table, options, env.time_limit)
    if not len(rows):
        return None

    def taken(role: str, rows: np.ndarray) -> np.ndarray:
        return table.numbers(role).T.take(rows, axis=1).T

    def place_in(role: str, rows: np.ndarray) -> encoding.Locate:
        return lambda row: table.cell_of(role, rows[row])

    frames = encoding.encode_observations(table.numbers("observation"), env, partial(table.cell_of, "observation"))
    after = frames.take(following, axis=0)
    if len(last := rows[has_next]):
        role = "next_observation"
        after[has_next] = encoding.encode_observations(taken(role, last), env, place_in(role, last))
    actions = encoding.encode_actions(taken("action", rows), env, place_in("action", rows))
    legal = np.ones((len(rows), env.actions.count), np.bool_)
    if table.roles["action_mask"]:
        try:
            legal = encoding.each_distinct(env.actions.legal, taken("action_mask", rows), place_in("action_mask", rows))
        except ConfigError as error:
            raise DoubtError(str(error), Choice("action_mask", None, "if it is no mask of actions")) from None
    encoding.require_allowed(actions, legal, kind, place_in("action", rows))
    rewards = taken("reward", rows)
    require_likely_rewards(rewards[:, 0], terminated | truncated, place_in("reward", rows), bool(options.outliers))
    table.notes += outliers_in(table.numbers("observation"), partial(table.cell_of, "observation"))
    table.notes += outliers_in(rewards, lambda row, entry: table.cell_of("reward", rows[row]))
    is_unseen, rewards = (following < 0) & ~has_next, rewards[:, 0].astype(np.float32)
    return encoding.Steps(frames.take(rows, axis=0), after, is_unseen, actions, legal, rewards, terminated, truncated)


def _account_of(table: Table, steps: int) -> TableAccount:
    columns = {role: names for role, names in table.roles.items() if names}
    return TableAccount(table.title, columns, table.left_out, table.row_count, steps, dict(+table.skipped))
