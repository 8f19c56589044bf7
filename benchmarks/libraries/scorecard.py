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


def libraries(results: Results, setting: str) -> Scorecard:
    header = ["Program", "Stock, ms", "Ours, ms", "Speed-up", "First run, s"]
    card = Scorecard(f"Programs in other libraries, end to end: {setting}", header)
    for name, figures in results.cases(SUITE, setting).items():
        ours, stock = figures[OURS]["seconds"], figures["eager"]["seconds"]
        speedup = card.speedup(name, ours, stock, "stock")
        card.rows.append([name, f"{stock * 1e3:.1f}", f"{ours * 1e3:.1f}", speedup, f"{figures[OURS]['first']:.0f}"])
        card.targets.append(Target(f"`{name}`", stock / ours, GOALS[name]))
    return card
