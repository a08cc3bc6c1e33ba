"""Finds the counts in a game's observations: numbers that it shows as long one-hot rows, such as the scores in Pig."""

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.codecs import ObservationCodec
from lzero_ext.envs.game import SelfPlay

_SHORTEST_ROW = 32  # few enough values can be learnt one by one


def find_counts(game: SelfPlay, codec: ObservationCodec) -> tuple[tuple[int, int], ...]:
    """Where each starts and stops in an encoded observation."""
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
