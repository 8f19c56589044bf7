"""A later trace reuses a prepared weight only with the folds that went into it, whatever fusions exist by then."""

import copy
import io
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, error, norm, optimized, summary
from torch import nn

import torch_armops as armops
from torch_armops._rewrite import patterns
from torch_armops._rewrite.lineage import Fold
from torch_armops._rewrite.nodes import aten
from torch_armops._rewrite.passes import fusions, layers, weight_math
from torch_armops._rewrite.passes.folds import Folded

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "saved" / "version-1" / "retracing"


def opened(name):
    return torch.load(VERSION_1 / f"{name}.pt", weights_only=False)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


POSITIONS = {
    "slice": lambda m, x: m.linear(x) + m.table[: x.shape[1]],
    "slice, then a scale": lambda m, x: (m.linear(x) + m.table[: x.shape[1]]) * 3,
    "embedding": lambda m, x: m.linear(x) * F.embedding(torch.arange(x.shape[1]), m.table),
    "divided by the length": lambda m, x: m.linear(x) / x.shape[1],
}


@pytest.mark.parametrize("name", POSITIONS)
@pytest.mark.parametrize("lengths", [(5, 1), (1, 5)])
def test_a_length_of_one(name, lengths):
    model = Net(POSITIONS[name], linear=nn.Linear(8, 8), table=torch.randn(16, 8))
    fast = optimized(model, torch.randn(2, lengths[0], 8))
    assert_matches(fast, model, torch.randn(2, lengths[1], 8))


@pytest.mark.parametrize("kind", ["float", "int8", "dynamic"])
def test_a_bias_is_made_again(kind):
    def function(m, x):
        y = m.linear(x)
        return (y + (m.first if x.shape[1] > 4 else m.second)) * 2 if x.shape[1] > 2 else y * 2

    model = Net(function, linear=nn.Linear(8, 8), first=torch.randn(8), second=torch.randn(8))
    x = torch.rand(16, 5, 8)
    fast = armops.optimize(model, (x,)) if kind == "float" else armops.quantize(model, [x], dynamic=kind == "dynamic")
    for length in (5, 3, 2):
        assert_matches(fast, model, x[:, :length].contiguous(), tolerance=2e-5 if kind == "float" else 1e-2)


def test_calls_of_a_shared_weight_keep_their_own_folds():
    def function(m, x):
        x = x[..., : int(x.shape[3])]
        dilated = F.conv2d(x, m.conv.weight, padding=2, dilation=2)
        return m.first(m.conv(x)), m.second(m.conv(x)), m.conv(x), m.conv(x[:, :, :2]) + 1, dilated

    model = Net(function, conv=conv(), first=norm(4), second=norm(4))
    fast = optimized(model, torch.randn(2, 4, 6, 6))
    assert_matches(fast, model, torch.randn(2, 4, 6, 7))
    assert sum(buffer.dtype == torch.uint8 for buffer in fast.buffers()) == 4


@patterns.rule("neg", patterns.call(aten.neg.default, patterns.tensor("output")))
def negation(match, tail):
    tail.require_affine()
    folded = Folded(tail.layer, tail.user)
    folded.scale(folded.per_channel(-1.0))
    fusions._fold(tail.folder, folded, Fold("negate", (), changes_weight=True))
    tail.absorb("neg")


def test_a_new_fusion_leaves_an_old_module_alone(monkeypatch):
    model = Net(lambda m, x: -m.norm(m.conv(x[..., : int(x.shape[3])])), conv=conv(), norm=norm(4))
    old, x = optimized(model, torch.randn(2, 4, 6, 6)), torch.randn(2, 4, 6, 7)
    monkeypatch.setattr(fusions, "_AFTER", (*fusions._AFTER, negation))
    assert summary(optimized(model, x), x)[0] == "conv2d+batch_norm+neg"
    assert_matches(old, model, x)
    assert summary(old, x)[:2] == ["conv2d+batch_norm", "neg"]
    assert armops.explain(old, x)[0].not_fused == ("neg: the weights were prepared without it",)


