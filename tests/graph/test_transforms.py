"""The public operators and the modules under autocast, vmap and torch.func."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, assert_matches, conv, error, operators_run
from torch import nn

import torch_armops as armops

# Ours, torch's, and the shapes of the three operands.
OPERATORS = {
    "gemm": (armops.gemm, lambda a, b, c: torch.addmm(c, a, b), [(5, 7), (7, 3), (3,)]),
    "conv2d": (armops.conv2d, F.conv2d, [(2, 3, 6, 5), (4, 3, 3, 2), (4,)]),
    "unbatched conv2d": (armops.conv2d, F.conv2d, [(3, 6, 5), (4, 3, 3, 2), (4,)]),
    "winograd_conv2d": (armops.winograd_conv2d, F.conv2d, [(2, 3, 6, 5), (4, 3, 3, 3), (4,)]),
    "depthwise_native": (
        armops.depthwise_native,
        lambda *x: F.conv2d(*x, groups=3),
        [(2, 3, 6, 5), (6, 1, 3, 3), (6,)],
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 8e-3), (torch.float16, 1e-3)])
@pytest.mark.parametrize("name", OPERATORS)
def test_autocast(name, dtype, tolerance):
    ours, stock, shapes = OPERATORS[name]
    operands = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with torch.autocast("cpu", dtype):
        result = ours(*operands)
        assert result.dtype == stock(*operands).dtype == dtype
    assert error(result, stock(*[x.to(dtype).double() for x in operands])) <= tolerance
    assert {gradient.dtype for gradient in torch.autograd.grad(result.sum(), operands)} == {torch.float32}


def test_autocast_leaves_8_bit_calls_alone():
    x, weight = torch.randint(-128, 128, (2, 3, 3, 5, 5), dtype=torch.int8)
    quantization = armops.Quantization(0.1, 0, torch.rand(3) + 0.1, 0, 100.0, 0)
    with torch.autocast("cpu"):
        result = armops.conv2d(x, weight, quantization=quantization)
    assert torch.equal(result, armops.conv2d(x, weight, quantization=quantization))


@pytest.mark.parametrize("grad", [False, True])
def test_stock_layers_feed_ours_under_autocast(grad):
    stock, x = nn.Sequential(conv(), conv(), nn.Linear(6, 3)), torch.randn(2, 4, 6, 6)
    mixed = copy.deepcopy(stock)
    armops.convert(mixed[1:])
    with torch.set_grad_enabled(grad), torch.autocast("cpu"):
        result, expected = mixed(x), stock(x)
    assert result.dtype == expected.dtype == torch.bfloat16
    assert error(result, expected) <= 1.6e-2  # Two layers of 8e-3.
    assert_matches(mixed, stock, x)  # The bfloat16 weights are not used once autocast ends.


@pytest.mark.parametrize("in_dims", [(0, None, None), (1, None, None), (None, 0, None), (None, None, 1), (0, 1, 0)])
@pytest.mark.parametrize("name", OPERATORS)
def test_vmap(name, in_dims):
    ours, stock, shapes = OPERATORS[name]
    pairs = zip(shapes, in_dims, strict=True)
    operands = [torch.randn(shape) if dim is None else torch.randn(3, *shape).movedim(0, dim) for shape, dim in pairs]
    result, expected = torch.vmap(ours, in_dims)(*operands), torch.vmap(stock, in_dims)(*[x.double() for x in operands])
    assert result.shape == expected.shape
    assert error(result, expected) <= 1e-5


@pytest.mark.parametrize("a", [(7,), (5, 7), (2, 5, 7)])
@pytest.mark.parametrize("b", [(7,), (7, 3), (2, 7, 3)])
def test_vmap_keeps_matmul_broadcasting(a, b):
    a, b = torch.randn(4, 2, *a), torch.randn(b)
    result, expected = [torch.vmap(torch.vmap(lambda x, f=f: f(x, b)))(a) for f in (armops.gemm, torch.matmul)]
    assert result.shape == expected.shape
    assert error(result, expected) <= 1e-5


def test_vmap_over_inputs_is_one_call():
    x, weight = torch.randn(5, 2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    counts = [operators_run(torch.vmap(lambda x: armops.conv2d(x, weight)), x[:n]).count("arm::conv2d") for n in (1, 5)]
    assert counts[0] == counts[1] > 0


def test_gradients_through_vmap():
    x, weight = torch.randn(3, 2, 3, 6, 6), torch.randn(3, 4, 3, 3, 3, requires_grad=True)
    results = [torch.vmap(function)(x, weight).square().sum() for function in (armops.conv2d, F.conv2d)]
    assert error(*[torch.autograd.grad(result, weight)[0] for result in results]) <= 1e-5


def test_func_grad_of_an_operator_is_refused():
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.grad(lambda x: armops.gemm(x, x).sum())(torch.randn(3, 3))


def test_converted_ensemble():
    models, x = [armops.convert(Classifier()) for _ in range(3)], torch.randn(2, 3, 8, 8)
    state = torch.func.stack_module_state(models)
    results = torch.vmap(lambda state: torch.func.functional_call(models[0], state, x))(state)
    assert error(results, torch.stack([model(x) for model in models])) <= 2e-5


def test_per_sample_gradients_of_a_converted_model():
    stock, x = Classifier(), torch.randn(3, 1, 3, 8, 8)

    def gradients(model):
        gradient = torch.func.grad(lambda weights, x: torch.func.functional_call(model, weights, x).square().sum())
        return torch.vmap(gradient, (None, 0))(dict(model.named_parameters()), x)

    torch.testing.assert_close(gradients(armops.convert(copy.deepcopy(stock))), gradients(stock))
