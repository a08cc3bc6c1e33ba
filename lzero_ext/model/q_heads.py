"""Heads that learn Q(s, a) from real steps. There are H of them, so that one's errors can be checked by another."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lzero_ext.config.settings import ModelSettings
from lzero_ext.model.actions import Continuous, Listed
from lzero_ext.model.layers import MLP
from lzero_ext.model.ordered import ordered_basis
from lzero_ext.model.spread_head import SpreadHead

_FOLLOWING_RATE = 0.02  # of the running means
_FORESIGHT_WIDTH = 32
_GAP_SHARE, _SCREEN_GAP_SHARE = 0.5, 0.8  # advantage learning's α. One step on a screen changes little
_PREDICTABLE, _PURE_CHANCE = 0.5, 0.35
# They multiply the heads' outputs, and so set how fast those are learnt.
_CHOICE_GAIN, _CONTINUOUS_GAIN = 2.0, 20.0


class QHeads(nn.Module):
    """Beside their weights they keep what has been seen of the task, which the targets and the search go by."""

    spread: SpreadHead
    usual_error: Tensor  # squared
    predictability: Tensor  # the share of a step's change in the latent that the dynamics foresee

    def __init__(self, width: int, inputs: int, hidden: Sequence[int], outputs: int, count: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_head(inputs, hidden, outputs) for _ in range(count))
        self.read: nn.Module = nn.Identity()  # or what brings latents to a size of about 1
        self.foresight = MLP(width, [_FORESIGHT_WIDTH], 1, start_at_zero=True)
        self.register_buffer("usual_error", torch.ones(1))
        self.register_buffer("predictability", torch.ones(1))

    def forward(self, latent: Tensor, action: Tensor, next_latent: Tensor) -> Tensor:
        """[H, ...]. `next_latent` is the one that the dynamics predict."""
        raise NotImplementedError

    def loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """[H, B] and [B] to [B]: squared, so that Q becomes the targets' mean, with a gradient of steady size."""
        errors = (values - targets) ** 2
        self.usual_error.lerp_(errors.detach().mean(), _FOLLOWING_RATE)
        return errors.mean(0) / (self.usual_error + 1e-8).sqrt()

    def note_prediction(self, before: Tensor, predicted: Tensor, after: Tensor) -> None:
        """From the latents [B, width] of a batch of steps."""
        self.predictability.lerp_(_foreseen(predicted, after, before, after).mean().relu(), _FOLLOWING_RATE)

    def chance(self) -> Tensor:
        """From 0, where steps can be predicted, to 1."""
        return ((_PREDICTABLE - self.predictability) / (_PREDICTABLE - _PURE_CHANCE)).clamp(0, 1)

    def foresight_loss(self, predicted: Tensor, true: Tensor) -> Tensor:
        """[K, B] from an unroll's latents [K + 1, B, width]."""
        predicted = predicted[1:].detach()
        return (self.foresight(self.read(predicted))[..., 0] - _foreseen(predicted, true[1:], true[0], true[1])) ** 2

    def trust(self, predicted: Tensor) -> Tensor:
        """How much the search makes of what it finds past an imagined latent. Chance, too, lowers it."""
        return self.foresight(self.read(predicted))[..., 0].float().clamp(0, 1) ** 2


