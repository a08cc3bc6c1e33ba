"""A user's whole network learns with Q heads."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from helpers import quick_agent, settings_with
from torch import nn
from toys import Aim, OwnModel

from lzero_ext import EfficientZeroAgent
from lzero_ext.model import NetworkOutput
from lzero_ext.model.own_network import WithQHeads


class Small(nn.Module):
    """It has no `project`, and its latent is not normalised."""

    def __init__(self):
        super().__init__()
        self.encoder, self.dynamics = nn.Linear(2, 16), nn.Linear(17, 16)
        self.policy, self.value, self.reward = nn.Linear(16, 2), nn.Linear(16, 51), nn.Linear(16, 51)

    def initial_inference(self, observation):
        return self._output(self.encoder(observation))

    def recurrent_inference(self, latent, memory, action):
        return self._output(self.dynamics(torch.cat([latent, action], 1)).tanh())

    def _output(self, latent):
        return NetworkOutput(latent, self.policy(latent), self.value(latent), self.reward(latent))


def test_its_own_policy_head_climbs_q():
    torch.manual_seed(0)
    model, values = Small(), {"policy.learning_rate": 0.01, "policy.model.q_head_hidden_channels": [16]}
    names = set(model.state_dict())
    agent = quick_agent(lambda: Aim(gymnasium.spaces.Box(-1, 1, (1,)), [[-0.6], [0.6]]), values, model=model)
    agent.train(300)
    modes = agent.policy.network.actions.mode(model.initial_inference(torch.eye(2)).policy_logits)
    assert modes.flatten().tolist() == pytest.approx([-0.6, 0.6], abs=0.3)
    assert set(model.state_dict()) == names


def test_the_climb_leaves_its_encoder_alone():
    model = WithQHeads(Small(), settings_with(2, 1, {"continuous_action_space": True}, q_heads=True).policy)
    model.policy_at(torch.ones(3, 2), torch.ones(3, 16)).sum().backward()
    assert {name for name, x in model.network.named_parameters() if x.grad is not None} == {
        "policy.weight",
        "policy.bias",
    }
    assert all(weight.requires_grad for weight in model.parameters())


def test_an_extra_loss_gets_latents_of_its_own_shape_and_its_weights_load():
    model, shapes, seen = OwnModel(4, 2), set(), np.zeros(4, np.float32)
    agent = quick_agent(model=model, extra_loss=lambda unroll: shapes.add(unroll.latents.shape[2:]) or 0)
    agent.train(48)
    assert shapes == {(4, 8)}
    loaded = EfficientZeroAgent.from_pretrained(agent.exp_name, model=OwnModel(4, 2))
    assert loaded.plan(seen).q_values.tolist() == agent.plan(seen).q_values.tolist()
    bare = quick_agent(model=OwnModel(4, 2), policy_state_dict=copy.deepcopy(model.state_dict()))
    assert (bare.cfg.policy.model.num_q_heads, agent.cfg.policy.model.num_q_heads) == (0, 2)
