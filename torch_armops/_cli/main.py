import argparse
from collections.abc import Sequence

from . import bench, info
from .workloads import WORKLOADS


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m torch_armops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, CPU features, the chosen kernels and threads")
    timing = commands.add_parser("bench", help="time CNN layers against torch's fastest path, in about a minute")
    timing.add_argument("--threads", type=positive, default=1, help="for both sides (default: 1)")
    timing.add_argument("--only", nargs="+", choices=WORKLOADS, metavar="LAYER", help=", ".join(WORKLOADS))
    options = parser.parse_args(arguments)
    if options.command == "info":
        info.show()
    else:
        bench.run([WORKLOADS[name] for name in options.only or WORKLOADS], options.threads)
