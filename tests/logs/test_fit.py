"""Learning from logs: arrays, tables as people save them, and Minari."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
from gymnasium import spaces
from helpers import learnt_by, quick_agent, same
from hypothesis import given
from hypothesis import strategies as st
from toys import Aim, Masked, Steady

from lzero_ext import EfficientZeroAgent, write_report
from lzero_ext.cli import main
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.envs.description import describe_spaces
from lzero_ext.errors import ConfigError
from lzero_ext.logs.episodes import as_transitions
from lzero_ext.logs.reading import read_logs
from lzero_ext.model.actions import Continuous, Factored, Listed

SPACES = {"observation_space": spaces.Box(-np.inf, np.inf, (2,)), "action_space": spaces.Discrete(3, start=-1)}
EPISODES = [
    {"observations": [[0.5, 1200], [1.25, 7], [2, 8]], "actions": [-1, 1], "rewards": [1.5, -2], "terminated": True},
    {"observations": [[3, 9], [4, 10]], "actions": [0], "rewards": [0.25], "terminated": False},
]
CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated
a,0,0.5,1200,-1,1.5,false
a,1,1.25,7,1,-2,true
a,2,2,8,,,
b,0,3,9,0,0.25,false
b,1,4,10,,,
"""
HEAD, *ROWS = CLEAN.splitlines()


def steps_of(logs, columns=None, decimal=None):
    env = describe_spaces({}, *SPACES.values())
    return as_transitions(read_logs(logs, env, columns, decimal), env, Listed(3), 1)


def saved(text, encoding="utf-8"):
    Path("logs.csv").write_bytes(text.encode(encoding))
    return "logs.csv"


def test_episodes_become_the_steps_that_they_describe():
    steps = steps_of(EPISODES)
    assert steps.observation.tolist() == [[0.5, 1200], [1.25, 7], [3, 9]]
    assert steps.next_observation.tolist() == [[1.25, 7], [2, 8], [4, 10]]
    assert (steps.action.tolist(), steps.reward.tolist()) == ([0, 2, 1], [1.5, -2, 0.25])
    assert (steps.terminated.tolist(), steps.truncated.tolist()) == ([False, True, False], [False, False, True])


SAVED_AS = {
    "clean": (CLEAN, "utf-8"),
    "Excel": (CLEAN.replace("\n", "\r\n").upper(), "utf-8-sig"),
    "Unicode text": (CLEAN.replace(",", "\t"), "utf-16"),
    "German": ("Anlage Süd\n\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200,0"), "cp1252"),
    "thousands": (CLEAN.replace("1200", '"1,200"').replace("-", "−"), "utf-8"),
    "padded": ("sep=,\n" + CLEAN.replace(",", ", ").replace("\nb", "\n,,,\n\nb"), "utf-8"),
    "database": ("\n".join([HEAD, *ROWS[::-1][2:], *ROWS[::-1][:2]]).replace(",,,", ",NULL,NULL,f"), "utf-8"),
    "joined": ("\n".join([HEAD, *ROWS[:3], HEAD, *ROWS[3:]]), "utf-8"),
    "no episodes": ("\n".join(line.partition(",")[2] for line in CLEAN.splitlines()), "utf-8"),
    "next": (
        "obs1,obs0,next_obs0,next_obs1,action,reward,done\n1200,.5,1.25,7,-1,1.5,0\n7,1.25,2,8,1,-2,1\n9,3,4,10,0,.25,0",
        "utf-8",
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_gives_the_same_however_it_was_saved(form):
    assert same(steps_of(saved(*SAVED_AS[form])), steps_of(EPISODES))


def test_so_do_parquet_a_dataframe_and_columns_with_other_names():
    table = pandas.read_csv(saved(CLEAN))
    assert same(steps_of(table), steps_of(EPISODES))
    table = table.assign(sensors=table[["obs_0", "obs_1"]].to_numpy().tolist()).rename(columns={"reward": "Net €"})
    table.assign(step=pandas.to_datetime(table["step"], unit="h")).to_parquet("logs.parquet")
    assert same(steps_of("logs.parquet", {"observation": "sensors", "reward": "net €"}), steps_of(EPISODES))


def test_a_step_whose_outcome_was_not_logged_is_kept_only_if_it_terminates(caplog):
    steps = steps_of(saved("\n".join([HEAD, *ROWS[:2], ROWS[3], "b,1,4,10,1,9,0", "b,2,5,9,1,8,0", "b,7,6,9,1,7,0"])))
    assert (steps.reward.tolist(), steps.truncated.tolist()) == ([1.5, -2, 0.25, 9], [False, False, False, True])
    assert not (steps.next_observation[1] == steps.observation).any()
    assert "1 gaps, one before row 7" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.25", "oops", "logs.csv, row 3, column obs_0: 'oops' is not a number"),
        (",7,", ",,", "logs.csv, row 3, column obs_1: the observation is blank"),
        ("0.25", "inf", "row 5, column reward: the reward is blank or not finite"),
        ("9,0,", "9,2,", r"row 5, column action: 2\.0 is no action of Discrete"),
        ("9,0,", "9,,", "row 5, column action: the action is blank"),
        ("true", "2", "row 3, column terminated: the terminated must be true or false"),
        ("a,1", "a,0", "row 3, column step: its episode has this step twice"),
        ("b,1,4", "b,1,4,4,4", "row 6: it has 9 cells under 7 names"),
        ("reward", "profit", "no column for the reward"),
        ("obs_1", "other", r"1 numbers for the observation, in \['obs_0'\]"),
    ],
)
def test_a_bad_row_is_refused_by_file_row_and_column(old, new, message):
    with pytest.raises(ConfigError, match=message):
        steps_of(saved(CLEAN.replace(old, new)))


