"""Rewrites the tables and the chart of docs/performance.md from the stored results."""

import re
from pathlib import Path

from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import KINDS, TINY

from . import chart, results
from .arm import scorecards as arm_cards
from .host import scorecards as host_cards
from .results import Results
from .scorecard import Scorecard, render, shortfalls

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def replace_section(page: str, name: str, text: str) -> str:
    pattern = re.compile(f"(<!-- begin {name} -->\n).*?(<!-- end {name} -->)", re.DOTALL)
    if not pattern.search(page):
        raise ValueError(f"the page has no <!-- begin {name} --> and <!-- end {name} --> markers")
    return pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page)


def panels(host: Results, arm: Results, peers: Results) -> dict[str, chart.Series]:
    def kernels(card: Scorecard) -> dict[str, float]:
        return {name: speedup for name, speedup in card.speedups.items() if name != TINY.name}

    cpu = host.machine.get("CPU")
    drawn: dict[str, chart.Series] = {}
    for setting in host.settings("models")[:1]:
        models = host.cases("models", setting)
        drawn[f"Whole models, measured on {cpu} ({setting})"] = {
            "over eager PyTorch": {
                name: each["eager"]["seconds"] / each[OURS]["seconds"] for name, each in models.items()
            },
            "over the fastest of ONNX Runtime, OpenVINO and Inductor": host_cards.models(host, setting).speedups,
        }
    drawn["Arm layers over the faster of ACL and PyTorch, in modelled cycles"] = {
        name: kernels(arm_cards.layers(arm, peers, core)) for core, name in arm_cards.NAMES.items()
    }
    unforced = [setting for setting in host.settings(*KINDS) if "both sides" not in setting]
    drawn[f"Layers over PyTorch's fastest path, measured on {cpu}"] = {
        setting: kernels(host_cards.layers(host, setting)) for setting in unforced[:2]
    }
    return {title: series for title, series in drawn.items() if any(series.values())}


def write(page: Path, host: Results, arm: Results, peers: Results) -> None:
    modelled, measured = arm_cards.scorecards(arm, arm, peers), host_cards.scorecards(host)
    machine = "; ".join(f"{name}: {value}" for name, value in host.machine.items())
    sections = {
        "arm": render(modelled) or "Run `make bench-arm`.",
        "host": f"{machine}.\n\n{render(measured)}" if host.figures else "Run `make bench`.",
        "shortfalls": shortfalls([*modelled, *measured]),
    }
    text = page.read_text()
    for name, section in sections.items():
        text = replace_section(text, name, section)
    page.write_text(text)
    if drawn := panels(host, arm, peers):
        chart.draw(drawn, page.with_suffix(".png"))


if __name__ == "__main__":
    write(PAGE, *map(Results.load, (results.HOST, results.ARM, results.ARM_PEERS)))
