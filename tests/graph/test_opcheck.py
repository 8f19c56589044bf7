"""Every registered operator passes all of torch.library.opcheck, on layouts that strides alone cannot tell apart."""

import itertools

import pytest
import torch

from torch_armops._ops.convolution import Convolution, weight_as_2d
from torch_armops._ops.encoding import CHANNELS_LAST, CONTIGUOUS, DTYPE_CODES, LIKE_INPUT
from torch_armops._ops.planning import plan_convolution

arm = torch.ops.arm
FORMATS = (torch.contiguous_format, torch.channels_last)
RELU, HARDTANH, SILU = 1, 2, 10
FLOAT, INT8 = DTYPE_CODES[torch.float32], DTYPE_CODES[torch.int8]


def tensor(*shape, dtype=torch.float32, layout=torch.contiguous_format, grad=False):
    values = torch.randn(shape) if dtype.is_floating_point else torch.randint(0, 100, shape)
    # Unlike `.contiguous`, this gives each format its own strides even where both describe the same memory.
    return torch.empty(shape, dtype=dtype, memory_format=layout).copy_(values).requires_grad_(grad)


def images(dtype=torch.float32):
    """One channel, one pixel, one row and an ordinary image in each format; a slice; a batch of none; no batch."""
    for shape, layout in itertools.product([(2, 1, 5, 4), (2, 3, 1, 1), (1, 3, 1, 4), (2, 3, 5, 4)], FORMATS):
        yield tensor(*shape, dtype=dtype, layout=layout)
    yield tensor(2, 6, 5, 8, dtype=dtype, layout=torch.channels_last)[:, 1:4, :, ::2]
    yield tensor(0, 3, 5, 4, dtype=dtype)


def images_and_weights(depthwise=False):
    for input, layout in itertools.product([*images(), tensor(3, 5, 4)], FORMATS):
        channels = input.shape[-3]
        yield input, tensor(2 * channels, 1 if depthwise else channels, 3, 3, layout=layout)


def old_layer(weight, layout=LIKE_INPUT, activation=0):
    """A padded layer, as the operators of stored programs take it."""
    return [*weight.shape, *[1] * 9, 0, 0, layout, activation]


def prepared_layer(input, layout, activation=0):
    weight = tensor(4, input.shape[-3], 3, 3, dtype=input.dtype if input.is_floating_point() else torch.int8)
    form = plan_convolution(input, weight, Convolution.of_conv2d(weight.shape, padding=1)).form
    return weight, old_layer(weight, layout, activation), form


def quantization():
    return [0.1, 1.0, 20.0], [3, 0, -2], torch.rand(6) + 0.1


def gemm():
    yield tensor(3, 4, grad=True), tensor(5, 4).t().requires_grad_(), tensor(5, grad=True), 0.5, 2.0, SILU
    yield tensor(2, 1, 3, 4, grad=True), tensor(3, 4, 5, grad=True), tensor(3, 1, grad=True)
    for a, b in [((4,), (4, 5)), ((3, 4), (4,)), ((4,), (4,)), ((1, 4), (4, 1)), ((0, 4), (4, 5)), ((3, 0), (0, 5))]:
        yield tensor(*a), tensor(*b)
    yield tensor(4, 3, dtype=torch.bfloat16).t(), tensor(4, 5, dtype=torch.bfloat16)
    yield tensor(3, 4, dtype=torch.uint8), tensor(4, 5, dtype=torch.int8)
    yield tensor(3, 4, dtype=torch.uint8), tensor(4, 5, dtype=torch.uint8)


def conv2d():
    yield (
        tensor(2, 4, 7, 6, grad=True),
        tensor(6, 2, 3, 2, grad=True),
        tensor(6, grad=True),
        2,
        [0, 1, 2, 1],
        1,
        2,
        SILU,
    )
    for input, weight in images_and_weights():
        yield input, weight, None, 1, 1
    for layout in FORMATS:
        yield tensor(2, 3, 4, 4), tensor(1, 3, 1, 1, layout=layout)
        yield tensor(2, 3, 3, 3, layout=layout, dtype=torch.float16), tensor(4, 3, 3, 3, dtype=torch.float16)
    operands = tensor(2, 3, 5, 5, dtype=torch.int8), tensor(6, 3, 3, 3, dtype=torch.int8), tensor(6, dtype=torch.int32)
    yield *operands, 1, 0, 1, 1, RELU, 0.0, 0.0, False, 0, *quantization()


def winograd_conv2d():
    yield tensor(2, 4, 7, 6, grad=True), tensor(3, 4, 5, 5, grad=True), tensor(3, grad=True), [0, 1, 2, 1], RELU
    for input, weight in images_and_weights():
        yield input, weight, None, 1


