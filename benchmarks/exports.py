"""Models in the peers' formats, kept between runs. A stale file would fail the check of its result.

`python -m benchmarks.exports` writes those of every family ahead of time.
"""

import logging
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from torch_armops._cli.timing import progress

from . import families

DIRECTORY = Path(__file__).resolve().parents[1] / "build" / "onnx"
INPUT = "image"
# ONNX writes a global average pool as a mean over both axes, which ncnn runs unpacked and in float32.
_MEAN_OF_IMAGE = re.compile(r"^Reduction( .*) 0=3 1=0 -23303=2,(?:1,2|2,1) 4=[01] 5=1$", re.MULTILINE)


def onnx(name: str, model: nn.Module, input: Tensor) -> Path:
    path = DIRECTORY / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.onnx")
        # The exporter warns about torchvision and about torch's own deprecations, in the middle of our progress.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            torch.onnx.export(model, (input,), unfinished, input_names=[INPUT], external_data=False, verbose=False)
        unfinished.replace(path)
    return path


def family_name(name: str) -> str:
    """The `models` suite has other networks of the same names."""
    return f"families/{name}"


def ncnn(source: Path) -> tuple[Path, Path]:
    """The graph and the float32 weights that pnnx makes of an ONNX file."""
    folder = source.with_suffix(".ncnn")  # pnnx writes several more files.
    graph, weights = folder / "model.ncnn.param", folder / "model.ncnn.bin"
    if not weights.exists():
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes(source.read_bytes())
        pnnx = Path(sys.executable).with_name("pnnx")
        subprocess.run([pnnx, "model.onnx", "fp16=0"], cwd=folder, check=True, capture_output=True)
        graph.write_text(_MEAN_OF_IMAGE.sub(r"Pooling\1 0=1 4=1", graph.read_text()))
    return graph, weights


if __name__ == "__main__":
    for family in progress(list(families.FAMILIES), str):
        onnx(family_name(family), *families.load(family))
