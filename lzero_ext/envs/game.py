"""A PettingZoo game of two players who take turns, as a Gymnasium environment."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.envs.masks import MASK_KEY, MASK_KEYS, find_mask
from lzero_ext.envs.rendering import picture_of_text
from lzero_ext.errors import ConfigError

PLAYER_KEY, SWITCH_KEY = "player", "turn_passed"
_TRIAL_GAMES, _TRIAL_MOVES = 8, 400
_CHESS = "pettingzoo.classic.chess"
_ONLY = "Only zero-sum games of two players who take turns can be learnt."


class Turn(NamedTuple):
    observation: Any  # the game's own
    mask: Any
    player: int
    number: int  # of this player's earlier moves
    rng: np.random.Generator
    game: Any  # PettingZoo's environment


Opponent = Callable[[Turn], Any]


def is_game(env: Any) -> bool:
    pettingzoo = sys.modules.get("pettingzoo")
    return bool(pettingzoo and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv))


def is_open_spiel(game: Any) -> bool:
    return hasattr(game.unwrapped, "game_type")


def with_player(observation: Any, player: int) -> dict[str, Any]:
    return {**(observation if isinstance(observation, Mapping) else {"observation": observation}), PLAYER_KEY: player}


class SelfPlay(gymnasium.Env):
    """Whoever is to move sees the observation, and gets the reward. `info["turn_passed"]` says if that has changed.

    `shows_player` adds the mover's seat to the observation. Unset, it is found out from a few random games.
    """

    def __init__(self, game: Any, shows_player: bool | None) -> None:
        _require_two_in_turn(game)
        self.game, self.names = game, list(game.possible_agents)
        self._moves_twice = False  # whether a player moved twice in a row in a random game
        self.action_space, self._own_space = game.action_space(self.names[0]), game.observation_space(self.names[0])
        self.shows_player = self._hides_mover() if shows_player is None else shows_player
        self.observation_space = self._own_space
        if self.shows_player:
            parts = self._own_space.spaces if isinstance(self._own_space, spaces.Dict) else self._own_space
            self.observation_space = spaces.Dict(with_player(parts, spaces.Discrete(2)))  # type: ignore[arg-type]
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    @property
    def player(self) -> int:
        return self.names.index(self.game.agent_selection)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self.render_mode and "rgb_array" in self.game.metadata.get("render_modes", ()):
            self.game.unwrapped.render_mode = "rgb_array"
        self.game.reset(seed=seed)
        return _with_a_move(*self.view())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        mover, game = self.player, self.game
        if is_open_spiel(game):  # Shimmy counts throws of dice against the limit on moves, which OpenSpiel keeps itself
            game.unwrapped.game_length = 0
        game.step(action)
        reward, other = (float(game.rewards.get(self.names[seat], 0)) for seat in (mover, 1 - mover))
        if abs(reward + other) > 1e-6 * abs(reward):
            raise ConfigError(f"A move paid one player {reward:g} and the other {other:g}. {_ONLY}")
        terminated, truncated = any(game.terminations.values()), any(game.truncations.values())
        observation, info = self.view(is_over=terminated) if terminated or truncated else _with_a_move(*self.view())
        return observation, reward, terminated, truncated, info | {SWITCH_KEY: terminated or self.player != mover}

    def view(self, is_over: bool = False) -> tuple[Any, dict[str, Any]]:
        """The mover's observation and info. A finished game shows a full board, since some repeat their last one."""
        name = self.game.agent_selection
        observation, info = self.game.observe(name), dict(self.game.infos.get(name, {}))
        observation = _filled(observation, self._own_space) if is_over else observation
        return with_player(observation, self.player) if self.shows_player else observation, info

    def render(self) -> Any:
        has_pictures = "rgb_array" in self.game.metadata.get("render_modes", ())
        return self.game.render() if has_pictures else picture_of_text(self.as_text())

    def close(self) -> None:
        self.game.close()

    def as_text(self) -> str:
        """The game's own, a board of two planes as X and O, or else the observation."""
        if state := getattr(self.game.unwrapped, "game_state", None):
            return str(state).rstrip()
        if chess_board := self._chess_board():
            return str(chess_board)
        seen = self.game.observe(self.names[0])
        board = np.asarray(seen.get("observation", seen) if isinstance(seen, Mapping) else seen)
        if board.ndim != 3 or board.shape[2] != 2:
            return str(board)
        return "\n".join(" ".join(".XO"[int(first + 2 * second) % 3] for first, second in row) for row in board)

    def name_of(self, move: int) -> str:
        """Empty if the game gives it none."""
        if chess_board := self._chess_board():
            from pettingzoo.classic.chess.chess_utils import action_to_move

            return chess_board.san(action_to_move(chess_board, move, self.player))
        return state.action_to_string(move) if (state := getattr(self.game.unwrapped, "game_state", None)) else ""

    def _chess_board(self) -> Any:
        return self.game.unwrapped.board if type(self.game.unwrapped).__module__.startswith(_CHESS) else None

    def random_play(self, first_seed: int = 0) -> Iterator[Any]:
        """The observation before each move of a few random games. The seed is for the game's own dice."""
        rng = np.random.default_rng(0)
        for seed in range(first_seed, first_seed + _TRIAL_GAMES):
            observation, info = self.reset(seed=seed)
            for _ in range(_TRIAL_MOVES):
                yield observation
                move = random_move(self.action_space, find_mask(observation, info), rng)
                observation, _, *ends, info = self.step(move)
                self._moves_twice |= not info[SWITCH_KEY]
                if any(ends):
                    break

    def _hides_mover(self) -> bool:
        """Whether both players see the same, and that does not tell whose turn it is."""
        self.shows_player, views_differ, movers = False, False, dict[bytes, set[int]]()
        for _ in self.random_play():
            ours, theirs = (as_numbers(self.game.observe(name)).tobytes() for name in self.names)
            views_differ |= ours != theirs
            movers.setdefault(ours, set()).add(self.player)
        return not views_differ and (self._moves_twice or any(len(seats) > 1 for seats in movers.values()))


