"""`explain`, and our operators' names in the profiler."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, conv, operators_run
from torch import nn

import torch_armops as armops
from torch_armops._native import extension


def by_name(model, x):
    return {row.name: row for row in armops.explain(model, (x,))}


def test_optimized_model():
    x = torch.randn(2, 3, 32, 32)
    rows = armops.explain(armops.optimize(Classifier(), (x,)), (x,))
    assert [(row.name, row.operator, row.shape, row.fused) for row in rows] == [
        ("stem.0", "conv2d", (2, 16, 16, 16), ("batch_norm", "relu")),
        ("stem.3", "max_pool", (2, 16, 8, 8), ()),
        ("block.0", "conv2d", (2, 16, 8, 8), ("batch_norm", "hardtanh")),
        ("block.3", "conv2d", (2, 16, 8, 8), ()),
        ("block.4", "conv2d", (2, 16, 8, 8), ("add", "relu")),
        ("", "mean", (2, 16, 1, 1), ()),
        ("head", "linear", (2, 10), ()),
    ]
    assert "depthwise" in rows[3].algorithm
    assert all(bool(row.reason) == (row.algorithm == "torch") == (not row.isa) for row in rows)
    assert {row.isa for row in rows if row.isa} <= set(armops.available_isas())
    assert all(row.seconds > 0 for row in rows)
    assert sum(row.share for row in rows) == pytest.approx(1)
    lines = str(rows).splitlines()
    assert lines[0].split() == "layer operator output type algorithm fused isa ms share reason".split()  # noqa: SIM905
    assert lines[1].split()[:4] == ["stem.0", "conv2d", "2x16x16x16", "float32"]
    assert lines[-1].startswith("total")


def test_algorithm_is_the_one_that_was_prepared():
    model, large, small = conv(64, 64).eval(), torch.randn(2, 64, 48, 48), torch.randn(2, 64, 2, 2)
    for_large, for_small = [armops.explain(armops.optimize(model, (x,)), (large,))[0] for x in (large, small)]
    assert "winograd" in for_large.algorithm
    assert for_large.algorithm == armops.explain(armops.convert(model), (large,))[0].algorithm != for_small.algorithm


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.Conv3d])
def test_weights_of_one_sign_are_shown_to_run_direct(kind):
    layer = armops.convert(kind(64, 64, 3, padding=1).eval())
    x = torch.randn(1, 64, *(3, 48, 48)[-len(layer.kernel_size) :])
    assert "winograd" in armops.explain(layer, (x,))[0].algorithm
    nn.init.ones_(layer.weight)
    for model in (layer, armops.optimize(layer, (x,))):
        assert armops.explain(model, (x,))[0].algorithm == "direct"


def test_instruction_set_is_the_one_that_ran():
    x = torch.randn(2, 4, 5, 5)
    fast = armops.optimize(conv().eval(), (x,))
    extension.select_isa("portable")
    assert armops.explain(fast, (x,))[0].isa == "portable"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: nn.ConvTranspose2d(4, 8, 2, groups=4), "transposed and 3-D depthwise"),
        (lambda: nn.Conv3d(2, 2, 2, groups=2), "transposed and 3-D depthwise"),
        (lambda: Net(lambda m, x: m.conv(x.double()), conv=conv().double()), "float64"),
        (lambda: Net(lambda m, x: F.conv2d(x, x)), "computed from the input"),
    ],
)
def test_says_why_torch_kept_a_layer(model, reason):
    x = torch.randn(2, 4, 5, 5)
    [row] = [row for row in armops.explain(armops.optimize(model().eval(), (x,)), (x,)) if "conv" in row.operator]
    assert row.algorithm == "torch"
    assert reason in row.reason


def test_converted_and_stock_models():
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    model, x = nn.Sequential(conv(), nn.BatchNorm2d(4), Doubled(4, 4, 1), nn.Linear(6, 3)), torch.randn(2, 4, 6, 6)
    state = copy.deepcopy(model.state_dict())
    assert by_name(model, x)["0"].reason == "not converted or optimized"
    rows = by_name(armops.convert(model), x)
    assert [name for name, row in rows.items() if row.algorithm != "torch"] == ["0", "3"]
    assert "forward of its own" in rows["2"].reason
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert "float64" in by_name(model.double(), x.double())["0"].reason


def test_frozen_part_of_a_stock_model():
    x = torch.randn(2, 4, 6, 6)
    model = nn.Sequential(armops.optimize(nn.Sequential(conv(), nn.ReLU()).eval(), (x,)), nn.Tanh())
    assert [(row.name, row.fused) for row in armops.explain(model, (x,))[:2]] == [("0.0", ("relu",)), ("1", ())]


def test_compiled_model_is_refused():
    with pytest.raises(TypeError, match=r"compiled.*torch\.profiler"):
        armops.explain(torch.compile(conv(), backend="eager"), (torch.randn(2, 4, 6, 6),))


def test_profiler_names():
    x, weight = torch.randn(1, 3, 8, 8), torch.randn(3, 3, 3, 3)
    assert "arm::gemm" in operators_run(armops.gemm, x, x)
    assert "arm::conv2d" in operators_run(armops.conv2d, x, weight)
    assert "arm::winograd_conv2d" in operators_run(armops.winograd_conv2d, x, weight)
    assert "arm::depthwise_native" in operators_run(armops.depthwise_native, x, weight[:, :1])
    names = set(operators_run(armops.convert(Classifier()), x))
    assert {"arm::_convolution", "arm::_gemm_prepared"} <= names
    assert not {"aten::convolution", "aten::addmm"} & names
