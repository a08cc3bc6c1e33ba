"""What a GPU is good for. Prints Markdown tables; needs CUDA and the atari extra.

python benchmarks/cuda.py                 # an update and a search, on the CPU and on the GPU
python benchmarks/cuda.py --steps 12000   # that many steps of `atari-paper` on Pong
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from printing import number, table

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.pool import Observations
from lzero_ext.replay.device_frames import to_sample_from

MODELS = {"Default model, CartPole": ("CartPole-v1", None), "`atari-paper`, Pong": ("ALE/Pong-v5", "atari-paper")}
DEVICES = {
    "CPU": {"policy.device": "cpu"},
    "GPU, plain torch": {"policy.device": "cuda", "policy.fused_search": False, "policy.fused_update": False},
    "GPU": {"policy.device": "cuda"},
}
QUIET = {"log.progress": False, "save.keep": 0, "env.eval_max_episode_steps": 1}


def milliseconds(work: Callable[[], object], first_calls: int) -> str:
    """The median of at least three calls after the first ones."""
    times: list[float] = []
    while len(times) < first_calls + 3 or sum(times[first_calls:]) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{number(1e3 * median(times[first_calls:]))} ms"


def measure(env_id: str, preset: str | None, values: dict[str, Any], folder: str) -> list[str]:
    cfg = {"preset": preset, "policy.random_collect_steps": 400, **QUIET}
    agent = EfficientZeroAgent(env_id, exp_name=folder, cfg=cfg | values)
    agent.train(400)
    policy, size, device = agent.policy, agent.cfg.policy.batch_size, agent.policy.network.device
    replay = to_sample_from(agent.replay, device)
    seen = agent.replay.sample(256).observations[0], np.ones((256, agent.cfg.policy.model.action_space_size))
    works = [lambda: policy.learner.update(replay.sample(size), 1e-4).metrics]
    works += [lambda n=n: policy.eval_mode.forward(Observations(seen[0][:n], seen[1][:n])) for n in (4, 256)]
    return [milliseconds(work, first_calls=3 if device.type == "cuda" else 1) for work in works]


def time_training(steps: int, folder: str) -> list[list[str]]:
    """The second half sets the pace, since the first has the warm-up and the compiling."""
    agent = EfficientZeroAgent("ALE/Pong-v5", exp_name=folder, cfg={"preset": "atari-paper", **QUIET})
    rows = []
    for half in ("First half", "Second half"):
        start, before = time.perf_counter(), agent.policy.learner.updates
        updates, seconds = agent.train(steps // 2).updates - before, time.perf_counter() - start
        pace, memory = seconds / (steps // 2) * 1e5 / 60, torch.cuda.max_memory_reserved() / 1e9
        rows.append([half, f"{updates:,}", f"{seconds:.0f} s", f"{pace:.0f} min", f"{memory:.1f} GB"])
    return rows


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int)
    steps = parser.parse_args().steps
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    title = f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}"
    if steps:
        return table(title, ["", "Updates", "Time", "For 100,000 steps", "GPU memory"], time_training(steps, folder))
    rows = [
        [name, device, *measure(*model, values, folder)]
        for name, model in MODELS.items()
        for device, values in DEVICES.items()
    ]
    table(title, ["", "", "Update, with its batch", "Search, 4 roots", "Search, 256 roots"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(f"{scratch}/run")
