"""Ways to run the classic recipe's loss and gradient from its one definition. Needs a C++ compiler for torch.compile.

python benchmarks/mechanisms.py
"""

import os
import tempfile
import time
from collections.abc import Callable
from statistics import median

import torch
from printing import number, table

from lzero_ext.algorithm.loss import loss_terms
from lzero_ext.config.resolve import resolve_settings
from lzero_ext.fast.program import Program
from lzero_ext.model import StateModel
from lzero_ext.model.network import Network
from lzero_ext.model.unroll import Targets, unroll_model

SPACES = {"observation_shape": 4, "action_space_size": 2}
SETTINGS = resolve_settings({"preset": "classic", "policy.model": SPACES}).policy
K, B = SETTINGS.num_unroll_steps, SETTINGS.batch_size
SHAPES = (K, B), (K + 1, B, 2), (K + 1, B), (K + 1, B), (K, B), (B,), (B,), (K, B), (K, B), (K, B, 2)
BATCH = [torch.randn(K + 1, B, 4), torch.randint(2, (K, B)), *map(torch.rand, SHAPES)]


class Total(torch.nn.Module):
    def __init__(self, as_flat_array: bool = False) -> None:
        super().__init__()
        self.model = StateModel(4, 2, SETTINGS.model)
        self.supports = Network(
            self.model if as_flat_array else StateModel(4, 2, SETTINGS.model), SETTINGS, torch.device("cpu")
        ).supports

    def forward(self, *batch: torch.Tensor) -> torch.Tensor:
        unroll = unroll_model(self.model, Targets(*batch), self.supports, SETTINGS.prefix_horizon)
        return torch.stack([term.weight * term.compute(self.model, unroll) for term in loss_terms(SETTINGS)]).sum()


def with_gradients(total: Callable[..., torch.Tensor], module: Total) -> Callable[..., list[torch.Tensor]]:
    return lambda *batch: [*torch.autograd.grad(total(*batch), list(module.parameters()))]


def in_torch(convert: Callable[[Total], Callable[..., torch.Tensor]]) -> Callable[[], object]:
    gradients = with_gradients(convert(module := Total()), module)
    return lambda: gradients(*BATCH)


def as_program() -> Callable[[], object]:
    module = Total(as_flat_array=True)
    program, arrays = Program(with_gradients(module, module), BATCH), [x.numpy() for x in BATCH]
    return lambda: program(*arrays)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    as_program()()  # the interpreter is compiled once for all models
    makers = {
        "Autograd": lambda: in_torch(lambda module: module),
        "TorchScript's trace": lambda: in_torch(lambda module: torch.jit.trace(module, BATCH, check_trace=False)),
        "`torch.compile`": lambda: in_torch(torch.compile),
        "Our trace and interpreter": as_program,
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        runs, first = {}, {}
        for name, make in makers.items():
            first[name] = seconds(lambda name=name, make=make: runs.setdefault(name, make())())
        rounds = [[seconds(run) for run in runs.values()] for _ in range(50)]
    times = map(median, zip(*rounds, strict=True))
    rows = [[name, f"{number(first[name])} s", f"{number(1e3 * t)} ms"] for name, t in zip(runs, times, strict=True)]
    table("The default loss and its gradient", ["", "First call, for each model", "Later calls"], rows)
