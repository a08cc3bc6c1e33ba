import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from agreement import IMAGES, PIXELS
from helpers import learnt_by, needs_cuda, quick_agent, random_buffer, random_network, same, settings_with
from puzzles import PushWithFlag
from toys import Drift, Match, OwnModel, Spot

from lzero_ext import EfficientZeroAgent
from lzero_ext.algorithm.learner import Learner
from lzero_ext.integrations.architectures import build_model
from lzero_ext.model.network import Network
from lzero_ext.search import LatentWorld, Searcher

pytestmark = needs_cuda


@pytest.mark.parametrize("q_heads", [False, True])
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_search_agrees_with_the_cpu(rule, q_heads):
    settings = settings_with(actions=4, search=rule, q_heads=q_heads)
    roots = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32), np.ones((64, 4), bool)
    cpu, cuda = (
        Searcher(LatentWorld(random_network(settings, device=d)), settings.policy).search(*roots)
        for d in ("cpu", "cuda")
    )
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


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"q_heads": True},
        {"q_heads": True, "actions": 3, "model": {"continuous_action_space": True}},
        PIXELS | {"q_heads": True, "use_augmentation": True},
        PIXELS | {"use_augmentation": True, "model": IMAGES | {"spatial_latent": True}},
    ],
)
def test_replayed_updates_are_those_of_plain_torch_and_do_not_synchronise(case):
    metrics = []
    for is_captured in (True, False):
        steady = {"mixed_precision": False, "optim_type": "SGD", "use_target_network": True}
        settings = settings_with(fused_update=is_captured, **steady, **case)
        torch.manual_seed(0)
        network = Network(build_model(settings.policy), settings.policy, torch.device("cuda"))
        learner, buffer, rng = Learner(network, settings.policy), random_buffer(settings), np.random.default_rng(0)
        batches = [buffer.sample(32, rng) for _ in range(3)] * 4
        results = [learner.update(batch, 0.02) for batch in batches[:9]]
        torch.cuda.set_sync_debug_mode("error")
        try:
            results += [learner.update(batch, 0.02) for batch in batches[9:]]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert any(key[0] == (learner, False) for key in network.graphs._captured) == is_captured
        metrics.append(np.stack([result.metrics for result in results]))
    np.testing.assert_allclose(*metrics, rtol=2e-2, atol=2e-3)


def test_a_search_waits_for_the_gpu_only_for_its_result():
    settings = settings_with(actions=4, num_simulations=30)
    searcher = Searcher(LatentWorld(random_network(settings, device="cuda")), settings.policy)
    roots = np.zeros((4, 3), np.float32), np.ones((4, 4), bool)
    for _ in range(3):
        searcher.search(*roots)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="called a synchronizing") as waits:
            searcher.search(*roots)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1


def test_a_layer_that_is_frozen_or_hooked_after_the_capture_is_honoured():
    agent = quick_agent(values={"policy.device": "cuda"})
    agent.train(100)
    model, calls = agent.policy.network.model, []
    before = [weight.requires_grad_(False).clone() for weight in model.policy_head.parameters()]
    agent.train(40)
    assert same(before, list(model.policy_head.parameters()))
    model.value_head.register_forward_hook(lambda *_: calls.append(1))
    updates = agent.policy.learner.updates
    assert 0 < agent.train(40).updates - updates < len(calls)


def test_a_users_model_runs_its_python_every_time():
    settings = settings_with(actions=3).policy
    network = Network(OwnModel(3, 3), settings, torch.device("cuda"))
    searcher, roots = Searcher(LatentWorld(network), settings), (np.zeros((2, 3), np.float32), np.ones((2, 3), bool))
    values = [searcher.search(*roots).value for _ in range(4)]
    assert not network.graphs._captured
    assert same(values[0], values[-1])


def test_frames_stay_there_while_middleware_gets_arrays_and_a_copy_trains_on():
    agent, kinds = quick_agent(partial(Spot, (32, 32, 3), high=255), {"policy.device": "cuda"}), set()
    agent.use(lambda ctx: ctx.train_data and kinds.add(type(ctx.train_data.observations)))
    updates = agent.train(100).updates
    assert kinds == {np.ndarray}
    assert agent._trainer.loop.workers._view.sample(4).observations.is_cuda
    assert copy.deepcopy(agent).train(40).updates > updates


@pytest.mark.parametrize("game", ["tic_tac_toe", "pig"])
def test_a_game_trains_there(game):
    agent = quick_agent(f"open_spiel/{game}", {"policy.device": "cuda"})
    assert agent.train(300).updates > 3


SCREEN = gymnasium.spaces.Box(0, 255, (32, 36, 3), np.uint8, seed=0)
ON_SCREEN = partial(Match, SCREEN, [SCREEN.sample(), SCREEN.sample()])


@pytest.mark.parametrize("preset", [None, "pixels-large"])
def test_a_screen_is_learnt_there_by_default(preset):
    agent = quick_agent(ON_SCREEN, {"preset": preset})
    agent.train(600)
    assert agent.policy.network.device.type == "cuda"
    assert agent.batch_evaluate(20).eval_value == 1


@pytest.mark.parametrize(
    ("env", "values"),
    [
        (ON_SCREEN, {}),
        (partial(ON_SCREEN, gymnasium.spaces.Box(-1, 1)), {}),
        (Drift, {}),
        ("CartPole-v1", {"policy.model.memory": True}),
        ("CartPole-v1", {"policy.plan_with": "environment"}),
        ("Pendulum-v1", {}),
    ],
    ids=["screen", "screen with amounts", "grid", "memory", "simulator", "amounts"],
)
def test_what_was_learnt_there_plans_imagines_and_is_shipped_to_the_cpu(env, values):
    agent = quick_agent(env, {"policy.device": "cuda"} | values)
    agent.train(160)
    agent.save_pretrained("saved", seeds=0, video=False)
    agent.export_onnx("agent.onnx", seeds=None)
    source = {} if isinstance(env, str) else {"env": env}
    on_cpu = EfficientZeroAgent.from_pretrained("saved", cfg={"policy.device": "cpu"}, **source)
    observation, _ = (played := agent.make_env()).reset(seed=0)
    asked = {"new_episode": True} | ({"env": played} if "policy.plan_with" in values else {})
    there, here = (each.plan(observation, **asked) for each in (agent, on_cpu))
    assert there.value == pytest.approx(here.value, rel=0.02, abs=0.02)
    there, here = (each.imagine(observation, [here.action], **asked) for each in (agent, on_cpu))
    np.testing.assert_allclose(there.rewards, here.rewards, rtol=0.02, atol=0.02)


def test_rules_are_learnt_and_planned_in_there():
    agent = quick_agent(
        PushWithFlag, {"policy.device": "cuda", "policy.replay_ratio": 0.1, "policy.random_collect_steps": 1000}
    )
    agent.train(2400)
    assert agent.batch_evaluate(seeds=range(30)).eval_value >= 0.9


def test_logs_are_learnt_there():
    agent, cues = quick_agent(ON_SCREEN), ON_SCREEN().cues
    steps = [(cue, action) for cue in (0, 1) for action in (0, 1)] * 30
    agent.fit(
        [{"observations": [cues[c]] * 2, "actions": [a], "rewards": [c == a], "terminated": True} for c, a in steps],
        400,
    )
    assert agent.batch_evaluate(20).eval_value == 1
