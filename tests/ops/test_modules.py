import copy

import pytest
import torch
from checks import assert_close, assert_equal, significant_strides
from operands import FLOATS, LAYOUTS, laid_out, random
from stock import assert_like_stock, operators_run, stock_result
from torch import nn

import torch_armops as armops


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_layers_run_on_our_kernels(dtype, isa):
    assert_like_stock(armops.nn.Conv2d(5, 15, 3, groups=5, dtype=dtype), random(1, 5, 9, 9, dtype=dtype))
    assert_like_stock(armops.nn.Conv2d(8, 20, 3, padding=1, dtype=dtype), random(2, 8, 9, 9, dtype=dtype))
    assert_like_stock(armops.nn.Linear(20, 35, dtype=dtype), random(2, 3, 20, dtype=dtype))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": (1, 2)},
        {"kernel_size": (2, 3), "padding": "same", "dilation": (1, 2)},
        {"kernel_size": 4, "padding": "same", "bias": False},
        {"kernel_size": 1, "padding": "valid"},
        {"kernel_size": (3, 5), "padding": (2, 1), "stride": (2, 3), "groups": 2},
    ],
    ids=str,
)
def test_arguments_and_padding_modes(options, mode):
    layer = armops.nn.Conv2d(4, 6, padding_mode=mode, **options)
    for shape in [(2, 4, 7, 8), (4, 7, 8), (0, 4, 7, 8)]:
        assert_like_stock(layer, random(*shape))


@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS[:5])
@pytest.mark.parametrize(("channels", "kernel"), [(4, 3), (4, 1), (1, 3)])
def test_output_layout_is_that_of_torch(channels, kernel, layout, weight_format):
    layer = armops.nn.Conv2d(channels, 6, kernel).to(memory_format=weight_format)
    input = laid_out(random(2, channels, 7, 8), layout)
    assert significant_strides(layer(input)) == significant_strides(torch.conv2d(input, layer.weight))
    assert_like_stock(layer, input)


