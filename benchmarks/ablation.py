"""What each part of the default recipe adds. It skips the runs that benchmarks/scores/ablation.json already has.

python benchmarks/ablation.py frozenlake walker minatar    # about three hours on one core
python benchmarks/ablation.py                              # only print the table
"""

import argparse
import json
import tempfile
from statistics import mean
from typing import Any

from scores import RESULTS, Task, number

from lzero_ext import EfficientZeroAgent

FILE, SEEDS = RESULTS / "ablation.json", (101, 102, 103, 104, 105)
QUIET = {"policy.num_threads": 1, "log.progress": False, "policy.eval_freq": 10**9, "env.n_evaluator_episode": 1}
TASKS = {  # short of the budgets of scores.py, so that slower learning shows too
    "frozenlake": Task("FrozenLake-v1", "FrozenLake-v1", 10_000, 200),
    "walker": Task("walker-walk", "dm_control/walker-walk-v0", 10_000, 10),
    "minatar": Task("MinAtar Breakout", "MinAtar/Breakout-v1", 50_000, 50),
}
DEFAULT = "The default"
# The default's weights, on the same episodes. One simulation leaves the policy's mode, or the best listed action by Q.
ACTING = {"Acting without the search": {"policy.eval_num_simulations": 1}}
TRAINING: dict[str, dict[str, Any]] = {
    DEFAULT: {},
    "No Q heads (`classic`)": {"preset": "classic"},
    "No consistency loss": {"policy.model.self_supervised_learning_loss": False},
    "No off-policy correction": {"policy.off_policy_correction": False},
    "No held random actions": {"policy.random_action_share": 0},
}


def measure(task: Task, variant: str, seed: int, folder: str) -> dict[str, float]:
    agent = EfficientZeroAgent(str(task.env), seed, f"{folder}/run", cfg=QUIET | TRAINING[variant])
    agent.train(task.steps)
    agents, episodes = {variant: agent}, range(task.episodes)
    if variant == DEFAULT:
        episodes = range(4 * task.episodes)  # acting changes the score by less than training does
        agent.save_pretrained(f"{folder}/agent", seeds=0, video=False)
        agents |= {name: EfficientZeroAgent.from_pretrained(f"{folder}/agent", cfg=cfg) for name, cfg in ACTING.items()}
    return {name: each.batch_evaluate(seeds=episodes).eval_value for name, each in agents.items()}


def saved() -> dict[str, dict[str, dict[str, float]]]:
    """Scores by task, variant and seed."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def cell(scores: list[float]) -> str:
    if not scores:
        return "not measured"
    return f"{number(mean(scores))} ({'; '.join(map(number, scores))})"


def table() -> str:
    results = saved()
    tasks = {name: task for name, task in TASKS.items() if name in results}
    rows = [["", *(f"{task.title}, {task.steps:,} steps" for task in tasks.values())], ["---"] * (len(tasks) + 1)]
    for variant in dict.fromkeys([DEFAULT, *ACTING, *TRAINING]):
        by_task = [results[name].get(variant, {}) for name in tasks]
        rows.append([variant, *(cell([scores[seed] for seed in sorted(scores)]) for scores in by_task)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def run(name: str, variant: str, seed: int) -> None:
    if str(seed) in saved().get(name, {}).get(variant, {}):
        return
    with tempfile.TemporaryDirectory() as folder:
        scores = measure(TASKS[name], variant, seed, folder)
    results = saved()
    for label, score in scores.items():
        results.setdefault(name, {}).setdefault(label, {})[str(seed)] = score
    FILE.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for name in arguments.tasks:
        for seed in arguments.seeds:
            for variant in TRAINING:
                run(name, variant, seed)
    print(table())
