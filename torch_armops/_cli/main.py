import argparse
import re
from collections.abc import Sequence

from .._native import extension
from . import bench, info, report, saved
from .networks import NETWORKS
from .workloads import WORKLOADS


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def shape(text: str) -> list[int]:
    if not re.fullmatch(r"([0-9]{1,9}([,x][0-9]{1,9})*)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape, such as 1,3,224,224")
    return [int(size) for size in re.findall("[0-9]+", text)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m torch_armops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, CPU features, the chosen kernels and threads")
    inspecting = commands.add_parser("inspect", help="print a saved file's inputs, precision, memory and operators")
    inspecting.add_argument("file", help="from armops.save")
    timing = commands.add_parser("bench", help="time a saved file, or else layers or whole models beside torch")
    subject = timing.add_mutually_exclusive_group()
    subject.add_argument("file", nargs="?", help="from armops.save; it runs on made-up inputs")
    subject.add_argument("--models", action="store_true", help="check and time whole models, and print a report")
    timing.add_argument("--threads", type=positive, help="default: 1 for layers, and otherwise all that are usable")
    timing.add_argument("--shapes", nargs="+", type=shape, help="of a file's inputs (default: its example's)")
    names = f"layers: {', '.join(WORKLOADS)}; with --models: {', '.join(NETWORKS)}"
    timing.add_argument("--only", nargs="+", metavar="NAME", help=names)
    options = parser.parse_args(arguments)
    if options.command == "info":
        info.show()
    elif options.command == "inspect":
        saved.inspect(options.file)
    else:
        _bench(timing, options)


def _bench(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.file is not None:
        if options.only:
            parser.error("argument --only: not allowed with a file")
        saved.bench(options.file, options.shapes, options.threads or extension.threads())
        return
    if options.shapes:
        parser.error("argument --shapes: it needs a file before it, as in `bench FILE --shapes 1,3,224,224`")
    kind, known = ("model", list(NETWORKS)) if options.models else ("layer", list(WORKLOADS))
    chosen = options.only or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"argument --only: no {kind} is named {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.models:
        report.run(chosen, options.threads or extension.threads())
    else:
        bench.run_layers([WORKLOADS[name] for name in chosen], options.threads or 1)
