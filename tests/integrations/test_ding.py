"""DI-engine's parts work in ours, and ours in DI-engine's."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from helpers import curves_of, quick_agent

from lzero_ext import EfficientZeroAgent
from lzero_ext.engine import imports as di_engine
from lzero_ext.engine.imports import BaseEnv, BaseEnvTimestep, old_gym
from lzero_ext.errors import ConfigError


class DingMatch(BaseEnv):
    """In LightZero's style: spaces made at the first reset, and the mask beside the observation."""

    def __init__(self):
        self.rng = None

    def seed(self, seed, dynamic_seed=True):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.observation_space, self.action_space = old_gym.spaces.Box(0, 1, (1,)), old_gym.spaces.Discrete(3)
        self.cue = self.rng.integers(2)
        return {"observation": np.array([self.cue]), "action_mask": np.array([1, 1, 0]), "to_play": -1}

    def step(self, action):
        assert action.shape == (1,)
        assert action[0] != 2
        reward = np.array([action[0] == self.cue], np.float32)
        return BaseEnvTimestep(self.reset(), reward, True, {})

    def close(self):
        self.rng = None

    def __repr__(self):
        return "DingMatch"


@pytest.mark.slow
def test_a_di_engine_environment_is_learnt():
    agent = EfficientZeroAgent(env=DingMatch)
    agent.train(3000)
    assert agent.batch_evaluate(20).eval_value == 1


@pytest.mark.filterwarnings("ignore")
def test_an_old_gym_environment_keeps_its_truncations_and_can_be_filmed():
    agent, ends = quick_agent(lambda: old_gym.make("CartPole-v1", max_episode_steps=5)), []
    agent.use(lambda ctx: ends.append((ctx.transitions.terminated.sum(), ctx.transitions.truncated.sum()))).train(40)
    assert np.sum(ends, axis=0).tolist() == [0, 8]
    assert agent.deploy(enable_save_replay=True).videos[0].stat().st_size > 0


def test_middleware_sees_the_context_wraps_the_pass_logs_and_stops():
    events = []

    def around(ctx):
        before = ctx.train_iter
        yield
        events.append((ctx.env_step, ctx.train_iter - before))
        ctx.stop = ctx.env_step == 48

    def measure(ctx):
        if ctx.train_output:
            ctx.info_for_logging["mine/rows"] = len(ctx.train_data.slots)

    agent = quick_agent().use(around, after="push").use(measure, after="learn")
    result = agent.train(1000)
    assert events[-3:] == [(40, 0), (44, 2), (48, 2)]
    assert (result.stopped_early, result.best_step) == (True, 48)
    assert curves_of(agent)["mine/rows"] == {44: 16, 48: 16}


def test_middleware_can_rework_transitions_but_not_break_them():
    def shape_rewards(ctx):
        ctx.transitions = ctx.transitions._replace(reward=ctx.transitions.reward * 3.0)

    agent = quick_agent().use(shape_rewards, after="collect")
    agent.train(40)
    assert (agent.replay.sample(16, np.random.default_rng(0)).rewards[0] == 3).all()
    agent.use(lambda ctx: ctx.transitions.action.fill(99), after="collect")
    with pytest.raises(ConfigError, match="action must be from 0 to 1"):
        agent.train(40)


def test_di_engines_own_middleware_can_end_a_run():
    from ding.framework.middleware import termination_checker

    assert quick_agent().use(termination_checker(max_env_step=50)).train(1000).train_steps == 52
    assert not di_engine.stock_task.finish


def test_our_policy_and_environment_run_under_di_engines_evaluator():
    from ding.worker import InteractionSerialEvaluator

    agent = quick_agent()
    agent.train(400)
    env_class, _, env_cfgs = di_engine.get_vec_env_setting(copy.deepcopy(agent.cfg.env))
    manager = di_engine.create_env_manager(agent.cfg.env.manager, [partial(env_class, cfg) for cfg in env_cfgs[:2]])
    manager.seed([7, 8], dynamic_seed=False)
    policy = di_engine.create_policy(agent.cfg.policy)
    policy.eval_mode.load_state_dict(agent.policy.eval_mode.state_dict())
    cfg = InteractionSerialEvaluator.default_config()
    cfg.update(n_episode=2, stop_value=1e9)
    with di_engine.root_logger_untouched():
        _, info = InteractionSerialEvaluator(cfg, manager, policy.eval_mode).eval()
    assert sorted(info["eval_episode_return"]) == sorted(agent.deploy(seed=[7, 8]).scores)


def test_the_eval_mode_takes_lightzeros_arguments():
    output = quick_agent().policy.eval_mode.forward(torch.zeros(2, 4), [[1, 0], [0, 1]], [-1, -1], ready_env_id=[5, 9])
    assert {env_id: int(entry["action"]) for env_id, entry in output.items()} == {5: 0, 9: 1}
