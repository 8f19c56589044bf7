"""A fold is made only if the layer then computes what the separate steps do, and as fast."""

import math

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, norm, operators_run, summary
from torch import nn

import torch_armops as armops
from torch_armops._rewrite.passes import weight_math

pytestmark = pytest.mark.usefixtures("_no_grad")


@pytest.fixture
def _no_grad():
    with torch.no_grad():
        yield


def assert_each_channel_matches(result, expected, tolerance):
    """Infinities and NaN are in the same places, and no channel hides behind a larger one."""
    for ours, theirs in zip(result.unbind(1), expected.unbind(1), strict=True):
        largest = float(theirs.nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True)


def normalised(weight, variance, gamma, dtype=torch.float32, channels=slice(None)):
    model = nn.Sequential(conv(3, 16, bias=False), nn.BatchNorm2d(16), nn.ReLU()).eval()
    model[0].weight[channels].normal_(0, weight)
    model[1].running_var[channels], model[1].weight[channels] = variance, gamma
    return model.to(dtype)


@pytest.mark.parametrize("size", [1e-18, 1e-19, 1e-20, 1e-22])
def test_dead_channels_become_zeros(size):
    model, x = normalised(size, 1, size, channels=slice(8)), torch.randn(2, 3, 16, 16)
    fast = armops.optimize(model, (x,), algorithm="direct")
    assert_matches(fast, model, x)
    assert summary(fast, x)[0] == "conv2d+batch_norm+relu"
    weights = fast.state_dict()["0_weight"][64:].view(torch.float32)
    assert weights[weights != 0].abs().min() > 1e4 * torch.finfo(torch.float32).tiny


def test_faint_channels_are_kept():
    weight = torch.tensor([[1e-31, 1e-36], [1e-35, 1e-40], [1.0, 1e-36]])
    assert torch.equal(weight_math.without_denormals(weight), weight * torch.tensor([[1, 1], [0, 0], [1, 0]]))


@pytest.mark.parametrize(
    ("weight", "variance", "gamma", "pixel", "dtype", "channels"),
    [
        (0.01, 6e4, 0.01, 3e3, torch.float16, slice(None)),
        (0.01, 6e4, 0.01, 3e3, torch.float16, slice(1)),
        (300, 1e-3, 100, 1e-3, torch.float16, slice(1)),
        (1e-20, 1, 1e-20, 1e20, torch.float32, slice(None)),
        (1e20, 1, 1e20, 1e-20, torch.float32, slice(1)),
        (1e20, 1, 1e20, 1e-20, torch.bfloat16, slice(1)),
        (1, -1, 1, 1, torch.float32, slice(1)),
    ],
)
def test_batch_norm_that_takes_weights_out_of_range(weight, variance, gamma, pixel, dtype, channels):
    model, x = normalised(weight, variance, gamma, dtype, channels), (torch.randn(2, 3, 16, 16) * pixel).to(dtype)
    fast = armops.optimize(model, (x,))
    assert_each_channel_matches(fast(x), model(x), 2e-5 if dtype == torch.float32 else 3 * torch.finfo(dtype).eps)
    assert summary(fast, x)[0] == "conv2d"


ARITHMETIC = {"*": torch.mul, "/": torch.div, "+": torch.add, "-": torch.sub}


def test_odd_constants():
    def function(m, x):
        constants = [*m.constants.unbind(), 0, 0.0, 1e-45, 1e39]
        return [operator(m.linear(x), constant) for operator in ARITHMETIC.values() for constant in constants]

    odd = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-44, 1e38]
    constants = torch.tensor([[1.0, value, -2.0] for value in odd])
    model, x = Net(function, linear=nn.Linear(8, 3), constants=constants), torch.randn(16, 8)
    for result, expected in zip(armops.optimize(model, (x,))(x), model(x), strict=True):
        torch.testing.assert_close(result.isfinite(), expected.isfinite())
        denormal = expected.abs() < torch.finfo(torch.float32).tiny
        assert_each_channel_matches(result.masked_fill(denormal, 0), expected.masked_fill(denormal, 0), 2e-5)


def test_a_zero_gamma_is_still_folded():
    """Residual networks start that way."""
    model, x = normalised(1, 1, 0), torch.randn(2, 3, 6, 6)
    assert summary(armops.optimize(model, (x,)), x)[0] == "conv2d+batch_norm+relu"


