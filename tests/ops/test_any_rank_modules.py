"""Conv1d, Conv3d and the transposed convolutions, beside torch's own in float64."""

import copy
import io
import pickle

import pytest
import torch
from checks import assert_close, assert_equal, significant_strides
from operands import FLOATS, random
from stock import operators_run
from torch import nn

import torch_armops as armops

TRANSPOSED = ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]
NAMES = ["Conv1d", "Conv3d", *TRANSPOSED]
every_class = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def layer_and_input(name, *, library=armops.nn, channels=(4, 6), kernel=3, dtype=torch.float32, **options):
    layer = getattr(library, name)(*channels, kernel, dtype=dtype, **options)
    return layer, random(2, channels[0], *(5, 6, 7)[-int(name[-2]) :], dtype=dtype)


def stock_result(layer, input, *args):
    return armops.restore(copy.deepcopy(layer)).double()(input.double(), *args)


def runs_ours(layer, *args):
    operators = operators_run(layer, *args)
    return "arm::_convolution" in operators and not any(name.startswith("aten::conv") for name in operators)


def assert_ours_and_like_stock(layer, input, *args):
    assert runs_ours(layer, input, *args)
    assert_close(layer(input, *args), stock_result(layer, input, *args), input.dtype)


@pytest.mark.emulated
@every_class
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_layers_run_on_our_kernels(name, dtype):
    layer, input = layer_and_input(name, dtype=dtype, stride=2, padding=1, dilation=2, groups=2)
    for each in (input, input[0], input[:0]):
        assert_ours_and_like_stock(layer, each)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("name", TRANSPOSED[:2])
def test_a_transposed_layer_that_crops_everything_does_as_torch_does(name, groups):
    stock = getattr(nn, name)(4, 8, 2, stride=2, padding=1, groups=groups).eval()
    input, ours = random(2, 4, *(5, 1)[-int(name[-2]) :]), armops.convert(copy.deepcopy(stock))
    try:
        expected = stock(input)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            ours(input)
    else:
        assert ours(input).shape == expected.shape


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Conv1d", {"padding": 2, "groups": 4, "channels": (4, 8)}),
        ("Conv1d", {"padding": "same", "kernel": 4, "bias": False}),
        ("Conv3d", {"padding": (1, 0, 2), "stride": (1, 2, 3)}),
        ("Conv3d", {"padding": "same", "kernel": (2, 3, 4), "dilation": (3, 2, 1)}),
        ("Conv3d", {"padding": "valid"}),
    ],
    ids=str,
)
def test_padding_modes(name, options, mode):
    layer, input = layer_and_input(name, padding_mode=mode, **options)
    assert_ours_and_like_stock(layer, input)
    assert_ours_and_like_stock(layer, input[0])


@pytest.mark.parametrize("name", TRANSPOSED)
def test_output_size_and_output_padding(name):
    layer, input = layer_and_input(name, stride=3, padding=1, output_padding=1)
    assert_ours_and_like_stock(layer, input)
    largest = [3 * size for size in input.shape[2:]]
    for each, size in [(input, largest), (input, [2, 6, *largest]), (input[0], largest)]:
        assert_ours_and_like_stock(layer, each, size)
    with pytest.raises(ValueError, match="valid sizes range"):
        layer(input, output_size=[size + 1 for size in largest])
    layer.output_padding = (3,) * len(largest)
    with pytest.raises(RuntimeError, match=r"output_padding is \(3,"):
        layer(input)


@every_class
@pytest.mark.parametrize("kernel", [1, 3])
def test_output_layout_is_that_of_torch(name, kernel):
    layer, input = layer_and_input(name, kernel=kernel, stride=2)
    for weight_is_last in (False, True):
        if weight_is_last and input.dim() > 3:
            layer.to(memory_format=torch.channels_last if input.dim() == 4 else torch.channels_last_3d)
        for each in (input, input.movedim(1, -1).contiguous().movedim(-1, 1), input[..., ::2]):
            expected = armops.restore(copy.deepcopy(layer))(each)
            assert significant_strides(layer(each)) == significant_strides(expected)
            assert_ours_and_like_stock(layer, each)


@pytest.mark.parametrize("name", ["Conv1d", "Conv3d", "ConvTranspose1d", "ConvTranspose3d"])
@pytest.mark.parametrize("options", [{"kernel": 1}, {"padding": 1}, {"padding": 2, "dilation": 2}])
@pytest.mark.parametrize("channels", [1, 4])
def test_output_layout_follows_the_kernel_that_torch_would_pick(name, options, channels):
    layer, input = layer_and_input(name, channels=(channels, 6), **options)
    stock = armops.restore(copy.deepcopy(layer))
    for each in (input, input[:1], input[:1, ..., :1]):
        last = torch.empty_permuted(each.shape, [0, *range(2, each.dim()), 1]).copy_(each)
        for laid_out in (each, last):
            assert significant_strides(layer(laid_out)) == significant_strides(stock(laid_out))


