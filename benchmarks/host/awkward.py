"""Single operators under `optimize` beside stock, on awkward shapes and layouts."""

from functools import partial

import torch

import torch_armops as armops
from torch_armops._cli.bench import MODEL_TOLERANCE
from torch_armops._cli.contenders import OURS
from torch_armops._cli.timing import check, race

from .. import awkward
from ..results import Figures


def time_operator(name: str, seconds: float) -> Figures:
    """Each contender's seconds, by variant. Both give their results in the same layout."""
    figures: Figures = {OURS: {}, "eager": {}}
    variants = list(awkward.variants(name))
    for label, model, input in variants:
        fast = armops.optimize(model, (input,), fixed_size=True)
        with torch.inference_mode():
            check(f"{name} on {label}", fast(input), model(input), MODEL_TOLERANCE)
        calls = {OURS: partial(fast, input), "eager": partial(model, input)}
        for who, time in race(calls, seconds / len(variants)).items():
            figures[who][label] = time
    return figures
