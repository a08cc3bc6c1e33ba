import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from lzero_ext.fast import winograd

CHANNELS = st.sampled_from([16, 32, 48, 144])


@given(st.integers(1, 5), CHANNELS, CHANNELS, st.integers(1, 13), st.integers(1, 13), st.booleans(), st.integers(1, 2))
@example(32, 32, 32, 16, 16, True, 1)
def test_it_gives_torchs_results_and_gradients(rows, inputs, outputs, height, width, has_channels_last, step):
    torch.manual_seed(0)
    layout = torch.channels_last if has_channels_last else torch.contiguous_format
    shapes = (rows, inputs, height, width), (outputs, inputs, 3, 3), (rows, outputs, height, width)
    x, weight, gradient = (torch.randn(shape).contiguous(memory_format=layout) for shape in shapes)
    given = [each.requires_grad_() for each in (x, weight, torch.randn(outputs))]
    exact = [each.detach().double().requires_grad_() for each in given]
    ours = winograd.convolve(*given, step)
    theirs = functional.conv2d(exact[0].relu(), *exact[1:], padding=step, dilation=step)
    found = ours, *torch.autograd.grad(ours, given, gradient)
    expected = theirs, *torch.autograd.grad(theirs, exact, gradient.double())
    for one, other in zip(found, expected, strict=True):
        assert (one - other).abs().max() < 5e-5 * other.abs().max()


def test_a_nan_comes_through_so_that_divergence_is_seen():
    x = torch.zeros(2, 16, 4, 4)
    x[1, 3, 2, 2] = torch.nan
    out = winograd.convolve(x, torch.ones(16, 16, 3, 3), torch.zeros(16))
    assert out.isnan().flatten(1).any(1).tolist() == [False, True]


@pytest.mark.parametrize(("inputs", "outputs", "dtype"), [(8, 16, None), (16, 24, None), (16, 16, torch.float64)])
def test_what_the_kernels_cannot_read_does_not_fit(inputs, outputs, dtype):
    assert not winograd.fits(torch.zeros(outputs, inputs, 3, 3, dtype=dtype))
