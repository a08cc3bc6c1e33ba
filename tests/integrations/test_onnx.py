"""The ONNX file against the agent's own answers: for each type of space, for unusual layers, and on bad input."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import QUICK
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn
from toys import OwnModel

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError
from lzero_ext.integrations.onnx.export import as_function
from lzero_ext.model import StateModel

WHOLE = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FOUR, THREE = spaces.Box(-2, 2, (4,)), spaces.Discrete(3)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def agent_for(observations=FOUR, actions=THREE, values=None, **arguments):
    """With random weights, and a search that visits each action once, as the file does."""
    choices = getattr(actions, "nvec", getattr(actions, "n", 8) if isinstance(actions, spaces.Discrete) else 8)
    one_visit = {"num_simulations": int(np.prod(choices)), "gumbel_visit_offset": 1e4, "gumbel_value_scale": 1e-3}
    cfg = QUICK | {f"policy.{key}": value for key, value in one_visit.items()}
    agent = EfficientZeroAgent(
        observation_space=observations, action_space=actions, cfg=cfg | (values or {}), **arguments
    )
    state, generator = agent.policy.learn_mode.state_dict(), torch.Generator().manual_seed(0)
    for name, _ in agent.policy.network.model.named_parameters():
        state["model"][name] += 0.1 * torch.randn(state["model"][name].shape, generator=generator)
    agent.policy.learn_mode.load_state_dict(state)
    return agent


def exported(agent):
    agent.export_onnx("agent.onnx")
    onnx.checker.check_model("agent.onnx")
    return onnxruntime.InferenceSession("agent.onnx")


def require_same_actions(agent):
    session, env = exported(agent), agent._description
    played = as_function(Path("agent.onnx"), env)
    env.observation_space.seed(1)
    seen = [env.observation_space.sample() for _ in range(20)]
    ours, theirs = [agent.act(x, new_episode=True) for x in seen], [played(x, None, True) for x in seen]
    assert all(env.action_space.contains(action) for action in theirs)
    ours, theirs = (np.array(actions, float).reshape(len(seen), -1) for actions in (ours, theirs))
    assert (abs(ours - theirs) <= 0.01 * np.ptp(ours, 0)).all(1).mean() >= 0.95
    return session


EVERY_TYPE = spaces.Dict(
    {f"box_{dtype}": spaces.Box(0, 1 if dtype == "?" else 3, (2,), dtype) for dtype in (*WHOLE, "f2", "f4", "f8", "?")}
    | {f"one_{dtype}": spaces.Discrete(3, start=2, dtype=dtype) for dtype in WHOLE}
    | {f"many_{dtype}": spaces.MultiDiscrete([[2, 3]], dtype, start=[[1, 0]]) for dtype in WHOLE}
    | {"scalar": spaces.Box(0, 1, ()), "flags": spaces.MultiBinary([2, 2])}
)
OBSERVATIONS = [
    (EVERY_TYPE, {}),
    slow(EVERY_TYPE, {"policy.model.frame_stack_num": 2}),
    slow(spaces.Box(0, 1, ()), {}),
    slow(spaces.Discrete(4, start=-(2**40)), {}),
    slow(spaces.Tuple([spaces.MultiBinary(3), spaces.Box(0, 9, (2,), np.uint8)]), {}),
    *(
        slow(spaces.Box(0, top, (12, 12, 3), dtype), {})
        for top, dtype in [(1, "f2"), (255, "f8"), (999, "u2"), (1, "?")]
    ),
    slow(spaces.Dict(a=spaces.Box(-1, 1, (3, 20, 20)), b=spaces.Box(0, 5, (6, 6), "i8"), c=THREE), {}),
    slow(spaces.Box(0, 255, (64, 64, 3), np.uint8), {"policy.model.spatial_latent": True}),
    slow(spaces.Box(0, 255, (64, 64, 3), np.uint8), {"preset": "lightzero", "policy.search": "gumbel"}),
    slow(FOUR, {"preset": "lightzero", "policy.search": "gumbel"}),
]


@pytest.mark.parametrize(("space", "values"), OBSERVATIONS)
def test_each_type_of_observation(space, values):
    require_same_actions(agent_for(space, values=values))


LEVELS = {"env.manually_discretization": True, "env.each_dim_disc_size": 8}
ACTIONS = [
    (spaces.Box(1e9, 1e9 + 1, (2,), np.float64), {}),
    (spaces.MultiDiscrete([[2, 3]], np.uint16, start=[[5, 0]]), {}),
    *(slow(spaces.Box(0, 100, (2, 1), dtype), {}) for dtype in (*WHOLE, "f2", "f8")),
    *(slow(spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, (1,), dtype), {}) for dtype in ("i4", "i8", "u8")),
    slow(spaces.Box(np.array([0.1, -np.inf, 1e12]), np.array([0.1, np.inf, np.inf]), dtype=np.float64), {}),
    slow(spaces.Box(0, 1, (2,), bool), {}),
    slow(spaces.Box(-1, 1, ()), {}),
    slow(spaces.Box(-0.1, 0.1, (1,), np.float64), LEVELS),
    slow(spaces.Box(0, 20, (), np.int8), LEVELS),
    slow(spaces.MultiBinary([1, 3]), {}),
    slow(spaces.Discrete(1), {}),
    slow(spaces.Discrete(3, start=250, dtype=np.uint8), {}),
    slow(spaces.Discrete(3, start=-(2**40)), {}),
]


@pytest.mark.parametrize(("space", "values"), ACTIONS)
def test_each_type_of_action(space, values):
    require_same_actions(agent_for(actions=space, values=values))


def test_rounding_never_leaves_the_bounds():
    space = spaces.Box(-0.1, 0.1, (8,), np.float64)  # the nearest float32 lies outside
    session = exported(agent_for(actions=space, values=LEVELS | {"env.each_dim_disc_size": 2}))
    (actions,) = session.run(["action"], {"observation": np.ones((1, 4), np.float32)})
    assert (actions.dtype, space.contains(actions[0])) == (np.float32, True)


def test_any_key_can_name_an_input():
    keys = ["0", "1", "", "action", "observation.action", "bad_input", "a.b", "input_0", "größe", "onnx::Cast_0"]
    space = spaces.Dict(dict.fromkeys(keys, FOUR) | {"a": spaces.Dict(b=THREE)})
    names = {entry.name for entry in require_same_actions(agent_for(space)).get_inputs()}
    changed = {"observation.", "observation.observation.action", "observation.bad_input", "observation.a.b"}
    assert names == set(keys) - {"", "action", "bad_input"} | changed


class Applied(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def with_layers(*layers):
    return StateModel(4, 3, encoder=nn.Sequential(nn.Linear(4, 64), *layers, nn.Flatten(), nn.LayerNorm(64)))


TOKENS = nn.Unflatten(1, (8, 8))
MODELS = {
    "transformer": lambda: with_layers(TOKENS, nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.RMSNorm(8)),
    "unflatten": lambda: with_layers(TOKENS, nn.Conv1d(8, 8, 3, padding="same"), nn.GroupNorm(2, 8), nn.Mish()),
    "stack": lambda: with_layers(TOKENS, nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2)),
    "attention": lambda: with_layers(
        TOKENS, Applied(lambda x, layer: layer(x, x, x)[0], nn.MultiheadAttention(8, 2, batch_first=True))
    ),
    "lstm": lambda: with_layers(TOKENS, Applied(lambda x, layer: layer(x)[0], nn.LSTM(8, 8, batch_first=True))),
    "pooling": lambda: with_layers(TOKENS, nn.AdaptiveAvgPool1d(3), nn.Upsample(8), nn.InstanceNorm1d(8)),
    "causal": lambda: with_layers(
        TOKENS, nn.RMSNorm(8), Applied(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    ),
    "maxima": lambda: with_layers(
        nn.Unflatten(1, (1, 8, 8)), nn.AdaptiveMaxPool2d((3, 5)), nn.Flatten(), nn.Linear(15, 64)
    ),
    "distances": lambda: with_layers(TOKENS, Applied(lambda x: torch.cdist(x, x.flip(2)))),
    "spectrum": lambda: with_layers(Applied(lambda x: torch.fft.fft(x).abs())),
    "reparametrised": lambda: with_layers(
        nn.utils.parametrizations.spectral_norm(nn.Linear(64, 64)), nn.BatchNorm1d(64)
    ),
    "len": lambda: with_layers(Applied(lambda x: x.view(len(x), -1).sort().values)),
    "whole": lambda: OwnModel(4, 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer", *map(slow, list(MODELS)[1:])])
def test_own_layers_are_exported_without_a_word_for_any_batch(name, capfd):
    torch.manual_seed(0)
    agent = agent_for(model=MODELS[name]())
    capfd.readouterr()
    session, rows = require_same_actions(agent), np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    assert [line for line in "".join(capfd.readouterr()).splitlines() if "Initializer action_mask" not in line] == []
    rows[3, 0] = np.nan
    actions, is_bad = session.run(None, {"observation": rows})
    assert actions.tolist() == [session.run(["action"], {"observation": row[None]})[0][0] for row in rows]
    assert np.flatnonzero(is_bad).tolist() == [3]


@pytest.mark.slow
@pytest.mark.parametrize("function", [lambda x: x * 0 if x.max() > 99 else x, lambda x: x - x.detach().numpy().mean()])
def test_what_python_decides_is_refused_and_not_frozen(function, capfd):
    with pytest.raises(ConfigError, match=r"torch\.where") as refusal:
        agent_for(model=with_layers(Applied(function))).export_onnx("agent.onnx")
    assert (len(str(refusal.value)) < 500, Path("agent.onnx").exists(), capfd.readouterr()) == (True, False, ("", ""))


@pytest.mark.parametrize("counts", [[4], [3, 2]])
def test_no_input_gets_a_masked_action_and_a_bad_one_is_flagged(counts):
    space = spaces.Dict(x=FOUR, kind=THREE, action_mask=spaces.MultiBinary(sum(counts)))
    values = {"policy.model.normalize_observations": False, "env.max_listed_actions": 1}
    session = exported(agent_for(space, spaces.MultiDiscrete(counts), values))
    with pytest.raises(ValueError, match="action_mask"):
        session.run(None, {"x": np.zeros((1, 4), np.float32), "kind": np.array([0])})
    extremes = st.sampled_from([np.nan, np.inf, -np.inf, 2.0**127, -(2.0**70), 0, 1, -1, 0.5])

    @given(arrays("f4", (9, 4), elements=extremes), arrays("i8", 9, elements=st.integers(-1, 3)), st.integers(0, 99))
    def check(x, kind, seed):
        mask = np.random.default_rng(seed).random((9, sum(counts))) < 0.6
        actions, is_bad = session.run(["action", "bad_input"], {"x": x, "kind": kind, "action_mask": mask})
        is_refused = ~np.isfinite(x).all(1) | (kind < 0) | (kind > 2)
        for chosen, legal in zip(actions.T, np.split(mask, np.cumsum(counts)[:-1], 1), strict=True):
            assert (legal[range(9), chosen] == legal.any(1)).all()
            is_refused |= ~legal.any(1)
        assert is_bad[is_refused].all()
        assert not is_bad[~is_refused & (abs(x) <= 1).all(1)].any()

    check()


def test_a_bad_picture_is_flagged_and_its_continuous_action_is_valid():
    space, rows = spaces.Box(2, 3, (2,)), np.zeros((4, 16, 16), np.float32)
    rows[:, 0, 0] = 1, np.nan, np.inf, 7
    actions, is_bad = exported(agent_for(spaces.Box(0, 1, (16, 16)), space)).run(None, {"observation": rows})
    assert (is_bad.tolist(), all(map(space.contains, actions))) == ([False, True, True, True], True)
