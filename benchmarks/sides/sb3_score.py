"""Time Stable-Baselines3 to a score. Usage: python sb3_score.py PPO|DQN ENV_ID TARGET SEED

The hyperparameters are those of RL Baselines3 Zoo for CartPole-v1 (hyperparams/ppo.yml and dqn.yml).
"""

import sys
import time
from typing import Any

from serving import answer

EPISODES, STEPS_BETWEEN_EVALUATIONS = 10, 512
ZOO: dict[str, tuple[int, int, dict[str, Any]]] = {  # environments, budget, arguments
    "PPO": (
        8,
        100_000,
        {
            **{"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "ent_coef": 0.0},
            **{"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
        },
    ),
    "DQN": (
        1,
        50_000,
        {
            **{"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000},
            **{"gamma": 0.99, "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128},
            **{"exploration_fraction": 0.16, "exploration_final_eps": 0.04, "policy_kwargs": {"net_arch": [256, 256]}},
        },
    ),
}


def main(algorithm: str, env_id: str, target: float, seed: int) -> None:
    started = time.perf_counter()
    import stable_baselines3
    import torch._dynamo  # noqa: F401  (the first optimiser would import it on the clock)
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    import_seconds, started = time.perf_counter() - started, time.perf_counter()
    count, budget, arguments = ZOO[algorithm]
    model = getattr(stable_baselines3, algorithm)(
        "MlpPolicy", make_vec_env(env_id, count, seed), seed=seed, **arguments
    )
    test_envs = make_vec_env(env_id, EPISODES, seed + 1000)
    result = {"seed": seed, "reached": False, "test_seconds": 0.0, "import_seconds": import_seconds}

    def go_on(*_: object) -> bool:
        if model.num_timesteps % STEPS_BETWEEN_EVALUATIONS == count:  # the first step after an update
            before = time.perf_counter()
            result["reached"] = bool(evaluate_policy(model, test_envs, EPISODES)[0] >= target)
            result["test_seconds"] += time.perf_counter() - before
        return not result["reached"]

    model.learn(budget, callback=go_on)
    answer({**result, "seconds": time.perf_counter() - started, "steps": model.num_timesteps})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))
