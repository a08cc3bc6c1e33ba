"""A user's whole network learns with Q heads."""

import copy
import threading

import gymnasium
import numpy as np
import pytest
import torch
from helpers import quick_agent, settings_with
from torch import nn
from toys import Aim, OwnModel

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError
from lzero_ext.model import NetworkOutput, StateModel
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


def test_a_frozen_part_keeps_its_statistics_and_any_other_does_not():
    frozen, free = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).requires_grad_(False), nn.BatchNorm1d(8)
    quick_agent(model=StateModel(4, 2, encoder=nn.Sequential(frozen, free, nn.Linear(8, 64)))).train(48)
    assert (bool(frozen[1].running_mean.any()), bool(free.running_mean.any())) == (False, True)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_network_that_deepcopy_refuses_gets_a_target_network():
    model = OwnModel(4, 2)
    model.lock, model.dynamics = threading.Lock(), nn.utils.weight_norm(model.dynamics)
    agent = quick_agent(model=model)
    assert agent.train(48).updates
    assert not agent.policy.learner.target.model.network.dynamics.weight_v.equal(model.dynamics.weight_v)


def test_a_state_that_is_no_tensor_is_refused_by_name():
    class Noted(OwnModel):
        def get_extra_state(self):
            return {"note": 1}

    with pytest.raises(ConfigError, match="_extra_state, but only tensors"):
        quick_agent(model=Noted(4, 2))


def test_weights_stay_contiguous_where_nothing_is_fused():
    quick_agent(values={"policy.fused_search": False, "policy.fused_update": False}, model=(model := StateModel(4, 2)))
    assert len(nn.utils.parameters_to_vector(model.parameters())) == sum(x.numel() for x in model.parameters())
