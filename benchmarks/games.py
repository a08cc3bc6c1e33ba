"""Two-player games, judged by OpenSpiel. Needs the games extra.

python benchmarks/games.py tictactoe pig connect-four    # train these, and replace their results
python benchmarks/games.py --agent agents/connect_four_v3 --simulations 8000    # judge a saved agent; or --onnx
python benchmarks/games.py                               # only print the table
"""

import argparse
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyspiel

RESULTS = Path(__file__).parent / "scores" / "games.json"
SEEDS = (201, 202, 203)  # never used for tuning
Policy = Callable[[Any], int]  # from OpenSpiel's state


def as_policy(agent: Any) -> Policy:
    """It sees what the environment that it was trained in would show."""

    def move(state: Any) -> int:
        mover, mask = state.current_player(), np.array(state.legal_actions_mask())
        seen = np.reshape(state.observation_tensor(mover), state.get_game().observation_tensor_shape())
        if agent.cfg.env.env_id.startswith("open_spiel"):
            return agent.act(seen, mask, player=mover)
        return agent.act(as_pettingzoo(state))

    return move


def as_pettingzoo(state: Any) -> dict[str, np.ndarray]:
    board, mover = np.array([list(line) for line in str(state).split()]), state.current_player()
    planes = np.stack([board == "xo"[mover], board == "ox"[mover]], -1).astype(np.int8)
    return {"observation": planes, "action_mask": np.array(state.legal_actions_mask())}


def file_policy(agent: Any, folder: str) -> Policy:
    """For one of PettingZoo's games."""
    agent.export_onnx(f"{folder}/agent.onnx", seeds=None)
    session = onnxruntime.InferenceSession(f"{folder}/agent.onnx")

    def move(state: Any) -> int:
        planes, mask = as_pettingzoo(state).values()
        return int(session.run(None, {"observation": planes[None], "action_mask": mask[None] > 0})[0][0])

    return move


def lost_lines(policy: Policy) -> int:
    """Of all the games of tic-tac-toe that any opponent can bring about, from either seat."""
    chosen = functools.cache(lambda history: policy(after(history)))

    def after(history: tuple[int, ...]) -> Any:
        state = pyspiel.load_game("tic_tac_toe").new_initial_state()
        for move in history:
            state.apply_action(move)
        return state

    def losses(history: tuple[int, ...], seat: int) -> int:
        if (state := after(history)).is_terminal():
            return int(state.returns()[seat] < 0)
        moves = [chosen(history)] if state.current_player() == seat else state.legal_actions()
        return sum(losses((*history, move), seat) for move in moves)

    return losses((), 0) + losses((), 1)


def share_of_points(name: str, policy: Policy, opponent: Policy, games: int) -> float:
    """In percent, with a draw as half, and each seat in turn."""
    rng, total = np.random.default_rng(0), 0.0
    for game in range(games):
        state = pyspiel.load_game(name).new_initial_state()
        while not state.is_terminal():
            if state.is_chance_node():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                state.apply_action(rng.choice(outcomes, p=chances))
            else:
                state.apply_action((policy if state.current_player() == game % 2 else opponent)(state))
        total += (state.returns()[game % 2] + 1) / 2
    return 100 * total / games


def against_rollouts(policy: Policy, games: int = 200) -> float:
    evaluator, game = pyspiel.RandomRolloutEvaluator(1, 0), pyspiel.load_game("connect_four")
    return share_of_points(
        "connect_four", policy, pyspiel.MCTSBot(game, evaluator, 2, 1000, 1000, False, 0, False).step, games
    )


def hold_at_20(state: Any) -> int:
    """It also holds when that wins."""
    turn, *scores = np.reshape(state.observation_tensor(0), (3, -1)).argmax(1)
    return int(turn >= 20 or turn + scores[state.current_player()] >= 100)


TASKS: dict[str, tuple[str, str, int, Callable[[Policy], float], str]] = {
    "tictactoe": ("Tic-tac-toe", "pettingzoo/tictactoe_v3", 100_000, lost_lines, "Lines of play that it loses"),
    "pig": (
        "Pig",
        "open_spiel/pig",
        200_000,
        lambda policy: share_of_points("pig", policy, hold_at_20, 2000),
        "% of 2,000 games against holding at 20",
    ),
    "connect-four": (
        "Connect Four",
        "pettingzoo/connect_four_v3",
        500_000,
        against_rollouts,
        "% of 200 games against MCTS with 1,000 rollouts",
    ),
}


def table() -> str:
    rows = ["| Game | Steps | Measure | Seeds | Each seed | Minutes per seed |", "|---" * 6 + "|"]
    for name, runs in json.loads(RESULTS.read_text()).items():
        title, _, steps, _, measure = TASKS[name]
        each, minutes = (
            "; ".join(f"{run['score']:.3g}" for run in runs.values()),
            [run["seconds"] / 60 for run in runs.values()],
        )
        rows.append(f"| {title} | {steps:,} | {measure} | {', '.join(runs)} | {each} | {np.mean(minutes):.1f} |")
    return "\n".join(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--out", help="keep the runs here")
    parser.add_argument("--agent", help="a saved one to judge")
    acting = parser.add_mutually_exclusive_group()
    acting.add_argument("--simulations", type=int, help="for each of that agent's moves")
    acting.add_argument("--onnx", action="store_true", help="judge its ONNX file, for tic-tac-toe or Connect Four")
    arguments = parser.parse_args()
    from lzero_ext import EfficientZeroAgent

    if arguments.agent:
        cfg = {"policy.eval_num_simulations": arguments.simulations}
        agent = EfficientZeroAgent.from_pretrained(arguments.agent, cfg=cfg)
        *_, judge, measure = next(task for task in TASKS.values() if task[1] == agent.cfg.env.env_id)
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{measure}: {judge(file_policy(agent, scratch) if arguments.onnx else as_policy(agent)):.3g}")
        parser.exit()

    for name in arguments.tasks:
        _, env_id, steps, judge, _ = TASKS[name]
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                agent = EfficientZeroAgent(
                    env_id, seed, f"{arguments.out or scratch}/{name}_{seed}", cfg={"log.progress": False}
                )
                result = {"seconds": agent.train(steps).duration, "score": judge(as_policy(agent))}
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            results.setdefault(name, {})[str(seed)] = result
            RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    print(table())
