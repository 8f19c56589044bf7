"""`compare`, and `quantize`'s tolerance."""

import collections
import copy
import dataclasses
import inspect
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, assert_matches, conv
from torch import nn

import torch_armops as armops
from torch_armops._api import quantize, similarity
from torch_armops._api.batches import counted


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
def errors(model, module, data):
    return [float(F.mse_loss(module(*x), model(*x)) / (2 * model(*x).var(correction=0))) for x in data]


def arithmetic(module, batch):
    rows = [row for row in armops.explain(module, batch) if row.operator in ("conv2d", "linear")]
    return {row.name: row.reason for row in rows if row.reason}


@pytest.fixture(scope="module")
def spoilt():
    torch.manual_seed(0)
    model, data = with_outlier(), batches(32, 16)
    return model, armops.quantize(model, iter(data), tolerance=None), data


@torch.no_grad()
def test_compare_measures_the_outputs(spoilt):
    model, small, data = spoilt
    report = armops.compare(model, small, iter(data))
    results, expected = [torch.cat([each(*x) for x in data]) for each in (small, model)]
    assert report.error == pytest.approx(sum(errors(model, small, data)) / 3, rel=1e-4)
    assert report.worst_error == pytest.approx(max(errors(model, small, data)), rel=1e-4)
    assert (report.cosine, report.worst_cosine) == (1 - report.error, 1 - report.worst_error)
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
    first, last = armops.compare(model, armops.quantize(model, [(x, y)], tolerance=None), [(x, y)])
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
    ("results", "expected", "error"),
    [
        ([[1.0, -2.0]], [[1.0, -1.0]], 0.25),
        ([[101.0, 98.0]], [[101.0, 99.0]], 0.25),
        ([[1.0, -2.0, -math.inf, math.nan, -1e9]], [[1.0, -1.0, -math.inf, math.nan, -1e9]], 0.25),
        ([[1.0, math.nan]], [[1.0, 1.0]], math.inf),
        ([[0.0, 0.0]], [[0.0, 0.0]], 0),
        ([[0.0, 1.0]], [[0.0, 0.0]], math.inf),
        ([[3.0]], [[2.0]], 0.125),
        ([[1.0, 1.0]], [[1.0, 1.0000001]], 0),
        ([[1e3, 0.0], [1e-30, -2e-30]], [[1e3, 0.0], [1e-30, -1e-30]], 0.25),
        ([[1, 2, 3, 4]], [[1, 2, 3, 9]], 0.25),
        ([[1.0, 2.0]], [[1.0]], 1),
        ([[]], [[]], 0),
    ],
)
def test_error(results, expected, error):
    found = similarity.differences(*[counted([*map(torch.tensor, each)], None) for each in (results, expected)])
    assert similarity.worst_output(found, {}).error == pytest.approx(error)


def regressor():
    """It reads a pressure in pascals beside two small readings, and predicts a temperature."""
    model, units = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 1)).eval(), torch.tensor([1e5, 1, 1])
    model[0].weight.data /= units
    model[2].bias.data += 20
    return model, torch.randn(256, 3) * units


@pytest.mark.parametrize(("dynamic", "rows"), [(True, 256), (False, 256), (False, 1)])
@torch.no_grad()
def test_the_default_keeps_a_signal_that_an_offset_dwarfs(dynamic, rows):
    model, x = regressor()
    data = list(x.split(rows))[:32]
    noise = armops.quantize(model, data, dynamic=dynamic, tolerance=None)
    assert F.cosine_similarity(noise(x), model(x), 0) > 0.9999 and armops.compare(model, noise, data).error > 0.1
    assert max(errors(model, armops.quantize(model, data, dynamic=dynamic), [(x,)])) < 0.02


@pytest.mark.parametrize("disguise", [lambda y: y + 1000, lambda y: F.pad(y, (0, 1), value=-1e9)])
def test_the_default_sees_noise_in_logits(disguise):
    model, data = Net(lambda m, x: disguise(m.layers(x)), layers=with_outlier()), batches(32, 16)
    small = armops.quantize(model, data)
    assert arithmetic(small, data[0]) == {"layers.4": "float: to meet the tolerance"}
    assert armops.compare(model, small, data).top1_agreement > 0.9


