"""`compare`, and `quantize`'s tolerance and warning."""

import copy
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, assert_matches, conv
from torch import nn

import torch_armops as armops
from torch_armops._api import similarity

pytestmark = pytest.mark.filterwarnings("ignore:the 8-bit module's outputs")


def with_outlier(layer=lambda: nn.Linear(16, 16)):
    """Layer 4 ignores one huge input channel, which leaves no 8-bit steps for the others."""
    model = nn.Sequential(layer(), nn.ReLU(), layer(), nn.ReLU(), layer(), nn.ReLU(), layer()).eval()
    for each in model[::2]:
        nn.init.kaiming_normal_(each.weight), nn.init.zeros_(each.bias)
    model[2].bias.data[0], model[4].weight.data[:, 0] = 1000, 0
    return model


def batches(*shape, count=3):
    return [(torch.randn(shape),) for _ in range(count)]


@torch.no_grad()
def cosines(model, module, data):
    return [float(F.cosine_similarity(module(*x).flatten(), model(*x).flatten(), 0)) for x in data]


def arithmetic(module, batch):
    rows = [row for row in armops.explain(module, batch) if row.operator in ("conv2d", "linear")]
    return {row.name: row.reason for row in rows if row.reason}


@pytest.fixture(scope="module")
def spoilt():
    torch.manual_seed(0)
    model, data = with_outlier(), batches(32, 16)
    with pytest.warns(UserWarning, match=r"cosine of only 0\.\d+ .*tolerance=0\.01") as caught:
        small = armops.quantize(model, iter(data))
    assert [each.filename for each in caught if "cosine" in str(each.message)] == [__file__]
    return model, small, data


@torch.no_grad()
def test_compare_measures_the_outputs(spoilt):
    model, small, data = spoilt
    report = armops.compare(model, small, iter(data))
    results, expected = [torch.cat([each(*x) for x in data]) for each in (small, model)]
    assert report.cosine == pytest.approx(sum(cosines(model, small, data)) / 3, abs=1e-5)
    assert report.worst_cosine == pytest.approx(min(cosines(model, small, data)), abs=1e-5)
    assert report.largest_error == pytest.approx(float((results - expected).abs().max()))
    assert report.top1_agreement == pytest.approx(float((results.argmax(1) == expected.argmax(1)).float().mean()))
    assert all(text in str(report) for text in (f"{report.cosine:.5f}", "largest error", "top-1", "int8"))


def test_compare_blames_the_layer_whose_input_is_rounded(spoilt, tmp_path):
    model, small, data = spoilt
    armops.save(small, tmp_path / "small.safetensors")
    for module in (small, armops.load(tmp_path / "small.safetensors")):
        shares = {row.name: row.share for row in armops.compare(model, module, data)}
        assert list(shares) == ["0", "2", "4", "6"]
        assert shares["4"] > 0.99
        assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize("activation", [lambda y: y, F.relu, F.gelu])
def test_compare_follows_a_sum_that_8_bits_keep_apart(activation):
    def function(m, x, y):
        return m.last(activation(m.first(x) + y).sin())

    model, x, y = (
        Net(function, first=nn.Linear(8, 8), last=nn.Linear(8, 8)),
        torch.randn(2, 32, 8),
        torch.randn(2, 32, 8),
    )
    x[..., 0], model.first.weight.data[:, 0] = 100, 0
    first, last = armops.compare(model, armops.quantize(model, [(x, y)]), [(x, y)])
    assert first.share > 0.9 > last.share > 0


@pytest.mark.parametrize("halves_the_model", [False, True])
def test_compare_serves_16_bit_modules(halves_the_model):
    model, x = Classifier(), torch.randn(4, 3, 16, 16)
    narrow = copy.deepcopy(model).bfloat16()
    module = armops.optimize(narrow, (x.bfloat16(),), fixed_size=True)
    report = armops.compare(narrow, module, [x.bfloat16()]) if halves_the_model else armops.compare(model, module, [x])
    assert 0.999 < report.cosine < 1
    assert [(row.dtype, row.share > 0) for row in report] == [(torch.bfloat16, True)] * 5
    assert (model.head.weight.dtype, narrow.head.weight.dtype) == (torch.float32, torch.bfloat16)


def test_compare_leaves_its_batches_alone():
    model = Net(lambda m, x: {"y": m.conv(x.mul_(2)), "labels": x.argmax(1)}, conv=conv())
    data = [{"x": torch.randn(2, 4, size, size)} for size in (5, 6)]
    before = copy.deepcopy(data)
    report = armops.compare(model, armops.optimize(model, data[0]), data)
    assert (report.cosine, report.top1_agreement) == (pytest.approx(1), 1)
    torch.testing.assert_close(data, before, rtol=0, atol=0)


def test_compare_refuses_bad_arguments(spoilt):
    model, small, data = spoilt
    with pytest.raises(TypeError, match="module is a Sequential"):
        armops.compare(small, model, data)
    with pytest.raises(ValueError, match="batches is empty"):
        armops.compare(model, small, [])
    with pytest.raises(TypeError, match="batches is a Tensor"):
        armops.compare(model, small, data[0][0])
    with pytest.raises(ValueError, match="module gives 1 tensors and model gives 2"):
        armops.compare(Net(lambda m, x: (x, x)), small, data)


