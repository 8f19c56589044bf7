"""The targets in modelled cycles, and the tables that show them."""

from operator import itemgetter

from tools.aarch64.board import CYCLES_A_MILLISECOND
from tools.aarch64.cyclemodel import board_cycles
from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import TINY, WORKLOADS

from ..families import HEADLINE, YOLOS
from ..results import Figures, Results, best
from ..scorecard import Scorecard, Target
from ..streams import RECURRENT
from . import blocks
from .cases import CNNS, FAMILIES, FEW_ROWS_FEATURES, INT8_FAMILIES, INT8_KERNELS, KINDS, N1, PI5, V1

NAMES = {N1: "Neoverse N1", V1: "Neoverse V1"}
FAMILY_MEAN_GOAL, FAMILY_WORST_GOAL = 1.3, 1.05
RECURRENT_MEAN_GOAL = 1.3
SIXTEEN_BIT_GOALS = {N1: ("float16", 1.45, 1.2), V1: ("bfloat16", 1.5, 1.3)}  # The precision, the mean and the worst.
FOUR_THREAD_MEAN_GOAL, FOUR_THREAD_WORST_GOAL, FOUR_THREAD_YOLO_GOAL = 1.8, 1.3, 1.9
SIXTEEN_BIT_GEMM_GOALS = {(N1, "float16"): 14.5, (V1, "bfloat16"): 54}
# The goals of layers are in core cycles, and those of whole models in board cycles.
LAYER_GOALS = {
    N1: {"winograd": 1.1, "depthwise": 1.8, "gemm": 1.05},
    V1: {"winograd": 1.1, "depthwise": 1.4, "gemm": 1.05},
}
INT8_GEMM_GOALS = {(N1, "bert-ffn"): 29, (V1, "bert-ffn"): 100}
MODEL_GOALS = {(N1, "resnet18"): 2.5, (N1, "mobilenetv2"): 2.2}
INT8_FAMILY_MEAN_GOAL, INT8_FAMILY_WORST_GOAL = 2.0, 1.45
INT8_MODEL_GOALS = {(N1, "resnet50"): 2.2, (N1, "mobilenetv2"): 1.8}


def _ours(run: Results, suite: str, core: str) -> dict[str, dict[str, float]]:
    return {name: figures[OURS] for name, figures in run.cases(suite, core).items()}


def board(figures: dict[str, float]) -> float:
    return board_cycles(figures["cycles"], figures["missed_bytes"])


def fastest(peers: Figures) -> tuple[float, str]:
    """The fewest board cycles, and whose they are."""
    return min((board(figures), who) for who, figures in peers.items())


def _millions(cycles: float) -> str:
    return f"{cycles / 1e6:.1f}"


def _thousands(cycles: float) -> str:
    return f"{cycles / 1e3:,.0f}"


def _megabytes(figures: dict[str, float]) -> str:
    return f"{figures['missed_bytes'] / 1e6:.1f}"


def _against(card: Scorecard, name: str, cycles: float, peers: Figures | None) -> str:
    return card.speedup(name, cycles, *best(peers, "cycles")) if peers else ""


