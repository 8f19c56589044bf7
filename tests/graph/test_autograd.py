"""Gradients of the public operators against float64, and training a converted model."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, error, operators_run
from torch import nn
from torch.autograd import forward_ad

import torch_armops as armops

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    ("hardtanh", -0.5, 2): lambda x: F.hardtanh(x, -0.5, 2),
    ("leaky_relu", 0.2): lambda x: F.leaky_relu(x, 0.2),
    ("elu", 0.7): lambda x: F.elu(x, 0.7),
    ("softplus", 2, 3): lambda x: F.softplus(x, 2, 3),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    ("tanh", 1.5, 0.5): lambda x: 1.5 * torch.tanh(0.5 * x),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "abs": torch.abs,
    "square": torch.square,
    ("linear", -2, 3): lambda x: 3 - 2 * x,
}


def assert_gradients(ours, reference, operands, tolerance=1e-5):
    """`operands` holds tensors or their shapes."""
    operands = [(x if isinstance(x, torch.Tensor) else torch.randn(x)).requires_grad_() for x in operands]
    doubles = [x.detach().double().requires_grad_() for x in operands]
    result, expected = ours(*operands), reference(*doubles)
    upstream = torch.randn_like(result)
    gradients = torch.autograd.grad(result, operands, upstream)
    exact_gradients = torch.autograd.grad(expected, doubles, upstream.double())
    for x, gradient, exact in zip(operands, gradients, exact_gradients, strict=True):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        assert error(gradient, exact) <= tolerance


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 7), (7, 3), (3,)],
        [(2, 5, 7), (7, 3), (5, 1)],
        [(2, 1, 5, 7), (4, 7, 3), (4, 1, 3)],
        [(5, 7), (2, 7, 3), ()],
        [(7,), (2, 7, 3), (3,)],
        [(2, 5, 7), (7,), (5,)],
        [(7,), (7,), ()],
    ],
)
def test_gemm(shapes):
    assert_gradients(lambda *x: armops.gemm(*x, alpha=0.5, beta=-2), lambda a, b, c: 0.5 * a @ b - 2 * c, shapes)
    assert_gradients(armops.gemm, torch.matmul, shapes[:2])


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations(activation):
    exact = ACTIVATIONS[activation]
    assert_gradients(
        lambda *x: armops.gemm(*x, activation=activation), lambda a, b, c: exact(a @ b + c), [(9, 7), (7, 8), (8,)]
    )
    assert_gradients(
        lambda *x: armops.conv2d(*x, activation=activation),
        lambda *x: exact(F.conv2d(*x)),
        [(2, 2, 6, 6), (3, 2, 2, 2)],
    )


def test_sqrt():
    operands = [torch.rand(5, 7) + 0.1, torch.rand(7, 3) + 0.1]
    assert_gradients(lambda *x: armops.gemm(*x, activation="sqrt"), lambda a, b: (a @ b).sqrt(), operands)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (1, 1, 2, 2), (0, 3, 2, 1)])
def test_convolutions(batch, padding):
    def reference(*options):
        return lambda x, w, b: F.silu(F.conv2d(F.pad(x, padding), w, b, *options))

    image = (*batch, 4, 9, 8)
    assert_gradients(
        lambda *x: armops.conv2d(*x, (2, 1), padding, (1, 2), 2, activation="silu"),
        reference((2, 1), 0, (1, 2), 2),
        [image, (6, 2, 3, 2), (6,)],
    )
    assert_gradients(
        lambda *x: armops.winograd_conv2d(*x, padding, activation="silu"), reference(), [image, (5, 4, 3, 3), (5,)]
    )
    assert_gradients(
        lambda *x: armops.depthwise_native(*x, 2, padding, activation="silu"),
        reference(2, 0, 1, 4),
        [image, (8, 1, 3, 3), (8,)],
    )


def test_ceil_mode():
    assert_gradients(
        lambda x, w: armops.depthwise_native(x, w, stride=2, ceil_mode=True),
        lambda x, w: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, stride=2, groups=3),
        [(2, 3, 8, 7), (3, 1, 3, 3)],
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_precision(dtype, tolerance):
    assert_gradients(armops.gemm, torch.matmul, [torch.randn(s, dtype=dtype) for s in [(5, 7), (7, 3)]], tolerance)
    operands = [torch.randn(shape, dtype=dtype) for shape in [(1, 3, 6, 6), (4, 3, 3, 3), (4,)]]
    assert_gradients(armops.conv2d, F.conv2d, operands, tolerance)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("shapes", [[(4, 5), (5, 3), (3,)], [(1, 2, 5, 5), (3, 2, 3, 3), (3,)]])
def test_one_operand_wants_a_gradient(shapes, index):
    ours, stock = (armops.gemm, lambda a, b, c: a @ b + c) if len(shapes[0]) == 2 else (armops.conv2d, F.conv2d)
    fixed = [torch.randn(shape) for shape in shapes]

    def varying(function):
        return lambda x: function(*[x if i == index else other.to(x.dtype) for i, other in enumerate(fixed)])

    assert_gradients(varying(ours), varying(stock), [shapes[index]])


def test_second_derivatives():
    def penalty(function):
        return lambda x, w: torch.autograd.grad(function(x, w).square().sum(), x, create_graph=True)[0]

    ours, stock = lambda x, w: armops.conv2d(x, w, activation="silu"), lambda x, w: F.silu(F.conv2d(x, w))
    assert_gradients(penalty(ours), penalty(stock), [(1, 2, 5, 5), (3, 2, 3, 3)])


def test_forward_mode_is_never_silently_wrong():
    stock, x, tangent = nn.Linear(4, 3), torch.randn(2, 4), torch.randn(2, 4)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        with pytest.raises(NotImplementedError, match="forward-mode"):
            armops.gemm(dual, stock.weight.t())
        result = forward_ad.unpack_dual(armops.convert(copy.deepcopy(stock))(dual)).tangent
    assert error(result, tangent @ stock.weight.t()) <= 1e-5


@pytest.mark.parametrize(
    "make_optimizer",
    [lambda p: torch.optim.SGD(p, 0.05, momentum=0.9), lambda p: torch.optim.AdamW(p, 1e-3, eps=1e-4, fused=True)],
    ids=["sgd", "fused adamw"],
)
def test_fine_tuning_gives_the_stock_losses(make_optimizer):
    stock, x, labels = Classifier(), torch.randn(8, 3, 16, 16), torch.randint(10, (8,))
    ours = armops.convert(copy.deepcopy(stock))

    def losses(model):
        optimizer = make_optimizer(model.parameters())
        for _ in range(6):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model.train()(x), labels)).backward()
            optimizer.step()
            with torch.no_grad():  # Validation runs on prepared weights, which each step makes stale.
                validation = F.cross_entropy(model.eval()(x), labels)
            yield from (loss.item(), validation.item())

    expected = list(losses(stock))
    assert expected[-2] < expected[0]
    assert list(losses(ours)) == pytest.approx(expected, rel=1e-4)
    assert "arm::conv2d" in operators_run(torch.enable_grad()(ours), x)
