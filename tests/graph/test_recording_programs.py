"""When a recording is rewritten, what its program then serves, and when recording stops."""

import gc
import logging
import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, accelerated_pair, assert_matches, conv, flushes, norm, operators_run, summary
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import torch_armops as armops
from torch_armops._frontends.recording import pacing, rewriter, structures
from torch_armops._ops import cache

TORCHS_LAYERS = {"aten::convolution", "aten::addmm", "aten::mm", "aten::bmm"}


@pytest.fixture
def rewrites(monkeypatch):
    """A list that grows by the length of each piece that is rewritten, but for single layers."""
    lengths, rewrite = [], rewriter.rewrite

    def counted(piece, *args):
        lengths.extend([len(piece.operations)] if len(piece.operations) > 1 else [])
        return rewrite(piece, *args)

    monkeypatch.setattr(rewriter, "rewrite", counted)
    return lengths


def prepared_from(weight):
    return [fold.value for fold in cache.forms_of(weight)._folded.values()]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = self.qkv(self.norm(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        return x + self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(x.shape))


def test_it_runs_on_our_layers_until_it_has_earned_its_rewrite(rewrites, caplog):
    (fast, stock), x = accelerated_pair(Classifier()), torch.randn(8, 3, 128, 128)
    first = set(operators_run(fast, x))
    assert not first & TORCHS_LAYERS and "aten::relu" in first and rewrites == []
    with caplog.at_level(logging.INFO, "torch_armops"):
        for _ in range(6):
            assert_matches(fast, stock, x)
    assert len(rewrites) == 1 and "aten::relu" not in operators_run(fast, x)
    assert [record.getMessage().split()[0] for record in caplog.records] == ["rewrote"]


@pytest.mark.usefixtures("at_first_sight")
class TestOneProgram:
    def test_serves_other_sizes_on_the_same_prepared_weights(self, rewrites):
        fast, stock = accelerated_pair(Classifier())
        for batch, height, width in [(2, 40, 40), (3, 50, 61), (5, 33, 47), (2, 64, 21), (4, 40, 40)]:
            assert_matches(fast, stock, torch.randn(batch, 3, height, width))
        assert len(rewrites) == 2
        assert [tensor.dtype for tensor in prepared_from(fast.stem[0].weight)] == [torch.uint8]

    def test_serves_a_growing_cache_and_a_moving_slice(self, rewrites):
        def forward(m, token, keys):
            token = token + m.positions[keys.shape[1]]
            keys = torch.cat([keys, m.key(token)], 1)
            return F.scaled_dot_product_attention(m.query(token), keys, keys), keys[:, -2:], keys

        layers = {"key": nn.Linear(8, 8), "query": nn.Linear(8, 8), "positions": torch.randn(20, 8)}
        fast, stock = accelerated_pair(Net(forward, **layers))
        for length in range(2, 20):
            assert_matches(fast, stock, torch.randn(1, 1, 8), torch.randn(1, length, 8))
        assert len(rewrites) == 2

    def test_serves_other_scalars_though_the_first_was_folded(self, rewrites):
        fast, stock = accelerated_pair(Net(lambda m, x, gain: m.conv(x * gain) * gain + gain, conv=conv()))
        x = torch.randn(1, 4, 5, 5)
        for gain in (2.0, 2.0, 3.0, -0.5, 1.0, 2.0, 1e-3):
            assert_matches(fast, stock, x, gain)
        assert len(rewrites) == 2

    def test_is_not_used_where_sizes_that_were_equal_differ(self):
        def forward(m, x, y):
            return F.avg_pool2d(m.conv(x), 4), m.conv(x)[..., : y.shape[-2], : y.shape[-1]] + y

        fast, stock = accelerated_pair(Net(forward, conv=conv()))
        for side, other in [(4, 4), (5, 5), (6, 6), (8, 3), (8, 8), (9, 2), (4, 4)]:
            assert_matches(fast, stock, torch.randn(2, 4, side, side), torch.randn(2, 4, other, other))

    def test_rewrites_a_block_that_repeats_once_and_runs_as_one_call(self, rewrites):
        fast, stock = accelerated_pair(nn.Sequential(*[Block() for _ in range(20)]).eval())
        assert_matches(fast, stock, x := torch.randn(2, 5, 16))
        assert sum(rewrites) < 60 and flushes(fast, x) == []
        assert operators_run(fast, x).count("arm::_stretch") == 1

    def test_binds_what_follows_from_weights_once(self):
        def forward(m, x):
            return m.conv(x) * (1 + m.gain.exp()).view(-1, 1, 1)

        fast, stock = accelerated_pair(Net(forward, conv=weight_norm(conv()), gain=torch.randn(4)))
        assert_matches(fast, stock, x := torch.randn(2, 4, 5, 5))
        assert summary(fast, x)[0] == "conv2d+scale" and not {"aten::exp", "aten::norm"} & set(operators_run(fast, x))

    def test_reads_a_buffer_that_keeps_changing_as_an_input(self):
        def forward(m, x):
            m.level.add_(1)
            return m.conv(x) * m.level

        stock = Net(forward, conv=conv())
        stock.register_buffer("level", torch.ones(4, 1, 1))
        fast, x = accelerated_pair(stock)[0], torch.randn(2, 4, 5, 5)
        for _ in range(8):
            assert_matches(fast, stock, x)
        assert not any(name.startswith("arm::_prepare") for name in operators_run(fast, x))


def test_precision_holds_from_the_first_call_on_the_same_weights():
    stock, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)).eval(), torch.randn(4, 64)
    fast = accelerated_pair(stock, precision="bfloat16")[0]
    with torch.no_grad():
        first = fast(x)
        assert 1e-4 < (first - stock(x)).abs().max() < 2e-2
        before = prepared_from(fast[0].weight)
        armops.explain(fast, x)
        assert [*map(id, prepared_from(fast[0].weight))] == [*map(id, before)] != []
        torch.testing.assert_close(fast(x), first, rtol=0, atol=5e-3)


