"""Fair comparisons, batches, VectorEnvs and the ONNX file."""

import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import ROOT, curves_of, frames_of, quick_agent
from scipy import stats
from toys import Aim, Drift, GlobalNoise, Masked, Match, Painted, Spot, Steady

from lzero_ext import EfficientZeroAgent, Transitions
from lzero_ext.cli import main
from lzero_ext.errors import CheckpointError, ConfigError
from lzero_ext.integrations.onnx.export import as_function

CARTPOLE = ROOT / "agents" / "CartPole-v1"


class Lottery(Steady):
    """Pays its seed and the action."""

    def __init__(self, bonus=0):
        super().__init__(length=1)
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        self.ticket = seed % 1000 + self.bonus
        return super().reset()

    def step(self, action):
        return np.zeros(1, np.float32), self.ticket + int(action), True, False, {}


def test_training_evaluates_in_another_environment_and_on_given_seeds():
    for agent in (
        quick_agent(Lottery, {"env.eval_seeds": [1, 5]}, eval_env=partial(Lottery, 5000)),
        quick_agent(Lottery, {"env.eval_seeds": [1, 5], "env.eval_kwargs.bonus": 5000}),
    ):
        agent.train(8)
        assert curves_of(agent)["test/reward"] == {8: 5003}
        assert next(agent.replay.transitions()).reward.max() < 1002
        assert agent.batch_evaluate(seeds=[7]).scores == [5007]
    assert quick_agent(Lottery).batch_evaluate(seeds=[7, 2], env=partial(Lottery, 10)).scores == [17, 12]
    with pytest.raises(CheckpointError, match="not those of the training environment"):
        quick_agent(Lottery).batch_evaluate(env="CartPole-v1")


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_comparison_is_paired(manager):
    choices = iter([1, 1, 0, 1, 0])
    found = quick_agent(Lottery, {"env.manager.type": manager}).compare(lambda _: next(choices), [900, 3, 50, 400, 8])
    assert (found.agent.scores, found.baseline.scores) == ([900, 3, 50, 400, 8], [901, 4, 50, 401, 8])
    reference = stats.ttest_rel(found.agent.scores, found.baseline.scores).confidence_interval()
    assert (found.difference, found.interval) == (pytest.approx(-0.6), pytest.approx(tuple(reference)))


def test_both_sides_meet_the_same_chance_whatever_the_baseline_draws():
    agent = EfficientZeroAgent.from_pretrained(CARTPOLE, env=lambda: GlobalNoise(gymnasium.make("CartPole-v1", 30)))
    seen = [], []
    for log, draws in zip(seen, (0, 3), strict=True):
        agent.compare(lambda x, log=log, n=draws: log.append(x) or int(np.random.rand(n).sum() * 0), 2)  # noqa: NPY002
    assert np.array_equal(*seen)


def test_a_baseline_gets_the_mask_and_may_be_an_agent():
    agent = quick_agent(Masked)
    assert agent.compare(lambda _, action_mask: np.flatnonzero(action_mask)[-1], 2).baseline.eval_value == 3
    assert agent.compare(agent, 2).interval == (0, 0)


def shaken(agent):
    """With weights that are far from their start, where many heads are zero."""
    agent.train(48)
    state, generator = agent.policy.learn_mode.state_dict(), torch.Generator().manual_seed(0)
    for name, _ in agent.policy.network.model.named_parameters():
        state["model"][name] += 0.1 * torch.randn(state["model"][name].shape, generator=generator)
    agent.policy.learn_mode.load_state_dict(state)
    return agent


def in_space(observations, actions):
    observations.seed(0)
    cues = [observations.sample() for _ in range(2)]
    return partial(Match, observations, cues, actions)


NESTED = spaces.Dict(b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3])]), a=spaces.Box(0, 1))
PICTURE = spaces.Dict(image=spaces.Box(0, 1, (16, 16)), flags=spaces.MultiBinary(2))
UNBOUNDED = spaces.Box(np.float32([-np.inf, 0, -np.inf, 2]), np.float32([np.inf, np.inf, 1, 5]))
SHAPES = {
    "nested": (in_space(NESTED, spaces.Discrete(3, start=-1)), {}),
    "picture": (in_space(PICTURE, spaces.MultiDiscrete([3, 2], start=[1, 0])), {}),
    "unbounded": (in_space(spaces.Box(-1, 1, (2, 3)), UNBOUNDED), {}),
    "discretised": (
        in_space(spaces.Discrete(9), spaces.Box(0, 4, (2,))),
        {"env.manually_discretization": True, "env.each_dim_disc_size": 2},
    ),
    "stacked": (Drift, {"policy.model.frame_stack_num": 2}),
    "classic": (partial(Spot, (12, 12, 3), high=255), {"preset": "classic"}),
}


@pytest.mark.parametrize("shape", [x if x == "nested" else pytest.param(x, marks=pytest.mark.slow) for x in SHAPES])
def test_the_file_acts_as_a_search_that_visits_each_action_once(shape, tmp_path):
    env, values = SHAPES[shape]
    slots = {"nested": 3, "picture": 6, "unbounded": 8, "discretised": 4}.get(shape, 2)
    one_visit = {"policy.num_simulations": slots, "policy.gumbel_visit_offset": 1e4, "policy.gumbel_value_scale": 1e-3}
    agent = shaken(quick_agent(env, values | one_visit))
    agent.export_onnx("agent.onnx", seeds=None)
    played, space = as_function(tmp_path / "agent.onnx", agent._description), env().observation_space
    space.seed(1)
    seen = [space.sample() for _ in range(40)]
    ours, theirs = ([act(x, None, i % 5 == 0) for i, x in enumerate(seen)] for act in (agent._as_controller(), played))
    assert all(env().action_space.contains(action) for action in theirs)
    assert np.mean([np.allclose(a, b, atol=1e-3) for a, b in zip(ours, theirs, strict=True)]) >= 0.95


