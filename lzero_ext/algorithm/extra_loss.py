"""A user's own term of the loss."""

from collections.abc import Callable

from torch import Tensor, nn

from lzero_ext.algorithm.loss import Term
from lzero_ext.errors import ConfigError
from lzero_ext.fast.tracing import in_torch
from lzero_ext.model.own_network import WithQHeads
from lzero_ext.model.unroll import Targets, Unroll

ExtraLoss = Callable[[Unroll], Tensor]


def check_extra_loss(function: ExtraLoss | None, model: nn.Module) -> ExtraLoss | None:
    own = set(function.parameters()) - set(model.parameters()) if isinstance(function, nn.Module) else set()
    if any(weight.requires_grad for weight in own):
        raise ConfigError(
            "extra_loss has parameters of its own, which would be neither trained nor saved. Make those layers "
            "attributes of the model that you pass as model=, and call them from the function."
        )
    return function


def extra_term(function: ExtraLoss) -> Term:
    """It is not compiled, but called at every update, so it may use any operation and any Python state."""

    def compute(model: nn.Module, unroll: Unroll) -> Tensor:
        if isinstance(model, WithQHeads):
            unroll = unroll._replace(latents=unroll.latents.unflatten(-1, model.latent_shape))
        *outputs, batch, supports = unroll

        def call(*tensors: Tensor) -> Tensor:
            value = function(Unroll._make([*tensors[: len(outputs)], Targets(*tensors[len(outputs) :]), supports]))
            if isinstance(value, int | float) and value == 0:
                return batch.weights.new_zeros(())
            if not isinstance(value, Tensor) or value.numel() != 1:
                found = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
                raise ConfigError(f"extra_loss must return a tensor with one number, such as a mean, not {found}.")
            return value.float().reshape(())

        return in_torch(call, *outputs, *(column for column in batch if column is not None))

    return Term("extra_loss", 1.0, compute)