@every_class
class TestDropIn:
    @pytest.mark.filterwarnings("ignore:.*torch.jit")
    def test_it_can_be_scripted_and_stays_ours(self, name, jit):
        layer, input = layer_and_input(name, library=nn, stride=2)
        model = nn.Sequential(layer, nn.ReLU())
        expected, file = model(input), io.BytesIO()
        jit.save(jit.script(armops.convert(model)), file)
        assert_equal(jit.load(io.BytesIO(file.getvalue()))(input), expected)
        assert "arm::_convolution" in operators_run(model, input)

    def test_state_dict_repr_and_pickle(self, name):
        (ours, input), (stock, _) = layer_and_input(name), layer_and_input(name, library=nn)
        expected = ours(input)
        assert isinstance(ours, type(stock))
        assert (list(ours.state_dict()), list(ours.buffers()), repr(ours)) == (["weight", "bias"], [], repr(stock))
        assert b"_any_rank" not in pickle.dumps(ours)
        assert_equal(pickle.loads(pickle.dumps(ours))(input), expected)

    def test_other_types_and_devices_use_torch(self, name):
        layer, input = layer_and_input(name, dtype=torch.float64)
        expected = stock_result(layer, input)
        assert_equal(layer(input), expected)
        assert layer.to("meta")(input.to("meta")).shape == expected.shape

    def test_a_steady_call_is_one_operator_and_no_planning(self, name, monkeypatch):
        layer, input = layer_and_input(name)
        layer(input)
        monkeypatch.delattr(armops._native.extension, "plan")
        assert operators_run(layer, input) == ["arm::_convolution"]

    def test_a_wrong_input_raises_and_leaves_the_layer_usable(self, name):
        layer, input = layer_and_input(name)
        for wrong in (input[:, :3], input.half(), input.long(), input.sum(), input[None], input[..., :0]):
            with pytest.raises(RuntimeError):
                layer(wrong)
        assert_ours_and_like_stock(layer, input)

    def test_changes_are_obeyed(self, name):
        layer, input = layer_and_input(name)
        changes = [
            lambda: layer.weight.mul_(2),
            lambda: layer.weight.data.normal_(),
            lambda: (layer.weight.data.view(-1)[7].add_(5), layer.prepare()),
            lambda: setattr(layer, "stride", 2),
            lambda: setattr(layer, "dilation", [2]),
            lambda: setattr(layer, "padding", (1,)),
        ]
        for change in changes:
            layer(input)
            change()
            assert_ours_and_like_stock(layer, input)

    def test_it_trains_as_torchs_does(self, name):
        ours, input = layer_and_input(name, stride=2)
        stock = armops.restore(copy.deepcopy(ours))
        for layer in (ours, stock):
            layer(input)
            with torch.enable_grad():
                layer(input).square().mean().backward()
            torch.optim.SGD(layer.parameters(), lr=1).step()
        assert_equal(ours.weight, stock.weight)
        assert_ours_and_like_stock(ours, input)

    def test_autocast(self, name):
        layer, input = layer_and_input(name)
        with torch.autocast("cpu", torch.bfloat16):
            assert runs_ours(layer, input)
            output = layer(input)
            assert output.dtype == armops.restore(copy.deepcopy(layer))(input).dtype
        assert_close(output, stock_result(layer.bfloat16(), input.bfloat16()), torch.bfloat16)

    def test_transforms_and_tracers_get_torchs_operator(self, name):
        layer, input = layer_and_input(name)
        expected = stock_result(layer, input)
        assert_close(torch.vmap(layer)(input), expected)
        for traced in (torch.export.export(layer, (input,)).module(), torch.fx.symbolic_trace(nn.Sequential(layer))):
            assert not runs_ours(traced, input)
            assert_close(traced(input), expected)

    def test_a_computed_weight(self, name):
        layer, input = layer_and_input(name, library=nn)
        armops.convert(nn.utils.parametrizations.weight_norm(layer))
        for _ in range(2):
            assert_ours_and_like_stock(layer, input)
            layer.parametrizations.weight.original0[0] *= 3

    def test_convert_and_restore(self, name):
        layer, input = layer_and_input(name, library=nn)
        lazy, before = getattr(nn, f"Lazy{name}")(6, 3), set(vars(layer))
        for each in armops.convert(nn.Sequential(layer, lazy), fast_math=True, algorithm="direct"):
            each(input)
            assert (type(each), each.fast_math, each.algorithm) == (getattr(armops.nn, name), True, "direct")
            assert_ours_and_like_stock(each, input)
            assert type(armops.restore(each)) is getattr(nn, name)
        assert set(vars(layer)) == before

    def test_explain(self, name):
        layer, input = layer_and_input(name, library=nn, stride=2)
        assert armops.explain(layer, input)[0].reason == "not converted or optimized"
        for each in (input, input[0]):
            row = armops.explain(armops.convert(layer), each)[0]
            assert (row.algorithm, row.reason) == ("transposed" if layer.transposed else "direct", "")


@pytest.mark.parametrize("name", ["Conv3d", *TRANSPOSED])
def test_depthwise_layers_without_a_kernel_stay_with_torch(name):
    layer, input = layer_and_input(name, channels=(4, 8), groups=4)
    assert not runs_ours(layer, input)
    assert_close(layer(input), stock_result(layer, input))
    assert "depthwise layers have no prepared form" in armops.explain(layer, input)[0].reason


def test_one_weight_tied_to_an_ordinary_and_a_transposed_layer():
    layers, input = [armops.nn.Conv2d(4, 4, 3, 2), armops.nn.ConvTranspose2d(4, 4, 3, 2)], random(1, 4, 7, 7)
    layers[1].weight = layers[0].weight
    for layer in layers * 2:
        assert_close(layer(input), stock_result(layer, input))


def test_algorithm_rules_winograd_out():
    layer, input = armops.nn.Conv3d(32, 32, 3, padding=1), random(1, 32, 3, 24, 24)
    for layer.algorithm, expected in [(None, "winograd"), ("direct", "direct")]:
        assert armops.explain(layer, input)[0].algorithm.startswith(expected)
        assert_ours_and_like_stock(layer, input)
