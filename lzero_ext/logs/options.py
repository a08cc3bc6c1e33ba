"""What the user has said about their logs, and the refusal that asks them for more."""

import dataclasses
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lzero_ext.config.arguments import whole_number
from lzero_ext.errors import ConfigError

_TEXT_COPIES, _ROW_BYTES, _CELL_BYTES = 3, 80, 12
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "decimal": (".", ","),
    "gaps": ("cut", "join"),
    "one_run": (True, False),
    "outliers": ("keep",),
    "repeats": ("skip", "keep"),
}

ROLES = {
    "observation": "what was seen",
    "action": "what was done",
    "reward": "what that earned",
    "terminated": "true where the task ended",
    "truncated": "true where an episode was only cut off",
    "done": "true at either kind of end",
    "continuing": "0 where the task ended, as a discount is",
    "first": "true where an episode starts",
    "episode": "the episode's label",
    "source": "the label of the machine or the parallel environment",
    "step": "a count, a time, or a date and a time of day, by which the rows are sorted",
    "next_observation": "what was seen after the step",
    "action_mask": "true for each action that was allowed",
}


@dataclasses.dataclass
class Options:
    """How to read logs. Each settles a doubt, and docs/logs.md says which."""

    columns: Any = None
    decimal: str | None = None
    date_format: str | None = None
    gaps: str | None = None
    one_run: bool = False
    time_limit: int | None = None
    outliers: str | None = None
    repeats: str | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(set(arguments) - set(known)):
            raise ConfigError(f"There is no argument {unknown[0]} for reading logs. There are {', '.join(known)}.")
        return cls(**arguments)

    def __post_init__(self) -> None:
        self.columns = {} if self.columns is None else self.columns
        if not isinstance(self.columns, Mapping):
            raise ConfigError(f"columns must be a dict from {', '.join(ROLES)} to names, not {self.columns!r}.")
        if unknown := set(self.columns) - set(ROLES):
            raise ConfigError(f"columns has {sorted(map(str, unknown))}, but takes only {', '.join(ROLES)}.")
        for name, allowed in _ALLOWED.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise ConfigError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
        if self.date_format is not None and "%" not in str(self.date_format):
            raise ConfigError(f"A date format looks like '%d/%m/%Y %H:%M', not like {self.date_format!r}.")
        if self.time_limit is not None:
            self.time_limit = whole_number("time_limit", self.time_limit, least=1)


class Room(NamedTuple):
    """What the logs may take."""

    memory: int  # bytes
    rows: int | None  # if the user has set the buffer's size

    def require(self, title: str, rows: int = 0, columns: int = 0, text: int = 0) -> None:
        """Room for a table, on its whole way into the buffer. `text` is its size as CSV."""
        if self.rows is not None and rows > self.rows:
            raise ConfigError(
                f"{title} has at least {rows:,} rows, but policy.replay_buffer_size leaves room for {self.rows:,}. "
                "Raise it, or leave it unset so that the buffer grows."
            )
        if (needed := _TEXT_COPIES * text + rows * (_ROW_BYTES + columns * _CELL_BYTES)) > self.memory:
            raise ConfigError(
                f"Reading {title} takes about {needed / 1e6:,.0f} MB of memory, but this process can use "
                f"{self.memory / 1e6:,.0f} MB more. Give fewer rows or columns at a time, or more memory."
            )


class Choice(NamedTuple):
    """An argument that settles a doubt."""

    name: str  # a role, or a field of `Options`
    value: Any
    when: str = ""

    def in_python(self) -> str:
        return f"columns={ {self.name: self.value} }" if self.name in ROLES else f"{self.name}={self.value!r}"

    def in_command(self) -> str:
        values = self.value if isinstance(self.value, list) else [] if self.value is True else [self.value or ""]
        return shlex.join([f"--{self.name.replace('_', '-')}", *map(str, values)])


class DoubtError(ConfigError):
    """The logs can be read in several ways. Its arguments are the doubt, and then each `Choice`."""

    def __str__(self) -> str:
        return self.spelt(Choice.in_python)

    def spelt(self, spell: Callable[[Choice], str]) -> str:
        doubt, *choices = self.args
        return f"{doubt} Pass {', or '.join(f'{spell(choice)} {choice.when}'.strip() for choice in choices)}."
