"""`outcome.json`: how the run's latest call ended, and what it warned of. A call that was killed stays `running`."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import filelock

from lzero_ext.disk.atomic import atomic_file
from lzero_ext.errors import DivergenceError, SaveError
from lzero_ext.run.folder import RunFolder

OUTCOME_FORMAT = 1


@contextlib.contextmanager
def outcome_noted(folder: RunFolder, step: Callable[[], int], warnings: Iterable[str]) -> Iterator[None]:
    def note(state: str, error: str = "") -> None:
        content = {"state": state, "step": step(), "error": error, "warnings": sorted(warnings)}
        with contextlib.suppress(SaveError), atomic_file(folder.outcome) as file:  # not worth a run
            file.write(json.dumps({"format_version": OUTCOME_FORMAT, **content}, indent=2).encode())

    note("running")
    try:
        yield
    except Exception as error:
        note("diverged" if isinstance(error, DivergenceError) else "crashed", f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        note("stopped")
        raise
    note("ended")


def read_outcome(folder: RunFolder) -> dict[str, Any]:
    """Empty without a readable one. Its state is `killed` if it says `running` and nothing is."""
    try:
        found = json.loads(folder.outcome.read_bytes())
        outcome = {"state": found["state"], "step": int(found["step"]), "error": found["error"]}
        outcome["warnings"] = list(found["warnings"])
    except (OSError, KeyError, TypeError, ValueError):
        return {}
    if outcome["state"] == "running":
        with contextlib.suppress(OSError), filelock.FileLock(folder.saves / ".lock", timeout=0):  # Timeout is one
            outcome["state"] = "killed"
    return outcome
