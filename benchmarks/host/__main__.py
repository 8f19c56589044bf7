"""Times layers and whole models on this CPU, beside their peers."""

import argparse
import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Callable, Sequence

import torch

from torch_armops._cli import info
from torch_armops._cli.bench import time_layer
from torch_armops._cli.main import positive
from torch_armops._cli.timing import progress
from torch_armops._cli.workloads import KINDS, WORKLOADS

from .. import awkward, families, results, selection, streams
from ..results import Figures, Results
from ..scorecard import render
from . import crowded, shapes, shipping
from .model_scorecards import MODEL_GOALS
from .scorecards import scorecards

CASES: dict[str, Sequence[str]] = {
    **{kind: [name for name, workload in WORKLOADS.items() if workload.kind == kind] for kind in KINDS},
    "scaling": shapes.LARGE_LAYERS,
    "overhead": list(shapes.SMALL_LAYERS),
    "growth": list(shapes.GROWTH),
    "families": list(families.FAMILIES),
    "family-growth": list(families.FAMILIES),
    "family-memory": list(families.FAMILIES) if sys.platform == "linux" else [],
    "streams": list(streams.MODELS),
    "long-sequences": ["speakers", "text-lines"] if sys.platform == "linux" else [],
    "operators": list(awkward.OPERATORS),
    "accelerate": list(families.FAMILIES),
    "thankless": ["tiny", "never-repeats"],
    "changing-calls": ["10000-calls"] if sys.platform == "linux" else [],
    "small-model": ["60-convolutions"],
    "planning": ["mobilenetv2"],
    "capture": list(families.FAMILIES),
    "tuning": ["resnet50", "resnet18", "unet-transposed"],
    "many-threads": ["resnet50", "mobilenetv2", "detector"],
    "crowded": list(crowded.CROWDS) if sys.platform == "linux" else [],
    "saving": ["resnet50"] if sys.platform == "linux" else [],
    "shipping": ["mobilenetv2", "resnet50"],
    "large-models": ["resnet50", *shapes.LARGE_STACKS] if sys.platform == "linux" else [],
    "models": list(MODEL_GOALS),
    "convert": ["resnet50"],
    "precision": [
        *["resnet50", "mobilenetv2", "mobilenetv3-small", "detector", "minilm"],
        *[f"decoder-{rows}" for rows in (1, 8, 16)],
    ],
    "int8": ["resnet50"],
    "int8-accuracy": ["resnet50", "efficientnet-lite0", "dinov2-small"],
}
PEERS = ("onnxruntime", "openvino", "inductor")
# The peers that each suite has. A run that leaves one out is not stored.
SUITE_PEERS = {
    "families": PEERS[:2],
    "streams": PEERS[:2],
    "small-model": PEERS[:2],
    "models": PEERS,
    "int8": PEERS[:1],
    "int8-accuracy": PEERS[:1],
}
FAMILY_SUITES = ("families", "accelerate", "family-growth", "family-memory")
THREADED_SUITES = (*KINDS, "families", "streams")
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
    if suite == "crowded":
        return crowded.time_in_a_crowd(case, 9 * seconds)
    return measure_model(suite, case, 6 * seconds, peers)


def measure_model(suite: str, case: str, seconds: float, peers: Sequence[str]) -> Figures:
    # These imports take longer than a few layers do.
    from . import accelerated, accuracy, capture, fixed_costs, many_threads, model_families, precision, whole_models
    from .awkward import time_operator
    from .streams import time_long_sequence, time_stream

    suites: dict[str, Callable[[], Figures]] = {
        "families": lambda: model_families.time_family(case, seconds, peers),
        "family-growth": lambda: model_families.time_growth(case, seconds),
        "family-memory": lambda: model_families.peak_memory(case),
        "streams": lambda: time_stream(case, seconds, peers),
        "long-sequences": lambda: time_long_sequence(case, seconds),
        "operators": lambda: time_operator(case, seconds / 3),
        "accelerate": lambda: accelerated.time_warm(case, seconds),
        "thankless": lambda: accelerated.time_thankless(case, seconds),
        "changing-calls": accelerated.memory_over_changing_calls,
        "small-model": lambda: fixed_costs.time_small_model(case, seconds, peers),
        "planning": lambda: fixed_costs.time_planning(case),
        "capture": lambda: capture.time_capture(case),
        "tuning": lambda: fixed_costs.time_tuning(case, seconds),
        "many-threads": lambda: many_threads.model_gains(case),
        "saving": lambda: fixed_costs.time_loading(case),
        "shipping": lambda: shipping.measure(case),
        "large-models": lambda: fixed_costs.large_model_memory(case),
        "models": lambda: whole_models.time_float(case, seconds, peers),
        "convert": lambda: whole_models.time_converted(case, seconds),
        "precision": lambda: precision.time_precisions(case, seconds),
        "int8": lambda: whole_models.time_int8(case, seconds, peers),
        "int8-accuracy": lambda: accuracy.judge_int8(case, peers),
    }
    return suites[suite]()


def time_with_avx2(layers: Sequence[str], options: argparse.Namespace) -> None:
    command = [sys.executable, "-m", "benchmarks.host", *KINDS, "--only", *layers, "--threads", *options.threads]
    command += ["--seconds", options.seconds, "--output", options.output]
    subprocess.run(list(map(str, command)), env=os.environ | AVX2_ON_BOTH_SIDES, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    selection.add_options(parser, list(CASES))
    parser.add_argument("--threads", nargs="+", type=positive, default=[1, 2], help="for layers and families")
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on a layer; a model gets six times that")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="for models; fewer are not saved")
    parser.set_defaults(output=results.host_file(info.describe()["CPU"]))
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, CASES)

    run = Results({name: value for name, value in info.describe().items() if name not in ("kernels", "threads")})
    run.machine |= {package: importlib.metadata.version(package) for package in ("onnxruntime", "openvino")}
    isa = info.describe()["kernels"]
    kernels = f"{isa} on both sides" if AVX2_ON_BOTH_SIDES.items() <= os.environ.items() else isa
    # The suites of one family run together, so that it is optimized once.
    pairs.sort(key=lambda pair: pair[1] if pair[0] in FAMILY_SUITES else "")
    steps = [(suite, case, n) for suite, case in pairs for n in (options.threads if suite in THREADED_SUITES else [1])]
    for suite, case, threads in progress(steps, lambda step: "{} {}, threads: {}".format(*step)):
        torch.set_num_threads(threads)
        key = (suite, f"{kernels}, {threads} thread{'s' * (threads > 1)}", case)
        peers = [peer for peer in SUITE_PEERS.get(suite, ()) if peer in options.peers]
        run.figures[key] = measure(suite, case, options.seconds, peers)
        if len(peers) == len(SUITE_PEERS.get(suite, ())):
            Results(run.machine, {key: run.figures[key]}).merge_into(options.output)
    print(render(scorecards(run)), end="\n\n", flush=True)

    if isa.startswith("avx512") and (layers := [case for suite, case in pairs if suite in KINDS]):
        time_with_avx2(layers, options)


if __name__ == "__main__":
    main()
