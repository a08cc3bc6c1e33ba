"""Each setting reaches the run. What the parts compute is tested beside them, on worked numbers."""

import math
from functools import partial

import numpy as np
import pytest
from helpers import QUICK, curves_of, quick_agent, settings_with, weights_of
from toys import Pushed, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.algorithm.schedules import Schedules, easing
from lzero_ext.config.nested import flatten
from lzero_ext.errors import ConfigError
from lzero_ext.model import StateModel

PRIORITY, PUCT = {"use_priority": True}, {"search": "puct"}
CLASSIC, PREFIX, REANALYSE = {"model.num_q_heads": 0}, {"use_value_prefix": True}, {"use_reanalyze": True}
AGE = CLASSIC | {"off_policy_method": "age", "off_policy_tau": 0.01}
EPSILON = {"eps.eps_greedy_exploration_in_collect": True}
CHANGES = [  # what it needs, and the change
    ({}, PREFIX),
    (PREFIX, {"lstm_horizon_len": 2}),
    ({}, {"search_weight": 1}),
    ({}, {"q_loss_weight": 3}),
    ({}, {"random_action_share": 0}),
    ({}, {"td_steps": 1}),
    ({}, {"advantage_learning": False}),
    ({}, {"td_lambda": 0.5}),
    ({}, {"consistency_target": "state"}),
    (CLASSIC, {"backup": "mean"}),
    ({}, {"model.self_supervised_learning_loss": False}),
    ({}, {"model.normalize_observations": False}),
    ({}, {"off_policy_correction": False}),
    (AGE, {"off_policy_tau": 0.002}),
    (CLASSIC, {"use_root_value": True}),
    ({}, REANALYSE),
    (REANALYSE, {"reanalyze_interval": 5}),
    (REANALYSE, {"reanalyze_batch_size": 5}),
    (REANALYSE | PUCT, {"reanalyze_noise": False}),
    ({}, {"use_target_network": False}),
    ({}, {"target_update": "copy"}),
    ({}, {"target_update_freq": 3}),
    ({}, PRIORITY),
    (PRIORITY, {"priority_prob_alpha": 1}),
    (PRIORITY, {"priority_prob_beta": 1}),
    (PRIORITY, {"max_priority": 2}),
    (PRIORITY, {"use_max_priority_for_new_data": False}),
    ({}, PUCT),
    (PUCT, {"root_dirichlet_alpha": 5}),
    ({}, {"fixed_temperature_value": 0}),
    ({}, {"manual_temperature_decay": True, "threshold_training_steps_for_final_temperature": 4}),
    ({}, EPSILON),
    ({}, {"piecewise_decay_lr_scheduler": True, "threshold_training_steps_for_final_lr": 10}),
    ({}, {"reward_scale": 5}),
    ({}, {"replay_buffer_size": 60}),
]


def trained(policy, steps=200, env="CartPole-v1", **arguments):
    agent = quick_agent(env, {f"policy.{key}": value for key, value in policy.items()}, **arguments)
    return agent, agent.train(steps)


@pytest.mark.slow
@pytest.mark.parametrize(("base", "change"), CHANGES, ids=[next(iter(change)) for _, change in CHANGES])
def test_the_setting_changes_what_is_learnt(base, change):
    assert not weights_of(trained(base)[0]).equal(weights_of(trained(base | change)[0]))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "change", "curve", "values"),
    [
        ("FrozenLake-v1", {"adapt_to_chance": False}, "train/chance", (1, 0)),
        (partial(Pushed, "terminated"), {"q_head_reduction": "mean"}, "train/min_q_share", (1, 0)),
        (Pushed, {"q_head_reduction": "min"}, "train/min_q_share", (0, 1)),
    ],
)
def test_a_rule_that_follows_the_data_is_logged_and_has_a_switch(env, change, curve, values):
    steps = 400 if isinstance(env, str) else 60
    agents = [trained(policy, steps, env)[0] for policy in ({}, change)]
    assert tuple(curves_of(agent)[curve][steps] for agent in agents) == values
    assert not weights_of(agents[0]).equal(weights_of(agents[1]))


def test_with_the_three_additions_off_it_is_muzero():
    paper, muzero = quick_agent(values={"preset": "paper"}), quick_agent(values={"preset": "muzero"})
    differing = {key for key, value in paper.cfg.policy.items() if muzero.cfg.policy[key] != value}
    assert differing == {"use_value_prefix", "off_policy_correction", "off_policy_method", "use_root_value", "model"}
    muzero.train(100)
    assert not any(name.startswith(("lstm", "projector")) for name in muzero.policy.learn_mode.state_dict()["model"])
    assert set(curves_of(muzero)["train/consistency_loss"].values()) == {0}


def test_reanalyse_keeps_targets_fresh_and_refreshes_priorities():
    fresh, stale = (trained(CLASSIC | {"use_reanalyze": on}, 280)[0].replay.statistics(60) for on in (True, False))
    assert fresh.mean_staleness < 12
    assert stale.mean_staleness > 30
    # One sample of 16 cannot lower the mean of 400 priorities that start at 1, so reanalyse did.
    values = CLASSIC | PRIORITY | {"random_collect_steps": 400, "reanalyze_interval": 1}
    assert trained(values, 408)[0].replay.statistics(0).mean_priority < 0.5


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("policy", "updates"),
    [
        ({"replay_ratio": 0.1}, 16),
        ({"replay_ratio": 1}, 160),
        ({"update_per_collect": 2}, 80),
        ({"update_per_collect": 7, "n_sample": 50}, 21),
        ({"update_per_collect": 7, "n_episode": 8}, 28),
        ({"random_collect_steps": 0}, 94),  # the first three collects do not fill a batch
    ],
)
def test_the_number_of_updates(policy, updates):
    assert trained(policy, env=Steady)[1].updates == updates


