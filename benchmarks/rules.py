"""Each rule that follows the data, on and off, on tasks that it was not made for. It skips the runs that it has.

python benchmarks/rules.py all
python benchmarks/rules.py chance --seeds 101
python benchmarks/rules.py                       # only print the table
"""

import argparse
import itertools
import tempfile
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from ablation import QUIET, SEEDS, cell, record, saved
from scores import Task
from small_tasks import Corridor, Gambler, Matches, Race, Rain

from lzero_ext import EfficientZeroAgent


class Rule(NamedTuple):
    title: str
    tasks: list[Task]
    off: dict[str, Any]
    on: dict[str, Any] | None = None


def control(name: str, steps: int) -> Task:
    return Task(name, f"dm_control/{name}-v0", steps, 5)


def tree_search(observation: Any, game: Any) -> int:
    """OpenSpiel's MCTS, with 100 rollouts."""
    import pyspiel

    state = game.unwrapped.game_state
    seed = hash(tuple(state.history())) % 2**31
    rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
    return pyspiel.MCTSBot(state.get_game(), rollouts, 2, 100, 100, False, seed, False).step(state)


HEX = Task("Hex on 5×5, against MCTS", "open_spiel/hex", 20_000, 60, {"env.kwargs.board_size": 5})
RULES = {
    "exploration": Rule(
        "Held random actions",
        [
            Task("FrozenLake 8×8, not slippery", partial(gymnasium.make, "FrozenLake8x8-v1", is_slippery=False), 6000),
            Task("Acrobot-v1", "Acrobot-v1", 4000),
            Task("Corridor", Corridor, 4000, 1),
            control("ball_in_cup-catch", 6000),
        ],
        {"policy.random_action_share": 0},
    ),
    "chance": Rule(
        "Chance",
        [
            Task("Slippery CliffWalking", "CliffWalkingSlippery-v1", 6000, 200, {"env.kwargs.max_episode_steps": 200}),
            Task("Blackjack-v1", "Blackjack-v1", 6000, 5000),
            Task("Gambler", Gambler, 8000, 4000),
        ],
        {"policy.adapt_to_chance": False},
    ),
    "min-q": Rule(
        "Clipped double Q",
        [Task("Continuous LunarLander", "LunarLanderContinuous-v3", 10_000)],
        {"policy.q_head_reduction": "mean"},
    ),
    "resets": Rule("Early resets", [control("cartpole-swingup", 6000)], {"policy.episode_cut_share": 0}),
    "grids": Rule(
        "The `grids` preset",
        [Task("Rain", Rain, 3000)],
        {"policy.model.sliding_filters": False, "policy.weight_decay": 1e-4, "policy.ssl_loss_weight": 4},
    ),
    "motion": Rule(
        "The motion head",
        [Task("Rain as a screen", partial(Rain, 4), 5000)],
        {"policy.motion_loss_weight": 0},
        {"policy.motion_loss_weight": 50},
    ),
    "counts": Rule(
        "Counts",
        [Task("Race", Race, 20_000, 4000), Task("Matches", Matches, 20_000, 400)],
        {"policy.model.counts": []},
    ),
    "boards": Rule("Boards", [HEX], {"policy.model.learns_rules": False}),
}
OPPONENTS = {"Race": Race.opponent, "Matches": Matches.opponent, HEX.title: tree_search}


def score(task: Task, cfg: dict[str, Any], seed: int) -> float:
    env_id, env = (task.env, None) if isinstance(task.env, str) else (None, task.env)
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(env_id, seed, folder, cfg=QUIET | (task.cfg or {}) | cfg, env=env)
        agent.train(task.steps)
        return agent.batch_evaluate(seeds=range(task.episodes), opponent=OPPONENTS.get(task.title)).eval_value


def tables() -> list[str]:
    rows = ["| Adjustment | Task | Steps | With | Without |", "|---" * 5 + "|"]
    for name, rule in RULES.items():
        for task in rule.tasks:
            found = saved().get(f"{name}: {task.title}", {})
            cells = (cell([x for _, x in sorted(found.get(side, {}).items())]) for side in ("on", "off"))
            rows.append(f"| {rule.title} | {task.title} | {task.steps:,} | {' | '.join(cells)} |")
    return ["\n".join(rows)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rule", nargs="?", choices=["all", *RULES])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    for name in (name for name in RULES if arguments.rule in ("all", name)):
        for task, seed, side in itertools.product(RULES[name].tasks, arguments.seeds, ("on", "off")):
            if str(seed) not in saved().get(key := f"{name}: {task.title}", {}).get(side, {}):
                record(key, {side: score(task, getattr(RULES[name], side) or {}, seed)}, seed)
    print(*tables())