def depthwise_native():
    operands = tensor(2, 3, 8, 6, grad=True), tensor(6, 1, 3, 3, grad=True), tensor(6, grad=True)
    yield *operands, 2, 1, 1, HARDTANH, -1.0, 2.0, True
    for input, weight in images_and_weights(depthwise=True):
        yield input, weight, None, 1, 1
    operands = tensor(2, 3, 5, 5, dtype=torch.int8), tensor(6, 1, 3, 3, dtype=torch.int8), tensor(6, dtype=torch.int32)
    yield *operands, 1, 0, 1, 0, 0.0, 0.0, False, *quantization()


def _prepare_gemm():
    yield (tensor(5, 4).t(),)
    yield (tensor(2, 4, 17, dtype=torch.float16),)
    yield (tensor(4, 5, dtype=torch.int8),)


def _prepare_convolution():
    for input in (tensor(1, 32, 24, 24), tensor(1, 1, 1, 1), tensor(1, 3, 5, 5, dtype=torch.int8)):
        weight, _, form = prepared_layer(input, LIKE_INPUT)
        yield weight, 1, form


def _gemm_prepared():
    b = arm._prepare_gemm(tensor(4, 5)), [FLOAT, 4, 5]
    yield tensor(2, 3, 4), *b, tensor(5), tensor(5, 3, 2).permute(2, 1, 0), 1.0, 1.0, SILU
    yield tensor(4), *b
    yield tensor(4, 3).t(), *b
    yield tensor(3, 4, dtype=torch.int8), arm._prepare_gemm(tensor(4, 5, dtype=torch.int8)), [INT8, 4, 5]


def _conv2d_prepared():
    for input, layout in zip([*images(), tensor(3, 5, 4)], itertools.cycle([LIKE_INPUT, CHANNELS_LAST, CONTIGUOUS])):
        weight, layer, form = prepared_layer(input, layout, RELU)
        residual = tensor(*input.shape[:-3], 4, *input.shape[-2:])
        yield input, arm._prepare_convolution(weight, 1, form), layer, tensor(4), residual


def _conv2d_chain():
    for input, layout in zip([*images(), tensor(3, 5, 4)], itertools.cycle([LIKE_INPUT, CHANNELS_LAST, CONTIGUOUS])):
        weight, first, form = prepared_layer(input, layout, RELU)
        operands = [arm._prepare_convolution(weight, 1, form), tensor(4)]
        hidden = tensor(*input.shape[:-3], 4, *input.shape[-2:])
        weight, later, form = prepared_layer(hidden, layout)
        operands += [arm._prepare_convolution(weight, 1, form), None]
        yield input, first + later, [0.0] * 4, hidden, *operands
    yield input, first + later + later, [0.0] * 6, None, *operands, *operands[2:]


def _convolution():
    for kernel, transposed in itertools.product([(3,), (3, 2), (2, 3, 3)], [False, True]):
        rank, weight = len(kernel), tensor(4, 3, *kernel)
        layer = Convolution(weight.shape, (2,) * rank, (1, 0) * rank, (1,) * rank, transposed=transposed)
        flat = weight_as_2d(weight, layer.stride, layer.dilation, transposed)
        prepared = arm._prepare_convolution(flat, 1, 0)
        for layout in (LIKE_INPUT, CHANNELS_LAST, CONTIGUOUS)[rank - 1 :]:
            description = layer._replace(layout=layout).arguments().values()
            yield tensor(2, 3, *[5] * rank), prepared, tensor(4), None, *description


def _concatenate():
    for input in images():
        yield [input, input], 1
    yield [tensor(3, 4).t(), tensor(4, 0), tensor(4, 1)], 1


def _elementwise():
    for input in images():
        yield [input, tensor(input.shape[1], 1, 1)], [4, 1, 0, SILU], [0.0] * 4
    yield [tensor(), tensor(3, 4).t(), tensor(4, 3)], [1, 1, 2, 2, 5, -1], [0.0] * 4 + [2.0, 0.0]
    yield [tensor(4, 3, dtype=torch.uint8), tensor(3)], [2, 1, 11, -1], [0.0] * 4


def _reduce():
    for input, keepdim in zip(images(), itertools.cycle([True, True, False])):
        yield input, [2, 3], keepdim, 1
    yield tensor(3, 4).t(), [0, 1], False, 2


def _arg_reduce():
    for dim, input in enumerate(images()):
        yield input, dim % 4, dim % 3 == 0, dim % 2 == 0


def _roll():
    for input in images():
        yield input, [0, 1, -2, 9]


def _grid_sample():
    for number, input in enumerate([*images(), tensor(1, 9, 3, 3)]):
        yield input, tensor(len(input), 3, 2, 2), number % 2, number % 3, False


