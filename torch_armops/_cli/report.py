"""`bench --models`: checks and times whole models in each precision, and prints a report that is safe to publish."""

import contextlib
import copy
import importlib.util
import os
import time
import traceback
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from .._ops.encoding import PRECISIONS
from . import info, networks
from .markdown import markdown
from .timing import Call, progress, race, reference, relative_error

# Of the largest output, against torch in float64. Each is several times what rounding gives, and far below a fault.
TOLERANCES = {"float32": 1e-4, "float16": 0.1, "bfloat16": 0.1, "int8": 0.05, "int4": 0.3, "quantize": 0.3}
_HALF_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
# Without kernels for a 16-bit type, torch can take minutes over a model.
_HOPELESS_SLOWDOWN = 3
_RIGHT = "ok"


def precisions_for(model: nn.Module) -> list[str]:
    """Weights in blocks are for linear layers. Convolutions take 8 bits from `quantize`, if its extra is installed."""
    if not any(isinstance(module, nn.Conv2d) for module in model.modules()):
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


def _finishes_within(model: nn.Module, input: Tensor, seconds: float) -> bool:
    """It is stopped at the first layer that would start too late."""
    deadline = time.perf_counter() + seconds

    def check(*_: object) -> None:
        if time.perf_counter() > deadline:
            raise TimeoutError

    with contextlib.ExitStack() as hooks, contextlib.suppress(TimeoutError, RuntimeError):
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(check))
        model(input)
        return time.perf_counter() <= deadline
    return False


@torch.no_grad()
def _stock_calls(model: nn.Module, input: Tensor) -> dict[str, dict[str, Call]]:
    """By precision, then under names of their own: eager torch in each layout."""
    start = time.perf_counter()
    model(input)
    patience = _HOPELESS_SLOWDOWN * (time.perf_counter() - start)
    layouts = [torch.contiguous_format, *[torch.channels_last] * (input.dim() == 4)]
    calls: dict[str, dict[str, Call]] = {}
    for precision, dtype in ({"float32": torch.float32} | _HALF_TYPES).items():
        for layout in layouts:
            converted = copy.deepcopy(model).to(dtype, memory_format=layout)  # type: ignore[call-overload]
            x = input.to(dtype, memory_format=layout)
            if dtype == torch.float32 or _finishes_within(converted, x, patience):
                calls.setdefault(precision, {})[f"stock {precision} {layout}"] = partial(converted, x)
    return calls


def measure(name: str, seconds: float = 4) -> list[list[str]]:
    """A row for each precision. Its last cell is the verdict."""
    model, input = networks.load(name)
    expected, precisions = reference(model, input), precisions_for(model)
    ours: dict[str, Call] = {}
    errors, failures = {}, {}
    for precision in precisions:
        try:
            call = partial(_frozen(model, input, precision), input)
            with torch.inference_mode():
                errors[precision] = relative_error(call(), expected)
            ours[precision] = call
        except Exception as error:
            traceback.print_exc()
            failures[precision] = f"FAILED: {type(error).__name__}"  # Its text may hold paths.

    stock = _stock_calls(model, input)
    times = race(ours | {key: call for calls in stock.values() for key, call in calls.items()}, seconds)
    best = {precision: min(times[key] for key in calls) for precision, calls in stock.items()}

    def row(precision: str) -> list[str]:
        if precision in failures:
            return [*[""] * 5, failures[precision]]
        theirs = [best["float32"], best.get(precision) if precision in _HALF_TYPES else None]
        milliseconds = [f"{each * 1e3:,.1f}" if each else "" for each in (times[precision], *theirs)]
        speedup = min(each for each in theirs if each) / times[precision]
        verdict = _RIGHT if errors[precision] <= TOLERANCES[precision] else "WRONG"
        return [*milliseconds, f"{speedup:.2f}x", f"{errors[precision]:.1e}", verdict]

    return [[name, precision, *row(precision)] for precision in precisions]


def run(names: Sequence[str], threads: int) -> None:
    torch.set_num_threads(threads)
    rows = [row for name in progress(names, str) for row in measure(name)]
    faults = sum(row[-1] != _RIGHT for row in rows)

    machine = info.describe()
    machine["BLAS"] = os.path.basename(machine["BLAS"])
    header = ["Model", "Precision", "Ours, ms", "Stock float32", "Stock 16-bit", "Speed-up", "Error", "Check"]
    print("### torch_armops report\n", *(f"- {name}: {value}" for name, value in machine.items()), "", sep="\n")
    print(markdown(header, rows))
    print(
        "\nBest times of `optimize` or `quantize`, and of eager torch in its faster layout. Stock 16-bit is left out "
        f"where it is over {_HOPELESS_SLOWDOWN} times as slow as float32. Errors are against torch in float64."
    )
    if faults:
        raise SystemExit(f"{faults} of the {len(rows)} checks failed. Please report that, with the text above.")
