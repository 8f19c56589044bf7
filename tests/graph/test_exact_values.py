"""Where stock's answer is exact or finite, ours is too."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, operators_run, summary
from torch import nn
from torch.testing import assert_close

import torch_armops as armops


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def both(model, *inputs):
    """Our result and stock's."""
    model = model.eval() if isinstance(model, nn.Module) else Net(lambda self, *x, function=model: function(*x))
    return armops.optimize(model, inputs, fixed_size=True)(*inputs), model(*inputs)


def with_filter(weight, function):
    return Net(lambda self, x: function(lambda image: F.conv2d(image, self.weight), x), weight=weight)


def test_normalised_descriptors_of_a_masked_background_are_zero():
    model = Net(lambda self, x: F.normalize(self.conv(x), dim=1), conv=nn.Conv2d(32, 32, 3, padding=1, bias=False))
    x = torch.zeros(1, 32, 48, 48)
    x[:, :, 10:21, 13:26] = torch.randn(32, 11, 13)
    assert_close(*both(model, x), rtol=0, atol=1e-5)


def test_a_fill_value_spoils_only_its_own_neighbours():
    x = torch.randn(1, 32, 48, 48)
    x[:, :, 21, 22] = 1e20
    valid = F.max_pool2d(x[:, :1], 3, 1, 1) < 1e20
    result, expected = both(nn.Conv2d(32, 32, 3, padding=1), x)
    assert_close(result * valid, expected * valid, rtol=0, atol=1e-4)


def test_the_mean_of_ones_is_one():
    def means(line, image, volume):
        return [
            *[F.avg_pool1d(line, size, 1) for size in (41, 47)],
            *[F.avg_pool2d(image, size, 1) for size in (3, 5, 7, (1, 41), 11)],
            F.avg_pool2d(image, 7, 2, 3, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(image, 7, divisor_override=49),
            F.adaptive_avg_pool2d(image, (5, 7)),
            F.adaptive_avg_pool2d(image, 1),
            image.mean(3),
            F.avg_pool3d(volume, 3, 1),
            F.interpolate(volume, (11, 13, 17), mode="trilinear"),
        ]

    results, _ = both(means, torch.ones(1, 8, 50), torch.ones(1, 8, 16, 41), torch.ones(1, 4, 5, 6, 7))
    assert [bool((each == 1).all()) for each in results] == [True] * len(results)


def test_the_layer_norm_of_a_constant_row_is_zero():
    x = torch.tensor([1, 3, 0.1, 255, 1000])[:, None].repeat(1, 97)
    results, _ = both(lambda x: [F.layer_norm(x[:, :size], [size]) for size in (7, 41, 47, 55, 97)], x)
    assert not any(each.any() for each in results)


@pytest.mark.parametrize(
    ("function", "white"),
    [
        (lambda count, x: count(x) / 49, 1),
        (lambda count, x: count(x) * 0.1, 1),
        (lambda count, x: count(x) / torch.full((1, 1, 1), 49.0), 1),
        (lambda count, x: count(x / 255), 255),
        (lambda count, x: count(x) - 0.3, 1),
    ],
    ids=["divided", "multiplied", "by_a_tensor", "input", "shifted"],
)
def test_a_count_is_rounded_once(function, white):
    x = torch.ones(1, 1, 24, 24).tril() * white
    assert torch.equal(*both(with_filter(torch.ones(1, 1, 7, 7), function), x))


def test_the_compile_backend_keeps_a_count_exact():
    model, x = with_filter(torch.ones(1, 1, 7, 7), lambda count, x: count(x) / 49), torch.ones(1, 1, 16, 16)
    torch.compiler.reset()
    assert (torch.compile(model, backend="armops")(x) == 1).all()


def test_an_epsilon_survives_edges_that_cancel():
    sobel = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]]).repeat(4, 4, 1, 1)
    model = with_filter(sobel, lambda edges, x: (edges(x) + 1e-6).log())
    assert_close(*both(model, torch.full((1, 4, 8, 8), 255.0)))


def test_an_exact_fold_is_still_made():
    model = with_filter(torch.ones(4, 4, 4, 4), lambda count, x: count(x) / 16 - 0.5)
    x = torch.ones(1, 4, 8, 8)
    assert summary(armops.optimize(model, (x,)), x)[0] == "conv2d+scale+shift"


def test_sums_of_small_integers_are_exact():
    weight, x = torch.randint(-3, 4, (32, 32, 3, 3)).float(), torch.randint(256, (1, 32, 48, 48)).float()
    expected = F.conv2d(x.double(), weight.double()).float()
    assert torch.equal(both(with_filter(weight, lambda layer, x: layer(x)), x)[0], expected)
    assert torch.equal(armops.conv2d(x, weight), expected)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_confident_softmax_is_zero_only_where_stocks_is(dim, isa):
    logits = torch.stack([torch.zeros(400), torch.full((400,), -0.4), torch.linspace(-80, -103.9, 400)], dim)
    result, expected = both(lambda x: x.softmax(dim), logits)
    assert result[expected > 0].all()
    assert_close(result, expected, rtol=1e-5, atol=3e-45)