@pytest.mark.usefixtures("call_by_call")
def test_layers_that_differ_only_in_a_folded_scalar_stay_apart():
    fast, stock = accelerated_pair(Net(lambda m, x, gain: F.linear(x, m.weight * gain), weight=torch.randn(4, 4)))
    for gain in (2.0, 3.0):
        assert_matches(fast, stock, torch.randn(2, 4), gain)


def test_a_long_recording_is_rewritten_over_several_calls(rewrites, monkeypatch):
    monkeypatch.setattr(structures, "_PATIENCE", 1e-9)
    monkeypatch.setattr(pacing.Tally, "operations_to_rewrite", 1)
    monkeypatch.setattr(pacing.Pacing, "note", lambda *_: None)
    layers = [nn.Sequential(conv(kernel=kernel), norm(4), nn.ReLU()) for kernel in (1, 1, 3, 3, 5, 5, 1)]
    fast, stock = accelerated_pair(nn.Sequential(*layers).eval())
    counts = [assert_matches(fast, stock, torch.randn(1, 4, 5, 5)) or len(rewrites) for _ in range(8)]
    assert counts[:4] == [0, 1, 2, 3] and counts[-1] == counts[-2]


def test_a_failed_rewrite_is_logged_and_runs_call_by_call(monkeypatch, caplog):
    monkeypatch.setattr(structures, "_PATIENCE", 1e-9)
    monkeypatch.setattr(rewriter.Rewriter, "rewrite", lambda *_: 1 / 0)
    fast, stock = accelerated_pair(Classifier())
    for _ in range(3):
        assert_matches(fast, stock, x := torch.randn(4, 3, 64, 64))
    assert ["ZeroDivisionError" in record.getMessage() for record in caplog.records] == [True]
    assert not TORCHS_LAYERS & set(operators_run(fast, x))


def kinds_of_result(forward, inputs):
    """Whether each call was recorded."""
    kinds = []

    def noting(m, x):
        kinds.append(type(y := forward(m, x)) is not torch.Tensor)
        return y

    model = armops.accelerate(Net(noting, layer=nn.Linear(64, 64)))
    with torch.no_grad():
        for x in inputs:
            model(x)
    return kinds, model


def test_tiny_calls_stop_being_recorded_until_a_large_one_comes():
    small, large = torch.randn(1, 64), torch.randn(4096, 64)
    kinds, model = kinds_of_result(lambda m, x: m.layer(x).relu(), [small] * 50 + [large] * 5 + [small] * 5)
    assert sum(kinds[:50]) == 3 and all(kinds[50:55]) and not kinds[-1]
    assert any("too small" in row.reason for row in armops.explain(model, small))


def test_calls_that_never_repeat_stop_being_recorded():
    rng = random.Random(0)

    def forward(m, x):
        for _ in range(12):
            x = rng.choice([torch.relu, torch.tanh, torch.neg, torch.abs])(m.layer(x))
        return x

    kinds, _ = kinds_of_result(forward, [torch.randn(256, 64)] * 40)
    assert sum(kinds) == 8


@pytest.mark.usefixtures("either_pace")
@torch.no_grad()
def test_what_is_kept_is_bounded(monkeypatch):
    for module, name, limit in [(structures, "_MAX_NEW", 4), (rewriter, "_MAX_OPERATIONS", 50)]:
        monkeypatch.setattr(module, name, limit)

    def forward(m, x, choices):
        for choice in f"{choices:06b}":
            x = (torch.relu, torch.tanh)[int(choice)](m.layer(x))
        return x

    model, counts = armops.accelerate(Net(forward, layer=nn.Linear(8, 8))), []
    for choices in range(40):
        model(torch.randn(3, 8), choices)
        if choices in (19, 39):
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 300


@pytest.mark.usefixtures("call_by_call")
def test_a_long_loop_is_flushed_on_the_way():
    def forward(m, x):
        x = m.layer(x)
        for _ in range(9000):
            x = x.neg()
        return x, type(m.layer(x)).__name__

    fast, stock = accelerated_pair(Net(forward, layer=nn.Linear(2, 2)))
    with torch.no_grad():
        result, kind = fast(x := torch.randn(1, 2))
        assert kind == "Pending" and torch.allclose(result, stock(x)[0])


def test_it_imports_neither_dynamo_nor_sympy():
    program = """
import sys, torch, torch_armops as armops
from torch import nn

layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.ConvTranspose2d(8, 8, 2, 2), nn.Upsample(scale_factor=2)
model = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(2), nn.AdaptiveAvgPool1d(8), nn.Linear(8, 8), nn.GRU(8, 8))
armops.accelerate(model.eval())
for size in (9, 10):
    with torch.no_grad():
        model(torch.randn(2, 3, size, size))
    armops.explain(model, torch.randn(2, 3, size, size))
print([name for name in ("sympy", "torch._dynamo") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
