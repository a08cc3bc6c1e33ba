import numpy as np
import pytest
import torch
from helpers import ODD_SIZES, random_network, settings_with
from hypothesis import given
from hypothesis import strategies as st
from reference_search import ReferenceSearch, softmax
from toys import OwnModel

from lzero_ext.model.network import Network
from lzero_ext.search import LatentWorld, Searcher

CASES = {
    "defaults": {"q_heads": True},
    "Q for more actions than are considered": {"q_heads": True, "actions": 19, "search_weight": 0.3},
    "Q heads and the mean": {"q_heads": True, "actions": 3, "backup": "mean", "use_value_prefix": True},
    "the improved policy's value": {"actions": 3, "backup": "improved", "num_simulations": 30},
    "classic": {},
    "deep trees with resets": {"num_simulations": 40, "lstm_horizon_len": 2, "prior_temperature": 0.5},
    "many actions": {"actions": 19, "num_simulations": 30, "max_num_considered_actions": 6},
    "fewer simulations than actions": {"actions": 7, "num_simulations": 3},
    "no value prefix": {"actions": 3, "use_value_prefix": False, "discount_factor": 0.8},
    "the paper's supports": {"model": {"unbiased_support": False}, "value_delta_max": 0.01},
    "odd sizes": {"actions": 5, "model": ODD_SIZES},
    "other constants": {
        **{"actions": 4, "pb_c_init": 3, "pb_c_base": 5, "root_noise_weight": 0.6, "value_delta_max": 4},
        **{"gumbel_visit_offset": 5, "gumbel_value_scale": 0.4},
    },
}


def roots(searcher, count, actions, seed=0):
    rng = np.random.default_rng(seed)
    legal = rng.random((count, actions)) < 0.7
    legal[np.arange(count), rng.integers(actions, size=count)] = True
    noise = searcher.draw_noise(rng, count).astype(np.float32)
    noise[::3] = 0
    return rng.normal(size=(count, 3)).astype(np.float32), legal, noise


def assert_matches_reference(network, settings):
    searcher = Searcher(LatentWorld(network), settings)
    observations, legal, noise = roots(searcher, 9, settings.model.action_space_size)
    result, reference = searcher.search(observations, legal, noise), ReferenceSearch(network.model, settings)
    for row in range(len(legal)):
        action, policy, value, visits = reference.run(observations[row], legal[row], noise[row])
        assert result.visits[row].tolist() == visits.tolist()
        assert result.action[row] == action
        assert result.policy[row] == pytest.approx(policy, abs=1e-3)
        assert result.value[row] == pytest.approx(value, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
@pytest.mark.parametrize("case", CASES)
def test_kernels_agree_with_the_reference(case, rule, fused):
    settings = settings_with(search=rule, fused_search=fused, **CASES[case])
    network = random_network(settings)
    assert Searcher(LatentWorld(network), settings.policy).is_fused == fused
    assert_matches_reference(network, settings.policy)


@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_a_users_model_agrees_with_the_reference(rule):
    settings = settings_with(actions=3, search=rule, lstm_horizon_len=2, num_simulations=30).policy
    torch.manual_seed(0)
    assert_matches_reference(Network(OwnModel(3, 3), settings, torch.device("cpu")), settings)


def test_an_encoder_that_runs_in_torch_keeps_the_fused_search():
    settings = settings_with()
    network = random_network(settings, encoder=torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Mish()))
    assert Searcher(LatentWorld(network), settings.policy).is_fused
    assert_matches_reference(network, settings.policy)


@pytest.mark.parametrize(
    ("change", "is_fused"),
    [
        (lambda model: setattr(model, "value_head", torch.nn.Linear(64, 51)), True),
        (lambda model: setattr(model.dynamics[0].norm, "eps", 1.0), True),
        (lambda model: model.policy_head.register_forward_hook(lambda module, inputs, output: -output), False),
        (lambda model: model.policy_head.layers.append(torch.nn.Mish()), False),
    ],
)
def test_any_change_to_the_model_is_honoured(change, is_fused):
    settings = settings_with()
    model = random_network(settings).model
    change(model)
    network = Network(model, settings.policy, torch.device("cpu"))
    assert Searcher(LatentWorld(network), settings.policy).is_fused == is_fused
    assert_matches_reference(network, settings.policy)


