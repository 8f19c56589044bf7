"""The peers for whole models, on as many threads as torch has. Their libraries are installed only inside the lane."""

import importlib
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torch_armops._cli.timing import Call


def ncnn(graph: Path, weights: Path, precision: str, input: Tensor, output_shape: torch.Size) -> Call:
    library = importlib.import_module("ncnn")
    net = library.Net()
    options = net.opt
    options.num_threads, options.use_vulkan_compute = torch.get_num_threads(), False
    options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = precision == "float16"
    options.use_bf16_storage = precision == "bfloat16"
    if net.load_param(str(graph)) or net.load_model(str(weights)):
        raise RuntimeError(f"ncnn could not load {graph}")
    image = input[0].numpy()  # ncnn has no batch dimension.

    def call() -> Tensor:
        extractor = net.create_extractor()
        extractor.input("in0", library.Mat(image))
        _, output = extractor.extract("out0")
        return torch.from_numpy(np.array(output)).view(output_shape)

    return call


def onnx_runtime(path: Path, precision: str, *inputs: Tensor) -> Call:
    """The call gives the first output."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It would otherwise report usage over the network.
    library = importlib.import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    if precision == "bfloat16":
        options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    session = library.InferenceSession(path, options)
    feed = {each.name: input.numpy() for each, input in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])
