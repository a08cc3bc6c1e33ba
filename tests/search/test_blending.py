"""How an agent with Q heads chooses a continuous action when it is not exploring."""

import numpy as np
import pytest
import torch
from helpers import random_network, settings_with
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from lzero_ext.search.blending import mirrored_draws, searcher_for_acting

ROOTS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32), np.ones((5, 3), bool)


def acting(**values):
    values = {"num_sampled_actions": 8, "use_value_prefix": False} | values
    settings = settings_with(q_heads=True, actions=3, model={"continuous_action_space": True}, **values)
    network = random_network(settings)
    return searcher_for_acting(network, settings.policy, 1), network, settings.policy


def policy_at(model, latent):
    return model.actions.gaussian(model.policy_head(latent))


def q_at(model, latent, action):
    return model.q_heads(latent, action, model.next_latent(latent, action)).mean(0)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("usual_error", [1e-3, 1e3], ids=["held near the value head", "free"])
@torch.no_grad()
def test_the_action_is_the_candidates_mean_weighted_by_a_step_ahead(fused, usual_error):
    searcher, network, settings = acting(fused_search=fused)
    model, expected = network.model, []
    model.q_heads.usual_error.fill_(usual_error**2)
    for observation in ROOTS[0]:
        latent = model.encode(torch.tensor(observation).expand(16, -1))
        mean, std = policy_at(model, latent)
        candidates = (mean + std * torch.tensor(mirrored_draws(8, 3)).float()).clamp(-3, 3)
        step = model.recurrent_inference(latent, (), candidates.tanh())
        value = network.supports.value.decode(step.value)
        onward = q_at(model, step.latent_state, policy_at(model, step.latent_state)[0].tanh())
        onward = onward.clamp(value - 4 * usual_error, value + 4 * usual_error)
        ahead = network.supports.reward.decode(step.value_prefix) + 0.99 * onward
        q = ((q_at(model, latent, candidates.tanh()) + ahead) / 2).numpy()
        weights = softmax(51 * 0.6 * settings.gumbel_value_scale * q / max(np.ptp(q), settings.value_delta_max))
        expected.append(np.tanh(weights @ candidates.numpy()))
    assert searcher.is_fused == fused
    assert searcher.search(*ROOTS).action == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("simulations", [1, 2, 3, 16, 50])
@torch.no_grad()
def test_where_all_candidates_tie_it_is_the_policys_mode(simulations):
    searcher, network, _ = acting(eval_num_simulations=simulations)
    model = network.model
    for head in (*model.q_heads.heads, model.value_head, model.reward_head):
        for weight in head.parameters():
            weight.zero_()
    model.policy_head.layers[-1].weight.mul_(0.1)  # so that no candidate is clipped
    model.policy_head.layers[-1].bias[3:] = -3
    mode = policy_at(model, model.encode(torch.tensor(ROOTS[0])))[0].tanh()
    assert searcher.search(*ROOTS).action == pytest.approx(mode.numpy(), abs=1e-3)


@given(st.integers(1, 12), st.integers(1, 20))
def test_the_draws_cancel_and_favour_no_direction(pairs, size):
    draws = mirrored_draws(pairs, size)
    strengths = np.linalg.svd(draws, compute_uv=False)[: min(pairs, size)]
    assert draws.sum(0) == pytest.approx(0, abs=1e-9)
    assert (draws**2).mean() == pytest.approx(1)
    assert strengths == pytest.approx(strengths[0])
