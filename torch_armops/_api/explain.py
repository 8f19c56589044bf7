"""Where a model's time goes, a row a layer."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _torch
from .. import nn as our_nn
from .._native import extension
from .._ops.encoding import DTYPE_CODES, POOL_MAX
from .._ops.planning import native_plan, plan_layer
from .._ops.schema import Operator, arm, bind
from .._runtime.frozen import FrozenModule
from .._runtime.program import compile_body
from .._runtime.steps import Body
from .._torch import pytree
from ..nn._convert import has_own_forward
from ..nn._route import why_torch
from .accelerated.report import Uncaptured, is_accelerated, run_accelerated
from .arguments import as_call, require_module

_RUNS = 4  # The first also prepares weights and warms caches; each row keeps its best time.


@dataclasses.dataclass
class Row:
    """One layer. `algorithm` is "torch" where torch runs it, and `reason` then says why."""

    name: str
    operator: str
    shape: tuple[int, ...]  # Of the output.
    dtype: torch.dtype | None  # Of the arithmetic: 8-bit for a quantised layer, whatever it writes.
    algorithm: str = "torch"
    fused: tuple[str, ...] = ()
    isa: str = ""
    seconds: float = 0.0
    share: float = 0.0
    reason: str = ""


class Explanation(list[Row]):
    """The rows, in the order that they ran. Prints as a table."""

    def __repr__(self) -> str:
        titles = ("layer", "operator", "output", "type", "algorithm", "fused", "isa", "ms", "share", "reason")
        table: list[tuple[str, ...]] = [titles]
        for row in self:
            kind = ("x".join(map(str, row.shape)), str(row.dtype or "").removeprefix("torch."))
            how = (row.algorithm, "+".join(row.fused), row.isa)
            table.append(
                (row.name, row.operator, *kind, *how, f"{row.seconds * 1e3:.3f}", f"{row.share:.1%}", row.reason)
            )
        table.append(("total", *[""] * 6, f"{sum(row.seconds for row in self) * 1e3:.3f}", "", ""))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligns = [">" if title in ("ms", "share") else "<" for title in titles]
        return "\n".join("  ".join(map("{:{}{}}".format, line, aligns, widths)).rstrip() for line in table)


def explain(model: nn.Module, example_inputs: Any) -> Explanation:
    """Runs an accelerated, frozen, converted or stock model for inference, and says how each layer ran."""
    require_module(model)
    if _torch.is_compiled(model):
        raise TypeError(
            "model is compiled, so its layers cannot be timed one by one; use torch.profiler, "
            "or explain torch_armops.optimize(model, ...), which makes the same rewrite as the 'armops' backend"
        )
    call = as_call("example_inputs", example_inputs)
    runs = []
    with torch.no_grad(), _in_eval_mode(model):
        for _ in range(_RUNS):
            args, kwargs = pytree.tree_map_only(Tensor, torch.clone, call)  # A model may write to its input.
            runs.append(_run_module(model, args, kwargs))
    rows = Explanation(runs[-1])
    for run in runs:
        if [row.name for row in run] == [row.name for row in rows]:
            for row, other in zip(rows, run, strict=True):
                row.seconds = min(row.seconds, other.seconds)
    total = sum(row.seconds for row in rows)
    for row in rows:
        row.share = row.seconds / total if total else 0.0
    return rows


@contextlib.contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Otherwise batch norms would learn from the example."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def _first_tensor(tree: Any) -> Tensor | None:
    return next((leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)), None)


def _row(name: str, operator: str, output: Any, seconds: float) -> Row:
    tensor = _first_tensor(output)
    shape = () if tensor is None or tensor.is_nested else tuple(tensor.shape)
    return Row(name, operator, shape, None if tensor is None else tensor.dtype, seconds=seconds)


def _does_work(input: Tensor | None, output: Tensor | None) -> bool:
    """Sizes and views get no row."""
    if input is None or output is None:
        return output is not None
    return not _torch.shares_memory(output, input)


def _run_frozen(module: FrozenModule, path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    program, tensors = module._choose(args, kwargs)
    return _run_body(program.data["body"], module._buffers, tensors, path)[0]


def _run_body(
    body: Body, buffers: dict[str, Tensor], inputs: Sequence[Any], path: str = ""
) -> tuple[list[Row], list[Any]]:
    """The rows, and the body's results."""
    steps, rows = body.steps, []

    def timed(operator: Any, index: int) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            output = operator(*args, **kwargs)
            seconds = time.perf_counter() - start
            if _does_work(_first_tensor(args), _first_tensor(output)):
                name, kind, fused, reason = steps[index].note
                kind = kind or operator.__name__.partition(".")[0]
                row = _row(".".join(filter(None, (path, name))), kind, output, seconds)
                row.fused, row.reason = tuple(fused), reason
                if isinstance(operator, Operator) and operator.namespace == "arm":
                    _describe_ours(row, operator, bind(operator, args, kwargs))
                else:
                    row.reason = reason or "not a convolution or linear layer, and not fused into one"
                rows.append(row)
            return output

        return call

    with torch.autocast("cpu", enabled=False):
        return rows, compile_body(body, timed)(buffers, *inputs)