@pytest.mark.parametrize(
    ("results", "expected", "cosine"),
    [
        ([[1.0, -math.inf, math.nan]], [[2.0, -math.inf, math.nan]], 1),
        ([[1.0, math.nan]], [[1.0, 1.0]], 0),
        ([[0.0, 0.0]], [[0.0, 0.0]], 1),
        ([[0.0, 0.0]], [[1.0, 0.0]], 0),
        ([[1e9, 0.0], [1e-30, 1e-30]], [[1e9, 0.0], [1e-30, 0.0]], 0.5**0.5),
        ([[1, 2, 3, 4]], [[1, 2, 3, 9]], 0.75),
        ([[1.0, 2.0]], [[1.0]], 0),
    ],
)
def test_cosine(results, expected, cosine):
    assert similarity.cosine([*map(torch.tensor, results)], [*map(torch.tensor, expected)]) == pytest.approx(cosine)


@pytest.mark.parametrize("dynamic", [False, True])
def test_tolerance_moves_only_the_layer_that_hurts(dynamic):
    model, data = with_outlier(), batches(32, 16)
    small = armops.quantize(model, iter(data), dynamic=dynamic, tolerance=0.01)
    assert min(cosines(model, small, data)) >= 0.99
    assert arithmetic(small, data[0]) == {"4": "float: to meet the tolerance"}


def test_tolerance_prefers_a_scale_for_each_row():
    """The rows differ in size by 1000 times, and the norm makes them matter alike."""
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.LayerNorm(16, eps=1e-12), nn.Linear(16, 16)).eval()
    data = [(x * torch.logspace(-3, 0, 32)[:, None],) for (x,) in batches(32, 16)]
    small = armops.quantize(model, data, tolerance=0.01)
    assert min(cosines(model, small, data)) >= 0.99
    assert arithmetic(small, data[0]) == {"0": "a scale for each row: to meet the tolerance"}


def test_tolerance_holds_at_every_size():
    layers = with_outlier(lambda: conv(8, 8))
    model = Net(lambda m, x: m.layers(x[..., : int(x.shape[3])]), layers=layers)
    data = [*batches(2, 8, 6, 6, count=2), *batches(2, 8, 6, 7, count=1)]
    small = armops.quantize(model, data, skip=["layers.0"], tolerance=0.01)
    assert min(cosines(model, small, [*data, (x := torch.randn(2, 8, 6, 9),)])) >= 0.99
    assert arithmetic(small, x) == {"layers.0": "float: named in skip", "layers.4": "float: to meet the tolerance"}


def test_a_model_that_is_accurate_gets_no_warning_and_no_exception():
    model, data = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).eval(), batches(32, 16)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the 8-bit")
        plain = armops.quantize(model, data)
    assert_matches(armops.quantize(model, data, tolerance=0.01), plain, *data[0], tolerance=0)


@pytest.mark.parametrize("kind", ["convolution", "linear"])
def test_biases_make_up_for_rounded_weights(kind):
    """One large weight sets the scale, and all the others round down to zero."""
    layer = conv(8, 4, 1) if kind == "convolution" else nn.Linear(8, 4)
    nn.init.constant_(layer.weight, 0.003).data[:, 0] = 1
    model = Net(lambda m, x: m.layer(x[..., : int(x.shape[2]), :]), layer=layer)
    data = [(torch.rand(n, 8, size, 8),) for n, size in [(4, 8), (4, 8), (2, 9)]]
    small = armops.quantize(model, data)
    for x in (data[0][0], torch.rand(4, 8, 7, 8)):
        assert abs(float((small(x) - model(x).detach()).mean())) < 0.1 * 7 * 0.003 * 0.5


def test_a_loader_may_reuse_its_tensor():
    model, data, reused = (
        nn.Linear(16, 4).eval(),
        [(torch.randn(32, 16) * gain,) for gain in (9, 1)],
        torch.empty(32, 16),
    )
    small = armops.quantize(model, (reused.copy_(x) for (x,) in data))
    assert_matches(small, armops.quantize(model, data), *data[0], tolerance=0)


def test_fixed_size():
    model, data = conv().eval(), batches(2, 4, 6, 6)
    with pytest.raises(RuntimeError, match="fixed_size=True"):
        armops.quantize(model, data, fixed_size=True)(torch.randn(2, 4, 6, 7))
    with pytest.raises(ValueError, match="with fixed_size all must be like the first"):
        armops.quantize(model, [*data, torch.randn(2, 4, 6, 7)], fixed_size=True)


def test_a_tolerance_that_cannot_be_met():
    model, data = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 4)).eval(), batches(32, 16)
    with pytest.raises(ValueError, match=r"tolerance is 1e-09, which cannot be met .* Raise it"):
        armops.quantize(model, data, tolerance=1e-9)
    for tolerance in (0, -0.1, 1, True, math.nan):
        with pytest.raises(ValueError, match=f"tolerance is {tolerance}; it must be None, or a number between 0 and 1"):
            armops.quantize(model, data, tolerance=tolerance)
    with pytest.raises(TypeError, match="tolerance is 'low'"):
        armops.quantize(model, data, tolerance="low")