def _depthwise_transposed():
    for input in images():
        yield input, tensor(input.shape[1], 1, 3, 2), tensor(input.shape[1]), [2, 3], [1, 0], [1, 0], [1, 2]


def _pool():
    for input in images():
        yield input, 1, [3, 3], [2, 2], [1, 1], [1, 1], True
    yield tensor(2, 3, 9), 0, [2], [4], [1], [3], True
    yield tensor(2, 3, 4, 5, 6), 2, [2, 2, 2], [2, 2, 2], [0, 1, 1], [1, 1, 1], True, 3


def _adaptive_pool():
    for input in images():
        yield input, 2, [2, 3]
    yield tensor(2, 3, 9), 0, [4]


def _resize():
    for input in images():
        yield input, [0, 0], [2.0, 1.5], 0
    yield tensor(2, 5, 3, 4, layout=torch.channels_last), [7, 5], [0.0, 0.0], 2
    yield tensor(2, 3, 9), [4], [0.0], 3


def _pad():
    for input in images():
        yield input, [1, 2, 0, 1], 2
    yield tensor(3, 4).t(), [-1, 2], 0, 1.5


def _interleave():
    for input in images():
        yield ([input, input],)


def _conv2d_int8():
    options = itertools.cycle(itertools.product([CHANNELS_LAST, CONTIGUOUS, LIKE_INPUT], [False, True]))
    for input, (layout, float_output) in zip(images(torch.int8), options, strict=False):
        weight, layer, form = prepared_layer(input, layout)
        residual = tensor(input.shape[0], 4, *input.shape[2:], dtype=torch.int8)
        grids = [0.1, 1.0, 20.0, 0.3], [3, 0, -2, 5], torch.rand(4) + 0.1
        operands = tensor(4, dtype=torch.int32), residual
        yield input, arm._prepare_convolution(weight, 1, form), layer, *grids, *operands, 0.0, 0.0, float_output


def _linear_dynamic():
    weight = arm._prepare_gemm(tensor(4, 5, dtype=torch.int8)), torch.rand(5) + 0.1
    yield tensor(2, 3, 4), *weight, tensor(5), tensor(2, 3, 5), SILU
    yield tensor(4, 3).t(), *weight
    yield tensor(4), *weight


def _pool2d():
    for input in images():
        yield input, [3, 3, 2, 2, 1, 1]
    for window in ([3, 3, 2, 2, 0, 0], [2, 2, 2, 3, 1, 1], [6, 1, 2, 3, 0, 0]):
        yield tensor(2, 3, 5, 4), window, 0, [], [0, 0], False, True
    for layout, float_output in itertools.product(FORMATS, [False, True]):
        input = tensor(2, 3, 5, 4, dtype=torch.int8, layout=layout)
        yield input, [0] * 6 if float_output else [2, 2, 1, 1, 0, 0], 2, [0.1, 0.2], [3, -2], float_output


def _gate():
    for layout in FORMATS:
        yield tensor(2, 3, 5, 4, dtype=torch.int8, layout=layout), tensor(2, 3, 1, 1), [0.1, 0.05], [3, -2]


def _rescale():
    grids = [0.1, 0.2, 0.3], [1, 2, 3]
    for input, channels_last in zip(images(), itertools.cycle([True, False, False, True])):
        yield input, None, *grids, INT8, channels_last
    yield tensor(3, 4, dtype=torch.int8).t(), tensor(4, 3, dtype=torch.uint8), *grids, FLOAT, False, RELU


def _layer_norm():
    for input in itertools.islice(images(), 1, None, 2):
        yield input, 1, True, None, tensor(input.shape[-1]), tensor(input.shape[-1])
    yield tensor(4, 3).t(), 2, False, tensor(3, 4), None, None, 1e-6, tensor(3, 4), True, SILU
    yield tensor(3, 4), 1, False, None, None, None, 1e-6, None, False, 0, 0.0, 0.0, DTYPE_CODES[torch.float16]


def _group_norm():
    for input in images():
        yield input, 0, tensor(input.shape[1])
    yield tensor(3, 4), 2, None, tensor(4), 1e-6, tensor(4, 3).t(), False, RELU


def _softmax():
    for dim, input in enumerate(images()):
        yield input, dim % 4, dim % 3
    yield tensor(3, 4, dtype=torch.bfloat16), 1, 0, DTYPE_CODES[torch.float32]


def _attention():
    yield tensor(2, 4, 3, 8), tensor(1, 2, 5, 8), tensor(2, 2, 5, 6), tensor(3, 5) > 0, 0.3, -1e9, True
    yield tensor(3, 1, 8).transpose(0, 1), tensor(2, 5, 8), tensor(2, 5, 8), tensor(5), 0.3, 0.0
    yield tensor(0, 1, 3, 8), tensor(0, 1, 5, 8), tensor(0, 1, 5, 8), None, 0.3, 0.0


