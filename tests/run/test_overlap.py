"""Evaluating while learning goes on changes nothing but the time that a run takes."""

import functools

import gymnasium
import pytest
from helpers import curves_of, learnt_by, quick_agent, same
from toys import GlobalNoise

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import EnvError
from lzero_ext.run.checkpoint import load_checkpoint

OFTEN = {"policy.eval_freq": 15, "policy.batch_size": 64, "policy.num_threads": 2, "env.n_evaluator_episode": 3}
ALONE = {"policy.num_threads": 1}


class Watched(gymnasium.Wrapper):
    def __init__(self, watch, is_noisy, is_evaluated=False):
        env = gymnasium.make("CartPole-v1")
        super().__init__(GlobalNoise(env) if is_noisy or is_evaluated else env)
        self.watch = lambda: watch(is_evaluated)

    def step(self, action):
        self.watch()
        return super().step(action)


def watched(watch=lambda _: None, is_noisy=False):
    """With noise from the global generator in training too, a resumed run could not rebuild its episodes."""
    return lambda is_evaluated=False: Watched(watch, is_noisy, is_evaluated)


def agent_in(name, env, values=None, **arguments):
    told = {} if isinstance(env, str) else {"env.eval_kwargs": {"is_evaluated": True}}
    return quick_agent(env, OFTEN | told | (values or {}), exp_name=name, **arguments)


def results_of(agent):
    scores = {tag: x for tag, x in curves_of(agent).items() if tag.startswith("test/") and tag != "test/seconds"}
    best = load_checkpoint(agent.exp_name)
    return scores, best["last_step"], best["score"], best["model"], learnt_by(agent)


@functools.cache
def waited_for(is_noisy=False):
    agent = agent_in("waited", watched(is_noisy=is_noisy), ALONE)
    agent.train(200)
    assert len(curves_of(agent)["test/reward"]) == 5
    return results_of(agent)


def steps_and_scores(values=None, use=None, **arguments):
    """The agent, and whether any score was still to come when training took a step."""
    late = []
    env = watched(lambda is_evaluated: late.append(not is_evaluated and agent._trainer._evaluations._running), True)
    agent = agent_in("run", env, values, **arguments)
    if use:
        agent.use(use)
    agent.train(200)
    return agent, any(late)


def test_scores_checkpoints_and_weights_are_those_of_a_run_that_waits():
    agent, overlapped = steps_and_scores()
    assert overlapped
    assert same(results_of(agent), waited_for(is_noisy=True))


@pytest.mark.parametrize(
    ("env_id", "steps"), [("Pendulum-v1", 100), pytest.param("lzero_ext/Crate-v0", 700, marks=pytest.mark.slow)]
)
def test_so_they_are_with_continuous_actions_and_with_rules(env_id, steps):
    values = {"env.eval_max_episode_steps": 200, "policy.eval_freq": steps // 7}
    agents = [agent_in(str(i), env_id, values | threads) for i, threads in enumerate([ALONE, {}])]
    for agent in agents:
        agent.train(steps)
    assert same(*map(results_of, agents))
    assert agents[1].policy.planner.is_ready == ("Crate" in env_id)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"values": ALONE},
        {"values": {"env.stop_value": 1000}},
        {"values": {"env.collector_env_num": 1}},
        {"use": lambda ctx: None},
        {"before_evaluation": lambda agent: None},
    ],
)
def test_a_score_is_waited_for_wherever_its_coming_late_could_matter(arguments):
    assert not steps_and_scores(**arguments)[1]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("in_evaluation", "resumed_with"), [(True, None), (True, ALONE), (False, {})])
def test_an_evaluation_that_was_cut_short_is_played_with_its_own_weights(in_evaluation, resumed_with):
    def stop_once(is_evaluated):
        running = agent._trainer._evaluations._running
        if is_evaluated == in_evaluation and running and running["last_iter"] >= 30 and not stops:
            stops.append(agent.interrupt())

    agent, stops = agent_in("run", watched(stop_once)), []
    assert agent.train(200).stopped_early
    assert len(curves_of(agent)["test/reward"]) == 1
    if resumed_with is not None:
        agent = EfficientZeroAgent.resume("run", cfg=resumed_with, env=watched())
    agent.finish()
    assert same(results_of(agent), waited_for())


def test_a_fault_in_an_evaluation_is_reported_and_the_run_can_go_on():
    def fail_once(is_evaluated):
        if is_evaluated and not faults:
            faults.append(agent.env_steps)
            raise OSError("the cable is loose")

    agent, faults = agent_in("run", watched(fail_once)), []
    with pytest.raises(EnvError, match="the cable is loose"):
        agent.train(200)
    agent.finish()
    assert len(curves_of(agent)["test/reward"]) == 5


@pytest.mark.parametrize("threads", [1, 2])
def test_long_evaluations_come_less_often(threads):
    values = {"policy.eval_freq": None, "policy.num_threads": threads, "env.n_evaluator_episode": 20}
    values |= {"env.evaluator_env_num": 20, "policy.replay_ratio": 4, "policy.eval_num_simulations": 1}
    agent = quick_agent("MountainCar-v0", values)
    agent.train(200)
    assert set(curves_of(agent)["test/length"].values()) == {200}
    first, second, third, *_ = curves_of(agent)["test/reward"]
    assert (second - first, third - second) == (pytest.approx(25, abs=4), pytest.approx(50, abs=4))


def test_a_fault_in_training_does_not_lose_the_score_that_was_on_its_way():
    def fail(is_evaluated):
        if not is_evaluated and agent.policy.learner.updates >= 15:
            raise OSError("the cable is loose")

    agent = agent_in("run", watched(fail))
    with pytest.raises(EnvError, match="the cable is loose"):
        agent.train(200)
    best = load_checkpoint("run")
    assert best["score"] == pytest.approx(waited_for()[0]["test/reward"][best["last_step"]])
