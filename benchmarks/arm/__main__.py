"""Models the cycles of layers and whole models on Neoverse N1 and V1, beside stored figures for their peers."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from tools.aarch64 import cyclemodel
from torch_armops._cli.timing import progress
from torch_armops._cli.workloads import KINDS, WORKLOADS, Convolution

from .. import results, selection
from ..results import Results
from ..scorecard import render
from .jobs import BUILDERS
from .scorecards import N1, V1, scorecards

_CONVOLUTIONS = [each for each in WORKLOADS.values() if isinstance(each, Convolution)]
CASES: dict[str, Sequence[str]] = {
    **{kind: [name for name, workload in WORKLOADS.items() if workload.kind == kind] for kind in KINDS},
    "float16": [each.name for each in _CONVOLUTIONS],
    "int8-gemm": ["bert-ffn", "pointwise-7"],
    "int8-depthwise": [each.name for each in _CONVOLUTIONS if each.kind == "depthwise" and each.kernel <= 5],
    "models": ["resnet18", "mobilenetv2", "resnet50"],
    "int8": ["resnet50", "mobilenetv2"],
}
# Emulation is slow, so a run that names nothing leaves out the large float layers, and does these suites on N1 alone.
_LARGE_MACS = 200_000_000
_N1_SUITES = ("int8-depthwise", "models", "int8")

Step = tuple[str, str, str]  # The suite, the case and the contender.


def model_steps(core: str, files: Mapping[Step, Path], run: Results, options: argparse.Namespace) -> None:
    """One emulator runs them all, since importing torch there is slow."""
    arguments = [word for step, path in files.items() for word in ("/".join(step), str(path))]
    for number, region in enumerate(cyclemodel.model(["-m", "benchmarks.arm.guest", *arguments], core), 1):
        suite, case, who = region.name.split("/")
        figures = {"cycles": region.cycles, "instructions": region.instructions, "missed_bytes": region.missed_bytes}
        run.figures.setdefault((suite, core, case), {})[who] = {**figures}
        line = f"[{number}/{len(files)}] {core} {suite} {case} {who}: {region.cycles:,} cycles"
        print("\n".join([line, *cyclemodel.hot_blocks(region, options.hot, options.full)]), file=sys.stderr)


def model_all(pairs: Sequence[tuple[str, str]], run: Results, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(options.jobs) as pool:
        files: dict[Step, Path] = {}
        for suite, case in progress(pairs, lambda pair: "building {} {}".format(*pair)):
            for who, job in BUILDERS[suite](case, options.peers).items():
                files[suite, case, who] = Path(directory, f"{len(files)}.pt")
                torch.save(job, files[suite, case, who])
        # Whole models take as long as all the layers, so they get emulators of their own, and start first.
        groups = [
            (core, [step for step in files if (step[0] in ("models", "int8")) == whole])
            for whole in (True, False)
            for core in options.cores or (N1, V1)
        ]
        running = [
            pool.submit(model_steps, core, chosen, run, options)
            for core, steps in groups
            if (chosen := {s: files[s] for s in steps if options.cores or core == N1 or s[0] not in _N1_SUITES})
        ]
        for each in running:
            each.result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm", description=__doc__)
    selection.add_options(parser, list(CASES))
    parser.add_argument("--cores", nargs="+", choices=(N1, V1), help="default: both for layers, and N1 for models")
    parser.add_argument(
        "--peers", action="store_true", help="model ACL and stock torch instead, and store their figures"
    )
    parser.add_argument("--jobs", type=int, default=2, help="emulators to run at once (default: 2)")
    cyclemodel.add_listing_options(parser)
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, CASES)
    if not options.only:
        floats = (*KINDS, "float16")
        pairs = [(suite, case) for suite, case in pairs if suite not in floats or WORKLOADS[case].macs < _LARGE_MACS]

    run, output = Results(), options.output or (results.ARM_PEERS if options.peers else results.ARM)
    print("Importing torch under QEMU takes about half a minute.", file=sys.stderr)
    try:
        model_all(pairs, run, options)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{Path(error.cmd[0]).name} failed with status {error.returncode}. What had finished is in {output}.")
    finally:
        run.merge_into(output)
    if not options.peers:
        print(render(scorecards(run, Results.load(output), Results.load(results.ARM_PEERS))))


if __name__ == "__main__":
    main()
