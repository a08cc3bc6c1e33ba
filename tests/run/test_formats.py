"""What earlier releases stored still opens. The files in data/ are never made again; a new format adds new ones."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
from helpers import ROOT, quick_agent
from make_release_fixtures import CASES, RELEASES, next_losses, plans

from lzero_ext import EfficientZeroAgent, ReplayBuffer, Transitions, resume_seeds, write_report
from lzero_ext.disk.store import Store
from lzero_ext.report.reading import read_groups
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder

DATA = ROOT / "tests" / "data"


def test_a_save_of_format_1_resumes():
    agent = EfficientZeroAgent.resume(shutil.copytree(DATA / "seeds_format_1" / "seed_1", "run"))
    assert (agent.env_steps, agent.steps_left, agent.policy.learner.updates, len(agent.replay)) == (120, 80, 20, 120)
    result = agent.finish()
    assert (result.train_steps, result.updates) == (200, 40)


def test_a_plan_of_format_1_is_finished():
    result = resume_seeds(shutil.copytree(DATA / "seeds_format_1", "runs"), jobs=1)
    assert [(run.seed, run.steps) for run in result.runs] == [(1, 200), (2, 200)]


def test_replay_data_of_format_1_loads():
    """It is `random_buffer` of helpers.py, with 40 transitions in 32 slots, after one batch of 8."""
    buffer = ReplayBuffer.load(DATA / "replay_format_1")
    held, statistics = Transitions.join(list(buffer.transitions())), buffer.statistics(10)
    assert (buffer.count(), held.terminated.sum(), held.action.sum()) == (28, 2, 10)
    assert (held.reward.sum(), held.observation.sum(), statistics.max_priority) == pytest.approx(
        (35.481, 13.657, 0.938), abs=1e-3
    )
    assert (statistics.mean_use * buffer.count(), statistics.mean_staleness) == pytest.approx((8, 10))


def test_the_data_of_a_save_of_format_1_starts_a_run():
    assert len(quick_agent(replay=DATA / "seeds_format_1" / "seed_1").replay) == 120


def test_a_run_folder_from_before_there_were_saves_is_reported():
    (run,) = read_groups([DATA / "run_format_1"])[0].runs
    seconds, scores = run.score_by_time()
    assert (scores[-1], seconds[-1]) == pytest.approx((439.1, run.seconds["all"]), abs=0.01)
    assert "It has no save" in write_report(DATA / "run_format_1", "out.html").read_text(encoding="utf-8")


STORED = [(release, name) for release, cases in RELEASES.items() for name in cases]


def resumed(release, name):
    folder = shutil.copytree(DATA / release / name / "run", "run")
    return EfficientZeroAgent.resume(folder, **RELEASES[release][name][2]())


def assert_plans_as_stored(agent, release, name):
    expected = json.loads((DATA / release / name / "expected.json").read_text())
    for field, values in plans(agent).items():
        stored = np.array(expected["plans"][field])
        was_given = ~np.isnan(stored)  # those releases gave no Q for an unvisited action
        np.testing.assert_allclose(np.array(values)[was_given], stored[was_given], rtol=2e-4, atol=2e-5, err_msg=field)
    return expected


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_saved_agent_gives_the_same_values(release, name):
    agent = EfficientZeroAgent.from_pretrained(DATA / release / name / "agent", **RELEASES[release][name][2]())
    assert_plans_as_stored(agent, release, name)


@pytest.mark.parametrize("name", RELEASES["293ec86"])
def test_a_run_that_293ec86_saved_gives_the_same_values_and_finishes(name):
    agent = resumed("293ec86", name)
    assert_plans_as_stored(agent, "293ec86", name)
    budget, updates = agent.env_steps + agent.steps_left, agent.policy.learner.updates
    assert len(agent.replay) >= agent.env_steps < budget
    result = agent.finish()
    assert result.train_steps >= budget
    assert result.updates > updates


@pytest.mark.parametrize("name", CASES)
def test_a_run_that_f2bca4e_saved_gives_the_same_values_and_losses_and_finishes(name, monkeypatch):
    # Its unrolls were never lengthened to take in the value prefix's reset.
    monkeypatch.setattr(
        "lzero_ext.config.settings.PolicySettings.unroll_length", property(lambda p: p.num_unroll_steps)
    )
    agent = resumed("f2bca4e", name)
    expected = assert_plans_as_stored(agent, "f2bca4e", name)
    (first, second), (stored_first, stored_second) = next_losses(agent), expected["losses"]
    np.testing.assert_allclose(first, stored_first, rtol=2e-4, atol=2e-5)
    # The policy, value and prefix losses. The projector's biases come before a batch norm, so their true gradient is
    # zero and Adam moves them by rounding noise: after a step, even f2bca4e's two paths differ in consistency.
    np.testing.assert_allclose(second[1:4], stored_second[1:4], rtol=2e-4, atol=2e-5)
    assert agent.finish().train_steps == 200
    assert "It has no save" not in write_report("run").read_text(encoding="utf-8")


def test_the_losses_that_f2bca4e_had_summed_reach_the_curves_under_their_names():
    """Its run stopped after 30 updates, with no point written since they began. No update is added here."""
    folder = shutil.copytree(DATA / "f2bca4e" / "listed" / "run", "run")
    store = Store(RunFolder(folder).saves)
    monitor = store.read_first_whole(store.saves(), lambda saved: saved["trainer"]["monitor"])
    EfficientZeroAgent.resume(folder, cfg={"policy.n_sample": 1000}).finish()
    curves = read_curves(RunFolder(folder))
    names = ("total_loss", "policy_loss", "value_loss", "value_prefix_loss", "consistency_loss", "grad_norm")
    means = monitor["metric_sums"][:6] / monitor["metric_count"]
    assert [curves[f"train/{name}"][-1].value for name in names] == pytest.approx(means, rel=1e-6)
    assert EfficientZeroAgent.resume(folder).env_steps == 200


@pytest.mark.parametrize(("name", "discount"), [("short", 0.95), ("falling", 0.997), ("game", 0.99), ("paper", 0.997)])
def test_an_adapted_discount_becomes_the_agents_setting(name, discount):
    folder, code = DATA / "293ec86" / name, RELEASES["293ec86"][name][2]()
    for agent in (resumed("293ec86", name), EfficientZeroAgent.from_pretrained(folder / "agent", **code)):
        assert agent.cfg.policy.discount_factor == pytest.approx(discount)
    assert len(ReplayBuffer.load(folder / "run")) >= 160


def test_a_stored_config_and_bare_weights_with_an_adapted_discount_start_a_run():
    folder, code = DATA / "293ec86" / "short", RELEASES["293ec86"]["short"][2]()
    weights = safetensors.torch.load_file(folder / "agent" / "model.safetensors")
    with pytest.warns(UserWarning, match="policy.adapt_discount has no effect"):
        agent = EfficientZeroAgent(
            exp_name="new", cfg=folder / "run/policy_config.py", policy_state_dict=weights, **code
        )
    assert not any(agent.policy.network.model.load_state_dict(weights))
