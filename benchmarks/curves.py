"""Draws the learning curves of benchmarks/scores/ beside published scores, as docs/figures/scores.svg.

python benchmarks/curves.py
"""

import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scores import PUBLISHED, RESULTS, TASKS

from lzero_ext.report.charts import COLOURS, Lines, as_svg, draw

HERE = Path(__file__).parent
MARKERS = {"SAC": "s", "CrossQ": "^", "TD-MPC2": "D", "SimbaV2": "o"}
COLUMNS = 4


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def curves_of(name: str) -> Lines:
    points = defaultdict(list)
    for row in rows_of(RESULTS / f"{name}.csv"):
        points[row["seed"]].append((float(row["step"]), float(row["score"])))
    return [tuple(np.transpose(seed)) for seed in points.values()]


def main() -> None:
    names, published = [name for name in TASKS if (RESULTS / f"{name}.csv").exists()], rows_of(PUBLISHED)
    height = math.ceil(len(names) / COLUMNS)
    figure, legend = Figure((2.8 * COLUMNS, 2 * height + 0.3), layout="constrained"), {}
    for place, name in enumerate(names):
        axes = figure.add_subplot(height, COLUMNS, place + 1)
        draw(axes, [curves_of(name)], "steps")
        axes.locator_params("x", nbins=3)
        axes.set_title(TASKS[name].title.removeprefix("DeepMind Control "), fontsize=9)
        legend["lzero-ext"] = axes.lines[0]
        scores = {row["method"]: float(row["score"]) for row in published if row["task"] == name}
        for (method, marker), colour in zip(MARKERS.items(), COLOURS[1:], strict=False):
            if method in scores:
                (legend[method],) = axes.plot(50_000, scores[method], marker, color=colour)
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=len(legend), frameon=False)
    (HERE.parent / "docs" / "figures" / "scores.svg").write_text(as_svg(figure))


if __name__ == "__main__":
    main()
