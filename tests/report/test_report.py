"""The HTML report."""

import base64
import os
import shutil
import subprocess
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, quick_agent
from processes import exit_code, process_running
from toys import Faulty, Match, OwnModel, Painted, Steady

from lzero_ext import train_seeds, write_report
from lzero_ext.cli import main
from lzero_ext.errors import DivergenceError, EnvError
from lzero_ext.report.charts import band
from lzero_ext.report.diagnosis import diagnose
from lzero_ext.report.reading import read_groups
from lzero_ext.run.folder import RunFolder

NAME = "<img src=x onerror=\"document.title='ran'\"> $x_1$ {{ 7 * 7 }} & 跑"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


def report_on(*runs):
    return Page(write_report(runs, "out.html").read_text(encoding="utf-8"))


@pytest.fixture
def runs():
    train_seeds(seeds=[1, 2], step=120, exp_name="seeds", cfg=QUICK | {"log.interval": 40}, env=Painted, jobs=1)
    other = quick_agent(Painted, {"policy.batch_size": 8, "log.interval": 40}, exp_name=NAME)
    other.train(120)
    other.deploy(enable_save_replay=True)
    return ["seeds", NAME]


def test_one_page_holds_it_all_and_names_stay_text(runs):
    assert main(["report", *runs]) == 0
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert "seeds (2 runs)" in page.text
    assert page.text.count(NAME) >= 4
    assert not {"img", "script", "link"} & set(page.tags)
    (video,) = (link for link in page.links if not link.startswith("#"))
    assert (
        base64.b64decode(video.removeprefix("data:video/mp4;base64,")) == Path(NAME, "videos/seed_0.mp4").read_bytes()
    )
    differing = page.text[page.text.index("Settings that differ") : page.text.index("Settings in common")]
    assert differing.endswith(f"{NAME} policy.batch_size 16 8 ")
    for part in (
        "Against time",
        "Error in reward",
        "Value prefix",
        "Reanalysing",
        "Transitions held",
        "Warnings None.",
    ):
        assert part in page.text


@pytest.mark.slow
def test_a_real_browser_shows_it(runs):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    quiet = "--disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-gpu"
    flags = [*quiet.split(), "--user-data-dir=profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, "--headless", *flags, "--dump-dom", write_report(runs).absolute().as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)
    assert page.text.startswith(f"seeds (2 runs), {NAME}: lzero-ext report")
    assert page.tags.count("svg") >= 12
    assert "img" not in page.tags


def test_a_band_covers_the_seeds_that_reach_each_point():
    x, mean, low, high = band([(np.array([0, 10]), np.array([0.0, 10])), (np.array([5, 20]), np.array([1.0, 4]))])
    assert np.array([x, mean, low, high]).tolist() == [[0, 5, 10, 20], [0, 3, 6, 4], [0, 1, 2, 4], [0, 5, 10, 4]]


def collapse(agent):
    with torch.no_grad():
        norm = agent.policy.network.model.encoder.norm
        norm.weight.zero_(), norm.bias.fill_(1)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "values", "warning"),
    [
        (lambda: Steady(reward=0.0), {}, "No reward has been seen"),
        (lambda: Steady(reward=1e4), {"policy.reward_scale": 1}, "past the support"),
        (Match, {"policy.weight_averaging": 0}, "latent has collapsed"),
        (Steady, {"policy.random_collect_steps": 999}, "No update has run"),
    ],
)
def test_each_warning_comes_alone(env, values, warning):
    agent = quick_agent(env, values, exp_name="run")
    agent.use(lambda ctx: env is Match and collapse(agent), after="learn").train(80)
    (found,) = read_groups(["run"])[0].runs[0].warnings
    assert warning in found
    assert found in report_on("run").text


