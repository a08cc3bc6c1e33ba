"""What several seeds return, and the two files that they leave."""

import csv
import dataclasses
import io
import json
from pathlib import Path
from typing import NamedTuple

from lzero_ext.display import html_table
from lzero_ext.experiments import statistics
from lzero_ext.run.atomic import atomic_file

SCORES_FORMAT = 1


class CurvePoint(NamedTuple):
    step: int
    seconds: float
    score: float


@dataclasses.dataclass(frozen=True)
class SeedResult:
    seed: int
    score: float  # of the final agent, on episodes that played no part in training
    human_normalized_score: float | None
    steps: int
    duration: float
    curve: list[CurvePoint]  # the evaluations during training


@dataclasses.dataclass(frozen=True)
class SeedsReturn:
    exp_name: str  # holds scores.json, curves.csv, and a run folder seed_N for each seed
    episodes: int
    runs: list[SeedResult]
    mean: statistics.Estimate
    interquartile_mean: statistics.Estimate

    def _repr_html_(self) -> str:
        rows = [*((run.seed, run.score) for run in self.runs), ("Mean", self.mean)]
        return html_table(rows, ("Seed", "Score"))


def save_scores(result: SeedsReturn, folder: Path) -> None:
    table = io.StringIO()
    rows = [(run.seed, *point[:2], f"{point.score:.6g}") for run in result.runs for point in run.curve]
    csv.writer(table, lineterminator="\n").writerows([("seed", *CurvePoint._fields), *rows])
    scores = {"format_version": SCORES_FORMAT, **dataclasses.asdict(result)}
    del scores["exp_name"]
    for run in scores["runs"]:
        del run["curve"]
    for name, text in (("curves.csv", table.getvalue()), ("scores.json", json.dumps(scores, indent=2) + "\n")):
        with atomic_file(folder / name) as file:
            file.write(text.encode())
