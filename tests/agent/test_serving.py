"""A trained agent inside someone else's program, and what travels with it."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, learnt_by, quick_agent, same
from hypothesis import given
from hypothesis import strategies as st
from toys import Drift, Masked, Match, OwnModel, Spot, Steady

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.description import describe_spaces
from lzero_ext.envs.space_records import record_spaces, require_same_spaces, space_of
from lzero_ext.errors import CheckpointError, ConfigError

load = EfficientZeroAgent.from_pretrained
CARTPOLE = ROOT / "agents" / "CartPole-v1"


def in_spaces(observations=None, actions=None, wrapper=lambda env: env):
    def make():
        env = Steady()
        env.observation_space, env.action_space = observations or env.observation_space, actions or env.action_space
        shown = gymnasium.wrappers.TransformObservation(env, lambda _: env.observation_space.sample(), None)
        return wrapper(shown)

    return make


def boxes(*sizes, keys="ab"):
    return spaces.Dict([(key, spaces.Box(0, 1, (size,))) for key, size in zip(keys, sizes, strict=True)])


FLAT = gymnasium.wrappers.FlattenObservation
CHANGES = {
    "high=1.0.*high=10.0": [in_spaces(actions=spaces.Box(-x, x)) for x in (1, 10)],
    "start=0.*start=-1": [in_spaces(actions=spaces.Discrete(3, start=x)) for x in (0, -1)],
    r"\['b'\] space was Box.* is now missing": [in_spaces(boxes(1, 2, keys=x)) for x in ("ab", "ac")],
    r"\['a'\] space was .*shape=\[1\].*shape=\[2\]": [in_spaces(boxes(*x)) for x in ((1, 2), (2, 1))],
    r"flattened keys was \['a', 'b'\]": [in_spaces(boxes(1, 1, keys=x), wrapper=FLAT) for x in ("ab", "ba")],
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("message", CHANGES)
def test_changed_spaces_are_reported_and_need_consent(message, caplog):
    before, after = CHANGES[message]
    agent = quick_agent(before, exp_name="run")
    agent.train(8)
    agent.save_pretrained("saved", seeds=0, video=False)
    for way in (
        partial(load, "saved"),
        partial(EfficientZeroAgent.resume, "run"),
        partial(EfficientZeroAgent, policy_state_dict=agent.policy.learn_mode.state_dict()),
        partial(EfficientZeroAgent, replay="run"),
    ):
        way(env=before)
        with pytest.raises(CheckpointError, match=f"{message}.*env.allow_changed_spaces"):
            way(env=after)
        caplog.clear()
        way(env=after, cfg={"env.allow_changed_spaces": True})
        assert "The spaces have changed" in caplog.text


def test_a_dict_is_read_by_key():
    agent = quick_agent(in_spaces(boxes(1, 1)), exp_name="run")
    agent.train(80)
    loaded, a, b = load("run", env=in_spaces(boxes(1, 1, keys="ba"))), [0.1], [0.9]
    assert (
        loaded.plan({"b": b, "a": a}).value == agent.plan({"a": a, "b": b}).value != agent.plan({"a": b, "b": a}).value
    )


LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 3), min_size=1, max_size=2)),
    st.builds(spaces.MultiBinary, st.integers(1, 2)),
    st.builds(lambda high: spaces.Box(0, np.float32(high)), st.lists(st.sampled_from([1, 0.1, np.inf]), min_size=1)),
)
SPACES = st.recursive(
    LEAVES,
    lambda x: (
        st.builds(spaces.Tuple, st.tuples(x, x)) | st.builds(spaces.Dict, st.fixed_dictionaries({"a": x, "b": x}))
    ),
    max_leaves=4,
)


@given(SPACES, SPACES)
def test_records_differ_exactly_when_the_spaces_do(first, second):
    records = [record_spaces(describe_spaces({}, space, spaces.Discrete(2))) for space in (first, second)]
    assert space_of(records[0]["observation"]) == first
    require_same_spaces(records[0], copy.deepcopy(records[0]), "checkpoint", False)
    if first != second:
        with pytest.raises(CheckpointError, match=" was "):
            require_same_spaces(*records, "checkpoint", False)


def test_acting_without_the_mask_that_training_had_is_refused():
    agent = quick_agent(Masked)
    agent.train(8)
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = load("saved", env=Masked)
    for player in (agent, loaded, quick_agent(Masked)):
        for use in (player.act, player.plan, lambda seen, player=player: player.act(np.array([seen, seen]))):
            with pytest.raises(ConfigError, match="action_mask="):
                use(0)
    with pytest.raises(ConfigError, match="action_mask="):
        loaded.act([0, 1], [[0, 1, 0], None])
    assert loaded.act(0, [0, 1, 0]) == 1


def test_masks_that_come_only_late_in_an_episode_are_remembered():
    late = partial(Masked, masks=((1, 1, 1), (0, 1, 1)))
    agent = quick_agent(late, exp_name="run")
    agent.train(8)
    agent.save_pretrained("saved", seeds=0, video=False)
    for loaded in (load("saved", env=late), load("run", env=late), EfficientZeroAgent.resume("run", env=late)):
        with pytest.raises(ConfigError, match="action_mask="):
            loaded.act(1)


def test_many_threads_get_the_single_threads_answers():
    agent, observations = load(CARTPOLE), np.random.default_rng(0).normal(0, 0.1, (400, 4))

    def answer(observation):
        plan = agent.plan(observation)
        return plan.value, plan.best_line, agent.act(observation)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answer, observations))
    assert together == list(map(answer, observations))


def test_frame_stacks_follow_each_threads_episode_and_one_that_changes_threads():
    agent = quick_agent(Drift, {"policy.model.frame_stack_num": 2})
    agent.train(80)
    episodes = np.random.default_rng(0).random((8, 6, 5, 6, 1)) < 0.3

    def play(frames, plan=agent.plan):
        return [plan(frame, new_episode=time == 0).value for time, frame in enumerate(frames)]

    def in_a_new_thread(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(agent.plan, *arguments, **options).result()

    alone = list(map(play, episodes))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(play, episodes)) == alone
    assert [play(frames, in_a_new_thread) for frames in episodes] == alone


def test_loading_and_playing_write_nothing_until_the_agent_trains():
    agent = load(CARTPOLE, cfg={"log.progress": False, "env.n_evaluator_episode": 1})
    agent.act(np.zeros(4))
    agent.deploy()
    assert not list(Path().iterdir())
    quick_agent(exp_name=agent.exp_name).train(4)
    with pytest.raises(CheckpointError, match="no best checkpoint"):
        _ = agent.best
    agent.train(4)
    assert agent.exp_name == "CartPole-v1-EfficientZero_2"
    assert EfficientZeroAgent.resume(agent.exp_name).env_steps == 4


def score_of_cartpole():
    return load(CARTPOLE).deploy().eval_value


def test_it_loads_off_the_main_thread_in_a_daemon_and_in_inference_mode():
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(score_of_cartpole).result() == 500
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(score_of_cartpole) == 500
    with torch.inference_mode():
        agent = quick_agent()
        agent.act(np.zeros(4))
        agent.train(48)
    assert agent.train(8).updates == 8


@pytest.mark.slow
def test_it_plays_where_no_kernel_can_be_cached():
    code = f"from lzero_ext import *; print(EfficientZeroAgent.from_pretrained({str(CARTPOLE)!r}).deploy().eval_value)"
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator", "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | nowhere, capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("Set NUMBA_CACHE_DIR")) == ("500.0\n", 1)


def test_an_id_that_names_a_module_imports_nothing_beside_env():
    agent = quick_agent(Match, env_id="no_such_module:Mine-v0", exp_name="run")
    agent.train(8)
    agent.save_pretrained("saved", seeds=0, video=False)
    assert load("saved", env=Match).act(0) == EfficientZeroAgent.resume("run", env=Match).act(0)
    assert "type: Mine-v0" in Path("saved/README.md").read_text()


@pytest.fixture
def in_float64():
    yield partial(torch.set_default_dtype, torch.float64)
    torch.set_default_dtype(torch.float32)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env", "values"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"preset": "lightzero", "policy.num_simulations": 2}),
        ("Pendulum-v1", {}),
        ("Pendulum-v1", {"policy.fused_update": False, "policy.fused_search": False}),
        (partial(Spot, (12, 12), high=255), {"policy.use_augmentation": True}),
    ],
)
def test_a_float64_default_changes_nothing(env, values, in_float64):
    def learnt():
        agent = quick_agent(env, values | {"env.eval_max_episode_steps": 3})
        agent.train(60)
        return learnt_by(agent)

    expected = learnt()
    in_float64()
    assert same(learnt(), expected)
    assert torch.get_default_dtype() == torch.float64


def test_a_model_that_was_built_in_float64_trains(in_float64):
    in_float64()
    with pytest.warns(UserWarning, match="converted to float32"):
        assert quick_agent(model=OwnModel(4, 2)).train(48).updates


@pytest.mark.mostly_slow
@pytest.mark.parametrize("steps", [0, 100])
@pytest.mark.parametrize("own_model", [False, True])
def test_a_copy_goes_on_as_the_original_would(steps, own_model):
    agent = quick_agent(values={"env.eval_max_episode_steps": 5}, model=OwnModel(4, 2) if own_model else None)
    if steps:
        agent.train(steps)
    before, twin = learnt_by(agent), copy.deepcopy(agent)
    assert twin.train(60).updates
    assert same(learnt_by(agent), before)
    agent.train(60)
    assert same(learnt_by(twin), learnt_by(agent))
    assert twin.exp_name != agent.exp_name
    assert same(copy.deepcopy(agent.policy).learn_mode.state_dict(), agent.policy.learn_mode.state_dict())


def test_pickling_names_the_way_that_works():
    with pytest.raises(ConfigError, match="save_pretrained"):
        pickle.dumps(quick_agent())


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("part", ["model", "latest_model", "target_model", "second"])
def test_weights_that_are_not_finite_are_refused_and_change_nothing(part, value):
    agent = quick_agent()
    state, before = agent.policy.learn_mode.state_dict(), learnt_by(agent)
    (state | state["optimizer"])[part]["value_head.layers.0.weight"][0, 0] = value
    with pytest.raises(CheckpointError, match=r"NaN or infinity in value_head\.layers\.0\.weight"):
        agent.policy.learn_mode.load_state_dict(state)
    assert same(learnt_by(agent), before)
