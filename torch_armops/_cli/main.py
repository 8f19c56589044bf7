import argparse
from collections.abc import Sequence

from . import bench, info
from .networks import NETWORKS
from .workloads import WORKLOADS


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m torch_armops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, CPU features, the chosen kernels and threads")
    timing = commands.add_parser("bench", help="time layers or whole models beside torch, in a minute or two")
    timing.add_argument("--threads", type=positive, default=1, help="for both sides (default: 1)")
    timing.add_argument("--models", action="store_true", help="time whole models instead of layers")
    names = f"layers: {', '.join(WORKLOADS)}; with --models: {', '.join(NETWORKS)}"
    timing.add_argument("--only", nargs="+", metavar="NAME", help=names)
    options = parser.parse_args(arguments)
    if options.command == "info":
        info.show()
        return
    kind, known = ("model", list(NETWORKS)) if options.models else ("layer", list(WORKLOADS))
    chosen = options.only or known
    if unknown := [name for name in chosen if name not in known]:
        timing.error(f"argument --only: no {kind} is named {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.models:
        bench.run_models(chosen, options.threads)
    else:
        bench.run_layers([WORKLOADS[name] for name in chosen], options.threads)
