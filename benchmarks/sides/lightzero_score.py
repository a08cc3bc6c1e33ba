"""Time LightZero's agent, as it ships, to 195 on CartPole-v0. Runs in LightZero's environment.

Usage: python lightzero_score.py SEED MOST_SECONDS
"""

import copy
import sys
import time
from typing import Any

from serving import answer

STEP_LIMIT = 30_000
TARGET = 195


def main(seed: int, most_seconds: float) -> None:
    started = time.perf_counter()
    from lzero.agent import EfficientZeroAgent
    from lzero.agent.config.efficientzero import supported_env_cfg
    from lzero.worker import MuZeroEvaluator

    import_seconds = time.perf_counter() - started

    # The agent returns no score, so listen to its evaluator.
    curve: list[tuple[int, float, float]] = []
    evaluate = MuZeroEvaluator.eval

    def recording_eval(self: Any, save_ckpt_fn: Any, train_iter: int, envstep: int) -> Any:
        stop, info = evaluate(self, save_ckpt_fn, train_iter, envstep)
        returns = info["eval_episode_return"]
        curve.append((envstep, time.perf_counter() - started, sum(returns) / len(returns)))
        return stop or curve[-1][1] >= most_seconds, info

    MuZeroEvaluator.eval = recording_eval
    cfg = copy.deepcopy(supported_env_cfg["CartPole-v0"])
    cfg.main_config.env.stop_value = TARGET
    started = time.perf_counter()
    EfficientZeroAgent("CartPole-v0", seed=seed, exp_name=f"lightzero-{seed}", cfg=cfg).train(step=STEP_LIMIT)
    seconds = time.perf_counter() - started
    steps, _, score = curve[-1]
    result = {"seed": seed, "reached": score >= TARGET, "seconds": seconds, "steps": steps}
    answer({**result, "import_seconds": import_seconds, "curve": curve})


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
