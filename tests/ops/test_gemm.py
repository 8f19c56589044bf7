import itertools
import pickle

import pytest
import reference
import torch
from checks import assert_close, assert_equal
from operands import FLOATS, INTEGER_GEMMS, laid_out, random

import torch_armops as armops
from torch_armops._ops.encoding import DTYPE_CODES

pytestmark = pytest.mark.usefixtures("isa")


def both_ways(a, b, *args, **kwargs):
    return [armops.gemm(a, operand, *args, **kwargs) for operand in (b, armops.prepare_gemm(b))]


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_alpha_beta_and_activation(dtype):
    for m, k, n in [(1, 70, 37), (13, 33, 50), (40, 19, 1)]:
        a, b, c = random(m, k, dtype=dtype), random(k, n, dtype=dtype), random(m, n, dtype=dtype)
        for result in both_ways(a, b, c, alpha=0.5, beta=-2, activation="relu"):
            assert_close(result, reference.gemm(a, b, c, 0.5, -2).relu(), dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("m", "k", "n"), [(130, 1100, 150), (1, 4100, 300), (700, 64, 8), (8, 300, 1500), (90, 9000, 20)]
)
def test_sizes_beyond_a_cache_block(m, k, n, dtype):
    a, b, c = random(m, k, dtype=dtype), random(k, n, dtype=dtype), random(n, dtype=dtype)
    expected = torch.tanh(reference.gemm(a, b, c, k**-0.5))
    for operand in (b, laid_out(b, "transposed")):
        for result in both_ways(a, operand, c, alpha=k**-0.5, activation="tanh"):
            assert_close(result, expected, dtype)


@pytest.mark.emulated
@pytest.mark.parametrize(("m", "k", "n"), [(1, 70, 37), (13, 300, 50), (2, 5000, 17)])
def test_float16_with_fast_math(m, k, n, isa):
    a, b, c = (random(*shape, dtype=torch.float16) for shape in ((m, k), (k, n), (n,)))
    layer = armops.nn.Linear(k, n, dtype=torch.float16, fast_math=True)
    layer.load_state_dict({"weight": b.T, "bias": c})
    with torch.no_grad():
        results = [
            armops.gemm(a, operand, c, fast_math=True) for operand in (b, armops.prepare_gemm(b, fast_math=True))
        ]
        results.append(layer(a))
    for result in results:
        assert_close(result, reference.gemm(a, b, c), torch.float16, fast_math=True)
    has_half_arithmetic = isa in ("neon_dotprod", "neon_i8mm")
    assert torch.equal(results[1], armops.gemm(a, armops.prepare_gemm(b), c)) != has_half_arithmetic


def test_every_tile_remainder():
    a, b = random(30, 21), random(21, 70)
    expected = reference.gemm(a, b)
    for m, n in itertools.product(range(1, 31), [*range(1, 19), 31, 32, 33, 47, 48, 49, 63, 64, 65]):
        for result in both_ways(a[:m], b[:, :n]):
            assert_close(result, expected[:m, :n], scale=21**0.5)


@pytest.mark.emulated
def test_batches_multis_and_vectors_broadcast_as_in_matmul():
    for a_shape, b_shape in [
        ((3, 5, 9), (9, 20)),
        ((3, 5, 9), (3, 9, 20)),
        ((2, 3, 5, 9), (2, 1, 9, 20)),
        ((2, 1, 5, 9), (3, 9, 20)),
        ((5, 9), (2, 3, 9, 20)),
        ((2, 1, 2, 2, 5, 9), (3, 1, 2, 9, 4)),
        ((9,), (3, 9, 20)),
        ((3, 5, 9), (9,)),
        ((9,), (9,)),
    ]:
        a, b = random(*a_shape), random(*b_shape)
        for result in both_ways(a, b):
            assert_close(result, reference.gemm(a, b), scale=3)
            assert result.is_contiguous()


@pytest.mark.emulated
@pytest.mark.parametrize("shape", [(), (1,), (20,), (5, 1), (5, 20), (3, 1, 20), (3, 1, 1), (3, 5, 20)], ids=str)
def test_c_broadcasts_as_in_addmm(shape):
    a, b, c = random(3, 5, 9), random(9, 20), random(*shape)
    for result in both_ways(a, b, c, beta=3):
        assert_close(result, reference.gemm(a, b, c, beta=3))


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8], ids=str)
def test_strided_operands(dtype):
    layouts = ["contiguous", "transposed", "sliced", "sliced_channels_last", "expanded"]
    for m, a_layout, b_layout in itertools.product([1, 17], layouts, layouts):
        a, b = laid_out(random(m, 23, dtype=dtype), a_layout), laid_out(random(23, 35, dtype=dtype), b_layout)
        c = laid_out(random(m, 35, dtype=dtype), b_layout) if dtype in FLOATS else None
        for result in both_ways(a, b, c):
            if dtype in FLOATS:
                assert_close(result, reference.gemm(a, b, c), dtype)
            else:
                assert_equal(result.long(), reference.gemm(a, b))


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_c_is_not_read_when_beta_is_zero(dtype):
    a, b = random(7, 9, dtype=dtype), random(9, 20, dtype=dtype)
    for result in both_ways(a, b, torch.full((7, 20), torch.nan, dtype=dtype), beta=0):
        assert_close(result, reference.gemm(a, b), dtype)


