"""A sweep's Optuna study, in a text file that any number of processes can add to.

Its trials are only those whose values the sampler chose. The starting settings may lie outside the space, so their
result is the study's attribute `baseline`: a dict with a `score`, or with an `error`.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from lzero_ext.disk.atomic import atomic_file, writing
from lzero_ext.errors import CheckpointError

BASELINE = "baseline"
_JOURNAL, _RECORD_START = "trials.jsonl", b'{"op_code"'
_RANDOM_TRIALS = 5


class _Journal(JournalFileBackend):
    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            super().__init__(str(path), JournalFileOpenLock(str(path)))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with writing(self._path):
            super().append_logs(logs)


def open_study(folder: Path, seed: int = 0) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(_Journal(folder / _JOURNAL)),
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed, constant_liar=True),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
        study_name="sweep",
        direction="maximize",
        load_if_exists=True,
    )


def recover_study(folder: Path) -> optuna.Study:
    """Undoes what a crash has left, and queues the trials that it cut off. Nothing else may be using the journal."""
    path = folder / _JOURNAL
    with writing(path):
        path.with_name(f"{_JOURNAL}.lock").unlink(missing_ok=True)
        content = path.read_bytes() if path.exists() else b""
    if (whole := _whole_records(content, path)) != content:
        _rewrite(path, whole)
    study = open_study(folder)
    if any("is_baseline" in trial.user_attrs for trial in study.trials):
        _rewrite(path, _from_format_1(study))
        study = open_study(folder)
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
        if "error" not in trial.user_attrs:
            study.enqueue_trial(trial.params)
    return study


def _whole_records(content: bytes, path: Path) -> bytes:
    """A record that was torn never took effect. Optuna appends to it, so the next one shares its line."""
    lines, records = content.splitlines(), []
    for number, line in enumerate(lines, 1):
        record = line[max(line.rfind(_RECORD_START), 0) :]
        try:
            json.loads(record)["op_code"]
        except (ValueError, TypeError, KeyError):
            if any(_RECORD_START in later for later in lines[number:]):
                raise CheckpointError(
                    f"Line {number} of {path} is damaged. Restore the file from a copy, or delete that line and all "
                    "after it, which runs their trials again."
                ) from None
        else:
            records.append(record + b"\n")
    return b"".join(records)


def _from_format_1(study: optuna.Study) -> bytes:
    """That filed the starting settings' score under values that were drawn and never used, and failures as pruned."""
    with tempfile.TemporaryDirectory() as scratch:
        mended = open_study(Path(scratch))
        for trial in study.trials:
            if not trial.user_attrs.pop("is_baseline", False):
                if "error" in trial.user_attrs:
                    trial.state, trial.values = TrialState.FAIL, None
                mended.add_trial(trial)
            elif trial.state == TrialState.COMPLETE:
                mended.set_user_attr(BASELINE, {"score": trial.value})
        return Path(scratch, _JOURNAL).read_bytes()


def _rewrite(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)
