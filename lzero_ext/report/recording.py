"""Plays episodes in one environment and films them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lzero_ext.algorithm.context import Observations
from lzero_ext.algorithm.results import Episode
from lzero_ext.config.settings import Settings
from lzero_ext.envs.adapter import GymnasiumAdapter, adapter_config
from lzero_ext.envs.codecs import MASK_KEY
from lzero_ext.envs.making import EnvFunction
from lzero_ext.report.overlay import Overlay
from lzero_ext.report.video import VideoFile, headless, render_frame
from lzero_ext.search import Plan

Decide = Callable[[Observations], tuple[np.ndarray, Plan | None]]  # an action, and the plan to draw beside the game


@contextlib.contextmanager
def filmable_env(settings: Settings, function: EnvFunction | None = None) -> Iterator[GymnasiumAdapter]:
    with headless(), contextlib.closing(GymnasiumAdapter(adapter_config(settings), function, render=True)) as adapter:
        yield adapter


def check_filmable(settings: Settings) -> None:
    """Fail now, rather than after the training."""
    with filmable_env(settings) as adapter:
        adapter.reset(0)
        render_frame(adapter.env)


def film_episodes(
    adapter: GymnasiumAdapter, decide: Decide, seeds: Sequence[int], folder: Path, join: bool
) -> tuple[list[Episode], list[Path]]:
    """One file for each seed, and `deploy.mp4` with all of them in order if `join`."""
    rate = adapter.env.metadata.get("render_fps") or 30
    episodes, paths = [], []
    with VideoFile(folder / "deploy.mp4", rate) if join else contextlib.nullcontext() as joined:
        for seed in seeds:
            with VideoFile(folder / f"seed_{seed}.mp4", rate) as own:
                episodes.append(_film(adapter, decide, seed, [own, joined] if joined else [own]))
            paths.append(own.path)
    return episodes, paths + ([joined.path] if joined else [])


def _film(adapter: GymnasiumAdapter, decide: Decide, seed: int, videos: list[VideoFile]) -> Episode:
    observation, done, overlay = adapter.reset(seed), False, Overlay(adapter.env)
    rewards: list[float] = []
    info: dict = {}
    while True:
        if not done:  # the last frame keeps the last plan
            action, plan = decide(Observations(observation["observation"][None], observation[MASK_KEY][None]))
        frame = render_frame(adapter.env)
        frame = overlay.beside(frame, plan, rewards) if plan else frame
        for video in videos:
            video.add(frame)
        if done:
            return Episode(seed, rewards, info["env_info"], info["cut"])
        observation, reward, done, info = adapter.step(action)
        rewards.append(reward)
