"""A single simulator or rig, and simulators that allow one instance in a process."""

import multiprocessing
import os
from functools import partial

import pytest
from helpers import frames_of, learnt_by, quick_agent, same
from toys import Match, Painted

from lzero_ext import EfficientZeroAgent, Transitions
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.run.checkpoint import load_checkpoint

ONE = {"env.collector_env_num": 1, "env.evaluator_env_num": 1, "policy.eval_freq": 20}


class Rig(Match):
    """Objects to a reset before its episode has ended, and to any use once it is closed."""

    def __init__(self):
        super().__init__(length=7)
        self.steps, self.is_closed = self.length, False

    def reset(self, **options):
        assert self.steps == self.length
        assert not self.is_closed
        return super().reset(**options)

    def close(self):
        self.is_closed = True


def test_one_object_is_trained_and_scored_and_never_cut():
    rig, calls, scored_at = Rig(), [], []
    agent = quick_agent(lambda: calls.append(1) or rig, ONE | {"policy.batch_size": 64})
    result = agent.use(lambda ctx: ctx.evaluation and scored_at.append(ctx.env_step)).train(600)
    assert len(scored_at) > 10
    assert all(step % 7 == 0 for step in scored_at)
    assert load_checkpoint(f"{agent.exp_name}/ckpt/ckpt_latest.pth.tar")["last_step"] == result.train_steps == 600
    assert agent.batch_evaluate(5).eval_value == result.best_reward == 7
    assert agent.train(10).train_steps == 610
    assert calls == [1]
    agent.close()
    assert rig.is_closed


def test_a_call_that_ends_before_any_evaluation_still_gets_a_score():
    assert quick_agent(Rig, ONE).train(10).best_step == 10


@pytest.mark.mostly_slow
@pytest.mark.parametrize("stop", [140, 143])
def test_it_resumes_exactly_between_episodes_and_if_asked_within_one(stop):
    values = ONE | {"save.replay_on_single_instance": stop % 7 > 0}
    whole, first = quick_agent(Rig, ONE), quick_agent(Rig, values, exp_name="run")
    whole.train(200)
    first.train(stop)
    resumed = EfficientZeroAgent.resume("run", env=Rig)
    resumed.train(200 - stop)
    assert same(learnt_by(resumed), learnt_by(whole))


@pytest.mark.parametrize("elsewhere", [{}, {"eval_env": Match}])
def test_it_is_never_driven_unasked(elsewhere):
    calls = []

    class Watched(Match):
        def reset(self, **options):
            calls.append("reset")
            return super().reset(**options)

        def step(self, action):
            calls.append("step")
            return super().step(action)

    make = partial(Watched, length=50)
    agent = quick_agent(make, ONE | {"env.evaluator_env_num": 1 + len(elsewhere)}, exp_name="run", **elsewhere)
    assert not calls
    agent.train(60)
    agent.train(5)
    agent.close()
    for go_on in (lambda: agent, lambda: EfficientZeroAgent.resume("run", env=make, **elsewhere)):
        calls.clear()
        (current := go_on()).train(3)
        assert calls == ["reset", "step", "step", "step"]
    steps = Transitions.join(list(current.replay.transitions()))
    assert steps.truncated.sum() >= 2


def test_one_object_for_several_environments_is_refused():
    rig = Match()
    with pytest.raises(ConfigError, match=r"same environment twice.*collector_env_num and env.evaluator_env_num to 1"):
        quick_agent(lambda: rig).train(10)


class Exclusive(Painted):
    """Only one can be open in a process, and with `once`, only one can ever start there."""

    taken = frozenset()

    def __init__(self, once=False):
        if os.getpid() in Exclusive.taken:
            raise RuntimeError("the licence is in use")
        super().__init__()
        Exclusive.taken, self.once = {os.getpid()}, once
        child = multiprocessing.Process(target=int)
        child.start()
        child.join()

    def close(self):
        Exclusive.taken = Exclusive.taken if self.once else frozenset()


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "values",
    [ONE, {"env.manager.type": "subprocess"}, ONE | {"env.manager.type": "subprocess"}],
)
def test_a_simulator_that_starts_once_is_trained_and_filmed(values, monkeypatch):
    monkeypatch.setattr(Exclusive, "taken", frozenset())
    agent = quick_agent(partial(Exclusive, once=True), values)
    for _ in range(2):
        assert agent.train(48).best_reward == 5
        assert len(frames_of(agent.deploy(enable_save_replay=True).videos[0])) == 6


def test_a_second_instance_that_fails_gets_the_remedies(monkeypatch):
    monkeypatch.setattr(Exclusive, "taken", frozenset())
    with pytest.raises(EnvError, match=r"(?s)licence is in use.*single instance.*subprocess"):
        quick_agent(Exclusive).train(8)
    assert not Exclusive.taken
