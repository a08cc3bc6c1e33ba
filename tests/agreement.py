"""Holds a compiled update to the one that autograd makes from the same code."""

import numpy as np
import pytest
import torch
from helpers import random_buffer, random_network, settings_with

from lzero_ext.algorithm.learner import Learner
from lzero_ext.model.network import Network

IMAGES = {"images": [{"shape": [1, 12, 5, 1], "as_bytes": True, "peak": 255}], "frame_stack_num": 2, "num_channels": 4}
PIXELS = {"size": 60, "model": IMAGES, "batch_size": 8, "motion_loss_weight": 3}


def pictures(*shape):
    images = [{"shape": shape, "as_bytes": True, "peak": 255}]
    return PIXELS | {"size": int(np.prod(shape)), "model": IMAGES | {"images": images}}


def both_learners(change=lambda model: None, extra_loss=None, **policy):
    """A fused one and a plain one, each on a model that `change` has altered or replaced; and some batches."""
    learners = []
    for is_fused in (True, False):
        settings = settings_with(fused_update=is_fused, fused_search=is_fused, **policy)
        model = random_network(settings).model
        network = Network(change(model) or model, settings.policy, torch.device("cpu"))
        learners.append(Learner(network, settings.policy, extra_loss))
        assert learners[-1].is_fused == is_fused, network.why_not_compiled()
    buffer, rng = random_buffer(settings), np.random.default_rng(0)
    return *learners, [buffer.sample(settings.policy.batch_size, rng, beta=0.7) for _ in range(8)]


class KinkWatch(torch.overrides.TorchFunctionMode):
    """Where a ReLU's input is within rounding of 0, two right implementations can give different gradients."""

    touched = False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function in (torch.Tensor.relu, torch.nn.functional.relu) and arguments[0].requires_grad:
            sizes = arguments[0].abs()
            self.touched |= bool(((sizes < 3e-6) & (sizes > 0)).any())  # padding is exactly 0 in both
        return function(*arguments, **(keywords or {}))


def assert_same_updates(fused, plain, batches):
    """The learners must not clip. Returns the last metrics."""
    compared = 0
    for batch in batches:
        torch.manual_seed(compared)
        with KinkWatch() as kinks:
            theirs = plain.update(batch, 0.0)
        torch.manual_seed(compared)
        ours = fused.update(batch, 0.0)
        if kinks.touched:
            continue
        compared += 1
        assert ours.by_name == pytest.approx(theirs.by_name, rel=1e-4, abs=1e-5)
        assert ours.priorities == pytest.approx(theirs.priorities, rel=1e-3, abs=1e-3)
        gradients = {name: weight.grad for name, weight in fused.network.model.named_parameters()}
        for name, weight in plain.network.model.named_parameters():
            expected = torch.zeros_like(weight) if weight.grad is None else weight.grad
            assert (gradients[name] - expected).abs().max() < 1e-5 + 2e-4 * expected.abs().max(), name
        # The padding between the tensors must stay zero.
        flat = torch.empty(0).set_(gradients[name].untyped_storage())[: len(fused.network.compiler.weights.flat)]
        assert sum(gradient.count_nonzero() for gradient in gradients.values()) == flat.count_nonzero()
    assert compared >= 2  # a later batch would show anything left over from an earlier one
    return ours.by_name
