"""Dict and Tuple actions, limits that tie their parts together, and very many moves."""

import io
import itertools

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from lzero_ext import EfficientZeroAgent
from lzero_ext.cli import main
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.envs.legality import Legality
from lzero_ext.errors import ConfigError, EnvError
from lzero_ext.search.tree import slot_counts

QUICK = {"policy.random_collect_steps": 40, "policy.batch_size": 8, "env.n_evaluator_episode": 1}
ORDER = spaces.Dict(supplier=spaces.Discrete(3, start=1), quantity=spaces.Box(0, 10, (1,)))
THREE = spaces.MultiDiscrete([21] * 3)
SPACES = {
    "mixed": ORDER,
    "choices": spaces.Dict(b=spaces.Discrete(3), a=spaces.MultiBinary(2)),
    "many": spaces.Tuple([THREE, spaces.Discrete(2)]),
    "amounts": spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.Box(0, 9, (), np.int32)]),
    "nested": spaces.Tuple([spaces.Dict(x=spaces.Box(0, 1, (2,)), y=spaces.MultiDiscrete([2, 3])), spaces.Discrete(2)]),
}


class Shop(gymnasium.Env):
    """Shows a limit from 10 to 30. It raises if an action is outside its space, or `allows` says no."""

    observation_space = spaces.Box(10, 30, (1,))

    def __init__(self, space, allows=lambda seen, action: True, mask=lambda seen: None, pays=lambda seen, action: 0.0):
        self.action_space, self.allows, self.mask, self.pays = space, allows, mask, pays

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.allows(self.seen, action), (self.seen, action)
        self.time, reward = self.time + 1, float(self.pays(self.seen, action))
        observation, info = self._show()
        return observation, reward, self.time == 4, False, info

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)

    def _show(self):
        self.seen = np.float32([self.np_random.integers(10, 31)])
        return self.seen, {} if (mask := self.mask(self.seen)) is None else {"action_mask": mask}


def fits(seen, action):
    parts = action.values() if isinstance(action, dict) else [action]
    return sum(np.sum(part) for part in parts) <= seen[0]


def table(seen):
    return np.indices([21] * 3).sum(0) <= seen[0]


@given(st.sampled_from(list(SPACES.values())), st.sampled_from([None, 5]), st.integers(0, 999))
def test_decoded_actions_lie_in_the_space_and_are_encoded_back(space, levels, seed):
    codec = ActionCodec(space, levels, 100)
    action = codec.decode(codec.random(codec.legal(None), np.random.default_rng(seed)))
    assert space.contains(action)
    assert spaces.flatten(space, codec.decode(codec.encode(action))) == pytest.approx(
        spaces.flatten(space, action), abs=1e-5
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in ("many", "amounts"))) for x in SPACES]
)
def test_each_space_trains_acts_in_batches_is_filmed_and_exports(name):
    space, agent = SPACES[name], EfficientZeroAgent(env=lambda: Shop(SPACES[name]), cfg=QUICK)
    agent.train(60)
    assert "fused search and fused updates" in agent.policy.describe()
    plan = agent.plan([12.0])
    assert space.contains(plan.action)
    assert len(agent.imagine([12.0], plan.best_line).rewards) == len(plan.best_line)
    assert gymnasium.vector.utils.batch_space(space, 2).contains(agent.act([[12.0], [20.0]]))
    assert agent.deploy(overlay=True).videos[0].exists()
    assert agent.export_onnx("agent.onnx", seeds=2).agent.lengths == [4, 4]


def order_pays(seen, action):
    """Supplier 3 would be best, but is masked. The best quantity and supplier depend on the observation."""
    worth = {1: seen[0] < 20, 2: seen[0] >= 20, 3: 5}[action["supplier"]]
    return worth - abs(action["quantity"][0] - seen[0] / 4) / 2


def masked_order():
    return Shop(ORDER, lambda seen, action: action["supplier"] < 3, lambda seen: {"supplier": [1, 1, 0]}, order_pays)


