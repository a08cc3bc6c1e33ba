"""Translates the numbers and vectors that stand for actions inside into an environment's own actions.

An action is a list of parts, each a choice or an amount. Its *numbers* are those of all its spaces, in a row.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lzero_ext.envs.amounts import Amounts
from lzero_ext.envs.masks import MAX_COMBINATIONS, as_table, mask_rows, read_mask
from lzero_ext.errors import ConfigError
from lzero_ext.model.actions import SAMPLE_LIMIT, actions_with

MAX_LISTED = 16_384  # the network has an output for each
MAX_VECTOR_SIZE = 1024  # a search draws this many numbers for each of its candidates
UNIT_LIMIT = math.tanh(SAMPLE_LIMIT)


class Leaf(NamedTuple):
    path: tuple[Any, ...]  # its keys in a Dict or a Tuple
    space: Any
    numbers: slice
    choices: list[int]  # how many each of its parts has. Empty for amounts


class ActionCodec:
    """Listed combinations are numbered from 0 in row-major order. `model/actions.py` describes the sampled ones.

    `levels` turns each dimension of a Box into that many choices. `masks_parts` and `mask_layout` say how to read a
    mask that could be for the combinations or for the parts.
    """

    def __init__(
        self,
        space: spaces.Space,
        levels: int | None = None,
        max_listed: int = MAX_LISTED,
        masks_parts: bool = False,
        mask_layout: str = "auto",
    ) -> None:
        self._space: Any = space
        self._masks_parts, self._mask_layout, self._levels = masks_parts, mask_layout, levels
        self.leaves = _leaves_of(space, levels)
        self.choices = [count for leaf in self.leaves for count in leaf.choices]
        self.boxes = Amounts([leaf.space for leaf in self.leaves if isinstance(leaf.space, spaces.Box)])
        sizes = [math.prod(leaf.space.shape) for leaf in self.leaves]
        self.in_box = np.repeat([isinstance(leaf.space, spaces.Box) for leaf in self.leaves], sizes).astype(np.bool_)
        self._starts = np.concatenate([np.zeros(0), *(_starts_of(leaf.space) for leaf in self.leaves)])
        self.amounts = 0 if levels else self.boxes.size
        self.is_choice = ~self.in_box | bool(levels)
        self._offsets = np.cumsum([0, *self.choices])  # of each part's choices in a sampled action
        self.combinations = math.prod(self.choices)
        self.is_listed = not self.amounts and self.combinations <= (max_listed if self.choices[1:] else MAX_LISTED)
        self.sampled_counts = () if self.is_listed else tuple(self.choices)
        self.count = self.combinations if self.is_listed else sum(self.choices) + self.amounts
        if not sum(sizes) or (not self.is_listed and self.count > MAX_VECTOR_SIZE):
            raise ConfigError(
                f"The action space {space} has {self.count * bool(sum(sizes)):,} choices or dimensions. The search "
                f"can list 1 to {MAX_LISTED:,} actions, or sample among {MAX_VECTOR_SIZE:,} choices or dimensions. "
                "Wrap the environment to change its actions."
            )
        if levels and not self.boxes.is_bounded:
            raise ConfigError(f"The action space {space} has no bounds to divide. Drop env.manually_discretization.")
        self._all_legal = np.ones(self.count, np.bool_)
        self.kind = actions_with(self.count, self.sampled_counts, self.amounts > 0)

    def describe(self) -> str | None:
        """A sentence for the log, or None for plain discrete actions."""
        if self.amounts:
            reach = "" if self.boxes.is_bounded else " Unbounded ones reach ±10, or 20 from their one bound."
            mixed = f", beside choices among {' × '.join(map(str, self.choices))}" * bool(self.choices)
            return f"Actions are continuous, of size {self.amounts}{mixed}.{reach}"
        if self.sampled_counts:
            return f"Actions are sampled from {self.combinations:,} combinations."
        return f"Actions are discretised into {self.count:,}." if self.boxes.size else None

    def decode(self, action: Any) -> Any:
        space = self._space
        if not self.choices:
            return self.from_numbers(self.boxes.from_unit(np.asarray(action, np.float64).reshape(self.count)))
        if not self.is_listed:
            return self.compose(*self.parts_of(np.asarray(action)))
        number = action if isinstance(action, int) else np.asarray(action).item()
        return int(number + space.start) if isinstance(space, spaces.Discrete) else self.compose(*self.parts_of(number))

    def decode_batch(self, actions: np.ndarray) -> Any:
        """As a sequence of single ones."""
        if isinstance(self._space, spaces.Discrete):
            return actions + self._space.start
        if isinstance(self._space, spaces.Box) and self.amounts:
            values = self.boxes.from_unit(actions.astype(np.float64))
            return values.astype(self._space.dtype).reshape(len(actions), *self._space.shape)
        return [*map(self.decode, actions)]

    def batched(self, decoded: Sequence[Any]) -> Any:
        """As a VectorEnv takes them: an array, or a Dict's or a Tuple's arrays."""
        parts = ([part_at(x, leaf.path) for x in decoded] if leaf.path else decoded for leaf in self.leaves)
        arrays = [np.array(part, leaf.space.dtype) for part, leaf in zip(parts, self.leaves, strict=True)]
        return nested(self._space, iter(arrays))

    def parts_of(self, action: Any) -> tuple[np.ndarray, np.ndarray]:
        """Of one as it is inside: each part's choice, and the amounts between −1 and 1."""
        if self.is_listed:
            return np.array(np.unravel_index(action, self.choices)), np.zeros(0)
        return np.flatnonzero(action[: self._offsets[-1]]) - self._offsets[:-1], action[self._offsets[-1] :]

    def joined(self, chosen: np.ndarray, units: np.ndarray) -> Any:
        """The inverse of `parts_of`."""
        if self.is_listed:
            return np.ravel_multi_index(tuple(chosen), self.choices)
        action = np.zeros(self.count, np.float32)
        action[chosen + self._offsets[:-1]], action[self._offsets[-1] :] = 1, units
        return action

    def compose(self, chosen: np.ndarray, units: np.ndarray) -> Any:
        """The environment's action with these parts."""
        return self.from_numbers(self.numbers_with(chosen, units))

    def numbers_with(self, chosen: np.ndarray, units: np.ndarray) -> np.ndarray:
        numbers = self._starts.copy()
        numbers[self.is_choice] += chosen
        if self.boxes.size:
            units = 2 * numbers[self.in_box] / (self._levels - 1) - 1 if self._levels else units
            numbers[self.in_box] = self.boxes.from_unit(units.astype(np.float64))
        return numbers

    def from_numbers(self, numbers: np.ndarray) -> Any:
        return nested(self._space, (_typed(numbers[leaf.numbers], leaf.space) for leaf in self.leaves))

    def numbers_of(self, action: Any) -> np.ndarray:
        """Of one that is meant for the environment."""
        found = []
        for leaf in self.leaves:
            values = np.asarray(self._part(action, leaf))
            is_sound = values.dtype.kind in "biuf" and values.size == math.prod(leaf.space.shape)
            if not (is_sound and np.isfinite(values).all()):
                raise ValueError(f"{action!r} is no action of {self._space}")
            found.append(values.ravel())
        return np.concatenate(found, dtype=np.float64)

    def any_legal(self, legal: np.ndarray) -> Any:
        """Some action that the mask allows, not decoded."""
        return self.kind.likeliest(np.zeros((1, self.kind.policy_size), np.float32), legal[None])[0]

    def random(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A legal action, not decoded."""
        return self.kind.random(legal[None], rng)[0]

    def encode(self, action: Any) -> Any:
        """The inverse of `decode`. A Box that is discretised gets its nearest value."""
        return self.encode_numbers(self.numbers_of(action))

    def encode_numbers(self, numbers: np.ndarray) -> Any:
        units, chosen = self.boxes.to_unit(numbers[self.in_box]), numbers - self._starts
        if self._levels:
            units, chosen[self.in_box] = units[:0], np.rint((units + 1) / 2 * (self._levels - 1))
        chosen = chosen[self.is_choice]
        if not ((chosen >= 0) & (chosen < self.choices) & (chosen % 1 == 0)).all():
            shown = [int(x) if x % 1 == 0 else x for x in numbers.tolist()]
            raise ValueError(f"{shown if self._space.shape != () else shown[0]} is no action of {self._space}")
        return self.joined(chosen.astype(np.int64), units.clip(-UNIT_LIMIT, UNIT_LIMIT))

    def legal(self, mask: Any) -> np.ndarray:
        """[count] bool, from a mask as an environment gives it, or None."""
        if mask is None:
            return self._all_legal
        mask = self._by_parts(mask)
        if not self.choices:
            return self._all_legal
        if (table := self.table(mask)) is not None:  # a choice is legal if any of its combinations is
            mask = [np.moveaxis(table, axis, 0).reshape(count, -1).any(1) for axis, count in enumerate(self.choices)]
            legal = read_mask(mask, self.choices, False, "parts", False)
        else:
            legal = read_mask(mask, self.choices, self.is_listed, self._mask_layout, self._masks_parts)
        return np.concatenate([legal, np.ones(self.amounts, np.bool_)])

    def table(self, mask: Any) -> np.ndarray | None:
        """[*choices] bool, if the mask has an entry for each of the combinations although they are not listed."""
        if mask is None or self.is_listed or len(self.choices) < 2 or self.combinations > MAX_COMBINATIONS:
            return None
        is_by_parts = _mirrors(mask, self._space)
        return None if is_by_parts else as_table(mask, self.choices, self._mask_layout, self._masks_parts)

    def checked(self, action: Any, legal: np.ndarray) -> Any:
        """Someone else's action, in the space's own type. Raises unless it is in the space, and `legal` allows it."""
        for leaf in self.leaves:
            space, values = leaf.space, np.asarray(self._part(action, leaf))
            if values.dtype.kind not in "biuf" or values.shape != space.shape or not np.isfinite(values).all():
                name = f"its part {leaf.path[-1]!r}" if leaf.path else "it"
                raise ValueError(f"{name} must be finite numbers of shape {space.shape}")
            if space.dtype.kind != "f" and values.dtype.kind == "f" and np.any(values != np.rint(values)):
                raise ValueError(f"{space} holds only whole numbers")
        chosen = self.encode(action)
        if not legal[chosen if self.is_listed else chosen > 0].all():
            raise ValueError("the action mask forbids it")
        return nested(self._space, (_typed(np.asarray(part_at(action, x.path)), x.space) for x in self.leaves))

    def _part(self, action: Any, leaf: Leaf) -> Any:
        try:
            return part_at(action, leaf.path)
        except (LookupError, TypeError):
            raise ValueError(f"{action!r} lacks the part {leaf.path[-1]!r} of {self._space}") from None

    def _by_parts(self, mask: Any) -> Any:
        """A Dict's or a Tuple's mask, as a list with each part's. Any other stays as it is."""
        if not _mirrors(mask, self._space):
            _require_unmasked(None if self.choices else mask)
            return mask
        rows = []
        for leaf, own in zip(self.leaves, _masks_of_leaves(mask, self._space), strict=True):
            if not leaf.choices:
                _require_unmasked(own)
                continue
            try:
                flat = np.ones(sum(leaf.choices)) if own is None else read_mask(own, leaf.choices, False, "parts", True)
            except ValueError as error:
                raise ValueError(f"for the part {leaf.path[-1]!r}, {error}") from None
            rows += np.split(flat, np.cumsum(leaf.choices)[:-1])
        return rows


def nested(space: Any, values: Iterator[Any]) -> Any:
    """One value for each leaf, laid out as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, values) for key, part in space.spaces.items()}
    return tuple(nested(part, values) for part in space.spaces) if isinstance(space, spaces.Tuple) else next(values)


def _children(space: Any) -> dict[Any, Any] | None:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else None


def _leaves_of(space: Any, levels: int | None) -> list[Leaf]:
    leaves: list[Leaf] = []

    def walk(part: Any, path: tuple[Any, ...]) -> None:
        if (children := _children(part)) is None:
            choices, start = _choices_of(part, levels), leaves[-1].numbers.stop if leaves else 0
            leaves.append(Leaf(path, part, slice(start, start + math.prod(part.shape)), choices))
        for key, child in (children or {}).items():
            walk(child, (*path, key))

    walk(space, ())
    return leaves


def _choices_of(space: spaces.Space, levels: int | None) -> list[int]:
    if isinstance(space, spaces.Box):
        return [levels] * math.prod(space.shape) if levels else []
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    raise ConfigError(
        f"The action space has {space}, but only Discrete, MultiDiscrete, MultiBinary and Box actions are supported, "
        "and Dicts and Tuples of them. Wrap the environment so that it takes those."
    )


def _starts_of(space: Any) -> np.ndarray:
    return np.broadcast_to(getattr(space, "start", 0), space.shape).ravel()


def _typed(values: np.ndarray, space: Any) -> Any:
    return int(values.item()) if isinstance(space, spaces.Discrete) else values.astype(space.dtype).reshape(space.shape)


def part_at(whole: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        whole = whole[key]
    return whole


def _mirrors(mask: Any, space: Any) -> bool:
    """Whether it has a mask for each of a Dict's or a Tuple's spaces."""
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list):
        return len(mask) == len(space) and not any(np.isscalar(part) for part in mask)
    return isinstance(space, spaces.Dict) and isinstance(mask, Mapping)


def _masks_of_leaves(mask: Any, space: Any) -> list[Any]:
    """None where it has none."""
    if (children := _children(space)) is None:
        return [mask]
    if mask is not None and not _mirrors(mask, space):
        raise ValueError(f"the action mask for {space} must have a mask or None for each of its spaces")
    given = dict(mask if isinstance(mask, Mapping) else enumerate(mask or ()))
    if unknown := given.keys() - children.keys():
        raise ValueError(f"the action mask has {unknown.pop()!r}, but the action has only {list(children)}")
    return [found for key, child in children.items() for found in _masks_of_leaves(given.get(key), child)]


def _require_unmasked(mask: Any) -> None:
    if mask is not None and not all(row.all() for row in mask_rows(mask)):
        raise ValueError(
            "an action mask forbids something, but continuous actions cannot be masked. To limit them, pass is_legal="
        )
