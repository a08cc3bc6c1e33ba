"""What a GPU is good for. Prints Markdown tables; needs CUDA and the atari extra.

python benchmarks/cuda.py                 # an update and a search, on the CPU and on the GPU
python benchmarks/cuda.py --steps 2000    # the pace of training on Pong, over that many steps
"""

import argparse
import gc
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

PONG = "ALE/Pong-v5"
MODELS = {
    "Default, CartPole": ("CartPole-v1", None),
    "Default, Pong": (PONG, None),
    "`atari-paper`, Pong": (PONG, "atari-paper"),
}
TRAINED = (None, "cpu"), (None, "cuda"), ("pixels-large", "cuda"), ("atari-paper", "cuda")
DEVICES = {
    "CPU": {"policy.device": "cpu"},
    "GPU, plain torch": {"policy.device": "cuda", "policy.fused_search": False, "policy.fused_update": False},
    "GPU": {"policy.device": "cuda"},
}
QUIET = {"log.progress": False, "save.keep": 0, "env.eval_max_episode_steps": 1, "policy.random_collect_steps": 400}


def milliseconds(work: Callable[[], object], first_calls: int) -> str:
    """The median of at least three calls after the first ones."""
    times: list[float] = []
    while len(times) < first_calls + 3 or sum(times[first_calls:]) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{number(1e3 * median(times[first_calls:]))} ms"


def measure(env_id: str, preset: str | None, values: dict[str, Any], folder: str) -> list[str]:
    agent = EfficientZeroAgent(env_id, exp_name=folder, cfg={"preset": preset, **QUIET, **values})
    agent.train(400)
    policy, size, device = agent.policy, agent.cfg.policy.batch_size, agent.policy.network.device
    replay = to_sample_from(agent.replay, device)
    seen = agent.replay.sample(256).observations[0], np.ones((256, agent.cfg.policy.model.action_space_size))
    works = [lambda: policy.learner.update(replay.sample(size), 1e-4).metrics]
    works += [lambda n=n: policy.eval_mode.forward(Observations(seen[0][:n], seen[1][:n])) for n in (4, 256)]
    return [milliseconds(work, first_calls=3 if device.type == "cuda" else 1) for work in works]


def time_training(preset: str | None, device: str, steps: int, folder: str) -> list[str]:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    agent = EfficientZeroAgent(PONG, exp_name=folder, cfg={"preset": preset, "policy.device": device, **QUIET})
    agent.train(600)  # the random steps, the compiling and the captures
    start = time.perf_counter()
    agent.train(steps)
    pace, memory = (time.perf_counter() - start) / steps, torch.cuda.max_memory_reserved() / 1e9
    name = f"`{preset}`" if preset else "Default"
    return [name, device, f"{number(1e3 * pace)} ms", f"{pace * 1e5 / 60:.0f} min", f"{memory:.1f} GB"]


def shown(row: list[str]) -> list[str]:
    """A table takes minutes."""
    print(*row, sep="; ", file=sys.stderr, flush=True)
    return row


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int)
    steps = parser.parse_args().steps
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    title = f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}"
    if steps:
        paces = [shown(time_training(*run, steps, folder)) for run in TRAINED]
        return table(title, ["Pong", "Device", "A step", "100,000 steps at that pace", "GPU memory"], paces)
    rows = [
        shown([name, device, *measure(*model, values, folder)])
        for name, model in MODELS.items()
        for device, values in DEVICES.items()
    ]
    table(title, ["", "", "Update, with its batch", "Search, 4 roots", "Search, 256 roots"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(f"{scratch}/run")
