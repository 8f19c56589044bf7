"""The targets in modelled cycles, and the tables that show them."""

from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import KINDS, TINY, WORKLOADS

from ..results import Figures, Results, best
from ..scorecard import Scorecard, Target

N1, V1 = "neoverse-n1", "neoverse-v1"
NAMES = {N1: "Neoverse N1", V1: "Neoverse V1"}
LAYER_GOALS = {
    N1: {"winograd": 1.1, "depthwise": 1.8, "gemm": 1.05},
    V1: {"winograd": 1.1, "depthwise": 1.4, "gemm": 1.05},
}
INT8_GEMM_GOALS = {(N1, "bert-ffn"): 29, (V1, "bert-ffn"): 100}
MODEL_GOALS = {(N1, "resnet18"): 2.5, (N1, "mobilenetv2"): 2.2}
INT8_MODEL_GOALS = {(N1, "resnet50"): 2.2, (N1, "mobilenetv2"): 1.8}


def _ours(run: Results, suite: str, core: str) -> dict[str, dict[str, float]]:
    return {name: figures[OURS] for name, figures in run.cases(suite, core).items()}


def _thousands(cycles: float) -> str:
    return f"{cycles / 1e3:,.0f}"


def _megabytes(figures: dict[str, float]) -> str:
    return f"{figures['missed_bytes'] / 1e6:.1f}"


def _against(card: Scorecard, name: str, cycles: float, peers: Figures | None) -> str:
    return card.speedup(name, cycles, *best(peers, "cycles")) if peers else ""


def layers(run: Results, peers: Results, core: str) -> Scorecard:
    header = ["Layer", "Ours", "ACL", "torch's fastest", "Speed-up", "MACs a cycle", "Missed MB", "ACL's missed MB"]
    card = Scorecard(f"float32 layers, thousands of modelled cycles: {NAMES[core]}", header)
    for kind in KINDS:
        cases, theirs = _ours(run, kind, core), peers.cases(kind, core)
        for name in filter(cases.__contains__, WORKLOADS):
            cycles, peer = cases[name]["cycles"], theirs.get(name)
            costs = (
                [_thousands(peer["acl"]["cycles"]), _thousands(best(peer, "cycles", "acl")[0])] if peer else ["", ""]
            )
            speed = [_against(card, name, cycles, peer), f"{WORKLOADS[name].macs / cycles:.2f}"]
            traffic = [_megabytes(cases[name]), _megabytes(peer["acl"]) if peer else ""]
            card.rows.append([name, _thousands(cycles), *costs, *speed, *traffic])
        ratios = {name: card.speedups[name] for name in cases if name in theirs and name != TINY.name}
        card.target_mean(kind, ratios, LAYER_GOALS[core][kind])
        if kind == "winograd":
            missed = {name: cases[name]["missed_bytes"] / theirs[name]["acl"]["missed_bytes"] for name in ratios}
            card.target_worst("winograd, most missed bytes over ACL's", missed, 1, at_most=True)
        if kind == "depthwise":
            card.target_worst("depthwise, slowest layer", ratios, 0.9)
        if core == N1 and "pointwise-56" in cases:
            rate = WORKLOADS["pointwise-56"].macs / cases["pointwise-56"]["cycles"]
            card.targets.append(Target("`pointwise-56`", rate, 7, " MACs a cycle"))
    return card


def float16(run: Results, stored: Results, core: str) -> Scorecard:
    title = f"float16 with `fast_math`, thousands of modelled cycles: {NAMES[core]}"
    card = Scorecard(title, ["Layer", "float16", "Our float32", "Speed-up"])
    for name, ours in _ours(run, "float16", core).items():
        single = _ours(stored, WORKLOADS[name].kind, core).get(name)
        speedup = card.speedup(name, ours["cycles"], single["cycles"], "our float32") if single else ""
        card.rows.append([name, _thousands(ours["cycles"]), _thousands(single["cycles"]) if single else "", speedup])
    for kind in KINDS:
        card.target_mean(
            kind, {name: each for name, each in card.speedups.items() if WORKLOADS[name].kind == kind}, 1.6
        )
    return card


def int8_layers(run: Results, peers: Results, core: str) -> Scorecard:
    title = f"8-bit layers, thousands of modelled cycles: {NAMES[core]}"
    card = Scorecard(title, ["Layer", "Ours", "Peer", "Which", "Speed-up", "MACs a cycle"])
    for suite in ("int8-gemm", "int8-depthwise"):
        for name, ours in _ours(run, suite, core).items():
            cycles, peer = ours["cycles"], peers.cases(suite, core).get(name)
            theirs = [_thousands(best(peer, "cycles")[0]), best(peer, "cycles")[1]] if peer else ["", ""]
            rate = WORKLOADS[name].macs / cycles
            card.rows.append([name, _thousands(cycles), *theirs, _against(card, name, cycles, peer), f"{rate:.1f}"])
            if (core, name) in INT8_GEMM_GOALS:
                card.targets.append(Target(f"`{name}`", rate, INT8_GEMM_GOALS[core, name], " MACs a cycle"))
    depthwise = {name: each for name, each in card.speedups.items() if WORKLOADS[name].kind == "depthwise"}
    card.target_worst("depthwise, slowest layer", depthwise, 1)
    return card


def models(run: Results, stored: Results, peers: Results, core: str) -> Scorecard:
    title = f"Whole models, millions of modelled cycles: {NAMES[core]}"
    card = Scorecard(title, ["Model", "Ours", "Compared with", "Its cycles", "Speed-up", "Missed MB"])
    for suite, suffix, goals, label, baselines, who in (
        ("models", "", MODEL_GOALS, "eager", peers, "torch-eager"),
        ("int8", " int8", INT8_MODEL_GOALS, "our float32", stored, OURS),
    ):
        for name, ours in _ours(run, suite, core).items():
            case, comparison = name + suffix, ["", "", ""]
            if baseline := baselines.cases("models", core).get(name):
                theirs = baseline[who]["cycles"]
                comparison = [label, f"{theirs / 1e6:.1f}", card.speedup(case, ours["cycles"], theirs, label)]
                if (core, name) in goals:
                    card.targets.append(Target(f"`{case}` over {label}", card.speedups[case], goals[core, name]))
            card.rows.append([case, f"{ours['cycles'] / 1e6:.1f}", *comparison, _megabytes(ours)])
    return card


def scorecards(run: Results, stored: Results, peers: Results) -> list[Scorecard]:
    """Tables of `run`. Where it is compared with our own float32, those figures come from `stored`."""
    return [
        *(models(run, stored, peers, core) for core in NAMES),
        *(layers(run, peers, core) for core in NAMES),
        *(float16(run, stored, core) for core in NAMES),
        *(int8_layers(run, peers, core) for core in NAMES),
    ]
