"""What `breadth.py` times. Each function prepares one case of a given size, in the working folder."""

import copy
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import imageio_ffmpeg
import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import lzero_ext
from lzero_ext import EfficientZeroAgent

TASK, AGENTS = "CartPole-v1", Path(__file__).resolve().parents[1] / "agents"
STATE, SIMULATIONS, SHORT_RUN = np.zeros(4, np.float32), 16, 250


class Case(NamedTuple):
    ours: Callable[[], object]
    baseline: Callable[[], object]
    command: str = ""


class Feature(NamedTuple):
    prepare: Callable[[int], Case]
    size: int
    unit: str
    baseline: str


def mlp(width: int = 64) -> nn.Module:
    """With as many layers as one simulation of the default model goes through."""
    hidden = (layer for _ in range(6) for layer in (nn.Linear(width, width), nn.ReLU()))
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), *hidden, nn.Linear(width, 2))


def passes(count: int, rows: int = 1) -> Callable[[], object]:
    network, inputs = mlp().requires_grad_(False), torch.zeros(rows, 4)
    return lambda: [network(inputs) for _ in range(count)]


def shipped(name: str = TASK, **policy: Any) -> EfficientZeroAgent:
    return EfficientZeroAgent.from_pretrained(AGENTS / name, cfg={"policy": policy})


def train(steps: int) -> Case:
    def plain() -> None:
        network, env = mlp(), gymnasium.make(TASK)
        optimiser, (observation, _) = torch.optim.AdamW(network.parameters()), env.reset(seed=0)
        for step in range(steps):
            observation, _, ended, cut, _ = env.step(int(network(torch.from_numpy(observation)).argmax()))
            observation = env.reset()[0] if ended or cut else observation
            if step % 2:
                optimiser.zero_grad()
                network(torch.randn(64, 4)).square().mean().backward()
                optimiser.step()

    return Case(lambda: EfficientZeroAgent(TASK).train(steps), plain, f"train {TASK} --steps {steps}")


def memory(steps: int) -> Case:
    def run(has_memory: bool) -> None:
        EfficientZeroAgent(TASK, cfg={"policy.model.memory": has_memory, "policy.eval_freq": steps}).train(steps)

    return Case(partial(run, True), partial(run, False))


def write_logs(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(size=(rows, 4)).round(5), columns=[f"observation_{i}" for i in range(4)])
    logs = logs.assign(action=rng.integers(2, size=rows), reward=1.0, terminated=np.arange(rows) % 100 == 99)
    logs.to_csv("logs.csv", index=False)
    return logs


def fitted() -> EfficientZeroAgent:
    env = gymnasium.make(TASK)
    agent = EfficientZeroAgent(observation_space=env.observation_space, action_space=env.action_space)
    agent.fit("logs.csv", updates=1)
    return agent


def fit(rows: int) -> Case:
    write_logs(rows)
    return Case(fitted, partial(pd.read_csv, "logs.csv"), "fit logs.csv --choices 2 --updates 1")


def act(calls: int) -> Case:
    agent = shipped()
    return Case(lambda: [agent.act(STATE) for _ in range(calls)], passes(calls * SIMULATIONS))


def act_in_batches(rows: int) -> Case:
    states = np.random.default_rng(0).normal(0, 0.1, (rows, 4)).astype(np.float32)
    return Case(partial(shipped().act, states), passes(SIMULATIONS, rows))


def plan(simulations: int) -> Case:
    return Case(partial(shipped(eval_num_simulations=simulations).plan, STATE), passes(simulations))


def imagine(steps: int) -> Case:
    return Case(partial(shipped().imagine, STATE, [step % 2 for step in range(steps)]), passes(steps))


def plan_in_rules(simulations: int) -> Case:
    agent = shipped("Crate-v0", eval_num_simulations=simulations)
    rooms = [agent.make_env().reset(seed=seed)[0] for seed in range(10)]
    return Case(lambda: [agent.plan(room, new_episode=True) for room in rooms], passes(len(rooms) * simulations))


def plan_in_simulator(simulations: int) -> Case:
    agent = shipped(plan_with="environment", eval_num_simulations=simulations)
    observation, _ = (env := agent.make_env()).reset(seed=0)
    return Case(
        partial(agent.plan, observation, env=env), lambda: [copy.deepcopy(env).step(0) for _ in range(simulations)]
    )


def save(steps: int) -> Case:
    numbers, agent = write_logs(steps).to_numpy(np.float32), fitted()

    def plain() -> None:
        with open("plain.npy", "wb") as file:
            np.save(file, numbers)
            os.fsync(file.fileno())

    return Case(lambda: agent.replay.save(Path(tempfile.mkdtemp(dir="."), "replay")), plain)


