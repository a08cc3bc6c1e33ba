"""A glitch in an observation does not spoil the input scaling."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import learnt_by, quick_agent, same, settings_with
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext import EfficientZeroAgent
from lzero_ext.model.normaliser import Normaliser
from lzero_ext.model.outliers import OutlierFilter


def filtered(data, rows_per_call, **model):
    keep = OutlierFilter(settings_with(data.shape[1], model=model).policy)
    return np.concatenate([keep(data[start : start + rows_per_call]) for start in range(0, len(data), rows_per_call)])


@given(
    st.sets(st.integers(0, 599), min_size=1, max_size=4),
    st.sampled_from([100, -9999, 1e6, -3e38]),
    st.sampled_from([1, 8, 600]),
)
def test_outliers_anywhere_leave_the_scale_as_it_is(rows, glitch, rows_per_call):
    data = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    mean, std = data.mean(0), data.std(0)
    data[list(rows), 0] = glitch
    normaliser = Normaliser(2)
    normaliser.update(filtered(data, rows_per_call))
    assert normaliser.inverse_std.tolist() == pytest.approx(1 / std, abs=0.05)
    assert normaliser.mean.tolist() == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize("rows_per_call", [1, 8, 1000])
def test_counters_rare_flags_and_heavy_tails_are_no_outliers(rows_per_call):
    rng, steps = np.random.default_rng(0), np.arange(1000)
    data = np.float32([steps, steps == 700, 1.01**steps, rng.exponential(size=1000), np.full(1000, 3)]).T
    assert np.array_equal(filtered(data, rows_per_call), data)


def test_a_lasting_change_of_scale_is_taken_in():
    data = np.random.default_rng(0).normal(size=(1200, 1)).astype(np.float32)
    data[1000:] += 1000
    assert np.array_equal(filtered(data, 8)[1100:], data[1100:])


def test_an_image_of_floats_has_one_range_so_that_a_small_object_is_no_outlier():
    rng = np.random.default_rng(0)
    pixels = rng.normal(0, 0.01, (200, 144)).astype(np.float32)
    pixels[np.arange(200), rng.integers(144, size=200)] = 1
    glitched = pixels.copy()
    glitched[100, 7] = 1e6
    keep = OutlierFilter(
        settings_with(144, model={"images": [{"shape": (1, 12, 12, 1), "as_bytes": False, "peak": 1}]}).policy
    )
    pixels[100, 7] = 1
    assert np.array_equal(keep(glitched.view(np.uint8)).view(np.float32), pixels)


class Glitching(gymnasium.Env):
    """The action that names the first number's sign pays. That number is a million at first, and now and then."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.count = self.np_random.normal(size=2).astype(np.float32), self.count + 1
        self.seen[0] = 1e6 if self.count % 150 == 1 else self.seen[0]
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == (self.seen[0] > 0)), True, False, {}


def test_an_agent_learns_beside_glitches():
    agent = quick_agent(Glitching, {"env.collector_env_num": 1})
    agent.train(600)
    seen = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    assert np.mean(agent.act(seen) == (seen[:, 0] > 0)) > 0.9


def test_rows_that_were_still_held_back_are_saved():
    whole, first = (quick_agent(values={"policy.batch_size": 32}) for _ in range(2))
    whole.train(120)
    first.train(16)
    assert not torch.any(first.policy.network.model.normaliser.statistics)
    second = EfficientZeroAgent.resume(first.exp_name)
    second.train(104)
    assert same(learnt_by(second), learnt_by(whole))
