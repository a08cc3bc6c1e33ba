"""Training on Ray, on two nodes of this machine. Prints Markdown tables; needs the ray and atari extras.

python benchmarks/cluster.py [steps] [collectors] [costs]
"""

import logging
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import ray
from nodes import two_nodes
from peers import SEEDS
from printing import number, processor, spread, table

from lzero_ext import EfficientZeroAgent, Transitions
from lzero_ext.integrations.ray.actors import Weights

QUIET = {"log.progress": False}


class Sleepy(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.02)
        return super().step(action)


def new_agent(env_id: str, cfg: dict[str, Any], **arguments: Any) -> EfficientZeroAgent:
    return EfficientZeroAgent(env_id, exp_name=f"{SCRATCH}/run", cfg=QUIET | cfg, **arguments)


def steps(on_ray: dict[str, Any]) -> None:
    rows, medians = [], []
    for name, cfg in (("One process", {}), ("Ray", on_ray)):
        results = []
        for seed in SEEDS:
            agent = new_agent("CartPole-v1", cfg | {"env.stop_value": 475}, seed=seed)
            results.append(agent.train(30_000))
            agent.close()
        medians.append(median(result.train_steps for result in results))
        each = ", ".join(number(r.train_steps) + " (not reached)" * (not r.stopped_early) for r in results)
        ratio = medians[-1] / medians[0]
        times = spread([r.duration for r in results], " s")
        rows.append([name, each, f"{number(medians[-1])}, {number(ratio)}×", times])
    table("Steps to 475 on CartPole-v1", ["", "Steps by seed", "Median", "Time"], rows)


def collectors(on_ray: dict[str, Any]) -> None:
    rates = {}
    for count in (1, 4):
        cfg = on_ray | {"ray.collectors": count, "env.eval_max_episode_steps": 1, "policy.eval_freq": 10**6}
        agent = new_agent("CartPole-v1", cfg, env=lambda: Sleepy(gymnasium.make("CartPole-v1")))
        times = [agent.train(320).duration]  # the warm-up, and each actor's first task
        times += [agent.train(640).duration for _ in range(3)]
        rates[count] = (640 / np.diff(times)).tolist()
        agent.close()
    ratio = median(rates[4]) / median(rates[1])
    rows = [["1", spread(rates[1]), ""], ["4", spread(rates[4]), f"{number(ratio)}×"]]
    table("Four environments that sleep 20 ms a step, while learning", ["Collectors", "Steps/s", "Ratio"], rows)


def seconds(work: Callable[[], object], repeats: int = 30) -> float:
    times = []
    for _ in range(repeats + 3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[3:])


def costs(on_ray: dict[str, Any]) -> None:
    """Of Pong's preset, in seconds of each actor for one environment step. The buffer's include Ray's transport."""
    cfg = {"policy.random_collect_steps": 800, "env.eval_max_episode_steps": 1, "policy.num_threads": 1}
    alone, chunks = new_agent("ALE/Pong-v5", cfg), list[Transitions]()
    alone.use(lambda ctx: chunks.append(ctx.transitions))
    first, second = alone.train(1200), alone.train(400)
    policy, batch = alone.cfg.policy, alone.replay.sample(alone.cfg.policy.batch_size)
    new = Transitions.join(chunks[-8:])
    per_update, per_task = policy.replay_ratio, 1 / len(new.action)

    agent = new_agent("ALE/Pong-v5", cfg | on_ray | {"ray.collectors": 1})
    agent.train(1000)
    buffer, network = agent.replay.actor, agent.policy.network

    def in_buffer(request: Callable[[], Any]) -> float:
        ray.get(request())  # waiting alone would time an error as gladly as an answer
        return seconds(lambda: ray.wait([request() for _ in range(10)], num_returns=10), 10) / 10

    def for_a_task() -> None:
        ray.put(Weights.of(0, network.model.state_dict(), 1.0, network.closeness.value))
        agent.policy.observe(new.observation)
        buffer.push.remote(new, None, 0)

    for _ in range(2):  # the object store's memory is three times as slow when it is first touched
        in_buffer(partial(buffer.sample.remote, policy.batch_size, 1, 1.0, 1.0))
    priorities = [(batch.slots, batch.weights)]
    measured = {
        "Collector": (second.collector_time - first.collector_time) / 400,
        "Buffer": per_task * in_buffer(partial(buffer.push.remote, new, None, 0))
        + per_update * in_buffer(partial(buffer.sample.remote, policy.batch_size, 1, 1.0, 1.0))
        + per_update * in_buffer(partial(buffer.update_priorities.remote, priorities, 0)),
        "Learner's updates": per_update * seconds(lambda: alone.policy.learn_mode.forward(batch, 1e-5).metrics),
        "Main process's other work": per_task * seconds(for_a_task),
    }
    agent.close()
    rows = [[name, f"{number(cost * 1e3)} ms", number(1 / cost)] for name, cost in measured.items()]
    table("What one step of Pong costs each actor, on one core", ["", "Time", "Steps/s that it can serve"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, collectors, costs)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {unknown.pop()!r}. Choose from {', '.join(parts)}.")
    logging.getLogger("lzero_ext").setLevel(logging.ERROR)
    print(f"{processor()}; Ray {ray.__version__}")
    with tempfile.TemporaryDirectory() as SCRATCH, two_nodes() as address:
        for name in sys.argv[1:] or parts:
            parts[name]({"ray.address": address})