def _rotate():
    yield tensor(2, 3, 4, 8).transpose(1, 2), tensor(3, 8), tensor(3, 8), 4
    yield tensor(9, 3, dtype=torch.bfloat16).t(), tensor(2), tensor(3, 2), 2, True, DTYPE_CODES[torch.float16]


def _logic():
    yield [tensor(3) > 0, tensor(3, 2).t(), tensor(dtype=torch.int64)], 3, DTYPE_CODES[torch.bfloat16]
    yield [tensor(0, 3, dtype=torch.int32)], 0, DTYPE_CODES[torch.bool]


def _index():
    yield tensor(4, 3, 2, 5).mT, [torch.tensor([[0], [-1]]), torch.tensor([1, 0, 1], dtype=torch.int32)], 1
    yield tensor(2, 3) > 0, [torch.tensor([[2], [0]])], 1, True


def _place():
    yield tensor(2, 3).t(), torch.tensor([2, 0, -2]), True


def _sort():
    yield tensor(4, 3).t(), 2, True
    yield tensor(5, dtype=torch.int32), -1, False


def _running_sum():
    yield tensor(4, 3).t() > 0, True, DTYPE_CODES[torch.int32]


def _histogram():
    yield torch.tensor([[0, 7], [2, 2]]), 3


def _experts():
    stack = arm._prepare_gemm(tensor(3, 4, 5)), [DTYPE_CODES[torch.float32], 3, 4, 5]
    yield tensor(4, 2).t(), *stack, torch.tensor([1, 1, 2], dtype=torch.int32), True
    yield tensor(2, 4), *stack, torch.tensor([2, 0]), False


def _matmul():
    yield tensor(2, 1, 3, 4), tensor(3, 5, 4).mT, tensor(3, 1), 0.5, 2.0, SILU
    yield tensor(4), tensor(2, 4, 5)
    yield tensor(3, 4), tensor(4)


def _embedding():
    yield tensor(100, 4), tensor(3, 2, dtype=torch.int64).t()
    yield tensor(4, 100, dtype=torch.float16).t(), tensor(dtype=torch.int32)


def _embedding_prepared():
    yield arm._prepare_gemm(tensor(4, 100), 3), tensor(3, 2, dtype=torch.int64).t(), [FLOAT, 4, 100]


def _gemm_joined():
    first, second = arm._prepare_gemm(tensor(4, 5), 3), arm._prepare_gemm(tensor(4, 5), 4)
    yield tensor(2, 4, 3).mT, first, second, first, [FLOAT, 4, 5, 5, 5], None, tensor(5)
    yield tensor(4), first, second, None, [FLOAT, 4, 5, 5], None, None, None, SILU, 0.0, 0.0, True


def _recurrence():
    code, prepare = DTYPE_CODES[torch.float32], arm._prepare_gemm
    for cell, gates in enumerate([5, 5, 15, 20]):
        yield tensor(3, 4, gates).transpose(0, 1), prepare(tensor(1, 5, gates)), [code, 1, 5, gates], cell
    projected = prepare(tensor(2, 2, 20)), [code, 2, 2, 20], 3, tensor(40), tensor(2, 3, 2), tensor(2, 3, 5)
    yield tensor(4, 3, 40), *projected, prepare(tensor(2, 5, 2))
    yield tensor(6, 40), *projected, prepare(tensor(2, 5, 2)), torch.tensor([3, 2, 1])


def _suppress():
    yield tensor(5, 4), 0.5
    yield tensor(4, 3).t(), 0.1


def _conv2d_live():
    for input, weight in itertools.islice(images_and_weights(), 0, None, 3):
        yield input, weight, old_layer(weight), tensor(len(weight))


def _convolution_live():
    for rank, transposed in itertools.product([1, 2, 3], [False, True]):
        settings = ([2] * rank, [1] * rank, [1] * rank, transposed, [int(transposed)] * rank, 2, 0, False)
        weight = tensor(4, 3, *[2] * rank) if transposed else tensor(6, 2, *[2] * rank)
        yield tensor(2, *[5] * rank, 4).movedim(-1, 1), weight, tensor(6), *settings


def _linear_live():
    yield tensor(2, 3, 4), tensor(5, 4), tensor(5)
    yield tensor(4, 3).t(), tensor(4, 5).t()
    yield tensor(4, dtype=torch.bfloat16), tensor(5, 4)


# From the dispatcher, so that an operator without samples fails.
OPERATORS = sorted(name[5:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("arm::"))
OPERATORS = [name for name in OPERATORS if not name.endswith("_stretch")]  # Nothing that is traced calls those.


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name):
    for args in globals()[name]():
        assert set(torch.library.opcheck(getattr(arm, name).default, args).values()) == {"SUCCESS"}
