"""Moves a module's parameters into one flat array, laid out for the kernels.

The parameters become views of that array. Torch and the kernels therefore share one copy of the weights, nothing needs
packing after an update or a `load_state_dict`, and an optimiser's step is one sweep.
"""

import torch
from torch import nn

from lzero_ext.fast.graph import row_stride
from lzero_ext.fast.lanes import LANES, padded


class FlatWeights:
    def __init__(self, module: nn.Module, flat: torch.Tensor, for_products: bool = True) -> None:
        """`flat` is given new memory of the right size.

        `for_products` gives matrices padded rows, and lays a Linear's weight out as [inputs, outputs].
        """
        self.parameters, self.for_products = dict(module.named_parameters()), for_products
        self._shapes = {name: weight.shape for name, weight in self.parameters.items()}
        linear = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Linear)}
        self._strides: dict[str, tuple[int, ...]] = {}
        self.spans: dict[str, tuple[int, int]] = {}  # where each starts and stops
        size = 0
        for name, weight in self.parameters.items():
            strides, extent = torch.empty_like(weight).stride(), padded(weight.numel())
            if weight.dim() in (2, 3):
                strides = torch.empty(weight.shape).stride()
            if for_products and id(weight) in linear:
                strides, extent = (1, row_stride(len(weight))), weight.shape[1] * row_stride(len(weight))
            elif for_products and weight.dim() in (2, 3):
                strides, extent = (row_stride(strides[0]), *strides[1:]), len(weight) * row_stride(strides[0])
            self._strides[name], self.spans[name], size = strides, (size, size + extent), size + extent
        self.flat = flat.set_(torch.zeros(size + LANES, dtype=torch.float32))  # type: ignore[call-overload]
        self.gather()

    def fits(self, module: nn.Module) -> bool:
        """Whether it still has the very parameters that were laid out, in their shapes."""
        now = [(name, id(weight), weight.shape) for name, weight in module.named_parameters()]
        return now == [(name, id(self.parameters[name]), shape) for name, shape in self._shapes.items()]

    def gather(self) -> None:
        """`module.to(...)`, a copy, another agent or `weight.data = ...` may have taken parameters away."""
        views = self.views(self.flat)
        strays = {name: x.detach().clone() for name, x in self.parameters.items() if not x.is_set_to(views[name])}
        for name, values in strays.items():
            self.parameters[name].data = views[name].copy_(values)

    def views(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        """An array that is laid out like the weights (gradients, say), as tensors by name."""
        return {
            name: flat[self.spans[name][0] :].as_strided(shape, self._strides[name])
            for name, shape in self._shapes.items()
        }
