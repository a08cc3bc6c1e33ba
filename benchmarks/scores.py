"""Reruns the scores of docs/scores.md, and prints their table. MiniGrid needs `pip install minigrid`.

python benchmarks/scores.py pendulum acrobot    # train these, and replace their files in benchmarks/scores/
python benchmarks/scores.py all
python benchmarks/scores.py                     # only print the table, from the files
"""

import argparse
import csv
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

RESULTS = Path(__file__).parent / "scores"
PUBLISHED = RESULTS.parent / "results" / "published_scores.csv"  # after 50,000 steps; docs/scores.md has the sources
LONG_RUN = 50_000  # from this many steps up, three seeds are run and not five


class Task(NamedTuple):
    title: str
    env: str | Callable[[], gymnasium.Env]
    steps: int
    episodes: int = 20
    cfg: dict[str, Any] | None = None
    first_seed: int = 201  # none from here up is used for tuning


def empty_room() -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))


def control(name: str) -> Task:
    return Task(f"DeepMind Control {name}", f"dm_control/{name}-v0", 50_000)


CONTROL = "cheetah-run walker-walk reacher-hard finger-turn_easy hopper-stand cartpole-swingup_sparse"
OTHER_CONTROL = (  # with these, the twenty that EfficientZero V2 and TD-MPC2 report
    "acrobot-swingup ball_in_cup-catch cartpole-balance cartpole-balance_sparse cartpole-swingup finger-spin "
    "finger-turn_hard hopper-hop pendulum-swingup quadruped-run quadruped-walk reacher-easy walker-run walker-stand"
)
MINATAR = ("Breakout", "Asterix", "Freeway", "Seaquest", "SpaceInvaders")
# Most have no time limit, and a cut episode would have no score. Fewer episodes for the curves only save time.
GRID = {"env.eval_kwargs.max_episode_steps": 10_000, "env.n_evaluator_episode": 2}
FROM_PIXELS = {"env.from_pixels": True}
TASKS = {
    "cartpole": Task("CartPole-v1", "CartPole-v1", 5_000),
    "acrobot": Task("Acrobot-v1", "Acrobot-v1", 20_000),
    "lunarlander": Task("LunarLander-v3", "LunarLander-v3", 60_000),
    "frozenlake": Task("FrozenLake-v1", "FrozenLake-v1", 20_000, 200),
    "taxi": Task("Taxi-v4", "Taxi-v4", 30_000, 200),
    # It has no time limit, and an agent that has not found the goal would walk for 10,000 steps.
    "cliffwalking": Task("CliffWalking-v1", "CliffWalking-v1", 10_000, 200, {"env.eval_kwargs.max_episode_steps": 200}),
    "minigrid": Task("MiniGrid-Empty-5x5-v0, as an image", empty_room, 5_000),
    **{
        f"minatar-{game.lower()}": Task(f"MinAtar {game}", f"MinAtar/{game}-v1", 100_000, 20, GRID, 301)
        for game in MINATAR
    },
    "pendulum": Task("Pendulum-v1", "Pendulum-v1", 6_000),
    "mountaincar": Task("MountainCarContinuous-v0", "MountainCarContinuous-v0", 15_000),
    "hopper": Task("Hopper-v5", "Hopper-v5", 50_000),
    "halfcheetah": Task("HalfCheetah-v5", "HalfCheetah-v5", 50_000),
    "walker2d": Task("Walker2d-v5", "Walker2d-v5", 50_000),
    "ant": Task("Ant-v5", "Ant-v5", 50_000),
    "ant-v4": Task("Ant-v4", "Ant-v4", 50_000),  # that of the published scores: it shows no contact forces
    **{name: control(name) for name in f"{CONTROL} {OTHER_CONTROL}".split()},
    **{
        f"{name}-pixels": control(name)._replace(title=f"DeepMind Control {name}, from pixels", cfg=FROM_PIXELS)
        for name in ("cartpole-swingup", "walker-walk")
    },
}
# Those whose files are from commit 293ec86. Take a task out when you have run it again.
EARLIER = {"halfcheetah", *OTHER_CONTROL.split()}


def train(name: str, seeds: list[int] | None, jobs: int | None) -> None:
    from lzero_ext import train_seeds

    task = TASKS[name]
    seeds = seeds or [task.first_seed + i for i in range(3 if task.steps >= LONG_RUN else 5)]
    env_id, env = (task.env, None) if isinstance(task.env, str) else (None, task.env)
    # Convolutions round differently with more threads.
    cfg = {"policy.num_threads": 1, **(task.cfg or {})}
    with tempfile.TemporaryDirectory() as folder:
        train_seeds(env_id, seeds, task.steps, folder, cfg, env=env, episodes=task.episodes, jobs=jobs)
        RESULTS.mkdir(exist_ok=True)
        shutil.copy(Path(folder, "scores.json"), RESULTS / f"{name}.json")
        shutil.copy(Path(folder, "curves.csv"), RESULTS / f"{name}.csv")


def number(value: float) -> str:
    return f"{value:,.{2 if abs(value) < 10 else 1}f}".replace("-", "−")


def estimate(found: dict[str, Any]) -> str:
    return number(found["value"]) + (" ({} to {})".format(*map(number, found["interval"])) if found["interval"] else "")


def tables() -> list[str]:
    """The scores that have been measured, as Markdown."""
    rows = ["| Task | Steps | Mean (95% interval) | Each seed | Minutes per seed |", "|---" * 5 + "|"]
    for name, task in TASKS.items():
        if (path := RESULTS / f"{name}.json").exists():
            saved = json.loads(path.read_text())
            each = "; ".join(number(run["score"]) for run in saved["runs"])
            durations = [run["duration"] for run in saved["runs"] if run["duration"]]
            minutes = f"{statistics.mean(durations) / 60:.1f}" if durations else "not kept"
            title = task.title + " †" * (name in EARLIER)
            rows.append(f"| {title} | {task.steps:,} | {estimate(saved['mean'])} | {each} | {minutes} |")
    return ["\n".join(rows), control_means()]


def control_means() -> str:
    rows = ["| DeepMind Control, 50,000 steps | lzero-ext | TD-MPC2 | SimbaV2 |", "|---" * 4 + "|"]
    published = {(row["task"], row["method"]): row["score"] for row in csv.DictReader(PUBLISHED.read_text().split())}
    for title, names in (
        ("Six tasks", CONTROL.split()),
        ("Fourteen that were never tuned on †", OTHER_CONTROL.split()),
    ):
        ours = [json.loads((RESULTS / f"{name}.json").read_text())["mean"]["value"] for name in names]
        others = ([float(published[name, method]) for name in names] for method in ("TD-MPC2", "SimbaV2"))
        means = (f"{statistics.mean(scores):.0f}" for scores in (ours, *others))
        rows.append(f"| {title} | {' | '.join(means)} |")
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"all, or any of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: five, or three for a long run")
    parser.add_argument("--jobs", type=int, help="seeds at a time (default: one for each core)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - {"all", *TASKS}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for name in TASKS if "all" in arguments.tasks else arguments.tasks:
        train(name, arguments.seeds, arguments.jobs)
    if not arguments.tasks or "all" in arguments.tasks:
        print(*tables(), sep="\n\n")


if __name__ == "__main__":
    main()
