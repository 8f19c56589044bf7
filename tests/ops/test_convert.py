import copy
import pickle

import pytest
import torch
from checks import assert_close, assert_equal
from operands import random
from stock import assert_like_stock, operators_run
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import torch_armops as armops


class Doubling(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


class Named(nn.Linear):
    def name(self):
        return "named"


def model():
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.Conv2d(8, 4, 1))
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), block, nn.Flatten(), nn.Linear(100, 10)).eval()


@pytest.mark.emulated
@torch.no_grad()
def test_a_converted_model_gives_the_same_answer(isa):
    stock, input = model(), random(2, 3, 7, 7)
    assert_close(armops.convert(copy.deepcopy(stock))(input), stock.double()(input.double()))


@torch.no_grad()
def test_no_stock_layer_is_left():
    ours, input = armops.convert(model()), random(2, 3, 7, 7)
    ours(input)
    names = operators_run(ours, input)
    assert (names.count("arm::_convolution"), names.count("arm::_gemm_prepared")) == (3, 1)
    assert not {"aten::conv2d", "aten::convolution", "aten::linear"} & set(names)


def test_works_in_place_and_keeps_modules_parameters_and_state_dict():
    stock = model()
    before = [*stock.modules(), *stock.parameters()], list(stock.state_dict())
    assert armops.convert(stock) is stock
    assert list(map(id, before[0])) == list(map(id, [*stock.modules(), *stock.parameters()]))
    assert before[1] == list(stock.state_dict())


@torch.no_grad()
def test_hooks_still_run_and_can_be_removed():
    layer, input = nn.Linear(4, 4), random(2, 4)
    plain = layer(input * 2).double()
    layer.register_forward_pre_hook(lambda module, args: args[0] * 2)
    handle = layer.register_forward_hook(lambda module, args, output: output + 1)
    assert type(armops.convert(layer)) is armops.nn.Linear
    assert_close(layer(input), plain + 1)
    handle.remove()
    assert_close(layer(input), plain)


def test_layers_with_their_own_forward_are_left_alone():
    patched = nn.Linear(2, 2)
    patched.forward = lambda input: input
    converted = armops.convert(nn.Sequential(Doubling(1, 1, 1), patched, nn.Bilinear(1, 1, 1)))
    assert [type(layer) for layer in converted] == [Doubling, nn.Linear, nn.Bilinear]


@torch.no_grad()
def test_other_subclasses_keep_their_methods_and_still_pickle():
    layer = pickle.loads(pickle.dumps(armops.convert(Named(4, 4))))
    assert isinstance(layer, Named) and isinstance(layer, armops.nn.Linear)
    assert layer.name() == "named"
    assert_like_stock(layer, random(2, 4))


def test_converting_again_changes_only_fast_math():
    converted = armops.convert(nn.Sequential(nn.Conv2d(1, 1, 3), Named(2, 2)), fast_math=True)
    types = [type(layer) for layer in converted]
    assert converted[0].fast_math
    assert [type(layer) for layer in armops.convert(converted)] == types
    assert not converted[0].fast_math


@torch.no_grad()
def test_lazy_layers_become_ours():
    converted = armops.convert(nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyLinear(5)), fast_math=True)
    converted(random(1, 3, 6, 6))
    assert [type(layer) for layer in converted] == [armops.nn.Conv2d, armops.nn.Linear]
    assert converted[0].fast_math


@torch.no_grad()
def test_parametrised_layers_stay_ours_when_the_parametrisation_goes():
    layer, input = armops.convert(parametrizations.weight_norm(nn.Conv2d(3, 4, 3))), random(1, 3, 6, 6)
    assert_like_stock(layer, input)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is armops.nn.Conv2d
    assert_like_stock(layer, input)


@torch.no_grad()
def test_pruning_after_a_call():
    layer, input = armops.convert(nn.Linear(4, 4, bias=False)), random(2, 4)
    layer(input)
    prune.l1_unstructured(layer, "weight", 1.0)
    assert_equal(layer(input), torch.zeros(2, 4))


@torch.no_grad()
def test_a_transformer_layer():
    stock, input = nn.TransformerEncoderLayer(16, 2, 32, dropout=0), random(5, 2, 16)
    assert_close(armops.convert(copy.deepcopy(stock))(input), stock.double()(input.double()))


@torch.no_grad()
def test_autocast_gives_torchs_type_after_a_stock_layer():
    stock, input = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.Linear(5, 6)), random(1, 3, 9, 9)
    ours = nn.Sequential(stock[0], armops.convert(copy.deepcopy(stock[1:])))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(input), stock(input), rtol=0, atol=8e-3)
    assert_close(ours(input), stock.double()(input.double()))


def test_only_modules_are_taken():
    with pytest.raises(TypeError, match="model is a dict"):
        armops.convert({})