@pytest.mark.slow
def test_the_file_needs_only_onnxruntime_and_takes_a_batch():
    assert main(["export", str(CARTPOLE), "--out", "cart.onnx", "--set", "env.eval_max_episode_steps=100"]) == 0
    code = """
import numpy, onnxruntime, sys
session = onnxruntime.InferenceSession("cart.onnx")
tilted = numpy.float32([[0, 0, 0.1, 1], [0, 0, -0.1, -1], [0, 0, 0.1, 1]])
masks = numpy.array([[1, 1], [1, 1], [1, 0]], bool)
feeds = {"observation": tilted}, {"observation": tilted, "action_mask": masks}
print(*(session.run(["action"], feed)[0].tolist() for feed in feeds), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1, 0, 1] [1, 0, 0] False\n"


def test_an_agent_that_had_masks_needs_one_and_its_file_is_scored():
    agent = quick_agent(partial(Masked, "observation"))
    agent.train(200)
    found = agent.export_onnx("agent.onnx", seeds=range(3))
    assert str(found).startswith(f"ONNX file {found.agent.eval_value:.5g}, full search")
    assert found.agent.eval_value == found.baseline.eval_value == 3
    assert [given.name for given in onnxruntime.InferenceSession("agent.onnx").get_inputs()] == ["time", "action_mask"]


def test_sampled_combinations_are_exported():
    env = partial(Aim, spaces.MultiDiscrete([3, 3]), [[0, 2], [1, 0]])
    agent = quick_agent(env, {"env.max_listed_actions": 1, "policy.batch_size": 64})
    agent.train(600)
    assert agent.export_onnx("agent.onnx").agent.eval_value == 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("shape", ["nested", "unbounded", "stacked"])
def test_a_batch_gets_each_rows_own_action(shape):
    env, values = SHAPES[shape]
    agent, space = shaken(quick_agent(env, values)), env().observation_space
    episodes = [[space.sample() for _ in range(3)] for _ in range(4)]
    alone = [[agent.act(x, new_episode=t == 0) for t, x in enumerate(episode)] for episode in episodes]
    for t, rows in enumerate(zip(*episodes, strict=True)):
        batch = gymnasium.vector.utils.concatenate(space, rows, gymnasium.vector.utils.create_empty_array(space, 4))
        assert np.allclose(agent.act(batch, new_episode=t == 0), [episode[t] for episode in alone], atol=1e-5)


def test_each_row_of_a_batch_has_its_mask():
    assert quick_agent(Masked).act(np.array([0, 1]), [[0, 1, 0], [0, 0, 1]]).tolist() == [1, 2]


class Counter(Masked):
    """Episodes of differing lengths, whose observation counts the steps."""

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, action == 2 and observation == 2, info


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_env_gives_only_real_steps_in_each_mode(mode):
    agent = quick_agent(lambda: SyncVectorEnv([Counter] * 3, autoreset_mode=mode), {"policy.model.frame_stack_num": 2})
    assert 200 <= agent.train(200).train_steps == len(agent.replay) < 203
    steps = Transitions.join(list(agent.replay.transitions()))
    before, now, after = (x.argmax(1) for x in (*np.split(steps.observation, 2, 1), steps.next_observation[:, 7:]))
    assert (after == now + 1).all()
    assert (before == (now - 1).clip(0)).all()
    assert (steps.terminated == (after == 6)).all()
    assert (steps.legal[:, 2] == now % 2).all()
    assert set(agent.batch_evaluate(7).lengths) <= {2, 6}


@pytest.mark.slow
def test_a_batched_simulator_is_learnt_evaluated_and_resumed():
    simulator = gymnasium.make_vec("CartPole-v1", 16)
    agent = EfficientZeroAgent(env=simulator, exp_name="run", cfg={"log.progress": False})
    assert agent.train(4000).best_reward > 150
    assert agent.cfg.env.collector_env_num == 16
    assert len(agent.batch_evaluate(20).scores) == 20
    resumed = EfficientZeroAgent.resume("run", env=partial(gymnasium.make_vec, "CartPole-v1", 16))
    assert resumed.train(32).train_steps >= agent.env_steps + 32


def test_a_vector_env_is_filmed_and_compared_and_not_shared():
    def make(render_mode=None):
        envs = [Painted() for _ in range(2)]
        for env in envs:
            env.render_mode = render_mode
        return SyncVectorEnv([lambda env=env: env for env in envs])

    agent, one = quick_agent(make), make()
    assert len(frames_of(agent.deploy(enable_save_replay=True).videos[0])) == 6
    assert agent.compare(lambda _: 0, 2).baseline.scores == [5, 5]
    with pytest.raises(ConfigError, match="same VectorEnv twice"):
        quick_agent(lambda: one).train(4)


@pytest.mark.slow
def test_far_more_search_does_not_cost_the_shipped_lander():
    cfgs = ({"policy.eval_num_simulations": count} for count in (16, 512))
    agents = (EfficientZeroAgent.from_pretrained(ROOT / "agents" / "LunarLander-v3", cfg=cfg) for cfg in cfgs)
    usual, deep = (agent.batch_evaluate(seeds=range(1000, 1030)).eval_value for agent in agents)
    assert deep > usual - 10
