"""Fuzzes each lowering rule against torch, forward and backward: a call is compiled right, or else refused."""

import functools
import inspect
import math
import random

import pytest
import torch
from torch.nn import functional as fn

from lzero_ext.fast.graph import NoKernelError
from lzero_ext.fast.lowering import RULES
from lzero_ext.fast.program import Program

EXTREMES = [math.inf, math.nan, 3e38, 1e20, 1e8, 100, 88.5, 50, 20, 1, 0.5, 0.0, 1e-4, 1e-10, 1e-30, 1e-40]
SCALARS = [0, 1, 2, -3, True, 0.5, -0.0, 2.7, 1e-40, 1e30, 2**24 + 1, math.inf, -math.inf, math.nan]
TYPES = [torch.float32, torch.float32, torch.int64, torch.bool, torch.float64, torch.float16, torch.int32]
SHAPES = [(), (1,), (5,), (37,), (3, 1), (4, 16), (2, 19), (2, 3, 5), (2, 1, 3, 2), (0, 3)]


class Draws(random.Random):
    """A case draws its arguments from this. The first trial of each gets the plainest ones."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_plain = seed == 0

    def one_of(self, *options):
        return options[0] if self.is_plain or self.random() < 0.2 else self.choice(options)

    def scalar(self):
        return self.one_of(0.7, *SCALARS)

    def operand(self, tensor):
        return self.one_of(tensor, self.scalar())

    def dtype(self):
        return {"dtype": self.one_of(None, *TYPES)}

    def axis(self, x):
        return self.one_of(-1, *range(x.dim()))

    def axes(self, x):
        return self.one_of([-1], [], self.sample(range(x.dim()), self.randint(0, x.dim())))

    def flag(self):
        return self.one_of(False, True)

    def tensors(self, count):
        """Of shapes that broadcast, and of any layout."""
        shape, is_extreme = self.one_of((4, 16), *SHAPES), self.flag()
        shapes = [shape, *(self.one_of(shape, shape, shape[1:], (*shape[:-1], 1)) for _ in range(count - 1))]
        types = self.one_of([torch.float32], [torch.float32], [torch.float32], TYPES[2:3], TYPES[3:4], TYPES[:4])
        return [self._tensor(each, self.choice(types), is_extreme) for each in shapes]

    def _tensor(self, shape, dtype, is_extreme):
        def number():
            if dtype != torch.float32:
                return self.randint(0, 1) if dtype == torch.bool else self.randint(-9, 9) * self.choice([1, 1001])
            return (
                self.choice(EXTREMES) * self.choice([1, -1]) if is_extreme and self.random() < 0.3 else self.gauss(0, 3)
            )

        x = torch.tensor([number() for _ in range(math.prod(shape))], dtype=dtype).view(shape)
        return x if x.dim() < 2 else self.one_of(x, x.mT.contiguous().mT)

    def view(self, x):
        """With the same shape, and other strides."""
        if not x.dim() or not x.numel():
            return x
        return self.one_of(x, x, x[..., :1].expand_as(x), torch.stack([x, x], -1)[..., 1])


def unary(name):
    return lambda r, x: getattr(x.clone(), name + "_")() if r.flag() else getattr(x, name)()


def binary(name, **options):
    def case(r, x, y):
        chosen = {key: r.choice(values) for key, values in options.items() if r.flag()}
        return getattr(x.clone(), name + "_" * r.flag())(r.operand(y), **chosen)

    return case


def filled(function, *value):
    return lambda r, x: function(x, *(r.scalar() for _ in value), **r.dtype())


def matrix(x):
    return x.reshape(len(x), -1)


def indices(x, count):
    return torch.where(x > 0, 0, count - 1) + (x > 1) * (count > 2)


def within(limit, x):
    return torch.where(x.abs() < limit, x, 1) if x.is_floating_point() else x


def to_normalise(r, x):
    """Its squares must fit in float32. Of equal numbers, a norm would only magnify the rounding of their mean."""
    ramp = torch.arange(x.numel(), dtype=torch.float32).view(x.shape) / 3
    return within(1e18, x) + (ramp * (1 + r.shake * torch.randn(x.shape).double()) if r.shake else ramp)


def embedding(r, x, table):
    options = r.one_of({}, {}, {"padding_idx": 0}, {"scale_grad_by_freq": True}, {"max_norm": 1.0})
    # A lookup is a product with one-hots, so a table has to be finite. The check of a program sees one that is not.
    table = within(math.inf, table)
    return fn.embedding(indices(x, len(table)), matrix(table), **options)


def convolution(r, x, weight):
    images = x.reshape(1, 2, -1, r.one_of(4, 1, 2))
    weight = within(math.inf, weight)  # torch would multiply it by the padding
    filters = weight.reshape(-1)[:8].reshape(r.one_of((1, 2, 2, 2), (2, 2, 2, 1), (4, 2, 1, 1), (2, 1, 2, 2)))
    options = {
        "stride": r.one_of(1, 2, (1, 2)),
        "padding": r.one_of(0, 1, (1, 0), "valid"),
        "dilation": r.one_of(1, 1, 2),
    }
    bias = r.one_of(None, weight.reshape(-1)[: len(filters)])
    return fn.conv2d(images, filters, bias, groups=2 // filters.shape[1], **options)


def layer_norm(r, x, gain, bias):
    shape = x.shape[r.one_of(-1, -2) :]
    gain, bias = (r.one_of(each.expand_as(x).reshape(-1, *shape)[0], None) for each in (gain, bias))
    return fn.layer_norm(to_normalise(r, x), shape, gain, bias, r.one_of(1e-5, 0.1))


def batch_norm(r, x, gain, bias):
    # Torch's own gradient is wrong for a gain that is not contiguous.
    gain, bias = (r.one_of(each.reshape(-1)[: x.shape[1]].contiguous(), None) for each in (gain, bias))
    running = r.one_of([None] * 2, [None] * 2, [torch.zeros(x.shape[1]), torch.ones(x.shape[1])])
    return fn.batch_norm(
        to_normalise(r, x), *running, gain, bias, running[0] is None or r.flag(), eps=r.one_of(1e-5, 0.1)
    )


def scaling(r):
    return r.one_of({}, {}, {"alpha": 2}, {"beta": 0})


# By the rules that each must reach.
EXACT = {
    **{name: unary(name) for name in ("sign", "neg", "reciprocal", "sqrt", "rsqrt", "exp", "log")},
    "abs sgn": unary("abs"),
    "zero": lambda r, x: x.clone().zero_(),
    **{f"{name} {name}_backward": unary(name) for name in ("sigmoid", "tanh")},
    **{name: binary(name) for name in ("mul", "lt", "le", "gt", "ge", "eq", "ne", "clamp_min", "clamp_max")},
    **{f"{name}_like": filled(getattr(torch, f"{name}_like")) for name in ("zeros", "ones")},
    **{name: filled(lambda x, name=name, **o: getattr(torch, name)(x.shape, **o)) for name in ("zeros", "ones")},
    **{name: filled(lambda x, name=name, **o: getattr(x, name)(3, **o)) for name in ("new_zeros", "new_ones")},
    "full_like": filled(torch.full_like, "value"),
    "full": filled(lambda x, value, **o: torch.full(x.shape, value, **o), "value"),
    "new_full": filled(lambda x, value, **o: x.new_full((2, 3), value, **o), "value"),
    "scalar_tensor": filled(lambda x, value, **o: torch.scalar_tensor(value, **o), "value"),
    "empty": lambda r, x: torch.empty(x.shape, **r.dtype()).copy_(x),
    "empty_like": lambda r, x: torch.empty_like(x, **r.dtype()).copy_(x),
    "new_empty": lambda r, x: x.new_empty(x.shape, **r.dtype()).copy_(x),
    "fill": lambda r, x, y: x.clone().fill_(r.one_of(r.scalar(), y.reshape(-1)[0])),
    "copy": lambda r, x, y: x.clone().copy_(y, non_blocking=r.flag()),
    "clone": lambda r, x: x.clone(memory_format=r.one_of(torch.preserve_format, torch.contiguous_format)),
    "_to_copy": lambda r, x: x.to(r.one_of(*TYPES), copy=True, non_blocking=r.flag()),
    "arange": lambda r, x: torch.arange(*r.one_of([5], [2.5], [2, 7], [9, 0, -2], [0]), **r.dtype()),
    "div": binary("div", rounding_mode=[None, "floor", "trunc"]),
    "pow": lambda r, x, y: x ** r.one_of(2, 0, 1, 3, -1, 0.5, -0.5, -2, True, y) if r.one_of(1, 1, 1, 0) else 2**x,
    "maximum": lambda r, x, y: x.maximum(y),
    "minimum": lambda r, x, y: x.minimum(y),
    "clamp": lambda r, x, y, z: x.clamp(*r.one_of((-1, 2), (y, z), (None, y), (r.scalar(), r.scalar()), (r.scalar(),))),
    "where": lambda r, x, y, z: torch.where(x > 0, r.operand(y), r.operand(z)),
    "masked_fill": lambda r, x, y: x.masked_fill(y > 0, r.one_of(r.scalar(), y.reshape(-1)[0])),
    "logical_and": lambda r, x, y: torch.logical_and(r.one_of(x > 0, x), r.one_of(y > 0, y)),
    "relu threshold_backward": unary("relu"),
    "silu silu_backward": lambda r, x: fn.silu(x.clone(), inplace=r.flag()),
    "softplus softplus_backward": lambda r, x: fn.softplus(x, *r.one_of((), (), (2,), (1, 3))),
    "cat": lambda r, x, y: torch.cat([x, y, *r.one_of([], [x[:0]], [torch.zeros(0)])], r.axis(x)),
    "stack": lambda r, x, y: torch.stack([x, y], r.one_of(0, -1, 1)),
    "select_backward": lambda r, x: x.select(r.axis(x), r.one_of(0, -1)),
    "slice_backward": lambda r, x: x[..., r.one_of(1, 0, -2) : r.one_of(None, 3, -1, 99) : r.one_of(1, 2)],
    "amax": lambda r, x: x.amax(r.axes(x), r.flag()),
    "amin": lambda r, x: x.amin(r.axes(x), r.flag()),
}
# In these, terms may cancel.
ROUNDED = {
    **{name: binary(name, alpha=[2, -0.5, 0]) for name in ("add", "sub")},
    "rsub": lambda r, x, y: torch.rsub(x, r.operand(y), alpha=r.one_of(1, 2, -0.5)),
    "lerp": lambda r, x, y, z: x.lerp(y, r.operand(z)),
    "gelu gelu_backward": lambda r, x: fn.gelu(x, approximate=r.one_of("none", "tanh")),
    "sum": lambda r, x: x.sum(*r.one_of((), (r.axes(x), r.flag())), **r.dtype()),
    "mean": lambda r, x: x.mean(*r.one_of((), (r.axes(x), r.flag())), **r.dtype()),
    "_softmax _softmax_backward_data": lambda r, x: x.softmax(r.axis(x), **r.dtype()),
    "_log_softmax _log_softmax_backward_data": lambda r, x: x.log_softmax(r.axis(x), **r.dtype()),
    "mm": lambda r, x, y: matrix(x) @ matrix(y).t(),
    "bmm": lambda r, x, y: torch.bmm(x.reshape(len(x), 1, -1).mT, y.reshape(len(y), 1, -1)),
    "addmm": lambda r, x, y, z: torch.addmm(z.reshape(-1)[: len(y)], matrix(x), matrix(y).t(), **scaling(r)),
    "baddbmm": lambda r, x, y, z: torch.baddbmm(z.reshape(-1)[:1], x[None], y[None].mT, **scaling(r)),
    "embedding embedding_dense_backward": embedding,
    "convolution convolution_backward": convolution,
    "native_layer_norm native_layer_norm_backward": layer_norm,
    "native_batch_norm native_batch_norm_backward": batch_norm,
}
NOISE = {
    "randn": lambda r, x: torch.randn(x.shape, generator=r.one_of(None, None, torch.Generator()), **r.dtype()),
    "randn_like": lambda r, x: torch.randn_like(x, **r.dtype()),
}
CASES = EXACT | ROUNDED | NOISE


def both_ways(case, seed, *inputs, shake=None):
    r, inputs = Draws(seed), [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    r.shake = shake  # for the numbers that a case adds to its inputs
    y = case(r, *map(r.view, inputs))
    if not y.requires_grad:
        return [y]
    slopes = (torch.arange(y.numel(), dtype=y.dtype).view(y.shape) + 1) / y.numel()
    gradients = torch.autograd.grad(y, [x for x in inputs if x.requires_grad], slopes, allow_unused=True)
    return [y, *(x for x in gradients if x is not None)]


def in_torch(function, inputs, shake=None):
    """With `shake`, in float64 and on inputs that are off by as much."""
    torch.manual_seed(0)
    if shake is not None:
        inputs = [x * (1 + shake * torch.randn(x.shape).double()) if x.is_floating_point() else x for x in inputs]
    return [x.detach().double() for x in function(*inputs, shake=shake)]


def is_near(ours, theirs, allowance):
    return torch.isclose(ours, theirs, 2e-5, 3e-45, equal_nan=True) | ((ours - theirs).abs() <= allowance)


def assert_agreement(name, function, inputs, found):
    expected = in_torch(function, inputs)
    assert [x.shape for x in found] == [x.shape for x in expected]
    try:  # where float32 overflows on the way or cancels, torch's is not the only right answer
        exact = in_torch(function, [x.double() if x.dim() == 0 and x.is_floating_point() else x for x in inputs], 0)
        shaken = [in_torch(function, inputs, shake) for shake in (2e-5, -2e-5) if name in ROUNDED]
    except RuntimeError:  # the case mixes in a float32 of its own
        exact, shaken = expected, []
    for i, (ours, theirs, precise) in enumerate(zip(found, expected, exact, strict=True)):
        allowance = sum((each[i] - precise).abs().nan_to_num(0, 0) for each in shaken) + 1e-5 * (i > 0)
        allowance += (theirs - precise).abs().nan_to_num(0, 0) * (name in ROUNDED)  # as near as torch gets
        if "norm" in name:  # where torch overflows, it says nothing of how far the largest terms can cancel in float32
            allowance += ~theirs.isfinite() * 2**-23 * precise.abs().nan_to_num(0, 0).max()
        allowance += 2e-6 * (name in ROUNDED and "softmax" not in name)
        agrees = is_near(ours, theirs, allowance) | is_near(ours, precise.float().double(), allowance)
        agrees |= ~ours.isfinite() & ~theirs.isfinite() & (name in ROUNDED)  # inf − inf depends on the order
        assert agrees.all(), f"result {i}: {ours[~agrees]} for {theirs[~agrees]}, or {precise[~agrees]} in float64"


def fuzz(name, seeds, monkeypatch):
    """Returns the rules of the programs that were compiled."""
    case, called, reached = CASES[name], set(), set()
    for key, rule in RULES.items():
        monkeypatch.setitem(RULES, key, lambda *a, key=key, rule=rule, **o: (called.add(key), rule(*a, **o)))
    for seed in seeds:
        function = functools.partial(both_ways, case, seed)
        inputs = Draws(seed and f"inputs {seed} {name}").tensors(len(inspect.signature(case).parameters) - 1)
        try:
            in_torch(function, inputs)
        except (RuntimeError, TypeError, IndexError, ValueError, OverflowError, AssertionError):
            continue  # torch itself refuses
        called.clear()
        try:
            program = Program(function, [torch.ones_like(x) for x in inputs])
        except NoKernelError:
            continue
        reached |= called
        torch.manual_seed(0)
        found = [torch.tensor(x).double() for x in program(*(x.numpy() for x in inputs))]
        try:
            assert_agreement(name, function, inputs, found)
        except AssertionError as error:
            raise AssertionError(f"With seed {seed}, {error}") from None
    return reached


def test_every_rule_has_a_case():
    assert {rule for name in CASES for rule in name.split()} == set(RULES)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_agrees_with_torch_or_refuses(name, monkeypatch):
    assert set(name.split()) <= fuzz(name, range(12), monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_rule_agrees_with_torch_in_many_trials(name, monkeypatch):
    assert set(name.split()) <= fuzz(name, range(20, 200), monkeypatch)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fn.softplus(x - 20).log(),
        lambda x: (x * 20).sigmoid().log(),
        lambda x: (x * 20).softmax(0).log(),
        lambda x: (x + 1e7).log_softmax(0),
        lambda x: torch.empty(3).copy_(x, non_blocking=True),
        lambda x: ((x > 0).sum() + (x > 1).sum()).clamp(min=1),
    ],
)
def test_tails_and_counts_are_compiled_and_right(function):
    x = torch.tensor([-1.5, 2.5, 0.5])
    (found,) = Program(lambda x: [function(x)], [x.clone()])(x.numpy())
    assert found == pytest.approx(function(x).numpy(), rel=1e-5, abs=1e-6)


def swallows(x):
    try:
        return x if x.sum() > 0 else -x
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sum(dtype=torch.int64), "a sum of torch.float32 in torch.int64"),
        (lambda x: (x > 0) + (x > 1), "add to make torch.bool"),
        (lambda x: x.view(torch.int32).float(), "views a tensor as torch.int32"),
        (lambda x: torch.sum(x, 0, out=torch.empty(())), "sum with out="),
        (swallows, "reads a tensor in Python"),
    ],
)
def test_what_no_rule_covers_is_refused(function, reason):
    with pytest.raises(NoKernelError, match=reason):
        Program(lambda x: [function(x)], [torch.zeros(3)])
