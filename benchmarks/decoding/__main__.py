"""Times `generate` under `accelerate`: language models on two threads, and speech on one."""

import argparse

import torch

from torch_armops._cli import info
from torch_armops._cli.timing import progress

from .. import results, selection
from ..results import Results
from ..scorecard import render
from . import language, speech
from .scorecard import LANGUAGE, SPEECH, scorecards

_SUITES = {LANGUAGE: (language.measure, 2), SPEECH: (speech.measure, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    selection.add_options(parser, list(_SUITES))
    parser.set_defaults(output=results.host_file(info.describe()["CPU"]))
    options = parser.parse_args()
    pairs = selection.chosen(parser, options, {LANGUAGE: list(language.MODELS), SPEECH: list(speech.MODELS)})

    here, stored = info.describe(), Results.load(options.output).machine
    kernels = here.pop("kernels")
    del here["threads"]
    run = Results(stored if stored.get("CPU") == here["CPU"] else here)
    for suite, name in progress(pairs, lambda pair: pair[1]):
        measure, threads = _SUITES[suite]
        torch.set_num_threads(threads)
        run.figures[suite, f"{kernels}, {threads} thread{'s' * (threads > 1)}", name] = measure(name)
        run.merge_into(options.output)
    print(render(scorecards(run)))


if __name__ == "__main__":
    main()
