"""What language models write out in arithmetic, in each float type: casts, norms, rotations and attention."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, error

import torch_armops as armops

# Of the largest output, beside float64 on the same inputs and weights: one rounding, or two.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
VIEWS = {"permute", "reshape", "slice", "unsqueeze", "view_as", "contiguous", "clone", "expand", "select", "(Python)"}
each_type = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
each_entry = pytest.mark.parametrize("entry", ["accelerate", "optimize"])


def steps_of(entry, model, *args):
    """The model in our form, and what it runs but for views. Torch's steps are marked."""
    with torch.no_grad():
        fast = armops.optimize(model, args) if entry == "optimize" else armops.accelerate(copy.deepcopy(model))
        rows = [row for row in armops.explain(fast, args) if (row.operator or row.name) not in VIEWS]
    return fast, ["+".join(("torch " * (row.algorithm == "torch") + row.operator, *row.fused)) for row in rows]


def check(entry, model, args, expected_steps):
    fast, steps = steps_of(entry, model, *args)
    assert steps == expected_steps
    with torch.no_grad():
        result, stock = fast(*args), model(*args)
        exact = copy.deepcopy(model).double()(*[each.double() if each.is_floating_point() else each for each in args])
    assert (result.dtype, result.stride()) == (stock.dtype, stock.stride())
    assert error(result, exact) <= TOLERANCES[result.dtype]


def inverse_rms(x):
    return torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)


def centred_norm(m, x):
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    return (m.weight.float() * ((wide - mean) * inverse_rms(wide - mean))).to(x.dtype)


NORMS = {
    "rounds before its weight": lambda m, x: m.weight * (x.float() * inverse_rms(x)).to(x.dtype),
    "adds one to its weight": lambda m, x: (x.float() * inverse_rms(x) * (1 + m.weight.float())).type_as(x),
    "widens only its squares": lambda m, x: m.weight * (x * inverse_rms(x)).to(m.weight.dtype),
    "never widens": lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * m.weight,
    "takes off its mean": centred_norm,
    "layer_norm": lambda m, x: F.layer_norm(x, (40,), m.weight, m.weight),
    "layer_norm in float32": lambda m, x: F.layer_norm(x.float(), (40,), m.weight.float()).to(x.dtype),
}


@each_type
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_one_step_with_its_casts_and_a_residual(name, dtype):
    model = Net(lambda m, x: NORMS[name](m, x) + x, weight=torch.randn(40)).to(dtype)
    kind = "layer_norm" if name.startswith("layer_norm") else "rms_norm"
    steps = ["layer_norm+add" if name == "takes off its mean" else f"{kind}+add"]
    check("optimize", model, [torch.randn(2, 5, 40).to(dtype)], steps)


@each_type
def test_rms_norm_has_torchs_eps(dtype):
    model, x = torch.nn.RMSNorm(40).to(dtype).eval(), (3e-4 * torch.randn(3, 40)).to(dtype)
    assert_matches(armops.optimize(model, (x,)), model, x, tolerance=TOLERANCES[dtype])


def turned(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def turned_in_turns(x):
    return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)


def by_halves(x, cos, sin):
    return x * cos + turned(x) * sin


def by_doubled_angles(x, cos, sin):
    return x * cos.repeat_interleave(2, -1) + turned_in_turns(x) * sin.repeat_interleave(2, -1)


def by_pairs(a, b, cos, sin):
    return a * cos - b * sin, b * cos + a * sin


def partly(rotation):
    return lambda x, cos, sin: torch.cat((rotation(x[..., :8], cos, sin), x[..., 8:]), -1)


# Each with the width of its tables, for rows of 20.
ROTATIONS = {
    "halves": (by_halves, 20),
    "halves in float32": (lambda x, cos, sin: by_halves(x.float(), cos.float(), sin.float()).to(x.dtype), 20),
    "neighbours": (lambda x, cos, sin: x * cos + turned_in_turns(x) * sin, 20),
    "doubled angles": (by_doubled_angles, 10),
    "halves by pairs": (lambda x, cos, sin: torch.cat(by_pairs(*x.chunk(2, -1), cos, sin), -1), 10),
    "neighbours by pairs": (
        lambda x, cos, sin: torch.stack(by_pairs(x[..., ::2], x[..., 1::2], cos, sin), -1).flatten(-2),
        10,
    ),
    "some halves": (partly(by_halves), 8),
    "some neighbours": (partly(by_doubled_angles), 4),
}