def assert_orders_well(agent, tolerance):
    agent.export_onnx("order.onnx", seeds=None)
    seen, mask = np.float32([[12], [16], [24], [28]]), np.array([[1, 1, 0]] * 4, bool)
    session = onnxruntime.InferenceSession("order.onnx")
    found = session.run(["action.supplier", "action.quantity"], {"observation": seen, "action_mask": mask})
    for action in (agent.act(seen, {"supplier": mask}), dict(zip(("supplier", "quantity"), found, strict=True))):
        assert action["supplier"].tolist() == [1, 1, 2, 2]
        assert action["quantity"] == pytest.approx(seen / 4, abs=tolerance)


@pytest.mark.slow
def test_a_masked_choice_and_an_amount_are_learnt_together():
    agent = EfficientZeroAgent(env=masked_order, cfg={"policy.random_collect_steps": 300, "policy.batch_size": 32})
    agent.train(1500)
    assert_orders_well(agent, 0.7)


def test_a_dicts_mask_holds_when_actions_are_repeated():
    assert EfficientZeroAgent(env=masked_order, cfg=QUICK | {"env.action_repeat": 2}).deploy().lengths == [2]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("space", [spaces.Discrete(21), spaces.MultiDiscrete([12, 2]), THREE])
def test_trends_tell_q_of_a_quantity_that_was_never_tried(space):
    rng, counts = np.random.default_rng(0), np.ravel(getattr(space, "nvec", 21))
    actions = rng.integers(counts, size=(600, len(counts)))
    actions[actions[:, 0] == 5, 0] = 0
    episodes = [
        {
            "observations": [[10]] * 2,
            "actions": [x.reshape(space.shape)],
            "rewards": [-((x[0] - 5) ** 2) / 20],
            "terminated": True,
        }
        for x in actions
    ]

    def gap_to_best(**more):
        """The true one is 0."""
        agent = EfficientZeroAgent(observation_space=Shop.observation_space, action_space=space, cfg=more)
        agent.replay.push(steps := agent._read_logs(episodes, {}).transitions)
        for _ in range(150):
            agent.policy.update(agent.replay.sample(16, rng), 3e-3)
        model = agent.policy.network.model
        advantages = model.q_heads.table(model.encode(torch.from_numpy(steps.observation[:1])))[1].mean(0)[0]
        first = advantages[:21] if space is THREE else advantages.view(counts[0], -1).mean(1)
        return first.max() - first[5]

    assert gap_to_best() < gap_to_best(policy={"model": {"ordered_parts": []}}) / 2


@pytest.mark.slow
def test_a_choice_and_an_amount_are_learnt_from_a_table_with_a_column_for_each_key():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"episode": np.arange(3000), "obs": rng.integers(10, 31, 3000), "terminated": True})
    rows["Supplier"], rows["Quantity"] = rng.integers(1, 3, 3000), (rows.obs / 4 + rng.normal(0, 1, 3000)).clip(0, 10)
    rows["reward"] = [
        order_pays([x.obs], {"supplier": x.Supplier, "quantity": [x.Quantity]}) for x in rows.itertuples()
    ]
    agent = EfficientZeroAgent(
        observation_space=Shop.observation_space, action_space=ORDER, cfg={"policy.batch_size": 32}
    )
    agent.fit(rows, updates=800)
    assert_orders_well(agent, 0.7)


@pytest.mark.parametrize(
    ("mask", "message"),
    [({"suplier": [1, 1, 1]}, "only"), ({"supplier": [0, 0, 0]}, "no action"), ({"quantity": [0]}, "is_legal")],
)
def test_a_bad_mask_of_a_dict_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        ActionCodec(ORDER).legal(mask)


