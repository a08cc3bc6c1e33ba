"""`targets=`, and the user's code in several seeds and in sweeps."""

import numpy as np
import pytest
import torch
from helpers import QUICK, quick_agent, weights_of
from toys import OwnModel, Steady

from lzero_ext import EfficientZeroAgent, resume_seeds, sweep, train_seeds
from lzero_ext.errors import ConfigError


def one_step(steps, values, usual):
    return {"first_q": steps.rewards[0] + 0.99 * values[1]}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("values", [{}, {"policy.fused_update": False}, {"preset": "classic"}])
def test_the_heads_learn_what_they_are_given(values):
    def constant(steps, values, usual):
        return {"first_q": torch.full_like(usual.first_q, 3), "values": torch.full_like(usual.values, 3)}

    agent = quick_agent(Steady, values | {"policy.reward_scale": 1, "policy.replay_ratio": 1}, targets=constant)
    agent.train(200)
    assert agent.plan(np.zeros(1, np.float32)).network_value == pytest.approx(3, abs=0.3)
    assert agent.policy.learner.is_fused == values.get("policy.fused_update", True)


def test_one_step_returns_by_hand_are_those_of_the_setting():
    differences = []

    def compare(steps, values, usual):
        differences.append((one_step(steps, values, usual)["first_q"] - usual.first_q).abs().max().item())
        return {}

    ours, plain = (quick_agent(values={"policy.td_lambda": 0}, targets=each) for each in (compare, None))
    assert len(differences) + ours.train(80).updates == plain.train(80).updates == len(differences)
    assert max(differences) < 1e-5
    torch.testing.assert_close(weights_of(ours), weights_of(plain))
    with pytest.raises(ConfigError, match="given targets="):
        EfficientZeroAgent.resume(ours.exp_name)


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "dict with any of first_q"), ({"q": 0}, r"not \['q'\]"), ({"first_q": torch.zeros(3)}, r"shape \(16,\)")],
)
def test_a_wrong_result_is_named(result, message):
    with pytest.raises(ConfigError, match=message):
        quick_agent(targets=lambda *_: result).train(48)


def test_several_seeds_and_sweeps_take_the_users_code():
    first_weights, calls = [], []

    def make():
        first_weights.append((model := OwnModel(1, 2)).dynamics.bias[0].item())
        return model

    code = {"env": Steady, "model": make, "extra_loss": lambda _: calls.append("loss") or 0, "jobs": 1}
    code["targets"] = lambda *_: calls.append("targets") or {}
    assert train_seeds(None, [1, 2], 44, "runs", QUICK, episodes=1, **code).mean.value == 5
    assert (len(set(first_weights[-2:])), calls) == (2, ["targets", "loss"] * 4)
    with pytest.raises(ConfigError, match="given model="):
        resume_seeds("runs", env=Steady)
    assert resume_seeds("runs", **code).mean.value == 5
    calls.clear()
    assert sweep(None, 2, 44, "tuned", QUICK, check_seeds=[9], episodes=1, **code).winner.mean.value == 5
    assert calls.count("targets") == calls.count("loss") >= 6


def test_a_target_for_q_heads_that_are_not_there_is_refused():
    with pytest.raises(ConfigError, match="has no Q heads"):
        quick_agent(values={"preset": "classic"}, targets=lambda steps, values, usual: {"first_q": values[1]}).train(80)