def test_the_fused_search_calls_no_torch_module():
    settings = settings_with()
    searcher, calls = Searcher(LatentWorld(random_network(settings)), settings.policy), []
    searcher.search(*roots(searcher, 4, 2))
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        assert searcher.search(*roots(searcher, 4, 2)).visits.sum() == 4 * 16
    assert not calls


@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_a_row_depends_on_neither_the_batch_nor_the_threads(rule):
    settings = settings_with(actions=5, search=rule)
    network = random_network(settings)
    one, three = (
        Searcher(LatentWorld(network), settings.policy),
        Searcher(LatentWorld(network), settings.policy, threads=3),
    )
    inputs = roots(one, 401, 5)
    together = three.search(*inputs)
    for rows in (slice(None), slice(0, 1), slice(37, 40), slice(400, 401)):
        for whole, part in zip(together, one.search(*(array[rows] for array in inputs)), strict=True):
            np.testing.assert_array_equal(whole[rows], part)


@given(st.sampled_from(["gumbel", "puct"]), st.integers(1, 12), st.integers(1, 40), st.integers(0, 1000))
def test_every_simulation_goes_to_a_legal_action(rule, actions, simulations, seed):
    settings = settings_with(actions=actions, search=rule, num_simulations=simulations)
    searcher = Searcher(LatentWorld(random_network(settings, seed)), settings.policy)
    observations, legal, _ = roots(searcher, 5, actions, seed)
    result = searcher.explore(observations, legal, np.random.default_rng(seed), temperature=2.0, epsilon=0.3)
    assert (result.visits.sum(1) == simulations).all()
    assert not result.visits[~legal].any()
    assert not result.policy[~legal].any()
    assert result.policy.sum(1) == pytest.approx(1, abs=1e-5)
    assert legal[np.arange(5), result.action].all()


@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_a_diverged_network_still_gives_a_legal_action(rule):
    settings = settings_with(actions=4, search=rule)
    network = random_network(settings)
    network.model.encoder.norm.weight.data.fill_(np.nan)
    searcher = Searcher(LatentWorld(network), settings.policy)
    observations, legal, noise = roots(searcher, 20, 4)
    assert legal[np.arange(20), searcher.search(observations, legal, noise).action].all()


@pytest.mark.parametrize("temperature", [0.25, 1.0])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_actions_follow_the_policy_sharpened_by_the_temperature(rule, temperature):
    settings = settings_with(actions=3, search=rule, root_noise_weight=0, gumbel_value_scale=0, pb_c_init=30)
    searcher, count = Searcher(LatentWorld(random_network(settings)), settings.policy), 6000
    observations, legal = np.ones((count, 3), np.float32), np.ones((count, 3), bool)
    result = searcher.explore(observations, legal, np.random.default_rng(0), temperature, epsilon=0)
    expected = softmax(np.log(result.policy[0]) / temperature)
    assert np.bincount(result.action, minlength=3) / count == pytest.approx(expected, abs=0.02)


def test_epsilon_plays_uniformly_among_legal_actions():
    settings, count = settings_with(actions=3), 6000
    searcher = Searcher(LatentWorld(random_network(settings)), settings.policy)
    observations, legal = np.ones((count, 3), np.float32), np.tile([True, False, True], (count, 1))
    greedy = searcher.search(observations[:1], legal[:1]).action[0]
    played = searcher.explore(observations, legal, np.random.default_rng(0), temperature=0, epsilon=0.4).action
    assert np.mean(played == greedy) == pytest.approx(0.8, abs=0.02)
    assert 1 not in played
