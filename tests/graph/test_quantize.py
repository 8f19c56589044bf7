"""`quantize`, and `optimize` on graphs that torchao has quantised."""

import copy
import importlib.util

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import (
    Classifier,
    Net,
    PadsBySize,
    assert_matches,
    conv,
    error,
    layers_run,
    norm,
    operators_run,
    summary,
)
from torch import nn

import torch_armops as armops

# Each rounding to 8 bits costs up to 1/510 of a tensor's range, and these models round about ten times.
TOLERANCE = 4e-2


def batches(*shape, count=4):
    return [(torch.rand(shape) - 0.5,) for _ in range(count)]


def quantized(model, *shape, **options):
    small, x = armops.quantize(model, batches(*shape), **options), torch.rand(shape) - 0.5
    assert_matches(small, model, x, tolerance=TOLERANCE)
    return small, x


def types(model, x):
    return {
        row.name: row.dtype for row in armops.explain(model, (x,)) if row.operator in ("conv1d", "conv2d", "linear")
    }


def test_activations_stay_8_bit(capsys):
    model = Classifier()
    small, x = quantized(model, 4, 3, 32, 32)
    assert capsys.readouterr().err == ""  # Progress is for terminals.
    assert summary(small, x) == [
        "quantize",
        "conv2d+batch_norm+relu",
        "max_pool",
        "conv2d+batch_norm+hardtanh",
        "conv2d",
        "conv2d+add+relu",
        "average_pool",
        "linear",
    ]
    assert set(types(small, x).values()) == {torch.int8}
    assert_matches(small, model, torch.rand(1, 3, 40, 28) - 0.5, tolerance=TOLERANCE)


def test_skip():
    small, x = quantized(Classifier(), 4, 3, 16, 16, skip=["stem", "block.3"])
    floats = {name for name, dtype in types(small, x).items() if dtype == torch.float32}
    assert floats == {"stem.0", "block.3"}
    assert {row.reason for row in armops.explain(small, x) if row.name == "stem.0"} == {"float: named in skip"}


def test_upsampling_and_concatenation_stay_8_bit():
    def function(m, x):
        skip = m.down(x).relu()
        low = m.middle(F.max_pool2d(skip, 2)).relu()
        return m.up(torch.cat([F.interpolate(low, scale_factor=2.0), skip], 1))

    small, x = quantized(Net(function, down=conv(), middle=conv(), up=conv(8, 2)), 2, 4, 8, 8)
    rows = armops.explain(small, x)
    assert all(row.dtype in (torch.int8, torch.uint8) for row in rows[1:-1])
    assert [row.operator for row in rows if row.algorithm == "rescale"] == ["quantize"]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.second(F.silu(m.first(x))),
        lambda m, x: m.second(F.gelu(m.first(x) + x)),
        lambda m, x: (m.first(x) + x).relu().sin(),
        lambda m, x: m.second(((y := m.first(x)) + m.second(y) + m.first(y)).relu()),
        lambda m, x: m.second(F.avg_pool2d(m.first(x), 3, 2, 1, count_include_pad=False)),
        lambda m, x: m.linear(m.first(x).relu().mean((2, 3))),
        lambda m, x: x + m.linear(m.first(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        lambda m, x: m.signal(m.signal(F.pad(x.flatten(2), (4, 0))).relu()),
        lambda m, x: (y := m.first(x)) * m.second(y.mean((2, 3), keepdim=True)).sigmoid(),
    ],
)
def test_mixed_graphs(function):
    model = Net(function, first=conv(), second=conv(), linear=nn.Linear(4, 4), signal=nn.Conv1d(4, 4, 3))
    small, x = quantized(model, 4, 4, 8, 8)
    assert set(types(small, x).values()) == {torch.int8}


def test_pre_activation_blocks_stay_8_bit():
    def function(m, x):
        y = m.stem(x)
        return m.head(m.last(torch.cat([y, m.conv(m.first(y).relu())], 1)).relu())

    small, x = quantized(Net(function, stem=conv(), first=norm(4), conv=conv(), last=norm(8), head=conv(8)), 4, 4, 8, 8)
    assert {row.dtype for row in armops.explain(small, x)[1:]} == {torch.int8}


