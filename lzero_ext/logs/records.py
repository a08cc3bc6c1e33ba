"""What reading logs takes and gives. This module needs no pandas, which is slow to import."""

from collections.abc import Iterable
from typing import NamedTuple

from lzero_ext.logs.account import LogAccount
from lzero_ext.replay import Transitions

Roles = dict[str, list[str]]


class Logs(NamedTuple):
    transitions: Transitions | None  # those that the buffer lacks, if any
    account: LogAccount
    columns: Roles  # the order of the vectors' columns, for later logs to follow
    digest: str  # of all their steps


class Earlier(NamedTuple):
    """What the agent has been given before."""

    columns: Roles
    steps: Iterable[Transitions]
