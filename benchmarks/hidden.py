"""Trains on tasks with a hidden state or combined actions. POPGym needs `pip install popgym`.

python benchmarks/hidden.py cartpole three --seeds 204    # it skips the seeds that it already has
python benchmarks/hidden.py                               # print the table
"""

import argparse
import functools
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
from ablation import cell, record, saved
from hidden_tasks import Cue, Warehouse, showing
from scores import number

from lzero_ext import EfficientZeroAgent

EPISODES, MANY_EPISODES = range(100), range(2000)


class Task(NamedTuple):
    title: str
    env: Callable[[], gymnasium.Env]
    steps: int
    memory: bool = False


def popgym(name: str) -> gymnasium.Env:
    return gymnasium.make(f"popgym:popgym-{name}-v0")


TASKS = {
    "cartpole": Task("CartPole-v1 without velocities", partial(showing, "CartPole-v1", [0, 2]), 15_000, True),
    "pendulum": Task("Pendulum-v1 without velocity", partial(showing, "Pendulum-v1", [0, 1]), 15_000, True),
    "cue": Task("A cue from 15 to 19 steps ago", Cue, 10_000, True),
    "previous": Task("POPGym's RepeatPreviousEasy", partial(popgym, "RepeatPreviousEasy"), 100_000, True),
    "first": Task("POPGym's RepeatFirstEasy", partial(popgym, "RepeatFirstEasy"), 100_000, True),
    "lander": Task("LunarLander-v3, which needs no memory", partial(gymnasium.make, "LunarLander-v3"), 60_000, True),
    "orders": Task("Stock with hidden orders", partial(Warehouse, shows_orders=False), 60_000, True),
    "express": Task("Stock with a second supplier", partial(Warehouse, express=True), 60_000),
    "three": Task("Stock of three products", partial(Warehouse, 3), 100_000),
    "truck": Task("The same, with a truck for 30", partial(Warehouse, 3, truck=30), 100_000),
}


@functools.cache
def rules_cost(name: str, seeds: range) -> float:
    env, total = TASKS[name].env(), 0.0
    for seed in seeds:
        env.reset(seed=seed)
        total -= sum(env.step(env.rule())[1] for _ in range(Warehouse.DAYS))
    return total / len(seeds)


def run(name: str, seed: int) -> None:
    task = TASKS[name]
    cfg = {"policy.num_threads": 1, "policy.model.memory": task.memory, "log.progress": False}
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(None, seed, f"{folder}/run", cfg=cfg, env=task.env)
        agent.train(task.steps)
        found = {"score": agent.batch_evaluate(seeds=EPISODES).eval_value}
    if isinstance(env := task.env(), Warehouse):  # both meet the same demand, so their difference has little noise
        rule, days = rules_cost(name, MANY_EPISODES), Warehouse.DAYS * env.products
        found = {"score": (rule - found["score"] - rules_cost(name, EPISODES)) / days, "rule": rule / days}
    record(f"hidden {name}", found, seed)


def tables() -> list[str]:
    rows = ["| Task | Memory | Steps | Score, or cost a day and product | The rule's cost |", "|---" * 5 + "|"]
    for name, task in TASKS.items():
        if found := saved().get(f"hidden {name}"):
            scores = cell([found["score"][seed] for seed in sorted(found["score"])])
            rule = number(min(found["rule"].values())) if "rule" in found else ""
            rows.append(f"| {task.title} | {'On' if task.memory else 'Off'} | {task.steps:,} | {scores} | {rule} |")
    return ["\n".join(rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"any of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=(204, 205, 206))
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    for name, seed in itertools.product(arguments.tasks, arguments.seeds):
        if str(seed) not in saved().get(f"hidden {name}", {}).get("score", {}):
            run(name, seed)
    print(*tables())
