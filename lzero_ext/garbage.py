"""Spares Python its searches for garbage while many lasting objects are made, as in an import."""

import contextlib
import gc
from collections.abc import Iterator

owns_process = False  # as the command does. What it imports is then never searched again, not even at the exit


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    was_enabled = gc.isenabled()
    with collection_paused():
        yield
        if was_enabled and owns_process:
            gc.freeze()
        elif was_enabled and not gc.get_freeze_count():  # there and back moves all to the seldom searched generation
            gc.freeze()
            gc.unfreeze()
