"""The wall-clock targets of whole models, and the tables that show them."""

from torch_armops._cli.contenders import OURS

from ..families import FAMILIES
from ..libraries.scorecard import libraries, scripts
from ..results import Figures, Results, best
from ..scorecard import Scorecard, Target

MANY_THREADS = (4, 16, 64)
FAMILY_MEAN_GOALS = {"1 thread": 1.2, "2 threads": 1.15}
LABELS = {
    OURS: "optimize",
    "eager": "Eager",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "inductor": "Inductor",
}
MODEL_GOALS = {"vgg16": 1.7, "unet": 1.7, "resnet18": 1.25, "resnet50": 1.05, "mobilenetv2": 1.0, "convnext-tiny": 1.0}
_RACERS = (OURS, "eager", "onnxruntime", "openvino")
_GROWTH_GOAL = 1.2


def family_cases(results: Results, suite: str, setting: str) -> dict[str, Figures]:
    cases = results.cases(suite, setting)
    return {name: cases[name] for name in FAMILIES if name in cases}


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f}"


def families(results: Results, setting: str) -> Scorecard:
    header = ["Family", *(LABELS[who] for who in _RACERS), "Over eager", "Over the fastest peer", "Time in torch"]
    card = Scorecard(f"Model families, ms: {setting}", header)
    over_both, in_torch = {}, {}
    for name, figures in family_cases(results, "families", setting).items():
        ours, (theirs, peer) = figures[OURS]["seconds"], best(figures, "seconds", OURS)
        times = [f"{figures[who]['seconds'] * 1e3:.2f}" if who in figures else "" for who in _RACERS]
        ratios = [f"{figures['eager']['seconds'] / ours:.2f}x", card.speedup(name, ours, theirs, LABELS[peer])]
        in_torch[name] = 100 * figures[OURS]["torch_share"]
        card.rows.append([name, *times, *ratios, f"{in_torch[name]:.1f}%"])
        if figures.keys() == set(_RACERS):
            over_both[name] = theirs / ours
    threads = setting.rpartition(", ")[2]
    if threads in FAMILY_MEAN_GOALS:
        card.target_mean("Over the fastest peer", over_both, FAMILY_MEAN_GOALS[threads])
    if threads == "1 thread":
        card.target_worst("Slowest family", over_both, 0.95)
        card.target_worst("Most time in torch's operators", in_torch, 3, at_most=True, unit="%")
    return card


