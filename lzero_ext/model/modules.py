"""Copying, freezing and switching modules, which may be a user's own."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn


def copy_of(module: Any, shared: Iterable[Tensor] = ()) -> Any:
    """A deep copy. It also shares attributes that cannot be copied, such as a lock or an open file."""
    memo: dict[int, Any] = {id(x): x for x in shared}
    with contextlib.suppress(RuntimeError, TypeError):
        return copy.deepcopy(module, dict(memo))
    for layer in module.modules():
        for x in (x for name, x in vars(layer).items() if name != "_modules"):
            try:
                copy.deepcopy(x)
            except (RuntimeError, TypeError):  # torch refuses a tensor that was computed, as `weight_norm`'s is
                memo[id(x)] = x.detach() if isinstance(x, Tensor) else x
    return copy.deepcopy(module, memo)


def in_training(module: Any) -> Any:
    """`module.train()`, but a part whose weights are all frozen keeps its statistics too, and drops nothing out."""
    module.train()
    if not all(weight.requires_grad for weight in module.parameters()):
        for part in module.modules():
            if {weight.requires_grad for weight in part.parameters()} == {False}:
                part.eval()
    return module


@contextlib.contextmanager
def held_still(weights: Iterable[nn.Parameter]) -> Iterator[None]:
    """Gradients pass through what is computed inside, and leave these weights alone."""
    held = [weight.requires_grad_(False) for weight in weights if weight.requires_grad]
    try:
        yield
    finally:
        for weight in held:
            weight.requires_grad_(True)
