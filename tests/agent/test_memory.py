"""`policy.model.memory`: its state against a plain reference, through every door, and what it lets the agent learn."""

import copy
import logging

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lzero_ext import EfficientZeroAgent
from lzero_ext.config.settings import ModelSettings
from lzero_ext.envs.description import describe_spaces
from lzero_ext.errors import ConfigError
from lzero_ext.model import StateModel
from lzero_ext.model.history import Running
from lzero_ext.model.memory import MemoryGate, memory_of

QUICK = {"policy.random_collect_steps": 40, "policy.batch_size": 8, "env.n_evaluator_episode": 1}
MEMORY = QUICK | {"policy.model.memory": True}
SCREEN = spaces.Box(0, 255, (32, 32, 1), np.uint8)
MIXED = spaces.Dict(kind=spaces.Discrete(3), size=spaces.Box(0, 5, (2,)))


class Noise(gymnasium.Env):
    """Shows random observations of any space, and keeps a log of each episode."""

    def __init__(self, seen=None, actions=None, episodes=None):
        self.observation_space = copy.deepcopy(seen or spaces.Box(-1, 1, (3,)))
        self.action_space, self.episodes = actions or spaces.Discrete(3), [] if episodes is None else episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.log = {"observations": [self.observation_space.sample()], "actions": [], "rewards": [], "terminated": True}
        return self.log["observations"][0], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        for key, value in zip(
            self.log, (self.observation_space.sample(), action, self.np_random.random()), strict=False
        ):
            self.log[key].append(value)
        if is_last := len(self.log["actions"]) == 20:
            self.episodes.append(self.log)
        return self.log["observations"][-1], self.log["rewards"][-1], is_last, False, {}


