"""The report: one HTML page that needs no other file and no network."""

import html
import itertools
import json
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from lzero_ext.disk.atomic import atomic_file
from lzero_ext.disk.outputs import require_file, signed
from lzero_ext.display import video_data
from lzero_ext.errors import ConfigError
from lzero_ext.report.charts import COLOURS, chart
from lzero_ext.report.reading import Group, Line, Run, find_runs, read_groups
from lzero_ext.report.statistics import mean

_LOSSES = {
    "train/policy_loss": "Policy",
    "train/value_loss": "Value",
    "train/value_prefix_loss": "Value prefix",
    "train/q_loss": "Q",
    "train/consistency_loss": "Consistency",
    "train/motion_loss": "Motion",
    "train/extra_loss": "Extra",
    "train/grad_norm": "Gradient norm",
    "train/learning_rate": "Learning rate",
}
_BUFFER = {
    "Buffer/num_of_transitions": "Transitions held",
    "Buffer/mean_use_count": "Times that each was sampled",
    "Buffer/target_staleness": "Updates since a position's last search",
    "Buffer/mean_priority": "Mean priority",
    "Buffer/memory_usage/game_segment_buffer": "The buffer's memory, MiB",
    "Buffer/memory_usage/process": "The process's memory, MiB",
}
_PARTS = {
    "collector": "Collecting",
    "reanalyse": "Reanalysing",
    "batch": "Building batches",
    "model": "Updates",
    "test": "Evaluating",
    "save": "Saving",
}


class ReportPath(type(Path())):  # type: ignore[misc]
    """A notebook shows the page itself."""

    def _repr_html_(self) -> str | None:
        if self.suffix.lower() not in (".html", ".htm"):
            return None
        page = html.escape(self.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 800px; border: 0"></iframe>'


def write_report(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None
) -> Path:
    """About run folders, or folders of several seeds. `out` defaults to `report.html` in the one folder, or here."""
    folders = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    path = Path(out or Path(folders[0] if len(folders) == 1 else "", "report.html")).expanduser()
    if not folders or path.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"A report needs at least one run, and a name that ends in .html, not {path.name}.")
    find_runs(folders)  # the default target lies in one of them, so a wrong one is named first
    require_file(path, "report", signed(rb"<!doctype html>[^>]*<html.*: lzero-ext report</title>"))
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(text)
    page = template.render(_contents(read_groups(folders)))
    with atomic_file(path) as file:
        file.write(page.encode(errors="replace"))
    return ReportPath(path)


def _contents(groups: Sequence[Group]) -> dict[str, Any]:
    def of(line: Callable[[Run], Line]) -> list[list[Line]]:
        return [[line(run) for run in group.runs] for group in groups]

    def curves(titles: dict[str, str], x_label: str = "steps") -> dict[str, str]:
        """Those that are not zero throughout."""
        lines = {title: of(partial(Run.line, tag=tag)) for tag, title in titles.items()}
        return {t: chart(each, x_label) for t, each in lines.items() if any(y.any() for g in each for _, y in g)}

    keys = dict.fromkeys(key for group in groups for key in group.settings)
    values = {key: [json.dumps(group.settings.get(key), ensure_ascii=False) for group in groups] for key in keys}
    errors = {name: of(partial(_errors, name=name)) for name in ("reward", "value")}
    return {
        "groups": groups,
        "colours": COLOURS,
        "scores": _scores(groups),
        "variants": [_variant(group) for group in groups],
        "losses": curves(_LOSSES),
        "fitting": curves({tag.replace("train/", "fit/"): title for tag, title in _LOSSES.items()}, "updates"),
        "buffer": curves(_BUFFER),
        "errors": {
            f"Error in {name}": chart(lines, "unroll depth", is_large=True)
            for name, lines in errors.items()
            if any(run.diagnosis for group in groups for run in group.runs)
        },
        "parts": [*_PARTS.values(), "The rest"],
        "times": [_times(group) for group in groups],
        "videos": [_video(group) for group in groups],
        "differences": {key: row for key, row in values.items() if len(set(row)) > 1},
        "common": {key: row[0] for key, row in values.items() if len(set(row)) == 1},
    }


def _scores(groups: Sequence[Group]) -> dict[str, str]:
    """Each environment has its own charts, since scores of different tasks share no scale."""
    charts, names = {}, dict.fromkeys(group.environment for group in groups)
    kinds: dict[str, Callable[[Run], Line]] = {"steps": partial(Run.line, tag="test/reward"), "time": Run.score_by_time}
    kinds["steps, as Elo"] = partial(Run.line, tag="test/elo")
    kinds["updates on logs"] = partial(Run.line, tag="fit/reward")
    for name, (kind, line) in itertools.product(names, kinds.items()):
        lines = [[line(run) for run in group.runs if group.environment == name] for group in groups]
        if any(len(x) for group in lines for x, _ in group):
            title = f"{name}: against {kind}" if len(names) > 1 else f"Against {kind}"
            charts[title] = chart(lines, "seconds" if kind == "time" else kind.split(",")[0], is_large=True)
    return charts


def _variant(group: Group) -> dict[str, Any]:
    scored = [(run.line("test/reward")[0][-1], run.final_score) for run in group.runs if run.final_score is not None]
    steps, scores = sorted({step for step, _ in scored}), [score for _, score in scored]
    span = " to ".join(f"{step:,}" for step in dict.fromkeys(steps[:1] + steps[-1:]))
    return {"steps": span, "scores": scores, "mean": mean(scores) if scores else None}


def _errors(run: Run, name: str) -> Line:
    errors = getattr(run.diagnosis, f"{name}_errors", np.zeros(0))
    return np.arange(len(errors)) + (name == "reward"), errors


def _times(group: Group) -> list[float]:
    """Mean seconds in each of the parts, and in the rest."""
    total, *parts = (float(np.mean([run.seconds.get(name, 0) for run in group.runs])) for name in ("all", *_PARTS))
    return [*parts, max(total - sum(parts), 0)]


def _video(group: Group) -> dict[str, str]:
    run = next((run for run in group.runs if run.video), group.runs[0])
    if run.video and (data := video_data(run.video)):
        return {"caption": run.name, "data": data}
    if run.video:
        return {"caption": f"{run.name}: videos/{run.video.name} is too large to include.", "data": ""}
    return {"caption": f"No video yet. To film one: lzero-ext deploy {shlex.quote(run.name)} --overlay", "data": ""}
