"""The pieces of the built-in model."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import nn


class MLP(nn.Module):
    """Linear layers with ReLU between them."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, start_at_zero: bool = False) -> None:
        super().__init__()
        layers = [nn.Linear(a, b) for a, b in itertools.pairwise([inputs, *hidden, outputs])]
        if start_at_zero:
            nn.init.zeros_(layers[-1].weight)
            nn.init.zeros_(layers[-1].bias)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth else x)
        return x


class Encoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.mlp = MLP(inputs, [width], width)
        self.norm = nn.LayerNorm(width)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.norm(self.mlp(observations.flatten(1)))


class CountReader(nn.Module):
    """Sets all flags of a one-hot stretch up to its own, so that 61 looks like 62 and can still be told from it."""

    matrix: torch.Tensor

    def __init__(self, size: int, counts: Sequence[tuple[int, int]], frames: int, as_number: bool = False) -> None:
        super().__init__()
        blocks: list[torch.Tensor] = []
        done = 0
        for start, stop in counts:
            thermometer = torch.ones(stop - start, stop - start).tril()
            blocks += [torch.eye(start - done), thermometer[:, 1:].sum(1, keepdim=True) if as_number else thermometer]
            done = stop
        matrix = torch.block_diag(*[*blocks, torch.eye(size - done)] * frames)
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations.flatten(1) @ self.matrix


class ResidualBlock(nn.Module):
    """One block of the dynamics. The action's embedding is added to its hidden layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Linear(width, width, bias=False)
        self.outer = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, latent: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return self.norm(latent + self.outer((self.inner(latent) + action).relu()))


class PrefixSummary(nn.Module):
    """What the value prefix head reads: the LSTM's output, with a shortcut from the latent.

    Through the LSTM alone, a reward that depends on both state and action takes many times as long to learn.
    """

    def __init__(self, latent_width: int, width: int) -> None:
        super().__init__()
        self.shortcut = nn.Linear(latent_width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: torch.Tensor, latent: torch.Tensor) -> torch.Tensor:
        return self.norm(hidden + self.shortcut(latent))


class ActionShortcut(nn.Module):
    """Adds the last latent and the action to what the value prefix head reads.

    Consistency pulls the next latent towards the next observation, which need not show what the reward was for.
    """

    def __init__(self, latent_width: int, width: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(latent_width, latent_width), nn.Linear(latent_width, width, bias=False)
        for layer in (self.inner, self.outer):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, summary: torch.Tensor, last_latent: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return summary + self.outer((self.inner(last_latent) + action).relu())


class LSTMCell(nn.Module):
    """Gates are input, forget, output, candidate."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(width)
        self.width = width
        self.input_weight = nn.Parameter(torch.empty(inputs, 4, width).uniform_(-bound, bound))
        self.hidden_weight = nn.Parameter(torch.empty(width, 4, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(4, width))

    def forward(self, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        gates = x @ self.input_weight.flatten(1) + hidden @ self.hidden_weight.flatten(1) + self.bias.flatten()
        admit, keep, show, candidate = gates.chunk(4, dim=-1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell
