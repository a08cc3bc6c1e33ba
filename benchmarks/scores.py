"""Reruns the scores and the ablation of docs/scores.md, and prints their tables.

python benchmarks/scores.py pendulum acrobot    # train these, and replace their files in benchmarks/scores/
python benchmarks/scores.py all
python benchmarks/scores.py                     # only print the tables, from the files
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path(__file__).parent / "scores"
REPORTING_SEEDS = (101, 102, 103)  # never used for tuning


class Task(NamedTuple):
    title: str
    env_id: str
    steps: int
    seeds: tuple[int, ...] = REPORTING_SEEDS
    cfg: dict[str, Any] | None = None


SCORES = {
    "cartpole-5k": Task("CartPole-v1", "CartPole-v1", 5_000),
    "cartpole-20k": Task("CartPole-v1", "CartPole-v1", 20_000),
    "acrobot": Task("Acrobot-v1", "Acrobot-v1", 20_000),
    "lunarlander": Task("LunarLander-v3", "LunarLander-v3", 60_000),
    "pendulum": Task("Pendulum-v1, continuous", "Pendulum-v1", 6_000),
    "cartpole-swingup": Task("DeepMind Control cartpole-swingup", "dm_control/cartpole-swingup-v0", 50_000),
    "reacher-easy": Task("DeepMind Control reacher-easy", "dm_control/reacher-easy-v0", 50_000),
    "minatar-breakout": Task("MinAtar Breakout", "MinAtar/Breakout-v1", 100_000),
    "pong": Task("Atari Pong, CPU preset", "ALE/Pong-v5", 100_000, seeds=REPORTING_SEEDS[:1]),
}
REMOVALS = {
    "nothing": {},
    "consistency": {"policy.model.self_supervised_learning_loss": False},
    "value-prefix": {"policy.use_value_prefix": False},
    "off-policy": {"policy.off_policy_correction": False},
    "reanalyse": {"policy.use_reanalyze": False},
}
ABLATED = {
    "pendulum": Task(
        "Pendulum-v1, 11 actions",
        "Pendulum-v1",
        3_000,
        seeds=tuple(range(101, 106)),
        cfg={"env.manually_discretization": True, "policy.replay_ratio": 0.5},
    ),
    "cartpole": Task("CartPole-v1", "CartPole-v1", 2_000, seeds=tuple(range(101, 111))),
}
ABLATION = {
    f"{name}-without-{part}": task._replace(cfg={**(task.cfg or {}), **cfg})
    for name, task in ABLATED.items()
    for part, cfg in REMOVALS.items()
}
TASKS = SCORES | ABLATION


def train(name: str, jobs: int | None) -> None:
    from lzero_ext import train_seeds

    task = TASKS[name]
    # Convolutions round differently with more threads.
    cfg = {"policy.num_threads": 1, **(task.cfg or {})}
    with tempfile.TemporaryDirectory() as folder:
        train_seeds(task.env_id, task.seeds, task.steps, folder, cfg, jobs=jobs)
        RESULTS.mkdir(exist_ok=True)
        shutil.copy(Path(folder, "scores.json"), RESULTS / f"{name}.json")
        shutil.copy(Path(folder, "curves.csv"), RESULTS / f"{name}.csv")


def number(value: float) -> str:
    return f"{value:.1f}".replace("-", "−")


def estimate(found: dict[str, Any]) -> str:
    return number(found["value"]) + (" ({} to {})".format(*map(number, found["interval"])) if found["interval"] else "")


def tables() -> tuple[str, str]:
    """The scores and the ablation, as Markdown."""
    saved = {name: json.loads((RESULTS / f"{name}.json").read_text()) for name in TASKS}
    scores = ["| Task | Steps | Mean (95% interval) | Each seed | Minutes per seed |", "|---" * 5 + "|"]
    for name, task in SCORES.items():
        mean, runs = saved[name]["mean"], saved[name]["runs"]
        each = ", ".join(number(run["score"]) for run in runs)
        minutes = sum(run["duration"] for run in runs) / len(runs) / 60
        scores.append(f"| {task.title} | {task.steps:,} | {estimate(mean)} | {each} | {minutes:.1f} |")
    columns = [f"{task.title}: {task.steps:,} steps, {len(task.seeds)} seeds" for task in ABLATED.values()]
    removed = [f"| Without | {' | '.join(columns)} |", "|---" * (1 + len(columns)) + "|"]
    for part in REMOVALS:
        cells = [estimate(saved[f"{name}-without-{part}"]["mean"]) for name in ABLATED]
        removed.append(f"| {part} | {' | '.join(cells)} |")
    return "\n".join(scores), "\n".join(removed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"all, or any of: {', '.join(TASKS)}")
    parser.add_argument("--jobs", type=int, help="seeds at a time (default: one for each core)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - {"all", *TASKS}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for name in TASKS if "all" in arguments.tasks else arguments.tasks:
        train(name, arguments.jobs)
    if not arguments.tasks or "all" in arguments.tasks:
        print(*tables(), sep="\n\n")


if __name__ == "__main__":
    main()