def rotating(function, width, dtype):
    """Between steps that fix the widths and start a recording. The heads lie as a linear layer leaves them."""
    model = Net(
        lambda m, x, cos, sin: function((x * m.row).transpose(1, 2), cos * m.table, sin * m.table).abs(),
        row=torch.ones(20),
        table=torch.ones(width),
    )
    angles = 9 * torch.rand(2, 1, 5, width)
    return model.to(dtype), [each.to(dtype) for each in (torch.randn(2, 5, 3, 20), angles.cos(), angles.sin())]


@each_entry
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ROTATIONS)
def test_a_rotation_is_one_step(name, dtype, entry):
    check(entry, *rotating(*ROTATIONS[name], dtype), ["mul"] * 3 + ["rotate", "abs"])


NOT_ROTATIONS = {
    "unturned": (lambda x, cos, sin: x * cos + torch.cat((-x[..., :10], x[..., 10:]), -1) * sin, 20),
    "uneven": (lambda x, cos, sin: x * cos + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin, 20),
    "of another": (lambda x, cos, sin: x * cos + turned(x.relu()) * sin, 20),
    "along the heads": (lambda x, cos, sin: x * cos + torch.cat((-x[:, 1:], x[:, :1]), 1) * sin, 20),
    "one angle a row": (by_halves, 1),
    "halves into turns": (lambda x, cos, sin: torch.stack(by_pairs(*x.chunk(2, -1), cos, sin), -1).flatten(-2), 10),
    "swapped pairs": (lambda x, cos, sin: torch.cat(by_pairs(x[..., 10:], x[..., :10], cos, sin), -1), 10),
}


@pytest.mark.parametrize("name", NOT_ROTATIONS)
def test_what_only_looks_like_a_rotation_is_left(name):
    model, args = rotating(*NOT_ROTATIONS[name], torch.float32)
    fast, steps = steps_of("accelerate", model, *args)
    assert "rotate" not in steps
    assert_matches(fast, model, *args)


def test_a_rotation_takes_in_only_the_rest_of_its_own_rows():
    model, args = rotating(
        lambda x, *angles: torch.cat((by_halves(x[..., :8], *angles), x[..., :12]), -1), 8, torch.half
    )
    check("accelerate", model, args, ["mul"] * 3 + ["rotate", "cat", "abs"])


def written_out_attention(m, query, key, value, mask):
    key, value = (x[:, :, None].expand(2, 2, 3, -1, 16).reshape(2, 6, -1, 16) for x in (key, value))
    weights = (query @ key.transpose(2, 3) * 0.25 + mask).softmax(
        -1, dtype=torch.promote_types(query.dtype, torch.float)
    )
    return weights.to(query.dtype) @ value


@each_entry
@each_type
@pytest.mark.parametrize("queries", [1, 14])
def test_written_out_attention_is_one_step(queries, dtype, entry):
    mask = torch.zeros(2, 1, queries, 300).masked_fill(torch.rand(300) < 0.3, torch.finfo(dtype).min)
    args = torch.randn(2, 6, queries, 16), *torch.randn(2, 2, 2, 400, 16)[:, :, :, :300], mask
    check(entry, Net(written_out_attention), [each.to(dtype) for each in args], ["attention+mask"])


@each_type
def test_casts_join_chains_and_softmax(dtype):
    model = Net(lambda m, x, y: ((x.float() * y).sin() * 2).to(x.dtype).softmax(-1, dtype=torch.float32).to(x.dtype))
    args = torch.randn(3, 20).to(dtype), torch.randn(20)
    fast, steps = steps_of("optimize", model, *args)
    assert steps == ["mul+sin+mul", "softmax"]
    assert_matches(fast, model, *args, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "source", [lambda x: x * 3, lambda x: x.softmax(-1), lambda x: F.layer_norm(x, (20,)), lambda x: x * inverse_rms(x)]
)
def test_a_float32_model_that_rounds_on_purpose_still_rounds(source, dtype):
    model, x = Net(lambda m, x: source(x).to(dtype).float() * m.two, two=torch.full((20,), 2.0)), torch.randn(30, 20)
    fast, steps = steps_of("optimize", model, x)
    assert len(steps) == 2
    with torch.no_grad():
        assert torch.equal(fast(x), fast(x).to(dtype).float())
    assert_matches(fast, model, x, tolerance=TOLERANCES[dtype])