def test_a_dead_channel_keeps_its_bias():
    model = nn.Sequential(conv(), norm(4)).eval()
    model[1].weight.data[:2] = torch.tensor([0.0, 1e-12])
    quantized(model, 2, 4, 8, 8)


@pytest.mark.slow
def test_other_sizes_in_calibration_and_after():
    model = PadsBySize()
    # Only the second size sees large values.
    data = [(0.1 * torch.rand(2, 3, 8, 8),), *[(2 * x,) for (x,) in batches(3, 3, 21, 20)]]
    small, x = armops.quantize(model, iter(data)), 2 * torch.rand(1, 3, 11, 13) - 1
    assert_matches(small, model, x, tolerance=TOLERANCE)
    assert summary(small, x) == ["quantize", "conv2d+pad+batch_norm+relu", "conv2d"]


def test_a_mask_may_hold_infinities():
    model = Net(lambda m, x, mask: (m.linear(x) + mask).softmax(-1), linear=nn.Linear(8, 8))
    inputs = torch.randn(8, 8), torch.full((8, 8), -torch.inf).triu(1)
    assert_matches(armops.quantize(model, [inputs]), model, *inputs, tolerance=TOLERANCE)


def test_a_constant_mask_may_hold_infinities():
    mask = torch.tensor([0, 0, -torch.inf, 0])
    quantized(Net(lambda m, x: (m.linear(x) + m.mask).softmax(-1), linear=nn.Linear(4, 4), mask=mask), 8, 4)


def test_ceiling_mode_pools_take_other_sizes():
    pools = nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)
    model = nn.Sequential(conv(), *pools, conv()).eval()
    small, x = quantized(model, 4, 4, 16, 16)
    assert summary(small, x) == ["quantize", "conv2d", "max_pool", "average_pool", "conv2d"]
    assert_matches(small, model, torch.rand(2, 4, 14, 11) - 0.5, tolerance=TOLERANCE)


def test_dynamic():
    model = Net(
        lambda m, x: x + m.down(F.gelu(m.up(m.conv(x)))), conv=conv(), up=nn.Linear(8, 32), down=nn.Linear(32, 8)
    )
    small, x = quantized(model, 2, 4, 8, 8, dynamic=True)
    assert summary(small, x) == ["conv2d", "linear+gelu", "linear+add"]
    assert types(small, x) == {"conv": torch.float32, "up": torch.int8, "down": torch.int8}
    assert_matches(small, model, 100 * x, tolerance=TOLERANCE)


def test_skip_finds_layers_by_any_name_and_by_their_weights():
    def function(m, x):
        y = m.shared(F.conv2d(m.conv(x), m.inner.weight)).flatten(2).mT
        return m.attention(y, y, y)[0]

    model = Net(function, conv=conv(), inner=conv(), shared=conv(), attention=nn.MultiheadAttention(4, 2))
    model.block = nn.Sequential(model.shared).eval()
    small, x = quantized(model, 2, 4, 8, 8, skip=["inner", "block", "attention.out_proj"])
    rows = [row for row in armops.explain(small, x) if row.operator in ("conv2d", "linear")]
    assert [row.dtype for row in rows] == [torch.int8, torch.float32, torch.float32, torch.int8, torch.float32]


