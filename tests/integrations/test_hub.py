"""Saved agents, in folders and on a local Hub, through the real client."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, frames_of, quick_agent, weights_of
from huggingface_hub import ModelCard
from local_hub import TOKEN
from toys import Drift, OwnModel, Painted, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.errors import CheckpointError, ConfigError, HubError

load = EfficientZeroAgent.from_pretrained
SOLVED = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}


@pytest.fixture
def saved():
    return shutil.copytree(ROOT / "tests/data/agent_format_1", Path("saved"))


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("env_id", SOLVED)
def test_a_shipped_agent_holds_its_cards_score(env_id):
    folder = ROOT / "agents" / env_id
    (metric,) = ModelCard.load(folder / "README.md").data.eval_results
    mean, std = map(float, metric.metric_value.split(" +/- "))
    seeds = json.loads((folder / "config.json").read_text())["evaluation"]["seeds"]
    assert (metric.metric_type, metric.dataset_name, metric.task_type) == (
        "mean_reward",
        env_id,
        "reinforcement-learning",
    )
    assert mean >= SOLVED[env_id]
    # Another processor rounds differently, and so plays other episodes.
    assert load(folder).deploy(seed=seeds).eval_value >= mean - 2 * std / len(seeds) ** 0.5 - 0.01 * abs(mean)
    assert sum(map(len, files_in(folder).values())) < 10**6
    assert len(frames_of(folder / "replay.mp4")) > 50


@pytest.mark.slow
def test_the_shipped_atari_agent_plays_far_better_than_chance():
    folder = ROOT / "agents" / "Breakout-v5"
    assert sum(map(len, files_in(folder).values())) < 5 * 10**6
    agent = load(folder, cfg={"env.eval_max_episode_steps": 600})
    result = agent.deploy(seed=[0, 1])
    assert np.mean([*result.cut_returns, *filter(np.isfinite, result.scores)]) > 10  # a whole random game gets 1.7


@pytest.mark.parametrize(
    ("env", "values"),
    [
        ("CartPole-v1", {"policy.search": "puct", "env.action_repeat": 2}),
        ("Pendulum-v1", {"env.eval_max_episode_steps": 20}),
        (Drift, {"policy.model.frame_stack_num": 2}),
        ("CartPole-v1", {"preset": "lightzero", "policy.num_simulations": 3}),
    ],
)
def test_a_saved_agent_acts_exactly_as_it_did_and_trains_on(env, values):
    agent = quick_agent(env, values)
    agent.train(100)
    result = agent.save_pretrained("saved", seeds=[4, 9], video=False)
    loaded = load("saved", env=None if isinstance(env, str) else env, cfg={"policy.eval_freq": 5})
    assert loaded.deploy(seed=[4, 9]).scores == result.scores
    observation = agent.make_env().reset(seed=0)[0]
    assert np.array_equal(loaded.plan(observation).q_values, agent.plan(observation).q_values, equal_nan=True)
    assert loaded.train(100).updates > 0
    assert not weights_of(loaded).equal(weights_of(agent))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_training_on_keeps_the_skill(seed):
    agent = load(ROOT / "agents/CartPole-v1", seed=seed)
    assert agent.train(1500).updates > 300
    assert agent.batch_evaluate(10).eval_value >= 475


def test_the_card_states_the_score_and_the_video_shows_the_first_seed():
    agent = quick_agent(Painted)
    agent.train(8)
    agent.best.save_pretrained("saved", seeds=[3, 7])
    card = ModelCard.load("saved/README.md")
    assert card.data.eval_results[0].metric_value == "5.00 +/- 0.00"
    assert "seeds 3, 7" in card.text
    assert "from_pretrained('saved', env=...)" in card.text
    assert len(frames_of("saved/replay.mp4")) == 6
    assert not {"exp_name", "log"} & set(json.loads(Path("saved/config.json").read_text())["settings"])


def test_saving_again_replaces_an_agent_but_never_other_files(caplog):
    quick_agent(Painted).save_pretrained("saved", seeds=0)
    quick_agent(Steady).save_pretrained("saved", seeds=0)
    assert "saved without a video" in caplog.text
    assert set(files_in("saved")) == {"README.md", "config.json", "model.safetensors"}
    Path("README.md").write_text("mine")
    with pytest.raises(ConfigError, match=r"holds a README\.md that is no saved agent's"):
        quick_agent(Steady).save_pretrained(".")
    assert Path("README.md").read_text() == "mine"


def test_a_name_stays_text_in_the_card():
    name = "<img src=x> [a](b)\n---\n```"
    quick_agent(Steady, env_id=name).save_pretrained("saved", seeds=0, video=False)
    card = ModelCard.load("saved/README.md")
    assert card.data.tags[0] == "-img-src-x---a--b---------"
    assert "<img" not in card.text
    assert card.text.count("```") == 2


def test_code_is_asked_for_again():
    quick_agent(Steady, model=OwnModel(1, 2)).save_pretrained("saved", seeds=0, video=False)
    with pytest.raises(ConfigError, match="pass model="):
        load("saved", env=Steady)
    with pytest.raises(ConfigError, match="with env="):
        load("saved", model=OwnModel(1, 2))
    assert load("saved", env=Steady, model=OwnModel(1, 2)).deploy().eval_value == 5


def test_an_agent_of_format_1_still_plays(saved):
    assert load(saved).batch_evaluate(5).eval_value >= 475
    assert EfficientZeroAgent("CartPole-v1", policy_state_dict=saved).batch_evaluate(5).eval_value >= 475


def test_loading_imports_no_module_and_writes_nowhere_that_the_files_name(saved, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    edit(saved, lambda c: c["settings"]["env"].update(import_names=["planted"], type="planted"))
    edit(saved, lambda c: c["settings"].update(exp_name="elsewhere", log={"wandb": True}))
    with pytest.warns(UserWarning, match="env.import_names"):
        agent = load(saved)
    assert (agent.exp_name, agent.cfg.log.wandb) == ("CartPole-v1-EfficientZero", False)
    agent.train(8)
    edit(saved, lambda c: c["settings"].update(env={"env_id": "planted:CartPole-v1"}))
    with pytest.raises(ConfigError, match="would import a module"):
        load(saved)
    assert not Path("ran").exists()
    load(saved, env_id="planted:CartPole-v1")  # the user's own wish, which shows that the trap works
    del sys.modules["planted"]
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda f: (f / "model.safetensors").write_bytes((f / "model.safetensors").read_bytes()[:999]), "is cut off"),
        (lambda f: (f / "config.json").write_text('{"library_name": "lzero'), r"config\.json is cut off"),
        (lambda f: (f / "model.safetensors").unlink(), r"has no model\.safetensors"),
        (partial(edit, change=lambda c: c.update(format_version=99)), "has format 99.*Upgrade"),
        (partial(edit, change=lambda c: c.pop("reward_scale")), "is malformed"),
    ],
)
def test_each_fault_of_a_folder_has_its_message(saved, harm, message):
    harm(saved)
    with pytest.raises(CheckpointError, match=message):
        load(saved)


def test_a_config_saved_by_an_editor_loads(saved):
    (saved / "config.json").write_text((saved / "config.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load(saved).cfg.env.env_id == "CartPole-v1"


def test_a_mismatched_environment_is_named(saved):
    with pytest.raises(ConfigError, match=r"observation_shape is \(4,\).*but \(6,\) in the environment"):
        load(saved, env_id="Acrobot-v1")
    with pytest.raises(ConfigError, match="revision is for a repository"):
        load(saved, revision="main")


def test_push_then_load_by_revision_then_offline(hub):
    first, second = quick_agent(Painted, seed=1), quick_agent(Steady, seed=2)
    old_commit = first.push_to_hub("agent", token=TOKEN, seeds=0).rpartition("/")[2]
    assert set(hub.files("me/agent")) == {"README.md", "config.json", "model.safetensors", "replay.mp4"}
    assert b"from_pretrained('me/agent'" in hub.files("me/agent")["README.md"]
    first.push_to_hub("me/agent", token=TOKEN, seeds=0, revision="first")
    second.push_to_hub("me/agent", token=TOKEN, seeds=0)
    assert "replay.mp4" not in hub.files("me/agent")
    for hub.is_down in (False, True):
        for revision, agent in ((None, second), ("first", first), (old_commit, first)):
            assert weights_of(load("me/agent", revision=revision, env=Steady)).equal(weights_of(agent))


def test_each_fault_of_the_hub_has_its_message(hub, saved, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client waits between its tries
    hub.commit("me/agent", files_in(saved))
    hub.commit("me/other", {"config.json": b"{}"})
    with pytest.raises(CheckpointError, match="no folder me/absent, and the Hub has no such repository"):
        load("me/absent")
    with pytest.raises(CheckpointError, match="has no revision 'v9'"):
        load("me/agent", revision="v9")
    with pytest.raises(CheckpointError, match="holds neither a saved agent nor"):
        load("me/other")
    with pytest.raises(HubError, match="may not write to me/agent"):
        load(saved).push_to_hub("me/agent")
    with pytest.raises(ConfigError, match="exists and is public"):
        load(saved).push_to_hub("me/agent", token=TOKEN, private=True)
    hub.cuts_off = True
    with pytest.raises(HubError, match="failed or was cut off"):
        load("me/agent")
    hub.is_down = True
    with pytest.raises(HubError, match="the Hub cannot be reached"):
        load("me/agent")


@pytest.mark.parametrize(("status", "forces"), [(403, False), (429, False), (503, False), (500, True)])
def test_a_refusal_by_the_hub_is_not_blamed_on_the_network(hub, monkeypatch, status, forces):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.refusal = status
    with pytest.raises(HubError, match=f"(?s)The Hub answered {status}.*If you meant a folder"):
        load("me/agent", force_download=forces)


def test_a_push_replaces_no_other_model_and_no_edited_card(hub):
    agent, theirs = quick_agent(Steady), {"config.json": b"{}", "model.safetensors": b"theirs"}
    hub.commit("me/other", theirs)
    with pytest.raises(ConfigError, match=r"me/other holds a config\.json that is no saved agent's"):
        agent.push_to_hub("me/other", token=TOKEN, seeds=0)
    assert hub.files("me/other") == theirs
    hub.commit("me/agent", mine := {"README.md": b"Our results", "replay.mp4": b"filmed in the lab"})
    agent.push_to_hub("me/agent", token=TOKEN, seeds=0)
    assert hub.files("me/agent").items() > mine.items()
    assert b"Mean reward: 5.00" in hub.files("me/agent")["model_card.md"]


def test_lightzeros_layout_loads_from_the_hub_and_from_its_cache(hub):
    hub.commit("Zoo/CartPole-v0-EfficientZero", files_in(ROOT / "tests/data/lightzero/cartpole"))
    weights = torch.load(ROOT / "tests/data/lightzero/cartpole/pytorch_model.bin")["model"]
    for hub.is_down in (False, True):
        with pytest.warns(UserWarning, match="no effect"):
            ours = load("Zoo/CartPole-v0-EfficientZero").policy.network.model.state_dict()
        assert all(ours[name].equal(weight) for name, weight in weights.items())


def test_the_commands_take_the_same_ids(hub, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    quick_agent(exp_name="run").train(8)
    assert main(["save", "run", "--out", "saved", "--episodes", "2"]) == 0
    assert main(["push", "saved", "me/agent", "--private", "--episodes", "2"]) == 0
    assert hub.private == {"me/agent"}
    assert main(["evaluate", "me/agent", "--revision", "main", "--episodes", "2"]) == 0
    assert main(["deploy", "me/agent", "--overlay"]) == 0
    assert frames_of("videos/seed_0.mp4").shape[1:] == (400, 960, 3)
    assert main(["evaluate", "me/absent"]) == 2
    assert "no such repository" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "sentence"),
    [
        ({}, "which the search starts from; advantage learning; Gumbel search"),
        ({"policy.advantage_learning": False}, "which the search starts from; Gumbel search"),
        ({"policy.ssl_loss_weight": 0}, "It leaves out the paper's value prefix, consistency loss, reanalysis"),
        ({"preset": "paper"}, "It has the algorithm of the EfficientZero paper"),
        ({"preset": "muzero"}, "2111.00210). It leaves out the paper's value prefix, consistency loss, off-policy"),
    ],
)
def test_the_card_says_how_the_agent_differs_from_the_paper(values, sentence):
    quick_agent(values=values).save_pretrained("saved", seeds=0, video=False)
    assert sentence in Path("saved/README.md").read_text()
