"""Scores an agent, films it, and puts it in a folder or on the Hub."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.algorithm.results import EvalReturn
from lzero_ext.disk.atomic import writing
from lzero_ext.disk.outputs import is_our_video, is_replaceable
from lzero_ext.errors import ConfigError, LzeroError
from lzero_ext.messages import logger
from lzero_ext.run import saved_agent

CARD_SEEDS = range(20)  # training never plays these
_SPARE_CARD = "model_card.md"


class Shared(NamedTuple):
    checkpoint: Mapping[str, Any]
    evaluate: Callable[[list[int], Path | None], EvalReturn]  # films into the folder, if there is one
    seeds: list[int]  # none for an agent with no environment
    video: bool
    opponent: str  # whom `evaluate` plays in a game


class _Layout(NamedTuple):
    card: str | None  # the name that is free for it
    owns_video: bool


def save(agent: Shared, folder: Path, source: str) -> EvalReturn:
    saved_agent.require_target(folder)
    layout, source = _layout_for(folder, folder), folder.name if folder.is_absolute() else source
    # First without playing, since a simulator or its renderer may hang, or take the process down.
    for seeds in ([], agent.seeds) if agent.seeds else ([],):
        with tempfile.TemporaryDirectory() as scratch:
            result = _assemble(agent._replace(seeds=seeds), Path(scratch), source, layout)
            saved_agent.copy_files(Path(scratch), folder)
        if layout.owns_video and not result.videos:
            (folder / saved_agent.VIDEO).unlink(missing_ok=True)  # an earlier agent's
    return replace(result, videos=[folder / saved_agent.VIDEO] * len(result.videos))


def push(
    agent: Shared, repo_id: str, private: bool | None, token: str | None, revision: str | None, message: str
) -> str:
    from lzero_ext.integrations.hub import remote  # the Hub's client takes a while to import

    repo_id = remote.create(repo_id, private, token, revision)  # first, so that a missing login shows at once
    with tempfile.TemporaryDirectory() as held, tempfile.TemporaryDirectory() as scratch:
        names = [saved_agent.CONFIG, saved_agent.CARD, _SPARE_CARD, saved_agent.VIDEO]
        taken = remote.fetch(repo_id, names, Path(held), token, revision) & {saved_agent.CONFIG, saved_agent.WEIGHTS}
        if taken and not saved_agent.is_our_config(Path(held, saved_agent.CONFIG)):
            raise ConfigError(f"{repo_id} holds a {min(taken)} that is no saved agent's. Choose another repository.")
        layout = _layout_for(Path(held), repo_id)
        _assemble(agent, Path(scratch), repo_id, layout)
        stale = saved_agent.VIDEO if layout.owns_video else None
        return remote.upload(repo_id, Path(scratch), token, revision, message, stale)


def _layout_for(folder: Path, where: object) -> _Layout:
    """Leaves alone a card that someone has edited, and a video of their own."""
    from lzero_ext.integrations.hub.card import is_unedited_card

    free = (name for name in (saved_agent.CARD, _SPARE_CARD) if is_replaceable(folder / name, is_unedited_card))
    layout = _Layout(next(free, None), is_replaceable(folder / saved_agent.VIDEO, is_our_video))
    if layout.card != saved_agent.CARD:
        instead = f"The new card is {layout.card}." if layout.card else f"The new score is in {saved_agent.CONFIG}."
        logger.info(f"The {saved_agent.CARD} in {where} is your own, and stays as it is. {instead}")
    if not layout.owns_video:
        logger.info(f"The {saved_agent.VIDEO} in {where} is your own, and stays as it is.")
    return layout


def _assemble(agent: Shared, folder: Path, source: str, layout: _Layout) -> EvalReturn:
    from lzero_ext.integrations.hub.card import model_card

    checkpoint, seeds, result = agent.checkpoint, agent.seeds, EvalReturn(math.nan, math.nan, [], [], None)
    with _optional("a score"):
        result = agent.evaluate(seeds, None) if seeds else result
    if agent.video and layout.owns_video and result.scores:
        with _optional("a video"), tempfile.TemporaryDirectory() as studio:
            (filmed,) = agent.evaluate(seeds[:1], Path(studio)).videos
            result = replace(result, videos=[filmed.rename(folder / saved_agent.VIDEO)])
    scores = {"mean_reward": result.eval_value, "std_reward": result.eval_value_std} if result.scored_episodes else {}
    played = {"seeds": seeds if result.scores else [], "cut_episodes": len(result.cut_returns)}
    with writing(folder):
        saved_agent.write_agent(folder, checkpoint, scores | played)
        if layout.card:
            card = model_card(checkpoint, source, seeds, result, agent.opponent)
            (folder / layout.card).write_text(card, encoding="utf-8")
    return result


@contextlib.contextmanager
def _optional(part: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # a user's environment may raise anything, and some exit without a screen
        logger.warning(f"The agent is saved without {part}. {error if isinstance(error, LzeroError) else repr(error)}")
