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
            if owns_process:
                gc.freeze()
            elif not gc.get_freeze_count():  # there and back moves all to the generation that is seldom searched
                gc.freeze()
                gc.unfreeze()
            gc.enable()
