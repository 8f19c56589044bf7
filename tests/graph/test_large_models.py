"""A large model gives up some of its fastest forms, to stay within a small multiple of its weights."""

import copy

import pytest
import torch
from torch import nn

import torch_armops as armops
from torch_armops._ops import cache, memory
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.planning import plan_convolution

arm = torch.ops.arm


def sized(channels, side, dtype=torch.float32):
    weight = torch.empty(channels, channels, 3, 3, dtype=dtype, device="meta")
    input = torch.empty(1, channels, side, side, dtype=dtype, device="meta")
    return memory.SizedLayer(input, weight, Convolution.of_conv2d(weight.shape, padding=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shapes", [[(512, 14)] * 42, [(256, 56)] * 100, [(2048, 28)] * 2, [(128, 56), (1024, 14)] * 8])
def test_the_prepared_weights_fit(shapes, dtype):
    layers = [sized(*shape, dtype) for shape in shapes]
    forms = memory.leaner_forms(layers, [])
    prepared = [arm._prepare_convolution(x.weight, 1, forms.get(i, x.plan().form)) for i, x in enumerate(layers)]
    assert sum(each.nbytes for each in prepared) <= 2.2 * sum(layer.weight.nbytes for layer in layers)


def test_a_small_model_or_one_of_large_matrices_keeps_its_fastest_forms():
    assert memory.leaner_forms([sized(256, 56)] * 30, []) == {}
    assert memory.leaner_forms([sized(256, 56)] * 40, [torch.empty(8192, 8192, device="meta")]) == {}


def test_weights_that_are_transformed_on_each_call_give_the_same_bits(isa):
    input, weight = torch.randn(2, 48, 60, 60), torch.randn(48, 48, 3, 3)
    layer = Convolution.of_conv2d(weight.shape, padding=1, algorithm=2)
    lean = plan_convolution(input, weight, layer, byte_price=1e6).form
    transient, stored = [arm._prepare_convolution(weight, 1, form) for form in (lean, lean & ~(1 << 17))]
    assert transient.nbytes < 1.1 * weight.nbytes < stored.nbytes
    assert torch.equal(*[arm._convolution(input, each, None, None, *layer) for each in (transient, stored)])


@pytest.mark.parametrize(
    "make", [armops.convert, armops.accelerate, lambda model: torch.compile(model, backend="armops")]
)
def test_a_large_model_that_keeps_its_weights_stores_no_larger_ones(make, monkeypatch):
    monkeypatch.setattr(memory, "_LARGE_MODEL_BYTES", 0)
    model = nn.Sequential(*[nn.Conv2d(64, 64, 3, padding=1) for _ in range(3)]).eval()
    stock, fast = copy.deepcopy(model), make(model)
    with torch.no_grad():
        for side in (40, 40, 9, 40):
            input = torch.randn(1, 64, side, side)
            torch.testing.assert_close(fast(input), stock(input), atol=1e-5, rtol=1e-4)
            for layer in (*model, *stock) if side == 9 else ():
                layer.weight.mul_(1.1)
    for layer in model:
        forms = cache.forms_of(layer.weight)
        prepared = [*forms._prepared.values(), *[fold.value for fold in forms._folded.values()]]
        assert layer.weight.nbytes < sum(each.nbytes for each in prepared) < 1.1 * layer.weight.nbytes


def test_optimize_and_load_make_the_same_choice(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_LARGE_MODEL_BYTES", 0)
    model, input = (
        nn.Sequential(*[nn.Conv2d(64, 64, 3, padding=1) for _ in range(4)]).eval(),
        torch.randn(1, 64, 40, 40),
    )
    fast = armops.optimize(model, (input,))
    armops.save(fast, tmp_path / "model")
    loaded = armops.load(tmp_path / "model")
    for module in (fast, loaded):
        assert sum(x.nbytes for x in module.buffers()) <= 2.21 * sum(x.nbytes for x in model.parameters())
    with torch.no_grad():
        torch.testing.assert_close(fast(input), model(input), atol=1e-5, rtol=1e-4)
        assert torch.equal(loaded(input), fast(input))
