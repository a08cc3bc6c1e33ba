"""Two players who take turns."""

import io
import itertools
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from helpers import ROOT, curves_of, frames_of, learnt_by, quick_agent, same

from lzero_ext import EfficientZeroAgent, write_report
from lzero_ext.algorithm.results import Record
from lzero_ext.cli import main
from lzero_ext.errors import ConfigError, EnvError

sys.path.append(str(ROOT / "benchmarks"))
from games import as_policy, lost_lines

TICTACTOE = "pettingzoo/tictactoe_v3"
FEW = {"env.collector_env_num": 4, "env.evaluator_env_num": 2, "policy.replay_ratio": 0.25}


class Fork(pettingzoo.AECEnv):
    """In state 0, move 0 keeps the turn, move 1 passes it, and move 2 passes it one time in four.

    Whoever is to move in state 1 wins. So the three moves are worth 1, −1 and 0.5, less the discount.
    """

    metadata, possible_agents = {"name": "fork"}, ("north", "south")

    def __init__(self, loss=-1):
        super().__init__()
        self.loss = loss

    def observation_space(self, agent):
        return spaces.Box(0, 2, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.float32([self.stage])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stage = list(self.possible_agents), "north", 0
        self.rng = np.random.default_rng(seed)
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {name: {} for name in self.agents}
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))

    def step(self, action):
        if self.stage:
            self.rewards = {name: 1 if name == self.agent_selection else self.loss for name in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        elif action == 1 or (action == 2 and self.rng.random() < 0.25):
            self.agent_selection = "south"
        self.stage += 1


class Cards(Fork):
    """Each player sees their own card, and with `are_open`, the other's too. South may not see North's move."""

    def __init__(self, deck=3, are_open=False, hides_move=False):
        super().__init__()
        self.deck, self.are_open, self.hides_move = deck, are_open, hides_move

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def observe(self, agent):
        own, other = self.cards if agent == "north" else self.cards[::-1]
        return np.float64([own, -other * self.are_open, self.move * (agent == "north" or not self.hides_move)])

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.cards, self.move = self.rng.integers(self.deck, size=2), 0

    def step(self, action):
        self.move = action + 1
        super().step(1)


class Stuck(Fork):
    def step(self, action):
        super().step(action)
        self.infos = {name: {"action_mask": np.zeros(3, np.int8)} for name in self.agents}


@pytest.mark.slow
@pytest.mark.parametrize("steps", [2400, pytest.param(16_000, marks=pytest.mark.slow)])
def test_values_are_the_movers_through_extra_moves_and_dice(steps):
    values = {"policy.batch_size": 64, "policy.eps.end": 1, "policy.eps.start": 1, "policy.model.latent_state_dim": 32}
    agent = quick_agent(Fork, FEW | values, exp_name="run")
    agent.train(steps)

    def q_values(**policy):
        return EfficientZeroAgent.from_pretrained("run", env=Fork, cfg={"policy": policy}).plan([0], player=0).q_values

    exact = [0.99, -0.99, 0.495]
    assert q_values(search_weight=0) == pytest.approx(exact, abs=0.15)
    if steps > 2400:  # the value at a latent that stands for both faces of the die is the slowest to settle
        assert q_values(search_weight=1, num_simulations=3) == pytest.approx(exact, abs=0.15)
    # Past the die, a deeper search takes the best of three noisy estimates, so only the other two stay exact.
    assert q_values(search_weight=1)[:2] == pytest.approx(exact[:2], abs=0.15)
    assert agent.batch_evaluate(20).record.wins >= 10
    assert agent.act([0], player=0) == 0
    for use in (agent.act, agent.plan):
        with pytest.raises(ConfigError, match="Pass player=0 or player=1"):
            use([0])


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [TICTACTOE, "open_spiel/tic_tac_toe"])
def test_tictactoe_is_never_lost(env_id):
    agent = EfficientZeroAgent(env_id, cfg={"log.progress": False})
    agent.train(100_000)
    assert lost_lines(as_policy(agent)) == 0


@pytest.mark.slow
def test_it_is_rated_from_both_seats_filmed_resumed_and_shipped():
    values = FEW | {"policy.eval_freq": 20, "env.n_evaluator_episode": 6}
    whole, first = quick_agent(TICTACTOE, values), quick_agent(TICTACTOE, values, exp_name="run")
    whole.train(200)
    first.train(120)
    agent = EfficientZeroAgent.resume("run")
    agent.train(80)
    assert same(learnt_by(agent), learnt_by(whole))
    curves = curves_of(agent)
    records = [Record(*(curves[f"test/{name}"][step] for name in Record._fields)) for step in curves["test/elo"]]
    assert [record.elo for record in records] == pytest.approx(list(curves["test/elo"].values()))
    assert {sum(record) for record in records} == {6}
    assert "as Elo" in write_report("run").read_text()

    seats = []
    agent.batch_evaluate(4, opponent=lambda seen, player: seats.append(player) or int(seen["action_mask"].argmax()))
    assert set(seats) == {0, 1}
    result = agent.save_pretrained("saved", seeds=range(4))
    assert len(frames_of(result.videos[0])) > 3
    card = Path("saved/README.md").read_text()
    assert "Against random moves: {} won, {} drawn and {} lost.".format(*result.record) in card
    assert EfficientZeroAgent.from_pretrained("saved").deploy(seed=range(4)).scores == result.scores
    assert sum(agent.export_onnx("game.onnx", seeds=range(4)).agent.record) == 4


