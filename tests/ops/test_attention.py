"""The private softmax, attention and embedding operators, against float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal

from torch_armops._ops.planning import native_plan
from torch_armops._ops.schema import bind

arm = torch.ops.arm
SEEDS = [pytest.param(0, marks=pytest.mark.emulated), *range(1, 20)]
PLAIN, LOG, SAFE = range(3)


@pytest.mark.parametrize("seed", SEEDS)
def test_softmax(isa, seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 7, 16, 35]) for _ in range(draw.randint(1, 3))]
    x = torch.empty_permuted(shape, draw.sample(range(len(shape)), len(shape))).normal_(0, draw.choice([1, 10]))
    for dim in range(len(shape)):
        torch.testing.assert_close(arm._softmax(x, dim).double(), x.double().softmax(dim), rtol=1e-5, atol=1e-37)
        torch.testing.assert_close(
            arm._softmax(x, dim, LOG).double(), x.double().log_softmax(dim), rtol=1e-6, atol=1e-6
        )


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_treats_extreme_values_as_torch_does(isa, dim):
    inf, big = math.inf, torch.finfo(torch.float32).max
    rows = [[-inf] * 3, [-inf, 0, 1], [inf, 0, 1], [math.nan, 0, 1], [-inf, math.nan, -inf], [-big] * 3, [big, -big, 0]]
    x = torch.tensor(rows) if dim else torch.tensor(rows).t().contiguous()
    for mode, function in enumerate([torch.softmax, torch.log_softmax, torch.ops.aten._safe_softmax]):
        torch.testing.assert_close(arm._softmax(x, dim, mode), function(x, dim), equal_nan=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(isa, seed):
    draw = random.Random(seed)
    batch, shared, group = (draw.randint(1, 2) for _ in range(3))
    queries, keys = draw.choice([1, 5, 30]), draw.choice([1, 17, 64, 300] if seed else [17])
    depth, width = draw.choice([3, 16, 40]), draw.choice([5, 32])
    query = torch.randn(batch, queries, shared * group, depth).transpose(1, 2)
    key, value = torch.randn(batch, shared, keys, depth), torch.randn(batch, keys, shared, width).transpose(1, 2)
    shape = [draw.choice([1, size]) for size in (batch, shared * group, queries, keys)]
    scale = draw.uniform(0.5, 2) / math.sqrt(depth)
    lowest = torch.zeros(shape).masked_fill(torch.rand(shape) < 0.5, torch.finfo(torch.float32).min)
    for mask, causal in [
        (None, False),
        (None, True),
        (torch.randn(shape), False),
        (lowest, False),
        (lowest < 0, False),
    ]:
        wide = mask.double() if mask is not None and mask.is_floating_point() else mask
        operands = query.double(), key.double(), value.double(), wide
        expected = F.scaled_dot_product_attention(*operands, is_causal=causal, scale=scale, enable_gqa=True)
        result = arm._attention(query, key, value, mask, scale, -math.inf, causal)
        assert_close(result, expected, scale=1)
        assert result.transpose(1, 2).is_contiguous()


def test_a_nan_reaches_only_the_queries_that_meet_it(isa):
    query, key, value = torch.randn(3, 1, 2, 600, 8)
    query[0, 0, 3, 0] = key[0, 1, 20, 0] = torch.nan
    expected = (query @ key.mT).softmax(-1) @ value
    assert_equal(arm._attention(query, key, value, None, 1.0, -math.inf).isnan(), expected.isnan())


def test_no_keys_give_zeros():
    nothing = torch.empty(2, 0, 4)
    assert_equal(arm._attention(torch.randn(2, 3, 4), nothing, nothing, None, 1.0, -math.inf), torch.zeros(2, 3, 4))


def test_scratch_does_not_grow_with_the_length():
    def scratch(length):
        x, mask = torch.empty(1, 2, length, 64, device="meta"), torch.empty(length, 1, device="meta")
        return native_plan("_attention", bind(arm._attention.default, (x, x, x, mask, 1.0, 0.0)).values()).scratch_bytes

    assert scratch(768 * 128) == scratch(768 * 2)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_embedding(dtype):
    weight, indices = torch.randn(9, 21), torch.randint(9, (5, 4), dtype=dtype).t()
    assert_equal(arm._embedding(weight, indices), F.embedding(indices, weight))
    for bad in (-1, 9, torch.iinfo(dtype).max, torch.iinfo(dtype).min):
        indices[2, 3] = bad
        with pytest.raises(IndexError, match=f"an index is {bad}; it must be from 0 to 8"):
            arm._embedding(weight, indices)


def cached(dtype, length, depth=24):
    """One query for each of six heads, and the start of a longer cache whose spare room must never be read."""
    cache = torch.full((2, 1, 2, length + 9, depth), math.nan, dtype=dtype)
    return torch.randn(1, 6, 1, depth).to(dtype), *cache[..., :length, :].normal_()


def exactly(query, key, value, mask=None):
    return F.scaled_dot_product_attention(
        query.double(), key.double(), value.double(), mask, scale=0.2, enable_gqa=True
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_threads_share_a_long_cache_and_change_no_bit(isa, dtype):
    operands, threads = cached(dtype, 3000), torch.get_num_threads()
    assert (
        native_plan("_attention", bind(arm._attention.default, (*operands, None, 0.2, 0.0)).values()).algorithm
        == "streamed"
    )
    try:
        results = [torch.set_num_threads(count) or arm._attention(*operands, None, 0.2, 0.0) for count in (1, 3)]
    finally:
        torch.set_num_threads(threads)
    assert_equal(*results)
    assert_close(results[0], exactly(*operands), dtype)


@pytest.mark.parametrize("shown", [slice(0), slice(3), slice(300, 310), slice(699, 700)], ids=str)
def test_parts_of_a_cache_may_be_hidden_or_hold_huge_values(isa, shown):
    (query, key, value), mask = cached(torch.float32, 700), torch.zeros(1, 700, dtype=torch.bool)
    mask[:, shown] = True
    value *= 3e37
    expected = exactly(query, key, value, mask)
    key.masked_fill_(~mask.t(), math.nan)
    assert_close(arm._attention(query, key, value, mask, 0.2, -math.inf), expected)
    assert arm._attention(query, key, value, mask, 0.2, -math.inf, False, False, False).isnan().all() == (
        not mask.any()
    )
