"""What a few random games show of a game's observations, beyond their space."""

import functools
import itertools
import operator

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay, as_numbers, is_open_spiel

_SHORTEST_ROW = 32  # fewer values can be learnt one by one
_DEALS = 48  # enough that two cards are unlikely to vary together by chance
_MOST_POSITIONS = 800  # long games are slow to observe, and seldom repeat a position
_MOST_MOVES = 1024  # each has weights of its own for every cell


def find_counts(game: SelfPlay, codec: ObservationCodec) -> tuple[tuple[int, int], ...]:
    """Where an encoded observation has long one-hot rows, such as the scores in Pig."""
    rows = [
        (start, start + part.space.shape[1])
        for part in codec.parts
        if isinstance(part.space, spaces.Box) and len(part.space.shape) == 2 and part.space.shape[1] >= _SHORTEST_ROW
        for start in range(part.start, part.stop, part.space.shape[1])
    ]
    if codec.images or not rows:
        return ()
    seen = np.array([codec.encode(observation) for observation in game.random_play()])
    is_flag = np.isin(seen, (0, 1)).all(0)
    return tuple((a, b) for a, b in rows if is_flag[a:b].all() and (seen[:, a:b].sum(1) == 1).all())


def hides_information(game: SelfPlay) -> bool:
    """Whether the player who waits sees something that the mover cannot. OpenSpiel says so itself."""
    if is_open_spiel(game.game):
        return "IMPERFECT" in str(game.game.unwrapped.game_type.information)
    waiting_views: dict[tuple[int, bytes], bytes] = {}
    for _ in itertools.islice(game.random_play(), _MOST_POSITIONS):
        movers, others = (view.tobytes() for view in _both_views(game))
        if waiting_views.setdefault((game.player, movers), others) != others:
            return True
    # A large deck never gives the same hand twice, so follow each number of the first views through many deals.
    deals: dict[int, list[list[np.ndarray]]] = {}
    for seed in range(_DEALS):
        game.reset(seed=seed)
        deals.setdefault(game.player, []).append(_both_views(game))
    patterns = ([_patterns(np.array(side)) for side in zip(*views, strict=True)] for views in deals.values())
    return any(others - movers for movers, others in patterns)


def _both_views(game: SelfPlay) -> list[np.ndarray]:
    """The mover's first."""
    return [as_numbers(game.game.observe(game.names[seat])) for seat in (game.player, 1 - game.player)]


def _patterns(views: np.ndarray) -> set[bytes]:
    """[deals, numbers]. For each number that varies, how it does so, whatever its place, scale or sign."""
    patterns = set()
    for column in views.T[(views != views[0]).any(0)]:
        is_same, is_less = column[:, None] == column, column[:, None] < column
        seldom_repeats = is_same.sum() < 2 * len(column)  # then only its order tells it from another
        patterns.add(min(is_less.tobytes(), is_less.T.tobytes()) if seldom_repeats else is_same.tobytes())
    return patterns


def is_plain_board(game: SelfPlay, codec: ObservationCodec) -> bool:
    """Whether all that is seen is a small grid of flags, which the moves alone decide."""
    (part, *others), moves = codec.parts, spaces.flatdim(game.action_space)
    if others or not (part.image and part.image.is_grid) or moves > _MOST_MOVES:
        return False
    boards, with_other_dice = (
        np.array([functools.reduce(operator.getitem, part.path, seen) for seen in game.random_play(first_seed)])
        for first_seed in (0, 1000)
    )
    return bool(np.isin(boards, (0, 1)).all()) and np.array_equal(boards, with_other_dice)
