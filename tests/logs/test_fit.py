"""Learning from logs: episodes, Minari, the buffer and the command."""

import json
import resource
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import learnt_by, quick_agent, same
from hypothesis import given
from hypothesis import strategies as st
from logged import CLEAN, EPISODES, SPACES, saved, steps_of
from toys import Aim, Masked

from lzero_ext import EfficientZeroAgent, write_report
from lzero_ext.cli import main
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.errors import ConfigError, SaveError
from lzero_ext.replay import Transitions


def test_episodes_become_the_steps_that_they_describe():
    steps = steps_of(EPISODES)
    assert steps.observation.tolist() == [[0.5, 1200], [1.25, 7], [3, 9]]
    assert steps.next_observation.tolist() == [[1.25, 7], [2, 8], [4, 10]]
    assert (steps.action.tolist(), steps.reward.tolist()) == ([0, 2, 1], [1.5, -2, 0.25])
    assert (steps.terminated.tolist(), steps.truncated.tolist()) == ([False, True, False], [False, False, True])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [[3, 9]]}, "Episode 1 has 1 actions and 1 observations. It needs 2"),
        ({"observations": [[3, 9], [np.nan, 0]]}, r"Episode 1, observations\[1\]: .*NaN"),
        ({"action_masks": [[1, 0, 1]] * 2}, r"Episode 1, actions\[0\]: that step's mask forbids"),
        ({"truncated": [0, 1]}, "Episode 1's truncated must be one boolean"),
        ({"action_mask": None}, r"Episode 1 has \['action_mask'\]"),
    ],
)
def test_a_bad_episode_is_refused_and_nothing_is_stored(change, message):
    agent = EfficientZeroAgent(**SPACES)
    with pytest.raises(ConfigError, match=message):
        agent.fit([EPISODES[0], EPISODES[1] | change])
    assert not len(agent.replay)


@given(
    st.sampled_from(
        [
            (spaces.Discrete(4, start=-2), None, 9),
            (spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]), None, 9),
            (spaces.MultiBinary(3), None, 1),
            (spaces.Box(-2, 6, (2,)), 5, 99),
            (spaces.Box(np.float32([-np.inf, 0, -np.inf, 2]), np.float32([np.inf, np.inf, 1, 5])), None, 9),
        ]
    ),
    st.integers(0, 999),
)
def test_encoding_an_action_undoes_decoding_it(arguments, seed):
    codec = ActionCodec(*arguments)
    (inside,) = codec.kind.random(np.ones((1, codec.count), bool), np.random.default_rng(seed))
    assert codec.encode(codec.decode(inside)) == pytest.approx(inside, abs=1e-5)


def logs_of(env, policy, count):
    episodes = []
    for seed in range(count):
        (observation, info), done = env.reset(seed=seed), False
        episode = {"observations": [observation], "actions": [], "rewards": []}
        masks = [info.get("action_mask")]
        while not done:
            episode["actions"].append(policy(observation))
            observation, reward, done, _, info = env.step(episode["actions"][-1])
            episode["observations"].append(observation)
            episode["rewards"].append(reward)
            masks.append(info.get("action_mask"))
        episodes.append(episode | {"terminated": True} | ({} if masks[0] is None else {"action_masks": masks}))
    return episodes


def aiming(space=None):
    return Aim(space or spaces.Discrete(4), [1, 3] if space is None else [[0.5], [-0.5]])


def test_it_finds_the_best_of_what_was_logged_and_tries_nothing_else():
    """Every logged action costs something, so one that was never tried would look best."""
    rng = np.random.default_rng(0)
    agent = quick_agent(aiming)
    agent.fit(logs_of(aiming(), lambda cue: rng.choice([0, 3] if cue == 0 else [2, 0], p=[0.2, 0.8]), 400), 400)
    assert (agent.act(0), agent.act(1), agent.env_steps) == (0, 2, 0)


@pytest.mark.slow
def test_it_improves_on_noisy_continuous_logs_and_clones_clean_ones():
    rng, env = np.random.default_rng(0), partial(aiming, spaces.Box(-1, 1))
    for noise, expected in ((0.3, pytest.approx(0.3, abs=0.2)), (0, pytest.approx(0, abs=0.02))):
        agent = quick_agent(env, {"policy.batch_size": 64})
        agent.fit(logs_of(env(), lambda _, x=noise: np.float32(rng.normal(0, x, 1)).clip(-1, 1), 500), 400)
        assert [agent.act(0)[0], -agent.act(1)[0]] == [expected] * 2


@pytest.mark.parametrize(
    ("space", "fading_updates"), [(None, 4000), pytest.param(spaces.Box(-1, 1), 5000, marks=pytest.mark.slow)]
)
def test_a_continuous_policy_leaves_its_logs_over_as_many_updates_as_they_have_steps(space, fading_updates):
    env = partial(aiming, space)
    agent = quick_agent(env, {"policy.replay_ratio": 1})
    agent.fit(logs_of(env(), lambda _: env().action_space.sample(), 5000), 1)
    assert agent.train(100).updates == 101
    assert agent.policy.network.closeness.value == pytest.approx(1 - 100 / fading_updates)


