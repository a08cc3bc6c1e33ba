import copy
import math

import numpy as np
import pytest
import torch
from agreement import IMAGES, PIXELS, assert_same_updates, both_learners, pictures
from helpers import ODD_SIZES, random_buffer, random_network, settings_with

from lzero_ext.algorithm.bootstrap import Bootstrap, ByBestChoice, bootstrap_for
from lzero_ext.algorithm.learner import Learner
from lzero_ext.algorithm.loss import loss_terms
from lzero_ext.algorithm.schedules import Schedules
from lzero_ext.algorithm.targets import make_targets
from lzero_ext.algorithm.update_result import METRICS
from lzero_ext.integrations.architectures import build_model
from lzero_ext.model import StateModel
from lzero_ext.model.layers import LSTMCell
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import unroll_model
from lzero_ext.replay import Batch

PLAIN = {"q_heads": True, "td_lambda": 1, "off_policy_correction": False, "ssl_loss_weight": 0, "plan_with": "model"}
PLAIN |= {"advantage_learning": False, "adapt_to_chance": False, "actions": 3}
SCREEN = pictures(1, 32, 36, 1)
SCREEN["model"] |= {"screen_encoder": "centred"}
CASES = {
    "plain returns": PLAIN,
    "plain returns and wider gaps": PLAIN | {"advantage_learning": True},
    "plain returns of amounts": PLAIN | {"model": {"continuous_action_space": True}},
    "defaults": {"q_heads": True, "actions": 3},
    "Q of continuous actions": {"q_heads": True, "actions": 3, "model": {"continuous_action_space": True}},
    "Q of parts": {"q_heads": True, "actions": 24, "td_steps": 2, "model": {"action_counts": [3, 19, 2]}},
    "Q from pixels": PIXELS | {"q_heads": True},
    "Q and the search's policy": {"q_heads": True, "use_reanalyze": True, "use_target_network": False},
    "Q and the paper's targets": {"q_heads": True, "off_policy_method": "age", "use_root_value": True},
    "classic": {},
    "mixed targets": {"value_target": "mixed", "mixed_value_start": 9, "mixed_value_age": 99, "backup": "improved"},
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
    "augmented pixels": PIXELS | {"use_augmentation": True},
    "patches": pictures(1, 32, 36, 1),
    "a screen": SCREEN | PLAIN | {"motion_loss_weight": 0, "use_augmentation": True, "mixed_precision": False},
    "patches and changes": pictures(1, 32, 36, 1) | {"consistency_target": "change", "td_steps": 5},
    "changes of augmented pixels": PIXELS | {"consistency_target": "change", "use_augmentation": True},
    "patches of colour, with padding": pictures(2, 33, 34, 3) | {"q_heads": True},
}


@pytest.mark.parametrize("case", CASES)
def test_fused_losses_and_gradients_agree_with_autograd(case):
    assert_same_updates(*both_learners(**{"grad_clip_value": 1e9, "batch_size": 30} | CASES[case]))


@pytest.mark.parametrize("updates", [0, 5, 10])
@pytest.mark.parametrize(("unrolled", "steps"), [(1, 10), (3, 3), (3, 5), (4, 2)])
def test_plain_returns_are_the_same_as_when_every_state_is_encoded(unrolled, steps, updates):
    settings = settings_with(**PLAIN, num_unroll_steps=unrolled, td_steps=steps, horizon_annealing=10)
    network, horizon, found = random_network(settings), Schedules(settings).horizon(updates), []
    for is_short in (True, False):
        batch = random_buffer(settings).sample(200, np.random.default_rng(0))
        horizon._replace(is_plain=horizon.is_plain and is_short).apply(batch)
        judge = (bootstrap_for if is_short else ByBestChoice)(network, network.model, settings.policy)
        batch = Batch._make(map(torch.from_numpy, judge.prepare(batch) if is_short else batch))
        with torch.no_grad():
            targets = make_targets(batch, judge(batch), settings.policy)
        found.append((targets.first_q, targets.values * targets.value_mask))
    assert horizon.steps >= unrolled
    assert settings.policy.judges_last_state_only == (steps >= unrolled)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_so_are_those_of_continuous_actions(monkeypatch):
    sizes = {"num_unroll_steps": 4, "td_steps": 4, "model": {"continuous_action_space": True}}
    short, whole = (settings_with(**PLAIN | sizes | {"ssl_loss_weight": weight}) for weight in (0, 1))
    network, found = random_network(short), []
    monkeypatch.setattr(torch, "randn", torch.zeros)  # the two ways draw different counts of actions
    for settings in (short, whole):
        judge = bootstrap_for(network, network.model, settings.policy)
        batch = judge.prepare(random_buffer(settings).sample(200, np.random.default_rng(0)))
        with torch.no_grad():
            targets = make_targets(batch := Batch._make(map(torch.from_numpy, batch)), judge(batch), settings.policy)
        assert (targets.latents is None) == (settings is short)
        found.append((targets.first_q, targets.values * targets.value_mask))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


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
    policy = math.log(4) * batch.policies[:6].sum() / 64 / 5
    later_states = np.maximum(batch.is_step[:5], batch.is_terminal[1:6]).sum()
    value, prefix = (math.log(51) * count / 64 / 5 for count in (64 + later_states, later_states))
    expected = [policy + 0.25 * value + prefix, policy, value, prefix, 0]
    assert learner.update(batch, 1e-3).metrics[:5] == pytest.approx(expected, rel=1e-5)


