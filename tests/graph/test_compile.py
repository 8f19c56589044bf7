"""The "armops" backend, and our modules under plain torch.compile."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import KINDS, Classifier, Net, PadsBySize, assert_matches, conv, make, norm, operators_run
from torch import nn

import torch_armops as armops
from torch_armops._ops import activations
from torch_armops._ops.encoding import Layer

PREPARING = {"arm::_prepare_conv2d", "arm::_prepare_gemm"}
# Inductor compiles C++, which takes too long for every run. aot_eager traces just the same.
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_fullgraph_with_dynamic_shapes(kind, backend):
    model = make(kind, Classifier())
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    assert_matches(compiled, model, torch.randn(2, 3, 32, 40))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches(compiled, model, x := torch.randn(5, 3, 48, 36))
    names = set(operators_run(compiled, x))
    assert names & {"arm::_conv2d_prepared", "arm::_conv2d_int8"}
    assert not names & PREPARING


def test_compiled_converted_model_notices_new_weights():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    converted = armops.convert(copy.deepcopy(model))
    compiled = torch.compile(converted, backend="aot_eager", fullgraph=True)
    assert_matches(compiled, model, x)
    for each in (model, converted):
        each.stem[0].weight.data.mul_(2)
        each.head.weight.data.neg_()
    assert_matches(compiled, model, x)


def test_compiled_frozen_module_never_runs_outside_its_guards():
    model = PadsBySize()
    compiled = torch.compile(armops.optimize(model, (torch.randn(2, 3, 8, 8),)), backend="aot_eager")
    for size in (8, 9, 9):
        assert_matches(compiled, model, torch.randn(2, 3, size, size))


@pytest.mark.slow
def test_compiled_frozen_module_with_structures():
    model = Net(lambda m, x, gain: {"y": [m.conv(x) * gain["value"], None]}, conv=conv())
    inputs = {"x": torch.randn(2, 4, 5, 5), "gain": {"value": torch.randn(5)}}
    assert_matches(torch.compile(armops.optimize(model, inputs), backend="aot_eager", fullgraph=True), model, **inputs)


def test_backend_notices_every_folded_tensor():
    """Only our operators are left in this graph, so Inductor has no C++ to compile."""
    layers = conv(), norm(4), nn.ReLU(inplace=True), conv(bias=False)
    model, x = nn.Sequential(*layers).eval(), torch.randn(2, 4, 6, 6)
    compiled = torch.compile(model, backend="armops", fullgraph=True)
    assert_matches(compiled, model, x)
    for tensor in model.state_dict().values():
        tensor.data.mul_(2)
        assert_matches(compiled, model, x)
    names = operators_run(compiled, x)
    assert names.count("arm::_conv2d_prepared") == 2
    assert not PREPARING & set(names)
    # Dynamo reuses the graph for another model of the same shape.
    other = nn.Sequential(conv(), norm(4), nn.ReLU(inplace=True), conv(bias=False)).eval()
    assert_matches(torch.compile(other, backend="armops"), other, x)
    assert_matches(compiled, model, x)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("converted", [False, True])
def test_backend_on_a_whole_model(dynamic, converted):
    model = Classifier()
    target = armops.convert(copy.deepcopy(model)) if converted else model
    compiled = torch.compile(target, backend="armops", fullgraph=True, dynamic=dynamic)
    for shape in [(2, 3, 32, 40), (5, 3, 48, 36), (1, 3, 16, 16)]:
        assert_matches(compiled, model, x := torch.randn(shape))
    names = operators_run(compiled, x)
    assert [names.count(f"arm::{name}") for name in ("_conv2d_prepared", "_gemm_prepared", "_pool2d")] == [4, 1, 1]
    assert not PREPARING & set(names)


@pytest.mark.slow
def test_backend_fuses_a_layer_whose_size_is_read():
    def function(m, x):
        return F.interpolate(m.norm(m.conv(x)).relu(), scale_factor=2.0)

    model, x = Net(function, conv=conv(stride=2), norm=norm(4)), torch.randn(2, 4, 9, 7)
    compiled = torch.compile(model, backend="armops", dynamic=True)
    assert_matches(compiled, model, x)
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        compiled(x)
    [event] = [event for event in profile.events() if event.name == "arm::_conv2d_prepared"]
    assert Layer(*event.concrete_inputs[2]).activation == activations.parse("relu").code


def test_freezing_tells_models_of_one_shape_apart():
    """Dynamo gives them all one graph."""
    x = torch.randn(2, 4, 6, 6)
    for _ in range(3):  # A new model may take the addresses of one that was dropped.
        models = [nn.Sequential(conv(), norm(4)).eval() for _ in range(2)]
        for model in models * 2:
            assert_matches(torch.compile(model, backend="armops", options={"freezing": True}), model, x)


@pytest.mark.slow
def test_backend_with_freezing():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(model, backend="armops", options={"fast_math": True})
        assert_matches(compiled, model, x, tolerance=1e-4)
        original = copy.deepcopy(model)
        model.head.weight.data.zero_()
        assert_matches(compiled, original, x, tolerance=1e-4)
        assert "arm::_conv2d_prepared" in operators_run(compiled, x)


@pytest.mark.slow
def test_backend_with_shared_weights_and_graph_breaks():
    def function(m, x):
        y = m.first(m.conv(x)) + m.second(m.conv(x[:, :, :1]))
        torch._dynamo.graph_break()
        tokens = m.linear(y.flatten(2).transpose(1, 2))[:, None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens), y.view(2, -1)

    model = Net(function, conv=conv(), first=norm(4), second=norm(4), linear=nn.Linear(4, 8))
    compiled, x = torch.compile(model, backend="armops"), torch.randn(2, 4, 6, 6)
    assert_matches(compiled, model, x)
    assert not PREPARING & set(operators_run(compiled, x))


@pytest.mark.slow
def test_backend_under_autocast():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    compiled = torch.compile(model, backend="armops")
    with torch.autocast("cpu"):
        assert_matches(compiled, model, x, tolerance=4e-2)  # Five layers of 8e-3.
        assert not PREPARING & set(operators_run(compiled, x))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["armops", "inductor"])
def test_training(backend):
    stock, x, labels = Classifier().train(), torch.randn(8, 3, 16, 16), torch.randint(10, (8,))
    ours = copy.deepcopy(stock)
    compiled = torch.compile(ours if backend == "armops" else armops.convert(ours), backend=backend, fullgraph=True)

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for _ in range(4):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), labels)).backward()
            optimizer.step()
            yield loss.item()

    assert list(losses(compiled)) == pytest.approx(list(losses(stock)), rel=1e-4)
    assert_matches(compiled.eval(), stock.eval(), x, tolerance=1e-4)
