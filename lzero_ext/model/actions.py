"""The kinds of action, as the model, the search and the buffer see them.

A listed action is a number. A sampled one is a vector of F numbers. A mask has one entry for each of the `size` listed
actions, or for each of the F numbers. The policy head has P outputs, and a policy target has P numbers too: for sampled
actions, the statistics of the search's candidates that Σ π′ᵢ log p(aᵢ) depends on. All zeros means no target.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lzero_ext.config.settings import ModelSettings
from lzero_ext.fast.jit import kernel_inline

MEAN_LIMIT, LEAST_STD = 5.0, 0.1  # EfficientZero V2's (arXiv 2403.00564)
SAMPLE_LIMIT = 3.0  # before tanh. Further out, actions no longer differ, and the policy would drift without end
LEAST_VARIANCE = 1e-8  # tells a target from none
_BARRED = 1e4  # in logits
_LEAST_WIDTH = 0.3  # continuous actions this far apart, of a range of 2, count as one standard deviation apart at most


class Listed:
    """One of `size` actions. The policy is a softmax."""

    vector_size = 0  # F

    def __init__(self, size: int) -> None:
        self.size = self.policy_size = size
        self.parts = np.array([0, size])  # where each softmax starts and ends among the policy's outputs

    @property
    def first_amount(self) -> int:
        """Where the choices end, in a sampled action and among the policy's outputs."""
        return int(self.parts[-1])

    @property
    def amount_count(self) -> int:
        return self.size - self.first_amount

    def embedding(self, width: int) -> nn.Module:
        table = nn.Embedding(self.size, width)
        nn.init.normal_(table.weight, std=0.5)
        return table

    def blank(self, *shape: int) -> torch.Tensor:
        """Zeros, in the type and shape in which the model takes actions."""
        if self.vector_size:
            return torch.zeros(*shape, self.size, dtype=torch.float32)
        return torch.zeros(shape, dtype=torch.int64)

    def as_vector(self, actions: torch.Tensor) -> torch.Tensor:
        """[..., F]: a listed action's one-hot, or a sampled one as it is."""
        if self.vector_size:
            return actions
        return (actions.unsqueeze(-1) == torch.arange(self.size, device=actions.device)).float()

    def random(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.best(rng.random(legal.shape), legal)

    def best(self, scores: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[B, size] each: the legal choices with the highest scores."""
        return np.where(legal, scores, -np.inf).argmax(1)

    def likeliest(self, outputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """The mode of the policy with these outputs [B, P]."""
        return self.best(outputs, legal)

    def bold(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Random ones that get far when they are held."""
        return self.random(legal, rng)

    def allowed(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[B] whether each action is well formed and legal."""
        return (actions >= 0) & (actions < self.size) & legal[np.arange(len(legal)), actions % self.size]

    def agreement(self, policies: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """[..., P] targets to [...] π′(action) / max π′, as a mean over the parts. 1 where there is no target."""
        sizes, ratios = np.diff(self.parts).tolist(), []
        for policy, taken in zip(policies.split(sizes, -1), self.as_vector(actions).split(sizes, -1), strict=True):
            peak = policy.amax(-1)
            ratios.append(torch.where(peak > 0, (policy * taken).sum(-1) / peak, 1))
        return torch.stack(ratios).mean(0)

    def policy_loss(self, outputs: torch.Tensor, targets: torch.Tensor, entropy_weight: float) -> torch.Tensor:
        """[..., P] to [...]: cross-entropy, less the entropy bonus."""
        sizes = np.diff(self.parts).tolist()
        log_p = torch.cat([part.log_softmax(-1) for part in outputs.float().split(sizes, -1)], -1)
        if entropy_weight:
            targets = targets - entropy_weight * (targets.sum(-1, keepdim=True) > 0) * log_p.exp()
        return -(targets * log_p).sum(-1)


class Sampled(Listed):
    """What the kinds share that are too many to list."""

    def embedding(self, width: int) -> nn.Module:
        return nn.Sequential(nn.Linear(self.size, width), nn.LayerNorm(width))

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """[*shape, F] noise that `sample_action` turns into the policy's samples. Zeros give its mode."""
        raise NotImplementedError

    def target(self, candidates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Candidates [B, A, F] and their weights [B, A] to [B, P]."""
        raise NotImplementedError


class Factored(Sampled):
    """Several discrete choices at once, as their one-hots in a row. The policy is a softmax for each."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.size = self.policy_size = self.vector_size = sum(counts)
        self.parts = np.cumsum([0, *counts])

    def best(self, scores: np.ndarray, legal: np.ndarray) -> np.ndarray:
        scores, actions = np.where(legal, scores, -np.inf), np.zeros(legal.shape, np.float32)
        for start, stop in itertools.pairwise(self.parts):
            actions[np.arange(len(legal)), start + scores[:, start:stop].argmax(1)] = 1
        return actions

    def allowed(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        one_each = (np.add.reduceat(actions, self.parts[:-1], axis=1) == 1).all(1)
        return one_each & ((actions == 0) | ((actions == 1) & legal)).all(1)

    def highest(self, scores: torch.Tensor) -> torch.Tensor:
        """[..., F]: one-hot in each part. Of equal scores, the first counts."""
        found = []
        for part in scores.float().split(np.diff(self.parts).tolist(), -1):
            earliness = part.shape[-1] - torch.arange(part.shape[-1], device=part.device).float()
            marks = (part == part.amax(-1, keepdim=True)).float() * earliness
            found.append((marks == marks.amax(-1, keepdim=True)).float())
        return torch.cat(found, -1)

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return rng.gumbel(size=(*shape, self.size)).astype(np.float32)

    def target(self, candidates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (weights[:, None] @ candidates)[:, 0]


class Continuous(Sampled):
    """F numbers between −1 and 1. The policy is tanh of a Gaussian; a target is a mean and a variance before tanh."""

    def __init__(self, size: int) -> None:
        self.size = self.vector_size = size
        self.policy_size, self.parts = 2 * size, np.zeros(1, np.int64)

    def random(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (rng.uniform(-1, 1, legal.shape) * math.tanh(SAMPLE_LIMIT)).astype(np.float32)

    def bold(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (np.cbrt(rng.uniform(-1, 1, legal.shape)) * math.tanh(SAMPLE_LIMIT)).astype(np.float32)

    def allowed(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return (np.abs(actions) <= 1).all(1)

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, self.size), np.float32)

    def target(self, candidates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        unsquashed = np.arctanh(candidates)
        mean = weights[:, None] @ unsquashed
        return np.concatenate([mean, weights[:, None] @ (unsquashed - mean) ** 2 + LEAST_VARIANCE], 2)[:, 0]

    @staticmethod
    def gaussian(outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the standard deviation before tanh."""
        raw_mean, raw_std = outputs.float().chunk(2, -1)
        return MEAN_LIMIT * (raw_mean / MEAN_LIMIT).tanh(), functional.softplus(raw_std + 1) + LEAST_STD

    def likeliest(self, outputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return self.mode(torch.from_numpy(outputs)).numpy()

    def mode(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.gaussian(outputs)[0].tanh()

    def sample(self, outputs: torch.Tensor, legal: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """[..., P] to actions [..., F] that a gradient passes through, and their entropy per dimension [...]."""
        mean, std = self.gaussian(outputs)
        unsquashed = mean + std * torch.randn(mean.shape, dtype=torch.float32, device=mean.device)
        log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))  # of tanh
        return unsquashed.tanh(), (std.log() + log_slope).mean(-1) + math.log(2 * math.pi * math.e) / 2

    def agreement(self, policies: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """After tanh, since actions that differ only far out before it are the same to the environment."""
        mean, variance = policies.chunk(2, -1)
        width = ((mean + variance.sqrt()).tanh() - (mean - variance.sqrt()).tanh()) / 2
        ratios = ((actions - mean.tanh()) ** 2 / (-2 * (width**2 + _LEAST_WIDTH**2))).exp()
        return torch.where(variance > 0, ratios, 1).mean(-1)

    def policy_loss(self, outputs: torch.Tensor, targets: torch.Tensor, entropy_weight: float) -> torch.Tensor:
        """−Σ π′ᵢ log p(aᵢ) less the Gaussian's entropy bonus, without constants, as a mean over the dimensions."""
        (mean, std), (target_mean, variance) = self.gaussian(outputs), targets.chunk(2, -1)
        terms = (1 - entropy_weight) * std.log() + ((target_mean - mean) ** 2 + variance) / (2 * std**2)
        return (terms * (variance > 0)).mean(-1)


class Mixed(Continuous):
    """Choices, and then amounts, each as in its own kind. The policy draws them independently."""

    def __init__(self, counts: Sequence[int], size: int) -> None:
        self.choices, self.amounts = Factored(counts), Continuous(size - sum(counts))
        self.size = self.vector_size = size
        self.policy_size, self.parts = self.choices.size + self.amounts.policy_size, self.choices.parts

    def split(self, x: Any) -> tuple[Any, Any]:
        """Of actions, masks, outputs or targets: the choices' share, and the amounts'."""
        return x[..., : self.choices.size], x[..., self.choices.size :]

    def random(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(self._each("random", legal, rng=rng), -1)

    def bold(self, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate(self._each("bold", legal, rng=rng), -1)

    def likeliest(self, outputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return np.concatenate(self._each("likeliest", outputs, legal), -1)

    def allowed(self, actions: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return np.all(self._each("allowed", actions, legal), 0)

    def draw(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return np.concatenate([self.choices.draw(rng, *shape), self.amounts.draw(rng, *shape)], -1)

    def target(self, candidates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.concatenate(self._each("target", candidates, weights=weights), -1)

    def mode(self, outputs: torch.Tensor) -> torch.Tensor:
        logits, rest = self.split(outputs)
        return torch.cat([self.choices.highest(logits), self.amounts.mode(rest)], -1)

    def sample(self, outputs: torch.Tensor, legal: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradient and the entropy are the amounts' alone."""
        (logits, rest), barred = self.split(outputs), 0 if legal is None else (self.split(legal)[0] - 1) * _BARRED
        normals = torch.randn(2, *logits.shape, dtype=torch.float32, device=logits.device)
        gumbel = -((normals * normals).sum(0) + 1e-20).log()  # up to a constant. A program draws only normals
        amounts, entropy = self.amounts.sample(rest)
        return torch.cat([self.choices.highest(logits.detach() + gumbel + barred), amounts], -1), entropy

    def agreement(self, policies: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return torch.stack(self._each("agreement", policies, actions)).mean(0)

    def policy_loss(self, outputs: torch.Tensor, targets: torch.Tensor, entropy_weight: float) -> torch.Tensor:
        choices, amounts = self._each("policy_loss", outputs, targets, entropy_weight=entropy_weight)
        return choices / self.amounts.size + amounts

    def _each(self, method: str, *arrays: Any, **shared: Any) -> list[Any]:
        shares = zip((self.choices, self.amounts), *map(self.split, arrays), strict=True)
        return [getattr(kind, method)(*own, **shared) for kind, *own in shares]


def actions_with(size: int, counts: Sequence[int] | None, has_amounts: bool | None) -> Listed:
    if counts:
        return Mixed(counts, size) if has_amounts else Factored(counts)
    return Continuous(size) if has_amounts else Listed(size)


def actions_of(settings: ModelSettings, size: int | None = None) -> Listed:
    size = size or settings.action_space_size or 0
    return actions_with(size, settings.action_counts, settings.continuous_action_space)


def trends(count: int, most: int) -> np.ndarray:
    """[count, at most `most`] orthogonal polynomials over some choices, from the linear one up, of mean square 1."""
    basis, scales = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, count), min(most, count - 1)))
    return (basis * np.sign(scales.diagonal()))[:, 1:] * count**0.5


@kernel_inline
def gaussian(raw_mean: float, raw_std: float) -> tuple[float, float]:
    """The mean and the standard deviation that two of the policy's outputs stand for."""
    softplus = max(raw_std + 1, 0.0) + math.log1p(math.exp(-abs(raw_std + 1)))
    return MEAN_LIMIT * math.tanh(raw_mean / MEAN_LIMIT), softplus + LEAST_STD
