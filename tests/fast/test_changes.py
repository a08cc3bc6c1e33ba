"""Whatever is changed after compiling, the next call does what torch would."""

import collections
import functools
import os
import sys
import types

import numpy as np
import pandas as pd
import pytest
import torch
from agreement import assert_same_updates, both_learners
from helpers import quick_agent, random_buffer, random_network, settings_with
from torch import nn

from lzero_ext.algorithm.learner import Learner
from lzero_ext.model import StateModel
from lzero_ext.search import LatentWorld

GAIN, CALLS = 1.0, 0
TABLE = {"gain": 1.0, "calls": 0}
other_module = types.ModuleType("other_module")
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
SMALL = {"batch_size": 6, "num_unroll_steps": 1, "grad_clip_value": 1e9}


class Slotted:
    __slots__ = ("gain",)


def helper(x, gain=1.0):
    return x * gain * GAIN


class Everything(nn.Module):
    """Each factor is 1 at first."""

    shared = 1.0

    def __init__(self):
        super().__init__()
        self.gain, self.options, self.rows = 1.0, {"deep": [{"gain": 1.0}]}, np.ones(2)
        self.config, self.slotted, self.queue = types.SimpleNamespace(gain=1.0), Slotted(), collections.deque([1.0])
        self.slotted.gain, self.plain, self.unread = 1.0, torch.ones(1), []
        self.weight, self.partial = nn.Parameter(torch.ones(1)), functools.partial(helper, gain=1.0)
        self.register_buffer("buffer", torch.ones(1))
        enclosed = 1.0

        def set_enclosed(value):
            nonlocal enclosed
            enclosed = value

        self.scale, self.set_enclosed = lambda x: x * enclosed, set_enclosed

    @property
    def derived(self):
        return TABLE["gain"]

    def forward(self, x):
        x = x * self.gain * self.options["deep"][0]["gain"] * float(self.rows[1]) * self.config.gain * self.shared
        x = x * self.slotted.gain * self.queue[-1] * self.plain * self.weight * self.buffer * self.derived
        x = x * other_module.gain * float(os.environ["GAIN_FOR_A_TEST"]) * (2 if self.training else 1)
        return self.partial(self.scale(helper(x)))


def encoder():
    return nn.Sequential(nn.Linear(3, 64), nn.LayerNorm(64), nn.Dropout(0.0), nn.Linear(64, 64), Everything())


@pytest.fixture(autouse=True)
def _outside_state(monkeypatch):
    monkeypatch.setenv("GAIN_FOR_A_TEST", "1")
    other_module.gain = 1.0


CHANGES = {
    "an attribute": lambda e, _: setattr(e[4], "gain", 1.01),
    "an entry": lambda e, _: e[4].options["deep"][0].update(gain=3),
    "an array": lambda e, _: e[4].rows.fill(3),
    "an object": lambda e, _: setattr(e[4].config, "gain", 3),
    "a slot": lambda e, _: setattr(e[4].slotted, "gain", 3),
    "a deque": lambda e, _: e[4].queue.append(3),
    "a tensor": lambda e, _: setattr(e[4], "plain", torch.full((1,), 3.0)),
    "a buffer": lambda e, _: setattr(e[4], "buffer", torch.full((1,), 3.0)),
    "an equal parameter": lambda e, _: setattr(e[4], "weight", nn.Parameter(torch.ones(1))) or e[4].weight.data.add_(1),
    "a partial": lambda e, _: e[4].partial.keywords.update(gain=3),
    "a closure": lambda e, _: e[4].set_enclosed(3),
    "a global": lambda _, patch: patch.setattr(sys.modules[__name__], "GAIN", 3),
    "a global's entry": lambda _, patch: patch.setitem(TABLE, "gain", 3),
    "another module's global": lambda _, patch: patch.setattr(other_module, "gain", 3),
    "the environment": lambda _, patch: patch.setenv("GAIN_FOR_A_TEST", "3"),
    "a default": lambda _, patch: patch.setattr(helper, "__defaults__", (3,)),
    "a class's attribute": lambda _, patch: patch.setattr(Everything, "shared", 3),
    "a class's method": lambda _, patch: patch.setattr(Everything, "forward", lambda _, x: -x),
    "a layer's method": lambda e, _: setattr(e[3], "forward", lambda x: -x),
    "a layer's setting": lambda e, _: setattr(e[1], "eps", 3.0),
    "the mode": lambda e, _: e.train(),
    "a weight's data": lambda e, _: setattr(e[3].weight, "data", torch.eye(64)),
    "a weight's strides": lambda e, _: setattr(e[3].weight, "data", e[3].weight.data.t()),
    "a layer": lambda e, _: e.__setitem__(3, nn.Linear(64, 64)),
    "one more layer": lambda e, _: e.append(nn.Tanh()),
    "a hook": lambda e, _: e[3].register_forward_hook(lambda _, x, y: -2 * y),
}


def by_torch(network):
    return LatentWorld(network)._root_rows(torch.from_numpy(OBSERVATIONS))[0].numpy()


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_honoured_by_the_next_call_and_said(name, monkeypatch, caplog):
    network = random_network(settings_with(), encoder=encoder())
    before = LatentWorld(network).roots(OBSERVATIONS)
    assert not network.compiler.obstacle
    CHANGES[name](network.model.encoder, monkeypatch)
    expected = by_torch(network)
    assert np.abs(before - expected).max() > 1e-2
    assert LatentWorld(network).roots(OBSERVATIONS) == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert network.compiler.obstacle == ("encoder.3 (Linear) has a hook" if name == "a hook" else None)
    is_just_copied = name.startswith("a weight's")
    assert caplog.text.count("There is a change in") == (not is_just_copied)


class Counts(nn.Module):
    def forward(self, x):
        global CALLS
        CALLS += 1
        TABLE["calls"] += 1
        return x * TABLE["gain"]


def test_state_that_no_result_depends_on_is_no_change(monkeypatch, caplog):
    network = random_network(settings_with(), encoder=encoder().append(Counts()))
    for _ in range(6):
        network.model.encoder[4].unread.append(LatentWorld(network).roots(OBSERVATIONS))
        by_torch(network)
    assert (network.compiler.obstacle, caplog.text.count("change in")) == (None, 0)
    monkeypatch.setitem(TABLE, "gain", 3)
    assert LatentWorld(network).roots(OBSERVATIONS) == pytest.approx(by_torch(network), rel=1e-3, abs=1e-3)


def test_where_no_change_is_expected_one_is_still_noticed_soon():
    network = random_network(settings_with(), encoder=encoder())
    with network.compiler.looking_seldom():
        LatentWorld(network).roots(OBSERVATIONS)
        network.model.encoder[4].gain = 3
        first, *_, last = (LatentWorld(network).roots(OBSERVATIONS) for _ in range(64))
        assert first != pytest.approx(last, abs=0.1)
        assert last == pytest.approx(by_torch(network), rel=1e-3, abs=1e-3)
        network.model.encoder[4].gain = 1.0
        network.compiler.expect_change()
        assert LatentWorld(network).roots(OBSERVATIONS) == pytest.approx(first)


def test_a_model_that_keeps_changing_runs_in_torch_until_it_stops(monkeypatch):
    monkeypatch.setattr("lzero_ext.fast.compiler._CALM_CALLS", 5)
    network = random_network(settings_with(), encoder=encoder())
    for gain in range(12):
        network.model.encoder[4].gain = gain / 10
        assert LatentWorld(network).roots(OBSERVATIONS) == pytest.approx(by_torch(network), rel=1e-3, abs=1e-3)
    assert network.why_not_compiled().endswith("keeps changing")
    assert [network.why_not_compiled() for _ in range(11)][-1] is None


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(64))

    def forward(self, x):
        if self.training:
            self.mean = self.mean.lerp(x.detach().mean(0), 0.1)
        return x - self.mean


def test_tracing_leaves_no_mark_on_a_layer_that_replaces_its_buffer():
    agent = quick_agent(model=StateModel(4, 2, encoder=nn.Sequential(nn.Linear(4, 64), layer := RunningMean())))
    assert "encoder.1 (RunningMean) has attributes that change" in agent.policy.describe()
    assert layer.mean.equal(torch.ones(64))


def test_updates_follow_changes_as_autograd_does_and_so_does_the_target():
    def change(model):
        model.encoder = encoder()

    *learners, batches = both_learners(change, q_heads=True, **SMALL)
    assert_same_updates(*learners, batches[:3])
    for learner in learners:
        torch.manual_seed(0)
        learner.network.model.encoder[3] = nn.Sequential(nn.Linear(64, 9), nn.Linear(9, 64))
        learner.network.model.encoder[4].options["deep"][0]["gain"] = 0.5
        learner.network.model.encoder[0].bias.requires_grad_(False).grad = None
    assert_same_updates(*learners, batches[3:])
    for learner in learners:
        new, target = (x.model.encoder[3][0].weight for x in (learner.network, learner.target))
        before = new.clone()
        for batch in batches[:2]:
            learner.update(batch, 0.01)
        assert learner.target.model.encoder[4].options["deep"][0]["gain"] == 0.5
        assert 0 < (target - before).abs().max() < (new - before).abs().max()
    assert learners[0].is_fused


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda e: setattr(e[1], "p", 0.5), "encoder.1 (Dropout) uses bernoulli_"),
        (lambda e: e[0].weight.register_hook(torch.zeros_like), "a weight of encoder.0 (Linear) has a hook"),
    ],
)
def test_a_change_that_only_training_sees_sends_the_update_to_torch(change, reason):
    agent = quick_agent(model=StateModel(4, 2, encoder=(layers := nn.Sequential(nn.Linear(4, 64), nn.Dropout(0.0)))))
    assert agent.policy.describe().endswith("fused updates")
    change(layers)
    assert agent.policy.describe().endswith(f"autograd updates (the model is not compiled because {reason})")