def test_max_use_makes_learning_wait_for_data():
    agent, result = trained({"max_use": 2, "replay_ratio": 1})
    assert result.updates == 200 * 2 // QUICK["policy.batch_size"]
    assert agent.replay.statistics(0).mean_use == 2


def test_the_warm_up_hook_reworks_what_is_stored():
    seen = []

    def bonus(data):
        seen.append(data)
        return data._replace(reward=data.reward + 4).select(data.env_id != 1)

    agent = quick_agent(
        Steady, {"policy.random_collect_steps": 400, "policy.random_collect_episode_num": 8}, warmup_hook=bonus
    )
    agent.train(20)
    assert not len(agent.replay)
    assert agent.train(20).updates == 0
    assert [(len(data.action), data.truncated.sum()) for data in seen] == [(40, 8)]
    assert len(agent.replay) == 30
    assert (agent.replay.sample(30, np.random.default_rng(0)).rewards[0] == 5).all()
    assert agent.train(20).updates == 10


@pytest.mark.parametrize(
    "hook",
    [lambda data: None, lambda data: data._replace(action=data.action + 9), lambda data: data._replace(reward=[1])],
)
def test_a_warm_up_hook_that_returns_nonsense_is_named(hook):
    with pytest.raises(ConfigError, match="warmup_hook must return"):
        trained({}, warmup_hook=hook)


def test_eval_freq_counts_updates():
    assert list(curves_of(trained({"eval_freq": 15})[0])["test/reward"]) == [72, 100, 132, 160, 192, 200]


def test_stop_value_ends_training():
    result = quick_agent(Steady, {"env.stop_value": 5, "policy.eval_freq": 10}).train(1000)
    assert (result.train_steps, result.stopped_early) == (60, True)


def test_episode_limits(caplog):
    agent = quick_agent(
        lambda: Steady(length=-1), {"env.collect_max_episode_steps": 4, "env.eval_max_episode_steps": 9}
    )
    assert agent.train(64).train_episodes == 16
    assert agent.batch_evaluate().lengths == [9, 9]
    assert "env.eval_max_episode_steps = 9" in caplog.text


@pytest.mark.parametrize(
    ("heads", "loaded", "shares"),
    [(2, 0, [1, 1, 1]), (2, 200, [0.005, 0.5, 1]), (2, 10**6, [0.0002, 0.02, 1]), (0, 200, [1, 1, 1])],
)
def test_loaded_q_heads_are_eased_into_their_learning_rate(heads, loaded, shares):
    settings = settings_with(model={"num_q_heads": heads}).policy
    assert [easing(own, loaded + own, settings) for own in (0, 99, 6000)] == pytest.approx(shares)


def test_schedules_on_worked_numbers():
    eps = {"eps_greedy_exploration_in_collect": True, "start": 1, "end": 0.2, "decay": 100}
    plan = Schedules(settings_with(manual_temperature_decay=True, piecewise_decay_lr_scheduler=True, eps=eps))
    steps = (0, 499, 500, 750, 1000, 5000)
    assert [plan.temperature(step, 0) for step in steps] == [1, 1, 0.5, 0.25, 0.25, 0.25]
    assert [plan.learning_rate(step, 0) * 1e3 for step in steps] == pytest.approx([3, 3, 0.3, 0.3, 0.03, 0.03])
    assert [Schedules(settings_with()).learning_rate(0, n) for n in (0, 900, 10**6)] == pytest.approx(
        [3e-3, 15e-4, 3e-4]
    )
    assert Schedules(settings_with(lr_decay_updates=None)).learning_rate(0, 900) == 3e-3
    assert [plan.beta(step) for step in (0, 500, 1000, 5000)] == pytest.approx([0.4, 0.7, 1, 1])
    assert [plan.epsilon(step) for step in (0, 50, 100, 900)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert Schedules(settings_with(eps=eps | {"type": "exp"})).epsilon(100) == pytest.approx(0.2 + 0.8 / math.e)


def test_the_papers_schedules_span_the_train_call_unless_a_length_is_given():
    def trained(values):
        agent = quick_agent(
            values={"preset": "paper", "policy.num_simulations": 4, "policy.replay_ratio": 0.25} | values
        )
        agent.train(120)
        return weights_of(agent), curves_of(agent)["train/temperature"][120]

    weights, temperature = trained({})
    assert temperature == 0.25
    assert weights.equal(trained({"max_env_step": 120})[0])
    assert not weights.equal(trained({"policy.off_policy_correction": False})[0])
    assert trained({"max_env_step": 1000})[1] == 1


def test_q_heads_change_nothing_else_in_the_paper_preset_and_a_model_that_overrules_it_is_named():
    paper, with_q = (
        flatten(quick_agent(values={"preset": "paper"} | more).policy.settings.model_dump())
        for more in ({}, {"policy.model.num_q_heads": 2})
    )
    assert [key for key in paper if paper[key] != with_q[key]] == ["model.num_q_heads"]
    with pytest.warns(UserWarning, match="decides policy.use_value_prefix, policy.model.num_q_heads.* preset muzero"):
        EfficientZeroAgent("CartPole-v1", model=StateModel(4, 2), cfg={"preset": "muzero"})
