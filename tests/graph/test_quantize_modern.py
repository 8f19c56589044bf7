"""What keeps networks with smooth activations, gates, splits and transposed layers in 8 bits."""

import io
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, summary
from torch import nn

import torch_armops as armops
from torch_armops._ops import activations
from torch_armops._rewrite.quantization.qparams import QParams
from torch_armops._rewrite.quantization.tables import LARGEST_ERROR, table_for

TOLERANCE = 4e-2
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "saved" / "version-1-excited.pt"
ACTIVATIONS = [
    *(nn.SiLU(), nn.Hardswish(), nn.Sigmoid(), nn.Hardsigmoid(), nn.GELU(), nn.GELU("tanh")),
    *(nn.Tanh(), nn.ELU(), nn.LeakyReLU(0.1)),
]


def quantized(model, *shape, **options):
    x = 4 * torch.rand(shape) - 2
    small = armops.quantize(model.eval(), [(x,)], **options)
    assert_matches(small, model, x, tolerance=TOLERANCE)
    return small, x


def conversions(small, x):
    return [row.operator for row in armops.explain(small, x) if "quantize" in row.operator]


def qparams_of(values):
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 255
    return QParams(scale, -128 - round(low / scale))


@pytest.mark.parametrize("module", ACTIVATIONS, ids=str)
@pytest.mark.parametrize(("low", "high"), [(-0.01, 0.02), (-1, 1), (-4, 4), (-8, 3), (-12, 12), (-900, 40), (0, 7)])
def test_a_table_follows_its_activation(module, low, high):
    """The layer's sums take every value in the range, in steps much finer than the table's."""
    count = 4096
    inputs = torch.linspace(low, high, count, dtype=torch.float64)
    output, activation = qparams_of(module(inputs)), activations.parse(module)
    table = table_for(activation, qparams_of(inputs), output)
    unit = (high - low) / 2**20
    prepared = torch.ops.arm._prepare_convolution(torch.zeros(count, 1, 1, 1, dtype=torch.int8), 1, 0)
    result = torch.ops.arm._convolution(
        *(torch.zeros(1, 1, 1, 1, dtype=torch.int8), prepared, (inputs / unit).round().int(), None),
        *([count, 1, 1, 1], [1, 1], [0] * 4, [1, 1]),
        scales=[unit, 1.0, output.scale],
        zero_points=[0, 0, output.zero_point],
        rounds_once=True,
        **table._asdict(),
    )
    exact = (module(inputs) / output.scale + output.zero_point).clamp(-128, 127)
    assert (result.flatten() - exact).abs().max() <= LARGEST_ERROR + 0.5
    assert F.mse_loss(result.flatten().double(), exact) < F.mse_loss(exact.round(), exact) + 0.25**2


@pytest.mark.parametrize("module", ACTIVATIONS[:5], ids=str)
def test_activations_stay_8_bit(module):
    model = nn.Sequential(conv(4, 16), module, nn.Conv2d(16, 16, 5, groups=16), module, conv(16, 4))
    small, x = quantized(model, 2, 4, 12, 12, fixed_size=True)
    assert conversions(small, x) == ["quantize"]


def test_a_sigmoid_is_not_clipped_to_the_inputs_that_calibration_gave_it():
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Sigmoid(), nn.Linear(1, 1, bias=False)).eval()
    model[0].weight.data, model[2].weight.data = torch.tensor([[5.0, -5.0]]), torch.ones(1, 1)
    x = torch.rand(256, 2).sort().values
    assert_matches(armops.quantize(model, [(x.flip(1),)]), model, x, tolerance=TOLERANCE)


def test_a_curve_too_sharp_for_a_table_is_computed_in_float():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.SiLU(), nn.Linear(1, 1, bias=False)).eval()
    nn.init.ones_(model[0].weight)
    x = torch.linspace(-20, 0, 256)[:, None]
    small = armops.quantize(model, [(x,)])
    assert conversions(small, x) == ["quantize", "quantize"]
    assert "table cannot follow" in armops.explain(small, x)[1].reason
    assert_matches(small, model, x, tolerance=TOLERANCE)


