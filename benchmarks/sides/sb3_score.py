"""Time Stable-Baselines3 or SBX to a score.

Usage: python sb3_score.py PPO|DQN|SAC|CrossQ ENV_ID TARGET SEED [STEPS_BETWEEN_EVALUATIONS MOST_SECONDS]

With 0 seconds it goes just past its first updates, to fill JAX's cache.
"""

import importlib
import math
import sys
import time
from typing import Any

from peer_settings import IN_JAX, RECIPES
from serving import answer

EPISODES = 10


def main(name: str, env_id: str, target: float, seed: int, period: float = 512, most_seconds: float = math.inf) -> None:
    started = time.perf_counter()
    import torch._dynamo  # noqa: F401  (the first optimiser would import it on the clock)
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    algorithm = getattr(importlib.import_module("sbx" if name in IN_JAX else "stable_baselines3"), name)
    import_seconds, started = time.perf_counter() - started, time.perf_counter()
    count, budget, arguments = RECIPES[env_id.split("-")[0]][name]
    model = algorithm("MlpPolicy", make_vec_env(env_id, count, seed), seed=seed, **arguments)
    test_envs = make_vec_env(env_id, EPISODES, seed + 1000)
    period = max(period, count * arguments.get("n_steps", 0))  # PPO's policy does not change within a rollout
    result: dict[str, Any] = {"seed": seed, "reached": False, "test_seconds": 0.0, "curve": []}

    def go_on(*_: object) -> bool:
        if model.num_timesteps % period == count:  # the first step after an update
            before, score = time.perf_counter(), float(evaluate_policy(model, test_envs, EPISODES)[0])
            result["reached"] = score >= target
            result["test_seconds"] += time.perf_counter() - before
            result["curve"].append([model.num_timesteps, time.perf_counter() - started, score])
        if not most_seconds:
            return model.num_timesteps < model.learning_starts + 16
        return not result["reached"] and time.perf_counter() - started < most_seconds

    model.learn(budget, callback=go_on)
    seconds = time.perf_counter() - started
    answer({**result, "seconds": seconds, "steps": model.num_timesteps, "import_seconds": import_seconds})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]), *map(float, sys.argv[5:]))
