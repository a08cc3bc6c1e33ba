"""Learning from logs: makes them, and measures `fit` against cloning, then online, and as an ONNX file.

python benchmarks/offline.py lander-good thrust-good lander-middling hopper-middling    # 10 to 30 minutes each
python benchmarks/offline.py                                                            # only print the table
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic

RESULTS = Path(__file__).parent / "scores" / "offline.json"
LOGGED_STEPS, SEEDS = 50_000, (101, 102, 103)
QUIET = {"policy.num_threads": 1, "log.progress": False, "save.keep": 0}
Policy = Callable[[np.ndarray], Any]


class Task(NamedTuple):
    title: str
    env_id: str
    trained_to: float | None  # the logs are those of an agent that stopped at this score, or else of the heuristic
    noise: float  # the share of random actions, or the standard deviation that is added
    online_target: float
    online_steps: int
    episodes: range = range(300)  # one crashed lander in 50 moves the mean by 2%


TASKS = {
    "lander-good": Task("LunarLander, the heuristic", "LunarLander-v3", None, 0, 240, 60_000),
    "thrust-good": Task("Continuous LunarLander, the heuristic", "LunarLanderContinuous-v3", None, 0, 240, 60_000),
    "lander-middling": Task("LunarLander, a noisy agent", "LunarLander-v3", 50, 0.2, 240, 60_000),
    # Standing still scores about 1,000.
    "hopper-middling": Task("Hopper, a noisy agent", "Hopper-v5", 1100, 0.2, 1500, 50_000, range(30)),
}


def controller(task: Task, seed: int, folder: str) -> Policy:
    from lzero_ext import EfficientZeroAgent

    env, rng = gymnasium.make(task.env_id), np.random.default_rng(seed)
    if task.trained_to is None:
        return lambda observation: heuristic(env, observation)
    agent = EfficientZeroAgent(task.env_id, seed, folder, cfg=QUIET | {"env.stop_value": task.trained_to})
    agent.train(task.online_steps)
    space = env.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return lambda seen: int(rng.integers(space.n)) if rng.random() < task.noise else agent.act(seen)
    return lambda seen: (agent.act(seen) + task.noise * rng.normal(size=space.shape)).clip(space.low, space.high)


def log_episodes(env_id: str, policy: Policy, seed: int) -> list[dict[str, Any]]:
    env, episodes, steps = gymnasium.make(env_id), [], 0
    while steps < LOGGED_STEPS:
        observations, actions, rewards, done = [env.reset(seed=1000 * (seed + 1) + len(episodes))[0]], [], [], False
        while not done and steps + len(actions) < LOGGED_STEPS:
            actions.append(policy(observations[-1]))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
            done = terminated or truncated
        steps += len(actions)
        episodes.append(
            {"observations": observations, "actions": actions, "rewards": rewards, "terminated": terminated}
        )
    return episodes


def cloned(episodes: list[dict[str, Any]], seed: int) -> Policy:
    """Behaviour cloning: two layers of 256, for 10,000 updates of 256 steps."""
    torch.manual_seed(seed)
    seen = torch.tensor(np.concatenate([episode["observations"][:-1] for episode in episodes])).float()
    actions = torch.tensor(np.concatenate([episode["actions"] for episode in episodes]))
    mean, std, is_discrete, nn = seen.mean(0), seen.std(0) + 1e-3, actions.dim() == 1, torch.nn
    outputs = int(actions.max()) + 1 if is_discrete else actions.shape[1]
    net = nn.Sequential(nn.Linear(len(mean), 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, outputs))
    optimiser = torch.optim.Adam(net.parameters(), 1e-3, fused=True)
    for update in range(10_000):
        rows = torch.randint(len(seen), (256,))
        guess, optimiser.param_groups[0]["lr"] = net((seen[rows] - mean) / std), 1e-3 * (1 - update / 10_000)
        loss = (
            nn.functional.cross_entropy(guess, actions[rows])
            if is_discrete
            else (guess - actions[rows]).square().mean()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    def act(observation: np.ndarray) -> Any:
        guess = net((torch.tensor(observation).float() - mean) / std).detach()
        return int(guess.argmax()) if is_discrete else guess.clamp(-1, 1).numpy()

    return act


def steps_to_target(agent: Any, task: Task) -> int | None:
    """By 20 episodes, after each twentieth of the budget."""
    while agent.batch_evaluate(20).eval_value < task.online_target:
        if agent.env_steps >= task.online_steps:
            return None
        agent.train(task.online_steps // 20)
    return agent.env_steps


def measure(task: Task, seed: int, folder: str) -> dict[str, Any]:
    from lzero_ext import EfficientZeroAgent

    logger = controller(task, seed, f"{folder}/logger")
    episodes, quick = (
        log_episodes(task.env_id, logger, seed),
        QUIET | {"policy.eval_freq": 10**9, "env.n_evaluator_episode": 1},
    )
    agent = EfficientZeroAgent(task.env_id, seed, f"{folder}/agent", cfg=quick)
    seconds, against_logs = agent.fit(episodes).duration, agent.compare(logger, task.episodes)
    found = {"logs": against_logs.baseline.eval_value, "fit": against_logs.agent.eval_value, "seconds": seconds}
    found["cloning"] = agent.compare(cloned(episodes, seed), task.episodes).baseline.eval_value
    found["file"] = agent.export_onnx(f"{folder}/agent.onnx", seeds=task.episodes).agent.eval_value
    found["steps_after_fit"] = steps_to_target(agent, task)
    agent.train(task.online_steps // 10)
    return found | {"then_online": agent.batch_evaluate(seeds=task.episodes).eval_value}


def table() -> str:
    columns = {"logs": "The logs' policy", "cloning": "Cloning", "fit": "`fit`", "file": "ONNX file"}
    columns |= {"steps_after_fit": "Online steps to the score", "then_online": "Soon after that"}
    rows = [f"| Logs of | {' | '.join(columns.values())} |", "|---" * (len(columns) + 1) + "|"]
    results = json.loads(RESULTS.read_text())
    for name in filter(results.__contains__, TASKS):
        runs = dict(sorted(results[name].items()))
        cells = [
            "; ".join("never" if run[key] is None else f"{run[key]:,.0f}" for run in runs.values()) for key in columns
        ]
        rows.append(f"| {TASKS[name].title} | {' | '.join(cells)} |".replace("| -", "| −").replace("; -", "; −"))
    return "\n".join(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.tasks:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(TASKS[name], seed, scratch)
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            results.setdefault(name, {})[str(seed)] = result
            RESULTS.write_text(json.dumps(results, indent=2) + "\n")
    print(table())
