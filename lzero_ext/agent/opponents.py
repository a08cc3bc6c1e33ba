"""Whom a two-player agent is evaluated against."""

import copy
import weakref
from typing import Any

import numpy as np

from lzero_ext.agent.judging import as_controller, name_of_code
from lzero_ext.agent.player import Player
from lzero_ext.algorithm.efficientzero import EfficientZero
from lzero_ext.envs.actions import ActionCodec
from lzero_ext.envs.description import EnvDescription
from lzero_ext.envs.game import Opponent, Turn, random_move
from lzero_ext.errors import ConfigError
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.policy_state import load_into

_RANDOM_OPENING = 2  # moves, or two agents without dice would play the same game each time


def as_opponent(given: Any) -> Opponent | None:
    """From a function, which gets `player` and `game` if it takes them, or from an agent. None moves at random."""
    if given is None or given == "random":
        return None
    if isinstance(given, str):
        raise ConfigError(f"The opponent is 'random', 'self' (in training), a function or an agent, not {given!r}.")
    control, name = as_controller(given), name_of_code(given)

    def move(turn: Turn) -> Any:
        actions = ActionCodec(turn.game.action_space(turn.game.agent_selection))
        legal = actions.legal(turn.mask)
        chosen = control(
            turn.observation, turn.mask, turn.number == 0, lambda: turn.game, player=turn.player, game=turn.game
        )
        try:
            return actions.checked(chosen, legal)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the opponent's move {chosen!r} is not legal: {error}. It came from {name}") from None

    return move


def name_of(opponent: Opponent | None) -> str:
    if opponent is None:
        return "random moves"
    return "its run's best checkpoint" if isinstance(opponent, EarlierSelf) else "an opponent of its author's choice"


class EarlierSelf:
    """The run's best checkpoint so far, or until there is one, the agent as it began."""

    def __init__(self, policy: EfficientZero, env: EnvDescription, folder: RunFolder) -> None:
        self._policy, self._env, self._folder = copy.deepcopy(policy), env, folder
        self._player, self._loaded = Player(self._policy, env, needs_masks=False), 0
        self._remembering = weakref.WeakKeyDictionary[Any, tuple[Player, Any]]()  # with its last move, by the game

    def __call__(self, turn: Turn) -> Any:
        best = self._folder.best_checkpoint
        if not turn.number and self._folder.is_claimed and best.exists() and best.stat().st_mtime_ns != self._loaded:
            self._loaded = best.stat().st_mtime_ns
            load_into(self._policy, best, with_learner=False)
        game = turn.game if self._policy.settings.uses_simulator else None
        if self._env.history.memory and not turn.number:  # several games go on side by side
            self._remembering[turn.game] = Player(self._policy, self._env, needs_masks=False), None
        player, last = self._remembering.get(turn.game, (self._player, None))
        view = player.see(turn.observation, turn.mask, not turn.number, turn.player, game, last)
        is_random = turn.number < _RANDOM_OPENING and np.count_nonzero(turn.mask) > 2
        move = random_move(self._env.action_space, turn.mask, turn.rng) if is_random else player.act(view)
        if self._env.history.memory:
            self._remembering[turn.game] = player, move
        return move