class ChoiceQ(QHeads):
    """A state's worth, plus an advantage for the choice in each part of the action (dueling, arXiv 1511.06581).

    Advantage learning (arXiv 1512.04860) lowers the Q of each action by a share of its gap to the best. The best stays
    the same, and a gap that Q's errors would hide grows until it clears them.
    """

    basis: Tensor | None
    margin: Tensor  # the most that a Q is lowered by

    def __init__(self, width: int, actions: Listed, settings: ModelSettings) -> None:
        basis = torch.from_numpy(ordered_basis(actions, settings.ordered_parts)) if settings.ordered_parts else None
        outputs = 1 + (actions.size if basis is None else len(basis))
        super().__init__(width, width, settings.q_head_hidden_channels, outputs, settings.num_q_heads)
        self._actions, self._gap_share = actions, _SCREEN_GAP_SHARE if settings.has_screen else _GAP_SHARE
        self.register_buffer("basis", basis)
        self.register_buffer("margin", torch.zeros(1))

    def renew_margin(self, share_of_error: Tensor | float) -> None:
        self.margin.copy_(self._gap_share * share_of_error * self.usual_error.sqrt())

    def penalty(self, gaps: Tensor) -> Tensor:
        return (self._gap_share * gaps.relu()).minimum(self.margin)

    def table(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """[..., width] to the worth [H, ...] and the advantages [H, ..., F]."""
        outputs = torch.stack([head(self.read(latent)) for head in self.heads]).float() * _CHOICE_GAIN
        advantages = outputs[..., 1:] if self.basis is None else outputs[..., 1:] @ self.basis
        return outputs[..., 0], advantages - advantages.mean(-1, keepdim=True)

    def forward(self, latent: Tensor, action: Tensor, next_latent: Tensor) -> Tensor:
        worth, advantages = self.table(latent)
        return worth + (advantages * self._actions.as_vector(action)).sum(-1)


class ContinuousQ(QHeads):
    """They also read the predicted next latent, which shows what the action does (as in TD7, arXiv 2306.02451)."""

    caution: Tensor  # 1 once an episode has been seen to terminate

    def __init__(self, width: int, actions: Listed, settings: ModelSettings) -> None:
        super().__init__(width, 2 * width + actions.size, settings.q_head_hidden_channels, 1, settings.num_q_heads)
        self._action_gain = (2 * width / actions.size) ** 0.5  # so that a few numbers are heard beside many
        self.entropy_price = nn.Parameter(torch.zeros(()))  # see `algorithm/q_loss.py`
        self.register_buffer("caution", torch.zeros(1))

    def forward(self, latent: Tensor, action: Tensor, next_latent: Tensor) -> Tensor:
        inputs = torch.cat([self.read(latent), self.read(next_latent), action * self._action_gain], -1)
        return torch.stack([head(inputs)[..., 0] for head in self.heads]).float() * _CONTINUOUS_GAIN

    def agreed(self, values: Tensor) -> Tensor:
        """[H, ...] to [...]. The lowest guards against a fall, but where there is none it only slows learning."""
        return values.mean(0).lerp(values.amin(0), self.caution)


def best_of(actions: Listed, scores: Tensor) -> Tensor:
    """[..., F] one-hot in each part of the action, with ties shared."""
    parts = [scores[..., start:stop] for start, stop in itertools.pairwise(actions.parts.tolist())]
    marks = [(part == part.amax(-1, keepdim=True)).float() for part in parts]
    return torch.cat([mark / mark.sum(-1, keepdim=True) for mark in marks], -1)


def with_todays_buffers(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Stored weights from before checkpoint 4 kept a record for the discount, and had no advantage learning."""
    kept = {name: x for name, x in weights.items() if name not in ("q_heads.time_limit", "q_heads.can_fall")}
    has_choices = "q_heads.usual_error" in kept and "q_heads.caution" not in kept
    return ({"q_heads.margin": torch.zeros(1)} if has_choices else {}) | kept


def q_heads_for(actions: Listed, width: int, settings: ModelSettings) -> QHeads:
    heads = (ContinuousQ if isinstance(actions, Continuous) else ChoiceQ)(width, actions, settings)
    heads.spread = SpreadHead(width, actions)
    return heads


def with_spread_head(weights: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """Stored weights from before checkpoint 4 have none. They get the model's own, marked as untrained."""
    own = {name: x for name, x in model.state_dict().items() if name.startswith("q_heads.spread.")}
    return {name: torch.zeros_like(x) if name.endswith(".usual") else x for name, x in own.items()} | dict(weights)


def _foreseen(predicted: Tensor, true: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """For each latent: 1 if it is exact, and 0 if it is as wrong as guessing no change, or the mean, for one step."""
    moved, spread = (((guess - after) ** 2).mean() for guess in (before, after.mean(0)))
    return (1 - ((predicted - true) ** 2).mean(-1) / (moved.minimum(spread) + 1e-8)).clamp(min=-1).float()


def _head(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """It starts at zero. The layer norms keep it from running away on inputs that it has not seen."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([inputs, *hidden]):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU()]
    last = nn.Linear([inputs, *hidden][-1], outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)
