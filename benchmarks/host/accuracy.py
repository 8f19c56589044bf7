"""What 8 bits cost trained models, on photographs that calibration has not seen."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.contenders import OURS

from .. import exports, photographs, trained
from ..results import Figures

TOLERANCE = 0.01


@torch.no_grad()
def outputs(model: Callable[[Tensor], Tensor], views: Sequence[Tensor]) -> Tensor:
    return torch.cat([model(view).clone() for view in views])


def cosines(results: Tensor, expected: Tensor) -> Tensor:
    """One for each view. Logits are centred first, since an offset that they share says nothing."""
    a, b = [x - x.mean(1, keepdim=True) if x.dim() == 2 else x.flatten(1) for x in (results, expected)]
    return torch.cosine_similarity(a, b)


def share_in_8_bits(module: nn.Module, view: Tensor) -> float:
    """Of its linear layers if it has several, and otherwise of its convolutions."""
    rows = armops.explain(module, (view,))
    linear, convolutions = [[row for row in rows if row.operator == kind] for kind in ("linear", "conv2d")]
    layers = linear if len(linear) > 1 else convolutions
    return sum(row.dtype == torch.int8 for row in layers) / len(layers)


def _our_modules(name: str, model: nn.Module) -> dict[str, nn.Module]:
    calibration = photographs.batches(photographs.CALIBRATION)
    modules = {OURS: armops.quantize(model, calibration, fixed_size=True)}
    modules["tolerance"] = armops.quantize(model, calibration, fixed_size=True, tolerance=TOLERANCE)
    if name not in trained.CLASSIFIERS:
        modules["dynamic"] = armops.quantize(model, calibration, dynamic=True, fixed_size=True)
    return modules


def judge_int8(name: str, peers: Sequence[str]) -> Figures:
    model, views = trained.load(name), photographs.held_out_views()
    modules, expected = _our_modules(name, model), outputs(model, views)
    results = {who: outputs(module, views) for who, module in modules.items()}
    if "onnxruntime" in peers:
        from . import runtimes  # The tests use this file without it.

        calibration = photographs.batches(photographs.CALIBRATION)
        path = runtimes.quantized(exports.onnx(name, model, views[0]), calibration)
        results["onnxruntime"] = outputs(runtimes.onnx_runtime(path), views)
    figures: Figures = {}
    for who, result in results.items():
        each = cosines(result, expected)
        figures[who] = {"views": len(views), "cosine": float(each.mean()), "worst_cosine": float(each.min())}
        if who in modules:
            figures[who]["in_8_bits"] = share_in_8_bits(modules[who], views[0])
        if name in trained.CLASSIFIERS:
            agrees, ours_agrees = [(x.argmax(1) == expected.argmax(1)).double() for x in (result, results[OURS])]
            # Both see the same views, so the standard error is that of the differences, view by view.
            error = float((agrees - ours_agrees).std()) / math.sqrt(len(views))
            figures[who] |= {"top1": float(agrees.mean()), "top1_error_against_ours": error}
    return figures
