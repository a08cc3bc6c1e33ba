"""A whole network as a user might write it, in plain torch, and its scores. It skips the runs that it already has."""

import itertools
import tempfile

import torch
from ablation import QUIET, SEEDS, STUDIES, cell, record, saved
from scores import Task
from torch import Tensor, nn
from torch.nn import functional

from lzero_ext import EfficientZeroAgent
from lzero_ext.model import NetworkOutput

_WIDTH, _BINS = 128, 51


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.LayerNorm(_WIDTH), nn.ReLU(), nn.Linear(_WIDTH, outputs))


class PlainNetwork(nn.Module):
    def __init__(self, inputs: int, actions: int, is_continuous: bool) -> None:
        super().__init__()
        self._actions, self.norm = actions, nn.LayerNorm(_WIDTH, elementwise_affine=False)
        self.encoder, self.dynamics = _mlp(inputs, _WIDTH), _mlp(_WIDTH + actions, _WIDTH)
        self.policy, self.value = _mlp(_WIDTH, actions * (1 + is_continuous)), _mlp(_WIDTH, _BINS)
        self.reward = _mlp(_WIDTH + actions, _BINS)

    def initial_inference(self, observation: Tensor) -> NetworkOutput:
        latent = self.norm(self.encoder(observation))
        return NetworkOutput(latent, self.policy(latent), self.value(latent))

    def recurrent_inference(self, latent: Tensor, memory: tuple[Tensor, ...], action: Tensor) -> NetworkOutput:
        action = action if action.is_floating_point() else functional.one_hot(action, self._actions)
        both = torch.cat([latent, action], 1)
        latent = self.norm(latent + self.dynamics(both))
        return NetworkOutput(latent, self.policy(latent), self.value(latent), self.reward(both))


SIZES = {"frozenlake": (16, 4, False), "walker": (24, 6, True)}
TASKS = {
    "frozenlake": Task("FrozenLake-v1", "FrozenLake-v1", 20_000, 500),
    "walker": STUDIES["default"].tasks["walker"],
}
MODELS = "The built-in model", "A plain network"


def score(name: str, is_own: bool, seed: int) -> float:
    torch.manual_seed(seed)
    task, model = TASKS[name], PlainNetwork(*SIZES[name]) if is_own else None
    with tempfile.TemporaryDirectory() as folder:
        agent = EfficientZeroAgent(str(task.env), seed, folder, model, QUIET)
        agent.train(task.steps)
        return agent.batch_evaluate(seeds=range(task.episodes)).eval_value


def tables() -> list[str]:
    rows = [["", *(f"{task.title}, {task.steps:,} steps" for task in TASKS.values())], ["---"] * 3]
    for model in MODELS:
        found = (saved().get(f"own-{name}", {}).get(model, {}) for name in TASKS)
        rows.append([model, *(cell([score for _, score in sorted(scores.items())]) for scores in found)])
    return ["\n".join(f"| {' | '.join(row)} |" for row in rows)]


if __name__ == "__main__":
    for name, seed, model in itertools.product(TASKS, SEEDS, MODELS):
        if str(seed) not in saved().get(f"own-{name}", {}).get(model, {}):
            record(f"own-{name}", {model: score(name, model == MODELS[1], seed)}, seed)
    print(*tables())
