"""How closely the agent keeps to the actions that its logs show: 1 while it learns from logs, fading to 0 online."""

import itertools

import torch
from torch import Tensor

from lzero_ext.model.actions import Listed

_RARE = 0.03  # an action is unlogged if the policy gives it less than this share of the likeliest one's probability


class Closeness:
    """The copies of one network share it."""

    def __init__(self, device: torch.device) -> None:
        self.value, self.tensor = 0.0, torch.zeros(1, dtype=torch.float32, device=device)

    def __bool__(self) -> bool:
        return self.value > 0

    def set(self, value: float) -> None:
        self.value = min(max(value, 0.0), 1.0)
        self.tensor.fill_(self.value)

    def fade(self, updates: int) -> None:
        """By one of so many steps from 1 to 0."""
        if self:
            self.set(self.value - 1 / updates)

    def unlogged(self, logits: Tensor, actions: Listed) -> Tensor:
        """[..., P] 1 for the choices that are too rare for their values to be known (BCQ, arXiv 1910.01708)."""
        parts = [logits[..., start:stop].float() for start, stop in itertools.pairwise(actions.parts.tolist())]
        shares = torch.cat([(part - part.amax(-1, keepdim=True)).exp() for part in parts], -1)
        return (shares < _RARE * self.tensor).float()
