"""A user's programs are held to torch. That finds wrong kernels, raises no false alarm, and changes no result."""

import numpy as np
import pytest
import torch
from agreement import PIXELS
from helpers import quick_agent, random_buffer, random_network, same, settings_with
from torch import nn

from lzero_ext.algorithm.learner import Learner
from lzero_ext.fast import checking, lowering
from lzero_ext.fast.checking import CheckedProgram
from lzero_ext.fast.compiler import mark_as_users
from lzero_ext.fast.program import Program
from lzero_ext.model import StateModel
from lzero_ext.model.network import Network
from lzero_ext.search import LatentWorld, Searcher

SMALL = {"batch_size": 8, "num_unroll_steps": 2}
WARNING = "A compiled part of the model gave other results than torch, so it now runs in torch."


def learner_for(settings, change=lambda model: None, extra_loss=None):
    model = random_network(settings).model
    change(model)
    mark_as_users(model)
    return Learner(Network(model, settings.policy, torch.device("cpu")), settings.policy, extra_loss)


def spoil(monkeypatch, name):
    """Make a rule's result too large by a fifth."""
    rule = lowering.RULES[name]

    def wrong(graph, out, *arguments):
        rule(graph, out, *arguments)
        graph.map("mul", out, 1.2, out=out)

    monkeypatch.setitem(lowering.RULES, name, wrong)


def with_silu(model):
    model.value_head = nn.Sequential(nn.Linear(64, 16), nn.SiLU(), nn.Linear(16, model.settings.value_support_size))


@pytest.mark.parametrize("rule", ["silu", "silu_backward"])
def test_a_wrong_kernel_never_reaches_the_weights(rule, monkeypatch, caplog):
    spoil(monkeypatch, rule)
    configs = [settings_with(q_heads=True, fused_update=x, optim_type="SGD", **SMALL) for x in (True, False)]
    fused, plain = (learner_for(config, with_silu) for config in configs)
    batch = random_buffer(configs[0]).sample(8)
    for _ in range(2):
        assert fused.update(batch, 0.1).by_name == pytest.approx(plain.update(batch, 0.1).by_name, rel=1e-4, abs=1e-6)
    torch.testing.assert_close(*(x.network.model.state_dict() for x in (fused, plain)), rtol=0, atol=1e-4)
    assert (caplog.messages.count(WARNING), fused.is_fused) == (1, False)


def test_a_wrong_kernel_never_reaches_a_search_or_a_value(monkeypatch, caplog):
    spoil(monkeypatch, "silu")
    configs = [settings_with(fused_search=is_fused) for is_fused in (True, False)]
    networks = [learner_for(config, with_silu).network for config in configs]
    observations, legal = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32), np.ones((3, 2), bool)
    ours, theirs = (Searcher(LatentWorld(x), configs[0].policy).search(observations, legal) for x in networks)
    assert same(ours, theirs)
    assert networks[0].values(observations).equal(networks[1].values(observations))
    assert caplog.messages.count(WARNING) == 3  # the roots, the step and the values


class Noisy(nn.Module):
    """It keeps statistics in place, and draws from torch's generator."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 64)
        self.register_buffer("mean", torch.zeros(64))

    def forward(self, x):
        x = self.linear(x)
        if self.training:
            self.mean.lerp_(x.detach().mean(0), 0.1)
            x = x + 0.1 * torch.randn_like(x)
        return x - self.mean


@pytest.mark.parametrize(
    "policy",
    [
        {"q_heads": True, "model": {"continuous_action_space": True}, **SMALL},
        PIXELS | {"use_augmentation": True, "num_unroll_steps": 1},
    ],
    ids=["continuous", "pixels"],
)
def test_checks_change_no_result_and_call_an_extra_loss_no_more_often(policy, monkeypatch, caplog):
    config = settings_with(**policy)
    buffer = random_buffer(config)

    def change(model):
        model.encoder = model.encoder if config.policy.model.images else Noisy()

    def learnt():
        calls = []

        def extra_loss(unroll):
            calls.append(torch.rand(()))
            return calls[-1] * (unroll.latents.square().mean() + learner.network.model.dynamics[0].outer.bias.sum())

        learner, rng = learner_for(config, change, extra_loss), np.random.default_rng(0)
        losses = [learner.update(buffer.sample(8, rng), 0.01).metrics for _ in range(3)]
        assert learner.is_fused
        return learner.network.model.state_dict(), losses, calls, torch.get_rng_state()

    monkeypatch.setattr(checking, "_WORK_PER_CHECK", 0)
    always = learnt()
    monkeypatch.setattr("lzero_ext.fast.compiler.CheckedProgram", lambda *arguments: Program(*arguments[:-1]))
    assert same(always, learnt())
    assert not any(word in caplog.text for word in ("torch", "traced"))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: torch.autograd.grad(y.relu().sum(), y)[0],
        lambda y: (y[:, :8] >= y[:, 8:]).float(),
        lambda y: y.sign(),
        lambda y: 1 / y,
    ],
    ids=["kinks", "ties", "signs", "cancelling"],
)
def test_what_rounding_decides_raises_no_alarm(function):
    def of_zeros(x, weight):
        """Each product is 0, but for rounding."""
        return [function((torch.cat([x, x], 1) @ torch.cat([weight, -weight])).requires_grad_())]

    torch.manual_seed(0)
    inputs, failures = [torch.randn(8, 150), torch.randn(150, 16)], []
    program = CheckedProgram(of_zeros, [x.clone() for x in inputs], False, 1, failures.append)
    assert not np.allclose(program(*(x.numpy() for x in inputs))[0], of_zeros(*inputs)[0].detach(), rtol=0.1)
    assert not failures


def test_checks_are_repeated_within_their_share_of_the_time():
    checks, x = [], np.ones((64, 256), np.float32)

    def function(x):
        checks.append(x)
        return [(x @ x.t() @ x).tanh()]

    program = CheckedProgram(function, [torch.zeros(x.shape)], False, 1, pytest.fail)
    program(x)
    assert program.time_to_check >= 100 * program.time_in_checks > 0
    program(x)
    assert len(checks) == 2  # the trace, and the first run
    program.time_to_check = 1e-9
    program(x), program(x)
    assert len(checks) == 3


def test_only_a_users_model_is_checked():
    own = quick_agent(model=StateModel(4, 2, encoder=nn.Linear(4, 64)))
    assert type(LatentWorld(own.policy.learner.target).step_program(1)) is CheckedProgram
    assert type(LatentWorld(quick_agent().policy.network).step_program(1)) is Program