@pytest.mark.slow
def test_spaces_are_enough_to_fit_save_and_load_and_an_environment_can_follow():
    env = Masked()
    logs, given = logs_of(env, lambda time: 1 + time % 2, 20), {"cfg": {"log.progress": False, "policy.batch_size": 16}}
    agent = EfficientZeroAgent(
        exp_name="run", observation_space=env.observation_space, action_space=env.action_space, **given
    )
    assert agent.fit(logs, 60).updates == 60
    agent.best.save_pretrained("saved")
    for loaded in (*map(EfficientZeroAgent.from_pretrained, ("saved", "run")), EfficientZeroAgent.resume("run")):
        assert loaded.plan(1, [0, 1, 1]).value == agent.plan(1, [0, 1, 1]).value
        with pytest.raises(ConfigError, match="only spaces, and no environment"):
            loaded.train(4)
    assert "Losses on logs" in write_report("run").read_text()
    online = EfficientZeroAgent.resume("run", env=Masked)
    assert (online.train(8).updates, online.batch_evaluate(1).eval_value) == (64, 3)
    assert 0 < online.policy.network.closeness.value < 1


@pytest.mark.slow
def test_an_interrupted_fit_is_finished_exactly():
    logs = logs_of(Masked(), lambda time: 1, 20)
    whole, first = (
        quick_agent(Masked, eval_env=Masked),
        quick_agent(Masked, exp_name="run", eval_env=Masked, before_evaluation=lambda agent: agent.interrupt()),
    )
    assert whole.fit(logs, 100).best_reward == 0
    assert first.fit(logs, 100).stopped_early
    resumed = EfficientZeroAgent.resume("run", env=Masked, eval_env=Masked, without="before_evaluation")
    assert resumed.finish().updates == 100
    assert same(learnt_by(resumed), learnt_by(whole))


def fitting(values=None, **arguments):
    return EfficientZeroAgent(
        cfg={"log.progress": False, "policy.batch_size": 2} | (values or {}), **SPACES, **arguments
    )


def run_of(rewards, names=("obs_pos", "obs_vel")):
    """One episode, which takes one slot more than it has steps."""
    ends = np.arange(len(rewards))[::-1] == 0
    return pd.DataFrame({"obs_pos": 1, "obs_vel": 2, "action": 0, "reward": rewards, "done": ends})[
        [*names, "action", "reward", "done"]
    ]


def held_by(agent):
    return Transitions.join(list(agent.replay.transitions()))