@given(st.lists(st.integers(0, 5), min_size=3, max_size=3), st.integers(0, 999))
def test_the_replacement_is_the_nearest_legal_combination_by_mask_or_function(wanted, seed):
    codec, legal = (
        ActionCodec(spaces.MultiDiscrete([6] * 3), max_listed=1),
        np.random.default_rng(seed).random([6] * 3) < 0.1,
    )
    expected = min(
        (x for x in itertools.product(range(6), repeat=3) if legal[x]),
        key=lambda x: np.sum((np.subtract(x, wanted)) ** 2),
    )
    for function, mask in ((None, legal), (lambda _, action: legal[tuple(action)], None)):
        assert tuple(codec.decode(Legality(codec, function).nearest(codec.encode(wanted), None, mask))) == expected


def test_amounts_are_scaled_down_to_the_limit():
    codec = ActionCodec(spaces.Box(0, 20, (3,)))
    found = codec.decode(Legality(codec, fits).nearest(codec.encode([18, 12, 6]), [12], None))
    assert found == pytest.approx([6, 4, 2], abs=0.01)
    assert found.sum() <= 12


@pytest.mark.parametrize(("low", "high"), [(-3, 10), (-10, 10), (-0.7, 0.1), (-3, np.inf), (-np.inf, 2)])
def test_zero_is_found_when_only_idling_is_legal(low, high):
    codec = ActionCodec(spaces.Box(low, high, (2,)))
    found = Legality(codec, lambda seen, action: not action.any()).nearest(codec.encode([-0.5, 0.05]), [0], None)
    assert codec.decode(found).tolist() == [0, 0]


def test_a_batch_takes_a_tuples_masks_with_a_part_left_out():
    space = spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Discrete(3)])
    agent = EfficientZeroAgent(observation_space=Shop.observation_space, action_space=space)
    assert agent.act(np.full((3, 1), 12.0), (None, np.eye(3)))[1].tolist() == [0, 1, 2]


LIMITED = {
    "listed": spaces.MultiDiscrete([21, 9]),
    "sampled": THREE,
    "huge": spaces.MultiDiscrete([21] * 6),
    "amounts": spaces.Box(0, 20, (3,)),
    "mixed": spaces.Dict(a=spaces.Discrete(21), b=spaces.Box(0, 20, (2,))),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in ("huge", "listed"))) for x in LIMITED]
)
def test_the_environment_never_gets_an_action_that_the_function_forbids(name):
    def env():
        return Shop(LIMITED[name], fits, pays=lambda seen, action: not fits(seen - 3, action))

    agent = EfficientZeroAgent(env=env, cfg=QUICK, is_legal=fits)
    agent.train(120)
    agent.deploy(overlay=True)
    assert all(
        fits([limit], act([float(limit)]))
        for limit in range(10, 31)
        for act in (agent.act, lambda x: agent.plan(x).action)
    )
    with pytest.raises(ConfigError, match="forbids"):
        agent.compare(
            lambda seen: agent._description.actions.compose(
                np.array(agent._description.actions.choices, int) - 1, np.ones(agent._description.actions.amounts)
            ),
            2,
        )
    if name in ("listed", "sampled"):
        assert agent.export_onnx("agent.onnx", seeds=2).agent.lengths == [4, 4]
    else:
        with pytest.raises(ConfigError, match="cannot call is_legal"):
            agent.export_onnx("agent.onnx")
    agent.save_pretrained("saved", seeds=0, video=False)
    for load, source in ((EfficientZeroAgent.from_pretrained, "saved"), (EfficientZeroAgent.resume, agent.exp_name)):
        with pytest.raises(ConfigError, match="is_legal="):
            load(source, env=env)
        assert load(source, env=env, is_legal=fits).batch_evaluate(2).lengths == [4, 4]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("how", ["one by one", pytest.param("subprocess", marks=pytest.mark.slow), "vector"])
