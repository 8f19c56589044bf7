"""What each operator should give, in float64 or in integers, written without torch_armops."""

import torch
import torch.nn.functional as F

# What users pass as `activation`, and the function that it stands for.
ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "hardtanh": F.hardtanh,
    ("hardtanh", -0.5, 2.0): lambda x: x.clamp(-0.5, 2),
    "leaky_relu": F.leaky_relu,
    ("leaky_relu", 1.5): lambda x: F.leaky_relu(x, 1.5),
    "elu": F.elu,
    ("elu", 0.5): lambda x: F.elu(x, 0.5),
    "softplus": F.softplus,
    ("softplus", 2.0, 30.0): lambda x: F.softplus(x, 2, 30),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    ("tanh", 1.5, 0.5): lambda x: 1.5 * torch.tanh(0.5 * x),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "abs": torch.abs,
    "square": torch.square,
    "sqrt": torch.sqrt,
    ("linear", -0.5, 0.25): lambda x: -0.5 * x + 0.25,
}
CLAMPS = [None, "relu", "relu6", "hardtanh", ("hardtanh", -0.5, 2.0)]


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def gemm(a, b, c=None, alpha=1.0, beta=1.0):
    if not a.is_floating_point():
        return a.long() @ b.long() + (0 if c is None else c.long())
    product = alpha * (a.double() @ b.double())
    return product if c is None or beta == 0 else product + beta * c.double()


def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, ceil_mode=False):
    input, weight, bias = input.double(), weight.double(), None if bias is None else bias.double()
    if not isinstance(padding, str) and len(pair(padding)) == 4:
        input, padding = F.pad(input, list(padding)), 0
    if ceil_mode:
        input = F.pad(input, [0, pair(stride)[1] - 1, 0, pair(stride)[0] - 1])
    return F.conv2d(input.contiguous(), weight.contiguous(), bias, stride, padding, dilation, groups)


def depthwise(input, weight, bias=None, stride=1, padding=0, dilation=1, ceil_mode=False):
    return conv2d(input, weight, bias, stride, padding, dilation, input.shape[-3], ceil_mode)


def _float32(value):
    return torch.as_tensor(value, dtype=torch.float32)


def integer_sums(input, weight, bias, q, **geometry):
    """Step 1 of the requantisation in docs/accuracy.md. float64 holds these integers exactly."""
    return conv2d(input.long() - q.input_zero_point, weight.long() - q.weight_zero_point, bias, **geometry).long()


def real_sums(input, weight, bias, q, **geometry):
    """What the sums stand for."""
    scales = q.input_scale * _float32(q.weight_scale).double().reshape(-1, 1, 1)
    return integer_sums(input, weight, bias, q, **geometry) * scales


def quantized_conv2d(input, weight, bias, q, activation=None, **geometry):
    sums = integer_sums(input, weight, bias, q, **geometry)
    scale = _float32(q.input_scale) * _float32(q.weight_scale) / _float32(q.output_scale)
    fraction, exponent = torch.frexp(scale.reshape(-1, 1, 1))
    multiplier, exponent = (fraction.double() * 2**31).round().long(), exponent.long()
    high = ((sums << exponent.clamp(min=0)) * multiplier + 2**30) >> 31
    divisor = 2 ** (-exponent).clamp(min=0)
    rounded = high.sign() * ((high.abs() + divisor // 2) // divisor)
    bounds = ACTIVATIONS[activation](torch.tensor([-torch.inf, torch.inf], dtype=torch.float64))
    low, high = steps(bounds, q.output_scale, q.output_zero_point, input.dtype).round().long().tolist()
    return (rounded + q.output_zero_point).clamp(low, high).to(input.dtype)


def steps(real, scale, zero_point, dtype):
    """Where real values fall among those of an 8-bit type, before rounding."""
    return (real.double() / scale + zero_point).clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def dequantize(tensor, scale, zero_point):
    return tensor.double() if tensor.is_floating_point() else (tensor.double() - zero_point) * scale


def mean_pool(real, window, count_padding):
    if not any(window):
        return real.mean((2, 3), keepdim=True)
    return F.avg_pool2d(real, window[:2], window[2:4], window[4:], count_include_pad=count_padding)


def max_pool(input, window, ceil_mode=False):
    if not any(window):
        return input.amax((2, 3), keepdim=True)
    return F.max_pool2d(input.double(), window[:2], window[2:4], window[4:], ceil_mode=ceil_mode).to(input.dtype)