def layers(run: Results, peers: Results, core: str) -> Scorecard:
    # QEMU does not report SVE's accesses, so on V1 torch's traffic is unknown, and with it torch's board cycles.
    unit, cost = ("board", board) if core == N1 else ("core", itemgetter("cycles"))
    header = ["Layer", "Ours", "ACL", "torch's fastest", "Speed-up", "In core cycles", "MACs a core cycle"]
    header += ["Missed MB", "ACL's missed MB"]
    card = Scorecard(f"float32 layers, thousands of modelled {unit} cycles: {NAMES[core]}", header)
    for kind in KINDS:
        cases, theirs = _ours(run, kind, core), peers.cases(kind, core)
        ratios = {}
        for name in filter(cases.__contains__, WORKLOADS):
            ours, comparison, acl_traffic = cases[name], ["", "", "", ""], ""
            if peer := theirs.get(name):
                ratios[name] = best(peer, "cycles")[0] / ours["cycles"]
                costs = {who: {"cost": cost(figures)} for who, figures in peer.items()}
                comparison = [_thousands(cost(peer["acl"])), _thousands(best(costs, "cost", "acl")[0])]
                comparison += [card.speedup(name, cost(ours), *best(costs, "cost")), f"{ratios[name]:.2f}x"]
                acl_traffic = _megabytes(peer["acl"])
            rate = WORKLOADS[name].macs / ours["cycles"]
            card.rows.append([name, _thousands(cost(ours)), *comparison, f"{rate:.2f}", _megabytes(ours), acl_traffic])
        ratios.pop(TINY.name, None)
        card.target_mean(f"{kind} in core cycles", ratios, LAYER_GOALS[core][kind])
        if kind == "winograd":
            missed = {name: cases[name]["missed_bytes"] / theirs[name]["acl"]["missed_bytes"] for name in ratios}
            card.target_worst("winograd, most missed bytes over ACL's", missed, 1, at_most=True)
        if kind == "depthwise":
            card.target_worst("depthwise in core cycles, slowest layer", ratios, 0.9)
        if core == N1 and "pointwise-56" in cases:
            rate = WORKLOADS["pointwise-56"].macs / cases["pointwise-56"]["cycles"]
            card.targets.append(Target("`pointwise-56`", rate, 7, " MACs a cycle"))
    return card


def bfloat16_mode(run: Results, peers: Results, core: str) -> Scorecard:
    title = f"Our float32 beside torch's bfloat16 mode, thousands of modelled core cycles: {NAMES[core]}"
    card = Scorecard(title, ["Layer", "Ours", "torch", "Speed-up"])
    for name, figures in peers.cases("bfloat16-mode", core).items():
        if ours := _ours(run, WORKLOADS[name].kind, core).get(name):
            costs = [_thousands(ours["cycles"]), _thousands(best(figures, "cycles")[0])]
            card.rows.append([name, *costs, _against(card, name, ours["cycles"], figures)])
    return card


def float16(run: Results, stored: Results, core: str) -> Scorecard:
    title = f"float16 with `fast_math`, thousands of modelled core cycles: {NAMES[core]}"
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
    title = f"8-bit layers, thousands of modelled core cycles: {NAMES[core]}"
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


def _family_peers(peers: Results, core: str, name: str, sixteen_bits: bool) -> Figures:
    figures = peers.cases("families-16" if name == HEADLINE else "families", core).get(name, {})
    return {who: each for who, each in figures.items() if who.endswith("float16") == sixteen_bits}


def families(run: Results, peers: Results, core: str) -> Scorecard:
    header = ["Family", "Ours", "Core cycles", "Missed MB", "Fastest float32 peer", "Speed-up"]
    header += ["Fastest 16-bit peer", "Our float32 over it"]
    card = Scorecard(f"Model families, millions of modelled board cycles: {NAMES[core]}", header)
    cases = _ours(run, "families", core)
    for name in filter(cases.__contains__, FAMILIES):
        ours = board(cases[name])
        single, half = (_family_peers(peers, core, name, sixteen_bits) for sixteen_bits in (False, True))
        against_single = against_half = ["", ""]
        if single:
            cycles, who = fastest(single)
            against_single = [
                f"{_millions(cycles)} {who.removesuffix('-float32')}",
                card.speedup(name, ours, cycles, who),
            ]
        if half:
            cycles, who = fastest(half)
            against_half = [f"{_millions(cycles)} {who}", f"{cycles / ours:.2f}x"]
        parts = [_millions(cases[name]["cycles"]), _megabytes(cases[name])]
        card.rows.append([name, _millions(ours), *parts, *against_single, *against_half])
    card.target_mean("Over the fastest float32 peer", card.speedups, FAMILY_MEAN_GOAL)
    card.target_worst("Slowest family", card.speedups, FAMILY_WORST_GOAL)
    return card