@pytest.mark.parametrize(
    ("options", "held", "read"),
    [({}, 8, 12), ({"dynamic": True}, 1, 1), ({"tolerance": 0.05}, 12, 12), ({"tolerance": None}, 0, 12)],
)
def test_an_accurate_model_pays_one_comparison(options, held, read, monkeypatch):
    def loader():
        for _ in range(12):
            given.append(weakref.ref(x := torch.randn(32, 16)))
            assert sum(each() is not None for each in given) <= 3
            yield x

    def make_frozen(*args):
        built.append(real(*args))
        return built[-1]

    given, built, judged, real = [], [], [], quantize.make_frozen
    monkeypatch.setattr(quantize, "make_frozen", make_frozen)
    small = armops.quantize(nn.Linear(16, 4).eval(), loader(), outputs=lambda y: judged.append(1) or y, **options)
    assert (len(given), len(judged), built) == (read, 2 * held, [small])
    assert inspect.signature(armops.quantize).parameters["tolerance"].default == 0.05


Pair = collections.namedtuple("Pair", "x bad")


@dataclasses.dataclass
class Heads:
    good: torch.Tensor
    others: dict


def test_outputs_chooses_what_counts(tmp_path):
    def function(m, x):
        return Heads(m.good(x), {"pair": Pair(x + 1, m.bad(x))})

    model, data = Net(function, good=nn.Linear(16, 16), bad=with_outlier()), batches(32, 16)
    assert arithmetic(armops.quantize(model, data), data[0]) == {"bad.4": "float: to meet the tolerance"}
    small = armops.quantize(model, data, outputs=lambda y: y.good)
    assert arithmetic(small, data[0]) == {}
    armops.save(small, tmp_path / "small")
    for module in (small, armops.load(tmp_path / "small")):
        report = armops.compare(model, module, data)
        assert report.worst_error > 0.1 and report.worst_output == "output.others['pair'].bad"
        report = armops.compare(model, module, data, outputs=lambda y: y.good)
        assert report.worst_error < 1e-3 and report.worst_output == "output.good"
        assert [row.name for row in report if row.share] == ["good"]
    with pytest.raises(TypeError, match="outputs is 0; it must be None, or a function"):
        armops.quantize(model, data, outputs=0)
    with pytest.raises(TypeError, match="outputs returned a float; it must return a tensor"):
        armops.compare(model, small, data, outputs=lambda y: y.good.sum().item())


def test_results_that_are_left_in_the_arguments_count():
    model = Net(lambda m, batch: batch.update(y=m.layers(batch["x"])), layers=with_outlier())
    data = [({"x": x},) for (x,) in batches(32, 16)]
    assert arithmetic(armops.quantize(model, data), data[0]) == {"layers.4": "float: to meet the tolerance"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_tolerance_moves_only_the_layer_that_hurts(dynamic):
    model, data = with_outlier(), batches(32, 16)
    small = armops.quantize(model, iter(data), dynamic=dynamic, tolerance=0.01)
    assert max(errors(model, small, data)) <= 0.01
    assert arithmetic(small, data[0]) == {"4": "float: to meet the tolerance"}


def test_tolerance_prefers_a_scale_for_each_row():
    """The rows differ in size by 1000 times, and the norm makes them matter alike."""
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.LayerNorm(16, eps=1e-12), nn.Linear(16, 16)).eval()
    data = [(x * torch.logspace(-3, 0, 32)[:, None],) for (x,) in batches(32, 16)]
    small = armops.quantize(model, data, tolerance=0.01)
    assert max(errors(model, small, data)) <= 0.01
    assert arithmetic(small, data[0]) == {"0": "a scale for each row: to meet the tolerance"}


def test_tolerance_holds_at_every_size():
    layers = with_outlier(lambda: conv(8, 8))
    model = Net(lambda m, x: m.layers(x[..., : int(x.shape[3])]), layers=layers)
    data = [*batches(2, 8, 6, 6, count=2), *batches(2, 8, 6, 7, count=1)]
    small = armops.quantize(model, data, skip=["layers.0"], tolerance=0.01)
    assert max(errors(model, small, [*data, (x := torch.randn(2, 8, 6, 9),)])) <= 0.01
    assert arithmetic(small, x) == {"layers.0": "float: named in skip", "layers.4": "float: to meet the tolerance"}


def test_a_model_that_is_accurate_gets_no_exception():
    model, data = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)).eval(), batches(32, 16)
    plain = armops.quantize(model, data, tolerance=None)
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
    with pytest.raises(ValueError, match=r"tolerance is 1e-09, which cannot be met .* output has an error .* Raise it"):
        armops.quantize(model, data, tolerance=1e-9)
    for tolerance in (0, -0.1, 1, True, math.nan):
        with pytest.raises(ValueError, match=f"tolerance is {tolerance}; it must be None, or a number between 0 and 1"):
            armops.quantize(model, data, tolerance=tolerance)
    with pytest.raises(TypeError, match="tolerance is 'low'"):
        armops.quantize(model, data, tolerance="low")
