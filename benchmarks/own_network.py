"""A whole network as a user might write it, in plain torch, and its scores. It takes half an hour on one core."""

import tempfile

import torch
from ablation import QUIET, SEEDS, STUDIES
from scores import number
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


if __name__ == "__main__":
    for name, sizes in (("frozenlake", (16, 4, False)), ("walker", (24, 6, True))):
        task = STUDIES["default"].tasks[name]
        for seed in SEEDS:
            torch.manual_seed(seed)
            with tempfile.TemporaryDirectory() as folder:
                agent = EfficientZeroAgent(str(task.env), seed, folder, PlainNetwork(*sizes), QUIET)
                agent.train(task.steps)
                print(task.title, seed, number(agent.batch_evaluate(seeds=range(task.episodes)).eval_value), flush=True)