@pytest.mark.parametrize("by_mask", [True, False])
def test_limits_hold_however_the_environments_are_stepped(how, by_mask):
    def env():
        return Shop(THREE, fits, table if by_mask else lambda seen: None)

    cfg = QUICK | ({"env.manager.type": "subprocess", "env.collector_env_num": 2} if how == "subprocess" else {})
    make = (lambda: gymnasium.vector.SyncVectorEnv([env] * 2)) if how == "vector" else env
    agent = EfficientZeroAgent(env=make, cfg=cfg, is_legal=None if by_mask else lambda seen, action: fits(seen, action))
    assert agent.train(60).updates
    agent.close()


def test_a_mask_of_many_combinations_is_needed_by_act_and_by_the_file_also_after_loading():
    agent = EfficientZeroAgent(env=lambda: Shop(THREE, fits, table), cfg=QUICK)
    agent.train(60)
    agent.save_pretrained("saved", seeds=0, video=False)
    agent = EfficientZeroAgent.from_pretrained("saved", env=lambda: Shop(THREE, fits, table))
    with pytest.raises(ConfigError, match="action_mask="):
        agent.act([12.0])
    agent.export_onnx("agent.onnx", seeds=None)
    seen = np.float32([[10], [15], [30]])
    masks = np.array([table(x).ravel() for x in seen])
    (found,) = onnxruntime.InferenceSession("agent.onnx").run(["action"], {"observation": seen, "action_mask": masks})
    assert all(map(fits, [*seen, *seen], [*found, *agent.act(seen, masks)]))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda seen, action: False, "allow no action"),
        (lambda seen, action: None, "True or False"),
        (lambda action: True, r"is_legal\(observation, action\) raised"),
    ],
)
@pytest.mark.parametrize("name", ["listed", "sampled", "amounts"])
def test_a_function_that_allows_nothing_or_returns_nothing_is_named(name, function, message):
    with pytest.raises(EnvError, match=message):
        EfficientZeroAgent(env=lambda: Shop(LIMITED[name], lambda *_: False), cfg=QUICK, is_legal=function).train(8)


def test_logs_with_an_illegal_action_are_refused():
    agent = EfficientZeroAgent(observation_space=Shop.observation_space, action_space=THREE, is_legal=fits)
    episode = {"observations": [[30], [10], [10]], "actions": [[5, 5, 5]] * 2, "rewards": [0, 1], "terminated": True}
    with pytest.raises(ConfigError, match=r"actions\[1\].*is_legal forbids"):
        agent.check_logs([episode])


def test_a_tree_has_edges_only_for_the_legal_moves_and_the_best_of_them_is_learnt():
    moves, mask = [7, 5000, 9999], np.isin(np.arange(10_000), [7, 5000, 9999])

    def env():
        return Shop(
            spaces.Discrete(10_000), lambda _, move: move in moves, lambda _: mask, lambda _, move: move == 5000
        )

    agent = EfficientZeroAgent(env=env, cfg=QUICK | {"policy.td_steps": 1, "policy.num_unroll_steps": 1})
    agent.train(200)
    plan = agent.plan([12.0], mask)
    assert plan.action == 5000
    assert np.flatnonzero(plan.visits).tolist() == moves
    widths = agent.policy.acting_searcher._trees.nodes[0]["width"]
    assert (widths[0], widths[1:].max()) == (3, slot_counts(agent.policy.settings)[1]) == (3, 64)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["open_spiel/chess", "pettingzoo/chess_v6"])
def test_chess_trains_plays_and_is_filmed(env_id, monkeypatch, capsys):
    agent = EfficientZeroAgent(env_id, cfg=QUICK | {"env.collector_env_num": 4, "env.n_evaluator_episode": 2})
    assert agent.train(200).updates
    played = agent.deploy(enable_save_replay=True)
    assert played.lengths[0] > 1
    assert played.videos[0].stat().st_size > 10_000
    monkeypatch.setattr("sys.stdin", io.StringIO("Nf3\nq\n"))
    assert main(["play", str(agent.exp_name)]) == 0
    before, after = capsys.readouterr().out.split("The agent plays")
    assert "not one of the legal" not in before
    assert "r n b q k b n r" in before or "rnbqkbnr" in before
    assert "Your move" in after
