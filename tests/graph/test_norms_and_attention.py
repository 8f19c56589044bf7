"""Each spelling of a norm, a softmax, a product, attention and an embedding reaches our operator, at any size."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, norm, operators_run
from torch import nn

import torch_armops as armops
from torch_armops._rewrite import pipeline
from torch_armops._rewrite.nodes import note
from torch_armops._rewrite.passes.strides import restore_strides


def rms(m, x):
    return m.weight * (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def channels_first_norm(m, x):
    mean = x.mean(1, keepdim=True)
    x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)
    return F.gelu(m.weight[:, None, None] * x + m.bias[:, None, None])


def variance_norm(m, x):
    return (x - x.mean(-1, keepdim=True)) * (x.var(-1, unbiased=False, keepdim=True) + 1e-5).rsqrt() + m.bias


def heads(x, count=2):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def later(x):
    return x[:, None, None, :, 0] > x[:, None, :, None, 0]


def grouped(m, x):
    shared = heads(x[..., :4])
    batch, count, length, depth = shared.shape
    repeated = shared[:, :, None].expand(batch, count, 2, length, depth).reshape(batch, 2 * count, length, depth)
    return F.softmax(heads(x, 4) @ repeated.mT * 0.5 + x[:, None, None, :, 1], -1, dtype=torch.float32) @ repeated


def filled(m, x):
    scores = (heads(x) @ heads(x).transpose(-1, -2) / math.sqrt(4)).masked_fill(later(x), -1e9)
    return F.dropout(scores.softmax(-1), 0.1, False) @ heads(x)


def by_einsum(m, x):
    weights = torch.einsum("bhid,bhjd->bhij", heads(x) * 0.5, heads(x)).softmax(-1)
    return torch.einsum("bhij,bhjd->bhid", weights, heads(x))


def with_weights(m, x):
    weights = (x @ x.mT).softmax(-1)
    return weights @ x, weights


def vectors():
    return {"weight": torch.randn(8), "bias": torch.randn(8)}


def multihead(**options):
    layer = nn.MultiheadAttention(8, 2, batch_first=True)
    return Net(lambda m, x: m.layer(x, x[:, 1:], x[:, 1:], key_padding_mask=x[:, 1:, 0] > 9, **options)[0], layer=layer)


IMAGES, TOKENS, VOLUMES = [(2, 8, 5, 6), (3, 8, 7, 4)], [(2, 5, 8), (3, 7, 8)], [(2, 8, 3, 4, 5), (3, 8, 4, 5, 3)]
SDPA = F.scaled_dot_product_attention
# A model, two shapes of input, and what our operators other than layers do.
CASES = {
    "layer norm": (
        lambda: Net(lambda m, x: (m.norm(x + x.flip(1)) + x).relu(), norm=nn.LayerNorm(8)),
        TOKENS,
        ["layer_norm+add before+add+relu"],
    ),
    "layer norm 2d": (
        lambda: Net(lambda m, x: F.silu(F.layer_norm(m.conv(x).movedim(1, 3), [8]).movedim(3, 1)), conv=conv(8, 8)),
        IMAGES,
        ["layer_norm+silu"],
    ),
    "rms norm": (lambda: nn.RMSNorm(8), TOKENS, ["rms_norm"]),
    "spelt rms norm": (lambda: Net(rms, **vectors()), TOKENS, ["rms_norm"]),
    "spelt layer norm": (lambda: Net(channels_first_norm, **vectors()), IMAGES, ["layer_norm+gelu"]),
    "norm by variance": (lambda: Net(variance_norm, **vectors()), TOKENS, ["layer_norm"]),
    "group norm": (
        lambda: Net(
            lambda m, x: F.silu(F.group_norm(m.conv(x), 2, m.weight, m.bias)) + x, conv=conv(8, 8), **vectors()
        ),
        IMAGES,
        ["group_norm+silu+add"],
    ),
    "instance norm": (
        lambda: nn.Sequential(norm(8, nn.InstanceNorm3d, affine=True), nn.LeakyReLU(), nn.Softmax(1)),
        VOLUMES,
        ["instance_norm+leaky_relu", "softmax"],
    ),
    "log softmax": (lambda: nn.LogSoftmax(-1), TOKENS, ["log_softmax"]),
    "causal": (lambda: Net(lambda m, x: SDPA(*[heads(x)] * 3, is_causal=True)), TOKENS, ["attention+causal"]),
    "masked rows": (lambda: Net(lambda m, x: SDPA(*[heads(x)] * 3, later(x), scale=0.3)), TOKENS, ["attention+mask"]),
    "no heads": (lambda: Net(lambda m, x: SDPA(x[0], x[1], x[1])), TOKENS, ["attention"]),
    "shared heads": (
        lambda: Net(lambda m, x: SDPA(heads(x, 4), *[heads(x[..., :4])] * 2, enable_gqa=True)),
        TOKENS,
        ["attention"],
    ),
    "repeated heads": (lambda: Net(grouped), TOKENS, ["attention+mask"]),
    "masked fill": (lambda: Net(filled), TOKENS, ["attention+mask"]),
    "einsum attention": (lambda: Net(by_einsum), TOKENS, ["attention"]),
    "multihead": (multihead, TOKENS, ["attention+mask"]),
    "multihead without weights": (lambda: multihead(need_weights=False), TOKENS, ["attention+mask"]),
    "weights that are used": (lambda: Net(with_weights), TOKENS, ["matmul", "softmax", "matmul"]),
    "baddbmm": (
        lambda: Net(lambda m, x: x[..., :1].baddbmm(x, x.mT, beta=2, alpha=0.1).tanh()),
        TOKENS,
        ["matmul+tanh"],
    ),
}
OURS = ("layer_norm", "rms_norm", "group_norm", "instance_norm", "softmax", "log_softmax", "attention", "matmul")


def rows_of_ours(fast, x):
    rows = [row for row in armops.explain(fast, (x,)) if row.operator in OURS]
    assert all(row.algorithm != "torch" for row in rows)
    return ["+".join((row.operator, *row.fused)) for row in rows]


@pytest.mark.parametrize("name", CASES)
def test_optimize(name, tmp_path):
    make, shapes, expected = CASES[name]
    model = make().eval()
    fast = armops.optimize(model, (torch.randn(shapes[0]),))
    assert rows_of_ours(fast, torch.randn(shapes[0])) == expected
    armops.save(fast, tmp_path / "model.safetensors")
    with warnings.catch_warnings():
        warnings.simplefilter("error", armops.RetraceWarning)
        assert_matches(fast, model, torch.randn(shapes[0]))
        assert_matches(armops.load(tmp_path / "model.safetensors"), model, torch.randn(shapes[1]))


COMPILED = ["layer norm", "rms norm", "group norm", "instance norm", "masked rows", "no heads", "repeated heads"]


@pytest.mark.parametrize("name", [*COMPILED, "multihead"])
def test_compile(name, monkeypatch):
    make, shapes, expected = CASES[name]
    model, kinds = make().eval(), []

    def record(graph):
        kinds.extend(note(node).kind for node in graph.nodes if str(node.target).startswith("arm."))
        restore_strides(graph)

    monkeypatch.setattr(pipeline, "restore_strides", record)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="armops")
    for shape in shapes:
        with torch.no_grad():
            x = torch.randn(shape)
            torch.testing.assert_close(compiled(x), model(x), rtol=2e-5, atol=2e-5)
    assert [kind for kind in kinds if kind in OURS] == [each.partition("+")[0] for each in expected] * 2


@pytest.mark.parametrize("equation", ["abc,abd->adc", "abc,dbc->da", "abc,dec->eabd", "abc,abc->a", "abc,c->ba"])
def test_einsum(equation):
    sizes = dict(zip("abcde", range(2, 7), strict=True))
    operands = [torch.randn([sizes[letter] for letter in term]) for term in equation.partition("-")[0].split(",")]
    model = Net(lambda m, a, b: torch.einsum(equation, a, b))
    fast = armops.optimize(model, tuple(operands), fixed_size=True)
    assert_matches(fast, model, *operands)
    assert "aten::einsum" not in operators_run(fast, *operands)


def test_a_layer_norm_and_a_softmax_over_channels_run_in_bands():
    def forward(m, x):
        return m.last(F.layer_norm(m.first(x).movedim(1, 3), [32]).movedim(3, 1).softmax(1))

    torch.set_num_threads(1)
    model, x = Net(forward, first=conv(3, 32, 1), last=conv(32, 2)), torch.randn(1, 3, 384, 384)
    fast = armops.optimize(model, (x,), fixed_size=True)
    assert_matches(fast, model, x)
    assert [row.in_bands for row in armops.explain(fast, (x,)) if row.operator in OURS] == [True, True]


def test_a_fully_masked_row_stays_nan_where_the_model_spells_out_its_softmax():
    model = Net(lambda m, x, mask: (x @ x.mT).masked_fill(mask, -math.inf).softmax(-1) @ x)
    x, mask = torch.randn(2, 4, 8), torch.zeros(4, 4, dtype=torch.bool)
    fast = armops.optimize(model, (x, mask), fixed_size=True)
    mask[1] = True
    torch.testing.assert_close(fast(x, mask), model(x, mask), equal_nan=True)


def test_an_index_out_of_range_raises_from_a_stretch_and_leaves_it_usable():
    model = nn.Sequential(nn.Embedding(10, 8), nn.LayerNorm(8), nn.Linear(8, 3)).eval()
    tokens = torch.randint(10, (2, 5))
    fast = armops.optimize(model, (tokens,))
    assert "aten::embedding" not in operators_run(fast, tokens)
    for bad in (10, -1):
        with pytest.raises(IndexError, match="index out of range"):
            fast(torch.full((2, 5), bad))
    assert_matches(fast, model, tokens)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m, x: F.layer_norm(x.double(), [8]), "the type is torch.float64"),
        (lambda m, x: torch.native_layer_norm(x, [8], None, None, 1e-5)[1], "its statistics are used too"),
        (lambda m, x: torch.einsum("abc,abc->abc", x, x), "it is not a matrix product"),
    ],
)
def test_explain_says_why_torch_keeps_a_variant(function, reason):
    x = torch.randn(2, 5, 8)
    assert reason in [row.reason for row in armops.explain(armops.optimize(Net(function), (x,), fixed_size=True), (x,))]
