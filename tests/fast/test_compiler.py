"""Users' layers: those that compile agree with torch, and the others are named."""

import copy
import random
import threading

import numpy as np
import pytest
import torch
from agreement import assert_same_updates, both_learners
from helpers import quick_agent, random_buffer, random_network, settings_with
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lzero_ext.algorithm.learner import Learner
from lzero_ext.fast.program import Program
from lzero_ext.model import StateModel
from lzero_ext.search import LatentWorld, Searcher


class Sum(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


class Concatenation(nn.Module):
    def __init__(self, *branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], -1)


WIDTHS = st.sampled_from([1, 2, 5, 16, 19, 48, 70, 128, 131])
LEAVES = st.one_of(
    st.tuples(st.just("linear"), WIDTHS, st.booleans()),
    st.tuples(st.just("norm"), st.booleans()),
    st.tuples(st.sampled_from([nn.ReLU, nn.SiLU]), st.booleans()),
    st.tuples(st.just(nn.GELU), st.sampled_from(["none", "tanh"])),
    st.tuples(st.just(nn.Tanh)),
)
PLANS = st.lists(
    st.recursive(
        LEAVES,
        lambda layer: st.tuples(
            st.sampled_from(["sum", "cat"]), st.lists(layer, max_size=3), st.lists(layer, max_size=2)
        ),
        max_leaves=5,
    ),
    min_size=1,
    max_size=5,
)


def build(plan, width, outputs=None):
    """The module and its width."""
    layers = nn.Sequential()
    for kind, *details in plan:
        if kind == "linear":
            layers.append(nn.Linear(width, width := details[0], bias=details[1]))
        elif kind == "norm":  # of fewer numbers, it would only magnify rounding
            layers.extend(
                [nn.Linear(width, width := max(width, 5)), nn.LayerNorm(width, elementwise_affine=details[0])]
            )
        elif kind == "sum":
            layers.append(Sum(build(details[0], width, width)[0]))
        elif kind == "cat":
            branches, widths = zip(*(build(branch, width) for branch in details), strict=True)
            layers.append(Concatenation(*branches))
            width = sum(widths)
        else:  # in place, it needs an input that nothing else reads
            layers.extend([nn.Linear(width, width), kind(*details)])
    return (layers.append(nn.Linear(width, outputs)), outputs) if outputs else (layers, width)


@given(PLANS, WIDTHS, st.integers(1, 40))
@settings(max_examples=150)
def test_a_random_module_and_its_gradients_agree_with_autograd(plan, width, rows):
    torch.manual_seed(0)
    module, outputs = build(plan, width, 7)
    exact = copy.deepcopy(module).double()

    def both_ways(module, x, slopes):
        y = module(x := x.detach().requires_grad_())
        return [y, *torch.autograd.grad((y * slopes).sum(), [x, *module.parameters()])]

    program = Program(
        lambda *inputs: both_ways(module, *inputs), [torch.zeros(rows, width), torch.zeros(rows, outputs)]
    )
    for _ in range(2):
        inputs = torch.randn(rows, width), torch.randn(rows, outputs)
        expected = both_ways(exact, *(x.double() for x in inputs))
        for ours, theirs in zip(program(*(x.numpy() for x in inputs)), expected, strict=True):
            assert (torch.tensor(ours) - theirs).abs().max() < 1e-5 + 2e-4 * theirs.abs().max()


@pytest.mark.slow
@given(PLANS, PLANS, st.sampled_from(["value_head", "policy_head", "reward_head"]))
@settings(max_examples=12)
def test_a_model_with_a_random_encoder_and_head_is_fused_and_agrees_with_torch(encoder, head, name):
    def change(model):
        model.encoder = build(encoder, 3, 64)[0]
        layers = getattr(model, name).layers
        setattr(model, name, build(head, layers[0].in_features, layers[-1].out_features)[0])

    fused, plain, batches = both_learners(change, grad_clip_value=1e9, batch_size=9, num_unroll_steps=2)
    assert_same_updates(fused, plain, batches)
    searchers = [Searcher(LatentWorld(learner.network), settings_with().policy) for learner in (fused, plain)]
    assert [searcher.is_fused for searcher in searchers] == [True, False]
    ours, theirs = (searcher.search(batches[0].observations[0], np.ones((9, 2), bool)) for searcher in searchers)
    assert ours.network_value == pytest.approx(theirs.network_value, rel=1e-3, abs=1e-3)
    assert np.median(np.abs(ours.value - theirs.value)) < 1e-3  # a near tie can send one search another way


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.gain = function, nn.Linear(64, 64), 1.0

    def forward(self, x):
        return self.function(self, self.linear(x)) * self.gain