def family_growth(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Time per output as a family grows: {setting}", ["Family", "Size", "Ours", "A plain copy"])
    judged = {}
    for name, figures in family_cases(results, "family-growth", setting).items():
        first, *larger = figures[OURS]
        for size in larger:
            ours, copy = (figures[who][size] / figures[who][first] for who in (OURS, "copy"))
            card.rows.append([name, size, f"{ours:.2f}x", f"{copy:.2f}x"])
            if min(ours, copy) <= _GROWTH_GOAL:
                judged[f"{name}, {size}"] = ours
    card.target_worst("Worst, but for those where a copy misses the target too", judged, _GROWTH_GOAL, at_most=True)
    return card


def family_memory(results: Results, setting: str) -> Scorecard:
    header = ["Family", "Our call's peak", "Eager's", "Ratio", "Our loaded model", "Eager's weights"]
    card = Scorecard(f"Memory, MB: {setting}", header)
    ratios = {}
    for name, figures in family_cases(results, "family-memory", setting).items():
        ours, eager = figures[OURS], figures["eager"]
        ratios[name] = ours["call_peak"] / eager["call_peak"]
        peaks = [_megabytes(ours["call_peak"]), _megabytes(eager["call_peak"]), f"{ratios[name]:.2f}x"]
        card.rows.append([name, *peaks, _megabytes(ours["loaded"]), _megabytes(eager["weights"])])
    card.target_worst("Highest peak over eager's", ratios, 1, at_most=True)
    return card


def small_model(results: Results, setting: str) -> Scorecard:
    header = ["Model", *(LABELS[who] for who in _RACERS), "Over the fastest peer"]
    card = Scorecard(f"Many small layers, us: {setting}", header)
    for name, figures in results.cases("small-model", setting).items():
        ours, (theirs, peer) = figures[OURS]["seconds"], best(figures, "seconds", OURS)
        times = [f"{figures[who]['seconds'] * 1e6:.0f}" if who in figures else "" for who in _RACERS]
        card.rows.append([name, *times, card.speedup(name, ours, theirs, LABELS[peer])])
        if figures.keys() == set(_RACERS):
            card.targets.append(Target(f"`{name}`", theirs / ours, 1))
    return card


def planning(results: Results, setting: str) -> Scorecard:
    header = ["Model", "One call", "Planning, median", "Planning, worst"]
    card = Scorecard(f"What a new input size costs, ms: {setting}", header)
    for name, figures in results.cases("planning", setting).items():
        ours = figures[OURS]
        card.rows.append([name, *(f"{ours[each] * 1e3:.2f}" for each in ("seconds", "median", "worst"))])
        card.targets.append(
            Target(f"`{name}`, median over one call", ours["median"] / ours["seconds"], 1, at_most=True)
        )
    return card


def capture(results: Results, setting: str) -> Scorecard:
    labels = {"optimize": "`optimize`", "fixed": "With `fixed_size`", "quantize": "`quantize` on one batch"}
    card = Scorecard(f"Time to freeze, over a fixed-size export: {setting}", ["Family", "Export, s", *labels.values()])
    ratios: dict[str, dict[str, float]] = {who: {} for who in labels}
    for name, figures in family_cases(results, "capture", setting).items():
        export = figures["export"]["seconds"]
        for who in labels:
            ratios[who][name] = figures[OURS][who] / export
        card.rows.append([name, f"{export:.2f}", *(f"{ratios[who][name]:.1f}x" for who in labels)])
    for who, label in labels.items():
        card.target_worst(f"{label}, slowest", ratios[who], 4 if who == "fixed" else 6, at_most=True)
    return card


def tuning(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Tuning, s", "Layers timed", "Changed", "Estimated, ms", "Tuned, ms", "Gain"]
    card = Scorecard(f"`tune=True`: {setting}", header)
    for name, figures in results.cases("tuning", setting).items():
        ours, estimated = figures[OURS], figures["estimate"]["seconds"]
        counts = [f"{ours[each]:.0f}" for each in ("timed", "changed")]
        times = [f"{each * 1e3:.1f}" for each in (estimated, ours["seconds"])]
        card.rows.append([name, f"{ours['tuning']:.1f}", *counts, *times, f"{estimated / ours['seconds']:.2f}x"])
        if ours["changed"]:  # Otherwise both are the same model.
            card.targets.append(Target(f"`{name}`, over the estimate's choice", estimated / ours["seconds"], 1))
        if name == "resnet50":
            card.targets.append(Target(f"`{name}`, time to tune", ours["tuning"], 10, " s", at_most=True))
    return card


def many_threads(results: Results, setting: str) -> Scorecard:
    counts = MANY_THREADS
    header = ["Model", *(f"{count} threads" for count in counts), f"On one thread, of the time with {counts[-1]}"]
    card = Scorecard(f"Modelled gain from more threads, over {setting}", header)
    for name, figures in results.cases("many-threads", setting).items():
        ours = figures[OURS]
        gains = [f"{ours['cycles 1'] / ours[f'cycles {count}']:.1f}x" for count in counts]
        card.rows.append([name, *gains, f"{ours[f'serial {counts[-1]}'] / ours[f'cycles {counts[-1]}']:.0%}"])
    return card


def saving(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Weights, MB", "File, MB", "Load and first call, s", "Loaded, MB", "Peak, MB"]
    card = Scorecard(f"Saved files: {setting}", header)
    for name, figures in results.cases("saving", setting).items():
        ours = figures[OURS]
        sizes = [_megabytes(ours[each]) for each in ("weights", "file")]
        card.rows.append([name, *sizes, f"{ours['seconds']:.2f}", _megabytes(ours["loaded"]), _megabytes(ours["peak"])])
        card.targets += [
            Target(f"`{name}`, file over weights", ours["file"] / ours["weights"], 1.05, at_most=True),
            Target(f"`{name}`, load and first call", ours["seconds"], 1, " s", at_most=True),
        ]
    return card


def large_models(results: Results, setting: str) -> Scorecard:
    ways = {OURS: "load", "accelerate": "accelerate", "convert": "convert", "compile": "torch.compile"}
    header = ["Model", "Weights, MB", *[f"`{label}`" for label in ways.values()]]
    card = Scorecard(f"A large model's peak memory, over its weights: {setting}", header)
    for name, figures in results.cases("large-models", setting).items():
        weights = figures[OURS]["weights"]
        ratios = [figures[who]["peak"] / weights for who in ways]
        card.rows.append([name, _megabytes(weights), *[f"{ratio:.2f}x" for ratio in ratios]])
        card.targets.append(Target(f"`{name}`, the highest", max(ratios), 2.5, at_most=True))
    return card


def long_sequences(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"A sequence ten times as long: {setting}", ["Model", "Time", "A call's memory"])
    for name, figures in results.cases("long-sequences", setting).items():
        ratios = {quantity: figures["10x"][quantity] / figures["1x"][quantity] for quantity in ("seconds", "memory")}
        card.rows.append([name, *[f"{ratio:.1f}x" for ratio in ratios.values()]])
        card.targets += [Target(f"`{name}`, {each}", ratio, 10, at_most=True) for each, ratio in ratios.items()]
    return card


def models(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"Six CNNs, ms: {setting}", ["Model", *LABELS.values(), "Over eager", "Over the fastest peer"])
    for name, figures in results.cases("models", setting).items():
        ours, (theirs, peer) = figures[OURS]["seconds"], best(figures, "seconds", OURS)
        times = [f"{figures[who]['seconds'] * 1e3:.1f}" if who in figures else "" for who in LABELS]
        over_eager = f"{figures['eager']['seconds'] / ours:.2f}x"
        card.rows.append([name, *times, over_eager, card.speedup(name, ours, theirs, LABELS[peer])])
        if figures.keys() == LABELS.keys():
            card.targets.append(Target(f"`{name}`", theirs / ours, MODEL_GOALS[name]))
    return card


def converted(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"After `convert`, on NCHW input, ms: {setting}", ["Model", "convert", "Eager", "Speed-up"])
    for name, figures in results.cases("convert", setting).items():
        ours, eager = (figures[who]["seconds"] * 1e3 for who in (OURS, "eager"))
        card.rows.append([name, f"{ours:.1f}", f"{eager:.1f}", card.speedup(name, ours, eager, "eager")])
        card.targets.append(Target(f"`{name}`", eager / ours, 1.2))
    return card


def precision(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Precision", "Time, ms", "Over our float32", "File over the float32 weights"]
    card = Scorecard(f"Models with a `precision`: {setting}", header)
    ratios, sizes = {}, {}
    for name, figures in results.cases("precision", setting).items():
        for who in ("float16", "bfloat16"):
            case, ours = f"{name} in {who}", figures[who]
            ratios[case], sizes[case] = figures["float32"]["seconds"] / ours["seconds"], ours["size"]
            card.rows.append([name, who, f"{ours['seconds'] * 1e3:.1f}", f"{ratios[case]:.2f}x", f"{sizes[case]:.3f}x"])
    card.target_worst("Slowest", ratios, 0.95)
    card.target_worst("Largest file", sizes, 0.55, at_most=True)
    return card


def int8(results: Results, setting: str) -> Scorecard:
    labels = {OURS: "quantize", "float32": "our float32", "onnxruntime": "ONNX Runtime int8"}
    header = ["Model", "Run by", "Time, ms", "Cosine of logits", "Saved size"]
    card = Scorecard(f"8-bit models: {setting}", header)
    for name, figures in results.cases("int8", setting).items():
        for who, each in figures.items():
            cells = [f"{each['seconds'] * 1e3:.1f}", f"{each['cosine']:.3f}", f"{each['size']:.0%}"]
            card.rows.append([name, labels[who], *cells])
        ours = figures[OURS]
        theirs, peer = best(figures, "seconds", OURS)
        card.speedup(name, ours["seconds"], theirs, labels[peer])
        if "vnni" in setting:  # The target is for that hardware alone.
            card.targets.append(Target("Over our float32", figures["float32"]["seconds"] / ours["seconds"], 1.8))
            if rival := figures.get("onnxruntime"):
                card.targets.append(Target("Over ONNX Runtime's int8", rival["seconds"] / ours["seconds"], 1.05))
        card.targets += [
            Target("Cosine of centred logits", ours["cosine"], 0.95, ""),
            Target("Saved size", 100 * ours["size"], 30, "%", at_most=True),
        ]
    return card


def int8_accuracy(results: Results, setting: str) -> Scorecard:
    labels = {
        OURS: "quantize",
        "tolerance": "tolerance=0.01",
        "dynamic": "dynamic=True",
        "onnxruntime": "ONNX Runtime int8",
    }
    header = ["Model", "Run by", "Views", "Cosine", "Worst cosine", "Top-1 agreement", "Layers in 8 bits"]
    card = Scorecard(f"8-bit accuracy: {setting}", header)
    for name, figures in results.cases("int8-accuracy", setting).items():
        for who, each in figures.items():
            cosines = [f"{each[key]:.3f}" for key in ("cosine", "worst_cosine")]
            shares = [f"{each[key]:.1%}" if key in each else "" for key in ("top1", "in_8_bits")]
            card.rows.append([name, labels[who], f"{each['views']}", *cosines, *shares])
        if "top1" in (theirs := figures.get("onnxruntime", {})):
            goal = round(100 * (theirs["top1"] - 2 * theirs["top1_error_against_ours"]), 1)
            what = f"`{name}` top-1 agreement, against ONNX Runtime's less two standard errors"
            card.targets.append(Target(what, 100 * figures[OURS]["top1"], goal, "%"))
        if name == "dinov2-small":
            card.targets += [
                Target(f"`{name}` cosine with a tolerance", figures["tolerance"]["cosine"], 0.98, ""),
                Target(f"`{name}` linear layers in 8 bits", 100 * figures["tolerance"]["in_8_bits"], 70, "%"),
            ]
    return card


def streams(results: Results, setting: str) -> Scorecard:
    labels = {OURS: LABELS[OURS], "convert": "convert"} | {who: LABELS[who] for who in _RACERS[1:]}
    header = ["Model", *[f"{label}, ms" for label in labels.values()], "Over the fastest peer"]
    card = Scorecard(f"Voice and camera models: {setting}", header)
    for name, figures in results.cases("streams", setting).items():
        theirs, peer = best({who: each for who, each in figures.items() if who != "convert"}, "seconds", OURS)
        times = [f"{figures[who]['seconds'] * 1e3:.3f}" if who in figures else "" for who in labels]
        card.rows.append([name, *times, card.speedup(name, figures[OURS]["seconds"], theirs, LABELS[peer])])
    card.target_mean("Over the fastest peer", card.speedups, 1.3)
    card.target_worst("Slowest", card.speedups, 0.95)
    return card


# By suite.
def accelerated(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"`accelerate`, once warm: {setting}", ["Family", "Ours, ms", "Over eager", "Over `optimize`"])
    for name, figures in results.cases("accelerate", setting).items():
        ours, frozen, eager = (figures[who]["seconds"] for who in (OURS, "optimize", "eager"))
        card.rows.append([name, f"{ours * 1e3:.1f}", card.speedup(name, ours, eager, "eager"), f"{frozen / ours:.2f}x"])
    return card


def thankless(results: Results, setting: str) -> Scorecard:
    card = Scorecard(f"`accelerate` where recording cannot gain: {setting}", ["Model", "Over eager"])
    for name, figures in results.cases("thankless", setting).items():
        card.rows.append([name, card.speedup(name, figures[OURS]["seconds"], figures["eager"]["seconds"], "eager")])
    card.target_worst("The slowest", card.speedups, 0.9)
    return card


def changing_calls(results: Results, setting: str) -> Scorecard:
    header = ["Calls", "Halfway, MB", "At the end, MB"]
    card = Scorecard(f"Memory of `accelerate` over changing sizes and structures: {setting}", header)
    for name, figures in results.cases("changing-calls", setting).items():
        halfway, end = figures[OURS]["halfway"], figures[OURS]["end"]
        card.rows.append([name, f"{halfway / 1e6:.0f}", f"{end / 1e6:.0f}"])
        card.targets.append(Target("Growth in the second half", end / halfway, 1.02, at_most=True))
    return card


TABLES = {
    "accelerate": accelerated,
    "thankless": thankless,
    "changing-calls": changing_calls,
    "scripts": scripts,
    "families": families,
    "family-growth": family_growth,
    "family-memory": family_memory,
    "streams": streams,
    "small-model": small_model,
    "planning": planning,
    "capture": capture,
    "tuning": tuning,
    "many-threads": many_threads,
    "saving": saving,
    "large-models": large_models,
    "long-sequences": long_sequences,
    "models": models,
    "convert": converted,
    "precision": precision,
    "int8": int8,
    "int8-accuracy": int8_accuracy,
    "libraries": libraries,
}
