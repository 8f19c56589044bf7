"""The integers that operators take in place of names. They appear in saved programs, so none may change."""

import math
import operator
import sys
from collections.abc import Sequence

import torch

from .._native import extension

Pair = int | Sequence[int]
Padding = int | str | Sequence[int]

FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)

# The numbers of c10::ScalarType, as in csrc/core/dtype.h.
DTYPE_CODES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
    torch.uint32: 28,
}
DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}

ALGORITHMS = (None, "direct", "winograd", "depthwise")

_INT4: torch.dtype = torch.int4  # type: ignore[attr-defined]  # torch's stubs leave it out.
PRECISIONS = {"float16": torch.float16, "bfloat16": torch.bfloat16, "int8": torch.int8, "int4": _INT4}
# The forms of arm::_prepare_gemm that hold floating-point weights in blocks.
BLOCK_FORMS = {torch.int8: 3, _INT4: 4}

# Convolution.layout: the memory format of the output.
LIKE_INPUT, CHANNELS_LAST, CONTIGUOUS = range(3)

# The mode of arm::_pool.
POOL_MAX, POOL_MEAN_WITH_PADDING, POOL_MEAN = range(3)


def algorithm_code(algorithm: str | None) -> int:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm is {algorithm!r}; it must be one of {ALGORITHMS}")
    return ALGORITHMS.index(algorithm)


def require_model_algorithm(algorithm: str | None) -> None:
    """The others suit only some layers, so a whole model cannot ask for them."""
    if algorithm not in (None, "direct"):
        raise ValueError(f"algorithm is {algorithm!r}; for a whole model it must be None or 'direct'")


def precision_type(precision: str | None) -> torch.dtype | None:
    if precision is not None and not (isinstance(precision, str) and precision in PRECISIONS):
        raise ValueError(f"precision is {precision!r}; it must be None, 'float16', 'bfloat16', 'int8' or 'int4'")
    return None if precision is None else PRECISIONS[precision]


def matrix_form(dtype: torch.dtype, input_shape: Sequence[int] | None, fast_math: bool) -> int:
    """The form in which to prepare a matrix on this CPU, for inputs of that shape, or of any."""
    rows = sys.maxsize if input_shape is None else min(math.prod(input_shape[:-1]), sys.maxsize)
    form: int = extension.matrix_form(DTYPE_CODES.get(dtype, -1), rows, fast_math)
    return form


def _integers(name: str, value: Pair, lengths: tuple[int, ...]) -> list[int]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, *lengths) or not all(hasattr(v, "__index__") for v in values):
        raise ValueError(f"{name} is {value!r}; it must be an int, or {' or '.join(map(str, lengths))} ints")
    return [operator.index(v) for v in values]  # type: ignore[arg-type]


def pair(name: str, value: Pair) -> list[int]:
    values = _integers(name, value, (2,))
    return [values[0], values[-1]]


def four_paddings(padding: Padding, weight_shape: Sequence[int], stride: Pair = 1, dilation: Pair = 1) -> list[int]:
    """Left, right, top and bottom."""
    if not isinstance(padding, str):
        values = _integers("padding", padding, (2, 4))
        return values if len(values) == 4 else [values[-1], values[-1], values[0], values[0]]
    if padding == "valid":
        return [0, 0, 0, 0]
    if padding != "same":
        raise ValueError(f"padding is {padding!r}; the only names are 'same' and 'valid'")
    if pair("stride", stride) != [1, 1]:
        raise ValueError(f"stride is {stride!r}; with padding='same' it must be 1")
    # A weight of the wrong rank gets the operator's own error.
    kernel = weight_shape[2:] if len(weight_shape) == 4 else (1, 1)
    height, width = [d * (k - 1) for d, k in zip(pair("dilation", dilation), kernel, strict=True)]
    return [width // 2, width - width // 2, height // 2, height - height // 2]


def output_size(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    """`padding` is the sum of both sides. Sizes may be symbolic."""
    return (size + padding - dilation * (kernel - 1) - 1) // stride + 1