def streams(run: Results, peers: Results, core: str) -> Scorecard:
    title = f"Voice and camera models, thousands of modelled board cycles: {NAMES[core]}"
    card = Scorecard(title, ["Model", "Ours", "Missed MB", "ONNX Runtime", "Speed-up"])
    for name, ours in _ours(run, "streams", core).items():
        comparison = ["", ""]
        if rivals := peers.cases("streams", core).get(name):
            cycles, who = fastest(rivals)
            comparison = [_thousands(cycles), card.speedup(name, board(ours), cycles, who)]
        card.rows.append([name, _thousands(board(ours)), _megabytes(ours), *comparison])
    recurrent = {name: each for name, each in card.speedups.items() if name in RECURRENT}
    card.target_mean("Recurrent models over ONNX Runtime", recurrent, RECURRENT_MEAN_GOAL)
    return card


def families_in_16_bits(run: Results, peers: Results, core: str) -> Scorecard:
    precision, mean_goal, worst_goal = SIXTEEN_BIT_GOALS[core]
    header = ["Family", "Precision", "Ours", "Core cycles", "Missed MB", "Fastest 16-bit peer", "Speed-up"]
    card = Scorecard(f"Model families in 16 bits, millions of modelled board cycles: {NAMES[core]}", header)
    cases = run.cases("families-16", core)
    for name in filter(cases.__contains__, (*FAMILIES, HEADLINE)):
        for who, ours in cases[name].items():
            comparison = ["", ""]
            if rivals := _family_peers(peers, core, name, sixteen_bits=True):
                cycles, peer = fastest(rivals)
                case = name if who == precision else f"{name} in {who}"
                comparison = [f"{_millions(cycles)} {peer}", card.speedup(case, board(ours), cycles, peer)]
            costs = [_millions(board(ours)), _millions(ours["cycles"]), _megabytes(ours)]
            card.rows.append([name, who, *costs, *comparison])
    judged = {name: each for name, each in card.speedups.items() if name in FAMILIES}
    card.target_mean(f"{precision} over the fastest 16-bit peer", judged, mean_goal)
    card.target_worst("Slowest family", judged, worst_goal)
    return card


def four_threads(run: Results, peers: Results) -> Scorecard:
    header = [
        "Family",
        "Ours",
        "ncnn",
        "Speed-up",
        "Cores busy",
        "Memory MB",
        "ncnn's MB",
        "Barriers",
        "ncnn's barriers",
    ]
    card = Scorecard("Model families in float16 on four threads, modelled ms: Raspberry Pi 5", header)
    cases = _ours(run, "four-threads", PI5)
    for name in filter(cases.__contains__, (*CNNS, *YOLOS)):
        both = ours, theirs = cases[name], peers.cases("four-threads", PI5)[name]["ncnn-float16"]
        card.rows.append(
            [
                name,
                *(f"{each['elapsed_cycles'] / CYCLES_A_MILLISECOND:.1f}" for each in both),
                card.speedup(name, ours["elapsed_cycles"], theirs["elapsed_cycles"], "ncnn-float16"),
                f"{ours['cycles'] / ours['busiest_cycles']:.2f}",
                *(_millions(each["memory_bytes"]) for each in both),
                *(str(each["barriers"]) for each in both),
            ]
        )
    cnns, yolos = ({name: each for name, each in card.speedups.items() if name in names} for names in (CNNS, YOLOS))
    card.target_mean("Over ncnn's default", cnns, FOUR_THREAD_MEAN_GOAL)
    card.target_worst("Slowest family", cnns, FOUR_THREAD_WORST_GOAL)
    card.target_worst("Slowest YOLO", yolos, FOUR_THREAD_YOLO_GOAL)
    return card


def gemm_in_16_bits(run: Results, core: str) -> Scorecard:
    title = f"A linear layer with `precision`, thousands of modelled core cycles: {NAMES[core]}"
    card = Scorecard(title, ["Layer", "Precision", "Ours", "MACs a cycle"])
    for name, figures in run.cases("gemm-16", core).items():
        for precision, ours in figures.items():
            rate = WORKLOADS[name].macs / ours["cycles"]
            card.rows.append([name, precision, _thousands(ours["cycles"]), f"{rate:.1f}"])
            if goal := SIXTEEN_BIT_GEMM_GOALS.get((core, precision)):
                card.targets.append(Target(f"`{name}` in {precision}", rate, goal, " MACs a cycle"))
    return card


