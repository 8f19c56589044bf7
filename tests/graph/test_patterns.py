"""The matcher, and the reasons that `explain` shows when a rule refuses."""

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, norm
from torch.fx.experimental.proxy_tensor import make_fx

import torch_armops as armops
from torch_armops._rewrite.nodes import aten, calls
from torch_armops._rewrite.patterns import call, number, tensor, through

X, Y = tensor("x"), tensor("y")
SILU = X * call(aten.sigmoid.default, X)


def matches(pattern, function):
    graph = make_fx(function)(torch.ones(2, 2), torch.ones(2, 2)).graph
    return list(pattern.matches(graph.output_node().args[0]))


@pytest.mark.parametrize(
    ("pattern", "function", "count"),
    [
        (SILU, lambda a, b: a * a.sigmoid(), 1),
        (SILU, lambda a, b: a.sigmoid() * a, 1),
        (SILU, lambda a, b: a * b.sigmoid(), 0),
        (X + Y, lambda a, b: a + b, 2),
        (X - Y, lambda a, b: a - b, 1),
        (X + Y, lambda a, b: a + 1, 0),
        (X + Y, lambda a, b: a.add(b, alpha=2), 0),
        (call(aten.sub.Tensor, X, Y, ...), lambda a, b: a.sub(b, alpha=2), 1),
        (call(aten.sub.Tensor, X, Y, alpha=3), lambda a, b: a.sub(b, alpha=2), 0),
        (X / 2**0.5, lambda a, b: a / 1.41421356, 1),
        (X / 2**0.5, lambda a, b: a / 1.414, 0),
        ((X * 2) | (X / number("n")), lambda a, b: a / 3, 1),
    ],
)
def test_ways_to_match(pattern, function, count):
    assert len(matches(pattern, function)) == count


def test_what_a_match_holds():
    pattern = through(lambda node: calls(node, aten.neg.default), X / number("n"), "signs")
    [match] = matches(pattern, lambda a, b: (a / 3).neg().neg())
    assert [node.target for node in match.nodes] == [aten.neg.default, aten.neg.default, aten.div.Tensor]
    assert (match("x").op, match("n"), match("signs"), match("y")) == ("placeholder", 3, list(match.nodes[:2]), None)


def attention(x, dim=-1):
    weights = (x @ x.mT / 2).softmax(dim)
    return weights @ x, weights


REFUSALS = {
    "pad: it does not pad with zeros": lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1), value=1)),
    "batch_norm: the layer has already taken in a sum or an activation": lambda m, x: m.norm(m.conv(x).relu()),
    "activation: the layer's output is used elsewhere too": lambda m, x: ((y := m.conv(x)).relu(), y),
    "add: the other operand has another shape or type": lambda m, x: m.conv(x) + x[:, :1],
    "scale: folding it would change the results": lambda m, x: m.conv(x) / m.zeros,
    "silu: a part of it is used elsewhere too": lambda m, x: (x * (y := x.sigmoid()) + 1, y),
    "layer_norm: its variance is the unbiased one": lambda m, x: (
        (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
    ),
    "attention: its scores or weights are used elsewhere too": lambda m, x: attention(x),
    "attention: its softmax is not over the keys": lambda m, x: attention(x, -2)[0],
    "activation: the output is used elsewhere too": lambda m, x: ((y := x @ x).mT.relu(), y),
    "activation: the step already has one": lambda m, x: F.group_norm(x, 2).relu().add(x).tanh(),
    "add before: the sum is used elsewhere too": lambda m, x: (F.layer_norm(y := x + x.mT, [5]), y),
    "add before: its operands differ in shape or type": lambda m, x: F.layer_norm(x + x[:1], [5]),
    "add: it adds the output to itself": lambda m, x: (y := F.layer_norm(x, [5])) + y,
    "": lambda m, x: m.norm(m.conv(x)).relu() + x,
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_explain_shows_each_refusal(refusal, tmp_path):
    model = Net(REFUSALS[refusal], conv=conv(), norm=norm(4), zeros=torch.tensor([1.0, 0, 1, 1]).view(4, 1, 1))
    x = torch.randn(2, 4, 5, 5)
    armops.save(armops.optimize(model, (x,), fixed_size=True), tmp_path / "model")
    loaded = armops.load(tmp_path / "model")
    explanation = armops.explain(loaded, (x,))
    assert [each for row in explanation for each in row.not_fused] == ([refusal] if refusal else [])
    assert refusal in repr(explanation)
    if "scale" not in refusal:  # That divides by zero.
        assert_matches(loaded, model, x)
