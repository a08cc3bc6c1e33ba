"""Makes the README's figures in docs/figures/. The curves are those that `peers.py` saved.

python benchmarks/figures.py
"""

import subprocess
import tempfile
from typing import Any

import imageio_ffmpeg
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from peers import PATIENCE, TASKS, WE, saved
from processes import HERE

from lzero_ext import EfficientZeroAgent
from lzero_ext.report.charts import COLOURS, as_svg, draw

FOLDER = HERE.parent / "docs" / "figures"


def animation(name: str, seeds: range, frame_rate: int, seconds: int, file: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        agent = EfficientZeroAgent.from_pretrained(HERE.parent / "agents" / name, exp_name=scratch)
        video = agent.deploy(concatenate_all_replay=len(seeds) > 1, seed=seeds, overlay=True).videos[-1]
        palette = "scale=640:-1:flags=area,split[a][b];[a]palettegen=32[p];[b][p]paletteuse=dither=none"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", "-y", "-t", str(seconds), "-i", video]
        subprocess.run([*command, "-vf", f"fps={frame_rate},{palette}", FOLDER / file], check=True)


def learning_curves() -> None:
    """Each side's run of median length, on a logarithmic time axis."""
    results, colours = saved(), dict(zip((WE, *PATIENCE), COLOURS, strict=False))
    names = [name for name in TASKS if name in results and name != "tictactoe" and TASKS[name].counts_evaluations]
    columns = (len(names) + 1) // 2
    figure = Figure((2.7 * columns, 4.2), layout="constrained")
    lines = {}
    for number, name in enumerate(names):
        axes = figure.add_subplot(2, columns, number + 1)
        draw(axes, [], "seconds on one core")
        for side, runs in results[name]["runs"].items():
            _, seconds, scores = np.transpose(sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]["curve"])
            (lines[side],) = axes.plot(seconds, scores, color=colours[side], linewidth=2.2 if side == WE else 1.2)
        axes.axhline(TASKS[name].score, color="grey", linestyle=":", linewidth=1)
        axes.set(xscale="log", title=TASKS[name].env_id)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    narrow: dict[str, Any] = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1}
    figure.legend(lines.values(), lines, frameon=False, loc="outside upper center", ncols=len(lines), **narrow)
    (FOLDER / "curves.svg").write_text(as_svg(figure))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    animation("LunarLander-v3", range(1), 16, 5, "lander.gif")
    animation("Crate-v0", range(5), 4, 15, "crate.gif")
    learning_curves()
