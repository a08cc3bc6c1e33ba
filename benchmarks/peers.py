"""Time to a score beside other libraries, in turn on one core. Run it on an idle machine.

python benchmarks/peers.py pendulum lunarlander hopper halfcheetah tictactoe    # skips the runs that it has
python benchmarks/peers.py                                                      # only print the table
"""

import argparse
import json
import math
from statistics import median
from typing import Any, NamedTuple

from processes import HERE, OURS, peer_python, run_once
from run import SEEDS, number, processor
from sides.peer_settings import IN_JAX, RECIPES

FILE, WE = HERE / "results" / "peers.json", "lzero-ext"


class Task(NamedTuple):
    env_id: str
    score: int
    steps_between_evaluations: int = 2048  # for Stable-Baselines3 and SBX. We keep our default
    patience: int = 3  # a peer is stopped once it has taken this many times as long as our median


TASKS = {
    "pendulum": Task("Pendulum-v1", -200, 512),
    "lunarlander": Task("LunarLander-v3", 200),
    "hopper": Task("Hopper-v5", 1000),
    "halfcheetah": Task("HalfCheetah-v5", 4000),
    "tictactoe": Task("Tic-tac-toe, % won", 90, patience=200),
}


def saved() -> dict[str, Any]:
    """By task: the processor, and each side's runs."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def measure(name: str, seeds: list[int]) -> None:
    task, found = TASKS[name], saved().get(name, {})
    runs = found["runs"] if found.get("processor") == processor() else {}  # times from two machines do not compare
    for side in (WE, *(["LightZero"] if name == "tictactoe" else RECIPES[task.env_id.split("-")[0]])):
        for seed in sorted(set(seeds) - {run["seed"] for run in runs.setdefault(side, [])}):
            limit = math.inf if side == WE else task.patience * _median_seconds(runs[WE])
            runs[side].append(_run(name, side, seed, limit))
            FILE.write_text(json.dumps(saved() | {name: {"processor": processor(), "runs": runs}}) + "\n")


def _run(name: str, side: str, seed: int, most_seconds: float) -> dict[str, Any]:
    env_id, score, period, _ = TASKS[name]
    if name == "tictactoe":
        return run_once(OURS if side == WE else peer_python("lightzero"), "tictactoe.py", side, seed, most_seconds)
    if side == WE:
        return run_once(OURS, "our_score.py", env_id, score, seed, 100_000)
    python = peer_python("sbx" if side in IN_JAX else "sb3")
    return run_once(python, "sb3_score.py", side, env_id, score, seed, period, most_seconds)


def _median_seconds(runs: list[dict[str, Any]]) -> float:
    return median(run["seconds"] for run in runs)


def table() -> str:
    rows = [["Task", "", "Seconds by seed", "Median time", "Median steps"], ["---"] * 5]
    for name, found in saved().items():
        title = f"{TASKS[name].env_id} to {TASKS[name].score:,}".replace(" -", " −")
        for side, runs in found["runs"].items():
            each = "; ".join(("" if run["reached"] else "over ") + number(run["seconds"]) for run in runs)
            over = "over " * any(not run["reached"] and run["seconds"] <= _median_seconds(runs) for run in runs)
            ratio = _median_seconds(runs) / _median_seconds(found["runs"][WE])
            steps = number(median(run["steps"] for run in runs))
            rows.append([title * (side == WE), side, each, f"{over}{number(ratio)}×", over + steps])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3])
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    if arguments.tasks:
        run_once(OURS, "our_overhead.py", "start")  # these compile the kernels, for vectors and for grids
        _run("tictactoe", WE, 0, 0)
    for task in arguments.tasks:
        measure(task, arguments.seeds)
    print(table())
