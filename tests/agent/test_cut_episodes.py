"""Evaluation episodes that reach env.eval_max_episode_steps."""

import json
import math
from pathlib import Path

import pytest
from helpers import curves_of, quick_agent
from toys import Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.algorithm.results import EvalReturn, Record

LIMIT = {"env.eval_max_episode_steps": 6}


class AsLongAsItsSeed(Steady):
    def reset(self, *, seed=None, options=None):
        self.length = seed
        return super().reset()

    def step(self, action):
        return *super().step(action)[:4], {"is_success": True}


def test_a_cut_episode_is_reported_apart_and_keeps_its_place():
    result = quick_agent(AsLongAsItsSeed, LIMIT).deploy(seed=[2, 9, 6])
    assert result.scores == pytest.approx([2, math.nan, 6], nan_ok=True)
    assert (result.eval_value, result.eval_value_std, result.cut_returns, result.lengths) == (4, 2, [6], [2, 6, 6])
    assert str(result) == (
        "Score 4 ± 2 over 2 episodes, success rate 100%\n"
        "1 of 3 episodes were cut after 6 steps and are not scored. They had earned 6 on average."
    )


def test_a_comparison_pairs_only_whole_episodes():
    agent = quick_agent(AsLongAsItsSeed, LIMIT)
    found = agent.compare(lambda _: 0, [2, 9, 6])
    assert (found.difference, found.interval, found.cut_seeds) == (0, (0, 0), [9])
    assert "on 2 seeds\nAgent: 1 of 3 episodes were cut" in str(found)
    assert str(agent.compare(lambda _: 0, [8, 9])).startswith("No seed has a score")


@pytest.mark.parametrize(("seeds", "stops"), [([5, 6], True), ([5, 7], False)])
def test_only_whole_evaluations_reach_the_stop_value(seeds, stops):
    values = LIMIT | {"env.stop_value": 3, "env.eval_seeds": seeds, "policy.eval_freq": 2}
    assert quick_agent(AsLongAsItsSeed, values).train(80).stopped_early == stops


def test_an_endless_task_has_best_weights_but_no_score():
    def endless():
        return Steady(length=-1)

    quick_agent(endless, LIMIT, exp_name="run").train(48)
    agent = EfficientZeroAgent.resume("run", env=endless)
    assert agent.train(8).best_reward is None
    json.loads(Path("run/summary.json").read_text(), parse_constant=pytest.fail)
    curves = curves_of(agent)
    assert (curves["test/cut_return"], "test/reward" in curves) == ({48: 6, 56: 6}, False)
    result = agent.best.batch_evaluate(2)
    assert math.isnan(result.eval_value)
    assert str(result).startswith("No score\n2 of 2 episodes were cut")


def test_ending_only_the_easy_episodes_does_not_rank_higher():
    steady = EvalReturn(-20, 0, [-20, -20], [20, 20], None)
    lucky = EvalReturn(-13, 0, [-13, math.nan], [13, 200], None, cut_returns=[-200])
    assert (steady.merit, lucky.merit) == (-20, -106.5)
    record = Record(1, 0, 0)
    stalling = EvalReturn(1, 0, [1, math.nan], [5, 9], None, record=record, elo=record.elo, cut_returns=[0])
    assert stalling.merit == 0


def test_a_cut_game_is_no_draw():
    result = quick_agent("pettingzoo/tictactoe_v3", {"env.eval_max_episode_steps": 1}).batch_evaluate(4)
    assert (result.record, result.elo, len(result.cut_returns)) == ((0, 0, 0), None, 4)
