"""What planning gains, on levels that training never saw. It skips the runs that it already has.

python benchmarks/planning.py crate tiles --seeds 201
python benchmarks/planning.py crate --world model     # or environment
python benchmarks/planning.py                         # print the table, and draw docs/figures/simulations.svg
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
from ablation import cell, record, saved
from matplotlib.figure import Figure
from puzzle_tasks import KeyMaze, LightsOut, Tiles
from scores import Task, number

from lzero_ext import EfficientZeroAgent
from lzero_ext.report.charts import as_svg, draw

ROOT = Path(__file__).parents[1]
REPORTING_SEEDS = 201, 202, 203
TASKS = {
    "crate": Task("Crate", "lzero_ext/Crate-v0", 30_000, 200),
    "keys": Task("A maze with a key", KeyMaze, 30_000, 200),
    "lights": Task("Lights out", LightsOut, 30_000, 200),
    "tiles": Task("Sliding tiles", Tiles, 30_000, 200),
}
WORLDS = {"auto": "Learnt rules", "model": "The latent model", "environment": "The simulator"}
SIMULATOR_STEPS = 5_000
SIMULATIONS = (1, 4, 16, 64, 256, 1024, 4096)
CURVES = {"crate": SIMULATIONS, "tiles": SIMULATIONS, "lander": SIMULATIONS[:6], "acrobot": SIMULATIONS[:6]}
SHIPPED = {
    "lander": Task("LunarLander, in the latent model", "agents/LunarLander-v3", 0, 100),
    "acrobot": Task("Acrobot, in the latent model", "agents/Acrobot-v1", 0, 100),
}


def run(name: str, world: str, seed: int, keep: Path | None) -> None:
    task = TASKS[name]
    env_id, env = (task.env, None) if isinstance(task.env, str) else (None, task.env)
    cfg = {"policy.num_threads": 1, "policy.plan_with": world, "log.progress": False}
    with tempfile.TemporaryDirectory() as folder:
        agent, start = EfficientZeroAgent(env_id, seed, f"{folder}/run", cfg=cfg, env=env), time.process_time()
        agent.train(SIMULATOR_STEPS if world == "environment" else task.steps)
        minutes, episodes = (time.process_time() - start) / 60, range(task.episodes)
        found = {world: agent.batch_evaluate(seeds=episodes).eval_value, f"{world} minutes": minutes}
        agent.save_pretrained(stored := keep or Path(folder, "agent"), seeds=0, video=False)
        if world == "auto":
            chooser = np.random.default_rng(seed)
            count = agent.cfg.policy.model.action_space_size
            found["random"] = agent.compare(lambda _: chooser.integers(count), episodes).baseline.eval_value
            found |= by_simulations(name, stored, task)
    record(f"planning: {name}", found, seed)


def by_simulations(name: str, source: Path, task: Task) -> dict[str, float]:
    env, found = None if isinstance(task.env, str) else task.env, {}
    for count in CURVES.get(name, ()):
        cfg = {"policy.eval_num_simulations": count, "policy.num_threads": 1}
        agent = EfficientZeroAgent.from_pretrained(source, cfg=cfg, env=env)
        found[str(count)] = agent.batch_evaluate(seeds=range(min(task.episodes, 100))).eval_value
    return found


def scores_of(name: str, label: str) -> list[float]:
    return [score for _, score in sorted(saved().get(f"planning: {name}", {}).get(label, {}).items())]


def tables() -> list[str]:
    rows = ["| Task | Plans in | Steps | Score | Random play | Minutes per seed |", "|---" * 6 + "|"]
    for name, task in TASKS.items():
        for world, title in WORLDS.items():
            if scores := scores_of(name, world):
                steps = SIMULATOR_STEPS if world == "environment" else task.steps
                at_random, minutes = (mean(scores_of(name, label)) for label in ("random", f"{world} minutes"))
                rows.append(
                    f"| {task.title} | {title} | {steps:,} | {cell(scores)} | {number(at_random)} | {minutes:.1f} |"
                )
    return ["\n".join(rows)]


def figure() -> None:
    whole = Figure((2.7 * len(CURVES), 2.3), layout="constrained")
    for place, (name, counts) in enumerate(CURVES.items(), 1):
        axes, seeds = whole.add_subplot(1, len(CURVES), place), np.transpose([scores_of(name, str(n)) for n in counts])
        draw(axes, [[(np.array(counts, float), scores) for scores in seeds]], "simulations")
        axes.set_xscale("log")
        axes.set_xticks(counts[::2], [f"{count:,}" for count in counts[::2]])
        axes.set_xticks([], minor=True)
        axes.set_title((TASKS | SHIPPED)[name].title, fontsize=9)
    (ROOT / "docs" / "figures" / "simulations.svg").write_text(as_svg(whole))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"any of: {', '.join(TASKS | SHIPPED)}")
    parser.add_argument("--world", choices=WORLDS, default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=REPORTING_SEEDS)
    parser.add_argument("--keep", type=Path, help="a folder in which to save the last agent")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - {*TASKS, *SHIPPED}:
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for name in arguments.tasks:
        if task := SHIPPED.get(name):
            record(f"planning: {name}", by_simulations(name, ROOT / str(task.env), task), REPORTING_SEEDS[0])
        for seed in arguments.seeds if name in TASKS else ():
            if str(seed) not in saved().get(f"planning: {name}", {}).get(arguments.world, {}):
                run(name, arguments.world, seed, arguments.keep)
    if not arguments.tasks:
        print(*tables())
        figure()
