"""Time to a score beside other libraries, in turn on one core. Run it on an idle machine.

python benchmarks/peers.py cartpole-v0 cartpole pendulum lunarlander hopper halfcheetah tictactoe
python benchmarks/peers.py hopper --keep lzero-ext SAC CrossQ    # goes on after an interruption
python benchmarks/peers.py pendulum-rltools                      # needs a C++ compiler
python benchmarks/peers.py                                       # only print the table
"""

import argparse
import json
import math
from collections.abc import Collection, Iterable
from statistics import median
from typing import Any, NamedTuple

from printing import markdown, number, processor, spread
from processes import HERE, OURS, peer_python, run_once
from sides.peer_settings import IN_JAX

FILE, WE, QUICK = HERE / "results" / "peers.json", "lzero-ext", "lzero-ext, quick"
SEEDS = tuple(range(101, 111))  # never used for tuning
# A peer is stopped once it has taken this many times as long as our median.
PATIENCE = {"PPO": 10, "DQN": 10, "SAC": 20, "CrossQ": 20, "LightZero": 600, "RLtools": 2, QUICK: math.inf}
# Our kernels come from a cache, so JAX's do too.
JAX_CACHE = {
    "JAX_COMPILATION_CACHE_DIR": str(HERE / ".peers" / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}
Run = dict[str, Any]


class Task(NamedTuple):
    env_id: str
    score: int
    peers: tuple[str, ...]
    seeds: int = 3
    steps_between_evaluations: int = 2048  # for the peers. We keep our default
    patience: float = math.inf  # where that of a peer would take too long

    @property
    def counts_evaluations(self) -> bool:
        """Not against RLtools, where they would take longer than its training."""
        return "RLtools" not in self.peers

    @property
    def title(self) -> str:
        title = f"{self.env_id} to {self.score:,}".replace(" -", " −")
        return title if self.counts_evaluations else f"{title}, without evaluations"


TASKS = {
    "cartpole-v0": Task("CartPole-v0", 195, ("LightZero",)),
    "cartpole": Task("CartPole-v1", 475, ("PPO", "DQN"), 10, 512),
    "lunarlander": Task("LunarLander-v3", 200, ("PPO", "DQN"), patience=3),
    "pendulum": Task("Pendulum-v1", -200, IN_JAX, 5, 512),
    "hopper": Task("Hopper-v5", 1000, IN_JAX),
    "halfcheetah": Task("HalfCheetah-v5", 4000, IN_JAX, patience=2.5),
    "tictactoe": Task("Tic-tac-toe, % won", 90, ("LightZero",), patience=150),
    "pendulum-rltools": Task("Pendulum-v1", -200, (QUICK, "RLtools"), 5, 256),
    "hopper-rltools": Task("Hopper-v5", 2000, (QUICK, "RLtools"), 5),
    "halfcheetah-rltools": Task("HalfCheetah-v5", 4000, (QUICK, "RLtools"), 5),
}


def saved() -> dict[str, Any]:
    """By task: the processor, and each side's runs."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def measure(name: str, keep: Collection[str] = ()) -> None:
    """The sides in `keep` run only the seeds that they lack on this processor. Times from another do not compare."""
    task, found = TASKS[name], saved().get(name, {})
    earlier = found["runs"] if found.get("processor") == processor() else {}
    runs = {side: earlier.get(side, []) if side in keep else [] for side in (WE, *task.peers)}
    for side in runs:
        if side == WE or side in IN_JAX:
            _run(name, side, 0, 0)  # compiles the task's kernels
    for side, own in runs.items():
        limit = math.inf if side == WE else min(task.patience, PATIENCE[side]) * _median(runs[WE], "seconds")
        for seed in SEEDS[len(own) : task.seeds]:
            if side != WE and sum(run["seconds"] >= limit for run in own) > task.seeds / 2:
                break  # the median is past the limit, whatever the other seeds do
            own.append(_run(name, side, seed, limit))
            FILE.write_text(json.dumps(saved() | {name: {"processor": processor(), "runs": runs}}) + "\n")


def _run(name: str, side: str, seed: int, most_seconds: float) -> Run:
    task = TASKS[name]
    if name == "tictactoe":
        return run_once(OURS if side == WE else peer_python("lightzero"), "tictactoe.py", side, seed, most_seconds)
    if side in (WE, QUICK):
        steps, preset = 100_000 if most_seconds else 1_100, ["quick"] * (side == QUICK)
        run = run_once(OURS, "our_score.py", task.env_id, task.score, seed, steps, *preset)
        return run if task.counts_evaluations else run | {"seconds": run["seconds"] - run["test_seconds"]}
    if side == "LightZero":
        return run_once(peer_python("lightzero"), "lightzero_score.py", seed, most_seconds)
    arguments = task.env_id, task.score, seed, task.steps_between_evaluations, most_seconds
    if side == "RLtools":
        return run_once(peer_python("rltools"), "rltools_score.py", *arguments)
    python = peer_python("sbx" if side in IN_JAX else "sb3")
    return run_once(python, "sb3_score.py", side, *arguments, variables=JAX_CACHE)


def _median(runs: list[Run], key: str) -> float:
    return median(run[key] for run in runs)


def _cell(runs: list[Run], ours: list[Run], key: str, unit: str) -> str:
    """A run that was stopped would have taken longer, so a median that it could raise is only a lower bound."""
    middle = _median(runs, key)
    is_bound = median(run[key] if run["reached"] else math.inf for run in runs) > middle
    ratio = "" if runs is ours else f", **{'over ' * is_bound}{number(middle / _median(ours, key))}×**"
    return spread([run[key] for run in runs], unit) + ratio


def table(names: Iterable[str] = TASKS) -> str:
    rows = []
    for name in filter(saved().__contains__, names):
        sides = saved()[name]["runs"]
        for side, runs in sides.items():
            if runs:
                reached = f"{sum(run['reached'] for run in runs)} of {len(runs)}"
                cells = _cell(runs, sides[WE], "seconds", " s"), _cell(runs, sides[WE], "steps", "")
                rows.append([TASKS[name].title * (side == WE), side, reached, *cells])
    return markdown(["Task", "Library", "Seeds that got there", "Time", "Steps"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--keep", nargs="+", default=(), choices=[WE, *PATIENCE], help="reuse these sides' saved runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for task in arguments.tasks:
        measure(task, arguments.keep)
    print(table())
