"""Add a term of your own to the loss. It is logged as train/extra_loss."""

import torch

from lzero_ext import EfficientZeroAgent
from lzero_ext.model import Unroll


def smoothness(unroll: Unroll) -> torch.Tensor:
    """Prefer dynamics that move the latent by little."""
    moves = unroll.latents[1:] - unroll.latents[:-1]  # [K, B, width]
    return 0.1 * (moves.square().mean(-1) * unroll.batch.consistency_mask).mean()


agent = EfficientZeroAgent("CartPole-v1", extra_loss=smoothness)
agent.train(step=2_000)
print(f"Score: {agent.best.batch_evaluate().eval_value:.0f}")