class AgainstOpponent(gymnasium.Wrapper):
    """One seat's side of the game: seat 0 for an even seed. The opponent's moves are part of each step."""

    env: SelfPlay

    def __init__(self, env: SelfPlay, opponent: Opponent | None) -> None:
        """Without an `opponent`, it moves at random."""
        super().__init__(env)
        self._opponent, self.seat = opponent, 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.seat, self._moves = 1 - self.seat if seed is None else seed % 2, 0
        self._rng = np.random.default_rng(None if seed is None else [seed, 1])  # apart from the dice
        observation, info = self.env.reset(seed=seed)
        opening = self._after_opponent(observation, 0.0, False, False, info)
        seen, self._opening_reward, *ends, seen_info = opening
        self._early_end = opening if any(ends) else None  # the opponent has ended the game before our first move
        return (observation, info) if self._early_end else (seen, seen_info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._early_end:
            return self._early_end
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward, self._opening_reward = reward + self._opening_reward, 0.0
        return self._after_opponent(observation, reward, terminated, truncated, info)

    def _after_opponent(self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> Any:
        while not (terminated or truncated) and self.env.player != self.seat:
            mask, own = find_mask(observation, info), self.env.game.observe(self.env.game.agent_selection)
            if self._opponent is None:
                move = random_move(self.action_space, mask, self._rng)
            else:
                move = self._opponent(Turn(own, mask, self.env.player, self._moves, self._rng, self.env.game))
                self._moves += 1
            observation, theirs, terminated, truncated, info = self.env.step(move)
            reward -= theirs
        return observation, reward, terminated, truncated, {**info, SWITCH_KEY: False}


def random_move(space: Any, mask: Any, rng: np.random.Generator) -> int:
    return int(rng.choice(np.arange(space.n) if mask is None else np.flatnonzero(np.ravel(mask) > 0)) + space.start)


def _with_a_move(observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if (mask := find_mask(observation, info)) is not None and not (np.ravel(mask) > 0).any():
        raise ConfigError(
            "The game has a position with no legal move, although it has not ended. Have it end there, pass the "
            "turn by itself, or offer a move that passes."
        )
    return observation, info


def _require_two_in_turn(game: Any) -> None:
    kind, names = getattr(game.unwrapped, "game_type", None), game.possible_agents
    is_at_once = game.metadata.get("is_parallelizable") or "SIMULTANEOUS" in str(getattr(kind, "dynamics", ""))
    for is_wrong, reason in (
        (len(names) != 2, f"has {len(names)} players"),
        (is_at_once or not hasattr(game, "last"), "has players who move at the same time"),
        (kind and "ZERO_SUM" not in str(kind.utility), "is not zero-sum"),
    ):
        if is_wrong:
            raise ConfigError(f"This game {reason}. {_ONLY}")
    for space_of in (game.observation_space, game.action_space):
        if space_of(names[0]) != space_of(names[1]):
            raise ConfigError(f"One agent plays both sides, but their spaces differ: {[*map(space_of, names)]}.")
    if not isinstance(game.action_space(names[0]), spaces.Discrete):
        raise ConfigError(f"A game's moves must be Discrete, not {game.action_space(names[0])}.")


def _filled(observation: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _filled(part, space[key]) for key, part in observation.items() if key != MASK_KEY}
    if isinstance(space, spaces.Box):
        return np.where(space.bounded_above, space.high, np.maximum(space.low, 1)).astype(space.dtype)
    return observation


def as_numbers(observation: Any) -> np.ndarray:
    """Flat, and without its mask."""
    if isinstance(observation, Mapping):
        observation = tuple(part for key, part in observation.items() if key not in MASK_KEYS)
    if isinstance(observation, tuple):
        return np.concatenate([np.zeros(0), *map(as_numbers, observation)])
    return np.array(observation).ravel()
