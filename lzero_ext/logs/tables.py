"""Cuts a table with one row for each step into episodes."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.batches import rows_of
from lzero_ext.envs.masks import MASK_KEY
from lzero_ext.errors import ConfigError
from lzero_ext.logs import columns
from lzero_ext.logs.cells import read_table
from lzero_ext.logs.episodes import LoggedEpisode
from lzero_ext.messages import logger

_ROLE_OF = {"observations": "observation", "actions": "action", "rewards": "reward", "action_masks": "action_mask"}


class LoggedSteps:
    """`space` is the observation's, if it is known."""

    def __init__(self, source: Any, given: Mapping[str, Any], decimal: str | None, space: Any) -> None:
        self._table = table = read_table(source, lambda names: columns.is_header(names, given))
        self._names = columns.assign(table.title, table.names, given, space)
        numeric = {role: names for role, names in self._names.items() if role not in ("episode", "step")}
        table.choose_decimal([name for names in numeric.values() for name in names], decimal)
        self.values = {role: table.numbers(names) for role, names in numeric.items()}
        # A row with neither an action nor a reward holds an episode's last observation.
        self._is_step = ~(np.isnan(self.values["action"]).all(1) & np.isnan(self.values["reward"]).all(1))
        for role in ("observation", "next_observation", "action", "reward", "action_mask"):
            self._refuse(role, ~np.isfinite(self.values[role]), "is blank or not finite", role != "observation")
        for role in ("terminated", "truncated"):
            self._refuse(role, ~np.isin(np.nan_to_num(self.values[role]), (0, 1)), "must be true or false", False)
        self._terminated, self._truncated = ((self.values[role] == 1).any(1) for role in ("terminated", "truncated"))

    def episodes(self, observation_space: Any, action_space: Any) -> Iterator[LoggedEpisode]:
        seen, actions = self._in_space("observation", observation_space), self._in_space("action", action_space)
        after = self._in_space("next_observation", observation_space) if self._names["next_observation"] else None
        for rows in self._cut():
            steps, terminated = [row for row in rows if self._is_step[row]], bool(self._terminated[rows].any())
            observations = [seen[row] for row in rows]
            if after and steps == rows:
                observations.append(after[rows[-1]])
            if len(observations) == len(steps) and not terminated:  # what the last step led to is not known
                steps.pop()

            def locate(step: int, part: str, rows: list[int] = rows) -> str:
                role = "next_observation" if step == len(rows) else _ROLE_OF[part]
                return self._table.place(rows[min(step, len(rows) - 1)], self._names[role])

            masks = list(self.values["action_mask"][steps]) if self._names["action_mask"] else None
            rewards = self.values["reward"][steps].tolist()
            yield LoggedEpisode(observations, [actions[row] for row in steps], rewards, terminated, masks, locate)

    def _cut(self) -> Iterator[list[int]]:
        """Each episode's rows. A gap in the steps, or a next observation that is not the next row's, also ends one."""
        after, gaps, order = self.values["next_observation"], [], self._order()
        for rows in self._groups(order):
            strides = np.diff(order[rows]) if order is not None and order.dtype.kind == "f" else np.zeros(len(rows) - 1)
            usual, episode = np.median(strides) if len(strides) else 0, [rows[0]]
            for (before, row), stride in zip(itertools.pairwise(rows), strides, strict=True):
                ended = (self._terminated[before] or self._truncated[before]) and self._is_step[row]
                is_gap = stride > 1.5 * usual or (
                    after.size and not _agree(after[before], self.values["observation"][row])
                )
                if ended or not self._is_step[before] or is_gap:
                    gaps += [row] * bool(is_gap and not ended and self._is_step[before])
                    yield episode
                    episode = []
                episode.append(row)
            yield episode
        if gaps:
            first = self._table.rows[gaps[0]]
            logger.warning(f"{self._table.title} has {len(gaps)} gaps, one before row {first}. Episodes are cut there.")

    def _groups(self, order: np.ndarray | None) -> Iterator[list[int]]:
        groups: dict[Any, list[int]] = {}
        labels = [[str(cell).strip() for cell in self._table.cells(name)] for name in self._names["episode"]]
        for row, label in enumerate(zip(*labels, strict=True) if labels else [()] * len(self._is_step)):
            if {"", "None", "nan"} & set(label):
                raise ConfigError(f"{self._table.place(row, self._names['episode'])}: the episode is blank.")
            groups.setdefault(label, []).append(row)
        for rows in groups.values():
            if order is not None and len(set(order[rows])) == len(rows):
                rows.sort(key=order.__getitem__)
            elif order is not None and labels:
                twice = next(row for index, row in enumerate(rows) if order[row] in order[rows[:index]])
                raise ConfigError(f"{self._table.place(twice, self._names['step'])}: its episode has this step twice.")
            elif order is not None:  # the count starts again with each episode
                starts = np.flatnonzero(order[1:] <= order[:-1]) + 1
                yield from (part.tolist() for part in np.split(np.array(rows), starts))
                continue
            yield rows

    def _order(self) -> np.ndarray | None:
        """Numbers, or times as seconds."""
        if not (names := self._names["step"]):
            return None
        try:
            order = self._table.numbers(names)[:, 0]
        except ConfigError:
            order = np.array([self._seconds(row, cell) for row, cell in enumerate(self._table.cells(names[0]))])
        if np.isnan(order).any():
            raise ConfigError(f"{self._table.place(int(np.isnan(order).argmax()), names)}: the step is blank.")
        return order

    def _seconds(self, row: int, cell: Any) -> float:
        try:
            return float((np.datetime64(cell, "us") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
        except ValueError:
            place = self._table.place(row, self._names["step"])
            raise ConfigError(f"{place}: {cell!r} is neither a number nor a time like 2026-01-31 14:00.") from None

    def _in_space(self, role: str, space: Any) -> list[Any]:
        values, used = self.values[role], 0

        def take(part: Any) -> Any:
            nonlocal used
            if isinstance(part, spaces.Dict):
                return {key: take(child) for key, child in part.spaces.items() if key != MASK_KEY}
            if isinstance(part, spaces.Tuple):
                return tuple(map(take, part.spaces))
            start, used = used, used + math.prod(part.shape)
            return values[:, start:used].reshape(len(values), *part.shape) if used <= values.shape[1] else None

        batch = take(space)
        if used != values.shape[1]:
            raise ConfigError(
                f"{self._table.title} has {values.shape[1]} numbers for the {role}, in {self._names[role]}, but "
                f"{space} has {used}. Name the right columns."
            )
        return rows_of(batch, space)

    def _refuse(self, role: str, is_wrong: np.ndarray, fault: str, only_steps: bool) -> None:
        if (is_wrong := is_wrong & self._is_step[:, None] if only_steps else is_wrong).any():
            (row, column), names = np.argwhere(is_wrong)[0], self._names[role]
            place = self._table.place(row, [names[column]] if len(names) == is_wrong.shape[1] else names)
            raise ConfigError(f"{place}: the {role} {fault}. Mend the cell, or leave that episode out.")


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((np.abs(first - second) <= 1e-5 * np.abs(first).clip(1e-3)).all())
