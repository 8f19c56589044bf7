"""Handing a converted model to tools that know only torch's layers."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import torch_armops as armops


class Named(nn.Conv2d):
    pass


class Derived(armops.nn.Conv2d):
    pass


def small_model():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.ReLU(), nn.Linear(6, 2)).eval()


def test_restore_undoes_convert():
    layers = [nn.Conv2d(3, 4, 1), Named(4, 4, 1), nn.LazyConv2d(4, 1), nn.LazyLinear(4), nn.Linear(4, 4)]
    model, x = nn.Sequential(*layers), torch.randn(2, 3, 5, 5)
    before = [(type(layer), set(vars(layer))) for layer in model]
    assert armops.restore(armops.convert(model, fast_math=True, algorithm="direct")) is model
    assert [(type(layer), set(vars(layer))) for layer in model] == before
    model(x)
    assert b"torch_armops" not in pickle.dumps(model)


def test_restore_keeps_parameters_hooks_and_parametrisations():
    model, x = nn.Sequential(parametrizations.weight_norm(nn.Conv2d(3, 4, 1))), torch.randn(2, 3, 5, 5)
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    expected, parameters = model(x), list(map(id, model.parameters()))
    armops.restore(armops.convert(model))
    assert torch.equal(model(x), expected)
    assert list(map(id, model.parameters())) == parameters
    assert type(parametrize.remove_parametrizations(model[0], "weight")) is nn.Conv2d


def test_restore_takes_our_own_layers_and_leaves_derived_ones():
    model = armops.restore(nn.Sequential(armops.nn.Linear(2, 2), Derived(1, 1, 1, algorithm="direct")))
    assert [type(layer) for layer in model] == [nn.Linear, Derived]
    assert model[1].algorithm == "direct"
    with pytest.raises(TypeError, match="model is a list"):
        armops.restore([])


@pytest.mark.filterwarnings("ignore")
def test_restored_model_can_be_scripted(jit):
    model, x = small_model(), torch.randn(2, 3, 5, 6)
    torch.testing.assert_close(jit.script(armops.restore(armops.convert(copy.deepcopy(model))))(x), model(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("grad", [False, True])
def test_converted_model_exports_to_onnx(dynamo, grad):
    reference = pytest.importorskip("onnx.reference")
    model, x, file = armops.convert(small_model()), torch.randn(2, 3, 5, 6), io.BytesIO()
    with torch.set_grad_enabled(grad):
        program = torch.onnx.export(model, (x,), None if dynamo else file, input_names=["x"], dynamo=dynamo)
    [result] = reference.ReferenceEvaluator(program.model_proto if dynamo else file.getvalue()).run(
        None, {"x": x.numpy()}
    )
    torch.testing.assert_close(torch.from_numpy(result), model(x))


def test_a_linear_layer_keeps_an_attribute_that_only_convolutions_take():
    layer = nn.Linear(2, 2)
    layer.algorithm = "mine"
    assert armops.restore(armops.convert(layer, algorithm="direct")).algorithm == "mine"
