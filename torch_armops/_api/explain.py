"""Where a model's time goes, a row a layer."""

import collections
import contextlib
import copy
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import _torch
from .. import nn as our_nn
from .._native import extension
from .._ops.encoding import DTYPE_CODES, DTYPES, POOL_MAX
from .._ops.planning import native_plan
from .._ops.schema import arm, bind
from .._program.steps import Body, Buffer, Step, Value, find_operator
from .._runtime.frozen import FrozenModule
from .._runtime.runner import Runner
from .._runtime.timing import TimedStep, describe, first_tensor, time_steps
from .._runtime.tuning import prepared_buffer
from .._torch import pytree
from ..nn import _any_rank, _conv
from ..nn._convert import has_own_forward, is_ours, stock_class_of
from ..nn._pool import why_torch_pools
from ..nn._recurrent import Recurrent, why_torch_recurs
from ..nn._route import why_torch
from .arguments import as_call, require_module
from .columns import in_columns
from .flushes import Remark, is_accelerated, run_accelerated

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
    in_bands: bool = False  # It took turns with its neighbours, a few rows at a time.
    tuning: str = ""  # What `tune=True` found, if the layer had several algorithms to time.
    not_fused: tuple[str, ...] = ()  # Each names a fusion that was possible here by its form, and why it was refused.


class Explanation(list[Row]):
    """The rows, in the order that they ran. Prints in columns."""

    def __repr__(self) -> str:
        titles = ("layer", "operator", "output", "type", "algorithm", "fused", "isa", "ms", "share", "reason")
        lines: list[tuple[str, ...]] = [titles]
        for row in self:
            kind = ("x".join(map(str, row.shape)), str(row.dtype or "").removeprefix("torch."))
            how = (row.algorithm + ", in bands" * row.in_bands, "+".join(row.fused), row.isa)
            refusals = [f"not fused, {refusal}" for refusal in row.not_fused]
            remarks = [row.reason or (row.tuning and f"tuned: {row.tuning}"), *refusals]
            why = "; ".join(filter(None, remarks))
            lines.append((row.name, row.operator, *kind, *how, f"{row.seconds * 1e3:.3f}", f"{row.share:.1%}", why))
        lines.append(("total", *[""] * 6, f"{sum(row.seconds for row in self) * 1e3:.3f}", "", ""))
        return in_columns(lines)

    def summary(self) -> "Summary":
        """A row for each operator, and for each reason that torch keeps it, with the slowest first."""
        groups: dict[tuple[str, bool, str], list[Row]] = collections.defaultdict(list)
        for row in self:
            groups[row.operator or row.name, row.algorithm != "torch", row.reason].append(row)
        totals = [
            Total(
                operator, len(rows), sum(row.seconds for row in rows), sum(row.share for row in rows), is_ours, reason
            )
            for (operator, is_ours, reason), rows in groups.items()
        ]
        return Summary(sorted(totals, key=lambda total: -total.seconds))


@dataclasses.dataclass
class Total:
    """All rows of one operator that ran in the same way."""

    operator: str
    count: int
    seconds: float
    share: float
    is_ours: bool
    reason: str


class Summary(list[Total]):
    """Prints in columns."""

    def __repr__(self) -> str:
        lines: list[tuple[str, ...]] = [("operator", "count", "ms", "share", "runs on", "reason")]
        for total in self:
            times = f"{total.seconds * 1e3:.3f}", f"{total.share:.1%}"
            lines.append((total.operator, str(total.count), *times, "ours" if total.is_ours else "torch", total.reason))
        return in_columns(lines)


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
            args, kwargs = _copied(call, model)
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


def _copied(call: Any, model: nn.Module) -> Any:
    """A model may write to its input, or extend a cache."""
    memo: dict[int, Any] = {id(module): module for module in model.modules()}

    class CopiesTensors(TorchFunctionMode):
        """`deepcopy` refuses a tensor that has a history."""

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return args[0].detach().clone() if function is Tensor.__deepcopy__ else function(*args, **kwargs or {})

    def copied(argument: Any) -> Any:
        try:
            return copy.deepcopy(argument, memo)
        except TypeError:  # It holds such as a lock or a file.
            return argument

    with CopiesTensors():
        return pytree.tree_map(copied, call)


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


def _run_frozen(module: FrozenModule, path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Row]:
    program, tensors = module._choose(args, kwargs)
    with torch.autocast("cpu", enabled=False):
        _, steps = time_steps(program.runner, program.bound(module._buffers), tensors)
    rows = [row_of(step, path) for step in steps]
    for row, timed in zip(rows, steps, strict=True):
        row.tuning = module._tuning.get(prepared_buffer(timed.step) or "", "")
    return rows