def _describe_ours(row: Row, operator: Operator, call: dict[str, Any]) -> None:
    input = next(iter(call.values()))
    row.dtype = torch.int8 if operator is arm._linear_dynamic.default else input.dtype
    if operator is arm._pool2d.default:
        row.operator = "max_pool" if call["mode"] == POOL_MAX else "average_pool"
        row.algorithm, row.isa = "pool", extension.current_isa()
    elif operator is arm._rescale.default:
        names = {(True, False): "quantize", (False, True): "dequantize"}
        ends = input.is_floating_point(), call["dtype"] == DTYPE_CODES[torch.float32]
        row.operator = "add" if call["other"] is not None else names.get(ends, "requantize")
        row.algorithm, row.isa = "rescale", extension.current_isa()
    elif "layer" in call and "prepared" in call:
        form = extension.describe_prepared(call["prepared"].data_ptr(), call["prepared"].numel())
        weight_type = input.dtype if input.is_floating_point() else torch.int8
        plan = native_plan("layer_in_form", (input, DTYPE_CODES[weight_type], call["layer"], form))
        row.algorithm, row.isa = plan.algorithm, plan.isa
    else:
        plan = native_plan(_torch.name_of(operator), call.values())
        row.algorithm, row.isa = plan.algorithm, plan.isa


def _describe_module(row: Row, module: nn.Module, input: Tensor | None) -> None:
    stock = next((kind for kind in (nn.Conv2d, nn.Linear) if isinstance(module, kind)), None)
    if stock is None or input is None:
        is_conv1d = isinstance(module, nn.Conv1d)
        row.reason = "only optimize and torch.compile run Conv1d" if is_conv1d else "not a Conv2d or Linear"
    elif not isinstance(module, (our_nn.Conv2d, our_nn.Linear)):
        own = has_own_forward(module, stock)
        row.reason = "it has a forward of its own; optimize looks inside it" if own else "not converted or optimized"
    elif reason := why_torch(input, module.weight):
        row.reason = reason
    else:
        input, weight = input.to(row.dtype), module.weight.to(row.dtype)  # As autocast does.
        if isinstance(module, our_nn.Conv2d):
            plan = plan_layer(input, weight, module._layer(weight, module.padding))
        else:
            plan = native_plan("gemm", bind(arm.gemm.default, (input, weight.t())).values())
        row.algorithm, row.isa = plan.algorithm, plan.isa


def _layers(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    children = [(name, child) for name, child in module.named_children() if name != "parametrizations"]
    if not children or isinstance(module, nn.MultiheadAttention):  # It never calls its child.
        yield path, module
    else:
        for name, child in children:
            yield from _layers(child, f"{path}.{name}".lstrip("."))


def _run_module(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    if isinstance(model, FrozenModule):
        return _run_frozen(model, "", args, kwargs)
    if is_accelerated(model):
        return [
            Row(row.name, "", (), None, seconds=row.seconds, reason=row.reason) if isinstance(row, Uncaptured) else row
            for row in run_accelerated(model, args, kwargs, _run_body)
        ]
    paths = {module: path for path, module in reversed(list(_layers(model, "")))}
    rows: list[Row] = []
    starts: list[float] = []
    accounted = 0.0  # The layers' time, and the hooks' own.

    def after(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        nonlocal accounted
        start = starts.pop()
        row = _row(paths[module], type(module).__name__, output, time.perf_counter() - start)
        if isinstance(module, FrozenModule):
            rows.extend(_run_frozen(module, paths[module], args, kwargs))
        else:
            _describe_module(row, module, _first_tensor((args, kwargs)))
            rows.append(row)
        accounted += time.perf_counter() - start

    with contextlib.ExitStack() as hooks:
        for module in paths:
            hooks.enter_context(module.register_forward_pre_hook(lambda *_: starts.append(time.perf_counter())))
            hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
        start = time.perf_counter()
        model(*args, **kwargs)
        rest = max(time.perf_counter() - start - accounted, 0.0)
    return [*rows, Row("(between layers)", "", (), None, seconds=rest, reason="code outside the innermost modules")]
