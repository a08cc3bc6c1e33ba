import copy
import math

import numpy as np
import pytest
import torch
from helpers import ODD_SIZES, random_buffer, random_network, settings_with

from lzero_ext.algorithm import autograd_update
from lzero_ext.algorithm.learner import Learner
from lzero_ext.algorithm.loss import compute_loss
from lzero_ext.algorithm.update_result import METRICS
from lzero_ext.integrations.architectures import build_model
from lzero_ext.model import StateModel
from lzero_ext.model.layers import LSTMCell
from lzero_ext.model.network import Network

IMAGES = {"images": [{"shape": [1, 12, 5, 1], "as_bytes": True, "peak": 255}], "frame_stack_num": 2, "num_channels": 4}
PIXELS = {"size": 60, "model": IMAGES, "batch_size": 8, "motion_loss_weight": 3}
CASES = {
    "defaults": {},
    "resets": {"lstm_horizon_len": 2, "use_priority": True},
    "muzero": {"use_value_prefix": False, "model": {"self_supervised_learning_loss": False}},
    "odd sizes": {"size": 17, "actions": 19, "batch_size": 7, "model": ODD_SIZES | {"projection_dim": 11}},
    "wide": {"model": {"latent_state_dim": 256, "lstm_hidden_size": 128, "normalize_observations": False}},
    "the paper's supports": {"model": {"unbiased_support": False, "support_scale": 3}},
    "one step": {"num_unroll_steps": 1, "model": {"support_scale": 1.0}},
    "weights": {"policy_loss_weight": 0.3, "value_loss_weight": 0.25, "reward_loss_weight": 3, "ssl_loss_weight": 7},
    "smoothed targets": {"target_smoothing": 3, "model": {"support_scale": 3, "reward_support_size": 9}},
    "entropy bonus": {"actions": 5, "policy_entropy_weight": 0.3},
    "consistency of changes": {"consistency_target": "change"},
    "continuous": {"actions": 3, "policy_entropy_weight": 0.05, "model": {"continuous_action_space": True}},
    "reward from action": {"use_value_prefix": False, "model": {"reward_from_action": True}},
    "factored": {"actions": 24, "policy_entropy_weight": 0.1, "model": {"action_counts": [3, 19, 2]}},
    "pixels": PIXELS,
    "pixels and changes": PIXELS | {"consistency_target": "change"},
}


def both_learners(**policy):
    settings, plain_settings = settings_with(**policy), settings_with(fused_update=False, fused_search=False, **policy)
    fused, plain = (
        Learner(random_network(settings), settings.policy),
        Learner(random_network(plain_settings), plain_settings.policy),
    )
    assert fused.is_fused
    assert not plain.is_fused
    buffer, rng = random_buffer(settings), np.random.default_rng(0)
    return fused, plain, [buffer.sample(settings.policy.batch_size, rng, beta=0.7) for _ in range(8)]


class KinkWatch(torch.overrides.TorchFunctionMode):
    """Where a ReLU's input is within rounding of 0, two right implementations can give different gradients."""

    touched = False

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.relu and arguments[0].requires_grad:
            self.touched |= bool(arguments[0].abs().min() < 3e-6)
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("case", CASES)
def test_fused_losses_and_gradients_agree_with_autograd(case):
    fused, plain, batches = both_learners(**{"grad_clip_value": 1e9, "batch_size": 30} | CASES[case])
    compared = 0
    for batch in batches:
        with KinkWatch() as kinks:
            theirs = plain.update(batch, 0.0)
        ours = fused.update(batch, 0.0)
        if kinks.touched:
            continue
        compared += 1
        assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4, abs=1e-5)
        assert ours.priorities == pytest.approx(theirs.priorities, rel=1e-3, abs=1e-3)
        gradients = fused.network.packed.views(fused.optimiser.gradients)
        for name, weight in plain.network.model.named_parameters():
            expected = torch.zeros_like(weight) if weight.grad is None else weight.grad
            assert (gradients[name] - expected).abs().max() < 1e-5 + 2e-4 * expected.abs().max(), name
        # The padding between the tensors must stay zero.
        assert sum(int(view.count_nonzero()) for view in gradients.values()) == np.count_nonzero(
            fused.optimiser.gradients
        )
    assert compared >= 2  # a later batch would show anything left over from an earlier one


def assert_same_weights(first, second):
    for (name, ours), theirs in zip(
        first.network.model.named_parameters(), second.network.model.parameters(), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-5, msg=name)


@pytest.mark.parametrize("optimiser", ["SGD", "Adam", "AdamW"])
def test_fused_optimisers_agree_with_torchs_and_share_their_state(optimiser):
    # Adam magnifies rounding noise where the true gradient is zero, as it is for a bias before a BatchNorm.
    policy = {"weight_decay": 0.5, "grad_clip_value": 1.0, "momentum": 0.8, "optim_type": optimiser}
    fused, plain, batches = both_learners(model={"self_supervised_learning_loss": False}, **policy)
    for number, batch in enumerate(batches[:4]):
        fused.update(batch, 0.003)
        plain.update(batch, 0.003)
        assert_same_weights(fused, plain)
        if number == 1:
            states = copy.deepcopy((fused.optimiser.state(), plain.optimiser.state()))
            plain.optimiser.load_state(states[0])
            fused.optimiser.load_state(states[1])


