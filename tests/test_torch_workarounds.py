"""torch still does what each workaround is for. When one of these fails, give that workaround its last version."""

import concurrent.futures
import types

import pytest
import sympy
import torch
import torch.nn.functional as F
from torch import _meta_registrations, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import torch_armops as armops
from torch_armops import _torch
from torch_armops._frontends.export import symbolic
from torch_armops._torch import workarounds

aten = torch.ops.aten


def symbolic_tensor(*shape):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    return mode, mode.from_tensor(torch.ones(shape), static_shapes=False)


def test_a_replacement_is_for_one_thread_and_one_trace():
    owner = types.SimpleNamespace(answer=lambda: "stock")
    stock = owner.answer
    with workarounds.replacing(owner, "answer", lambda: "ours"), concurrent.futures.ThreadPoolExecutor(1) as other:
        assert (owner.answer(), other.submit(owner.answer).result()) == ("ours", "stock")
    assert owner.answer is stock


def test_pooling_tests_a_remainder_in_just_the_versions_named():
    mode, x = symbolic_tensor(9)
    _meta_registrations.div_rtn(x.shape[0] - 2, 2)
    assert bool(mode.shape_env.guards) == workarounds.POOLING_TESTS_REMAINDERS


def test_a_fake_grouped_product_takes_only_bfloat16():
    real = torch.ones(5, 8), torch.ones(2, 6, 8).mT, torch.tensor([2, 5], dtype=torch.int32)
    meta = [each.to("meta") for each in real]
    with pytest.raises(RuntimeError, match="BF16"):
        aten._grouped_mm(*meta)
    with workarounds.grouped_products_of_any_type():
        assert aten._grouped_mm(*meta).stride() == aten._grouped_mm(*real).stride()


def test_pooling_is_changed_only_while_we_trace(monkeypatch):
    def div_rtn(x, y):
        return x // y - 1 if x % y != 0 and bool(x % y < 0) != bool(y < 0) else x // y

    monkeypatch.setattr(_meta_registrations, "div_rtn", div_rtn)
    monkeypatch.setattr(workarounds, "POOLING_TESTS_REMAINDERS", True)
    fast = armops.optimize(nn.Sequential(nn.AvgPool2d(2), nn.MaxPool2d(2, dilation=2)).eval(), torch.ones(2, 3, 16, 16))
    fast(torch.ones(2, 3, 19, 19))
    assert len(fast._programs.all) == 1 and _meta_registrations.div_rtn is div_rtn


def test_a_trace_notes_memory_formats():
    [node] = make_fx(torch.sin, tracing_mode="fake")(torch.ones(3)).graph.output_node().all_input_nodes
    assert node.meta["tensor_meta"].memory_format is not None


def test_a_fake_clamp_runs_other_operators():
    asked, (mode, x) = set(), symbolic_tensor(2, 3)
    workarounds.answer_first(mode, lambda op, args, kwargs: asked.add(op))
    with mode:
        F.hardtanh(x)
    assert len({op for op in asked if op.namespace != "prim"}) > 1


def test_sizes_may_grow_without_limit():
    _, x = symbolic_tensor(99)
    size = x.shape[0]
    for _ in range(3):
        size = (size + torch.sym_max(3 - size % 2, size % 3)) // 2
    with pytest.raises(symbolic.SizesTooComplexError):
        symbolic.require_simple([size])


def test_the_budget_counts_each_distinct_expression_once():
    budget, size = symbolic.Budget(), sympy.Symbol("size")
    ask = budget.counted(lambda expression: None)
    for _ in range(2):
        for number in range(symbolic._BASE_TERMS // 3):
            ask(size + number + 1)
    with pytest.raises(symbolic.SizesTooComplexError):
        ask(size - 1)
    budget.add_operator()
    ask(size - 1)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@torch.no_grad()
def test_an_exported_encoder_computes_its_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    args = torch.randn(1, 3, 4), None, torch.tensor([[False, False, True]])
    assert not encoder(*args)[0, 2].any()
    assert torch.export.export(encoder, args, strict=False).module()(*args)[0, 2].any()


def test_a_fake_recurrent_layer_fixes_its_length():
    (mode, x), layer = symbolic_tensor(5, 2, 3), nn.GRU(3, 4, bias=False)
    weights = [mode.from_tensor(weight.detach(), static_shapes=True) for weight in layer.parameters()]
    with mode:
        aten.gru.input(x, x.new_zeros(1, x.shape[1], 4), weights, False, 1, 0.0, False, False, False)
    assert _torch.expression_of(x.shape[0]) == 5


def test_an_empty_batch_takes_another_path_through_batch_norm():
    ones = torch.ones(2)
    traced = make_fx(lambda x: F.batch_norm(x, ones, ones, ones, ones))(torch.ones(0, 2))
    assert "batch_norm" not in str([node.target for node in traced.graph.nodes])


def test_export_rewinds_the_generator(monkeypatch):
    rewound = []
    monkeypatch.setattr(torch.random, "set_rng_state", rewound.append)
    monkeypatch.setattr(torch, "set_rng_state", rewound.append)
    torch.export.export(nn.ReLU(), (torch.ones(2),), strict=False).run_decompositions({})
    assert rewound


def test_aot_autograd_takes_upsampling_apart():
    targets = []

    def compiler(module, inputs):
        targets.extend(node.target for node in module.graph.nodes)
        return module

    upsample = torch.compile(
        lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
        backend=lambda module, examples: _torch.compile_functional(module, examples, compiler),
    )
    upsample(torch.ones(1, 1, 2, 2))
    assert targets and "upsample" not in str(targets)