def test_float16_bias_is_not_shifted_out_of_range():
    model = Net(lambda m, x: m.linear(x) + m.shift, linear=nn.Linear(1, 1), shift=torch.tensor([4e4])).half()
    model.linear.weight.fill_(1), model.linear.bias.fill_(4e4)
    x = torch.full((2, 1), -4e4).half()
    assert_matches(armops.optimize(model, (x,)), model, x, tolerance=1e-3)


def test_a_refused_pre_activation_leaves_no_layer():
    model, x = nn.Sequential(norm(4), nn.ReLU()).eval(), torch.randn(2, 4, 6, 6)
    model[0].weight[0] = math.inf
    fast = armops.optimize(model, (x,))
    assert_each_channel_matches(fast(x), model(x), 2e-5)
    assert "scale" not in summary(fast, x)


def test_a_refused_fold_is_refused_again_at_another_size():
    model = Net(lambda m, x: m.linear(x[: int(x.shape[0])]) * 2 / m.std, linear=nn.Linear(8, 3), std=torch.arange(3.0))
    fast, x = armops.optimize(model, (torch.randn(4, 8),)), torch.randn(5, 8)
    assert_each_channel_matches(fast(x), model(x), 2e-5)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_backend_follows_values_that_change(dynamic):
    torch._dynamo.reset()
    model, x = Net(lambda m, x: m.norm(m.conv(x)) / m.std, conv=conv(), norm=norm(4)), torch.randn(2, 4, 6, 6)
    model.std = nn.Parameter(torch.ones(4, 1, 1))
    compiled = torch.compile(model, backend="armops", dynamic=dynamic)
    for tensor, value in [(model.std, 2), (model.std, 0), (model.norm.weight, math.inf), (model.norm.weight, 1)]:
        tensor[1] = value
        assert_each_channel_matches(compiled(x), model(x), 2e-5)
        assert not {"arm::_prepare_convolution", "aten::convolution"} & set(operators_run(compiled, x))
    if dynamic:
        assert_each_channel_matches(compiled(x := torch.randn(3, 4, 9, 7)), model(x), 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("freezing", [False, True])
def test_backend_in_float16(freezing):
    torch._dynamo.reset()
    model, x = normalised(0.01, 6e4, 0.01, torch.float16), (torch.randn(2, 3, 16, 16) * 3e3).half()
    compiled = torch.compile(model, backend="armops", options={"freezing": freezing})
    assert_each_channel_matches(compiled(x), model(x), 3e-3)


def test_direct_rules_winograd_out():
    def function(m, x):
        return m.first(x), m.second(x)

    model = Net(function, first=conv(32, 32), second=armops.nn.Conv2d(32, 32, 3, algorithm="winograd"))
    x = torch.randn(1, 32, 48, 48)

    def winograd_layers(module):
        return sum("winograd" in row.algorithm.lower() for row in armops.explain(module, (x,)))

    assert winograd_layers(armops.optimize(model, (x,))) == 2
    fast = armops.optimize(model, (x,), algorithm="direct")
    assert winograd_layers(fast) == 0
    assert_matches(fast, model, x)
    assert winograd_layers(armops.convert(model)) == 2
    assert winograd_layers(armops.convert(model, algorithm="direct")) == 0


def test_direct_keeps_exact_zeros_beside_large_values():
    model = Net(
        lambda m, x: m.conv(x) + armops.conv2d(x, m.conv.weight * x.max(), padding=1), conv=conv(32, 32, bias=False)
    )
    x = F.pad(torch.randn(1, 32, 21, 48), (0, 0, 0, 27))
    torch._dynamo.reset()
    compiled = torch.compile(model, backend="armops", options={"algorithm": "direct"})
    for module in (armops.optimize(model, (x,), algorithm="direct"), compiled):
        assert not module(x)[:, :, 22:].any()


@pytest.mark.parametrize("function", [armops.convert, lambda model, **options: armops.optimize(model, (), **options)])
def test_other_algorithms_are_refused(function):
    model = conv().eval()
    with pytest.raises(ValueError, match="algorithm is 'winograd'; for a whole model it must be None or 'direct'"):
        function(model, algorithm="winograd")
    assert type(model) is nn.Conv2d