def test_the_entropy_of_a_confident_softmax_is_finite():
    def entropy(logits):
        p = logits.softmax(-1)
        return -(p * p.log()).sum(-1)

    assert_close(*both(entropy, torch.tensor([[50.0, 10.0, -42.0, 0.0]] * 2)), rtol=0, atol=1e-4)


def test_activations_reach_their_limits_where_stocks_do(isa):
    def distances(x):
        return [F.softplus(x), -F.mish(x), x.sigmoid(), 1 - (-x).sigmoid(), -F.silu(x), x.exp(), 1 - x.tanh().abs()]

    x = torch.cat([torch.linspace(-110, -80, 3001), torch.linspace(-18, -8, 1001)])
    results, expected = both(distances, x)
    for result, reference in zip(results, expected, strict=True):
        assert result[reference > 0].all()
    assert torch.equal(results[-1] == 0, expected[-1] == 0)
    assert_close(results[0], F.softplus(x.double()).float(), rtol=2e-6, atol=2e-45)


@pytest.mark.parametrize("keys", [40, 700])
@pytest.mark.parametrize("size", [1e30, 1e33, 1e36, 5e37])
def test_attention_averages_huge_values(size, keys, isa):
    query, key, value = torch.randn(1, 2, 40, 16), torch.randn(1, 2, keys, 16), torch.rand(1, 2, keys, 16) * size
    expected = F.scaled_dot_product_attention(query.double(), key.double(), value.double())
    result = torch.ops.arm._attention(query, key, value, None, 0.25, -torch.inf)
    assert_close(result.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("after_a_layer", [False, True])
def test_nearest_picks_stocks_pixels(after_a_layer, channels_last, dtype):
    def forward(self, x):
        x = self.layer(x) if after_a_layer else x
        return [
            F.interpolate(x, scale_factor=2.02),
            F.interpolate(x, scale_factor=(1.02, 3.3)),
            F.interpolate(x, scale_factor=(1.02, 1.02)),
            F.interpolate(x[:, :5], scale_factor=2.02),
            F.interpolate(F.max_pool2d(x, 20), (97, 41), mode="nearest-exact"),
            F.interpolate(x.unflatten(2, (5, 8)), scale_factor=2.1),
        ]

    model = Net(forward, layer=nn.Conv2d(8, 8, 1, bias=False)).to(dtype)
    nn.init.dirac_(model.layer.weight)
    x = torch.randn(1, 8, 40, 40).to(dtype)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    fast = armops.optimize(model, (x,))
    assert_close(fast(x), model(x), rtol=0, atol=0)
    assert not any("upsample" in name for name in operators_run(fast, x))


@pytest.mark.parametrize(
    "wrap", [armops.accelerate, lambda model: torch.compile(model, backend="armops")], ids=["accelerate", "compile"]
)
def test_nearest_follows_each_calls_layout(wrap):
    torch.compiler.reset()
    stock, x = nn.Sequential(nn.ReLU(), nn.Upsample(scale_factor=2.02)).eval(), torch.randn(1, 8, 40, 40)
    fast = wrap(copy.deepcopy(stock))
    for layout in (torch.channels_last, torch.contiguous_format) * 4:
        image = x.contiguous(memory_format=layout)
        assert torch.equal(fast(image), stock(image))


def test_an_accelerated_model_picks_stocks_pixels_in_bfloat16():
    stock = nn.Sequential(nn.PReLU(), nn.Upsample(scale_factor=(1.1, 1.7))).eval().bfloat16()
    fast, x = armops.accelerate(copy.deepcopy(stock)), torch.randn(1, 4, 7, 9).bfloat16()
    for _ in range(4):  # The first calls are recorded, and later ones replayed.
        assert torch.equal(fast(x), stock(x))


@torch.no_grad()
def test_nearest_picks_stocks_pixels_under_the_backend_in_8_bits_and_behind_a_matrix():
    torch.compiler.reset()
    x = torch.randn(1, 8, 40, 40)
    image = x.contiguous(memory_format=torch.channels_last)
    narrow = nn.Sequential(nn.ReLU(), nn.Upsample(scale_factor=(1.1, 1.7))).eval()
    assert torch.equal(torch.compile(narrow, backend="armops")(x.bfloat16()), narrow(x.bfloat16()))
    flat = nn.Sequential(nn.ReLU(), nn.Upsample(scale_factor=2.02), nn.Flatten()).eval()
    assert torch.equal(armops.optimize(flat, (x,))(image), flat(image))
    layers = nn.Sequential(nn.Conv2d(8, 16, 1), nn.Upsample(scale_factor=2.02), nn.Conv2d(16, 16, 1)).eval()
    torch.testing.assert_close(armops.quantize(layers, [(image,)])(image), layers(image), rtol=0, atol=0.1)
