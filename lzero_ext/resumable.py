"""How an object hands over what it has accumulated, and takes it back."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np


class Resumable:
    """`saved` names the attributes: plain values, arrays, random generators or other `Resumable`s.

    The names, less a leading underscore, are part of the format of a save. Renaming one needs a migration.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        return {name.lstrip("_"): _state_of(getattr(self, name)) for name in self.saved}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name in self.saved:
            current, stored = getattr(self, name), state[name.lstrip("_")]
            if isinstance(current, Resumable):
                current.restore(stored)
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = stored
            elif isinstance(current, np.ndarray):
                current[...] = stored
            else:
                setattr(self, name, stored)


def _state_of(value: Any) -> Any:
    if isinstance(value, Resumable):
        return value.state()
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value
