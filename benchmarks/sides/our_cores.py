"""Times a stretch of training on one core or on all. Usage: python our_cores.py ENV_ID WARM_UP STEPS

With no warm-up it times a whole run, with its evaluations.
"""

import sys
import time

from serving import answer

# A run's first evaluations come so close together that they would be most of a short stretch.
NO_EVALUATION = {"policy.eval_freq": 10**9, "env.n_evaluator_episode": 1, "env.eval_max_episode_steps": 1}


def main(env_id: str, warm_up: int, steps: int) -> None:
    from lzero_ext import EfficientZeroAgent

    agent = EfficientZeroAgent(env_id, cfg={"log.progress": False, **(NO_EVALUATION if warm_up else {})})
    if warm_up:
        agent.train(warm_up)
    start = time.perf_counter()
    agent.train(steps)
    answer(time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