def test_elo_is_that_of_the_share_of_points():
    assert Record(9, 1, 0).elo == pytest.approx(400)
    assert Record(3, 4, 3).elo == 0


def test_against_its_best_self_the_ratings_add_up():
    agent = quick_agent(TICTACTOE, FEW | {"policy.eval_freq": 10, "env.n_evaluator_episode": 6}, opponent="self")
    results = []
    agent.use(lambda ctx: ctx.evaluation and results.append(ctx.evaluation)).train(240)
    bests = itertools.accumulate((result.elo for result in results), max)
    assert [x.elo - x.record.elo for x in results] == pytest.approx([0, *list(bests)[:-1]])
    assert len({result.record for result in results}) > 1


@pytest.mark.filterwarnings("ignore:These keys")
@pytest.mark.parametrize(("mode", "passes"), [("self_play_mode", True), ("play_with_bot_mode", False)])
def test_lightzeros_battle_mode_keeps_its_meaning(mode, passes):
    theirs = {"env.battle_mode": mode, "policy.env_type": "board_games", "policy.model.observation_shape": [3, 3, 3]}
    agent = quick_agent(TICTACTOE, FEW | theirs, opponent=lambda seen: int(seen["action_mask"].argmax()))
    agent.train(80)
    (moves,) = agent.replay.transitions()
    added = (moves.next_observation.sum(1) - moves.observation.sum(1))[~moves.terminated]
    assert (set(moves.turn_passed), set(added), moves.reward.min()) == ({passes}, {1 if passes else 2}, passes - 1)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ("pettingzoo/rps_v2", "move at the same time"),
        ("open_spiel/matrix_pd", "move at the same time"),
        ("open_spiel/kuhn_poker", "hides information"),
        (Cards, "hides information"),
        (partial(Cards, deck=10**9), "hides information"),
        (partial(Cards, deck=1, hides_move=True), "hides information"),
        (Stuck, "no legal move"),
        ("pettingzoo/tictactoe", "no classic game 'tictactoe'.*tictactoe_v3"),
        ("pettingzoo/tictactoe_v1", "no classic game.*tictactoe_v3"),
        ("open_spiel/hearts", "has 4 players"),
        (partial(Fork, loss=0), "paid one player 1 and the other 0"),
    ],
)
def test_other_kinds_of_game_are_refused(env, reason):
    with pytest.raises(ConfigError, match=reason):
        quick_agent(env)


@pytest.mark.parametrize("deck", [3, 10**9])
def test_a_deal_that_both_see_hides_nothing(deck):
    assert sum(quick_agent(partial(Cards, deck, are_open=True), FEW).batch_evaluate(2).record) == 2


@pytest.mark.parametrize("env", [Cards, "open_spiel/kuhn_poker"])
def test_hidden_information_can_be_allowed(env):
    assert sum(quick_agent(env, FEW | {"env.allow_hidden_information": True}).batch_evaluate(2).record) == 2


def test_throws_of_dice_do_not_count_against_a_games_limit():
    game = quick_agent("open_spiel/pig", FEW | {"env.kwargs.horizon": 100}).make_env().unwrapped
    game.reset(seed=0)
    for move in range(100):
        *_, terminated, truncated, _ = game.step(move % 2)
        assert not truncated
        if terminated:
            break
    assert game.game.game_state.is_terminal()


def test_a_game_gets_its_render_mode_when_it_is_made():
    class Drawn(Fork):
        metadata = Fork.metadata | {"render_modes": ["rgb_array"]}

        def __init__(self, render_mode=None):
            super().__init__()
            self.render = (lambda: np.zeros((16, 16, 3), np.uint8)) if render_mode else None

    assert quick_agent(lambda **options: Drawn(**options), FEW).deploy(enable_save_replay=True).videos


@pytest.mark.parametrize("move", [9, -1, 0, 0.5, [1], None])
def test_an_opponents_illegal_move_is_named(move):
    def cheat(_):
        return move

    with pytest.raises(EnvError, match=f"the opponent's move {re.escape(repr(move))} is not legal.*from cheat"):
        quick_agent(TICTACTOE, FEW).batch_evaluate(2, opponent=cheat)


def test_a_person_can_play_in_the_terminal(monkeypatch, capsys):
    agent = quick_agent("open_spiel/pig", FEW | {"env.kwargs.winscore": 10}, exp_name="run")
    agent.train(60)
    assert len(frames_of(agent.deploy(enable_save_replay=True).videos[0])) > 1
    monkeypatch.setattr("sys.stdin", io.StringIO("seven\n?\n1\n" + "0\n0\n1\n" * 200))
    assert main(["play", "run", "--seed", "1"]) == 0
    text = capsys.readouterr().out
    for part in ("Your move (0 roll, 1 stop)", "not one of the legal moves", "Expected moves", "The agent plays"):
        assert part in text
    thoughts = re.findall(r"player to move: (\S+)\. .*\n((?:  .*\n)+)The agent plays (\d)", text)
    assert thoughts
    for expected, values, move in thoughts:
        assert re.search(rf"  {move} \w+ +value {re.escape(expected)}", values)
    assert text.endswith(("You win.\n", "The agent wins.\n"))
    assert main(["play", str(ROOT / "agents" / "CartPole-v1")]) == 2
