"""Add DI-engine middleware to the training pipeline: one that draws a curve, and one that stops the run."""

from lzero_ext import EfficientZeroAgent
from lzero_ext.engine.context import TrainingContext


def log_cart_position(ctx: TrainingContext) -> None:
    """Scalars in `info_for_logging` go to TensorBoard."""
    if ctx.transitions is not None and ctx.env_step % 100 == 0:
        ctx.info_for_logging["cart/distance"] = abs(ctx.transitions.observation[:, 0]).mean()


class StopWhenSteady:
    """Ends the run once several evaluations in a row have reached a score."""

    def __init__(self, score: float, times: int) -> None:
        self.score, self.times, self.streak = score, times, 0

    def __call__(self, ctx: TrainingContext) -> None:
        if ctx.evaluation is not None:
            self.streak = self.streak + 1 if ctx.evaluation.eval_value >= self.score else 0
            ctx.stop = self.streak >= self.times


agent = EfficientZeroAgent("CartPole-v0", exp_name="runs/middleware")
agent.use(log_cart_position, after="collect")
agent.use(StopWhenSteady(score=195, times=2), after="evaluate")
result = agent.train(step=20_000)
print("Stopped at step:", result.train_steps)
