"""Time RLtools' SAC, with its own settings, to a score. Evaluations and its compilation are off the clock.

Usage: python rltools_score.py ENV_ID TARGET SEED STEPS_BETWEEN_EVALUATIONS MOST_SECONDS
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import rltools
from serving import answer

EPISODES, MOST_STEPS = 10, 500_000


def make_env(env_id: str, seed: int) -> gymnasium.Env:
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(env_id), -1, 1)
    env.reset(seed=seed)
    return env


def play(env: gymnasium.Env, act: Callable[[np.ndarray], np.ndarray]) -> float:
    observation, score, is_over = env.reset()[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(act(np.asarray(observation, np.float32)))
        score, is_over = score + float(reward), terminated or truncated
    return score


def main(env_id: str, target: float, seed: int, period: int, most_seconds: float) -> None:
    name = env_id.replace("-", "_")  # of its compiled module, which it keeps
    sac = rltools.SAC(
        lambda: make_env(env_id, seed), enable_evaluation=False, interface_name=name, STEP_LIMIT=MOST_STEPS
    )
    test_env, started = make_env(env_id, seed + 1000), time.perf_counter()
    state = sac.State(seed)
    result: dict[str, Any] = {"seed": seed, "curve": []}
    for steps in range(period, MOST_STEPS, period):
        for _ in range(period):
            state.step()
        seconds = time.perf_counter() - started
        score = float(np.mean([play(test_env, state.action) for _ in range(EPISODES)]))
        started = time.perf_counter() - seconds
        result["curve"].append([steps, seconds, score])
        if score >= target or seconds >= most_seconds:
            break
    answer({**result, "reached": score >= target, "seconds": seconds, "steps": steps})


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))