@pytest.mark.parametrize(
    ("layer", "shape", "dynamic", "dtype"),
    [
        (lambda: nn.Conv2d(4000, 4, 3), (2, 4000, 3, 3), False, torch.int8),
        (lambda: nn.Linear(60_000, 4), (2, 60_000), False, torch.int8),
        (lambda: nn.Linear(100_000, 4), (2, 100_000), False, torch.int8),
        (lambda: nn.Linear(140_000, 4), (2, 140_000), False, torch.float32),
        (lambda: nn.Linear(140_000, 4), (2, 140_000), True, torch.float32),
        (lambda: nn.Conv2d(1000, 4, 9), (2, 1000, 9, 9), False, torch.float32),
    ],
)
def test_wide_layers_cannot_overflow(layer, shape, dynamic, dtype):
    model, x = nn.Sequential(layer()).eval(), torch.ones(shape)
    nn.init.ones_(model[0].weight), nn.init.constant_(model[0].bias, 4e4)  # The largest sums that there can be.
    small = armops.quantize(model, [(x,)], dynamic=dynamic)
    assert_matches(small, model, x, tolerance=1e-2)
    assert types(small, x) == {"0": dtype}


def test_a_state_dict_of_another_calibration_is_refused():
    model, x = nn.Sequential(nn.Linear(8, 8, bias=False)).eval(), torch.randn(16, 8)
    first, same, other = [armops.quantize(model, [(x * gain,)]) for gain in (1, 1, 10)]
    first.load_state_dict(same.state_dict())
    with pytest.raises(RuntimeError, match="scales are fixed"):
        first.load_state_dict(other.state_dict())


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, mask: (m.linear(x) + mask).sigmoid(),
        lambda m, x, mask: F.gelu(m.linear(x) + mask, approximate="tanh"),
        lambda m, x, mask: m.linear((m.linear(x) + mask).relu()),
    ],
)
def test_a_mask_does_not_wipe_out_what_is_beside_it(function):
    model, x, mask = Net(function, linear=nn.Linear(8, 8)), torch.randn(64, 8), torch.randn(64, 8)
    mask[:, -1] = -1e4
    small = armops.quantize(model, [(x, mask)])
    assert_matches(small, model, x, mask, tolerance=TOLERANCE)
    assert {row.dtype for row in armops.explain(small, (x, mask)) if row.operator == "linear"} == {torch.int8}


def test_repeated_slices_and_joins():
    """There are 2**32 paths through them, so a pass that followed each would never end."""

    def function(m, x):
        y = m.linear(x).relu()
        for _ in range(32):
            y = torch.cat([y[:, 3:], y[:, :3]], 1)
        return m.linear(y)

    quantized(Net(function, linear=nn.Linear(8, 8)), 16, 8)


@pytest.mark.parametrize(("input", "weight"), [(1e-7, 1), (1e-25, 1), (1e20, 1), (1, 1e-12), (1e20, 1e-22)])
def test_values_of_any_magnitude(input, weight):
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.ReLU(), nn.Linear(16, 4, bias=False)).eval()
    model[0].weight.data *= weight
    x = (torch.rand(64, 16) - 0.5) * input
    assert_matches(armops.quantize(model, [(x * 0,), (x,)]), model, x, tolerance=TOLERANCE)


def test_a_layer_with_an_infinite_bias_stays_float():
    model, x = nn.Sequential(nn.Linear(8, 4)).eval(), torch.randn(4, 8)
    model[0].bias.data[0] = -torch.inf
    torch.testing.assert_close(armops.quantize(model, [(x,)])(x), model(x))


def test_bad_arguments(monkeypatch):
    model, x = conv().eval(), torch.randn(2, 4, 5, 5)
    with pytest.raises(ValueError, match="batches is empty"):
        armops.quantize(model, [])
    with pytest.raises(ValueError, match="batch 1 of batches holds NaN"):
        armops.quantize(model, [(x,), (x.sqrt(),)])
    with pytest.raises(TypeError, match="batches is a Tensor"):
        armops.quantize(model, x)
    with pytest.raises(ValueError, match="skip holds 'haed'"):
        armops.quantize(Classifier(), [(x,)], skip=["haed"])
    with pytest.raises(TypeError, match="already frozen"):
        armops.quantize(armops.optimize(model, (x,)), [(x,)])
    with pytest.raises(ValueError, match="NaN or infinity"):
        armops.quantize(model, [(x / 0,)])
    with pytest.raises(ValueError, match="training mode"):
        armops.quantize(conv(), [(x,)])
    with pytest.raises(TypeError, match=r"weights are torch\.float16"):
        armops.quantize(conv().eval().half(), [(x.half(),)])
    with pytest.raises(ValueError, match=r"conv.*NaN or infinity"):
        armops.quantize(Net(lambda m, x: m.conv(x.sqrt()), conv=conv()), [(x,)])
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: name != "torchao" and find_spec(name, *rest))
    with pytest.raises(ImportError, match=r"pip install 'torch_armops\[quantize\]'"):
        armops.quantize(model, [(x,)])


