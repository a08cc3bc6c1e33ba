"""Limits that tie an action's parts together: the user's function, or a mask over combinations too many to list.

For listed actions the function becomes a mask. A sampled action that breaks a limit is replaced by a legal one near it.
To the agent that is how the environment works, so its values already allow for the limits that it will meet later.
"""

import functools
import itertools
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lzero_ext.envs.actions import ActionCodec
from lzero_ext.envs.masks import MAX_COMBINATIONS

IsLegal = Callable[[Any, Any], Any]  # from an observation and an action, both the environment's own
_Parts = tuple[np.ndarray, np.ndarray]  # as `ActionCodec.parts_of` gives them
_TRIES, _HALVINGS = 10_000, 12


class Legality:
    """`observation` and `mask` are as the environment gave them."""

    def __init__(self, codec: ActionCodec, function: IsLegal | None = None) -> None:
        self._codec, self._function = codec, function
        self.may_replace = not codec.is_listed and (function is not None or len(codec.choices) > 1)

    def legal(self, observation: Any, mask: Any) -> np.ndarray:
        """[count] bool: the mask that the search takes."""
        codec, legal = self._codec, self._codec.legal(mask)
        if not (self._function and codec.is_listed):
            return legal
        legal = legal.copy()
        legal[legal] = [self._allows(observation, codec.decode(number)) for number in np.flatnonzero(legal).tolist()]
        if not legal.any():
            raise ValueError(_nothing_legal(observation))
        return legal

    def kind_of(self, mask: Any) -> str:
        """For `EnvDescription.mask_kind`."""
        if self._codec.table(mask) is not None:
            return "combinations"
        return "parts" if mask is not None and self._function else ""

    def nearest(self, action: Any, observation: Any, mask: Any) -> Any:
        """The action itself if it is legal. Neither is decoded."""
        if not self.may_replace or ((table := self._codec.table(mask)) is None and self._function is None):
            return action
        codec, legal = self._codec, self._codec.legal(mask if table is None else None)

        def is_legal(parts: _Parts) -> bool:
            is_unmasked = legal[codec.joined(*parts) > 0].all() and (table is None or table[tuple(parts[0])])
            return bool(is_unmasked) and self._allows(observation, codec.compose(*parts))

        if is_legal(wanted := codec.parts_of(np.asarray(action))):
            return action
        is_few = not (codec.amounts and self._function) and codec.combinations <= MAX_COMBINATIONS
        found = next(filter(is_legal, self._by_distance(wanted, table) if is_few else self._probes(wanted)), None)
        if found is None:
            raise ValueError(_nothing_legal(observation, "" if is_few else f" among {_TRIES:,} that were tried"))
        return codec.joined(*(found if is_few else _towards(wanted, found, is_legal)))

    def checked(self, action: Any, observation: Any, mask: Any) -> Any:
        """As `ActionCodec.checked`."""
        codec = self._codec
        action, table = codec.checked(action, codec.legal(mask)), codec.table(mask)
        if table is not None and not table[tuple(codec.parts_of(codec.encode(action))[0])]:
            raise ValueError("the action mask forbids it")
        if not self._allows(observation, action):
            raise ValueError("is_legal forbids it")
        return action

    def _allows(self, observation: Any, action: Any) -> bool:
        try:
            answer = np.asarray(True if self._function is None else self._function(observation, action))
        except Exception as error:
            raise ValueError(f"is_legal(observation, action) raised {error!r} for the action {action!r}") from error
        if answer.dtype != np.bool_ or answer.size != 1:
            raise ValueError(f"is_legal must return True or False, but returned {reprlib.repr(answer.tolist())}")
        return bool(answer)

    def _by_distance(self, wanted: _Parts, table: np.ndarray | None) -> Iterator[_Parts]:
        """All the combinations. Of equally near ones, the first in row-major order comes first."""
        gaps = ((np.arange(count) - choice) ** 2 for count, choice in zip(self._codec.choices, wanted[0], strict=True))
        distances = functools.reduce(np.add.outer, gaps)
        numbers = np.arange(distances.size) if table is None else np.flatnonzero(table)
        numbers = numbers[distances.ravel()[numbers].argsort(kind="stable")]
        return ((chosen, wanted[1]) for chosen in np.column_stack(np.unravel_index(numbers, distances.shape)))

    def _probes(self, wanted: _Parts) -> Iterator[_Parts]:
        """The lowest, middle and highest actions, zero, and then others, each with the wanted choices first."""
        counts, rng = np.array(self._codec.choices, np.int64), np.random.default_rng(0)
        size = len(counts) + self._codec.amounts
        usual, boxes = [np.full(size, x) for x in (0.0, 0.5, 1.0)], self._codec.boxes
        if self._codec.amounts:
            usual.append(np.append(0 * counts, (boxes.to_unit(np.clip(0.0, boxes.low, boxes.high)) + 1) / 2))
        shares = itertools.chain(usual, (rng.random(size) for _ in range(_TRIES)))
        for share in shares:
            chosen, units = (share[: len(counts)] * counts).astype(np.int64).clip(max=counts - 1), share[len(counts) :]
            if len(counts) and len(units):
                yield wanted[0], _as_units(units)
            yield chosen, _as_units(units)


def _as_units(shares: np.ndarray) -> np.ndarray:
    return (2 * shares - 1).astype(np.float32)


def _towards(wanted: _Parts, legal: _Parts, is_legal: Callable[[_Parts], bool]) -> _Parts:
    """Bisects the line from a legal action to the wanted one."""
    found, share = legal, 0.0
    for halving in range(1, _HALVINGS + 1):
        tried = share + 0.5**halving
        chosen, units = (a + tried * (b - a) for a, b in zip(legal, wanted, strict=True))
        if is_legal(between := (np.rint(chosen).astype(np.int64), units.astype(np.float32))):
            found, share = between, tried
    return found


def _nothing_legal(observation: Any, among: str = "") -> str:
    return (
        f"is_legal and the mask allow no action{among} for the observation {reprlib.repr(observation)}. Let them "
        "allow one in every state, such as the lowest or zero"
    )