class Cue(gymnasium.Env):
    """Shows one of two cues at the start, and after `wait` steps of nothing, pays for naming it."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (2,))

    def __init__(self, wait=20):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        is_last = self.time > self.wait
        return np.float32([0, self.time == self.wait]), float(is_last and action == self.cue), is_last, False, {}


class Late(gymnasium.Env):
    """An action moves a point three steps later."""

    action_space, observation_space = spaces.Discrete(3), spaces.Box(-9, 9, (1,))

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.moves = self.np_random.uniform(-5, 5), [0] * self.delay
        return np.float32([self.place]), {}

    def step(self, action):
        self.moves.append(action - 1)
        self.place = np.clip(self.place + self.moves[-1 - self.delay] + 0.5 * self.np_random.normal(), -9, 9)
        return np.float32([self.place]), -abs(self.place), False, len(self.moves) > 50, {}


def history_of(seen, actions, stack=1):
    return describe_spaces({"encoding": {"memory": True, "frame_stack_num": stack}}, seen, actions).history


@given(st.integers(1, 40), st.integers(0, 999))
def test_the_state_has_the_latest_steps_and_running_means_of_all(length, seed):
    rng, running = np.random.default_rng(seed), Running(history_of(spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (1,))))
    steps = rng.uniform(-1, 1, (length + 1, 3)).astype(np.float32)
    for step in steps:
        stored, running.actions = running.add(step[None, :2])[0], step[None, 2:]

    before = [[*steps[0, :2], 0]] * 16 + steps[:-1].tolist()
    means = [
        (1 - 1 / span) ** length * np.array(before[0])
        + sum((1 - 1 / span) ** k / span * steps[-2 - k] for k in range(length))
        for span in (4, 16, 64, 256)
    ]
    expected = [*steps[-1, :2], *(steps[-1, :2] - steps[-2, :2]), *np.ravel(before[:-17:-1]), *np.ravel(means)]
    assert stored == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [200, 5000])
def test_any_one_number_of_a_large_observation_shows_in_the_state(size):
    memory = history_of(spaces.Box(-1, 1, (size,)), spaces.Discrete(2)).memory
    assert memory.size < 3000
    assert (np.abs(memory.seen(np.eye(size, dtype=np.float32))).sum(1) == 1).all()


CASES = {
    "box": (None, None, 1),
    "discrete": (spaces.Discrete(4), spaces.MultiDiscrete([30, 30, 30]), 1),
    "stacked": (None, spaces.Box(-1, 1, (2,)), 3),
    "mixed": (None, MIXED, 1),
    "screen": (spaces.Dict(view=SCREEN, speed=spaces.Box(-1, 1, (2,))), None, 2),
    "grid": (spaces.Box(0, 1, (6, 6, 2), np.uint8), None, 1),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.slow] * (x in ("stacked", "grid"))) for x in CASES]
)
def test_training_logs_act_and_onnx_all_have_the_same_state(case, monkeypatch):
    (seen, actions, stack), episodes = CASES[case], []
    cfg = MEMORY | {"policy.model.frame_stack_num": stack, "env.collector_env_num": 1}
    agent = EfficientZeroAgent(
        env=lambda: Noise(seen, actions, episodes), eval_env=lambda: Noise(seen, actions), cfg=cfg
    )
    agent.train(60)
    log, history = episodes[-1], agent._description.history

    def memory_in(stored):
        return np.ascontiguousarray(stored).view(np.float32)[:, -history.memory.size :]

    (collected,) = agent.replay.transitions()
    expected = memory_in(collected.observation[40:60])
    reader = EfficientZeroAgent(env=lambda: Noise(seen, actions), cfg=cfg)
    assert memory_in(reader._read_logs([log], {}).transitions.observation) == pytest.approx(expected, abs=1e-4)
    assert "already" in str(agent.check_logs([log])) or case in ("stacked", "mixed")  # amounts are rounded in a log

    searched, search = [], agent.policy.search
    monkeypatch.setattr(agent.policy, "search", lambda seen: searched.append(seen.values[0]) or search(seen))
    for time, observation in enumerate(log["observations"][:-1]):
        agent.act(observation, new_episode=not time, last_action=log["actions"][time - 1] if time else None)
    assert memory_in(np.array(searched)) == pytest.approx(expected, abs=1e-4)

    agent.export_onnx("agent.onnx", seeds=None)
    assert "Scan" not in {node.op_type for node in onnx.load("agent.onnx").graph.node}  # a batch runs at once
    session, codec = onnxruntime.InferenceSession("agent.onnx"), agent._description
    state, running = np.zeros((1, session.get_outputs()[-1].shape[1]), np.float32), Running(history)
    for time, observation in enumerate(log["observations"][:6]):
        frames = [log["observations"][max(t, 0)] for t in range(time + 1 - stack, time + 1)]
        parts = {key: [x[key] for x in frames] for key in observation} if case == "screen" else {"observation": frames}
        feed = {key: np.array([x if stack > 1 else x[0]]) for key, x in parts.items()}
        stored = running.add(codec.observations.encode(observation)[None])
        if time:
            assert state[0, 1:][: history.memory.rows * history.memory.width] == pytest.approx(
                history.memory.state_in(memory_in(stored)).ravel(), abs=1e-3
            )
        *action, is_bad, state = session.run(None, feed | {"memory": state})
        assert not is_bad.any()
        running.actions = [codec.actions.encode_numbers(np.concatenate([x.ravel() for x in action], dtype=float))]
    for place, damage in ((0, np.nan), (1, np.inf)):
        damaged = np.where(np.arange(state.shape[1]) == place, np.float32(damage), state)
        assert session.run(["bad_input"], feed | {"memory": damaged})[0].all()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_vector_env_has_the_state_that_its_logs_give(mode):
    episodes = []

    def make(log=episodes):
        return gymnasium.vector.SyncVectorEnv([lambda: Noise(None, MIXED, log)] * 2, autoreset_mode=mode)

    agent = EfficientZeroAgent(env=make, eval_env=lambda: make([]), cfg=MEMORY)
    agent.train(90)
    (collected,) = agent.replay.transitions()
    logged = EfficientZeroAgent(env=lambda: Noise(None, MIXED), cfg=MEMORY)._read_logs(episodes, {}).transitions
    assert len(episodes) == 4
    for stored in logged.observation:
        assert np.abs(collected.observation - stored).max(1).min() < 1e-4


def test_only_training_blurs_and_only_the_running_means():
    memory = memory_of(ModelSettings(observation_shape=3, action_space_size=2, memory=True))
    gate, inputs = MemoryGate(memory, 3 + memory.size, 1), torch.ones(500, 3 + memory.size)
    exact = gate.eval()(inputs)
    spread = (gate.train()(inputs) / exact).std(0).detach()
    assert not exact.std(0).any()
    assert not spread[: -4 * memory.width].any()
    assert spread[-4 * memory.width :] == pytest.approx(0.3, abs=0.05)


def test_a_batch_remembers_each_row_as_single_calls_do():
    agent, rng = EfficientZeroAgent(env=Noise, cfg=MEMORY), np.random.default_rng(0)
    agent.train(100)
    observations, starts = rng.uniform(-1, 1, (12, 3, 3)).astype(np.float32), rng.random((12, 3)) < 0.2
    starts[0] = True
    together = np.array([agent.act(x, new_episode=is_new) for x, is_new in zip(observations, starts, strict=True)])
    for row in range(3):
        alone = [
            agent.act(x, new_episode=is_new) for x, is_new in zip(observations[:, row], starts[:, row], strict=True)
        ]
        assert alone == together[:, row].tolist()
        assert agent._player._latest.stored[0] == pytest.approx(agent._player._batch.stored[row])


def test_act_says_when_it_has_not_been_told_of_an_episodes_start(caplog):
    agent = EfficientZeroAgent(env=Noise, cfg=MEMORY)
    with caplog.at_level(logging.WARNING):
        agent.act(np.zeros(3))
    assert "new_episode=True" in caplog.text
    with pytest.raises(ConfigError, match="new_episode"):
        agent.act(np.zeros(3), new_episode="False")
    with pytest.raises(ConfigError, match="no action"):
        agent.act(np.zeros(3), last_action=7)
    with pytest.raises(ConfigError, match="their own episodes"):
        agent.act(np.zeros((2, 3)))
    with pytest.raises(ConfigError, match="last_action for each row"):
        agent.act(np.zeros((2, 3)), new_episode=True, last_action=1)


def test_a_model_that_is_not_built_for_the_past_is_told_its_settings():
    with pytest.raises(ConfigError, match=r"ModelSettings\(frame_stack_num=1, memory=True\)"):
        EfficientZeroAgent(env=Noise, model=StateModel(3, 3), cfg=MEMORY)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "more",
    [{}, {"policy.use_reanalyze": True}, pytest.param({"policy.plan_with": "environment"}, marks=pytest.mark.slow)],
)
def test_a_resumed_run_ends_with_the_same_weights(more):
    whole, broken = (EfficientZeroAgent(env=Late, cfg=MEMORY | more) for _ in range(2))
    whole.train(140)
    broken.train(92)
    broken.close()
    resumed = EfficientZeroAgent.resume(broken.exp_name, env=Late)
    resumed.train(48)
    torch.testing.assert_close(*(x.policy.network.model.state_dict() for x in (whole, resumed)), rtol=0, atol=0)


def test_each_player_of_a_game_remembers_only_its_own_turns():
    agent = EfficientZeroAgent("pettingzoo/tictactoe_v3", cfg=MEMORY | {"env.collector_env_num": 1}, opponent="self")
    agent.train(60)
    (steps,), memory = agent.replay.transitions(), agent._description.history.memory
    length = int(steps.terminated.argmax()) + 1
    frames, read = np.split(steps.observation[:length].astype(np.float32), [-memory.size], 1)
    latest = memory.state_in(read)[:, 0, : memory.seen_width]
    assert np.array_equal(latest[:2], frames[:2])
    assert np.array_equal(latest[2:], frames[:-2])


def test_a_cue_from_long_ago_is_learnt_and_survives_saving():
    agent = EfficientZeroAgent(env=Cue, cfg={"policy.model.memory": True})
    agent.train(3000)
    assert "fused search and fused updates" in agent.policy.describe()
    agent.save_pretrained("saved", seeds=0, video=False)
    loaded = EfficientZeroAgent.from_pretrained("saved", env=Cue)
    both = loaded.export_onnx("cue.onnx")
    assert both.agent.eval_value == both.baseline.eval_value == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("env", "hides"), [(Late, True), (lambda: Late(0), False), (lambda: Cue(8), True)])
def test_a_run_says_when_history_predicts_better(env, hides, caplog):
    with caplog.at_level(logging.WARNING):
        EfficientZeroAgent(env=env, cfg={"policy.batch_size": 16, "policy.plan_with": "model"}).train(2400)
    assert ("With the episode's history" in caplog.text) == hides


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, frames):
        return self.layer(frames)[0][:, -1]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.RNN])
def test_recurrent_layers_in_an_encoder_are_compiled_and_learn_as_in_torch(kind):
    torch.manual_seed(0)
    sizes = ModelSettings(frame_stack_num=3, latent_state_dim=16)
    model, found = StateModel(3, 3, sizes, encoder=Recurrent(kind(3, 16, 2, batch_first=True))), []
    for is_fused in (True, False):
        cfg = QUICK | {"policy.fused_update": is_fused, "policy.optim_type": "SGD", "policy.random_collect_steps": 60}
        agent = EfficientZeroAgent(env=Noise, model=copy.deepcopy(model), cfg=cfg)
        agent.train(68)
        assert ("fused updates" in agent.policy.describe()) == is_fused, agent.policy.describe()
        found.append(agent.policy.network.model.encoder.state_dict())
    torch.testing.assert_close(*found)
    assert not torch.equal(found[0]["layer.weight_hh_l0"], model.encoder.layer.weight_hh_l0)
