"""The table of docs/quantization.md, on trained models."""

import re
from pathlib import Path

import pytest

from benchmarks import trained
from benchmarks.host import accuracy
from torch_armops._cli.contenders import OURS

PAGE = (Path(__file__).parents[2] / "docs" / "quantization.md").read_text()
MODELS = {"ResNet-50": "resnet50", "EfficientNet-Lite0": "efficientnet-lite0", "DINOv2-small": "dinov2-small"}
RUNS = {"Default": OURS, "`tolerance=0.01`": "tolerance", "`dynamic=True`": "dynamic", "ONNX Runtime": "onnxruntime"}
COLUMNS = ("cosine", "worst_cosine", "top1", "in_8_bits")


def documented(name):
    figures = {}
    for line in re.findall(r"^\| (.*) \|$", PAGE, re.MULTILINE):
        model, run, *cells = [cell.strip() for cell in f"{line}|".split("|")]
        if MODELS.get(model) == name:
            numbers = {key: cell for key, cell in zip(COLUMNS, cells, strict=False) if cell}
            figures[RUNS[run]] = {
                key: float(x.removesuffix("%")) / (100 if "%" in x else 1) for key, x in numbers.items()
            }
    return figures


@pytest.mark.slow
@pytest.mark.parametrize("name", trained.BUILDERS)
def test_trained_models_in_8_bits(name):
    """Another CPU's float rounding moves the calibration a little, and with it a few near ties."""
    figures, stated = accuracy.judge_int8(name, peers=()), documented(name)
    assert figures.keys() == stated.keys() - {"onnxruntime"}
    for who, each in figures.items():
        assert 1 - each["cosine"] <= 1.25 * (1 - stated[who]["cosine"]) + 5e-4
        assert each["in_8_bits"] >= stated[who]["in_8_bits"] - 0.05
        assert each.get("top1", 1) >= stated[who].get("top1", 1) - 0.04  # Two standard errors.
    assert figures[OURS]["cosine"] >= stated["onnxruntime"]["cosine"]
    if name == "dinov2-small":
        assert figures["tolerance"]["cosine"] >= 0.98
        assert figures["tolerance"]["in_8_bits"] >= 0.7
