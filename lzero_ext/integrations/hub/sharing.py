"""Scores an agent, films it, and puts it in a folder or on the Hub."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.errors import VideoError
from lzero_ext.messages import logger
from lzero_ext.run import saved_agent

CARD_SEEDS = range(20)  # training never plays these


class Shared(NamedTuple):
    checkpoint: Mapping[str, Any]
    evaluate: Callable[[list[int], Path | None], EvalReturn]  # films into the folder, if there is one
    seeds: list[int]  # none for an agent with no environment
    video: bool
    opponent: str  # whom `evaluate` plays in a game


def save(agent: Shared, folder: Path, source: str) -> EvalReturn:
    saved_agent.require_replaceable(folder)
    with tempfile.TemporaryDirectory() as scratch:  # so that a failed evaluation leaves the folder as it was
        result = _assemble(agent, Path(scratch), source if not folder.is_absolute() else folder.name)
        saved_agent.move_agent(Path(scratch), folder)
    return replace(result, videos=[folder / saved_agent.VIDEO] * len(result.videos))


def push(
    agent: Shared, repo_id: str, private: bool | None, token: str | None, revision: str | None, message: str
) -> str:
    from lzero_ext.integrations.hub import remote  # the Hub's client takes a while to import

    repo_id = remote.create(repo_id, private, token, revision)  # first, so that a missing login shows at once
    with tempfile.TemporaryDirectory() as scratch:
        _assemble(agent, Path(scratch), repo_id)
        return remote.upload(repo_id, Path(scratch), token, revision, message, stale=saved_agent.VIDEO)


def _assemble(agent: Shared, folder: Path, source: str) -> EvalReturn:
    from lzero_ext.integrations.hub.card import model_card

    checkpoint, unscored = agent.checkpoint, EvalReturn(math.nan, math.nan, [], [], None)
    result = agent.evaluate(agent.seeds, None) if agent.seeds else unscored
    if agent.video and agent.seeds:
        try:
            (filmed,) = agent.evaluate(agent.seeds[:1], folder).videos
            result = replace(result, videos=[filmed.rename(folder / saved_agent.VIDEO)])
        except VideoError as error:
            logger.warning(f"The agent is saved without a video. {error}")
    scores = {"mean_reward": result.eval_value, "std_reward": result.eval_value_std} if agent.seeds else {}
    saved_agent.write_agent(folder, checkpoint, scores | {"seeds": agent.seeds})
    env_id = checkpoint["settings"]["env"]["env_id"]
    card = model_card(env_id, source, agent.seeds, result, checkpoint["last_step"], checkpoint["needs"], agent.opponent)
    (folder / saved_agent.CARD).write_text(card, encoding="utf-8")
    return result
