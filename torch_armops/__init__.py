"""Fast convolution and matrix multiplication for PyTorch on Arm and x86 CPUs."""

from . import nn
from ._native import available_isas
from ._ops.functional import Quantization, conv2d, depthwise_native, gemm, prepare_gemm, winograd_conv2d
from ._ops.planning import plan
from .nn._convert import convert

__version__ = "0.1.0"

__all__ = [
    "Quantization",
    "available_isas",
    "conv2d",
    "convert",
    "depthwise_native",
    "gemm",
    "nn",
    "plan",
    "prepare_gemm",
    "winograd_conv2d",
]
