"""Times a stretch of training on one core or on all. Usage: python our_cores.py ENV_ID STEPS"""

import sys

from serving import answer

WARM_UP = 2_500  # past the random steps, the tracing and the first trials of threads


def main(env_id: str, steps: int) -> None:
    from lzero_ext import EfficientZeroAgent

    agent = EfficientZeroAgent(env_id, cfg={"log.progress": False})
    agent.train(WARM_UP)
    answer(agent.train(steps).duration)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
