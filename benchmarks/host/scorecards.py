"""The wall-clock targets of layers, and the tables that show them."""

import statistics

from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import KINDS, TINY, WORKLOADS

from ..results import Results, best
from ..scorecard import Scorecard, Target
from . import crowded, model_scorecards, shipping

LAYER_GOALS = {"winograd": 1.7, "depthwise": 1.3, "gemm": 1.0, "contiguous": 1.0}


def layers(results: Results, setting: str) -> Scorecard:
    header = ["Layer", "Ours, us", "GMAC/s", "torch, us", "torch's fastest", "Speed-up"]
    card = Scorecard(f"Layers: {setting}", header)
    kernels: dict[str, float] = {}
    for kind in KINDS:
        cases = results.cases(kind, setting)
        for name in filter(cases.__contains__, WORKLOADS):
            ours, (theirs, path) = cases[name][OURS]["seconds"], best(cases[name], "seconds", OURS)
            rate, speedup = WORKLOADS[name].macs / ours / 1e9, card.speedup(name, ours, theirs, f"torch ({path})")
            card.rows.append([name, f"{ours * 1e6:,.1f}", f"{rate:.1f}", f"{theirs * 1e6:,.1f}", path, speedup])
        ratios = {name: card.speedups[name] for name in cases if name != TINY.name}
        card.target_mean(kind, ratios, LAYER_GOALS[kind])
        kernels |= ratios
        if kind == "contiguous":
            card.target_worst("contiguous, slowest layer", ratios, 1)
    if "linear-4096" in kernels:
        card.targets.append(Target("`linear-4096`", kernels["linear-4096"], 0.95))
    card.target_worst("Slowest layer", kernels, 0.85)
    return card


def two_threads(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Large layers, gain of two threads over {setting}", ["Layer", "Ours", "torch's fastest"])
    gains = {}
    for name, figures in results.cases("scaling", setting).items():
        gains[name] = figures[OURS]["one"] / figures[OURS]["two"]
        theirs = best(figures, "one", OURS)[0] / best(figures, "two", OURS)[0]
        card.rows.append([name, f"{gains[name]:.2f}x", f"{theirs:.2f}x"])
    card.target_mean("Gain from the second thread", gains, 1.7)
    return card


def overhead(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Small layers: {setting}", ["Layer", "Our module, us", "torch's module, us", "Speed-up"])
    for name, figures in results.cases("overhead", setting).items():
        ours, theirs = (figures[who]["seconds"] * 1e6 for who in (OURS, "torch"))
        card.rows.append([name, f"{ours:.1f}", f"{theirs:.1f}", card.speedup(name, ours, theirs, "torch's module")])
    card.target_worst("The slowest", card.speedups, 0.9)
    return card


def growth(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Time per output as a layer grows: {setting}", ["Layer", "Size", "Ours", "torch's module"])
    for name, figures in results.cases("growth", setting).items():
        first, *larger = figures[OURS]
        ours, theirs = ({s: figures[who][s] / figures[who][first] for s in larger} for who in (OURS, "torch"))
        card.rows += [[name, size, f"{ours[size]:.2f}x", f"{theirs[size]:.2f}x"] for size in larger]
        card.target_worst(f"`{name}`, at its worst size", ours, 1.2, at_most=True)
    return card


def operators(results: Results, setting: str) -> Scorecard:
    header = ["Operator", "Cases", "Mean over stock", "Slowest case", "Over stock"]
    card = Scorecard(f"Operators on awkward shapes and layouts: {setting}", header)
    for name, figures in results.cases("operators", setting).items():
        ours, theirs = figures[OURS], figures["eager"]
        ratios = {case: theirs[case] / ours[case] for case in ours}
        worst = min(ratios, key=ratios.__getitem__)
        speedup = card.speedup(f"{name} on {worst}", ours[worst], theirs[worst], "stock")
        card.rows.append([name, str(len(ratios)), f"{statistics.geometric_mean(ratios.values()):.2f}x", worst, speedup])
    card.target_worst("Slowest case", card.speedups, 0.9)
    return card


def scorecards(results: Results) -> list[Scorecard]:
    return [
        *(
            table(results, setting)
            for suite, table in model_scorecards.TABLES.items()
            for setting in results.settings(suite)
        ),
        *(layers(results, setting) for setting in results.settings(*KINDS)),
        *(two_threads(results, setting) for setting in results.settings("scaling")),
        *(operators(results, setting) for setting in results.settings("operators")),
        *(crowded.scorecard(results, setting) for setting in results.settings("crowded")),
        *(shipping.scorecard(results, setting) for setting in results.settings("shipping")),
        *(overhead(results, setting) for setting in results.settings("overhead")),
        *(growth(results, setting) for setting in results.settings("growth")),
    ]
