import math

import numpy as np
import pytest
import torch
from helpers import needs_cuda, on_each_device, random_network, settings_with

from lzero_ext.fast import rows
from lzero_ext.fast.cuda_graphs import with_usual_rows
from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.jit import kernel
from lzero_ext.fast.ptx import ENTRY, as_ptx
from lzero_ext.fast.rows import DeviceArray, for_each_row, types_of
from lzero_ext.search import LatentWorld, Searcher, on_device

CASES = {
    "defaults": {"q_heads": True, "actions": 19},
    "deep trees with resets": {"num_simulations": 40, "lstm_horizon_len": 2, "actions": 3},
    "continuous": {"q_heads": True, "actions": 3, "model": {"continuous_action_space": True}},
    "factored": {"actions": 7, "model": {"action_counts": [3, 2, 2]}},
}


def searchers(device, **case):
    """With the trees on the device, and with them on the CPU."""
    settings = settings_with(fused_search=False, **case)
    network = random_network(settings, device=device)
    there, here = Searcher(LatentWorld(network), settings.policy), Searcher(LatentWorld(network), settings.policy)
    there.on_device.is_usable = True
    return there, here, network


def roots(searcher, network, count, seed=0):
    rng = np.random.default_rng(seed)
    legal = rng.random((count, network.actions.size)) < (0.7 if len(network.actions.parts) else 1)
    legal[:, network.actions.parts[:-1]] = True
    return rng.normal(size=(count, 3)).astype(np.float32), legal, searcher.draw_noise(rng, count)


@on_each_device
@pytest.mark.parametrize("rule", ["gumbel", "puct"])
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_trees_on_the_cpu(case, rule, device):
    there, here, network = searchers(device, search=rule, **CASES[case])
    for seed in range(5 if device == "cuda" else 1):  # the later ones are replays of a graph
        given = roots(here, network, 9, seed)
        ours, theirs = there.search(*given), here.search(*given)
        assert there.on_device.is_usable
        np.testing.assert_array_equal(ours.visits, theirs.visits)
        for name, found, expected in zip(ours._fields, ours, theirs, strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-3, rtol=1e-3, err_msg=name)
        with torch.no_grad():
            for weight in network.model.parameters():
                weight += 0.02 * torch.randn_like(weight)


@on_each_device
@pytest.mark.parametrize("case", ["deep trees with resets", "continuous"])
def test_a_plan_shows_the_same_line(case, device):
    there, here, network = searchers(device, **CASES[case] | {"num_simulations": 60})
    ours, theirs = (searcher.look_ahead(*roots(here, network, 1)[:2], 1.0) for searcher in (there, here))
    assert len(ours.best_line) > 1
    np.testing.assert_allclose(ours.best_line, theirs.best_line, atol=1e-4)


def test_each_step_translates_for_a_gpu(monkeypatch):
    calls = {}

    def noted(step, count, device, *arguments):
        calls[step] = arguments
        for_each_row(step, count, device, *arguments)

    monkeypatch.setattr(on_device, "for_each_row", noted)
    there, _, network = searchers("cpu")
    there.search(*roots(there, network, 1))
    assert len(calls) == 4
    for step, arguments in calls.items():
        text = as_ptx(step, types_of(arguments))
        assert f".entry {ENTRY}(" in text
        assert ".extern" not in text


@kernel
def _functions(row, x, found):
    y = x[row]
    found[row, 0], found[row, 1], found[row, 2] = math.exp(y), math.tanh(y), math.log1p(math.exp(-abs(y)))
    found[row, 3] = math.log(np.float64(abs(y)) + 0.5)


@kernel
def _sine(row, x):
    x[row] = math.sin(x[row])


@on_each_device
def test_mathematical_functions_agree_with_torchs(device):
    x = torch.cat([torch.linspace(-20, 20, 401), torch.tensor([-1e9, -math.inf, 1e-5])]).to(device)
    found = x.new_zeros(len(x), 4)
    for_each_row(_functions, len(x), x.device, DeviceArray.of(x), DeviceArray.of(found))
    expected = torch.stack([x.exp(), x.tanh(), (-x.abs()).exp().log1p(), (x.abs() + 0.5).log()], 1)
    torch.testing.assert_close(found, expected, rtol=3e-6, atol=1e-6)


def test_a_function_that_a_gpu_lacks_is_named():
    with pytest.raises(NoKernelError, match="sin"):
        as_ptx(_sine, types_of((DeviceArray.of(torch.zeros(1)),)))


@needs_cuda
def test_where_the_driver_refuses_a_kernel_the_trees_stay_on_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(rows, "as_ptx", lambda *_: "not PTX")
    rows._on_gpu.cache_clear()
    there, here, network = searchers("cuda")
    given = roots(here, network, 3)
    assert np.array_equal(there.search(*given).visits, here.search(*given).visits)
    assert "cuModuleLoadData" in caplog.text


def test_few_sizes_of_batch_remain():
    sizes = {count: len(with_usual_rows(torch.arange(count))) for count in range(1, 1025)}
    assert sorted(set(sizes.values())) == [16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
    assert with_usual_rows(torch.arange(14)).tolist() == [*range(14), 13, 13]
