"""The wall-clock targets, and the tables that show them."""

from torch_armops._cli.contenders import OURS
from torch_armops._cli.workloads import KINDS, TINY, WORKLOADS

from ..results import Results, best
from ..scorecard import Scorecard, Target

LAYER_GOALS = {"winograd": 1.7, "depthwise": 1.3, "gemm": 1.0}
MODEL_GOALS = {"vgg16": 1.7, "unet": 1.7, "resnet18": 1.25, "resnet50": 1.05, "mobilenetv2": 1.0, "convnext-tiny": 1.0}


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
        card.targets.append(Target(f"`{name}`, time beyond torch's", ours - theirs, 10, " us", at_most=True))
    return card


def growth(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Time per output as a layer grows: {setting}", ["Layer", "Size", "Ours", "torch's module"])
    for name, figures in results.cases("growth", setting).items():
        first, *larger = figures[OURS]
        ours, theirs = ({s: figures[who][s] / figures[who][first] for s in larger} for who in (OURS, "torch"))
        card.rows += [[name, size, f"{ours[size]:.2f}x", f"{theirs[size]:.2f}x"] for size in larger]
        card.target_worst(f"`{name}`, at its worst size", ours, 1.2, at_most=True)
    return card


def models(results: Results, setting: str) -> Scorecard:
    columns = {
        OURS: "optimize",
        "eager": "Eager",
        "onnxruntime": "ONNX Runtime",
        "openvino": "OpenVINO",
        "inductor": "Inductor",
    }
    card = Scorecard(
        f"Whole models, ms: {setting}", ["Model", *columns.values(), "Over eager", "Over the fastest peer"]
    )
    for name, figures in results.cases("models", setting).items():
        ours, (theirs, peer) = figures[OURS]["seconds"], best(figures, "seconds", OURS)
        times = [f"{figures[who]['seconds'] * 1e3:.1f}" if who in figures else "" for who in columns]
        over_eager = f"{figures['eager']['seconds'] / ours:.2f}x"
        card.rows.append([name, *times, over_eager, card.speedup(name, ours, theirs, columns[peer])])
        if figures.keys() == columns.keys():
            card.targets.append(Target(f"`{name}`", theirs / ours, MODEL_GOALS[name]))
    return card


def int8(results: Results, setting: str) -> Scorecard:
    labels = {OURS: "quantize", "float32": "our float32", "onnxruntime": "ONNX Runtime int8"}
    header = ["Model", "Run by", "Time, ms", "Same top answer", "Cosine of logits", "Saved size"]
    card = Scorecard(f"8-bit models: {setting}", header)
    for name, figures in results.cases("int8", setting).items():
        for who, each in figures.items():
            accuracy = [f"{each['same_answer']} of {each['images']}", f"{each['cosine']:.3f}"]
            card.rows.append([name, labels[who], f"{each['seconds'] * 1e3:.1f}", *accuracy, f"{each['size']:.0%}"])
        ours = figures[OURS]
        theirs, peer = best(figures, "seconds", OURS)
        card.speedup(name, ours["seconds"], theirs, labels[peer])
        if "vnni" in setting:  # The target is for that hardware alone.
            card.targets.append(Target("Over our float32", figures["float32"]["seconds"] / ours["seconds"], 1.8))
        card.targets += [
            Target("Same top answer", 100 * ours["same_answer"] / ours["images"], 100, "%"),
            Target("Cosine of centred logits", ours["cosine"], 0.95, ""),
            Target("Saved size", 100 * ours["size"], 30, "%", at_most=True),
        ]
    return card


def scorecards(results: Results) -> list[Scorecard]:
    return [
        *(models(results, setting) for setting in results.settings("models")),
        *(int8(results, setting) for setting in results.settings("int8")),
        *(layers(results, setting) for setting in results.settings(*KINDS)),
        *(two_threads(results, setting) for setting in results.settings("scaling")),
        *(overhead(results, setting) for setting in results.settings("overhead")),
        *(growth(results, setting) for setting in results.settings("growth")),
    ]