def test_the_gradient_is_halved_at_each_dynamics_step():
    settings = settings_with(num_unroll_steps=2, fused_update=False, ssl_loss_weight=0, reward_loss_weight=0)
    network, batch = random_network(settings), random_buffer(settings).sample(8, np.random.default_rng(0))
    model, only_last = network.model, torch.zeros(3, 8, 2).index_fill(0, torch.tensor(2), 0.5)
    batch = Batch._make(map(torch.from_numpy, batch))
    targets = make_targets(batch, Bootstrap(batch.head_values, batch.signs), settings.policy)
    unroll = unroll_model(model, targets._replace(policies=only_last), network.supports, 5)
    total = loss_terms(settings.policy)[0].compute(model, unroll)
    output = model.initial_inference(targets.observations[0])
    for action in targets.actions:
        output = model.recurrent_inference(output.latent_state, output.reward_hidden_state, action)
    unscaled = -(0.5 * output.policy_logits.log_softmax(-1)).sum(-1).mean() / 2
    ours, theirs = (torch.autograd.grad(total, model.encoder.norm.weight)[0] for total in (total, unscaled))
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


@pytest.mark.parametrize("updates_before", [0, 2])
def test_a_frozen_part_stays_frozen_and_the_update_stays_fused(updates_before):
    settings = settings_with()
    network, batch = random_network(settings), random_buffer(settings).sample(64, np.random.default_rng(0))
    learner = Learner(network, settings.policy)
    for _ in range(updates_before):
        learner.update(batch, 0.01)
    before = copy.deepcopy(network.model.state_dict())
    network.model.encoder.requires_grad_(False)
    learner.update(batch, 0.01)
    changed = {name.split(".")[0] for name, now in network.model.state_dict().items() if not now.equal(before[name])}
    assert "encoder" not in changed
    assert "dynamics" in changed
    assert learner.is_fused


def test_the_consistency_loss_is_torchs_cosine_similarity():
    settings = settings_with(num_unroll_steps=1)
    network, batch = random_network(settings), random_buffer(settings).sample(64, np.random.default_rng(0))
    model, (now, then) = network.model, torch.from_numpy(batch.observations[:2])
    first = model.initial_inference(now)
    predicted = model.recurrent_inference(first.latent_state, first.reward_hidden_state, torch.tensor(batch.actions[0]))
    cosines = torch.cosine_similarity(model.project(predicted.latent_state), model.project(model.encode(then), False))
    found = Learner(network, settings.policy).update(batch, 0.0).by_name["consistency_loss"]
    assert found == pytest.approx(-cosines.mean().item(), abs=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        *(
            CASES[name]
            for name in ("defaults", "Q of continuous actions", "classic", "continuous", "factored", "pixels")
        ),
        PIXELS | {"model": IMAGES | {"spatial_latent": True}},
    ],
)
def test_the_autograd_update_never_reads_from_its_device(case):
    """Tensors on the meta device hold no data, so any host synchronisation raises."""
    settings = settings_with(use_target_network=True, use_augmentation=True, target_smoothing=1, **case)
    learner = Learner(Network(build_model(settings.policy), settings.policy, torch.device("meta")), settings.policy)
    assert not learner.is_fused
    result = learner.update(random_buffer(settings).sample(64, np.random.default_rng(0)), 1e-3)
    with pytest.raises((TypeError, NotImplementedError), match="meta"):
        result.metrics[len(METRICS) - 1]


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_part_that_is_unfrozen_later_is_trained(is_fused):
    settings = settings_with(fused_update=is_fused)
    network, batch = random_network(settings), random_buffer(settings).sample(64, np.random.default_rng(0))
    bias = network.model.encoder.norm.bias.requires_grad_(False)
    learner, before = Learner(network, settings.policy), bias.clone()
    learner.update(batch, 0.01)
    assert bias.equal(before)
    bias.requires_grad_(True)
    learner.update(batch, 0.01)
    assert not bias.equal(before)
