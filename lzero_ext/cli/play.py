"""The command `play`: a person against the agent, in the terminal."""

import argparse
import contextlib
import copy
from typing import Any

from lzero_ext.errors import ConfigError

_MOST_SHOWN = 7


def play(arguments: argparse.Namespace) -> None:
    from lzero_ext.cli.commands import loaded_agent

    with loaded_agent(arguments) as agent:
        if agent.cfg.policy.model.players != 2:
            raise ConfigError("This agent plays alone, so there is nobody to play against it. Use `lzero-ext deploy`.")
        with contextlib.closing(agent.make_env().unwrapped) as game, contextlib.suppress(EOFError):
            _play(agent, game, arguments.second, seed=arguments.seed)


def _play(agent: Any, game: Any, is_second: bool, seed: int | None) -> None:
    from lzero_ext.envs.masks import find_mask

    (observation, info), score, is_over = game.reset(seed=seed), 0.0, False
    seat = game.player ^ is_second  # in OpenSpiel's chess, player 1 opens
    # Each seat has its own memory.
    minds = agent, copy.deepcopy(agent) if agent.policy.settings.model.memory else agent
    live, moves = game if agent.policy.settings.uses_simulator else None, [None, None]
    print(f"You move {('first', 'second')[is_second]}. Type a move's number or name, ? for a hint, or q to leave.")
    while not is_over:
        mover, mask = game.player, find_mask(observation, info)
        plan = minds[mover].plan(
            observation, mask, new_episode=moves[mover] is None, env=live, last_action=moves[mover]
        )
        legal = {str(move): move for index, move in enumerate(plan.actions) if mask is None or mask[index]}
        print(f"\n{game.as_text()}")
        move = _ask(legal, plan, game) if mover == seat else plan.action
        if mover != seat:
            print(f"{_thoughts(plan, game)}\nThe agent plays {_name(move, game)}.")
        observation, reward, terminated, truncated, info = game.step(move)
        moves[mover] = move
        score, is_over = score + (reward if mover == seat else -reward), terminated or truncated
    print(f"\n{game.as_text()}\n{'You win.' if score > 0 else 'The agent wins.' if score < 0 else 'It is a draw.'}")


def _ask(legal: dict[str, Any], plan: Any, game: Any) -> Any:
    prompt = f"Your move ({', '.join(_name(move, game) for move in legal.values())}): "
    legal = {name: move for move in legal.values() if (name := game.name_of(move))} | legal
    while (answer := input(prompt).strip()) not in legal:
        if answer.lower() == "q":
            raise EOFError
        print(_thoughts(plan, game) if answer == "?" else "That is not one of the legal moves.")
    return legal[answer]


def _thoughts(plan: Any, game: Any) -> str:
    """Values are the mover's."""
    looked_at = sorted((i for i, visits in enumerate(plan.visits) if visits), key=lambda i: -plan.q_values[i])
    row = "  {:<12} value {:+.2f}  prior {:4.0%}  visits {}".format
    rows = [row(_name(plan.actions[i], game), plan.q_values[i], plan.priors[i], plan.visits[i]) for i in looked_at]
    value = plan.q_values[list(plan.actions).index(plan.action)]  # `plan.value` may be a mean over bad moves too
    heading = f"Value for the player to move: {value:+.2f}. Expected moves: {' '.join(map(str, plan.best_line))}"
    return "\n".join([heading, *rows[:_MOST_SHOWN]])


def _name(move: int, game: Any) -> str:
    return f"{move} {game.name_of(move)}".rstrip()
