"""`bench --models`: checks and times whole models in each precision, and prints a report that is safe to publish."""

import copy
import functools
import importlib.util
import os
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._ops.encoding import PRECISIONS
from . import info, networks
from .contenders import OURS
from .markdown import markdown
from .timing import Call, progress, race, reference, relative_error

# Of the largest output, against torch in float64. Each is several times what rounding gives, and far below a fault.
TOLERANCES = {"float32": 1e-4, "float16": 0.05, "bfloat16": 0.1, "int8": 0.05, "int4": 0.3, "quantize": 0.3}
_HALF_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
# Without kernels for a 16-bit type, torch can take minutes over a model.
_HOPELESS_SLOWDOWN = 5


class Row(NamedTuple):
    cells: list[str]
    is_right: bool


def _has_convolutions(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for module in model.modules())


def precisions_for(model: nn.Module) -> list[str]:
    """Weights in blocks are for linear layers. Convolutions take 8 bits from `quantize`, if its extra is installed."""
    if not _has_convolutions(model):
        return ["float32", *PRECISIONS]
    can_calibrate = all(map(importlib.util.find_spec, ("torchao", "tqdm")))
    return ["float32", *_HALF_TYPES, *["quantize"] * can_calibrate]


def _frozen(model: nn.Module, input: Tensor, precision: str) -> nn.Module:
    # These import torch's tracing machinery, which the other commands do without.
    from .._api.optimize import optimize
    from .._api.quantize import quantize

    if precision == "quantize":
        return quantize(model, [(input,)], fixed_size=True, tolerance=None)
    return optimize(model, (input,), precision=None if precision == "float32" else precision, fixed_size=True)


def _stock_calls(model: nn.Module, input: Tensor, dtype: torch.dtype) -> dict[str, Call]:
    model, input = copy.deepcopy(model).to(dtype), input.to(dtype)
    calls: dict[str, Call] = {f"{dtype}": partial(model, input)}
    if input.dim() == 4:
        last = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        calls[f"{dtype} channels-last"] = partial(last, input.contiguous(memory_format=torch.channels_last))
    return calls


@functools.cache
def _torch_has_kernels(dtype: torch.dtype, for_convolutions: bool) -> bool:
    layer = nn.Conv2d(32, 32, 3) if for_convolutions else nn.Linear(256, 256)
    input = torch.randn((1, 32, 16, 16) if for_convolutions else (32, 256))
    times = race({"16": partial(copy.deepcopy(layer).to(dtype), input.to(dtype)), "32": partial(layer, input)}, 0)
    return times["16"] < _HOPELESS_SLOWDOWN * times["32"]


def measure(model: nn.Module, input: Tensor, expected: Tensor, precision: str, seconds: float = 1) -> Row:
    ours = partial(_frozen(model, input, precision), input)
    with torch.inference_mode():
        error = relative_error(ours(), expected)
    in_float32, dtype = _stock_calls(model, input, torch.float32), _HALF_TYPES.get(precision)
    in_type = _stock_calls(model, input, dtype) if dtype and _torch_has_kernels(dtype, _has_convolutions(model)) else {}
    times = race({OURS: ours, **in_float32, **in_type}, seconds)
    stock = [min((times[name] for name in calls), default=None) for calls in (in_float32, in_type)]
    speedup = min(time for time in stock if time) / times[OURS]
    is_right = error <= TOLERANCES[precision]
    milliseconds = [f"{time * 1e3:,.1f}" if time else "" for time in (times[OURS], *stock)]
    return Row([*milliseconds, f"{speedup:.2f}x", f"{error:.1e}", "ok" if is_right else "WRONG"], is_right)


def _or_failure(work: Callable[[], Row]) -> Row:
    """An error's text may hold paths, so the report has only its type."""
    try:
        return work()
    except Exception as error:
        traceback.print_exc()
        return Row([*[""] * 5, f"FAILED: {type(error).__name__}"], is_right=False)


def run(names: Sequence[str], threads: int) -> None:
    torch.set_num_threads(threads)
    rows, faults = [], 0
    for name in progress(names, str):
        model, input = networks.load(name)
        expected = reference(model, input)
        for precision in precisions_for(model):
            row = _or_failure(partial(measure, model, input, expected, precision))
            rows.append([name, precision, *row.cells])
            faults += not row.is_right

    machine = info.describe()
    machine["BLAS"] = os.path.basename(machine["BLAS"])
    header = ["Model", "Precision", "Ours, ms", "Stock float32", "Stock 16-bit", "Speed-up", "Error", "Check"]
    print("### torch_armops report\n", *(f"- {name}: {value}" for name, value in machine.items()), "", sep="\n")
    print(markdown(header, rows))
    print(
        "\nBest times of `optimize` or `quantize`, and of eager torch in its faster layout. Stock 16-bit is left out "
        f"where one layer of it is {_HOPELESS_SLOWDOWN} times as slow as float32. Errors are against torch in float64."
    )
    if faults:
        raise SystemExit(f"{faults} of the {len(rows)} checks failed. Please report that, with the text above.")
