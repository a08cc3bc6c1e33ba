"""Continuous actions, and discrete ones with too many combinations to list."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import QUICK, quick_agent, random_buffer, random_network, settings_with
from hypothesis import given
from hypothesis import strategies as st
from reference_search import ReferenceSearch
from torch import distributions, nn
from toys import Aim

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.errors import ConfigError, DivergenceError, EnvError
from lzero_ext.model import NetworkOutput
from lzero_ext.model.actions import Continuous, Factored
from lzero_ext.search import LatentWorld, Searcher

KINDS = {
    "continuous": {"actions": 3, "model": {"continuous_action_space": True}},
    "factored": {"actions": 60, "model": {"action_counts": [20, 30, 10]}},
}
WIDE = spaces.Box(np.float32([-1000, 2]), np.float32([0, 2.01]))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (1,))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("q_heads", [True, False])
def test_the_search_agrees_with_the_reference(q_heads, kind, rule, fused):
    sampling = {"num_sampled_actions": 8, "num_inner_sampled_actions": 3, "num_simulations": 30}
    sampling["sampled_policy_target"] = "weighted"
    settings = settings_with(q_heads=q_heads, search=rule, fused_search=fused, **sampling, **KINDS[kind])
    network, rng = random_network(settings), np.random.default_rng(0)
    searcher, reference = (
        Searcher(LatentWorld(network), settings.policy),
        ReferenceSearch(network.model, settings.policy),
    )
    observations, noise = rng.normal(size=(6, 3)).astype(np.float32), searcher.draw_noise(rng, 6)
    legal = rng.random((6, network.actions.size)) < (0.7 if kind == "factored" else 1)
    result = searcher.search(observations, legal, noise)
    for row in range(6):
        slot, weights, value, visits = reference.run(observations[row], legal[row], noise[row])
        candidates = np.array(reference.root.actions)
        assert result.visits[row].tolist() == visits.tolist()
        assert result.candidates[row] == pytest.approx(candidates, abs=1e-4)
        assert result.action[row] == pytest.approx(candidates[slot], abs=1e-4)
        assert result.value[row] == pytest.approx(value, rel=1e-3, abs=1e-3)
        assert result.policy[row] == pytest.approx(network.actions.target(candidates[None], weights[None])[0], abs=1e-2)


def test_the_root_has_the_mode_then_the_policys_samples_then_wider_ones_then_blind_ones():
    settings, count = settings_with(actions=1, model={"continuous_action_space": True}, num_simulations=1), 4000
    network = random_network(settings)
    last = network.model.policy_head.layers[-1]
    last.weight.data.zero_()
    last.bias.data.copy_(torch.tensor([0.3, -4.0]))
    roots = np.zeros((count, 3), np.float32), np.ones((count, 1), bool)
    drawn = (
        Searcher(LatentWorld(network), settings.policy)
        .explore(*roots, np.random.default_rng(0), 1.0, 0.0)
        .candidates[..., 0]
    )
    std = np.log1p(np.exp(-3)) + 0.1
    assert np.arctanh(drawn).mean(0) == pytest.approx([5 * np.tanh(0.3 / 5)] * 12 + [0] * 4, abs=0.05)
    assert np.arctanh(drawn.astype(float)).std(0) == pytest.approx(
        [0] + [std] * 3 + [3 * std] * 8 + [1] * 4, rel=0.05, abs=1e-6
    )


def test_with_several_dimensions_the_target_is_the_best_candidate():
    settings = settings_with(**KINDS["continuous"])
    roots = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32), np.ones((20, 3), bool)
    result = Searcher(LatentWorld(random_network(settings)), settings.policy).search(*roots)
    best = result.candidates[np.arange(20), np.nanargmax(result.q_values, 1)]
    assert np.tanh(result.policy[:, :3]) == pytest.approx(best, abs=1e-5)
    assert result.policy[:, 3:] == pytest.approx(0, abs=1e-6)


def gradient_of(loss, outputs):
    return torch.autograd.grad(loss.sum(), outputs)[0]


def test_a_continuous_target_gives_the_gradient_of_all_its_candidates():
    kind, rng = Continuous(3), np.random.default_rng(0)
    candidates, weights = rng.uniform(-0.99, 0.99, (5, 16, 3)), rng.dirichlet(np.ones(16), 5)
    outputs = torch.tensor(rng.normal(size=(5, 6)), requires_grad=True)
    normal = distributions.Normal(5 * (outputs[:, :3] / 5).tanh(), nn.functional.softplus(outputs[:, 3:] + 1) + 0.1)
    policy = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    log_p = policy.log_prob(torch.tensor(candidates).transpose(0, 1)).mean(-1)
    theirs = -(torch.tensor(weights).T * log_p).sum(0) - 0.05 * normal.entropy().mean(-1)
    ours = kind.policy_loss(outputs, torch.tensor(kind.target(candidates, weights)), 0.05)
    torch.testing.assert_close(gradient_of(ours, outputs), gradient_of(theirs, outputs), rtol=1e-4, atol=1e-5)
    assert not kind.policy_loss(outputs, torch.zeros(5, 6), 0.05).any()


def test_a_factored_target_gives_the_loss_of_all_its_candidates():
    kind, rng = Factored([3, 4]), np.random.default_rng(0)
    candidates = np.stack([kind.random(np.ones((5, 7), bool), rng) for _ in range(16)], 1)
    weights, outputs = rng.dirichlet(np.ones(16), 5), torch.randn(5, 7)
    theirs = 0
    for logits, chosen in zip(outputs.split([3, 4], -1), torch.tensor(candidates).split([3, 4], -1), strict=True):
        part = distributions.OneHotCategorical(logits=logits)
        theirs -= (torch.tensor(weights).T * part.log_prob(chosen.transpose(0, 1))).sum(0) + 0.1 * part.entropy()
    torch.testing.assert_close(
        kind.policy_loss(outputs, torch.tensor(kind.target(candidates, weights)), 0.1), theirs, rtol=1e-5, atol=1e-5
    )


BOUNDS = st.one_of(st.floats(-1e6, 1e6, width=32), st.sampled_from([-np.inf, np.inf, -3.4e38, 3.4e38]))


@given(st.lists(st.tuples(BOUNDS, BOUNDS).map(sorted).filter(lambda b: b[0] < 1e30 > -b[1]), min_size=1, max_size=4))
def test_any_box_is_covered_in_order_and_never_left(bounds):
    space = spaces.Box(*np.float32(bounds).T)
    codec = ActionCodec(space)
    actions = np.array([codec.decode(np.full(len(bounds), unit)) for unit in np.linspace(-0.995, 0.995, 9)])
    assert all(space.contains(action) for action in actions)
    assert (np.abs(actions) < 2e6).all()
    assert (np.diff(actions, axis=0) >= 0).all()
    assert ((actions[-1] > actions[0]) == (space.high > space.low)).all()


def test_boxes_of_other_shapes_and_types_and_their_discretisation():
    assert ActionCodec(spaces.Box(0, 10, (2, 1), np.int32)).decode([-0.99, 0.39]).tolist() == [[0], [7]]
    assert ActionCodec(spaces.Box(2, 4, (), np.float64)).decode([0.5]) == 3.5
    pendulum = ActionCodec(spaces.Box(-2, 2, (1,)), levels=11)
    assert [pendulum.decode(number)[0] for number in range(11)] == pytest.approx(np.linspace(-2, 2, 11))
    assert ActionCodec(spaces.Box(-1, 1, (6,)), levels=11).sampled_counts == (11,) * 6
    with pytest.raises(ConfigError, match="no bounds"):
        ActionCodec(spaces.Box(0, np.inf, (1,)), levels=3)


def largest_miss_after_reloading(space, answers, units, seed=0):
    agent = EfficientZeroAgent(env=lambda: Aim(space, answers, units), seed=seed)
    agent.train(1600)
    assert agent.policy.describe() == "on cpu, with fused search and fused updates"
    reloaded = quick_agent(lambda: Aim(space, answers), policy_state_dict=agent.exp_name)
    return (np.abs([reloaded.act(0), reloaded.act(1)] - np.array(answers)) / units).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "answers", "units"),
    [
        (WIDE, [[-800, 2.008], [-300, 2.001]], [1000, 0.01]),
        pytest.param(spaces.Box(-10, 10, (1,)), [[-1.0], [2.0]], [4], marks=pytest.mark.slow),
        # To come within 1 of 2, an action must leave the range of ±1 that it has inside. The next test asks for more.
        pytest.param(UNBOUNDED, [[-1.0], [2.0]], [10], marks=pytest.mark.slow),
    ],
    ids=["uneven bounds", "wide bounds", "no bounds"],
)
def test_continuous_actions_are_learnt_also_after_reloading(space, answers, units):
    assert largest_miss_after_reloading(space, answers, units) < 0.1


@pytest.mark.slow
def test_many_action_dimensions_are_learnt():
    answers = np.random.default_rng(0).uniform(-0.8, 0.8, (2, 12))
    agent = EfficientZeroAgent(env=lambda: Aim(spaces.Box(-1, 1, (12,)), answers))
    agent.train(2000)
    assert agent.batch_evaluate(20).eval_value > -0.1  # random play scores −0.6, and always playing 0 scores −0.4


@pytest.mark.slow
def test_unbounded_actions_are_learnt_as_precisely_as_those_with_wide_bounds():
    for seed in range(3):
        assert largest_miss_after_reloading(UNBOUNDED, [[-1.0], [2.0]], [4], seed) < 0.1


@pytest.mark.parametrize("steps", [2000, 4000])
@pytest.mark.slow
def test_eight_million_combinations_are_sampled_and_learnt(steps):
    space, answers = spaces.MultiDiscrete([11, 11] + [2] * 16), [[9, 1] + [0, 1] * 8, [2, 6] + [1, 1, 0, 0] * 4]
    agent = EfficientZeroAgent(env=lambda: Aim(space, answers, space.nvec - 1))
    agent.train(steps)
    assert agent.cfg.policy.model.action_space_size == 54
    assert agent.batch_evaluate(20).eval_value > -0.06  # random play scores −0.49


class MaskedParts(Aim):
    def __init__(self, mask=(1, 0, 1, 0, 1)):
        super().__init__(spaces.MultiDiscrete([3, 2], start=[1, 0]), [[2, 0]] * 2)
        self.mask = np.array(mask)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": self.mask}

    def step(self, action):
        assert action.tolist() in ([1, 1], [3, 1])
        return super().step(action)


def test_a_mask_forbids_single_choices_of_a_sampled_action():
    values = {
        "env.max_listed_actions": 1,
        "policy.eps.eps_greedy_exploration_in_collect": True,
        "policy.eps.decay": 400,
    }
    agent = quick_agent(MaskedParts, values)
    agent.train(400)
    assert not agent.replay.sample(200, np.random.default_rng(0)).policies[..., [1, 3]].any()
    with pytest.raises(EnvError, match="allows no action"):
        quick_agent(lambda: MaskedParts((1, 1, 1, 0, 0)), values).train(4)
    with pytest.raises(ConfigError, match="cannot be masked"):
        quick_agent("Pendulum-v1").act([1, 0, 0], [0])


def test_malformed_actions_are_not_stored():
    agent = quick_agent("Pendulum-v1", warmup_hook=lambda data: data._replace(action=data.action * 3))
    with pytest.raises(ConfigError, match="malformed"):
        agent.train(60)


def test_divergence_is_reported_as_such_and_not_as_a_bad_action():
    with pytest.raises(DivergenceError):
        quick_agent(lambda: Aim(WIDE, [[0, 2]] * 2), {"policy.learning_rate": 1e12}).train(400)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unroll_holds_the_stored_actions(kind):
    agent_settings = settings_with(**KINDS[kind])
    buffer = random_buffer(agent_settings)
    batch = buffer.sample(64, np.random.default_rng(0))
    following = buffer.batch_at(batch.slots[batch.is_step[1] > 0] + 1, batch.weights, np.random.default_rng(1), 1)
    assert np.array_equal(batch.actions[1, batch.is_step[1] > 0], following.actions[0])
    assert len(np.unique(batch.actions[0], axis=0)) == len(set(batch.slots))


class OwnContinuous(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.dynamics, self.heads = nn.Linear(3, 8), nn.Linear(8 + 1, 8), nn.Linear(8, 2 + 51 + 51)

    def initial_inference(self, observation):
        return self._predict(self.encoder(observation))

    def recurrent_inference(self, latent, memory, action):
        return self._predict(self.dynamics(torch.cat([latent, action], 1)).tanh())

    def _predict(self, latent):
        return NetworkOutput(latent, *self.heads(latent).split([2, 51, 51], 1))


def test_a_users_model_gets_action_vectors():
    model, sizes = OwnContinuous(), {"policy.model.value_support_size": 51, "policy.model.reward_support_size": 51}
    before = model.dynamics.weight[:, -1].clone()
    values = sizes | {"policy.ssl_loss_weight": 0, "policy.num_simulations": 4, "env.eval_max_episode_steps": 5}
    assert quick_agent("Pendulum-v1", values, model=model).train(QUICK["policy.random_collect_steps"] + 8).updates
    assert not model.dynamics.weight[:, -1].equal(before)