def test_fit_again_after_a_failed_save_stores_the_logs_once_and_learns_the_same():
    agent, whole = fitting(exp_name="run"), fitting()
    assert whole.fit(EPISODES, 5).updates == 5
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # as on a full disk
    try:
        with pytest.raises(SaveError):
            agent.fit(EPISODES, 5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (agent.fit(EPISODES, 5).updates, len(agent.replay)) == (5, 3)
    assert same(learnt_by(agent), learnt_by(whole))


def test_so_does_fit_again_after_an_interruption_and_a_resume():
    logs = logs_of(Masked(), lambda time: 1, 20)
    first = quick_agent(Masked, exp_name="run", eval_env=Masked, before_evaluation=lambda agent: agent.interrupt())
    assert first.fit(logs, 20).stopped_early
    resumed = EfficientZeroAgent.resume("run", env=Masked, eval_env=Masked, without="before_evaluation")
    assert (resumed.fit(logs, 20).updates, len(resumed.replay)) == (20, len(first.replay))


def test_a_buffer_of_the_default_size_grows_and_later_logs_follow_the_first_by_name(monkeypatch):
    monkeypatch.setattr("lzero_ext.replay.capacity._DEFAULT_CAPACITY", 100)
    agent = fitting(exp_name="run")
    agent.fit(run_of(range(150)), 1)
    agent = EfficientZeroAgent.resume("run")
    agent.fit(run_of(range(150, 400), ("obs_vel", "obs_pos")), 1)
    for steps in (held_by(agent), held_by(EfficientZeroAgent.resume("run"))):
        assert steps.reward.tolist() == list(range(400))
        assert (steps.observation == [1, 2]).all()


def test_a_buffer_whose_size_was_set_refuses_what_would_push_steps_out():
    agent = fitting({"policy.replay_buffer_size": 100})
    agent.fit(run_of(range(59)), 1)
    with pytest.raises(ConfigError, match=r"Raise policy\.replay_buffer_size from 100 to 101"):
        agent.fit(run_of(range(59, 99)), 1)
    agent.fit(run_of(range(59, 98)), 1)
    assert held_by(agent).reward.tolist() == list(range(98))


def test_the_same_fit_again_only_makes_more_updates_and_grown_logs_are_asked_about():
    agent = fitting(exp_name="run")
    agent.fit(run_of(range(30)), 2)
    agent = EfficientZeroAgent.resume("run")
    assert (agent.fit(run_of(range(30)), 3).updates, len(agent.replay)) == (5, 30)
    grown = pd.concat([run_of(range(30)), run_of(range(30, 50))], ignore_index=True)
    with pytest.raises(ConfigError, match="30 of the 50 steps in the DataFrame are also in the buffer"):
        agent.fit(grown, 1)
    agent.fit(grown, 1, repeats="skip")
    assert held_by(agent).reward.tolist() == list(range(50))
    agent.fit(grown, 1, repeats="keep")
    assert len(agent.replay) == 100


@pytest.mark.slow
def test_the_columns_names_travel_with_the_agent():
    agent, swapped = fitting(exp_name="run"), run_of(range(9), ("obs_vel", "obs_pos"))
    agent.fit(run_of(range(9)), 1)
    agent.save_pretrained("saved")
    loaded = [EfficientZeroAgent.from_pretrained(source) for source in ("saved", "run")]
    for other in (*loaded, fitting(policy_state_dict="run")):
        assert other.check_logs(swapped).tables[0].columns["observation"] == ["obs_pos", "obs_vel"]
        with pytest.raises(ConfigError, match=r"has learnt from \['obs_pos', 'obs_vel'\], in that order"):
            other.fit(swapped, columns={"observation": ["obs_vel", "obs_pos"]})
    loaded[0].export_onnx("agent.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("agent.onnx").metadata_props}
    assert json.loads(metadata["columns"]) == {"observation": ["obs_pos", "obs_vel"], "action": ["action"]}


def test_checking_gives_the_account_that_fit_prints_and_stores_nothing(caplog):
    agent = fitting()
    account = agent.check_logs(saved(CLEAN))
    assert (account.steps, account.episodes, account.terminations, len(agent.replay)) == (3, 2, 1, 0)
    agent.fit("logs.csv", 1)
    assert str(account) in caplog.text
    with pytest.raises(ConfigError, match="no argument colums"):
        agent.fit("logs.csv", colums={})


def test_the_command_checks_and_asks_in_its_own_words_and_leaves_nothing_behind(capsys):
    command = ["fit", saved("obs;action;reward;stop sign\n1,250;0;1;0\n2;1;1;1\n"), "--choices", "2", "--check"]
    for more, asked in (([], "--decimal , for"), (["--decimal", ","], "--terminated 'stop sign' for")):
        assert main([*command, *more]) == 2
        assert asked in capsys.readouterr().err
    assert main([*command, "--decimal", ",", "--one-run", "--step", ""]) == 2
    assert "only 1 steps. Give more, or lower policy.batch_size" in capsys.readouterr().err
    assert main([*command, "--decimal", ",", "--terminated", "stop sign", "--set", "policy.batch_size=2"]) == 0
    assert "left out:         none\nThe logs hold 2 steps" in capsys.readouterr().out
    assert main([*command[:-1], "--onnx", "logs.csv"]) == 2
    assert "is not replaced" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["logs.csv"]


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_and_the_command(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = [
        EpisodeBuffer(
            observations=np.float32(episode["observations"]),
            actions=np.array(episode["actions"]),
            rewards=episode["rewards"],
            terminations=[False] * (len(episode["actions"]) - 1) + [episode["terminated"]],
            truncations=[False] * (len(episode["actions"]) - 1) + [not episode["terminated"]],
        )
        for episode in EPISODES
    ]
    assert same(steps_of(minari.create_dataset_from_buffers("plant-v0", buffers, **SPACES)), steps_of(EPISODES))
    short = ["--updates", "2", "--set", "policy.batch_size=2"]
    assert main(["fit", "plant-v0", *short]) == 0
    table = [saved(CLEAN.replace("reward", "profit")), "--out", "run", "--bounds", "-1", "1", *short]
    assert main(["fit", *table]) == 2
    assert main(["fit", *table, "--reward", "profit", "--onnx", "plant.onnx"]) == 0
    assert "2 updates on 3 steps" in capsys.readouterr().out
    assert Path("plant.onnx").exists()
    assert EfficientZeroAgent.from_pretrained("run").act([0, 1]).shape == (1,)

    metadata = Path("plant-v0/data/metadata.json")
    whole = metadata.read_text()
    Path("plant-v0/data/main_data.hdf5").write_bytes(b"cut off")
    for text, message in (
        (whole, "may be damaged"),
        (whole[:-9], "may be damaged"),
        (json.dumps(json.loads(whole) | {"minari_version": "9.0.0"}), r"written by Minari 9\.0\.0.*overrides\.txt"),
    ):
        metadata.write_text(text)
        with pytest.raises(ConfigError, match=message):
            steps_of("plant-v0")
