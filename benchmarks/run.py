"""The speed benchmark, beside LightZero and Stable-Baselines3. Linux only; run it on an idle machine.

    python benchmarks/run.py [score] [work] [model] [replay] [overhead] [cores] [--rerun-lightzero]

Prints Markdown tables. A figure is a median, with the lowest and the highest in brackets. `peers.py` has more tasks.
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from statistics import median
from typing import Any

import peers
from printing import processor, spread, table
from processes import OURS, peer_python, run_once, side

ROUNDS = 7


def score(rerun_lightzero: bool) -> None:
    """LightZero's runs take half an hour or more, so they are reused on the same processor."""
    names = ["cartpole-v0", "cartpole"]
    for name in names:
        peers.measure(name, keep=[] if rerun_lightzero else ["LightZero"])
    print("\n### Time to a score\n", peers.table(names), sep="\n", flush=True)


def work() -> None:
    with side(OURS, "our_work.py") as ours, side(peer_python("lightzero"), "lightzero_work.py") as theirs:
        rows = []
        for label, job in (
            ("Search, 1 root", "search 1"),
            ("Search, 8 roots", "search 8"),
            ("Search, 256 roots", "search 256"),
            ("One update", "update"),
            ("Building a batch, without network calls", "batch"),
            ("Replay memory per transition", "bytes"),
        ):
            mine, other = zip(*((ours.ask(job), theirs.ask(job)) for _ in range(ROUNDS)), strict=True)
            ratios, unit = (
                [b / a for a, b in zip(mine, other, strict=True)],
                (" B", 1) if job == "bytes" else (" ms", 1e3),
            )
            rows.append([label, spread(mine, *unit), spread(other, *unit), spread(ratios, "×")])
        table("Same work: LightZero's CartPole sizes", ["", "lzero-ext", "LightZero", "Ratio"], rows)


def model() -> None:
    with side(OURS, "our_work.py") as ours:
        jobs = ("matmul rate", "default search", "fused update", "autograd update")
        rounds = [[ours.ask(job) for job in jobs] for _ in range(ROUNDS)]
        search_work, update_work = ours.ask("search operations"), ours.ask("update operations")
    rates, searches, fused, plain = zip(*rounds, strict=True)
    search_shares = [search_work / search / rate for rate, search, _, _ in rounds]
    update_shares = [update_work / update / rate for rate, _, update, _ in rounds]
    gains = [b / a for a, b in zip(fused, plain, strict=True)]
    rows = [
        ["This core's best float32 rate", spread(rates, " GFLOP/s", 1e-9)],
        ["Search, 256 roots", spread(searches, " ms", 1e3)],
        ["The search's share of that rate", spread(search_shares, "%", 100)],
        ["One update, with its batch and targets", spread(fused, " ms", 1e3)],
        ["The update's share of that rate", spread(update_shares, "%", 100)],
        ["The same update through plain autograd", spread(plain, " ms", 1e3)],
        ["Gain over autograd", spread(gains, "×")],
    ]
    table("The default model", ["", "Measured"], rows)


def replay() -> None:
    rows = []
    with side(OURS, "our_work.py") as ours:
        for label, use_priority in (("Uniform", False), ("By priority, with the priorities' update", True)):
            rounds = [[ours.ask(f"sample {n} {use_priority}") for n in (10**4, 10**6)] for _ in range(ROUNDS)]
            ratios = [large / small for small, large in rounds]
            times = [spread(seconds, " µs", 1e6) for seconds in zip(*rounds, strict=True)]
            rows.append([label, *times, spread(ratios, "×")])
    table("A batch of 64, by the buffer's size", ["", "10,000", "1,000,000", "Ratio"], rows)


def _two_runs_at_once() -> float:
    arguments = OURS, "our_overhead.py", "run"
    with side(*arguments, pinned=False) as first, side(*arguments, pinned=False) as second:
        return max(first.answer(), second.answer())


def overhead() -> None:
    def measure(job: str, **options: Any) -> Any:
        return run_once(OURS, "our_overhead.py", job, **options)

    rounds = [[*measure("act"), measure("warming")] for _ in range(5)]
    labels = (
        "Importing lzero-ext after it",
        "Loading an agent",
        "Its first `act`",
        "A process's first run, beyond its second",
    )
    starting = [
        [label, f"{spread([x[i] for x in rounds], ' s')}, {median(x[i] / x[0] for x in rounds):.2f} of torch's"]
        for i, label in enumerate(labels, 1)
    ]
    with tempfile.TemporaryDirectory() as empty:
        compiling = measure("start", variables={"NUMBA_CACHE_DIR": empty}) - measure("start")
    shares = measure("shares")
    parts = {name: shares[name] for name in ("pipeline", "env manager", "logging")}
    listed = ", ".join(f"{name} {share:.1%}" for name, share in parts.items())
    runs = [(measure("run"), measure("run", pinned=False), _two_runs_at_once()) for _ in range(3)]
    pinned, free, together = (spread(seconds, " s") for seconds in zip(*runs, strict=True))
    rows = [
        ["Importing torch", spread([x[0] for x in rounds], " s")],
        *starting,
        ["First compilation", f"{compiling:.0f} s"],
        ["Framework's share of a run", f"{sum(parts.values()):.1%}: {listed}"],
        ["Checkpoints' share of a run", f"{shares['checkpoints']:.1%}"],
        ["5,000 steps on one core", pinned],
        [f"The same, free to use {len(os.sched_getaffinity(0))} cores", free],
        ["The slower of two such runs at once", together],
    ]
    table("Start-up and overhead", ["", "Measured"], rows)


def cores() -> None:
    rows = []
    # Each warm-up goes past the random steps, the tracing and the first trials of threads.
    for env_id, warm_up, steps in (
        ("HalfCheetah-v5", 1_400, 1_000),
        ("MinAtar/Breakout-v1", 1_000, 2_000),
        ("ALE/Pong-v5", 2_100, 400),
        ("CartPole-v1", 0, 3_000),
        ("HalfCheetah-v5", 0, 2_000),
    ):
        rounds = [
            [run_once(OURS, "our_cores.py", env_id, warm_up, steps, pinned=pinned) for pinned in (True, False)]
            for _ in range(3)
        ]
        times = (spread(seconds, " s") for seconds in zip(*rounds, strict=True))
        title = f"{env_id}, {steps:,} steps" + ", with evaluations" * (not warm_up)
        rows.append([title, *times, spread([one / every for one, every in rounds], "×")])
        print(*rows[-1], sep="; ", file=sys.stderr)  # the whole table takes a quarter of an hour
    table("One run on several cores", ["", "One core", f"{len(os.sched_getaffinity(0))} cores", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="score, work, model, replay, overhead or cores (default: all)"
    )
    parser.add_argument("--rerun-lightzero", action="store_true", help="do not reuse its kept training runs")
    arguments = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {"score": lambda: score(arguments.rerun_lightzero)}
    parts |= {part.__name__: part for part in (work, model, replay, overhead, cores)}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "numpy"))
    print(f"{processor()}; Python {platform.python_version()}, {packages}")
    run_once(OURS, "our_overhead.py", "start")  # compiles the kernels and the bytecode
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
