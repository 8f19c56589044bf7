"""Times layers and whole models on this CPU, beside their peers."""

import argparse
import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Sequence

import torch

from torch_armops._cli import info
from torch_armops._cli.bench import time_layer
from torch_armops._cli.main import positive
from torch_armops._cli.timing import progress
from torch_armops._cli.workloads import KINDS, WORKLOADS

from .. import results, selection
from ..results import Figures, Results
from ..scorecard import render
from . import shapes
from .scorecards import MODEL_GOALS, scorecards

CASES: dict[str, Sequence[str]] = {
    **{kind: [name for name, workload in WORKLOADS.items() if workload.kind == kind] for kind in KINDS},
    "scaling": shapes.LARGE_LAYERS,
    "overhead": list(shapes.SMALL_LAYERS),
    "growth": list(shapes.GROWTH),
    "models": list(MODEL_GOALS),
    "int8": ["resnet50"],
}
PEERS = ("onnxruntime", "openvino", "inductor")
# Each library reads its limit once, so this takes a process of its own.
AVX2_ON_BOTH_SIDES = {
    "TORCH_ARMOPS_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def measure(suite: str, case: str, seconds: float, peers: Sequence[str]) -> Figures:
    if suite in KINDS:
        return {name: {"seconds": time} for name, time in time_layer(WORKLOADS[case], seconds).items()}
    if suite == "scaling":
        return shapes.time_scaling(case, seconds)
    if suite == "overhead":
        return shapes.time_small_layer(case, seconds)
    if suite == "growth":
        return shapes.time_growth(case, seconds)
    from . import whole_models  # Its imports take longer than timing a few layers does.

    return (whole_models.time_float if suite == "models" else whole_models.time_int8)(case, 6 * seconds, peers)


def time_with_avx2(layers: Sequence[str], options: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "benchmarks.host", *KINDS, "--only", *layers, "--threads", *options.threads]
    command += ["--seconds", options.seconds, "--output", options.output]
    subprocess.run(list(map(str, command)), env=os.environ | AVX2_ON_BOTH_SIDES, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    selection.add_options(parser, list(CASES))
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="for layers; the rest use one")
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on a layer; a model gets six times that")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="for models; fewer are not saved")
    parser.set_defaults(output=results.HOST)
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, CASES)

    run = Results({name: value for name, value in info.describe().items() if name not in ("kernels", "threads")})
    run.machine |= {package: importlib.metadata.version(package) for package in ("onnxruntime", "openvino")}
    isa = info.describe()["kernels"]
    kernels = f"{isa} on both sides" if AVX2_ON_BOTH_SIDES.items() <= os.environ.items() else isa
    steps = [(suite, case, n) for suite, case in pairs for n in (options.threads if suite in KINDS else [1])]
    for suite, case, threads in progress(steps, lambda step: "{} {}, threads: {}".format(*step)):
        torch.set_num_threads(threads)
        key = (suite, f"{kernels}, {threads} thread{'s' * (threads > 1)}", case)
        run.figures[key] = measure(suite, case, options.seconds, options.peers)
        if suite not in ("models", "int8") or set(options.peers) == set(PEERS):
            Results(run.machine, {key: run.figures[key]}).merge_into(options.output)
    print(render(scorecards(run)), end="\n\n", flush=True)

    if isa.startswith("avx512") and (layers := [case for suite, case in pairs if suite in KINDS]):
        time_with_avx2(layers, options)


if __name__ == "__main__":
    main()
