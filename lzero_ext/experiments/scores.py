"""The scores of several seeds, and their two files."""

import csv
import dataclasses
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.outputs import require_file, signed
from lzero_ext.display import html_table
from lzero_ext.report.statistics import Estimate

SCORES_FORMAT = 1
_CURVES, _SCORES = "curves.csv", "scores.json"


class CurvePoint(NamedTuple):
    step: int
    seconds: float
    score: float


@dataclasses.dataclass(frozen=True)
class SeedResult:
    seed: int
    score: float  # of the final agent, on episodes that played no part in training; NaN if all were cut
    human_normalized_score: float | None
    steps: int
    duration: float
    curve: list[CurvePoint]  # the evaluations during training
    cut_episodes: int  # at env.eval_max_episode_steps; `score` leaves them out
    mean_return: float  # within that limit, over all the episodes


@dataclasses.dataclass(frozen=True)
class SeedsReturn:
    exp_name: str  # holds scores.json, curves.csv, and a run folder seed_N for each seed
    episodes: int
    runs: list[SeedResult]
    mean: Estimate
    interquartile_mean: Estimate

    @property
    def cut_note(self) -> str:
        """A sentence to show beside the scores. Empty if every episode ended."""
        cut, total = sum(run.cut_episodes for run in self.runs), self.episodes * len(self.runs)
        return f"{cut} of {total} episodes were cut at env.eval_max_episode_steps, and are not scored." * (cut > 0)

    def _repr_html_(self) -> str:
        rows = [*((run.seed, run.score) for run in self.runs), ("Mean", self.mean)]
        return html_table(rows + [("Cut", self.cut_note)] * bool(self.cut_note), ("Seed", "Score"))


def mean_return(result: EvalReturn) -> float:
    """What ranks settings. Unlike the score, it counts the episodes that were cut, and a cut game as a loss."""
    cut = [-1.0] * len(result.cut_returns) if result.record else result.cut_returns
    return float(np.nansum([*result.scores, *cut]) / len(result.scores))


def require_scores_target(folder: Path) -> None:
    require_file(folder / _CURVES, "table", signed(rb"seed,step,seconds,score\n"))
    require_file(folder / _SCORES, "list of scores", signed(rb'{\s*"format_version": \d+,\s*"episodes"'))


def save_scores(result: SeedsReturn, folder: Path) -> None:
    table = io.StringIO()
    rows = [(run.seed, *point[:2], f"{point.score:.6g}") for run in result.runs for point in run.curve]
    csv.writer(table, lineterminator="\n").writerows([("seed", *CurvePoint._fields), *rows])
    scores = {"format_version": SCORES_FORMAT, **dataclasses.asdict(result)}
    del scores["exp_name"]
    for run in scores["runs"]:
        del run["curve"]
    scores = json.loads(json.dumps(scores), parse_constant=lambda _: None)  # JSON has no NaN
    for name, text in ((_CURVES, table.getvalue()), (_SCORES, json.dumps(scores, indent=2) + "\n")):
        with atomic_file(folder / name) as file:
            file.write(text.encode())
