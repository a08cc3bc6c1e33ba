"""Time a side to 90% wins as the first player of tic-tac-toe, against random moves. The judging is not timed.

Usage: python tictactoe.py lzero-ext|LightZero SEED MOST_SECONDS
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from serving import answer

GAMES, TARGET, SIMULATIONS, MOST_STEPS = 200, 0.9, 25, 200_000
LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])
Player = Callable[[np.ndarray], Any]  # from boards [B, 9], with 1 for its marks and 2 for the other's, to cells [B]


class Judge:
    def __init__(self, seed: int, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._rng, self._started, self.curve = np.random.default_rng(seed), time.perf_counter(), []

    def has_seen_enough(self, player: Player, steps: int) -> bool:
        paused = time.perf_counter()
        self.curve.append([steps, paused - self._started, self._share_won(player)])
        self._started += time.perf_counter() - paused
        return self.curve[-1][-1] >= TARGET or self.curve[-1][1] >= self._most_seconds

    def _share_won(self, player: Player) -> float:
        boards, wins = np.zeros((GAMES, 9), np.int64), 0
        for mark in (1, 2, 1, 2, 1, 2, 1, 2, 1):
            cells = player(boards) if mark == 1 else (self._rng.random(boards.shape) - boards).argmax(1)
            assert not boards[np.arange(len(boards)), cells].any()
            boards[np.arange(len(boards)), cells] = mark
            has_won = (boards[:, LINES] == mark).all(2).any(1)
            boards, wins = boards[~has_won], wins + int(has_won.sum()) * (mark == 1)
            if not len(boards):
                break
        return wins / GAMES


def ours(seed: int, most_seconds: float) -> Judge:
    from lzero_ext import EfficientZeroAgent

    def play(boards: np.ndarray) -> Any:
        planes = np.stack([boards == 1, boards == 2], -1).reshape(-1, 3, 3, 2).astype(np.int8)
        return agent.act({"observation": planes, "action_mask": (boards == 0).astype(np.int8)})

    def check(ctx: Any) -> None:
        if ctx.train_output and ctx.train_iter % 16 == 0:
            ctx.stop = judge.has_seen_enough(play, ctx.env_step)

    judge = Judge(seed, most_seconds)
    agent = EfficientZeroAgent("pettingzoo/tictactoe_v3", seed, cfg={"policy.eval_num_simulations": SIMULATIONS})
    agent.use(check).train(MOST_STEPS)
    return judge


def lightzero(seed: int, most_seconds: float) -> Judge:
    """Its own self-play config, judged after each collection phase."""
    import torch
    from lzero.entry import train_muzero
    from lzero.worker import MuZeroEvaluator
    from zoo.board_games.tictactoe.config.tictactoe_muzero_sp_mode_config import create_config, main_config

    def evaluate(evaluator: Any, _save: Any, _updates: int, steps: int) -> tuple[bool, None]:
        def play(boards: np.ndarray) -> Any:
            planes = np.stack([boards == 1, boards == 2, np.ones_like(boards)], 1).reshape(-1, 3, 3, 3) / 2
            masks, rows = list((boards == 0).astype(np.int8)), np.arange(len(boards))
            chosen = evaluator._policy.forward(torch.tensor(planes).float(), masks, [1] * len(rows), ready_env_id=rows)
            return [chosen[row]["action"] for row in rows]

        return judge.has_seen_enough(play, steps), None

    MuZeroEvaluator.eval, main_config.policy.eval_freq = evaluate, main_config.policy.update_per_collect
    judge = Judge(seed, most_seconds)
    train_muzero([main_config, create_config], seed, max_env_step=MOST_STEPS)
    return judge


if __name__ == "__main__":
    curve = {"lzero-ext": ours, "LightZero": lightzero}[sys.argv[1]](int(sys.argv[2]), float(sys.argv[3])).curve
    steps, seconds, share = curve[-1]
    answer({"seed": int(sys.argv[2]), "reached": share >= TARGET, "seconds": seconds, "steps": steps, "curve": curve})
