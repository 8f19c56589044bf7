"""Times programs written with other libraries on one thread, end to end, before and after `accelerate`."""

import argparse
import time

import torch

from torch_armops._cli import info
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import progress, race

from .. import results, selection
from ..results import Figures, Results
from ..scorecard import render
from .answers import check_answers
from .first_passes import measure_script
from .programs import stock_and_ours
from .scorecard import GOALS, SCRIPT_GOALS, SCRIPTS_SUITE, SUITE, libraries, scripts

_WARMING_RUNS = 5


def measure(name: str, seconds: float) -> Figures:
    stock, ours = stock_and_ours(name)
    with torch.inference_mode():
        expected = stock.run()
        torch.set_num_threads(1)  # A library may have chosen its own number on its first call.
        start = time.perf_counter()
        answers = ours.run()
        first = time.perf_counter() - start
        for _ in range(_WARMING_RUNS):
            ours.run()
    torch.set_num_threads(1)
    check_answers(name, answers, expected)
    times = race({OURS: ours.run, "eager": stock.run}, seconds)
    return {OURS: {"seconds": times[OURS], "first": first}, "eager": {"seconds": times["eager"]}}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries", description=__doc__)
    selection.add_options(parser, [SUITE, SCRIPTS_SUITE])
    parser.add_argument("--seconds", type=float, default=10.0, help="to spend timing each program")
    parser.set_defaults(output=results.host_file(info.describe()["CPU"]))
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, {SUITE: list(GOALS), SCRIPTS_SUITE: list(SCRIPT_GOALS)})

    torch.set_num_threads(1)
    here, stored = info.describe(), Results.load(options.output).machine
    setting = f"torch {torch.__version__}, {here.pop('kernels')}, 1 thread"
    del here["threads"]
    # The file's description of the machine names the torch of the other suites.
    run = Results(stored if stored.get("CPU") == here["CPU"] else here)
    for suite, name in progress(pairs, lambda pair: pair[1]):
        run.figures[suite, setting, name] = measure(name, options.seconds) if suite == SUITE else measure_script(name)
        run.merge_into(options.output)
    print(render([libraries(run, setting), scripts(run, setting)]))


if __name__ == "__main__":
    main()
