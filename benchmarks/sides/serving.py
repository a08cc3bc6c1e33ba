"""Lets `run.py` time the sides in turn: a side reads a job's name from its input, and answers with one number."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import cache

ANSWER = "answer: "
SECONDS_PER_TURN = 0.4

Job = Callable[[], float]


def answer(value: object) -> None:
    """Marked, because the peers print a lot."""
    print(f"\n{ANSWER}{json.dumps(value)}", flush=True)


def timed(work: Callable[[], object]) -> Job:
    def job() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return job


def serve(makers: Mapping[str, Callable[[], Job]]) -> None:
    """Each answer is the median of as many calls as fit in a turn, after one that warms the caches."""
    prepare = cache(lambda name: makers[name]())
    for line in sys.stdin:
        job = prepare(line.strip())
        job()
        values, deadline = [job()], time.perf_counter() + SECONDS_PER_TURN
        while time.perf_counter() < deadline:
            values.append(job())
        answer(statistics.median(values))
