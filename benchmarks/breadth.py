"""Times every feature at a small size, and at 10 and 100 times that, beside a plain baseline. Use an idle machine.

    python benchmarks/breadth.py [FEATURE ...]

Each cell has our time and, in brackets, its ratio to the baseline's. The command's time includes its start.
"""

import argparse
import contextlib
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
from features import FEATURES, Feature
from printing import number, processor, table

FACTORS = 1, 10, 100
_REPEATED_SECONDS = 0.5  # work is repeated for so long, and its quickest run counts


def seconds_of(work: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _REPEATED_SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def with_unit(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def row_of(name: str, feature: Feature) -> list[str]:
    cells, commands, home = [], [], os.getcwd()
    for factor in FACTORS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            case = feature.prepare(factor * feature.size)
            if factor == 1:  # imports, kernels and traces
                case.ours(), case.baseline()
            ours = seconds_of(case.ours)
            cells.append(f"{with_unit(ours)} ({number(ours / seconds_of(case.baseline))}×)")
            if case.command:
                command = [sys.executable, "-m", "lzero_ext", *case.command.split()]
                commands.append(
                    with_unit(seconds_of(partial(subprocess.run, command, check=True, capture_output=True)))
                )
            os.chdir(home)
    print(name, *cells, *commands, file=sys.stderr)
    return [name, f"{feature.size:,} {feature.unit}", feature.baseline, *cells, ", ".join(commands)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    names = parser.parse_args().features or FEATURES
    if unknown := set(names) - set(FEATURES):
        parser.error(f"there is no feature {', '.join(sorted(unknown))}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    logging.disable()
    print(processor())
    with contextlib.redirect_stdout(io.StringIO()):
        rows = [row_of(name, FEATURES[name]) for name in names]
    table("Every feature", ["Feature", "Small size", "Baseline", "Small", "× 10", "× 100", "The command"], rows)


if __name__ == "__main__":
    main()
