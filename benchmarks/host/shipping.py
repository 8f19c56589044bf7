"""What shipping a saved model with torch costs beside ONNX Runtime: the packages' size, and a new process's start."""

import importlib.metadata
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

import torch_armops as armops
from torch_armops._cli.contenders import OURS

from .. import exports
from ..results import Figures, Results
from ..scorecard import Scorecard

_ROUNDS = 3
_OURS = "import torch, torch_armops; torch_armops.load({path!r})(torch.zeros({shape}))"
_THEIRS = (
    "import numpy, onnxruntime; options = onnxruntime.SessionOptions(); options.intra_op_num_threads = 1; "
    "onnxruntime.InferenceSession({path!r}, options).run(None, {{{name!r}: numpy.zeros({shape}, 'float32')}})"
)


def _installed_bytes(*names: str) -> int:
    """Of those packages and all that they require, with the bytecode that pip wrote."""
    files: set[Path] = set()
    waiting, seen = list(names), set(names)
    while waiting:
        package = importlib.metadata.distribution(waiting.pop())
        files |= {Path(file.locate()) for file in package.files or ()}
        for needed in map(Requirement, package.requires or ()):
            if needed.name not in seen and (not needed.marker or needed.marker.evaluate({"extra": ""})):
                seen.add(needed.name)
                waiting.append(needed.name)
    return sum(file.stat().st_size for file in files if file.is_file())


def _cpu_seconds(script: str) -> float:
    """The least of a few runs, so the files are in the system's cache."""

    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    environment = os.environ | {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    times = []
    for _ in range(_ROUNDS):
        start = so_far()
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        times.append(so_far() - start)
    return min(times)


def measure(name: str) -> Figures:
    from .model_families import optimized

    model, fast, input = optimized(name)
    shape, onnx_file = tuple(input.shape), exports.onnx(exports.family_name(name), model, input)
    with tempfile.TemporaryDirectory() as directory:
        armops.save(fast, path := f"{directory}/model.safetensors")
        ours = _cpu_seconds(_OURS.format(path=path, shape=shape))
    theirs = _cpu_seconds(_THEIRS.format(path=str(onnx_file), name=exports.INPUT, shape=shape))
    own_bytes = sum(file.stat().st_size for file in Path(armops.__file__).parent.rglob("*") if file.is_file())
    our_bytes = own_bytes + _installed_bytes("torch", "numpy", "safetensors")
    return {
        OURS: {"seconds": ours, "import": _cpu_seconds("import torch"), "bytes": our_bytes},
        "onnxruntime": {"seconds": theirs, "bytes": _installed_bytes("onnxruntime")},
    }


def scorecard(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Our start, CPU s", "`import torch`", "ONNX Runtime's", "Ratio", "Our packages, MB", "Theirs"]
    card = Scorecard(f"From a new process to a first result, and the installed size: {setting}", header)
    for name, figures in results.cases("shipping", setting).items():
        ours, theirs = figures[OURS], figures["onnxruntime"]
        times = [f"{each:.2f}" for each in (ours["seconds"], ours["import"], theirs["seconds"])]
        sizes = [f"{each['bytes'] / 1e6:.0f}" for each in (ours, theirs)]
        card.rows.append([name, *times, f"{ours['seconds'] / theirs['seconds']:.1f}x", *sizes])
    return card
