"""Rewrites the figures of docs/performance.md, its chart and benchmarks/results/README.md from the stored results."""

import re
from pathlib import Path

from . import results, summary
from .arm import scorecards as arm_cards
from .decoding import scorecard as decoding_cards
from .host import scorecards as host_cards
from .results import Results
from .scorecard import Scorecard, render, shortfalls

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


def _section(title: str, introduction: str, cards: list[Scorecard]) -> str:
    parts = [f"## {title}", introduction, "### Missed targets, and cases in which a peer is faster", shortfalls(cards)]
    return "\n\n".join([*parts, render(cards)])


def _wall_clock(host: Results) -> str:
    machine = "; ".join(f"{name}: {value}" for name, value in host.machine.items())
    cards = [*host_cards.scorecards(host), *decoding_cards.scorecards(host)]
    return _section(f"Wall clock on {host.machine['CPU']}", f"{machine}.", cards)


def all_tables(hosts: list[Results], arm: Results, peers: Results) -> str:
    cards = [*arm_cards.scorecards(arm, arm, peers), decoding_cards.pi5_token(arm)]
    modelled = _section("Arm, modelled", "From `make bench-arm`.", cards)
    return "\n\n".join([_INTRODUCTION, modelled, *(_wall_clock(host) for host in hosts if host.figures)]) + "\n"


def summarised(page: str, host: Results, arm: Results, peers: Results) -> str:
    sections = {
        "arm": summary.arm_families(arm, peers),
        "host": summary.host_families(host),
        "decoding": summary.decoding([host, *results.other_hosts()]),
        "losses": summary.losses(host, arm, peers),
    }
    for name, section in sections.items():
        page = replace_section(page, name, section)
    return page


def main() -> None:
    from . import chart  # Only the chart needs matplotlib.

    host, arm, peers = map(Results.load, (results.HOST, results.ARM, results.ARM_PEERS))
    ALL_TABLES.write_text(all_tables([host, *results.other_hosts()], arm, peers))
    PAGE.write_text(summarised(PAGE.read_text(), host, arm, peers))
    if panels := summary.panels(host, arm, peers):
        chart.draw(panels, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
