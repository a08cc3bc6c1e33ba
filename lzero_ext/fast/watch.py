"""Notices, in microseconds, that a module or the Python state that its code reads has changed."""

import gc
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from lzero_ext.fast.reach import Reach

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def describe(layer: nn.Module, names: dict[nn.Module, str]) -> str:
    return f"{names[layer] or 'the model'} ({type(layer).__name__})"


class Watch:
    """It compares objects by identity, and tensors by where their numbers lie. Programs read those as they are."""

    def __init__(self, module: nn.Module, follows_code: bool) -> None:
        self.names = {layer: name for name, layer in module.named_modules()}
        self.reach = Reach(module, follows_code)
        self._follows_code = follows_code
        self._hooks_ever = -1
        self._note_state()

    def has_changed(self) -> bool:
        may_have_hooks = self._hooks_ever != RemovableHandle.next_id or any(self._was_hooked)
        if may_have_hooks and self._find_hooks() != self._was_hooked:
            self._hooks_ever = -1  # so that the answer stays
            return True
        held = self._held()
        if len(held) != len(self._was_held) or any(map(operator.is_not, held, self._was_held)):
            return True
        return self._measures() != self._was_measured

    def changed_layer(self, own_only: bool = False) -> nn.Module | None:
        """The one that the first change belongs to."""
        sources = (self.reach.sources[id(holder)] for holder, _ in self._changes())
        return next((source.layer for source in sources if source.is_own or not own_only), None)

    def hooked(self, with_gradients: bool) -> str | None:
        """What has a hook, if anything does."""
        layers, weights = self._was_hooked
        if layers:
            return describe(layers[0], self.names)
        return f"a weight of {describe(weights[0], self.names)}" if weights and with_gradients else None

    def overlook_changes(self) -> None:
        """Stop watching whatever has changed so far."""
        reach, changes = self.reach, {(id(holder), key) for holder, key in self._changes()}
        reach.entries = {place: entry for place, entry in reach.entries.items() if place not in changes}
        wholes: list[list[Any]] = [reach.containers, reach.dicts, reach.arrays]
        for watched in wholes:
            watched[:] = [x for x in watched if (id(x), ...) not in changes]
        self._note_state()

    def undo_changes(self) -> None:
        """Those to the layers' own tensors and dicts."""
        for tensor, data in zip(self.reach.tensors, self._data, strict=True):
            tensor.data = data
        for holder, contents in self._own_dicts:
            holder.clear()
            holder.update(contents)

    def _find_hooks(self) -> tuple[list[nn.Module], list[nn.Module]]:
        """For each hook, its layer; and the layers with hooks on their weights. Torch counts all that it registers."""
        self._hooks_ever = RemovableHandle.next_id
        weights = [x for x in self.reach.tensors if x._backward_hooks or x._post_accumulate_grad_hooks]
        layers = [layer for layer in self.names for kind in HOOKS for _ in getattr(layer, kind)]
        return layers, [self.reach.sources[id(x)].layer for x in weights]

    def _held(self) -> list[Any]:
        held = gc.get_referents(*self.reach.containers)
        held += map(dict.get, self._holders, self._keys)
        return held

    def _measures(self) -> list[Any]:
        measures: list[Any] = [*map(Tensor.data_ptr, self.reach.tensors)]
        if self._follows_code:
            measures += *map(Tensor.stride, self.reach.tensors), *map(len, self.reach.dicts)
            measures += map(np.ndarray.tobytes, self.reach.arrays)
        return measures

    def _note_state(self) -> None:
        reach = self.reach
        self._holders = [holder for holder, _ in reach.entries.values()]
        self._keys = [key for _, key in reach.entries]
        self._values = list(map(dict.get, self._holders, self._keys))
        self._was_held, self._was_measured = self._held(), self._measures()
        self._was_hooked = self._find_hooks()
        self._data = [x.data for x in reach.tensors]  # they also keep the addresses from being used again
        self._sized = set(map(id, reach.dicts))
        wholes = *reach.containers, *reach.dicts, *reach.arrays, *reach.tensors
        self._summaries = [(x, self._summary(x)) for x in wholes]
        self._own_dicts = [(x, dict(x)) for x in wholes if isinstance(x, dict) and reach.sources[id(x)].is_own]

    def _summary(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.data_ptr(), x.stride()
        if isinstance(x, np.ndarray):
            return x.tobytes()
        return len(x) if id(x) in self._sized else [*map(id, gc.get_referents(x))]

    def _changes(self) -> Iterator[tuple[Any, Any]]:
        """Each as what holds it, and its key there or `...` for the whole. It is far slower than `has_changed`."""
        entries = zip(self._holders, self._keys, self._values, strict=True)
        yield from ((holder, key) for holder, key, value in entries if dict.get(holder, key) is not value)
        yield from ((x, ...) for x, before in self._summaries if self._summary(x) != before)