def row_of(timed: TimedStep, path: str = "") -> Row:
    """`path` is that of the module that the step's own name is relative to."""
    step, note = timed.step, timed.step.note
    operator = note.kind or find_operator(step.operator).__name__.partition(".")[0]
    name = ".".join(filter(None, (path, note.name)))
    row = Row(name, operator, timed.shape, timed.dtype, fused=note.fused, seconds=timed.seconds, reason=note.reason)
    row.not_fused = note.not_fused
    if timed.tasks is None:
        row.reason = note.reason or "we have no operator for it"
        if step.operator.startswith("arm."):
            row.algorithm, row.isa, row.reason = "unprepared", extension.current_isa(), note.reason
        return row
    work = [task for task in timed.tasks if task.algorithm]
    row.algorithm, row.isa = "in place", extension.current_isa()
    if work:
        longest = max(work, key=lambda task: task.cycles)
        row.algorithm, row.isa, row.in_bands = longest.algorithm, longest.isa, longest.is_band
        row.dtype = _arithmetic(step, DTYPES[longest.input_type], row.dtype, row.algorithm)
        row.operator = _name_of_ours(step, DTYPES[longest.input_type], timed.dtype) or row.operator
    row.operator = row.operator.lstrip("_")
    return row


def _arithmetic(step: Step, input: torch.dtype, output: torch.dtype | None, algorithm: str) -> torch.dtype | None:
    if step.operator == "arm._linear_dynamic.default" or any(name in algorithm for name in ("int8", "int4")):
        return torch.int8
    if step.operator == "arm._recurrence.default" and step.args[2][0] == DTYPE_CODES[torch.int8]:
        return torch.int8
    return output if input in (torch.int64, torch.int32) else input


def _name_of_ours(step: Step, input: torch.dtype, output: torch.dtype | None) -> str:
    """For the operators that do several jobs, where the step has no kind."""
    if step.operator == "arm._pool.default":
        return "max_pool" if bind(arm._pool.default, step.args, step.kwargs)["mode"] == POOL_MAX else "average_pool"
    if step.operator != "arm._rescale.default":
        return ""
    if bind(arm._rescale.default, step.args, step.kwargs)["other"] is not None:
        return "add"
    return "quantize" if input.is_floating_point else "dequantize" if output == torch.float32 else "requantize"


def _why_torch_runs(module: Any, input: Tensor) -> str | None:
    if isinstance(module, our_nn.MaxPool2d):
        return why_torch_pools(module, input)
    if isinstance(module, Recurrent):
        return why_torch_recurs(module, input)
    weight = module.weight
    reason = why_torch(input, weight)
    if reason is None and isinstance(module, _any_rank.AnyRank):
        return _any_rank.why_torch_keeps(module, weight)
    return reason


def _describe_module(row: Row, module: Any, input: Tensor | None) -> None:
    stock = stock_class_of(module)
    if stock is None or input is None:
        row.reason = "not a convolution or linear layer"
    elif not is_ours(module):
        own = has_own_forward(module, stock)
        row.reason = "it has a forward of its own; optimize looks inside it" if own else "not converted or optimized"
    elif reason := _why_torch_runs(module, input):
        row.reason = reason
    elif isinstance(module, our_nn.MaxPool2d):
        row.algorithm, row.isa = "pool", extension.current_isa()
    elif isinstance(module, Recurrent):
        row.algorithm, row.isa = "recurrence", extension.current_isa()
    else:
        input, weight = input.to(row.dtype), module.weight.to(row.dtype)  # As autocast does.
        if isinstance(module, our_nn.Linear):
            plan = native_plan("gemm", bind(arm.gemm.default, (input, weight.t())).values())
            row.algorithm, row.isa = plan.algorithm, plan.isa
        else:
            ran = _convolve_as_a_step(module, input, weight)
            row.algorithm, row.isa = ran.algorithm, ran.isa


def _convolve_as_a_step(module: Any, input: Tensor, weight: Tensor) -> Row:
    """A plan would not do: it reads no values, and weights of one sign rule Winograd out."""
    prepared_call = _conv.prepared_call if isinstance(module, our_nn.Conv2d) else _any_rank.prepared_call
    input, call = prepared_call(module, input, weight)
    _, prepared, _, *others = call.arguments
    args = [Value(0), Buffer("prepared"), None, *[list(each) if isinstance(each, tuple) else each for each in others]]
    runner = Runner(Body(1, [Step("arm._convolution.default", args, {})], [Value(1)]))
    _, [step] = time_steps(runner, runner.bind({"prepared": prepared}), [input])
    return row_of(step)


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
            Row(part.name, "", (), None, seconds=part.seconds, reason=part.reason)
            if isinstance(part, Remark)
            else row_of(part)
            for part in run_accelerated(model, args, kwargs)
        ]
    paths = {module: path for path, module in reversed(list(_layers(model, "")))}
    rows: list[Row] = []
    starts: list[float] = []
    accounted = 0.0  # The layers' time, and the hooks' own.

    def after(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        nonlocal accounted
        start = starts.pop()
        row = Row(paths[module], type(module).__name__, *describe(output), seconds=time.perf_counter() - start)
        if isinstance(module, FrozenModule):
            rows.extend(_run_frozen(module, paths[module], args, kwargs))
        else:
            _describe_module(row, module, first_tensor((args, kwargs)))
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