def resume(steps: int) -> Case:
    write_logs(steps)
    run = fitted().exp_name
    return Case(partial(EfficientZeroAgent.resume, run), lambda: shutil.copytree(run, tempfile.mkdtemp(dir=".") + "/x"))


def saved_agent(weights: int) -> tuple[EfficientZeroAgent, int]:
    """In `saved`, with about so many weights."""
    width = 16 * round(math.sqrt(weights / 6) / 16)
    agent = EfficientZeroAgent(TASK, cfg={"policy.model.latent_state_dim": width})
    agent.train(SHORT_RUN)
    agent.save_pretrained("saved", seeds=1, video=False)
    return agent, width


def load(weights: int) -> Case:
    saved_agent(weights)
    file = next(Path("saved").glob("*.safetensors"))
    return Case(
        lambda: EfficientZeroAgent.from_pretrained("saved").act(STATE),
        lambda: [weight.clone() for weight in load_file(file).values()],
        "evaluate saved --episodes 1",
    )


def export(weights: int) -> Case:
    agent, width = saved_agent(weights)
    plain = partial(torch.onnx.export, mlp(width).eval(), (torch.zeros(2, 4),), "plain.onnx", verbose=False)
    return Case(partial(agent.export_onnx, "agent.onnx", seeds=None), plain, "export saved --out command.onnx")


def video(frames: int) -> Case:
    cfg = {"env.kwargs.max_episode_steps": frames, "env.eval_max_episode_steps": frames}
    agent = EfficientZeroAgent.from_pretrained(AGENTS / "Pendulum-v1", cfg=cfg)
    assert list(agent.deploy().lengths) == [frames]
    (env := gymnasium.make("Pendulum-v1", render_mode="rgb_array")).reset(seed=0)

    def plain() -> None:
        (writer := imageio_ffmpeg.write_frames("plain.mp4", (500, 500), macro_block_size=2)).send(None)
        for _ in range(frames):
            env.step([1.0])
            writer.send(np.ascontiguousarray(env.render()))  # type: ignore[arg-type]
        writer.close()

    command = f"deploy {AGENTS / 'Pendulum-v1'} " + " ".join(f"--set {key}={frames}" for key in cfg)
    return Case(partial(agent.deploy, enable_save_replay=True), plain, command)


def report(count: int) -> Case:
    (agent := EfficientZeroAgent(TASK)).train(2000)
    runs = [shutil.copytree(agent.exp_name, f"run_{i}") for i in range(count)]
    return Case(
        partial(lzero_ext.write_report, runs, "report.html"),
        lambda: [EventAccumulator(f"{run}/log/serial").Reload() for run in runs],
        f"report {' '.join(runs)} --out command.html",
    )


def sweep(trials: int) -> Case:
    def plain() -> None:
        for _ in range(trials + 6):  # a sweep ends with six runs that check its winner
            EfficientZeroAgent(TASK).train(SHORT_RUN)

    command = f"sweep {TASK} --trials {trials} --steps {SHORT_RUN}"
    return Case(partial(lzero_ext.sweep, TASK, trials, SHORT_RUN), plain, command)


FEATURES = {
    "train": Feature(train, 300, "steps", "Plain torch: an MLP acts, and learns every second step"),
    "memory": Feature(memory, 300, "steps", "Training without it"),
    "fit": Feature(fit, 10_000, "rows, one update", "pandas reads the CSV"),
    "act": Feature(act, 100, "calls", "The MLP, once for each simulation"),
    "act-batch": Feature(act_in_batches, 100, "rows", "The same, in batches"),
    "plan": Feature(plan, 16, "simulations", "The MLP, once for each"),
    "plan-rules": Feature(plan_in_rules, 16, "simulations, ten rooms", "The MLP, once for each"),
    "plan-simulator": Feature(plan_in_simulator, 16, "simulations", "A deep copy and a step for each"),
    "imagine": Feature(imagine, 5, "actions", "The MLP, once for each"),
    "save": Feature(save, 10_000, "steps of replay", "NumPy writes and syncs their numbers"),
    "resume": Feature(resume, 10_000, "steps of replay", "A copy of the run folder"),
    "load": Feature(load, 50_000, "weights, and one act", "safetensors reads the file"),
    "export": Feature(export, 50_000, "weights", "torch exports an MLP as wide"),
    "video": Feature(video, 10, "frames", "Rendering into ffmpeg"),
    "report": Feature(report, 1, "run", "TensorBoard reads the curves"),
    "sweep": Feature(sweep, 1, "trial", "As many plain runs"),
}
