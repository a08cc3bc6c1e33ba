"""Time our agent to a score. Usage: python our_score.py ENV_ID TARGET SEED [MOST_STEPS [PRESET]]"""

import sys
import time

from serving import answer


def main(env_id: str, target: float, seed: int, most_steps: int = 30_000, preset: str | None = None) -> None:
    started = time.perf_counter()
    from lzero_ext import EfficientZeroAgent

    import_seconds, started = time.perf_counter() - started, time.perf_counter()
    agent, curve = EfficientZeroAgent(env_id, seed, cfg={"env.stop_value": target, "preset": preset}), []
    agent.use(
        lambda ctx: ctx.evaluation and curve.append([ctx.env_step, time.perf_counter() - started, ctx.eval_value])
    )
    result = agent.train(most_steps)
    seconds = time.perf_counter() - started
    times = {"seconds": seconds, "test_seconds": result.test_time, "import_seconds": import_seconds}
    answer({"seed": seed, "reached": result.stopped_early, "steps": result.train_steps, **times, "curve": curve})


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), *map(int, sys.argv[3:5]), *sys.argv[5:])  # type: ignore[arg-type]