@pytest.mark.parametrize(("quantizes", "tolerance"), [(False, 2e-5), (True, 4e-2)])
def test_a_layer_that_torch_ran_is_prepared_from_what_was_kept(quantizes, tolerance, monkeypatch):
    def function(m, x):
        return m.linear(m.norm(m.conv(x[..., : int(x.shape[3])])).mean((2, 3)))

    model = Net(function, conv=conv(), norm=norm(4), linear=nn.Linear(4, 4))
    example, x = torch.rand(16, 4, 6, 6), torch.rand(2, 4, 6, 7)
    with monkeypatch.context() as patch:
        patch.setattr(layers, "_TORCH_CONVOLUTIONS", ())
        old = armops.quantize(model, [example]) if quantizes else armops.optimize(model, (example,))
    assert_matches(old, model, x, tolerance=tolerance)
    assert summary(old, x)[0] == "conv2d+batch_norm"


@pytest.mark.parametrize("name", ["float", "int8"])
def test_version_1_module_can_be_saved_again(name):
    module, expected = saved_and_loaded(opened(name)), opened("expected")
    assert error(module(expected["inputs"][1]), expected[name][1]) <= (2e-5 if name == "float" else 4e-3)


@pytest.mark.parametrize("name", ["float", "int8", "dynamic"])
def test_version_1_weight_is_not_reused_with_other_constants(name):
    module = opened(name)
    module._origin.model().stem_norm.eps = 1.0
    with pytest.raises(RuntimeError, match=r"uses stem.* in another way"):
        module(opened("expected")["inputs"][1])


@pytest.fixture(scope="module")
def frozen_today():
    model, x = opened("model"), opened("expected")["inputs"][0]
    return {
        "float": armops.optimize(
            model, (x,), algorithm="direct"
        ),  # Its prepared forms may differ, as another CPU's do.
        "float16": armops.optimize(copy.deepcopy(model).half(), (x.half(),)),
        "int8": armops.quantize(model, [x]),
        "dynamic": armops.quantize(model, [x], dynamic=True),
    }


@pytest.mark.parametrize("name", ["float", "float16", "int8", "dynamic"])
def test_version_1_state_dict_loads(name, frozen_today):
    nn.Sequential(frozen_today[name]).load_state_dict(nn.Sequential(opened(name)).state_dict())


def test_version_1_state_dict_with_any_other_value_is_refused(frozen_today):
    state = opened("float_state_dict")
    for key, tensor in state.items():
        changed = tensor.clone()
        (changed[64:].view(torch.float32) if tensor.dtype == torch.uint8 else changed.view(-1))[0] += 0.1
        with pytest.raises(RuntimeError, match=f"state_dict changes {key}"):
            frozen_today["float"].load_state_dict(state | {key: changed})


def test_version_1_state_dict_with_a_fold_that_is_now_refused(monkeypatch):
    monkeypatch.setattr(weight_math, "_FAINTEST_HALF_CHANNEL", 1e3)
    x = opened("expected")["inputs"][0].half()
    module = armops.optimize(opened("model").half(), (x,))
    with pytest.warns(UserWarning, match="cannot be checked; the module keeps its own weights"):
        module.load_state_dict(opened("float16").state_dict())


def test_buffers_are_named_after_their_weights(frozen_today):
    assert {"stem_weight", "stem_bias", "head_weight", "head_bias"} <= set(frozen_today["float"].state_dict())


def test_a_batch_norm_of_one_channel_is_folded_again_where_every_size_is_1():
    model = nn.Sequential(nn.Conv1d(1, 1, 1), nn.BatchNorm1d(1)).eval()
    fast = armops.optimize(model, (torch.randn(3, 1, 6),))
    with pytest.warns(armops.RetraceWarning):
        assert_matches(fast, model, torch.randn(1, 1, 1))
