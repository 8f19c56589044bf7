"""Whether a program gave stock's answers."""

from typing import Any

import torch
from torch import Tensor

from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.timing import check

_BEST_BOXES = 20  # Further down, rounding decides which of two near ties passes a threshold.
# The detectors' random weights amplify rounding.
_PIXELS, _SCORE = 0.5, 1e-3


def check_answers(name: str, ours: Any, stock: Any) -> None:
    if name in ("yolo", "ssdlite"):
        if not any(map(len, stock)):
            raise RuntimeError(f"{name} finds no boxes to compare")
        for found, expected in zip(ours, stock, strict=True):
            _check_boxes(name, found, expected)
            _check_boxes(name, expected, found)
    elif name == "whisper":
        torch.testing.assert_close(ours, stock, rtol=0, atol=0)
    elif name == "resnet50-pipeline":
        scores = [[{each["label"]: each["score"] for each in best} for best in side] for side in (ours, stock)]
        torch.testing.assert_close(*scores, rtol=0, atol=MODEL_TOLERANCE)
    else:
        for result, expected in zip(ours, stock, strict=True):
            check(name, result, expected, MODEL_TOLERANCE)


def _check_boxes(name: str, found: Tensor, expected: Tensor) -> None:
    """Each row is a box, its score and its label, best first."""
    limits = torch.tensor([*[_PIXELS] * 4, _SCORE, 0])
    for box in expected[:_BEST_BOXES]:
        if not ((found - box).abs() <= limits).all(1).any():
            raise RuntimeError(f"{name} finds the box {box.tolist()} on one side only")