def test_a_comma_that_could_be_either_is_not_guessed():
    file = saved("obs0;obs1;action;reward;done\n1;2;0;1,234;1")
    with pytest.raises(ConfigError, match="row 2, column reward: the comma in 1,234 could mark decimals or thousands"):
        steps_of(file)
    assert [steps_of(file, decimal=sign).reward[0] for sign in ",."] == pytest.approx([1.234, 1234])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [[3, 9]]}, "Episode 1 has 1 actions and 1 observations. It needs 2"),
        ({"observations": [[3, 9], [np.nan, 0]]}, r"Episode 1, observations\[1\]: .*NaN"),
        ({"action_masks": [[1, 0, 1]] * 2}, r"Episode 1, actions\[0\]: that step's mask forbids"),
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
    kind = Continuous(codec.count) if codec.is_continuous else Listed(codec.count)
    kind = Factored(codec.sampled_counts) if codec.sampled_counts else kind
    (inside,) = kind.random(np.ones((1, codec.count), bool), np.random.default_rng(seed))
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


def test_it_improves_on_noisy_continuous_logs_and_clones_clean_ones():
    rng, env = np.random.default_rng(0), partial(aiming, spaces.Box(-1, 1))
    for noise, expected in ((0.3, pytest.approx(0.3, abs=0.2)), (0, pytest.approx(0, abs=0.02))):
        agent = quick_agent(env, {"policy.batch_size": 64})
        agent.fit(logs_of(env(), lambda _, x=noise: np.float32(rng.normal(0, x, 1)).clip(-1, 1), 500), 400)
        assert [agent.act(0)[0], -agent.act(1)[0]] == [expected] * 2


@pytest.mark.parametrize(("space", "fading_updates"), [(None, 4000), (spaces.Box(-1, 1), 5000)])
def test_a_continuous_policy_leaves_its_logs_over_as_many_updates_as_they_have_steps(space, fading_updates):
    env = partial(aiming, space)
    agent = quick_agent(env, {"policy.replay_ratio": 1})
    agent.fit(logs_of(env(), lambda _: env().action_space.sample(), 5000), 1)
    assert agent.train(100).updates == 101
    assert agent.policy.network.closeness.value == pytest.approx(1 - 100 / fading_updates)


@pytest.mark.parametrize(
    ("ends", "discount"),
    [
        ([(200, True), (70, False)], 0.99),
        ([(70, False), (200, True), (30, True)], 0.99),
        ([(100, False), (100, True), (70, False)], 0.97),
    ],
)
def test_a_log_that_breaks_off_is_no_time_limit(ends, discount):
    agent = quick_agent(Steady)
    steps = [{"observations": [[0]] * (n + 1), "actions": [0] * n, "rewards": [0] * n} for n, _ in ends]
    agent.fit([episode | {"terminated": end} for episode, (_, end) in zip(steps, ends, strict=True)], 1)
    assert agent.policy.network.known_discount() == pytest.approx(discount)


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


def test_an_interrupted_fit_is_finished_exactly():
    logs = logs_of(Masked(), lambda time: 1, 20)
    whole, first = (
        quick_agent(Masked, eval_env=Masked),
        quick_agent(Masked, exp_name="run", eval_env=Masked, before_evaluation=lambda agent: agent.interrupt()),
    )
    assert whole.fit(logs, 100).best_reward == 0
    assert first.fit(logs, 100).stopped_early
    resumed = EfficientZeroAgent.resume("run", env=Masked, eval_env=Masked)
    assert resumed.finish().updates == 100
    assert same(learnt_by(resumed), learnt_by(whole))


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
