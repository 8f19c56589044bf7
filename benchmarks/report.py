"""Rewrites the figures of docs/performance.md, its chart and benchmarks/results/README.md from the stored results."""

import re
from pathlib import Path

from . import results, summary
from .arm import scorecards as arm_cards
from .host import scorecards as host_cards
from .results import Results
from .scorecard import render, shortfalls

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
ALL_TABLES = results.DIRECTORY / "README.md"
_INTRODUCTION = """# Every stored result

`make report` writes this page from the JSON files beside it. [Performance](../../docs/performance.md) has the summary
and the method. Under each table are the targets that the project holds itself to."""


def replace_section(page: str, name: str, text: str) -> str:
    pattern = re.compile(f"(<!-- begin {name} -->\n).*?(<!-- end {name} -->)", re.DOTALL)
    if not pattern.search(page):
        raise ValueError(f"the page has no <!-- begin {name} --> and <!-- end {name} --> markers")
    return pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page)


def all_tables(host: Results, arm: Results, peers: Results) -> str:
    modelled, measured = arm_cards.scorecards(arm, arm, peers), host_cards.scorecards(host)
    machine = "; ".join(f"{name}: {value}" for name, value in host.machine.items())
    parts = [
        _INTRODUCTION,
        "## Missed targets, and every case in which a peer is faster",
        shortfalls([*modelled, *measured]),
        "## Arm, modelled",
        render(modelled) or "Run `make bench-arm`.",
        "## Wall clock",
        f"{machine}.\n\n{render(measured)}" if host.figures else "Run `make bench`.",
    ]
    return "\n\n".join(parts) + "\n"


def summarised(page: str, host: Results, arm: Results, peers: Results) -> str:
    sections = {
        "arm": summary.arm_families(arm, peers),
        "host": summary.host_families(host),
        "losses": summary.losses(host, arm, peers),
    }
    for name, section in sections.items():
        page = replace_section(page, name, section)
    return page


def main() -> None:
    from . import chart  # Only the chart needs matplotlib.

    host, arm, peers = map(Results.load, (results.HOST, results.ARM, results.ARM_PEERS))
    ALL_TABLES.write_text(all_tables(host, arm, peers))
    PAGE.write_text(summarised(PAGE.read_text(), host, arm, peers))
    if panels := summary.panels(host, arm, peers):
        chart.draw(panels, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
