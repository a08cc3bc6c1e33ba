"""Games whose rules the model learns, and rows of counters that are read as counts."""

import numpy as np
import onnxruntime
import pyspiel
import pytest
import torch
from helpers import ROOT, curves_of, learnt_by, quick_agent, same

from lzero_ext import EfficientZeroAgent
from lzero_ext.errors import ConfigError

CONNECT_FOUR = "pettingzoo/connect_four_v3"
SMALL = {"env.collector_env_num": 16, "env.evaluator_env_num": 2, "policy.batch_size": 32}
SMALL |= {"policy.model.num_channels": 16, "policy.model.num_encoder_blocks": 0, "policy.model.latent_state_dim": 32}
SMALL |= {"policy.num_simulations": 4, "policy.eval_num_simulations": 30, "policy.replay_ratio": 0.125}


def position(moves):
    """As PettingZoo shows it to the mover, by OpenSpiel's rules."""
    state = pyspiel.load_game("connect_four").new_initial_state()
    for move in moves:
        state.apply_action(move)
    board, mover = np.array([list(line) for line in str(state).split()]), len(moves) % 2
    planes = np.stack([board == "xo"[mover], board == "ox"[mover]], -1).astype(np.int8)
    return {"observation": planes, "action_mask": (board[0] == ".").astype(np.int8)}


@pytest.mark.slow
def test_the_rules_are_learnt_so_well_that_imagined_boards_are_real_ones():
    agent = quick_agent(CONNECT_FOUR, SMALL | {"policy.random_collect_steps": 1000})
    agent.train(7000)
    model, rng = agent.policy.network.model.eval(), np.random.default_rng(0)
    lines = [rng.permutation(7)[:6].tolist() for _ in range(20)] + [[3, 3, 3, 2, 2, 3]]
    with torch.no_grad():
        latents = model.encoder.of_board(torch.zeros(len(lines), 84))
        for moves in zip(*lines, strict=True):
            latents = model.next_latent(latents, torch.tensor(moves))
    assert latents[:, -84:].tolist() == [position(line)["observation"].ravel().tolist() for line in lines]
    assert agent.batch_evaluate(20).record.wins >= 15


@pytest.mark.parametrize(
    ("moves", "best"),
    [([0, 6, 0, 6, 0, 6], {0}), ([1, 3, 1, 3, 6, 3], {3}), ([3, 3, 2, 2], {1, 4}), ([3, 3, 2], {1, 4})],
    ids=["wins", "blocks", "makes two threats", "prevents them"],
)
def test_the_shipped_agent_sees_tactics(moves, best):
    assert EfficientZeroAgent.from_pretrained(ROOT / "agents" / "connect_four_v3").act(position(moves)) in best


@pytest.mark.slow
def test_its_onnx_file_blocks_the_threats_that_random_games_bring_about():
    EfficientZeroAgent.from_pretrained(ROOT / "agents" / "connect_four_v3").export_onnx("game.onnx", seeds=None)
    session, rng, outcomes = onnxruntime.InferenceSession("game.onnx"), np.random.default_rng(0), []

    def wins_at_once(state):
        return any(state.child(move).returns()[state.current_player()] > 0 for move in state.legal_actions())

    while len(outcomes) < 60:
        state = pyspiel.load_game("connect_four").new_initial_state()
        while not (state.is_terminal() or wins_at_once(state)):
            safe = [move for move in state.legal_actions() if not wins_at_once(state.child(move))]
            if len(safe) == 1:
                planes, mask = position(state.history()).values()
                (chosen,) = session.run(["action"], {"observation": planes[None], "action_mask": mask[None] > 0})
                outcomes.append(chosen.tolist() == safe)
            state.apply_action(rng.choice(state.legal_actions()))
    assert np.mean(outcomes) >= 0.9


@pytest.mark.slow
def test_it_is_resumed_saved_and_shipped_and_searches_deeper_to_play():
    whole, first = quick_agent(CONNECT_FOUR, SMALL), quick_agent(CONNECT_FOUR, SMALL, exp_name="run")
    whole.train(192)
    first.train(128)
    agent = EfficientZeroAgent.resume("run")
    agent.train(64)
    assert same(learnt_by(agent), learnt_by(whole))
    assert np.isfinite(curves_of(agent)["train/rule_loss"][192])
    assert sum(agent.plan(position([3])).visits) == 30
    agent.save_pretrained("saved", seeds=range(2))
    loaded = EfficientZeroAgent.from_pretrained("saved")
    assert np.array_equal(loaded.plan(position([3])).q_values, agent.plan(position([3])).q_values)
    assert sum(agent.export_onnx("game.onnx", seeds=range(4)).agent.record) == 4


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("env_id", "values", "learns_rules"),
    [
        ("open_spiel/connect_four", {}, True),
        (CONNECT_FOUR, {"policy.model.learns_rules": False}, False),
        (CONNECT_FOUR, {"policy.model.model_type": "mlp"}, False),
        (CONNECT_FOUR, {"env.battle_mode": "play_with_bot_mode"}, False),  # the opponent's reply is chance
        (CONNECT_FOUR, {"policy.use_reanalyze": True, "policy.reanalyze_interval": 2}, True),
        (CONNECT_FOUR, {"policy.num_unroll_steps": 3, "policy.use_target_network": True}, True),
        ("pettingzoo/tictactoe_v3", {"policy.model.model_type": "conv"}, True),
    ],
)
def test_the_model_follows_the_game_and_the_settings(env_id, values, learns_rules):
    agent = quick_agent(env_id, {"env.collector_env_num": 4, "policy.replay_ratio": 0.25} | values)
    assert agent.cfg.policy.model.learns_rules is learns_rules
    assert agent.train(60).updates


@pytest.mark.parametrize("env_id", ["CartPole-v1", "open_spiel/pig"])
def test_rules_are_refused_where_there_is_no_board(env_id):
    with pytest.raises(ConfigError, match="learns_rules is for self-play on a board"):
        quick_agent(env_id, {"policy.model.learns_rules": True})


def test_pigs_three_scores_are_read_as_thermometers():
    agent = quick_agent("open_spiel/pig")
    assert [tuple(row) for row in agent.cfg.policy.model.counts] == [(0, 101), (101, 202), (202, 303)]
    reader = next(part for part in agent.policy.network.model.modules() if type(part).__name__ == "CountReader")
    seen = torch.zeros(1, 305)
    seen[0, [7, 101 + 61, 202 + 100, 304]] = 1
    assert reader(seen).tolist() == [[*(k <= count for count in (7, 61, 100) for k in range(101)), 0, 1]]
