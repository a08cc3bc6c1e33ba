import numpy as np
import pytest
import torch
from helpers import random_network, settings_with
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext.model.normaliser import Normaliser
from lzero_ext.model.reward_scale import RewardScale
from lzero_ext.model.support import Support, squash, unsquash


def test_h_is_the_papers():
    assert squash(torch.tensor([-8.0, 0.0, 3.0, 99.0])).tolist() == pytest.approx([-2.008, 0, 1.003, 9.099])


@pytest.mark.parametrize(("after_h", "x", "upper"), [(True, 3.0, 0.003), (False, 1.5, 0.5)])
def test_two_hot_on_worked_numbers(after_h, x, upper):
    # h(3) = 1.003, so the bins of the first are at 0, ±1 and ±2 after h, and those of the second at 0 and ±3.
    weights = (Support(2, 5, True) if after_h else Support(1.003, 3, False)).encode(torch.tensor(x))
    assert weights[-2:].tolist() == pytest.approx([1 - upper, upper], abs=2e-5)


@given(st.floats(-1e4, 1e4, width=32), st.sampled_from([(20, 51), (300, 601), (3, 8)]), st.booleans())
def test_scalars_come_back_or_land_on_the_edge(x, layout, after_h):
    support = Support(*layout, after_h)
    weights = support.encode(torch.tensor(x))
    assert weights.sum().item() == pytest.approx(1, abs=1e-5)
    assert (weights > 0).sum() <= 2
    expected = np.clip(x, -support.limit, support.limit)
    assert support.decode(weights.log()).item() == pytest.approx(expected, rel=1e-4, abs=2e-4)


@pytest.mark.parametrize("after_h", [True, False])
def test_a_bins_centre_is_one_hot(after_h):
    weights = Support(20, 51, after_h).encode(unsquash(torch.linspace(-20, 20, 51)))
    torch.testing.assert_close(weights, torch.eye(51), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("after_h", "mean"), [(False, 49.5), (True, 29.47)])
def test_the_mean_of_a_coin_toss_between_0_and_99(after_h, mean):
    support = Support(20, 51, after_h)
    assert support.decode(support.encode(torch.tensor([0.0, 99.0])).mean(0).log()) == pytest.approx(mean, abs=0.05)


def test_compiled_values_agree_with_torch():
    network = random_network(settings_with())
    observations = np.random.default_rng(0).normal(size=(70, 3)).astype(np.float32)
    expected = network.supports.value.decode(network.model.initial_inference(torch.tensor(observations)).value)
    torch.testing.assert_close(network.values(observations), expected.detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_inputs_of_any_unit_are_standardised(unit):
    data = np.random.default_rng(0).normal(5, 2, (200, 2))
    data[:, 1] = 3
    normaliser, scaled = Normaliser(2), (data * unit).astype(np.float32)
    for part in np.array_split(scaled, 7):
        normaliser.update(part)
    result = normaliser(torch.tensor(scaled)).numpy()
    assert result[:, 0] == pytest.approx((data[:, 0] - data[:, 0].mean()) / data[:, 0].std(), abs=1e-4)
    assert not result[:, 1].any()


def feed(scale, rewards):
    count = len(rewards)
    scale.update(np.zeros(count, int), np.array(rewards), np.arange(count) == count - 1)
    scale.settle()


def test_the_reward_scale_waits_for_a_first_reward_and_then_changes_rarely():
    scale = RewardScale(settings_with().policy)
    feed(scale, [0.0] * 50)
    feed(scale, [0.0, 0.002, 0.0])
    chosen = scale.value
    assert 0.002 / chosen == pytest.approx(0.025 * Support(20, 51, True).limit)
    feed(scale, [0.004] * 10)
    assert scale.value == chosen
    feed(scale, [1000.0])
    assert 1000 / scale.value < Support(20, 51, True).limit / 2


def test_a_given_reward_scale_is_kept():
    scale = RewardScale(settings_with(reward_scale=7).policy)
    feed(scale, [1e6])
    assert scale.value == 7


@given(st.floats(-400, 400), st.integers(0, 8), st.booleans())
def test_smoothing_keeps_a_targets_mass_and_mean(x, rounds, after_h):
    support = Support(20, 51, after_h, smoothing=rounds)
    target = support.encode(torch.tensor(x))
    assert float(target.sum()) == pytest.approx(1, abs=1e-5)
    assert float(support.decode(target.log())) == pytest.approx(x, rel=1e-4, abs=1e-4)


def test_smoothing_is_binomial_on_even_bins():
    assert Support(3, 7, True, smoothing=2).encode(torch.tensor(0.0)).mul(16).tolist() == [0, 1, 4, 6, 4, 1, 0]