@pytest.mark.parametrize("shape", [(20,), (1, 20), (2, 3, 4, 20), (0, 20), (2, 0, 20)], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_linear_takes_any_leading_dimensions(shape, bias):
    for layout in LAYOUTS[:5]:
        assert_like_stock(armops.nn.Linear(20, 35, bias), laid_out(random(*shape), layout))


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize(("inputs", "outputs"), [(0, 1), (1, 0), (0, 0)])
def test_linear_with_no_features(inputs, outputs):
    layer = armops.nn.Linear(inputs, outputs)
    layer.bias.fill_(3)
    assert_equal(layer(random(2, inputs)), torch.full((2, outputs), 3.0))


@pytest.mark.parametrize(
    ("name", "arguments", "shape"), [("Conv2d", (4, 6, 3), (1, 4, 5, 5)), ("Linear", (4, 6), (2, 4))]
)
class TestDropIn:
    def test_state_dict_and_repr_are_torchs(self, name, arguments, shape):
        stock, ours, input = getattr(nn, name)(*arguments), getattr(armops.nn, name)(*arguments), random(*shape)
        ours(input)
        assert isinstance(ours, type(stock))
        assert (list(ours.state_dict()), list(ours.buffers()), repr(ours)) == (["weight", "bias"], [], repr(stock))
        stock.load_state_dict(ours.state_dict())
        assert_close(ours(input), stock.double()(input.double()))

    def test_other_types_and_devices_use_torch(self, name, arguments, shape):
        for dtype in (torch.float64, torch.complex64):
            stock, ours = [getattr(library, name)(*arguments, dtype=dtype) for library in (nn, armops.nn)]
            ours.load_state_dict(stock.state_dict())
            input = torch.randn(shape, dtype=dtype)
            assert_equal(ours(input), stock(input))
        on_meta = getattr(armops.nn, name)(*arguments, device="meta")
        assert on_meta(torch.empty(shape, device="meta")).shape == stock(input).shape

    def test_a_steady_call_is_one_operator_and_no_planning(self, name, arguments, shape, monkeypatch):
        layer, input = getattr(armops.nn, name)(*arguments), random(*shape)
        layer(input)
        monkeypatch.delattr(armops._native.extension, "plan")
        assert operators_run(layer, input) == [{"Conv2d": "arm::_convolution", "Linear": "arm::_gemm_prepared"}[name]]

    def test_a_wrong_input_raises_and_leaves_the_layer_usable(self, name, arguments, shape):
        layer, input = getattr(armops.nn, name)(*arguments), random(*shape)
        for wrong in (input[:, :3], input.half(), input.long(), input.sum()):
            with pytest.raises(RuntimeError):
                layer(wrong)
        assert_like_stock(layer, input)


def test_options_choose_the_algorithm():
    layer, input = armops.nn.Conv2d(64, 64, 3, padding=1), random(1, 64, 96, 96)
    results = []
    for layer.algorithm, layer.fast_math in [("direct", False), (None, False), (None, True)]:
        results.append(layer(input))
        assert_close(results[-1], stock_result(layer, input), fast_math=layer.fast_math)
    assert_equal(results[0], armops.conv2d(input, layer.weight, layer.bias, padding=1, algorithm="direct"))
    assert not torch.equal(results[0], results[1]) and not torch.equal(results[1], results[2])
    assert repr(armops.nn.Conv2d(1, 1, 1, fast_math=True, algorithm="direct")).endswith(
        "fast_math=True, algorithm='direct')"
    )


def test_geometry_edited_in_place_is_obeyed():
    layer, input = armops.nn.Conv2d(16, 16, 3), random(1, 16, 20, 20)
    for name, value in [("stride", (1, 1)), ("padding", (2, 1)), ("dilation", (2, 2)), ("stride", [2, 1])]:
        setattr(layer, name, value)
        assert_like_stock(layer, input)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("window", [(2,), (3, 2, 1), ((3, 2), (1, 2), (1, 0), (2, 1)), ((2,), ())], ids=str)
def test_max_pool(window, ceil_mode):
    stock = torch.nn.MaxPool2d(*window, ceil_mode=ceil_mode)
    ours = armops.convert(copy.deepcopy(stock))
    image = torch.randn(2, 5, 9, 8)
    image[0, 0, 3, 3] = torch.nan
    for x in (image, image[:, :1], image[..., :5, :2], image.half(), image[0], image[:0], image.double()):
        for input in (x, x.mT.contiguous().mT, x.movedim(-3, -1).contiguous().movedim(-1, -3)):
            torch.testing.assert_close(ours(input), stock(input), rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert armops.explain(ours, (image,))[0].algorithm == "pool"


def test_max_pool_leaves_indices_and_gradients_to_torch():
    x = torch.randn(1, 2, 4, 4, requires_grad=True)
    assert armops.nn.MaxPool2d(2, return_indices=True)(x.detach())[1].dtype == torch.int64
    with torch.enable_grad():
        armops.nn.MaxPool2d(2)(x).sum().backward()
    assert x.grad.sum() == 8
    assert type(armops.restore(armops.nn.MaxPool2d(2))) is torch.nn.MaxPool2d


def test_max_pool_can_be_scripted(jit):
    x = torch.randn(1, 2, 4, 4)
    assert torch.equal(jit.script(armops.nn.MaxPool2d(2))(x), torch.nn.MaxPool2d(2)(x))


def test_linear_can_skip_its_initialisation():
    assert torch.nn.utils.skip_init(armops.nn.Linear, 3, 4).weight.shape == (4, 3)


@pytest.mark.parametrize("name", sorted({*armops.nn.__all__} - {"MaxPool2d", "RNN", "GRU", "LSTM"}))  # As torch's.
def test_skip_init(name):
    arguments = (3, 8, 3) if name.startswith("Conv") else (3, 8)
    ours, stock = (torch.nn.utils.skip_init(getattr(source, name), *arguments) for source in (armops.nn, torch.nn))
    assert [x.shape for x in ours.parameters()] == [x.shape for x in stock.parameters()]
    assert type(ours) is getattr(armops.nn, name) and all(x.is_cpu for x in ours.parameters())
