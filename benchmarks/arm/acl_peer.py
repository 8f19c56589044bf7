"""Arm Compute Library 20.08, through acl_peer.cpp. Loads only inside the lane."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from tools.aarch64 import lane
from torch_armops._cli.workloads import Convolution, Workload

Quantization = tuple[Sequence[float], int]  # A tensor's scales and zero point.


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int * 4),
        ("scale_count", ctypes.c_int),
        ("zero_point", ctypes.c_int),
        ("scales", ctypes.POINTER(ctypes.c_float)),
    )


def _describe(tensor: Tensor, quantization: Quantization) -> _Array:
    scales, zero_point = quantization
    dtype = str(tensor.dtype).removeprefix("torch.").encode()
    floats = (ctypes.c_float * len(scales))(*scales)
    return _Array(tensor.data_ptr(), dtype, tensor.ndim, tuple(tensor.shape), len(scales), zero_point, floats)


class Layer:
    """ACL's Winograd, its fastest depthwise, or its GEMM. Tensors have torch's shapes.

    `quantization` is that of the input, the weight, the bias and the output.
    """

    def __init__(
        self, workload: Workload, input: Tensor, weight: Tensor, bias: Tensor, quantization: Sequence[Quantization] = ()
    ) -> None:
        if isinstance(workload, Convolution):
            weight = weight.permute(0, 2, 3, 1) if workload.kind == "winograd" else weight[:, 0].permute(1, 2, 0)
            input = input.permute(0, 2, 3, 1)
            self._output = input.new_empty(workload.batch, workload.output_size, workload.output_size, workload.cout)
            multiplier = workload.cout // workload.cin
            geometry = [*[workload.stride] * 2, *[workload.padding] * 4, *[workload.dilation] * 2, multiplier]
        else:
            weight, self._output, geometry = weight.t(), torch.empty(workload.m, workload.n), [1] * 9
        tensors = [input.contiguous(), weight.contiguous(), bias, self._output]
        arrays = (_Array * 4)(*map(_describe, tensors, quantization or [((), 0)] * 4))
        self._library = ctypes.CDLL(str(lane.DIRECTORY / "acl_peer.so"))
        self._library.acl_create.restype = ctypes.c_void_p
        handle = self._library.acl_create(workload.kind.encode(), arrays, (ctypes.c_uint * 9)(*geometry))
        self._handle = ctypes.c_void_p(handle)

    def __call__(self) -> "Layer":
        """The result stays in ACL's padded tensor, so that ACL is not charged for copying it out."""
        self._library.acl_run(self._handle)
        return self

    def result(self) -> Tensor:
        self._library.acl_read(self._handle, ctypes.c_void_p(self._output.data_ptr()))
        return self._output.permute(0, 3, 1, 2) if self._output.ndim == 4 else self._output
