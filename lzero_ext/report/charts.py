"""Line charts with bands over seeds, as SVG. They hold none of the user's text; the page has the legend."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Okabe and Ito's
_MOST_POINTS = 400
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "lzero-ext"}

Lines = Sequence[tuple[np.ndarray, np.ndarray]]  # x and y for each seed


def band(lines: Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """x, and the mean, lowest and highest y, each over the seeds whose curves reach that x."""
    x = np.unique(np.concatenate([xs for xs, _ in lines]))
    x = x[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)]
    ys = np.ma.masked_invalid([np.interp(x, *line, left=np.nan, right=np.nan) for line in lines])
    return x, *(pick(0).filled(np.nan) for pick in (ys.mean, ys.min, ys.max))


def draw(axes: Axes, groups: Sequence[Lines], x_label: str) -> None:
    for number, lines in enumerate(groups):
        if lines := [line for line in lines if len(line[0])]:
            (x, mean, low, high), colour = band(lines), COLOURS[number % len(COLOURS)]
            axes.plot(x, mean, color=colour, marker="o" if len(x) <= 12 else None, markersize=3.5)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def chart(groups: Sequence[Lines], x_label: str, is_large: bool = False) -> str:
    width, height = (5.6, 3.2) if is_large else (3.7, 2.4)
    figure = Figure((width, height))
    axes = figure.subplots()
    draw(axes, groups, x_label)
    # Margins in inches. Matplotlib's own layout would draw each chart twice more to find them.
    digits = max(map(len, axes.yaxis.get_major_formatter().format_ticks([*axes.get_yticks()])))
    figure.subplots_adjust((0.15 + 0.09 * digits) / width, 0.5 / height, 1 - 0.3 / width, 1 - 0.1 / height)
    return as_svg(figure)


def as_svg(figure: Figure) -> str:
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
