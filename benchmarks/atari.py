"""Atari 100k: one run of each of the 26 games, with no config. A game takes 20 to 40 minutes on one core.

python benchmarks/atari.py all            # those that have no result yet. Start it once for each core
python benchmarks/atari.py Pong Boxing
python benchmarks/atari.py                # only print the tables

A game that was interrupted goes on from its last save, and then has no time in its result.
"""

import argparse
import csv
import json
import shutil
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout
from printing import markdown, processor
from scipy.stats import trim_mean
from scores import number

from lzero_ext import EfficientZeroAgent
from lzero_ext.envs.atari import human_normalised

RESULTS = Path(__file__).parent / "scores" / "atari"
RUNS = Path(__file__).parents[1] / "runs" / "atari"
_PUBLISHED = (Path(__file__).parent / "results" / "published_atari.csv").read_text().split()
GAMES = {row.pop("game"): {key: float(x) for key, x in row.items()} for row in csv.DictReader(_PUBLISHED)}
PEERS = {"dreamerv3": "DreamerV3", "efficientzero": "EfficientZero", "bbf": "BBF"}
TUNED_ON = "Boxing", "Breakout", "MsPacman", "Pong", "Qbert"
SEED, STEPS, EPISODES = 202, 100_000, 20  # that seed is never used for tuning


def run(game: str) -> None:
    # Convolutions round differently with more threads. Evaluations on the way would change nothing that is learnt.
    cfg = {"policy.num_threads": 1, "policy.eval_freq": STEPS, "env.n_evaluator_episode": 1}
    folder = RUNS / game
    resumed = (folder / "saves").exists()
    agent = (
        EfficientZeroAgent.resume(folder) if resumed else EfficientZeroAgent(f"ALE/{game}-v5", SEED, folder, cfg=cfg)
    )
    start = time.process_time()
    agent.finish() if resumed else agent.train(STEPS)
    minutes = None if resumed else round((time.process_time() - start) / 60, 1)  # of CPU time
    scores = list(agent.batch_evaluate(EPISODES).scores)
    found = {"seed": SEED, "scores": scores, "minutes": minutes, "processor": processor()}
    (RESULTS / f"{game}.json").write_text(json.dumps(found) + "\n")
    shutil.rmtree(Path(agent.exp_name) / "saves")  # 400 MB of frames. The checkpoints stay


def run_missing() -> None:
    for game in GAMES:
        try:
            with FileLock(RESULTS / f"{game}.lock", timeout=0):
                if not (RESULTS / f"{game}.json").exists():
                    run(game)
        except Timeout:  # another process has it
            continue


def normalised(game: str, score: float) -> float:
    return cast(float, human_normalised(f"ALE/{game}-v5", score))


def _summary(title: str, ours: Mapping[str, float]) -> list[str]:
    sides = [ours, *({game: GAMES[game][peer] for game in ours} for peer in PEERS)]
    shares = [[normalised(game, score) for game, score in side.items()] for side in sides]
    cells = (f"{statistics.mean(x):.2f}, {statistics.median(x):.2f}, {trim_mean(x, 0.25):.2f}" for x in shares)
    return [f"{title}: {len(ours)}", *cells]


def tables() -> list[str]:
    paths = {game: path for game in GAMES if (path := RESULTS / f"{game}.json").exists()}
    ours = {game: statistics.mean(json.loads(path.read_text())["scores"]) for game, path in paths.items()}
    rows = [
        [game, number(score), number(normalised(game, score)), *(number(GAMES[game][peer]) for peer in PEERS)]
        for game, score in ours.items()
    ]
    untuned = {game: score for game, score in ours.items() if game not in TUNED_ON}
    groups = {"Games that have been run": ours, "Of those, never tuned on": untuned}
    summaries = [_summary(title, scores) for title, scores in groups.items() if scores]
    return [
        markdown(["Game", "lzero-ext", "Human-normalised", *PEERS.values()], rows),
        markdown(["Human-normalised mean, median and interquartile mean", "lzero-ext", *PEERS.values()], summaries),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="*", metavar="GAME", help=f"all, or any of: {', '.join(GAMES)}")
    games = parser.parse_args().games
    if unknown := set(games) - {"all", *GAMES}:
        parser.error(f"there is no game {', '.join(sorted(unknown))}")
    RESULTS.mkdir(exist_ok=True)
    for game in games:
        run_missing() if game == "all" else run(game)
    print(*tables(), sep="\n\n")
