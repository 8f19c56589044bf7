"""The "armops" backend, and our modules under plain torch.compile."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import KINDS, Classifier, Net, PadsBySize, assert_matches, conv, make, norm, operators_run
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import torch_armops as armops
from torch_armops._api.explain import row_of
from torch_armops._frontends.dynamo import graphs
from torch_armops._runtime.timing import time_steps

PREPARING = {"arm::_prepare_convolution", "arm::_prepare_gemm"}
# Inductor compiles C++, which takes too long for every run. aot_eager traces just the same.
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch._dynamo.reset()


def rows_run(compiled, *args):
    """What `explain` would say about the backend's graphs, with "inductor" for each compiled part."""
    rows = []

    def run(binding, *inputs):
        results, steps = time_steps(binding.lowered.runner, vars(binding)["run"], inputs)
        for step in steps:
            rows.append(row_of(step))
            if step.step.operator.endswith("runner:call"):
                rows[-1].operator = "inductor"
        return results

    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        timed = property(
            lambda binding: functools.partial(run, binding), lambda binding, x: vars(binding).update(run=x)
        )
        patch.setattr(graphs._Binding, "run", timed, raising=False)
        compiled(*args)
    return rows


def operators_of(compiled, *args):
    return [
        row.operator for row in rows_run(compiled, *args) if row.operator.startswith(("conv", "linear", "inductor"))
    ]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_fullgraph_with_dynamic_shapes(kind, backend):
    model = make(kind, Classifier())
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    assert_matches(compiled, model, torch.randn(2, 3, 32, 40))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_matches(compiled, model, x := torch.randn(5, 3, 48, 36))
    names = set(operators_run(compiled, x))
    assert names & {"arm::_conv2d_prepared", "arm::_convolution", "arm::_conv2d_int8"}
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
    assert [name for name in names if name.startswith(("arm::", "aten::conv"))] == ["arm::_stretch"]
    assert operators_of(compiled, x) == ["conv2d", "conv2d"]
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
    layers = [operator for operator in operators_of(compiled, x) if operator != "inductor"]
    assert layers == ["conv2d"] * 4 + ["linear"]
    assert {name for name in names if name.startswith("arm::")} == {"arm::_stretch"}
    assert not PREPARING & set(names)


@pytest.mark.slow
def test_backend_fuses_a_layer_whose_size_is_read():
    def function(m, x):
        return F.interpolate(m.norm(m.conv(x)).relu(), scale_factor=2.0)

    model, x = Net(function, conv=conv(stride=2), norm=norm(4)), torch.randn(2, 4, 9, 7)
    compiled = torch.compile(model, backend="armops", dynamic=True)
    assert_matches(compiled, model, x)
    assert [row.fused for row in rows_run(compiled, x) if row.operator == "conv2d"] == [("batch_norm", "relu")]


@pytest.mark.slow
def test_inductor_compiles_the_work_between_stretches_for_every_size():
    def function(m, x):
        y = m.first(x)
        return m.second(y[:, 1:5].cumsum(1).atan() * x.shape[2] + m.offset * 2).cumsum(2)

    model = Net(function, first=conv(4, 8, stride=2), second=conv(), offset=torch.randn(4, 1, 1))
    compiled = torch.compile(model, backend="armops", fullgraph=True, dynamic=True)
    assert_matches(compiled, model, torch.randn(2, 4, 9, 7))
    with torch.compiler.set_stance("fail_on_recompile"):
        model.offset.data.neg_()
        assert_matches(compiled, model, x := torch.randn(3, 4, 14, 11))
        assert operators_of(compiled, x) == ["conv2d", "inductor", "conv2d", "inductor"]
        assert "aten::atan" not in operators_run(compiled, x)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x).unflatten(1, (2, 2)).transpose(1, 2).flatten(1, 2).cumsum(1),
        lambda m, x: m.conv(x).transpose(2, 3).flatten(2)[:, :, None].expand(-1, -1, 3, -1).cumsum(1),
        lambda m, x: m.conv(x.mul_(2)).cumsum(1) + x,
        lambda m, x: (m.conv(x) + torch.tensor([1.0, 2, 3, 4])[:, None, None]).cumsum(1).max(1),
        lambda m, x: m.conv(torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.conv(x),))),
        lambda m, x: m.linear(m.conv(x).permute(0, 2, 3, 1)[x[:, 0] > 0].sin()).cumsum(1),
    ],
    ids=["shuffled", "expanded", "writes its input", "literal and tuple", "branches", "size from data"],
)
def test_backend_hands_values_between_the_runtime_and_inductor(function, dynamic):
    model = Net(function, conv=conv(), linear=nn.Linear(4, 8))
    compiled = torch.compile(model, backend="armops", fullgraph=True, dynamic=dynamic)
    for shape in [(2, 4, 6, 5), (3, 4, 7, 9)][: 1 + dynamic]:
        assert_matches(compiled, model, x := torch.randn(shape))
    ours, theirs = x.clone(), x.clone()
    assert {"conv2d", "inductor"} <= set(operators_of(compiled, ours))
    model(theirs)
    assert torch.equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["flex attention", "another device"])
