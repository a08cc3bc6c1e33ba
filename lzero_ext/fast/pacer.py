"""Decides by the clock whether a program uses several threads, since other work may want the same cores."""

import math
import statistics

_SECONDS_PER_THREAD = 2.5e-4  # with less work, the waiting outweighs it
_LEAST_GAIN = 1.2
# In runs. Threads are judged after each trial. They rest if they do not pay, and for longer each time.
_TRIAL, _FIRST_REST, _LONGEST_REST = 16, 32, 2048
_TRIALS_PER_CHECK, _CHECK = 16, 3  # the machine's own speed drifts, so one thread is timed again now and then


class Pacer:
    def __init__(self, most_threads: int) -> None:
        self.threads = 1  # for the next run
        self._most_threads, self._team_size = most_threads, 0
        self._times: list[float] = []
        self._length = self._rest = _FIRST_REST
        self._alone, self._trials = math.inf, 0

    def note(self, seconds: float) -> None:
        """That a run took."""
        self._times.append(seconds)
        if len(self._times) < self._length:
            return
        times, self._times = self._times, []
        if self.threads == 1:
            self._alone = statistics.median(times[-_TRIAL:])
            self._team_size = self._team_size or min(self._most_threads, 1 + int(self._alone / _SECONDS_PER_THREAD))
            self.threads, self._length = self._team_size, _TRIAL
        elif statistics.fmean(times) * _LEAST_GAIN > self._alone:
            self.threads, self._length, self._rest = 1, self._rest, min(2 * self._rest, _LONGEST_REST)
        else:
            self._rest, self._trials = max(_FIRST_REST, self._rest // 2), self._trials + 1
            if self._trials % _TRIALS_PER_CHECK == 0:
                self.threads, self._length = 1, _CHECK