def test_the_loss_of_zero_heads_on_worked_numbers():
    settings = settings_with(actions=4, model={"self_supervised_learning_loss": False}, value_loss_weight=0.25)
    learner = Learner(
        Network(StateModel(3, 4, settings.policy.model), settings.policy, torch.device("cpu")), settings.policy
    )
    batch = random_buffer(settings).sample(64, np.random.default_rng(0))
    policy = math.log(4) * batch.policies.sum() / 64 / 5
    value, prefix = (math.log(51) * batch.value_mask[start:].sum() / 64 / 5 for start in (0, 1))
    expected = [policy + 0.25 * value + prefix, policy, value, prefix, 0]
    assert learner.update(batch, 1e-3).metrics[:5] == pytest.approx(expected, rel=1e-5)


def test_the_gradient_is_halved_at_each_dynamics_step():
    settings = settings_with(num_unroll_steps=2, fused_update=False, ssl_loss_weight=0, reward_loss_weight=0)
    learner = Learner(random_network(settings), settings.policy)
    batch, model = random_buffer(settings).sample(8, np.random.default_rng(0)), learner.network.model
    targets = learner.optimiser.targets(batch, learner.network.values(batch.bootstrap_observations))
    only_last = torch.zeros(3, 8, 2).index_fill(0, torch.tensor(2), 0.5)
    loss = compute_loss(
        model,
        learner.network.supports,
        targets._replace(policies=only_last, value_mask=torch.zeros(3, 8)),
        settings.policy,
    )
    output = model.initial_inference(targets.observations[0])
    for action in targets.actions:
        output = model.recurrent_inference(output.latent_state, output.reward_hidden_state, action)
    unscaled = -(0.5 * output.policy_logits.log_softmax(-1)).sum(-1).mean() / 2
    ours, theirs = (torch.autograd.grad(total, model.encoder.norm.weight)[0] for total in (loss.total, unscaled))
    torch.testing.assert_close(ours, theirs / 4)


def test_the_lstm_is_torchs():
    ours, theirs = LSTMCell(5, 3), torch.nn.LSTMCell(5, 3, bias=False)
    theirs.weight_ih.data, theirs.weight_hh.data = (
        weight[:, [0, 1, 3, 2]].flatten(1).T for weight in (ours.input_weight, ours.hidden_weight)
    )
    x, hidden, cell = torch.randn(4, 5), torch.randn(4, 3), torch.randn(4, 3)
    torch.testing.assert_close(ours(x, hidden, cell), theirs(x, (hidden, cell)))


def test_the_target_network_lags_and_is_what_bootstraps():
    settings = settings_with(use_target_network=True, target_update_freq=3)
    learner, batch = (
        Learner(random_network(settings), settings.policy),
        random_buffer(settings).sample(64, np.random.default_rng(0)),
    )
    online, delayed = [], []
    for _ in range(7):
        online.append(learner.network.values(batch.observations[0]))
        learner.update(batch, 0.01)
        delayed.append(learner.target.values(batch.observations[0]))
    assert [next(i for i, then in enumerate(online) if then.equal(now)) for now in delayed] == [0, 0, 0, 3, 3, 3, 6]
    before = learner.update(batch, 0.0).priorities
    learner.target.model.value_head.layers[-1].bias.data[-1] += 50
    assert learner.update(batch, 0.0).priorities.mean() > 10 * before.mean()


def test_a_frozen_part_stays_frozen():
    settings = settings_with()
    network = random_network(settings)
    before = copy.deepcopy(network.model.state_dict())
    network.model.encoder.requires_grad_(False)
    Learner(network, settings.policy).update(random_buffer(settings).sample(64, np.random.default_rng(0)), 0.01)
    changed = {name.split(".")[0] for name, now in network.model.state_dict().items() if not now.equal(before[name])}
    assert "encoder" not in changed
    assert "dynamics" in changed


@pytest.mark.parametrize(
    "case", [{}, CASES["continuous"], CASES["factored"], PIXELS, PIXELS | {"model": IMAGES | {"spatial_latent": True}}]
)
def test_the_autograd_update_never_reads_from_its_device(case):
    """Tensors on the meta device hold no data, so any host synchronisation raises."""
    settings = settings_with(use_target_network=True, use_augmentation=True, target_smoothing=1, **case)
    learner = Learner(Network(build_model(settings.policy), settings.policy, torch.device("meta")), settings.policy)
    assert isinstance(learner.optimiser, autograd_update.AutogradUpdate)
    result = learner.update(random_buffer(settings).sample(64, np.random.default_rng(0)), 1e-3)
    with pytest.raises((TypeError, NotImplementedError), match="meta"):
        result.metrics[len(METRICS) - 1]
