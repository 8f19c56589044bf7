"""Random operands, and the ways that they can lie in memory."""

import itertools
import math

import torch

import torch_armops as armops
from torch_armops._ops import activations, encoding
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.planning import plan_convolution

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
BYTES = [torch.uint8, torch.int8]
# Of a, b and the result; and the largest K.
INTEGER_GEMMS = [
    (torch.uint8, torch.uint8, torch.uint32, 66051),
    (torch.int8, torch.int8, torch.int32, 131071),
    (torch.uint8, torch.int8, torch.int32, 65793),
]
# Of the input and the weight; and whether each channel has its own scale.
QUANTIZED_KINDS = [
    (torch.uint8, torch.uint8, False),
    (torch.int8, torch.int8, False),
    (torch.uint8, torch.int8, True),
    (torch.int8, torch.int8, True),
]
# A kernel, a tile, and whether the tile needs fast_math.
WINOGRAD_TILES = [
    *[((3, 3), tile, tile == 6) for tile in (2, 4, 6)],
    *[((5, 5), tile, tile == 4) for tile in (2, 3, 4)],
    *[
        (kernel, tile, False)
        for taps, tile in [(3, 2), (3, 4), (3, 6), (5, 2), (5, 4), (7, 2)]
        for kernel in [(1, taps), (taps, 1)]
    ],
]
LAYOUTS = ["contiguous", "channels_last", "transposed", "sliced", "sliced_channels_last", "expanded"]
WHOLE_IMAGE = [0] * 6  # A window of arm::_pool2d.


def random(*shape, dtype=torch.float32, scale=1.0):
    if dtype.is_floating_point:
        return (torch.randn(shape) * scale).to(dtype)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, dtype=dtype)


def convolution(input_shape, out_channels, kernel, groups=1, dtype=torch.float32):
    """An input, a weight and a bias whose products sum to a variance of 1."""
    taps = (input_shape[-3] // groups, *((kernel, kernel) if isinstance(kernel, int) else kernel))
    weight = random(out_channels, *taps, dtype=dtype, scale=math.prod(taps) ** -0.5)
    return random(*input_shape, dtype=dtype), weight, random(out_channels, dtype=dtype, scale=0.5)


def quantized_convolution(input_shape, out_channels, kernel, groups, kind):
    """The same and a Quantization, with scales that spread the outputs over the type's range."""
    input_type, weight_type, per_channel = kind
    taps = (input_shape[-3] // groups, *kernel)
    weight_scale = 0.02 * math.prod(taps) ** -0.5 * (0.5 + torch.rand(out_channels))
    # Two zero points far from the middle would saturate every long sum.
    offset = random(dtype=torch.int8).item() // math.ceil(math.prod(taps) ** 0.5 / 3)
    q = armops.Quantization(
        input_scale=0.0237,
        input_zero_point=random(dtype=input_type).item(),
        weight_scale=weight_scale if per_channel else weight_scale[0].item(),
        weight_zero_point=0 if per_channel else torch.iinfo(weight_type).min + 128 + offset,
        output_scale=0.0713,
        output_zero_point=random(dtype=input_type).item(),
    )
    bias = torch.randint(-5000, 5000, (out_channels,), dtype=torch.int32)
    return random(*input_shape, dtype=input_type), random(out_channels, *taps, dtype=weight_type), bias, q


def every_3x3_geometry(max_height, max_width):
    """Each image size with each choice of padded sides, where the kernel fits."""
    for height, width, *padding in itertools.product(range(1, max_height + 1), range(1, max_width + 1), *[(0, 1)] * 4):
        if min(width + sum(padding[:2]), height + sum(padding[2:])) >= 3:
            yield (height, width), padding


def laid_out(tensor, layout):
    """A tensor of that shape with other strides. Only "expanded" changes the values. Gaps hold NaN."""
    dims = list(range(tensor.dim()))
    if layout == "contiguous" or not dims:
        return tensor
    if layout == "expanded":
        return tensor[:1].expand(tensor.shape)
    if layout.endswith("channels_last") and len(dims) >= 3:
        dims.append(dims.pop(-3))
    elif layout == "transposed":
        dims[-2:] = reversed(dims[-2:])
    step, margin = {"sliced": (2, 1), "sliced_channels_last": (1, 3)}.get(layout, (1, 0))
    source = tensor.permute(dims)
    shape = [size + margin for size in source.shape[:-1]] + [source.shape[-1] * step + margin]
    storage = torch.full(shape, torch.nan if tensor.is_floating_point() else 99, dtype=tensor.dtype)
    view = storage[(slice(margin, None),) * len(dims)][..., ::step].copy_(source)
    return view.permute([dims.index(dim) for dim in range(len(dims))])


def meta(value):
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def prepared(input, weight, algorithm=None, fast_math=False, **geometry):
    """The prepared weights of a 2-D layer, and its description."""
    options = {"algorithm": encoding.algorithm_code(algorithm), "fast_math": fast_math, "layout": encoding.LIKE_INPUT}
    layer = Convolution.of_conv2d(weight.shape, **geometry, **options)
    return torch.ops.arm._prepare_convolution(weight, layer.groups, plan_convolution(input, weight, layer).form), layer


def conv2d_int8(input, weight, bias, q, activation=None, residual=None, grid=(1.0, 0), float_output=False, **geometry):
    """Calls arm::_convolution in 8 bits. `grid` is the residual's scale and zero point."""
    channel_scales = q.weight_scale if isinstance(q.weight_scale, torch.Tensor) else None
    scales = [q.input_scale, q.weight_scale if channel_scales is None else 1.0, q.output_scale, grid[0]]
    zero_points = [q.input_zero_point, q.weight_zero_point, q.output_zero_point, grid[1]]
    weights, layer = prepared(input, weight, **geometry)
    quantization = {"scales": scales, "zero_points": zero_points, "channel_scales": channel_scales}
    operands = input, weights, bias, residual, *layer, *activations.parse(activation)
    return torch.ops.arm._convolution(*operands, **quantization, float_output=float_output)
