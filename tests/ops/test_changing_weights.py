"""A module prepares its weights once, and again whenever they change."""

import copy
import ctypes
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from checks import assert_close, assert_equal
from operands import random
from stock import assert_like_stock, operators_run, stock_result
from torch import nn
from torch.nn.utils import parametrizations

import torch_armops as armops
from torch_armops._ops import changes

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
    "one element through data": lambda layer: layer.weight.data.view(-1)[37].add_(5),
    "one element through NumPy": lambda layer: layer.weight.detach().numpy().put(37, 5),
    "one element through DLPack": lambda layer: torch.from_dlpack(layer.weight.detach()).view(-1)[37].add_(5),
    "one element through a pointer": lambda layer: ctypes.memmove(layer.weight.data_ptr() + 148, b"\0\0\xa0\x40", 4),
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


def test_prepare_keeps_the_answer(used):
    layer, input = used
    layer.prepare()
    assert_like_stock(layer, input)


def from_numpy(layer, _):
    array = layer.weight.detach().numpy().copy()
    layer.weight.data = torch.from_numpy(array)
    return array


def in_a_mapped_array(layer, folder):
    np.save(folder / "weight.npy", layer.weight.detach().numpy())
    array = np.load(folder / "weight.npy", mmap_mode="c")
    layer.weight.data = torch.from_numpy(array)
    return array


ARRAYS = {
    "numpy": lambda layer, _: layer.weight.detach().numpy(),
    "DLPack": lambda layer, _: np.from_dlpack(layer.weight.detach()),
    "from_numpy": from_numpy,
    "mapped": in_a_mapped_array,
    "shared": lambda layer, _: np.ctypeslib.as_array(
        (ctypes.c_float * layer.weight.numel()).from_address(layer.share_memory().weight.data_ptr())
    ),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_that_was_taken_earlier_may_write_at_any_time(used, kind, tmp_path):
    layer, input = used
    array = ARRAYS[kind](layer, tmp_path)
    for place in (37, 38):
        layer(input)
        assert preparations(layer, input) == 0
        ctypes.c_float.from_address(array.ctypes.data + 4 * place).value = 5
        assert layer.weight.view(-1)[place] == 5
        assert_like_stock(layer, input)


def test_reading_a_weight_prepares_nothing(used):
    layer, input = used
    kept = layer.state_dict(), copy.deepcopy(layer), layer.weight.sum(), layer.weight.T
    assert preparations(layer, input) == 0
    layer.weight.mul_(2)
    layer(input)
    assert changes.watch(layer.weight)[0] is layer.weight, f"it is compared in full because of {len(kept)} readers"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mappings")
def test_a_mapped_checkpoint_needs_no_comparing(used, tmp_path):
    layer, input = used
    safetensors.torch.save_file(layer.state_dict(), tmp_path / "layer.safetensors")
    layer.load_state_dict(safetensors.torch.load_file(tmp_path / "layer.safetensors"), assign=True)
    assert_like_stock(layer, input)
    assert changes.watch(layer.weight)[0] is layer.weight


def test_layers_that_share_a_weight_each_notice(used):
    layer, input = used
    other = copy.copy(layer)
    fast = armops.accelerate(nn.Sequential(copy.copy(layer)))
    for place in range(3):
        layer.weight.data.view(-1)[place] = 5
        for each in (layer, other, fast):
            assert_close(each(input), stock_result(layer, input))


def test_threads_prepare_and_read_one_weight_at_once(used):
    layer, input = used
    for _ in range(20):
        layer.weight.data.view(-1)[37] += 1
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(torch.no_grad()(layer), [input] * 8))
        for result in results:
            assert_close(result, stock_result(layer, input))


def test_a_fused_step_that_changes_one_row():
    for make in (armops.convert, armops.accelerate, lambda model: torch.compile(model, backend="armops")):
        stock, x = nn.Sequential(nn.Linear(256, 1000)).eval(), torch.randn(1, 256)
        model, (weight, bias) = make(stock), stock.parameters()
        with torch.no_grad():
            model(x)
            weight.grad = torch.zeros_like(weight).index_fill_(0, torch.tensor(7), 1)
            torch.optim.Adam([weight], lr=0.1, fused=True).step()
            assert_close(model(x), torch.nn.functional.linear(x.double(), weight.double(), bias.double()))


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
