from functools import partial

import numpy as np
import pytest
import torch
from helpers import learnt_by, quick_agent, random_buffer, random_network, same, settings_with
from toys import Match, Spot

from lzero_ext import EfficientZeroAgent
from lzero_ext.algorithm.learner import Learner
from lzero_ext.search import Searcher

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


@pytest.mark.parametrize("q_heads", [False, True])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_search_agrees_with_the_cpu(rule, q_heads):
    settings = settings_with(actions=4, search=rule, q_heads=q_heads)
    roots = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32), np.ones((64, 4), bool)
    cpu, cuda = (Searcher(random_network(settings, device=d), settings.policy).search(*roots) for d in ("cpu", "cuda"))
    assert (cpu.visits == cuda.visits).all(1).mean() > 0.9
    assert np.median(np.abs(cpu.value - cuda.value)) < 1e-3


@pytest.mark.parametrize("q_heads", [False, True])
@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-3), (True, 5e-2)])
def test_the_update_agrees_with_the_cpu_and_does_not_synchronise(mixed, tolerance, q_heads):
    settings = settings_with(mixed_precision=mixed, q_heads=q_heads)
    batch = random_buffer(settings).sample(64, np.random.default_rng(0))
    cpu, cuda = (Learner(random_network(settings, device=d), settings.policy) for d in ("cpu", "cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = cuda.update(batch, 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.metrics[:4] == pytest.approx(cpu.update(batch, 1e-3).metrics[:4], rel=tolerance)


@pytest.mark.parametrize(
    ("env", "preset"),
    [("CartPole-v1", None), ("Pendulum-v1", None), ("CartPole-v1", "classic"), ("CartPole-v1", "lightzero")],
)
def test_in_bfloat16_every_weight_gets_a_gradient(env, preset):
    values = {"policy.device": "cuda", "policy.consistency_target": "state", "env.eval_max_episode_steps": 2}
    agent = quick_agent(env, values | {"preset": preset})
    agent.train(80)
    weights = agent.policy.network.model.named_parameters()
    assert [name for name, weight in weights if weight.grad is None or not weight.grad.isfinite().all()] == []


def test_an_agent_learns_there_and_loads_on_the_cpu():
    agent = quick_agent(Match, {"policy.device": "cuda", "policy.use_priority": True, "policy.batch_size": 64})
    agent.train(3000)
    on_cpu = quick_agent(Match, {"policy.device": "cpu"}, policy_state_dict=agent.exp_name)
    assert agent.batch_evaluate(20).eval_value == on_cpu.batch_evaluate(20).eval_value == 1


def test_the_spatial_model_learns_there_by_default():
    env = partial(Spot, (32, 32, 3), high=255)
    agent = quick_agent(env, {"policy.model.spatial_latent": True, "policy.batch_size": 64})
    agent.train(2000)
    assert agent.policy.network.device.type == "cuda"
    assert agent.batch_evaluate(20).eval_value >= 0.95


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_run_resumes_on_either_device(env, first, then):
    agent = quick_agent(env, {"policy.device": first, "policy.use_priority": True}, exp_name="run")
    updates = agent.train(120).updates
    resumed = EfficientZeroAgent.resume("run", cfg={"policy.device": then})
    assert resumed.policy.network.device.type == then
    assert same(learnt_by(resumed), learnt_by(agent))
    assert resumed.train(80).updates > updates
