"""Fits the costs of the Raspberry Pi 5 model to ncnn's published four-thread times, and reports its error.

FOLDER holds the .param files of ncnn's `benchmark/` folder. Each network's counts are kept beside its file, so a second
fit needs no emulation. Needs `make arm-peers`.
"""

import argparse
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.aarch64 import board, cyclemodel, lane
from tools.aarch64.board import Costs, Phase

# Milliseconds in float16, from ncnn's benchmark/README.md of late 2023.
FITTED = {
    "squeezenet": 6.74,
    "mobilenet": 9.00,
    "mobilenet_v3": 7.30,
    "shufflenet_v2": 3.37,
    "efficientnet_b0": 12.28,
    "regnety_400m": 10.93,
    "resnet18": 19.84,
    "alexnet": 21.21,
}
HELD_OUT = {"mobilenet_v2": 10.46, "mnasnet": 6.83, "googlenet": 25.13}
_CANDIDATES = [Costs(share / 10, cost / 4) for share in range(11) for cost in range(17)]


def counted(folder: Path) -> dict[str, list[Phase]]:
    files = {name: folder / f"{name}.json" for name in FITTED | HELD_OUT}
    if missing := [str(path.with_suffix(".param")) for path in files.values() if not path.exists()]:
        old_ncnn = {"ARM_PACKAGE": str(lane.DIRECTORY / "calibration")}
        for region in cyclemodel.model_pi5(["-m", "benchmarks.arm.calibration_guest", *missing], variables=old_ncnn):
            files[region.name].write_text(json.dumps(region.phases))
    return {
        name: [[board.Work(*work) for work in phase] for phase in json.loads(path.read_text())]
        for name, path in files.items()
    }


def milliseconds(phases: Sequence[Phase], costs: Costs) -> float:
    return sum(board.phase_cycles(phase, costs) for phase in phases) / board.CYCLES_A_MILLISECOND


def fit(counts: Mapping[str, Sequence[Phase]]) -> Costs:
    def error(costs: Costs) -> float:
        return sum(math.log(milliseconds(counts[name], costs) / time) ** 2 for name, time in FITTED.items())

    return min(_CANDIDATES, key=error)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm.calibration", description=__doc__)
    parser.add_argument("folder", type=Path)
    counts = counted(parser.parse_args().folder)
    costs = fit(counts)
    print(f"Fitted: {costs}\nIn use: {Costs()}")
    for title, times in (("Fitted", FITTED), ("Held out", HELD_OUT)):
        modelled = {name: milliseconds(counts[name], costs) for name in times}
        print(f"{title}: mean error {statistics.mean(abs(modelled[name] / times[name] - 1) for name in times):.1%}")
        for name, time in times.items():
            print(f"  {name:16} {modelled[name]:5.1f} ms modelled, {time:5.1f} published")


if __name__ == "__main__":
    main()