def int8_families(run: Results, peers: Results) -> Scorecard:
    header = ["Family", "Ours in 8 bits", "Core cycles", "Missed MB", "ncnn's float16", "Speed-up"]
    card = Scorecard(f"Model families in 8 bits, millions of modelled board cycles: {NAMES[N1]}", header)
    cases = _ours(run, "int8-families", N1)
    for name in filter(cases.__contains__, INT8_FAMILIES):
        ours, theirs = board(cases[name]), board(peers.cases("families", N1)[name]["ncnn-float16"])
        parts = [_millions(ours), _millions(cases[name]["cycles"]), _megabytes(cases[name])]
        card.rows.append([name, *parts, _millions(theirs), card.speedup(name, ours, theirs, "ncnn-float16")])
    card.target_mean("Over ncnn's float16", card.speedups, INT8_FAMILY_MEAN_GOAL)
    card.target_worst("Slowest family", card.speedups, INT8_FAMILY_WORST_GOAL)
    return card


def few_rows(run: Results, core: str) -> Scorecard:
    size, kernels = FEW_ROWS_FEATURES, [isa for isa, cores in INT8_KERNELS.items() if core in cores]
    title = f"A prepared {size}x{size} layer in 8 bits, thousands of modelled board (and core) cycles: {NAMES[core]}"
    card = Scorecard(title, ["Call and rows", "float32", *[f"`{isa}`" for isa in kernels]])
    over_float, over_others = {}, {}
    for name, figures in run.cases("int8-rows", core).items():
        costs = [figures[who] for who in ("float32", *kernels)]
        card.rows.append([name, *[f"{_thousands(board(x))} ({_thousands(x['cycles'])})" for x in costs]])
        for place, isa in enumerate(kernels):
            over_float[f"{name} on {isa}"] = board(figures["float32"]) / board(figures[isa])
            if others := [board(figures[other]) for other in kernels[:place]]:
                over_others[f"{name} on {isa}"] = min(others) / board(figures[isa])
    card.target_worst("Over our float32, slowest case", over_float, 1)
    # For one row, two instruction sets run the same kernel.
    card.target_worst("Over our other 8-bit kernels, slowest case", over_others, 0.99)
    return card


def models(run: Results, stored: Results, peers: Results, core: str) -> Scorecard:
    title = f"Other models, millions of modelled board cycles: {NAMES[core]}"
    card = Scorecard(title, ["Model", "Ours", "Compared with", "Its cycles", "Speed-up", "Missed MB"])
    for suite, suffix, goals, label, baselines, who in (
        ("models", "", MODEL_GOALS, "eager", peers, "torch-eager"),
        ("int8", " int8", INT8_MODEL_GOALS, "our float32", stored, OURS),
    ):
        for name, ours in _ours(run, suite, core).items():
            case, comparison = name + suffix, ["", "", ""]
            if baseline := baselines.cases("models", core).get(name):
                theirs = board(baseline[who])
                comparison = [label, _millions(theirs), card.speedup(case, board(ours), theirs, label)]
                if (core, name) in goals:
                    card.targets.append(Target(f"`{case}` over {label}", card.speedups[case], goals[core, name]))
            card.rows.append([case, _millions(board(ours)), *comparison, _megabytes(ours)])
    return card


def scorecards(run: Results, stored: Results, peers: Results) -> list[Scorecard]:
    """Tables of `run`. Where it is compared with our own float32, those figures come from `stored`."""
    return [
        *(families(run, peers, core) for core in NAMES),
        *(families_in_16_bits(run, peers, core) for core in NAMES),
        four_threads(run, peers),
        *(streams(run, peers, core) for core in NAMES),
        int8_families(run, peers),
        *(models(run, stored, peers, core) for core in NAMES),
        *(layers(run, peers, core) for core in NAMES),
        bfloat16_mode(run, peers, V1),
        *(float16(run, stored, core) for core in NAMES),
        *(gemm_in_16_bits(run, core) for core in NAMES),
        *(int8_layers(run, peers, core) for core in NAMES),
        *(few_rows(run, core) for core in NAMES),
        *(blocks.scorecard(run, core, name, has_targets=core == N1) for core, name in NAMES.items()),
    ]