def count_calls(layer, x):
    layer.gain *= 1.0001
    return x


def agent_with(layer):
    return quick_agent(model=StateModel(4, 2, encoder=nn.Sequential(nn.Linear(4, 64), layer)))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("layer", "search", "reason"),
    [
        (nn.Mish(), "fused search", "encoder.1 (Mish) uses mish"),
        (nn.Dropout(), "fused search", "encoder.1 (Dropout) uses bernoulli_"),
        (nn.BatchNorm1d(64), "fused search", "encoder.1 (BatchNorm1d) "),
        (
            Applies(lambda _, x: x if x.sum() > 0 else -x),
            "fused search",
            "encoder.1 (Applies) reads a tensor in Python",
        ),
        (Applies(lambda _, x: x * x.tolist()[0][0]), "fused search", "encoder.1 (Applies) reads a tensor in Python"),
        (
            Applies(lambda _, x: x + torch.tensor(np.ones(64, "f"))),
            "fused search",
            "encoder.1 (Applies) makes a tensor",
        ),
        (Applies(lambda _, x: x.double().float()), "fused search", "encoder.1 (Applies) computes in torch.float64"),
        (Applies(lambda _, x: x + random.random()), "fused search", "its code draws random numbers outside torch"),
        (Applies(count_calls), "search through torch", "encoder.1 (Applies) has attributes that change"),
    ],
)
def test_another_layer_trains_in_torch_and_the_first_line_names_it(layer, search, reason, caplog):
    agent = agent_with(layer)
    before = agent.policy.network.model.encoder[0].weight.clone()
    assert agent.train(60).updates
    assert f"{search} and autograd updates (the model is not compiled because {reason}" in caplog.messages[0]
    assert not agent.policy.network.model.encoder[0].weight.equal(before)


def test_a_layer_with_noise_gets_fresh_noise_everywhere():
    agent = agent_with(Applies(lambda _, x: x + torch.randn_like(x)))
    assert "fused updates (the model is not compiled because encoder.1 (Applies) draws" in agent.policy.describe()
    first, second = (LatentWorld(agent.policy.network).roots(np.zeros((1, 4), np.float32)) for _ in range(2))
    assert np.abs(first - second).max() > 0.1


def test_another_threads_random_numbers_do_not_send_the_built_in_model_to_torch():
    done = threading.Event()

    def draw():
        while not done.wait(1e-3):
            random.random()

    agent, other = quick_agent(), threading.Thread(target=draw)
    other.start()
    try:
        assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    finally:
        done.set()
        other.join()


def test_tracing_leaves_a_layers_statistics_alone():
    agent = agent_with(norm := nn.BatchNorm1d(64))
    agent.policy.describe()
    assert (norm.num_batches_tracked, norm.running_var.min(), norm.running_mean.abs().max()) == (0, 1, 0)


def test_a_layer_may_take_a_view_of_its_weight():
    agent = agent_with(Applies(lambda layer, x: x + layer.linear.weight.view(-1)[:64]))
    assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    assert agent.train(60).updates


def test_a_deep_copy_learns_by_itself_and_weights_that_were_moved_are_found():
    config = settings_with()
    original, batch = Learner(random_network(config), config.policy), random_buffer(config).sample(64)
    original.update(batch, 0.01)
    twin, before = copy.deepcopy(original), original.network.values(batch.observations[0])
    losses = [twin.update(batch, 0.01).metrics[0] for _ in range(3)]
    assert original.network.values(batch.observations[0]).equal(before)
    original.network.model.double().float()
    assert [original.update(batch, 0.01).metrics[0] for _ in range(3)] == losses