def test_the_error_by_depth_is_that_of_a_model_whose_answers_are_known():
    """Its heads are still zero, so each reward of 3 is missed by 3, and each value by the discounted rest."""
    values = {"policy.learning_rate": 1e-30, "policy.discount_factor": 0.5, "policy.td_steps": 2, "policy.td_lambda": 1}
    values["policy.num_unroll_steps"] = 5
    quick_agent(lambda: Steady(length=8, reward=3.0), values, exp_name="run").train(96)
    found = diagnose(RunFolder("run"))
    assert found.reward_errors == pytest.approx([3] * 8 + [np.nan] * 2, abs=1e-3, nan_ok=True)
    assert found.value_errors[[0, 7, 8]] == pytest.approx([(7 * 4.5 + 3) / 8, 3 / 2, 0], abs=0.2)


def test_a_trained_model_errs_less():
    quick_agent(lambda: Steady(length=8, reward=3.0), exp_name="run").train(1200)
    assert diagnose(RunFolder("run")).reward_errors[:5].max() < 0.5


def test_runs_that_cannot_be_diagnosed_say_why(capsys):
    quick_agent(Steady, model=OwnModel(1, 2), exp_name="own").train(48)
    quick_agent(Steady, {"save.keep": 0}, exp_name="unsaved").train(48)
    text = report_on("own", "unsaved").text
    assert "Not for own. It has a model of its own" in text
    assert "Not for unsaved. It has no save" in text
    assert main(["report", "absent"]) == main(["report", "own", "--out", "own/policy_config.py"]) == 2
    assert "absent holds no run" in capsys.readouterr().err


def test_it_says_which_run_crashed_diverged_was_killed_or_never_began():
    with pytest.raises(EnvError):
        quick_agent(lambda: Faulty(lambda *_: 1 / 0), exp_name="crashed").train(80)
    with pytest.raises(DivergenceError):
        quick_agent(values={"policy.learning_rate": 1e3}, exp_name="diverged").train(2000)
    with process_running(lambda: quick_agent(exp_name="killed").use(lambda ctx: os._exit(1)).train(80)) as process:
        exit_code(process)
    quick_agent(exp_name="unused")
    text = report_on("crashed", "diverged", "killed", "unused").text
    for part in ("crashed : It crashed at step 36. EnvError", "diverged : It diverged", "killed : It was killed"):
        assert part in text
    assert "unused : It has no curves" in text


def test_it_says_when_nothing_was_learnt_and_gives_each_environment_its_chart():
    quick_agent(partial(Match, cues=(0, 0)), {"policy.replay_ratio": 2}, exp_name="blind").train(560)
    quick_agent(exp_name="cart").train(300)
    text = report_on("blind", "cart").text
    assert "blind : It has learnt nothing. " in text
    assert "CartPole-v1: against steps" in text
    assert "Own, with 2 inputs and 2 actions: against steps" in text
    assert len(read_groups(["cart"])[0].runs[0].curves["train/total_loss"]) == 6


def test_the_table_of_variants_has_the_scores_that_the_seeds_reported():
    found = {
        name: train_seeds("CartPole-v1", [1, 2], 80, name, QUICK | values, episodes=3, jobs=1)
        for name, values in (("whole", {}), ("cut", {"policy.off_policy_correction": False}))
    }
    alone = quick_agent(values={"policy.batch_size": 8}, exp_name="alone").train(80)
    text = report_on(*found, "alone").text
    for name, result in found.items():
        figures = result.mean.value, *result.mean.interval, *(run.score for run in result.runs)
        assert "{} (2 runs) CartPole-v1 80 {:.5g} {:.5g} to {:.5g} {:.5g}; {:.5g}".format(name, *figures) in text
    assert f"alone CartPole-v1 80 {alone.best_reward:.5g} needs more seeds" in text


def test_variants_that_differ_only_in_their_code_are_not_pooled():
    codes = {
        "plain": None,
        "small": lambda unroll: unroll.latents.mean(),
        "large": lambda unroll: -unroll.latents.mean(),
    }
    for name, code in codes.items():
        train_seeds("CartPole-v1", [1, 2], 16, name, QUICK, episodes=1, jobs=1, extra_loss=code)
    assert [group.name for group in read_groups(codes)] == [f"{name} (2 runs)" for name in codes]
