"""A module prepares its weights once, and again whenever they change."""

import copy
import io
import pickle

import pytest
import torch
from checks import assert_close, assert_equal
from operands import random
from stock import assert_like_stock, operators_run, stock_result
from torch import nn
from torch.nn.utils import parametrizations

import torch_armops as armops

LAYERS = {
    "winograd": (lambda: armops.nn.Conv2d(24, 32, 3, algorithm="winograd"), (1, 24, 10, 10)),
    "depthwise": (lambda: armops.nn.Conv2d(24, 24, 3, groups=24), (1, 24, 6, 6)),
    "linear": (lambda: armops.nn.Linear(200, 150), (3, 200)),
}


@pytest.fixture(params=LAYERS)
def used(request):
    """A layer that has prepared its weights, and its input."""
    build, shape = LAYERS[request.param]
    layer, input = build(), random(*shape)
    with torch.no_grad():
        layer(input)
        yield layer, input


def preparations(layer, input):
    return sum(name.startswith("arm::_prepare") for name in operators_run(layer, input))


def step(optimizer, **options):
    def change(layer):
        layer.weight.grad = torch.randn_like(layer.weight)
        optimizer(layer.parameters(), lr=0.1, **options).step()

    return change


def other_state(layer):
    return {name: torch.randn_like(value) for name, value in layer.state_dict().items()}


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "one element": lambda layer: layer.weight.view(-1)[37].add_(5),
    "one element, detached": lambda layer: layer.weight.detach().view(-1)[37].add_(5),
    "data.copy_": lambda layer: layer.weight.data.copy_(torch.randn_like(layer.weight)),
    "data.neg_": lambda layer: layer.weight.data.neg_(),
    "data =": lambda layer: setattr(layer.weight, "data", torch.randn_like(layer.weight)),
    "numpy": lambda layer: layer.weight.detach().numpy().fill(0.5),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn_like(layer.weight))),
    "swap_tensors": lambda layer: torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.randn_like(layer.weight))),
    "bias": lambda layer: layer.bias.data[0].add_(5),
    "no bias": lambda layer: setattr(layer, "bias", None),
    "reset_parameters": lambda layer: layer.reset_parameters(),
    "load_state_dict": lambda layer: layer.load_state_dict(other_state(layer)),
    "load_state_dict, assign": lambda layer: layer.load_state_dict(other_state(layer), assign=True),
    "through bfloat16": lambda layer: layer.bfloat16().float(),
    "SGD": step(torch.optim.SGD),
    "SGD, foreach": step(torch.optim.SGD, foreach=True),
    "SGD, fused": step(torch.optim.SGD, fused=True),
    "AdamW, fused": step(torch.optim.AdamW, fused=True),
    "spectral_norm": lambda layer: parametrizations.spectral_norm(layer).eval(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(used, change):
    layer, input = used
    before = layer(input)
    CHANGES[change](layer)
    assert_like_stock(layer, input)
    assert not torch.equal(layer(input), before)


def test_unchanged_weights_are_prepared_once(used):
    layer, input = used
    assert preparations(layer, input) == 0
    layer.weight.mul_(2)
    assert [preparations(layer, input) for _ in range(3)] == [1, 0, 0]


def test_prepare_mends_a_write_behind_autograds_back(used):
    layer, input = used
    layer.weight.data.view(-1)[37] = 5
    layer.prepare()
    assert_like_stock(layer, input)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_new_type(used, dtype):
    layer, input = used
    assert_like_stock(layer.to(dtype), input.to(dtype))


def test_a_parametrisation_follows_its_own_parameters(used):
    layer, input = used
    assert_like_stock(parametrizations.weight_norm(layer), input)
    layer.parametrizations.weight.original0.data[0] *= 3
    assert_like_stock(layer, input)


def test_a_layer_made_in_inference_mode(used):
    with torch.inference_mode():
        layer, input = copy.deepcopy(used[0]), used[1]
        assert layer.weight.is_inference()
        assert_like_stock(layer, input)
        layer.weight.mul_(2)
        assert_like_stock(layer, input)


def test_weights_prepared_in_inference_mode_serve_outside_it(used):
    layer, input = used
    layer.weight.mul_(2)
    with torch.inference_mode():
        assert_like_stock(layer, input)
    assert_like_stock(layer, input)
    with torch.enable_grad():
        assert layer(input).requires_grad


def test_functional_call(used):
    layer, input = used
    other = copy.deepcopy(layer)
    other.reset_parameters()
    assert_close(torch.func.functional_call(layer, dict(other.named_parameters()), input), stock_result(other, input))
    assert_like_stock(layer, input)


@torch.no_grad()
def test_layers_that_view_one_storage_differently():
    first, second, input = armops.nn.Linear(8, 8), armops.nn.Linear(8, 8), random(2, 8)
    second.weight = nn.Parameter(first.weight.T)
    for layer in (first, second, first):
        assert_like_stock(layer, input)


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded])
def test_a_copy_is_unaffected_by_the_original(used, duplicate):
    layer, input = used
    expected, duplicated = layer(input), duplicate(layer)
    layer.weight.zero_()
    assert_like_stock(layer, input)
    assert_equal(duplicated(input), expected)


def test_a_pickle_holds_no_prepared_weights(used):
    assert len(pickle.dumps(used[0])) < used[0].weight.nbytes + 4096
