"""The terms of the loss that teach a `BoardModel` its game's rules."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from lzero_ext.model.unroll import Unroll


def rule_errors(model: Any, unroll: Unroll) -> Tensor:
    """[K, B] about the next board, whether the game has ended, and which moves were legal."""
    batch, before = unroll.batch, unroll.latents[:-1]
    assert batch.has_ended is not None
    boards = model.encoder.board(batch.observations[1:].flatten(0, 1))
    cells = _surprise(model.next_board(before.flatten(0, 1), batch.actions.flatten()), boards).sum(-1)
    ending = _surprise(model.end_head(unroll.latents[1:])[..., 0], batch.has_ended)
    legal = _surprise(model.legal_head(before), batch.legal).mean(-1)
    # A finished game shows no board.
    return (cells.view_as(ending) * (1 - batch.has_ended) + ending + legal) * batch.consistency_mask


def _surprise(logits: Tensor, flags: Any) -> Tensor:
    return functional.softplus(logits.float()) - flags * logits
