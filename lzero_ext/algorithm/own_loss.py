"""A user's own term of the loss, and own targets. Both run in torch at every update, and may use any operation."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from lzero_ext.algorithm.loss import Term
from lzero_ext.errors import ConfigError
from lzero_ext.fast.tracing import in_torch
from lzero_ext.model.own_network import WithQHeads
from lzero_ext.model.unroll import Targets, Unroll
from lzero_ext.replay.records import Batch

ExtraLoss = Callable[[Unroll], Tensor]
OwnTargets = Callable[[Batch, Tensor, Targets], Mapping[str, Tensor]]  # from the steps, their values and our targets

_REPLACEABLE = "first_q", "values", "prefixes", "policies"


def check_extra_loss(function: ExtraLoss | None, model: nn.Module) -> ExtraLoss | None:
    own = set(function.parameters()) - set(model.parameters()) if isinstance(function, nn.Module) else set()
    if any(weight.requires_grad for weight in own):
        raise ConfigError(
            "extra_loss has parameters of its own, which would be neither trained nor saved. Make those layers "
            "attributes of the model that you pass as model=, and call them from the function."
        )
    return function


def extra_term(function: ExtraLoss) -> Term:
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


def with_own_targets(function: OwnTargets, batch: Batch, values: Tensor, targets: Targets, has_q: bool) -> Targets:
    """`values` [L + 1, B] are those that a return would bootstrap from."""
    shapes = {name: getattr(targets, name).shape for name in _REPLACEABLE}
    sizes = [shape.numel() for shape in shapes.values()]

    def call(values: Tensor, *tensors: Tensor) -> Tensor:
        ours = Targets(*tensors[len(batch) :])
        own = function(Batch._make(tensors[: len(batch)]), values, ours)
        if not isinstance(own, Mapping) or not own.keys() <= shapes.keys():
            found = str(list(own)) if isinstance(own, Mapping) else type(own).__name__
            raise ConfigError(f"targets must return a dict with any of {', '.join(shapes)}, not {found}.")
        if own.keys() == {"first_q"} and not has_q:
            raise ConfigError("targets gave only first_q, but this model has no Q heads. Give values too.")
        for name, tensor in own.items():
            if not isinstance(tensor, Tensor) or tensor.shape != shapes[name]:
                found = f"one of shape {tuple(tensor.shape)}" if isinstance(tensor, Tensor) else type(tensor).__name__
                raise ConfigError(f"targets must give {name} as a tensor of shape {tuple(shapes[name])}, not {found}.")
        return torch.cat([own.get(name, getattr(ours, name)).float().flatten() for name in shapes])

    columns = (column for column in targets if column is not None)
    parts = in_torch(call, values, *batch, *columns, shape=(sum(sizes),)).split(sizes)
    return targets._replace(**{name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)})
