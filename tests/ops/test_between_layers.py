"""The operators that run between layers, against torch on random shapes, layouts and options."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from checks import assert_close, assert_equal, every_isa
from layouts import image_shape, in_any_layout

from torch_armops._ops.pool import Windows
from torch_armops._rewrite.lowering.elementwise import Operation
from torch_armops._rewrite.lowering.pad import MODES

arm = torch.ops.arm
FLOATS = [torch.float32] * 4 + [torch.float16, torch.bfloat16]
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 1.0, -2.5, 3e38])

seeded = pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.emulated), 1, 2, 3])

OPERATIONS = {
    Operation.ADD: torch.add,
    Operation.SUBTRACT: torch.sub,
    Operation.SUBTRACT_FROM: lambda x, y: y - x,
    Operation.MULTIPLY: torch.mul,
    Operation.DIVIDE: torch.div,
    Operation.DIVIDE_INTO: lambda x, y: y / x,
    Operation.MINIMUM: torch.minimum,
    Operation.MAXIMUM: torch.maximum,
    Operation.PRELU: lambda x, y: torch.where(x > 0, x, x * y),
}


def cases(seed, count=25):
    return [random.Random(seed * 1000 + case) for case in range(count)]


@seeded
def test_arithmetic_has_torchs_bits(seed):
    for rng in cases(seed):
        shape, dtype = [rng.choice([1, 2, 5, 37]) for _ in range(rng.randint(0, 3))], rng.choice(FLOATS)
        shapes = [[rng.choice([size, size, 1]) for size in shape[rng.choice([0, 0, 1]) :]] for _ in range(3)]
        tensors = [in_any_layout(rng, *each, dtype=dtype) for each in shapes]
        expected, steps, numbers = tensors[0].float(), [], []
        for operand in (1, -1, 2, 0):
            operation, number = rng.choice(list(OPERATIONS)), rng.uniform(-2, 2)
            expected = OPERATIONS[operation](
                expected, tensors[operand].float() if operand >= 0 else torch.tensor(number)
            )
            steps, numbers = [*steps, operation, operand], [*numbers, number, 0.0]
            if rng.random() < 0.3:
                expected, steps, numbers = expected.clamp(-1, 2), [*steps, 0, 2], [*numbers, -1.0, 2.0]
        for _ in every_isa():
            assert_equal(arm._elementwise(tensors, steps, numbers), expected.to(dtype))


@pytest.mark.emulated
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_arithmetic_treats_nan_and_infinity_as_torch_does(operation, isa):
    x, y = SPECIAL[:, None], SPECIAL
    assert_equal(arm._elementwise([x, y], [operation, 1], [0.0, 0.0]), OPERATIONS[operation](x, y))


@pytest.mark.parametrize("seed", range(12))
def test_one_step_on_a_large_tensor(seed, isa):
    rng = random.Random(seed)
    shape = rng.choice([(3, 70, 301), (2, 2, 20_001), (9000, 2, 5)])
    x, y = in_any_layout(rng, *shape), in_any_layout(rng, *[rng.choice([size, size, 1]) for size in shape])
    assert_equal(arm._elementwise([x, y], [Operation.SUBTRACT, 1], [0.0, 0.0]), x - y)
    assert_equal(arm._elementwise([y, x], [Operation.SUBTRACT, 1], [0.0, 0.0]), y - x)


@pytest.mark.emulated
def test_exp_is_accurate_over_its_whole_range(isa):
    x = torch.cat([torch.linspace(-110, 95, 4001), SPECIAL, -SPECIAL])
    result = arm._elementwise([x], [Operation.EXP, -1], [0.0, 0.0])
    torch.testing.assert_close(result, x.double().exp().float(), rtol=3e-7, atol=2e-45, equal_nan=True)


@pytest.mark.emulated
@pytest.mark.parametrize(("operation", "function"), [(Operation.SINE, torch.sin), (Operation.COSINE, torch.cos)])
def test_sine_and_cosine_are_accurate_at_any_magnitude(operation, function, isa):
    quarter_turns = (torch.arange(0, 40000, 7, dtype=torch.float64) * math.pi / 2).float()
    x = torch.cat([torch.linspace(0, 7, 4096), quarter_turns, torch.logspace(-44, 38.5, 4000), SPECIAL])
    x = torch.cat([x, -x])
    result = arm._elementwise([x], [operation, -1], [0.0, 0.0])
    torch.testing.assert_close(result.double(), function(x.double()), rtol=3e-7, atol=1e-12, equal_nan=True)
    assert result.nan_to_num().abs().max() == 1
    assert_equal(result[x.abs() < 1e-10], function(x[x.abs() < 1e-10]))
    order = torch.randperm(len(x))  # A value's neighbours change no bit.
    assert_equal(arm._elementwise([x[order]], [operation, -1], [0.0, 0.0]), result[order])
    assert_equal(arm._elementwise([x], [operation, -1, 0, 2], [0.0, 0.0, -0.5, 3.0]), result.clamp(-0.5, 3))


@seeded
def test_narrow_tensors(seed):
    for rng in cases(seed, 10):
        shape = [rng.randint(1, 4), rng.randint(1, 4)]
        shape.insert(rng.randrange(2), rng.choice([40, 1100]))
        x, frame = in_any_layout(rng, *shape), in_any_layout(rng, *shape, dtype=torch.uint8)
        y = in_any_layout(rng, *[rng.choice([size, 1]) for size in shape])
        for _ in every_isa():
            steps = [Operation.SUBTRACT, 1, Operation.MULTIPLY, 2]
            assert_equal(arm._elementwise([frame, y, x], steps, [0.0] * 4), (frame - y) * x)
            for dim in range(3):
                assert_close(arm._softmax(x, dim), x.double().softmax(dim))
                assert_close(arm._reduce(x, [dim], False, 1), x.double().mean(dim), scale=1)
                assert_equal(arm._reduce(x, [dim], True, 2), x.amax(dim, keepdim=True))


@seeded
def test_pooling_of_few_channels(seed):
    for rng in cases(seed, 10):
        x = in_any_layout(rng, 2, rng.randint(1, 3), 9, rng.randint(130, 700))
        x[0, 0, 4, 60] = math.nan
        kernel, stride, padding = [3, rng.randint(2, 9)], [2, rng.randint(1, 4)], [1, rng.randint(0, 1)]
        window, ceil_mode = (kernel, stride, padding), rng.random() < 0.5
        for _ in every_isa():
            assert_equal(arm._pool(x, 0, *window, [1, 2], ceil_mode), F.max_pool2d(x, *window, [1, 2], ceil_mode))
            for mode in (1, 2):
                expected = F.avg_pool2d(x, *window, ceil_mode, count_include_pad=mode == 1)
                torch.testing.assert_close(arm._pool(x, mode, *window, [1, 1], ceil_mode), expected, equal_nan=True)


@seeded
def test_reductions(seed):
    for rng in cases(seed):
        shape = [rng.choice([1, 2, 7, 19]) for _ in range(rng.randint(1, 4))]
        shape[rng.randrange(len(shape))] *= rng.choice([1, 1, 10])
        x = in_any_layout(rng, *shape, dtype=rng.choice(FLOATS)).add_(1)
        dims, keepdim = rng.sample(range(x.dim()), rng.randint(1, x.dim())), rng.random() < 0.5
        code = rng.randrange(0 if x.dtype == torch.float32 else 1, 4)
        expected = (torch.sum, torch.mean, torch.amax, torch.amin)[code](x.double(), dims, keepdim)
        for _ in every_isa():
            assert_close(arm._reduce(x, dims, keepdim, code), expected, x.dtype)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_mean_of_a_large_flat_image_is_accurate(layout, isa):
    x = torch.full((1, 3, 1500, 1500), 0.1).contiguous(memory_format=layout)
    torch.testing.assert_close(arm._reduce(x, [2, 3], False, 1), torch.full((1, 3), 0.1), rtol=2e-6, atol=0)


@pytest.mark.emulated
def test_reductions_of_nothing_and_of_nan(isa):
    assert_equal(arm._reduce(torch.empty(3, 0), [1], False, 0), torch.zeros(3))
    assert_equal(arm._reduce(torch.empty(0, 3), [0], False, 1), torch.full((3,), math.nan))
    x = torch.ones(40, 40).index_put_((torch.arange(39), torch.arange(39)), torch.tensor(math.nan))
    for code, function in enumerate([torch.sum, torch.mean, torch.amax, torch.amin]):
        for dim in (0, 1):
            assert_equal(arm._reduce(x, [dim], False, code), function(x, dim))


@seeded
def test_pooling(seed):
    for rng in cases(seed):
        rank, mode, ceil_mode = rng.randint(1, 3), rng.randrange(3), rng.random() < 0.5
        kernel, stride = [[rng.randint(1, limit) for _ in range(rank)] for limit in (5, 3)]
        padding = [rng.randint(0, size // 2) for size in kernel]
        dilation = [rng.choice([1, 1, 1 if mode else 2]) for _ in kernel]
        shape = list(image_shape(rng, rank, (150, 12, 4)[rank - 1]))
        shape[2:] = [size + (k - 1) * d for size, k, d in zip(shape[2:], kernel, dilation, strict=True)]
        x = in_any_layout(rng, *shape, dtype=rng.choice(FLOATS))
        divisor = rng.choice([None, None, 3]) if mode and rank > 1 else None
        if mode:
            options = ceil_mode, mode == 1, *[divisor] * (rank > 1)
            expected = getattr(F, f"avg_pool{rank}d")(x.double(), kernel, stride, padding, *options)
        else:
            expected = getattr(F, f"max_pool{rank}d")(x.double(), kernel, stride, padding, dilation, ceil_mode)
        for _ in every_isa():
            result = arm._pool(x, mode, kernel, stride, padding, dilation, ceil_mode, divisor or 0)
            assert_close(result, expected, x.dtype) if mode else assert_equal(result, expected.to(x.dtype))


@pytest.mark.emulated
@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2), (2, 2, 0)])
def test_max_pooling_keeps_nan(window, isa):
    x = torch.randn(1, 70, 9, 9)
    x[torch.rand(x.shape) < 0.03] = math.nan
    assert_equal(arm._pool(x, 0, *[[each] * 2 for each in window], [1, 1]), F.max_pool2d(x, *window))


@seeded
def test_adaptive_pooling(seed):
    for rng in cases(seed):
        rank, (mode, name) = rng.randint(1, 3), rng.choice([(0, "max"), (2, "avg")])
        x, size = in_any_layout(rng, *image_shape(rng, rank)), [rng.randint(1, 9) for _ in range(rank)]
        expected = getattr(F, f"adaptive_{name}_pool{rank}d")(x.double(), size)
        for _ in every_isa():
            assert_close(arm._pool(x, mode, **Windows.adaptive(size)._asdict()), expected)


def torch_fuses_positions():
    """Only some of torch's builds round a linear resize's source position once, as we do. A long axis shows it."""
    positions = F.interpolate(torch.arange(458.0)[None, None], size=532, mode="linear").flatten()
    step = torch.tensor(458 / 532).item()
    fused = (step * (torch.arange(532).double() + 0.5) - 0.5).float()
    return torch.equal(positions[290:305], fused[290:305])  # Around 256, where the two roundings differ.


@seeded
def test_resizing(seed):
    longest = 700 if torch_fuses_positions() else 30
    for rng in cases(seed, 40):
        rank, mode = rng.randint(1, 3), rng.randrange(4)
        dtype = rng.choice(FLOATS if mode >= 2 else [*FLOATS, torch.int8])
        x = in_any_layout(rng, *image_shape(rng, rank, (longest, 30, 6)[rank - 1]), dtype=dtype)
        size, scales = [0] * rank, [0.0] * rank
        if rng.random() < 0.5:
            size = [rng.randint(1, 3 * each) for each in x.shape[2:]]
        else:
            scales = [rng.choice([1.0, 1.05, 1.5, 2.0, 2.05, 3.0, 0.6 if each > 1 else 4.0]) for each in x.shape[2:]]
        name = ("nearest", "nearest-exact")[mode] if mode < 2 else ("linear", "bilinear", "trilinear")[rank - 1]
        given = {"size": size} if any(size) else {"scale_factor": scales}
        expected = F.interpolate(x.float().contiguous(), **given, mode=name, align_corners=mode == 3 or None)
        for _ in every_isa():
            result = arm._resize(x, size, scales, mode)
            assert_close(result, expected.double(), dtype) if mode >= 2 else assert_equal(result, expected.to(dtype))


@seeded
def test_padding(seed):
    for rng in cases(seed, 60):
        rank, mode = rng.randint(1, 3), rng.choice(MODES)
        x = in_any_layout(rng, *image_shape(rng, rank, 7), dtype=rng.choice(FLOATS))
        sizes = x.shape[::-1][: rng.randint(1, x.dim()) if mode == "constant" else rank]
        amounts = []
        for size in sizes:
            crops = [rng.randint(0, (size - 1) // 2) * (rng.random() < 0.3) for _ in range(2)]
            amounts += [-crop or rng.randint(0, size - 1 - sum(crops)) for crop in crops]
        value = 1.5 if mode == "constant" else 0.0
        expected = F.pad(x, amounts, mode, value)
        for _ in every_isa():
            assert_equal(arm._pad(x, amounts, MODES.index(mode), value), expected)


@seeded
def test_interleaving(seed):
    for rng in cases(seed):
        shape, dtype = image_shape(rng, rng.randint(0, 3), 5), rng.choice([*FLOATS, torch.int8])
        tensors = [in_any_layout(rng, *shape, dtype=dtype) for _ in range(rng.choice([1, 2, 2, 3, 4, 5]))]
        if rng.random() < 0.5:
            tensors = [tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in tensors]
        for _ in every_isa():
            assert_equal(arm._interleave(tensors), torch.stack(tensors, 2).flatten(1, 2))