@torch.no_grad()
def test_backend_fuses_the_layers_of_a_graph_that_our_runtime_cannot_take(obstacle):
    def function(m, x):
        y = m.linear(m.norm(m.conv(x)).relu())
        return (flex_attention(y, y, y), x) if obstacle == "flex attention" else (y, m.elsewhere + 1)

    model = Net(function, conv=conv(4, 4), norm=norm(4), linear=nn.Linear(16, 16))
    model.register_buffer("elsewhere", torch.ones(2, device="meta"))
    # With 8 keys, torch 2.13's own compiled flex attention is wrong on AVX2.
    compiled, x = torch.compile(model, backend="armops", fullgraph=True), torch.randn(1, 4, 16, 16)
    for change in (lambda: None, model.conv.weight.neg_, lambda: model.norm.running_var[:1].fill_(-model.norm.eps)):
        change()
        torch.testing.assert_close(compiled(x)[0], model(x)[0], rtol=1e-4, atol=1e-4, equal_nan=True)
        names = set(operators_run(compiled, x))
        assert {"arm::_convolution", "arm::_gemm_prepared"} <= names
        assert not names & {"aten::convolution", *PREPARING}


@pytest.mark.slow
@torch.no_grad()
def test_inductor_is_told_the_real_shape_of_a_constant_whose_strides_are_seen():
    def function(m, x):
        table = (m.table * 2).t()
        return m.conv(x) + table.as_strided((4, 1, 1), (2, 1, 1)), m.elsewhere + 1

    model = Net(function, conv=conv(4, 4))
    model.register_buffer("table", torch.randn(3, 5))
    model.register_buffer("elsewhere", torch.ones(2, device="meta"))
    compiled, x = torch.compile(model, backend="armops", fullgraph=True), torch.randn(1, 4, 6, 6)
    torch.testing.assert_close(compiled(x)[0], model(x)[0])


@pytest.mark.slow
def test_backend_writes_to_its_input_and_returns_views():
    def function(m, x):
        y = m.conv(x)
        x.copy_(y)
        return y, y[:, 1:]

    model, x = Net(function, conv=conv()), torch.randn(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        expected = model.conv(x)
        whole, part = torch.compile(model, backend="armops", fullgraph=True)(x)
    torch.testing.assert_close([x, whole, part], [expected, expected, expected[:, 1:]])
    assert part.untyped_storage().data_ptr() == whole.data_ptr() != x.data_ptr()


def test_backend_sees_any_write_to_a_tensor_that_it_does_not_prepare():
    model = Net(lambda m, x: m.conv(torch.cat([x, m.table[:2]], 2)), conv=conv(), table=torch.randn(3, 4, 64, 64))
    compiled, x = torch.compile(model, backend="armops", fullgraph=True), torch.randn(2, 4, 3, 64)
    assert_matches(compiled, model, x)
    model.table.data[0, 1, 17, 33] = 100
    assert_matches(compiled, model, x)


def test_backend_options():
    model, x = conv(64, 64).eval(), torch.randn(1, 64, 24, 24)
    [usual] = [row for row in rows_run(torch.compile(model, backend="armops"), x) if row.operator == "conv2d"]
    direct = torch.compile(model, backend="armops", options={"algorithm": "direct"})
    assert "winograd" in usual.algorithm
    assert not any("winograd" in row.algorithm for row in rows_run(direct, x))
    assert_matches(torch.compile(model, backend="armops", mode="max-autotune"), model, x)
    with pytest.raises(Exception, match="no_such_option"), torch.no_grad():
        torch.compile(model, backend="armops", options={"no_such_option": 1})(x)


def test_freezing_reads_the_weights_once():
    model, x = nn.Sequential(conv(), norm(4)).eval(), torch.randn(2, 4, 6, 6)
    compiled, original = torch.compile(model, backend="armops", options={"freezing": True}), copy.deepcopy(model)
    assert_matches(compiled, model, x)
    model[0].weight.data.neg_()
    assert_matches(compiled, original, x)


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
        assert "arm::_stretch" in operators_run(compiled, x)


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
