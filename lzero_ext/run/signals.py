"""Turns Ctrl-C and SIGTERM into a request to stop, which the loop answers where its state can be saved."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class StopRequest:
    def __init__(self) -> None:
        self._signal: int | None = None
        self.is_asked = False  # by the program itself, which then goes on

    def is_set(self) -> bool:
        return self.is_asked or self._signal is not None

    @contextlib.contextmanager
    def listening(self, on_request: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Afterwards, a request ends the program as its signal would have. A program's own handlers stay in place."""

        def note(number: int, frame: object) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            if self._signal is None:
                with contextlib.suppress(OSError):  # not the logger, which may be what was interrupted
                    os.write(2, b"\nSaving before stopping. Another Ctrl-C stops at once, with the previous save.\n")
            self._signal = number
            on_request()

        in_main_thread = threading.current_thread() is threading.main_thread()
        taken = [n for n, default in _DEFAULT_HANDLERS.items() if in_main_thread and signal.getsignal(n) == default]
        self._signal, self.is_asked = None, False
        try:
            for number in taken:
                signal.signal(number, note)
            yield
        finally:
            for number in taken:
                signal.signal(number, _DEFAULT_HANDLERS[number])
        if self._signal is not None:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)
