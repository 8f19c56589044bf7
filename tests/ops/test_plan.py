import pytest
import torch
from operands import FLOATS, convolution, laid_out, meta, prepared, random

import torch_armops as armops
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.planning import plan_convolution


def shaped(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def image(*shape, dtype=torch.float32):
    return shaped(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)


def algorithm(input, weight, **options):
    return armops.plan(armops.conv2d, input, weight, **options).algorithm


@pytest.mark.emulated
def test_conv2d_picks_the_algorithm_that_suits_the_layer(isa):
    input = image(1, 64, 56, 56)
    assert "winograd" in algorithm(input, shaped(64, 64, 3, 3), padding=1)
    assert "direct" in algorithm(input, shaped(64, 64, 3, 3), padding=1, algorithm="direct")
    assert "direct" in algorithm(input, shaped(64, 64, 3, 3), stride=2)
    assert "pointwise" in algorithm(input, shaped(64, 64, 1, 1))
    assert "depthwise" in algorithm(input, shaped(64, 1, 3, 3), groups=64)


@pytest.mark.parametrize(("kernel", "largest"), [(3, "F(6,3)"), (5, "F(4,5)")])
def test_only_fast_math_allows_the_largest_tiles(kernel, largest, isa):
    operands = image(8, 128, 96, 96), shaped(128, 128, kernel, kernel)
    assert largest not in algorithm(*operands, padding="same")
    assert largest in algorithm(*operands, padding="same", fast_math=True)


def test_a_tiny_image_does_not_pay_for_large_winograd_weights(isa):
    weight = shaped(144, 144, 3, 3)
    assert (
        "F(4,3)"
        not in plan_convolution(image(1, 144, 2, 2), weight, Convolution.of_conv2d(weight.shape, padding=1)).algorithm
    )


def test_no_batch_size_falls_off_the_fast_path(isa):
    for batch in (1, 15, 16, 32):
        assert "winograd" in algorithm(image(batch, 64, 40, 40), shaped(64, 64, 3, 3), padding=1)


def test_meta_and_real_tensors_get_the_same_plan():
    input, weight, bias = convolution((1, 16, 20, 20), 16, 3)
    for function, operands in [
        (armops.gemm, (input, input.mT)),
        (armops.conv2d, (input, weight, bias)),
        (armops.winograd_conv2d, (laid_out(input, "channels_last"), weight, bias)),
        (armops.depthwise_native, (input, weight[:, :1], bias)),
    ]:
        assert armops.plan(function, *operands) == armops.plan(function, *map(meta, operands))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("groups", "choice"), [(1, "direct"), (1, "winograd"), (4, "direct"), (20, None)])
def test_prepared_bytes_are_those_of_the_prepared_weight(groups, choice, dtype, isa):
    # 1x7 has one tile, so a weight that is used once gets the same form as one that is kept.
    input, weight, _ = convolution((1, 20, 12, 12), 40, (1, 7), groups, dtype)
    plan = armops.plan(armops.conv2d, input, weight, groups=groups, algorithm=choice)
    assert plan.prepared_bytes == prepared(input, weight, algorithm=choice, groups=groups)[0].nbytes >= weight.nbytes


def test_prepared_bytes_of_a_matrix(isa):
    b = armops.prepare_gemm(random(2, 30, 50))
    assert armops.plan(armops.gemm, random(7, 30), b).prepared_bytes == b._data.nbytes


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", [*FLOATS, torch.uint8], ids=str)
@pytest.mark.parametrize("size", [(7, 7), (224, 224), (20_000, 20_000), (3, 1_000_000), (1_000_000, 3)], ids=str)
def test_channels_last_scratch_stays_under_4_mib_a_thread(size, dtype, isa):
    q = None if dtype in FLOATS else armops.Quantization(1, 0, 1, 0, 1, 0)
    for threads in (1, 3):
        torch.set_num_threads(threads)
        for channels, kernel, stride, groups in [
            *[(3, 7, 2, 1), (64, 3, 1, 1), (2048, 3, 1, 1), (512, 5, 1, 1), (2048, 1, 1, 1), (512, 3, 2, 1)],
            *[(256, 3, 1, 32), (2048, 7, 1, 2048), (32, 3, 2, 32)],
        ]:
            operands = (
                image(2, channels, *size, dtype=dtype),
                shaped(2048, channels // groups, kernel, kernel, dtype=dtype),
            )
            for fast_math in (False, True):
                plan = armops.plan(
                    armops.conv2d, *operands, None, stride, kernel // 2, 1, groups, fast_math=fast_math, quantization=q
                )
                assert plan.scratch_bytes < threads * 4 * 2**20, (plan, channels, kernel)


def allocations(function):
    function()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        output = function()
    sizes = [event.nbytes() for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return [size for size in sizes if size > 0], output


@torch.no_grad()
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("kernel", "stride", "groups"), [(3, 1, 1), (3, 2, 1), (1, 1, 1), (3, 1, 32)])
def test_a_steady_call_allocates_only_its_output(kernel, stride, groups, layout):
    layer, input = armops.nn.Conv2d(32, 32, kernel, stride, groups=groups), laid_out(random(1, 32, 30, 30), layout)
    sizes, output = allocations(lambda: layer(input))
    assert sizes == [output.nbytes]


@pytest.mark.parametrize("rows", [1, 100])
def test_strided_and_transposed_matrices_are_not_copied(rows):
    a, b = random(300, rows).T, random(200, 400)[:, :300].T
    sizes, output = allocations(lambda: armops.gemm(a, b))
    assert sizes == [output.nbytes]
