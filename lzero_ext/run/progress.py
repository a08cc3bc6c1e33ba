"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10
_BAR = "{percentage:3.0f}%|{bar}| {n:,}/{total:,}{unit}{postfix}, {rate_noinv_fmt}, {remaining} left"


class Progress:
    def __init__(self, total: int, enabled: bool, unit: str = "steps") -> None:
        self._total, self._done, self._score = total, 0, "no score yet"
        self._unit = unit
        self._started = self._last_line = time.monotonic()
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._plain = enabled and not interactive
        self._bar = None
        if enabled and interactive:
            self._bar = tqdm(total=total, unit=f" {unit}", bar_format=_BAR, dynamic_ncols=True, smoothing=0.05)

    def advance(self, done: int) -> None:
        self._done = max(self._done, min(done, self._total))
        if self._bar is not None:
            self._bar.update(self._done - self._bar.n)
        elif self._plain and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print_line()

    def show_score(self, score: float, best: float) -> None:
        self._score = f"score {score:.4g} (best {best:.4g})"
        if self._bar is not None:
            self._bar.set_postfix_str(self._score)
        elif self._plain:
            self._print_line()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        speed = max(self._done, 1) / max(self._last_line - self._started, 1e-9)
        left = tqdm.format_interval((self._total - self._done) / speed)
        print(
            f"{self._done:,}/{self._total:,} {self._unit}, {self._score}, {speed:,.0f} {self._unit}/s, {left} left",
            file=sys.stderr,
        )