@pytest.mark.parametrize("squash", [torch.sigmoid, F.hardsigmoid])
def test_squeeze_excite_stays_8_bit(squash):
    def function(m, x):
        y = F.silu(m.first(x))
        return m.last(squash(m.excite(F.silu(m.squeeze(y.mean((2, 3), keepdim=True))))) * y)

    model = Net(function, first=conv(4, 20), squeeze=nn.Conv2d(20, 4, 1), excite=nn.Conv2d(4, 20, 1), last=conv(20, 4))
    small, x = quantized(model, 3, 4, 8, 8)
    assert summary(small, x) == [
        *("quantize", "conv2d+silu", "average_pool", "conv2d+silu", f"conv2d+{squash.__name__}", "gate", "conv2d")
    ]
    assert_matches(small, model, x[:1, :, 1:, :7], tolerance=TOLERANCE)


def test_a_gate_that_may_leave_0_to_1_is_a_float_product():
    def function(m, x):
        y = m.first(x).relu()
        return m.last(y * (8 * m.excite(y.mean((2, 3), keepdim=True))))

    small, x = quantized(Net(function, first=conv(), excite=nn.Conv2d(4, 4, 1), last=conv()), 3, 4, 8, 8)
    assert "gate" not in summary(small, x)


def test_splits_sums_and_pools_that_are_concatenated_stay_8_bit(tmp_path):
    def function(m, x):
        parts = list(F.silu(m.first(x)).chunk(2, 1))
        for block in (m.one, m.two):
            parts.append(parts[-1] + F.silu(block(parts[-1])))
        for _ in range(2):
            parts.append(F.max_pool2d(parts[-1], 3, 1, 1))
        return m.last(torch.cat(parts, 1))

    model = Net(function, first=conv(4, 8), one=conv(), two=conv(), last=conv(24, 4))
    small, x = quantized(model, 2, 4, 8, 8)
    assert conversions(small, x) == ["quantize"]
    assert summary(small, x).count("max_pool") == 2
    armops.save(small, tmp_path / "model.safetensors")
    assert torch.equal(armops.load(tmp_path / "model.safetensors")(x), small(x))


def test_tracing_again_gives_the_same_bits():
    def function(m, x):
        a, b = F.hardswish(m.first(x)).chunk(2, 1)
        y = m.up(torch.cat([b, a * m.excite(a.mean((2, 3), keepdim=True)).sigmoid()], 1)).relu()
        return m.last(y) if len(x) > 2 else m.last(y)[:1]

    model = Net(function, first=conv(4, 8), excite=nn.Conv2d(4, 4, 1), up=nn.ConvTranspose2d(8, 4, 2, 2), last=conv())
    small, x = quantized(model, 4, 4, 8, 8)
    with pytest.warns(armops.RetraceWarning):
        assert torch.equal(small(x[:2]), small(x)[:1])


def test_transposed_layers_stay_8_bit():
    model = nn.Sequential(
        conv(), nn.ReLU(), nn.ConvTranspose2d(4, 6, 4, 2, 1), nn.GELU(), nn.ConvTranspose2d(6, 3, 3, 2)
    )
    small, x = quantized(model, 2, 4, 8, 8)
    assert conversions(small, x) == ["quantize"]
    assert {row.dtype for row in armops.explain(small, x)[1:]} == {torch.int8}
    for size in (2, 5):
        assert_matches(small, model, x[..., :size, :3], tolerance=2 * TOLERANCE)


def test_a_version_1_module_keeps_its_arithmetic():
    saved = torch.load(VERSION_1, weights_only=False)
    module, x = torch.load(io.BytesIO(saved["module"]), weights_only=False), saved["input"]
    with pytest.warns(armops.RetraceWarning):
        results = [module(x), module(x[:2])]
    # Its float steps may move a value by one step on another CPU.
    torch.testing.assert_close(results, saved["outputs"], rtol=0, atol=1e-3)
    assert len(conversions(module, x[:2])) == len(conversions(module, x)) > 3


def test_a_version_1_state_dict_loads_although_more_scales_are_shared():
    saved = torch.load(VERSION_1, weights_only=False)
    small = armops.quantize(saved["model"], [(saved["input"],)])
    small.load_state_dict(saved["state_dict"])
    for key, tensor in saved["state_dict"].items():
        if tensor.dtype == torch.int32:
            with pytest.raises(RuntimeError, match=f"state_dict changes {key}"):
                small.load_state_dict(saved["state_dict"] | {key: tensor.flip(0)})
