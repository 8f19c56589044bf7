"""The targets of the programs, and their table."""

from torch_armops._cli.contenders import OURS

from ..results import Results
from ..scorecard import Scorecard, Target

SUITE = "libraries"
GOALS = {
    "yolo": 1.4,
    "ssdlite": 1.3,
    "efficientnet-lite": 1.8,
    "efficientnet-lite-optimize": 1.8,
    "resnet50-pipeline": 1.2,
    "minilm-pipeline": 1.2,
    "whisper": 1.0,
}
SCRIPTS_SUITE = "scripts"
SCRIPT_GOALS = {
    "cameras": 2.0,
    "faster_rcnn": 1.5,
    "embeddings": 1.3,
    "chat": 1.3,
    "whisper": 1.25,
    "denoiser": 1.0,
    "diffusion": 1.8,
    **dict.fromkeys(("mask_rcnn", "translation", "speech", "windows"), 1.0),
}


def libraries(results: Results, setting: str) -> Scorecard:
    header = ["Program", "Stock, ms", "Ours, ms", "Speed-up", "First run, s"]
    card = Scorecard(f"Programs in other libraries, end to end: {setting}", header)
    for name, figures in results.cases(SUITE, setting).items():
        ours, stock = figures[OURS]["seconds"], figures["eager"]["seconds"]
        speedup = card.speedup(name, ours, stock, "stock")
        card.rows.append([name, f"{stock * 1e3:.1f}", f"{ours * 1e3:.1f}", speedup, f"{figures[OURS]['first']:.1f}"])
        card.targets.append(Target(f"`{name}`", stock / ours, GOALS[name]))
    return card


def scripts(results: Results, setting: str) -> Scorecard:
    header = ["Script", "Stock, s", "First pass", "Second pass", "Worst delay, s", "Peak memory"]
    card = Scorecard(f"Short scripts with `accelerate`, over stock: {setting}", header)
    for name, figures in results.cases(SCRIPTS_SUITE, setting).items():
        ours, stock = figures["ours"], figures["eager"]
        first, warm = stock["first"] / ours["first"], card.speedup(name, ours["seconds"], stock["seconds"], "stock")
        cells = [
            f"{stock['first']:.1f}",
            f"{first:.2f}x",
            warm,
            f"{ours['stall']:.1f}",
            f"{ours['peak'] / stock['peak']:.2f}x",
        ]
        card.rows.append([name, *cells])
        card.targets += [
            Target(f"`{name}`, first pass", first, 1),
            Target(f"`{name}`, second pass", card.speedups[name], SCRIPT_GOALS[name]),
            Target(f"`{name}`, worst delay over `import torch`", ours["stall"] / stock["import"], 2, at_most=True),
        ]
    return card
