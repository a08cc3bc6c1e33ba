"""Changes to the algorithm, each written once in plain torch. Each must compile, and agree with autograd."""

import copy

import pytest
import torch
from agreement import assert_same_updates, both_learners
from torch import nn

from lzero_ext.algorithm import loss
from lzero_ext.algorithm.loss import Term, loss_terms
from lzero_ext.model.layers import MLP

CONTINUOUS = {"actions": 3, "model": {"continuous_action_space": True}, "grad_clip_value": 1e9, "batch_size": 16}


def add_critics(model):
    model.critics = nn.ModuleList(MLP(64 + 3, [32], 1) for _ in range(3))
    model.slow = copy.deepcopy(model).requires_grad_(False)


def q_values(model, latents, actions):
    return torch.stack([head(torch.cat([latents, actions], -1))[..., 0] for head in model.critics])  # [heads, K, B]


def sample_actions(policy_outputs):
    mean, log_std = policy_outputs.chunk(2, -1)
    return (mean + log_std.exp() * torch.randn_like(mean)).tanh()


def q_ensemble(model, unroll):
    errors = q_values(model, unroll.latents[:-1], unroll.batch.actions) - unroll.batch.values[:-1]
    return (errors**2 * unroll.batch.consistency_mask).mean()


def slow_copy(model, unroll):
    with torch.no_grad():
        for name, weight in model.slow.named_parameters():
            weight.lerp_(model.get_parameter(name), 0.01)
        true = model.slow.encode(unroll.batch.observations[1])
    return ((unroll.latents[1] - true) ** 2).mean()


def policy_through_q(model, unroll):
    latents = unroll.latents.detach()
    model.critics.requires_grad_(False)
    q = q_values(model, latents, sample_actions(model.policy_head(latents)))
    model.critics.requires_grad_(True)
    return -q.amin(0).mean()


def policy_through_dynamics(model, unroll):
    latents = unroll.latents[0].detach()
    actions, memory = sample_actions(model.policy_head(latents)), (torch.zeros(1, len(latents), 32),) * 2
    held = [weight.requires_grad_(False) for weight in model.parameters() if weight.requires_grad]
    step = model.recurrent_inference(latents, memory, actions)
    for weight in held:
        weight.requires_grad_(True)
    return -(unroll.supports.reward.decode(step.value_prefix) + 0.99 * unroll.supports.value.decode(step.value)).mean()


def one_more_term(model, unroll):
    return (unroll.latents[1:] - unroll.latents[:-1]).abs().mean()


def learners_with(idea, monkeypatch, alone):
    def with_idea(*arguments):
        return [*([] if alone else loss_terms(*arguments)), Term("idea", 0.5, idea)]

    monkeypatch.setattr(loss, "loss_terms", with_idea)
    return both_learners(add_critics, **CONTINUOUS)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("idea", "trained"),
    [
        (q_ensemble, {"critics", "encoder", "dynamics", "action_embedding"}),
        (slow_copy, {"encoder", "dynamics", "action_embedding"}),
        (policy_through_q, {"policy_head"}),
        (policy_through_dynamics, {"policy_head"}),
        (one_more_term, {"encoder", "dynamics", "action_embedding"}),
    ],
)
def test_an_idea_runs_compiled_and_trains_what_it_should(idea, trained, monkeypatch):
    assert assert_same_updates(*learners_with(idea, monkeypatch, alone=False))["idea"]
    fused, _, batches = learners_with(idea, monkeypatch, alone=True)
    fused.update(batches[0], 0.0)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: pytest.fail("torch ran a layer")):
        fused.update(batches[1], 0.0)
    assert {name.split(".")[0] for name, x in fused.network.model.named_parameters() if x.grad.any()} == trained


def test_the_slow_copy_follows_by_one_step_in_each_update(monkeypatch):
    fused, _, batches = learners_with(slow_copy, monkeypatch, alone=False)
    online, slow = (model.encoder.norm.bias for model in (fused.network.model, fused.network.model.slow))
    expected = slow.clone()
    for batch in batches:
        expected.lerp_(online.detach(), 0.01)
        fused.update(batch, 0.01)
    torch.testing.assert_close(slow, expected)
    assert not torch.allclose(slow, online)