def test_a_swapped_head_of_the_built_in_model_is_trained_and_acted_with():
    agent = quick_agent()
    agent.train(48)
    head = agent.policy.network.model.policy_head = nn.Linear(64, 2)
    before = head.weight.clone()
    agent.train(64)
    assert not head.weight.equal(before)
    assert not agent.policy.average.network.model.policy_head.weight.equal(before)


class ReadsAFile(nn.Module):
    def forward(self, x):
        with open("gain.txt") as file:
            return x * float(file.read())


def test_what_cannot_be_watched_is_noticed_by_the_next_plan_and_by_a_later_update(tmp_path, caplog):
    (tmp_path / "gain.txt").write_text("1")
    layers = nn.Sequential(nn.Linear(4, 64), ReadsAFile())
    model, observation = StateModel(4, 2, encoder=layers), np.ones(4, np.float32)
    nn.init.normal_(model.value_head.layers[-1].weight)
    agent = quick_agent(model=model)
    before = agent.plan(observation).network_value
    (tmp_path / "gain.txt").write_text("-2")
    expected = quick_agent(model=model, values={"policy.fused_search": False})
    assert agent.plan(observation).value == pytest.approx(expected.plan(observation).value, rel=1e-3)
    assert agent.plan(observation).network_value != pytest.approx(before, rel=0.01)


def test_a_run_notices_by_itself_what_cannot_be_watched(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("lzero_ext.fast.checking._WORK_PER_CHECK", 1e-9)
    (tmp_path / "gain.txt").write_text("1")
    config = settings_with(**SMALL)
    learner = Learner(random_network(config, encoder=nn.Sequential(nn.Linear(3, 64), ReadsAFile())), config.policy)
    batch = random_buffer(config).sample(6)
    first, second = (learner.update(batch, 0.0).metrics[0] for _ in range(2))
    (tmp_path / "gain.txt").write_text("1.001")
    in_torch, traced_again = (learner.update(batch, 0.0).metrics[0] for _ in range(2))
    assert first == second != in_torch == pytest.approx(traced_again, rel=1e-5)
    assert "There is a change in what the model's code does, so the model is traced again." in caplog.messages
    assert learner.is_fused


def test_the_update_after_a_middleware_sees_its_change_and_clipped_weights_go_on_learning():
    layers, gradients = nn.Sequential(nn.Linear(4, 64), Everything()), []
    agent, before = quick_agent(model=StateModel(4, 2, encoder=layers)), layers[0].weight.clone()

    def meddle(ctx):
        gradients.append(float(layers[0].weight.grad.abs().sum()))
        layers[0].weight.data = layers[0].weight.data.clamp(-9, 9)
        if ctx.train_iter >= 12:
            ctx.stop, layers[1].gain = not layers[1].gain, 0.0

    agent.use(meddle, after="learn").train(200)
    assert gradients[-2] > gradients[-1] == 0
    assert not layers[0].weight.equal(before)


@functools.lru_cache
def cached_table():
    return {"gain": 1}


class Indirect(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read, self.series = read, pd.Series({"gain": 1.0})

    def forward(self, x):
        return x * self.read(self)


def imported(layer):
    from settings_for_a_test import factor

    return factor


SETTINGS = types.ModuleType("settings_for_a_test")
SETTINGS.factor = 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("read", "change"),
    [
        (imported, lambda _, patch: patch.setattr(SETTINGS, "factor", 3)),
        (lambda _: getattr(SETTINGS, "FACTOR".lower()), lambda _, patch: patch.setattr(SETTINGS, "factor", 3)),
        (lambda _: cached_table()["gain"], lambda _, patch: patch.setitem(cached_table(), "gain", 3)),
        (lambda layer: float(layer.series["gain"]), lambda layer, _: layer.series.update({"gain": 3})),
    ],
    ids=["an import", "getattr", "a cache", "pandas"],
)
def test_a_setting_that_is_read_indirectly_is_honoured_by_the_next_plan(read, change, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings_for_a_test", SETTINGS)
    model = StateModel(4, 2, encoder=nn.Sequential(nn.Linear(4, 64), Indirect(read)))
    nn.init.normal_(model.value_head.layers[-1].weight)
    agent, seen = quick_agent(model=model), torch.ones(1, 4)
    before = agent.plan(seen[0].numpy()).network_value
    change(model.encoder[1], monkeypatch)
    expected = LatentWorld(agent.policy.network).root(seen)[0].item()
    assert agent.plan(seen[0].numpy()).network_value == pytest.approx(expected, rel=1e-3)
    assert before != pytest.approx(expected, rel=1e-2)
