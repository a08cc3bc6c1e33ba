"""Orders stock by planning in the simulator, and then meets a higher cost of shortage with no retraining.

python benchmarks/stock.py --seeds 201    # it skips the seeds that it already has
python benchmarks/stock.py                # print the table
"""

import argparse
import tempfile
from functools import partial

import numpy as np
from ablation import cell, record, saved
from scores import number
from small_tasks import Stock

from lzero_ext import EfficientZeroAgent

STEPS, EPISODES, MANY_EPISODES = 30_000, range(40), range(2000)
# For each cost of a lost sale, the best levels that we found to order up to, by weekday.
LEVELS = {9: (42, 50, 48, 47, 45, 41, 35), 30: (47, 56, 53, 52, 51, 46, 40)}


def order_up_to(levels: tuple[int, ...], observation: np.ndarray) -> int:
    return int(np.clip(levels[observation[:7].argmax()] - observation[7:].sum(), 0, 20))


def rules_cost(shortage: int) -> float:
    env, total = Stock(shortage), 0.0
    for seed in MANY_EPISODES:
        observation, _ = env.reset(seed=seed)
        for _ in range(Stock.DAYS):
            observation, reward, *_ = env.step(order_up_to(LEVELS[shortage], observation))
            total -= reward
    return total / len(MANY_EPISODES) / Stock.DAYS


def run(seed: int) -> None:
    cfg, found = {"policy.num_threads": 1, "policy.plan_with": "environment", "log.progress": False}, {}
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(None, seed, f"{folder}/run", cfg=cfg, env=Stock)
        found["minutes"] = agent.train(STEPS).duration / 60
        agent.save_pretrained(f"{folder}/agent", seeds=0, video=False)
        for shortage, levels in LEVELS.items():
            agent = EfficientZeroAgent.from_pretrained(f"{folder}/agent", env=partial(Stock, shortage), cfg=cfg)
            both = agent.compare(partial(order_up_to, levels), EPISODES)
            # Both meet the same demand, so their difference has far less noise than either's cost.
            found[f"rule {shortage}"] = cost = rules_cost(shortage)
            found[f"agent {shortage}"] = cost + (both.baseline.eval_value - both.agent.eval_value) / Stock.DAYS
    record("stock", found, seed)


def tables() -> list[str]:
    rows = ["| Cost of a lost sale | The agent's cost a day | The rule's, tuned for that cost |", "|---" * 3 + "|"]
    for shortage in LEVELS:
        agent, rule = (saved()["stock"][f"{who} {shortage}"] for who in ("agent", "rule"))
        rows.append(f"| {shortage} | {cell([agent[seed] for seed in sorted(agent)])} | {number(min(rule.values()))} |")
    return ["\n".join(rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=())
    for seed in parser.parse_args().seeds:
        if str(seed) not in saved().get("stock", {}).get("minutes", {}):
            run(seed)
    print(*tables())
