"""Models the cycles of layers and whole models on Neoverse N1 and V1 and a Pi 5, beside their peers' stored figures."""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from tools.aarch64 import board, cyclemodel
from torch_armops._cli.main import positive
from torch_armops._cli.timing import progress

from .. import results, selection
from ..results import Results
from ..scorecard import render
from .cases import CASES, N1, PI5, V1, WHOLE_MODELS, default_cores, is_slow
from .jobs import BUILDERS
from .scorecards import scorecards

Step = tuple[str, str, str]  # The suite, the case and the contender.


class Emulator(NamedTuple):
    """Steps that agree in these share a process, since importing torch there is slow."""

    layers: bool  # Whole models take as long as all the layers, so they get emulators of their own, which sort first.
    core: str
    variables: tuple[tuple[str, str], ...]


def model_steps(emulator: Emulator, files: Mapping[Step, Path], run: Results, options: argparse.Namespace) -> None:
    arguments = ["-m", "benchmarks.arm.guest"]
    arguments += [word for step, path in files.items() for word in ("/".join(step), str(path))]
    if emulator.core == PI5:
        regions = cyclemodel.model_pi5(arguments, variables=dict(emulator.variables))
    else:
        regions = cyclemodel.model(arguments, emulator.core, dict(emulator.variables))
    for number, region in enumerate(regions, 1):
        suite, case, who = region.name.split("/")
        figures = {"cycles": region.cycles, "instructions": region.instructions, "missed_bytes": region.missed_bytes}
        line = f"{region.cycles:,} core cycles, "
        line += f"{cyclemodel.board_cycles(region.cycles, region.missed_bytes):,.0f} board cycles"
        if emulator.core == PI5:
            figures, line = board.figures(region.phases), cyclemodel.describe_pi5(region)
        run.figures.setdefault((suite, emulator.core, case), {})[who] = {**figures}
        line = f"[{number}/{len(files)}] {emulator.core} {suite} {case} {who}: {line}"
        print("\n".join([line, *cyclemodel.hot_blocks(region, options.hot, options.full)]), file=sys.stderr)


def model_all(pairs: Sequence[tuple[str, str]], run: Results, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(options.jobs) as pool:
        work: dict[Emulator, dict[Step, Path]] = defaultdict(dict)
        for suite, case in progress(pairs, lambda pair: "building {} {}".format(*pair)):
            cores = default_cores(suite, case)
            if options.cores and PI5 not in cores:
                cores = options.cores
            for who, job in BUILDERS[suite](case, options.peers).items():
                path = Path(directory, f"{suite} {case} {who}.pt")
                torch.save(job, path)
                for core in cores:
                    if not job.cores or core in job.cores:
                        work[Emulator(suite not in WHOLE_MODELS, core, job.variables)][suite, case, who] = path
        running = [pool.submit(model_steps, emulator, work[emulator], run, options) for emulator in sorted(work)]
        for each in running:
            each.result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm", description=__doc__)
    selection.add_options(parser, list(CASES))
    parser.add_argument("--cores", nargs="+", choices=(N1, V1), help="default: each on which the case has a peer")
    parser.add_argument("--peers", action="store_true", help="model the peers instead, and store their figures")
    parser.add_argument("--jobs", type=positive, default=2, help="emulators to run at once (default: 2)")
    cyclemodel.add_listing_options(parser)
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, CASES)
    if not options.only:
        pairs = [pair for pair in pairs if not is_slow(*pair)]

    run = Results({"CPU": cyclemodel.DESCRIPTION})
    output = options.output or (results.ARM_PEERS if options.peers else results.ARM)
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
