"""Plays episodes in one environment and films them."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.evaluator import play_episodes
from lzero_ext.algorithm.results import Episode
from lzero_ext.config.settings import Settings
from lzero_ext.disk.outputs import is_our_video, require_file
from lzero_ext.envs.pool import EnvPool
from lzero_ext.envs.source import EnvSource
from lzero_ext.report.overlay import Overlay
from lzero_ext.report.video import VideoFile
from lzero_ext.search import Plan

Decide = Callable[[Observations], tuple[np.ndarray, Plan | None]]  # an action, and the plan to draw beside the game


def check_filmable(settings: Settings) -> None:
    """Fail now, rather than after the training."""
    with contextlib.closing(EnvSource(settings, None)) as envs, contextlib.closing(envs.open(1, False, True)) as pool:
        pool.reset({0: 0})


def film_episodes(
    envs: EnvSource, decide: Decide, seeds: Sequence[int], folder: Path, join: bool
) -> tuple[list[Episode], list[Path]]:
    """One file for each seed, and `deploy.mp4` with all of them in order if `join`."""
    for name in [f"seed_{seed}.mp4" for seed in seeds] + ["deploy.mp4"] * join:
        require_file(folder / name, "video", is_our_video)
    episodes, paths = [], []
    with contextlib.closing(envs.open(1, is_train=False, films=True)) as pool:
        rate = pool.description.frame_rate
        with VideoFile(folder / "deploy.mp4", rate) if join else contextlib.nullcontext() as joined:
            for seed in seeds:
                with VideoFile(folder / f"seed_{seed}.mp4", rate) as own:
                    episodes.append(_film(pool, decide, seed, [own, joined] if joined else [own]))
                paths.append(own.path)
    return episodes, paths + ([joined.path] if joined else [])


def _film(pool: EnvPool, decide: Decide, seed: int, videos: list[VideoFile]) -> Episode:
    overlay, plan = Overlay(pool.description.action_names), None

    def add_frame(rewards: list[float]) -> None:
        frame = overlay.beside(pool.frame, plan, rewards) if plan else pool.frame
        for video in videos:
            video.add(frame)

    def decide_and_film(seen: Observations, rewards: list[list[float]]) -> np.ndarray:
        nonlocal plan
        action, plan = decide(seen)
        add_frame(rewards[0])
        return np.asarray(action)[None]

    (episode,) = play_episodes(pool, [seed], decide_and_film)
    add_frame(episode.rewards)  # it keeps the last plan
    return episode