@pytest.mark.emulated
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_value_stays_in_its_row_or_column(value):
    a, b = random(9, 21), random(21, 35)
    a[8, 20] = b[0, 34] = value
    for result in both_ways(a, b):
        assert_equal(result.isfinite(), reference.gemm(a, b).isfinite())


@pytest.mark.emulated
@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 5), (3, 4, 0), (3, 0, 5), (0, 0, 0)])
def test_empty_sizes(m, k, n):
    a, b, c = random(m, k), random(k, n), random(n)
    for result in both_ways(a, b, c, beta=2, activation="relu"):
        assert_close(result, reference.gemm(a, b, c, beta=2).relu())
    for result in both_ways(random(m, k, dtype=torch.int8), random(k, n, dtype=torch.int8)):
        assert_equal(result, torch.zeros(m, n, dtype=torch.int32))


@pytest.mark.emulated
def test_half_precision_sums_do_not_overflow_on_the_way():
    a = torch.full((3, 64), 1000.0, dtype=torch.float16)
    b = torch.cat([torch.full((32, 20), 100.0), torch.full((31, 20), -100.0), torch.full((1, 20), -99.0)]).half()
    for result in both_ways(a, b):
        assert_equal(result, torch.full((3, 20), 1000.0, dtype=torch.float16))


def test_prepared_b_is_a_snapshot_that_pickles():
    a, b = random(5, 9), random(9, 20)
    expected, prepared = reference.gemm(a, b), armops.prepare_gemm(b)
    b.zero_()
    assert (prepared.shape, prepared.dtype) == ((9, 20), torch.float32)
    assert_close(armops.gemm(a, prepared), expected)
    assert_close(armops.gemm(a, pickle.loads(pickle.dumps(prepared))), expected)


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "sliced", "expanded"])
def test_residual_comes_before_the_activation(layout, dtype):
    a, b, c = random(2, 13, 9, dtype=dtype), random(9, 35, dtype=dtype), random(35, dtype=dtype)
    residual, prepared = laid_out(random(2, 13, 35, dtype=dtype), layout), torch.ops.arm._prepare_gemm(b)
    operand = [DTYPE_CODES[dtype], 9, 35]
    result = torch.ops.arm._gemm_prepared(a, prepared, operand, c, residual, 0.5, 2.0, 1)
    assert_close(result, (reference.gemm(a, b, c, 0.5, 2) + residual).relu(), dtype)


@pytest.mark.parametrize(("a_type", "b_type", "result_type", "largest_k"), INTEGER_GEMMS, ids=str)
class TestEightBit:
    @pytest.mark.emulated
    def test_is_exact(self, a_type, b_type, result_type, largest_k):
        for a_shape, b_shape in [((1, 70), (70, 37)), ((2, 13, 33), (33, 50)), ((2, 3, 9, 7), (2, 1, 7, 5))]:
            a, b = random(*a_shape, dtype=a_type), random(*b_shape, dtype=b_type)
            for result in both_ways(a, b):
                assert result.dtype == result_type
                assert_equal(result.long(), reference.gemm(a, b))

    def test_is_exact_beyond_a_cache_block(self, a_type, b_type, result_type, largest_k):
        a, b = random(70, 2501, dtype=a_type), random(2501, 130, dtype=b_type)
        for result in both_ways(a, b):
            assert_equal(result.long(), (a.double() @ b.double()).long())

    @pytest.mark.parametrize("k", [pytest.param(64, marks=pytest.mark.emulated), "largest"])
    def test_extreme_values_never_saturate(self, a_type, b_type, result_type, largest_k, k):
        k = largest_k if k == "largest" else k
        a, b = [torch.tensor([torch.iinfo(t).min, torch.iinfo(t).max], dtype=t) for t in (a_type, b_type)]
        for result in both_ways(a[:, None].repeat(1, k), b.repeat(k, 1)):
            assert_equal(result.long(), k * torch.outer(a.long(), b.long()))

    def test_a_k_that_could_overflow_is_refused(self, a_type, b_type, result_type, largest_k):
        with pytest.raises(RuntimeError, match=str(largest_k)):
            armops.gemm(torch.zeros(1, largest_k + 1, dtype=a_type), torch.zeros(largest_k + 1, 1, dtype=b_type))


@pytest.mark.slow
def test_a_matrix_of_more_than_2_to_the_31_elements():
    a, b = torch.zeros(2**19 + 3, 2**12, dtype=torch.uint8), random(2**12, 3, dtype=torch.int8)
    a[-5:] = random(5, 2**12, dtype=torch.uint8)
    assert_equal(armops.gemm(a, b)[-6:].long(), reference.gemm(a[-6:], b))
