"""Finds steps that were given before, in an earlier table or an earlier `fit`.

Simple environments repeat steps and whole episodes by themselves. So stretches count as given twice only if far more of
them are shared between two logs than recur within one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lzero_ext.logs.encoding import Steps
from lzero_ext.logs.options import Choice, DoubtError
from lzero_ext.replay import Transitions

_WIDTHS, _LEAST_SHARED, _OVER_CHANCE, _LEAST_EPISODES = (1, 8, 64), 5, 10, 4
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse


class Part(NamedTuple):
    title: str
    steps: Steps
    episodes: frozenset[str] = frozenset()  # their labels, if they have any


def without_repeats(
    parts: list[Part], held: Iterable[Transitions], choice: str | None
) -> tuple[list[Steps], list[str]]:
    """The steps to store, and notes. `held` is what the buffer has."""
    if choice == "keep":
        return [part.steps for part in parts], []
    old = [(_hashes(piece), piece.terminated | piece.truncated) for piece in held]
    labels = [label for part in parts for label in part.episodes or [""]]
    if not old and (len(parts) == 1 or len(set(labels) - {""}) == len(labels)):  # no episode is in two of them
        return [part.steps for part in parts], []
    origins = _origins(parts, old)
    if old and not any(found.any() for found in origins):
        return [], ["The buffer has these steps already, so they are not stored again."]
    kept, notes, titles = [], [], ["the buffer", *(part.title for part in parts)]
    if len(set(titles)) < len(titles):
        titles[1:] = [f"table {number}" for number in range(1, len(titles))]
    for owner, (part, found) in enumerate(zip(parts, origins, strict=True), 1):
        if (is_repeat := found != owner).any():
            finding = (
                f"{is_repeat.sum():,} of the {len(found):,} steps in {titles[owner]} are also in {titles[found.min()]}."
            )
            if choice is None:
                raise DoubtError(
                    finding,
                    Choice("repeats", "skip", "if the logs overlap"),
                    Choice("repeats", "keep", "if the same happened again"),
                )
            notes.append(f"{finding} They are stored once.")
        is_cut = part.steps.truncated | (np.roll(is_repeat, -1) & ~part.steps.terminated)
        kept.append(Steps(*(column[~is_repeat] for column in part.steps._replace(truncated=is_cut))))
    return [steps for steps in kept if len(steps.reward)], notes


def _origins(parts: list[Part], old: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """For each part's steps, the log that had them first. The buffer is log 0, and the parts count from 1."""
    given = [part.steps for part in parts]
    held, new = np.concatenate([np.zeros(0, np.uint64), *(x for x, _ in old)]), [_hashes(x) for x in given]
    lengths, hashes = [len(held), *map(len, new)], np.concatenate([held, *new])
    if len(_places_of(hashes[len(held) :], held)):
        return [np.zeros(len(x), np.int64) for x in new]
    is_last = np.concatenate([*(x for _, x in old), *(steps.terminated | steps.truncated for steps in given)])
    # Whole numbers recur easily, and a few episodes cannot show how easily.
    is_coarse = not any((steps.observation[:1000] % 1).any() for steps in given)
    is_coarse &= is_last.sum() < _LEAST_EPISODES * (len(parts) + bool(old))
    owners = np.repeat(np.arange(len(lengths)), lengths)
    origins = _overlaps(hashes, owners, is_last, _WIDTHS[-1:] if is_coarse else _WIDTHS)
    for start in _places_of(held, hashes[len(held) :])[:1]:  # logs that have grown
        origins[len(held) + start :][: len(held)] = 0
    firsts: dict[tuple[bytes, frozenset[str]], int] = {}  # a copy has an earlier part's steps, and its labels too
    originals = [firsts.setdefault((x.tobytes(), parts[index].episodes), index + 1) for index, x in enumerate(new)]
    return list(map(np.minimum, np.split(origins, np.cumsum(lengths))[1:-1], originals))


def _hashes(steps: Steps | Transitions) -> np.ndarray:
    """[N] a hash of each step's frame, action and reward."""
    total, rng = np.zeros(len(steps.reward), np.uint64), np.random.default_rng(0)
    for values in (steps.observation, steps.action.reshape(len(total), -1), steps.reward[:, None]):
        bits = values if values.dtype == np.uint8 else values.astype(np.float32, copy=False).view(np.uint32)
        total += np.einsum("ij,j->i", bits, rng.integers(2**64, size=bits.shape[1], dtype=np.uint64))
    return pd.util.hash_array(total)


def _rolling(hashes: np.ndarray, width: int) -> np.ndarray:
    """[N − width + 1] a hash of each stretch of that many steps."""
    powers, inverses = (np.cumprod(np.full(len(hashes), x, np.uint64)) for x in (_BASE, pow(_BASE, -1, 2**64)))
    sums = np.append(np.uint64(0), np.cumsum(hashes * powers))
    return (sums[width:] - sums[:-width]) * inverses[: max(len(sums) - width, 0)]


def _places_of(piece: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Each place in `whole` at which `piece` starts."""
    if not 0 < len(piece) <= len(whole) or piece[0] not in whole:
        return np.zeros(0, np.int64)
    return np.flatnonzero(_rolling(whole, len(piece)) == _rolling(piece, len(piece)))


def _overlaps(hashes: np.ndarray, owners: np.ndarray, is_last: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """[N] the log that had each step first: its owner, unless that overlaps an earlier one."""
    origins, count = owners.copy(), owners[-1] + 1
    for width in widths:
        starts = np.flatnonzero(owners[width - 1 :] == owners[: max(len(owners) + 1 - width, 0)])
        codes, owner = pd.factorize((_rolling(hashes, width) if width > 1 else hashes)[starts])[0], owners[starts]
        if not len(codes) or codes.max() + 1 == len(codes):
            break
        firsts = starts[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))][codes]
        is_shared, sizes = owners[firsts] != owner, np.bincount(owner, minlength=count).astype(float)
        recurring = len(codes) - len(pd.unique(codes * count + owner))
        by_chance = 2 * recurring / (sizes @ sizes) * sizes * (sizes.cumsum() - sizes)
        # An overlap lasts until one of the two episodes is over. Episodes that only start alike part before that.
        ends = is_shared & (is_last[starts + width - 1] | is_last[firsts + width - 1])
        shared, ended = (np.bincount(owner[x], minlength=count) for x in (is_shared, ends))
        is_shared &= ((shared >= _LEAST_SHARED + _OVER_CHANCE * by_chance) & (ended > 0))[owner]
        for offset in range(width):
            origins[starts[is_shared] + offset] = owners[firsts[is_shared]]
    return origins
