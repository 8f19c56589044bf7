"""Comparisons, selection, whole numbers, sorting and indexing are ours, and give exactly torch's values."""

import math

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, in_torch

import torch_armops as armops

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
WHOLE = (torch.int64, torch.int32, torch.int8, torch.uint8)


def awkward(dtype, *shape):
    """With many ties, and the values at the ends of the type."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype in FLOATS:
        values = [0.0, -0.0, 0.1, 1.0, -2.5, 257.0, math.inf, -math.inf, math.nan, torch.finfo(dtype).min]
    else:
        values = [0, 1, 3, 7, torch.iinfo(dtype).min, torch.iinfo(dtype).max, -5 * (dtype != torch.uint8)]
    return torch.tensor(values, dtype=dtype)[torch.randint(len(values), shape)]


def check(function, *args, others=(), fixed_size=True):
    """Returns what is left to torch."""
    model = Net(lambda m, *given: function(*given))
    fast = armops.optimize(model, args, fixed_size=fixed_size)
    for given in (args, *others):
        torch.testing.assert_close(fast(*given), model(*given), rtol=0, atol=0, equal_nan=True, check_stride=True)
    return in_torch(fast, *args)


@pytest.mark.parametrize("dtype", [*FLOATS, *WHOLE, torch.bool], ids=str)
def test_comparisons_and_selection(dtype):
    def function(x, y, single, whole):
        mask = (x > y) | ~(x <= 0.1) & (y != 1) ^ (x == single) | (whole >= x)
        flags = x < y, x >= 0.1, x == 257.5, x != single, whole > x, x.isinf(), x.isnan(), x.logical_not(), x.bool()
        chosen = (
            torch.where(mask, x, y),
            torch.where(x > y, 1, x),
            x.masked_fill(y > 0, 1),
            torch.where(mask, x, single),
        )
        return *flags, *chosen, mask.any(), mask.all(-1), mask.any(0, keepdim=True), torch.logical_and(x, y)

    args = awkward(dtype, 70, 9).t(), awkward(dtype, 70), torch.tensor(0.1), torch.randint(254, 260, (9, 1))
    assert not check(function, *args)


@pytest.mark.parametrize("dtype", WHOLE, ids=str)
def test_whole_numbers_wrap_and_round_as_in_torch(dtype):
    def function(x, y, single):
        arithmetic = x + y, x - 3, 3 - x, x * y, -x, x.abs(), x // 3, x % 7, x + single, x.min(y), torch.maximum(x, y)
        return *arithmetic, ~x, x & y, x | 6, x.bfloat16(), x.to(torch.int8), x.cumsum(-1), (x > y).long()

    assert not check(function, awkward(dtype, 5, 40), awkward(dtype, 40), torch.tensor(2**40 + 1))


@pytest.mark.parametrize("dtype", [*FLOATS, *WHOLE], ids=str)
@pytest.mark.parametrize("width", [3, 70, 5001])
def test_operands_of_one_type_in_rows_of_any_length(dtype, width, isa):
    def function(x, y, row, column):
        inner = x[:, 1:-1]
        results = inner > y, inner == row, inner <= column, torch.where(y > row, inner, column), x.t() != 1
        if dtype in FLOATS:
            return results
        return *results, inner + y, inner * row, column - inner, inner.abs(), inner.max(y), inner ^ row, y.cumsum(-1)

    shapes = (7, width + 2), (7, width), (width,), (7, 1)
    assert not check(function, *(awkward(dtype, *shape) for shape in shapes))


def test_floats_are_cut_to_whole_numbers(isa):
    assert not check(lambda x: (x.long(), x.half().int(), x.abs().to(torch.uint8)), 50 * torch.randn(3, 30))
    assert not check(lambda x: ((x * 2**60).long(), (x * 2**30).int()), torch.rand(3, 3000) * 2 - 1)


def test_a_float_that_fills_whole_numbers_costs_them_no_bits():
    assert not check(lambda x, fill: x.masked_fill(x < 0, fill), torch.tensor([2**40 + 1, -1]), torch.tensor(2.5))


def test_the_compile_backend_takes_them_too():
    def function(m, x):
        y = m.layer(x)
        return torch.where(y > 0, y, -1.5)[:, torch.arange(x.shape[0]) % 3], y.topk(2).indices // 2

    model = Net(function, layer=torch.nn.Linear(4, 6))
    fast = torch.compile(model, backend="armops", dynamic=True)
    for rows in (3, 8):
        assert_matches(fast, model, torch.randn(rows, 4))


def test_what_we_cannot_be_exact_about_says_why():
    left = check(lambda x, y: (x // y, x.to(torch.uint8) < 300, x.double() > 0), torch.arange(6), torch.arange(1, 7))
    assert left == {
        "floor_divide": "its divisor may be zero",
        "lt": "a number does not fit torch.uint8",
        "_to_copy": "the type is torch.float64",
        "gt": "the type is torch.float64",
    }


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64], ids=str)
def test_sorting_and_selecting_break_ties_as_torch_does(dtype):
    def function(x):
        few = *x.topk(2), *x.topk(3, largest=False), *x.topk(40), *x[:, :8].topk(3, sorted=False), x.topk(1).indices
        return *few, *x.sort(stable=True), x.argsort(stable=True, descending=True)

    assert not check(function, awkward(dtype, 6, 200))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_sorting_and_selecting_in_long_rows(dtype):
    def function(x):
        chosen = [x.topk(count, largest=largest) for count in (1, 5, 60, 900) for largest in (True, False)]
        return chosen, x.sort(stable=True), x.sort(stable=True, descending=True), x[:, ::2].topk(7)

    rising = torch.linspace(0, 200, 5000).to(dtype)
    rows = *awkward(dtype, 2, 5000), (200 * torch.rand(5000)).to(dtype), rising, rising.flip(0)
    assert not check(function, torch.stack(rows))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("count", [2, 1500])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_indexing_each_dimension_of_any_layout(dtype, count, layout):
    def function(x, places):
        return x[places % 2], x[:, places], x[:, :, places], x[..., places], x[..., ::2][:, places, places]

    x = awkward(dtype, 2, 5, 6, 11).contiguous(memory_format=layout)
    assert not check(function, x, torch.randint(-5, 5, (count,)))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64], ids=str)
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_stacking_along_the_last_dimension(dtype, count, isa):
    def function(x):
        return torch.stack(x[:count].unbind(), -1), torch.stack(x[:count, :, 1:].unbind(), -1)

    assert not check(function, awkward(dtype, 5, 9, 77))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pieces_of_many_small_images(dtype, layout):
    def function(x, y):
        padded = [F.pad(x, (1, 1, 2, 0), mode) for mode in ("reflect", "replicate")], F.pad(x, (1, 2, 0, 1), value=3)
        return padded, torch.cat([x, y, x[:, 10:]], 1), torch.cat([x, y], 2), x.roll((3, 1), (0, 2)), x.roll(1, 3)

    assert not check(function, *(awkward(dtype, 19, 150, 3, 2).contiguous(memory_format=layout) for _ in range(2)))


def test_indexing_and_its_errors():
    def function(x, rows, columns):
        order = rows.flatten().argsort(stable=True)
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(len(order))
        counts = torch.histc(rows.float(), 5, 0, 4).cumsum(0, dtype=torch.int32)
        return x[rows], x[:, columns], x[rows, columns], x.mT[..., columns], inverse, counts

    def inputs(rows):
        return torch.randn(5, 4, 3), torch.randint(-5, 5, (rows, 1)), torch.tensor([3, -1], dtype=torch.int32)

    assert not check(function, *inputs(6))
    fast = armops.optimize(Net(lambda m, x, rows, _: x[rows]), inputs(6))
    with pytest.raises(IndexError, match="an index is 5"):
        fast(torch.randn(5, 4, 3), torch.full((6, 1), 5), inputs(6)[2])


def test_a_mask_of_any_size():
    def function(x, padding):
        places = torch.arange(x.shape[1])
        allowed = (places[:, None] >= places) & places.new_ones((), dtype=torch.bool) & padding.bool()[:, None]
        steps = places.repeat(x.shape[0], 1).diff(prepend=padding[:, :1])
        return torch.where(allowed, x[:, None], -math.inf), torch.min(steps, torch.full_like(steps, 3))

    sizes = [(torch.randn(shape), torch.randint(2, shape)) for shape in [(3, 5), (2, 40), (1, 1)]]
    assert not check(function, *sizes[0], others=sizes[1:], fixed_size=False)