def x86_quantizer(**options):
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    return x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(**options))


def arm_quantizer(**options):
    from torchao.quantization.pt2e.quantizer import arm_inductor_quantizer as arm

    return arm.ArmInductorQuantizer().set_global(arm.get_default_arm_inductor_quantization_config(**options))


def pt2e(model, quantizer, data, train=False):
    if torch.__version__ < "2.13":
        pytest.skip("torchao's own quantizers find no layers in this torch's graphs")
    from torchao.quantization.pt2e import move_exported_model_to_eval, quantize_pt2e

    graph = torch.export.export(copy.deepcopy(model).train(train), data[0], dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    graph = (quantize_pt2e.prepare_qat_pt2e if train else quantize_pt2e.prepare_pt2e)(graph.module(), quantizer)
    optimizer = torch.optim.SGD(graph.parameters(), 1e-2)
    for batch in data:
        loss = graph(*batch).square().mean()
        if train:
            loss.backward()
            optimizer.step()
    return move_exported_model_to_eval(quantize_pt2e.convert_pt2e(graph))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("quantizer", "options"),
    [
        (x86_quantizer, {}),
        (x86_quantizer, {"reduce_range": True}),
        pytest.param(arm_quantizer, {}, marks=pytest.mark.slow),
        pytest.param(x86_quantizer, {"is_qat": True}, marks=pytest.mark.slow),
    ],
)
def test_pt2e_graphs_are_lowered(quantizer, options):
    data = batches(4, 3, 16, 16)
    graph = pt2e(Classifier(), quantizer(**options), data, options.get("is_qat", False))
    fast, x = armops.optimize(graph, data[0]), 3 * torch.rand(3, 3, 16, 16) - 1.5  # Beyond the calibrated range.
    names = operators_run(fast, x)
    assert [row.dtype.itemsize for row in layers_run(fast, x)] == [1] * 5
    assert not any(name.startswith("quantized_decomposed") for name in names)
    # The simulation and the kernels round a few values in opposite directions.
    assert error(fast(x), graph(x)) < 1e-2


@pytest.mark.filterwarnings("ignore")
def test_dynamic_pt2e_graph_is_lowered():
    model, data = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), batches(4, 16)
    fast = armops.optimize(pt2e(model, x86_quantizer(is_dynamic=True), data), data[0])
    assert [row.algorithm for row in layers_run(fast, *data[1])] == ["gemm dynamic"] * 2
    assert_matches(fast, model, *data[1], tolerance=TOLERANCE)


@pytest.mark.parametrize(("zero_points", "dtype"), [([130] * 4, torch.uint8), ([130, 120, 128, 128], torch.float32)])
def test_asymmetric_weights(zero_points, dtype):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    ops, grid = torch.ops.quantized_decomposed, (0.01, 100, 0, 255, torch.uint8)

    def function(m, x):
        weight = ops.dequantize_per_channel(m.values, m.scales, m.zero_points, 0, 0, 255, torch.uint8)
        return F.conv2d(ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid), weight, padding=1)

    model, x = Net(function), torch.randn(2, 4, 6, 6)
    model.register_buffer("values", torch.randint(256, (4, 4, 3, 3), dtype=torch.uint8))
    model.register_buffer("scales", torch.rand(4))
    model.register_buffer("zero_points", torch.tensor(zero_points))
    fast = armops.optimize(model, (x,))
    assert_matches(fast, model, x)
    assert list(types(fast, x).values()) == [dtype]
