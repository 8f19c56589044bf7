"""The command-line options that choose what a benchmark run measures."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path


def add_options(parser: argparse.ArgumentParser, suites: Sequence[str]) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suites)} (default: all)")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="layers or models, by name")
    parser.add_argument("--output", type=Path, help="the JSON file to merge into (default: in benchmarks/results)")


def chosen(
    parser: argparse.ArgumentParser, options: argparse.Namespace, cases: Mapping[str, Sequence[str]]
) -> list[tuple[str, str]]:
    """Suite and case pairs. `cases` holds the names in each suite."""
    if unknown := set(options.suites) - set(cases):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}; choose from {', '.join(cases)}")
    pairs = [(suite, case) for suite in options.suites or cases for case in cases[suite]]
    names = dict.fromkeys(case for _, case in pairs)
    if unknown := set(options.only or ()) - set(names):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    return [(suite, case) for suite, case in pairs if not options.only or case in options.only]
