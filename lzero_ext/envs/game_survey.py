"""What a few random games show of a game's observations, beyond their space."""

import functools
import operator

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay

_SHORTEST_ROW = 32  # fewer values can be learnt one by one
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
