"""The peers for whole models, each on as many threads as torch has."""

import os
import platform
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_armops

from .. import exports

# Both runtimes would otherwise report usage over the network, starting at import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import onnxruntime
import openvino
from onnxruntime import quantization

Model = Callable[[Tensor], Tensor]


def quantized(path: Path, batches: Iterable[tuple[Tensor]]) -> Path:
    """ONNX Runtime's static quantisation: uint8 activations, and int8 weights with a scale a channel."""
    feeds = ({exports.INPUT: image.numpy()} for (image,) in batches)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> object:
            return next(feeds, None)

    # Without VNNI its x86 kernels saturate at 16 bits, unless the weights keep to 7.
    seven_bits = platform.machine() == "x86_64" and "avx512_vnni" not in torch_armops.available_isas()
    simplified, result = path.with_suffix(".simplified.onnx"), path.with_suffix(".int8.onnx")
    quantization.quant_pre_process(path, simplified, skip_symbolic_shape=True)
    quantization.quantize_static(
        simplified,
        result,
        Reader(),
        per_channel=True,
        reduce_range=seven_bits,
        activation_type=quantization.QuantType.QUInt8,
    )
    return result


def onnx_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnx_runtime(path: Path) -> Model:
    session = onnx_session(path)
    return lambda image: torch.from_numpy(session.run(None, {exports.INPUT: image.numpy()})[0])


def open_vino_request(path: Path) -> Any:
    # Where the CPU has 16-bit floats, OpenVINO would use them unasked.
    config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    # It would also leave a thread idle if two of the CPUs share a core.
    config |= {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True}
    return openvino.Core().compile_model(path, "CPU", config).create_infer_request()


def open_vino(path: Path) -> Model:
    request = open_vino_request(path)
    return lambda image: torch.from_numpy(request.infer(image.numpy(), share_inputs=True, share_outputs=True)[0])


def frozen_inductor(model: nn.Module, input: Tensor) -> Model:
    torch.compiler.reset()
    compiled: Model = torch.compile(model, fullgraph=True, dynamic=False)
    with torch._inductor.config.patch(freezing=True), torch.inference_mode():
        compiled(input)
    return compiled
