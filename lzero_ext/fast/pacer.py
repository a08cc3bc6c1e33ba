"""Decides by the clock whether a program uses several threads, since other work may want the same cores."""

import math
import statistics

_SECONDS_PER_THREAD = 2.5e-4  # with less work, the waiting outweighs it
_LEAST_GAIN = 1.2
_FEWEST_RUNS = 4  # that anything is judged by
# In seconds of running. A core that has been idle may be slow to join in, so only a trial's second half is judged.
_TRIAL, _CHECK, _FIRST_REST, _LONGEST_REST = 0.2, 0.02, 0.2, 30.0
_TRIALS_PER_CHECK = 16  # the machine's own speed drifts, so one thread is timed again now and then


class Pacer:
    """Threads that fail a trial rest, and for longer each time."""

    def __init__(self, most_threads: int) -> None:
        self.threads = 1  # for the next run
        self._most_threads, self._team_size = most_threads, 0
        self._times: list[float] = []
        self._time_left, self._rest = _CHECK, _FIRST_REST
        self._alone, self._trials = math.inf, 0

    def note(self, seconds: float) -> None:
        """That a run took."""
        self._times.append(seconds)
        self._time_left -= seconds
        if self._time_left > 0 or len(self._times) < _FEWEST_RUNS:
            return
        times, self._times, self._time_left = self._times[len(self._times) // 2 :], [], _TRIAL
        if self.threads == 1:
            self._alone = statistics.median(times)
            self._team_size = self._team_size or min(self._most_threads, 1 + int(self._alone / _SECONDS_PER_THREAD))
            self.threads = self._team_size
        elif statistics.fmean(times) * _LEAST_GAIN > self._alone:
            self.threads, self._time_left, self._rest = 1, self._rest, min(2 * self._rest, _LONGEST_REST)
        else:
            self._rest, self._trials = max(_FIRST_REST, self._rest / 2), self._trials + 1
            if self._trials % _TRIALS_PER_CHECK == 0:
                self.threads, self._time_left = 1, _CHECK
