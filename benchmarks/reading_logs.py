"""How long logs take from a CSV file to the replay buffer, beside `pandas.read_csv` alone.

python benchmarks/reading_logs.py                  # a few minutes
python benchmarks/reading_logs.py --rows 200000
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv
from gymnasium import spaces

from lzero_ext import EfficientZeroAgent

EPISODE = 100
# The number of observations, their decimals, the actions, and whether the steps are times.
TABLES = {
    "4 observations at full precision": (4, 17, spaces.Discrete(2), False),
    "3 observations with two decimals": (3, 2, spaces.Discrete(3), False),
    "12 observations, 3 continuous actions, timestamps": (12, 4, spaces.Box(-1, 1, (3,)), True),
}


def write_table(path: Path, rows: int, size: int, decimals: int, actions: Any, has_times: bool) -> None:
    rng, count = np.random.default_rng(0), np.arange(rows)
    steps = pd.date_range("2020", periods=rows, freq="min", unit="s") if has_times else count % EPISODE
    table = {"episode": count // EPISODE, "step": steps} | {f"obs_{i}": rng.normal(size=rows) for i in range(size)}
    if isinstance(actions, spaces.Box):
        table |= {f"action_{i}": rng.uniform(-1, 1, rows) for i in range(actions.shape[0])}
    else:
        table["action"] = rng.integers(actions.n, size=rows)
    table |= {"reward": rng.normal(size=rows), "terminated": count % EPISODE == EPISODE - 1}
    rounded = {name: x.round(decimals) if x.dtype.kind == "f" else x for name, x in table.items()}
    pyarrow.csv.write_csv(pyarrow.table(rounded), path)  # pandas would take minutes


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def store(agent: EfficientZeroAgent, path: Path) -> None:
    """All that `fit` does before its first save and update."""
    agent._trainer.intake.take(agent._read_logs(path, {}), 1, agent._trainer.loop)


def measure(folder: Path, rows: int, table: tuple[Any, ...], repeats: int) -> tuple[float, float]:
    """The least CPU time of pandas and of ours, taken in turn."""
    write_table(path := folder / "logs.csv", rows, *table)
    given = {"observation_space": spaces.Box(-np.inf, np.inf, (table[0],)), "action_space": table[2]}
    times = []
    for _ in range(repeats):
        agent = EfficientZeroAgent(exp_name=tempfile.mkdtemp(dir=folder), **given)
        times.append([cpu_seconds(partial(pd.read_csv, path)), cpu_seconds(partial(store, agent, path))])
        assert len(agent.replay) == rows
    return tuple(np.min(times, axis=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    counts = parser.parse_args().rows
    print("| Table | Rows | `read_csv` | To the buffer | Ratio |\n|---|---|---|---|---|")
    for title, table in TABLES.items():
        for rows in counts:
            with tempfile.TemporaryDirectory() as scratch:
                theirs, ours = measure(Path(scratch), rows, table, 5 if rows < 10**6 else 2)
            print(f"| {title} | {rows:,} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.1f} |", flush=True)
