"""What each part of the algorithm adds. It skips the runs that benchmarks/scores/ablation.json already has.

python benchmarks/ablation.py paper                          # a whole study: default, parts or paper
python benchmarks/ablation.py paper --tasks paper-cartpole --seeds 101
python benchmarks/ablation.py                                # only print the tables
"""

import argparse
import itertools
import json
import tempfile
from statistics import mean
from typing import Any, NamedTuple

from filelock import FileLock
from scores import RESULTS, Task, number

from lzero_ext import EfficientZeroAgent

FILE, SEEDS = RESULTS / "ablation.json", (101, 102, 103)
QUIET = {"policy.num_threads": 1, "log.progress": False, "policy.eval_freq": 10**9, "env.n_evaluator_episode": 1}
DEFAULT = "The default"
# The default's weights, on the same episodes. One simulation leaves the policy's mode, or the best listed action by Q.
ACTING = {"Acting without the search": {"policy.eval_num_simulations": 1}}
NO_CONSISTENCY, NO_CORRECTION = "policy.model.self_supervised_learning_loss", "policy.off_policy_correction"


class Study(NamedTuple):
    tasks: dict[str, Task]  # short of the budgets of scores.py, so that slower learning shows too
    variants: dict[str, dict[str, Any]]
    acting: dict[str, dict[str, Any]]


STUDIES = {
    "default": Study(
        {
            "frozenlake": Task("FrozenLake-v1", "FrozenLake-v1", 10_000, 200),
            "walker": Task("walker-walk", "dm_control/walker-walk-v0", 10_000, 10),
            "minatar": Task("MinAtar Breakout", "MinAtar/Breakout-v1", 50_000, 50),
        },
        {
            DEFAULT: {},
            "No Q heads (`classic`)": {"preset": "classic"},
            "No consistency loss": {NO_CONSISTENCY: False},
            "No off-policy correction": {NO_CORRECTION: False},
            "No held random actions": {"policy.random_action_share": 0},
        },
        ACTING,
    ),
    "parts": Study(
        {
            "parts-acrobot": Task("Acrobot-v1", "Acrobot-v1", 4_000),
            "parts-lunarlander": Task("LunarLander-v3", "LunarLander-v3", 20_000),
            "parts-asterix": Task("MinAtar Asterix", "MinAtar/Asterix-v1", 15_000, 50),
        },
        {
            DEFAULT: {},
            "With the value prefix": {"policy.use_value_prefix": True},
            "With reanalysis": {"policy.use_reanalyze": True},
            "With prioritised replay": {"policy.use_priority": True},
            "With PUCT": {"policy.search": "puct"},
        },
        {},
    ),
    "paper": Study(
        {
            "paper-cartpole": Task("CartPole-v0", "CartPole-v0", 2_500),
            "paper-lunarlander": Task("LunarLander-v3", "LunarLander-v3", 20_000),
            "paper-minatar": Task("MinAtar Breakout", "MinAtar/Breakout-v1", 8_000, 50),
        },
        {
            "`paper`": {"preset": "paper"},
            "No consistency loss": {"preset": "paper", NO_CONSISTENCY: False},
            "No value prefix": {"preset": "paper", "policy.use_value_prefix": False},
            "No off-policy correction": {"preset": "paper", NO_CORRECTION: False},
        },
        {},
    ),
}


def measure(study: Study, task: Task, variant: str, seed: int, folder: str) -> dict[str, float]:
    agent = EfficientZeroAgent(str(task.env), seed, f"{folder}/run", cfg=QUIET | study.variants[variant])
    agent.train(task.steps)
    agents, episodes = {variant: agent}, range(task.episodes)
    if variant == DEFAULT and study.acting:
        episodes = range(4 * task.episodes)  # acting changes the score by less than training does
        agent.save_pretrained(f"{folder}/agent", seeds=0, video=False)
        for name, cfg in study.acting.items():
            agents[name] = EfficientZeroAgent.from_pretrained(f"{folder}/agent", cfg=cfg)
    return {name: each.batch_evaluate(seeds=episodes).eval_value for name, each in agents.items()}


def saved() -> dict[str, dict[str, dict[str, float]]]:
    """Scores by task, variant and seed."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def cell(scores: list[float]) -> str:
    if not scores:
        return "not measured"
    return f"{number(mean(scores))} ({'; '.join(map(number, scores))})"


def table(study: Study) -> str:
    results = saved()
    tasks = {name: task for name, task in study.tasks.items() if name in results}
    rows = [["", *(f"{task.title}, {task.steps:,} steps" for task in tasks.values())], ["---"] * (len(tasks) + 1)]
    first, *others = study.variants
    for variant in (first, *study.acting, *others):
        by_task = [results[name].get(variant, {}) for name in tasks]
        rows.append([variant, *(cell([scores[seed] for seed in sorted(scores)]) for scores in by_task)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tables() -> list[str]:
    """Of the studies that have results."""
    return [table(study) for study in STUDIES.values() if saved().keys() & study.tasks]


def run(study: Study, name: str, variant: str, seed: int) -> None:
    if str(seed) in saved().get(name, {}).get(variant, {}):
        return
    with tempfile.TemporaryDirectory() as folder:
        record(name, measure(study, study.tasks[name], variant, seed, folder), seed)


def record(name: str, scores: dict[str, float], seed: int) -> None:
    with FileLock(f"{tempfile.gettempdir()}/lzero-ext-ablation.lock"):  # several may run side by side
        results = saved()
        for label, score in scores.items():
            results.setdefault(name, {}).setdefault(label, {})[str(seed)] = score
        FILE.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", nargs="?", choices=STUDIES)
    parser.add_argument("--tasks", nargs="+", help="default: all of the study's")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    if chosen := STUDIES.get(arguments.study):
        if set(arguments.tasks or ()) - set(chosen.tasks):
            parser.error(f"its tasks are {', '.join(chosen.tasks)}")
        for name, seed, variant in itertools.product(arguments.tasks or chosen.tasks, arguments.seeds, chosen.variants):
            run(chosen, name, variant, seed)
    print(*[table(chosen)] if chosen else tables(), sep="\n\n")
