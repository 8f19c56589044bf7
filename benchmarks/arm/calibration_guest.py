"""Runs inside the lane: each of ncnn's benchmark networks as its own benchmark does, with weights of zero."""

import gc
import importlib
import os
import sys
from pathlib import Path

from tools.aarch64.region import region


def run(graph: Path) -> None:
    ncnn = importlib.import_module("ncnn")
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = int(os.environ["OMP_NUM_THREADS"]), False
    if net.load_param(str(graph)) or net.load_model(ncnn.DataReaderFromEmpty()):
        raise RuntimeError(f"ncnn could not load {graph}")
    side = 227 if graph.stem in ("squeezenet", "alexnet") else 224
    image = ncnn.Mat(side, side, 3)
    image.fill(0.01)

    def call() -> None:
        extractor = net.create_extractor()
        extractor.input(net.input_names()[0], image)
        extractor.extract(net.output_names()[0])

    call()
    with region(graph.stem):
        call()


if __name__ == "__main__":
    gc.disable()
    for path in sys.argv[1:]:
        run(Path(path))
