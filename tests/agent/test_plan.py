"""What `plan` shows, and the overlay that draws it."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, frames_of, quick_agent
from scipy import stats
from toys import Aim, Masked, Painted

from lzero_ext import EfficientZeroAgent
from lzero_ext.model import NetworkOutput
from lzero_ext.model.support import Support


class Lock(torch.nn.Module):
    """A true model of a lock that pays 1 for each right digit of 2, 0, 1, 1, and nothing after a wrong one."""

    def __init__(self):
        super().__init__()
        self.logits, self.support = torch.nn.Parameter(torch.tensor([0.5, 0.0, -0.5])), Support(20, 51, False)

    def initial_inference(self, observation):
        return self._output(torch.zeros(len(observation), 1), torch.zeros(len(observation)))

    def recurrent_inference(self, latent, memory, action):
        right = torch.tensor([2, 0, 1, 1, -1, -1])[latent[:, 0].long()] == action
        return self._output(torch.where(right[:, None], latent + 1, 5), right.float())

    def _output(self, latent, reward):
        value, reward = (self.support.encode(x).clamp_min(1e-30).log() for x in ((4 - latent[:, 0]).relu(), reward))
        return NetworkOutput(latent, self.logits.expand(len(latent), 3), value, reward)


@pytest.mark.parametrize("backup", ["improved", "mean"])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_the_plan_of_a_true_model_opens_the_lock(rule, backup):
    values = {
        "policy.search": rule,
        "policy.backup": backup,
        "policy.num_simulations": 100,
        "policy.discount_factor": 1,
    }
    values |= {"policy.reward_scale": 10, "policy.use_value_prefix": False, "policy.ssl_loss_weight": 0}
    plan = quick_agent(lambda: Aim(spaces.Discrete(3, start=7), [7, 7]), values, model=Lock()).plan(0)
    assert plan.best_line[:4] == [9, 7, 8, 8]
    assert (plan.action, plan.actions, plan.visits.sum()) == (9, [7, 8, 9], 100)
    assert plan.priors == pytest.approx(np.exp([0.5, 0, -0.5]) / np.exp([0.5, 0, -0.5]).sum())
    assert plan.network_value == pytest.approx(40)
    assert plan.q_values[:2] == pytest.approx([0, 0], abs=1e-3)
    assert 20 < plan.q_values[2] <= 40.01
    if backup == "mean":
        assert plan.value == pytest.approx(plan.visits @ plan.q_values / 100, rel=1e-4)
    else:
        assert plan.value == pytest.approx(40, rel=0.01)


@pytest.mark.parametrize("env_id", ["Acrobot-v1", "Pendulum-v1"])
def test_the_plan_is_what_act_plays_on_either_path(env_id):
    fused, plain = (
        EfficientZeroAgent.from_pretrained(ROOT / "agents" / env_id, cfg={"policy.fused_search": is_fused})
        for is_fused in (True, False)
    )
    env = fused.make_env()
    observation = env.reset(seed=0)[0]
    plan, other = fused.plan(observation), plain.plan(observation)
    assert np.array_equal(plan.action, fused.act(observation))
    assert np.array_equal(plan.action, plan.actions[plan.choice])
    assert np.allclose(plan.best_line, other.best_line, atol=1e-3)
    assert all(map(env.action_space.contains, plan.best_line))


def test_the_priors_of_sampled_actions_are_the_policys_density():
    agent = quick_agent(lambda: Aim(spaces.Box(-1, 1, (2,)), [[0, 0]] * 2))
    plan = agent.plan(0)  # an untrained policy has mean 0 and a standard deviation of softplus(1) + 0.1, before tanh
    density = stats.norm.pdf(np.arctanh(plan.actions), 0, np.log1p(np.e) + 0.1).prod(1)
    assert plan.priors == pytest.approx(density / density.sum(), rel=1e-3)


def test_an_illegal_action_has_no_prior_and_no_visit():
    plan = quick_agent(Masked).plan(0, [0, 1, 1])
    assert (plan.priors.tolist(), plan.visits[0]) == ([0, 0.5, 0.5], 0)
    assert np.isnan(plan.q_values[0])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", Painted])
def test_the_overlay_draws_beside_the_game_and_changes_no_score(env):
    agent = quick_agent(env, {"env.eval_max_episode_steps": 8})
    plain, drawn = agent.deploy(True, replay_save_path="plain"), agent.deploy(overlay=True)
    assert (drawn.scores, drawn.cut_returns) == (plain.scores, plain.cut_returns)
    game, both = (frames_of(result.videos[0]).astype(int) for result in (plain, drawn))
    assert len(game) == len(both)
    assert abs(both[3, :, :-360].mean() - game[3].mean()) < 10
    is_blue = (np.abs(both[0, :, -360:] - (0x4D, 0xA3, 0xFF)) < 40).all(-1)
    assert is_blue.sum() > 200  # the visits' bars


@pytest.mark.mostly_slow
@pytest.mark.parametrize("preset", [{}, {"preset": "classic"}])
@pytest.mark.parametrize("space", [spaces.Discrete(21), spaces.MultiDiscrete([70, 70])])
def test_an_unvisited_action_has_the_value_that_one_visit_gives(space, preset):
    target = [0, 0] if space.shape == () else [[0, 0]] * 2
    agent = quick_agent(lambda: Aim(space, target), preset, exp_name="run")
    agent.train(80)

    def plan(simulations):
        cfg = {"policy.eval_num_simulations": simulations}
        cfg |= {} if space.shape else {"policy.max_num_considered_actions": 21}
        return EfficientZeroAgent.from_pretrained("run", env=lambda: Aim(space, target), cfg=cfg).plan(0)

    few = plan(2)
    each_once = plan(len(few.actions))
    assert (few.visits.sum(), set(each_once.visits)) == (2, {1})
    assert few.q_values == pytest.approx(each_once.q_values, abs=1e-4)
    assert np.ptp(few.q_values) > 1e-3
