"""This checkout's speed beside that of another commit. Linux only; run it on an idle machine.

python benchmarks/against.py f2bca4e
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from printing import processor, spread, table
from processes import HERE, OURS, run_once, side
from run import ROUNDS

JOBS = {"One update, with its batch and targets": "fused update", "Search, 256 roots": "default search"}


def row(label: str, theirs: list[float], ours: list[float], unit: str, factor: float = 1) -> list[str]:
    ratios = [new / old for old, new in zip(theirs, ours, strict=True)]
    return [label, spread(theirs, unit, factor), spread(ours, unit, factor), spread(ratios, "×")]


def compare(commit: str, scratch: Path) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=HERE.parent, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
    trees, variables, cold, warm = (scratch, HERE.parent), [], [], []
    for number, tree in enumerate(trees):  # each side runs its own scripts, since their imports may differ
        variables.append({"PYTHONPATH": str(tree), "NUMBA_CACHE_DIR": str(scratch / f"kernels_{number}")})
        script = str(tree / "benchmarks/sides/our_overhead.py")
        first, *later = (run_once(OURS, script, "start", variables=variables[-1]) for _ in range(4))
        cold.append([first - min(later)])
        warm.append(later)
    rows = [row("First compilation", *cold, " s"), row("Import and 280 steps, kernels cached", *warm, " s")]
    scripts = [str(tree / "benchmarks/sides/our_work.py") for tree in trees]
    with side(OURS, scripts[0], variables=variables[0]) as old, side(OURS, scripts[1], variables=variables[1]) as new:
        for label, job in JOBS.items():
            theirs, ours = zip(*((old.ask(job), new.ask(job)) for _ in range(3 * ROUNDS)), strict=True)
            rows.append(row(label, list(theirs), list(ours), " ms", 1e3))
    scorers = [str(tree / "benchmarks/sides/our_score.py") for tree in trees]
    runs = [
        [run_once(OURS, scorers[i], "CartPole-v1", 475, seed, variables=variables[i]) for i in range(2)]
        for seed in range(101, 106)
    ]
    for key, unit in (("seconds", " s"), ("steps", "")):
        rows.append(row(f"CartPole-v1 to 475: {key}", *([pair[i][key] for pair in runs] for i in range(2)), unit))
    pong = [
        [
            run_once(OURS, "our_cores.py", "ALE/Pong-v5", 2_100, 1_000, variables=each, pinned=False)
            for each in variables
        ]
        for _ in range(3)
    ]
    rows.append(row("Pong, 1,000 steps on every core", *([pair[i] for pair in pong] for i in range(2)), " s"))
    table(processor(), ["", commit, "This checkout", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args().commit, Path(folder))
