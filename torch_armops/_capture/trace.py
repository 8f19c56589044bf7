"""Exports a model to a functional graph that is as free in its sizes as the model lets it be."""

import contextlib
import ctypes
import dataclasses
import hashlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Interpreter, Node

from .. import _torch
from .._runtime.acceptance import compile_guards
from .._runtime.structure import Structure, flatten, unflatten
from .guards import size_guards, size_symbols
from .layouts import OrderRecorder, memory_order, pin_output
from .nodes import SOURCE, aten, example_size, value


@dataclasses.dataclass
class Trace:
    module: torch.fx.GraphModule
    weights: dict[str, Tensor]  # By the names in the placeholders' SOURCE.
    inputs: list[Node]
    outputs: Structure
    written: list[int]  # The inputs that the model writes to. Their new values are the graph's first results.
    example_shapes: list[torch.Size]
    batch_may_be_one: bool = False

    @property
    def graph(self) -> Graph:
        return self.module.graph

    def guards(self) -> list[str]:
        """Read them last: the rewrite may add some."""
        return size_guards([value(node) for node in self.inputs], self.batch_may_be_one)

    def accepts(self, tensors: Sequence[Tensor]) -> bool:
        fakes = [value(node) for node in self.inputs]
        same_kind = [(x.dtype, x.dim()) for x in tensors] == [(x.dtype, x.dim()) for x in fakes]
        return same_kind and compile_guards(self.guards())([tensor.shape for tensor in tensors])

    def example_size(self, size: int | torch.SymInt) -> int:
        """What a size is for the caller's example, whose batch may be narrower than the one that was traced."""
        if isinstance(size, int):
            return size
        places = size_symbols([value(node) for node in self.inputs])
        known = _torch.expression_of(size).subs(
            {symbol: self.example_shapes[i][dim] for symbol, (i, dim) in places.items()}
        )
        return int(known) if known.is_number else example_size(size)

    def run(self, tensors: Sequence[Tensor], interpreter: type[Interpreter] = Interpreter) -> Sequence[Any]:
        given = dict(zip(self.inputs, tensors, strict=True))
        placeholders = self.graph.find_nodes(op="placeholder")
        args = [given[node] if node in given else self.weights[node.meta[SOURCE]] for node in placeholders]
        results: Sequence[Any] = interpreter(self.module).run(*args, enable_io_processing=False)
        return results

    def write_inputs_back(self) -> None:
        output = self.graph.output_node()
        results: Any = output.args[0]
        with self.graph.inserting_before(output):
            for index, result in zip(self.written, results, strict=False):
                self.graph.call_function(aten.copy_.default, (self.inputs[index], result))
        output.args = (results[len(self.written) :],)


class _Flat(nn.Module):
    """The model as a function from tensors to tensors."""

    def __init__(self, model: nn.Module, inputs: Structure) -> None:
        super().__init__()
        self.model = model
        # Closures, because export undoes changes to a module's attributes.
        outputs: list[Structure] = []
        self.unflatten = lambda tensors: unflatten(inputs, iter(tensors))
        self.record, self.outputs = outputs.append, lambda: outputs[-1]

    def forward(self, *tensors: Tensor) -> tuple[Any, ...]:
        args, kwargs = self.unflatten(tensors)
        leaves: list[Any] = []
        self.record(flatten(self.model(*args, **kwargs), leaves))
        return tuple(leaves)


def trace(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], has_weights: bool = True) -> Trace:
    """Raises what export raises. Without real weights a batch of 1 cannot be checked, so it stays fixed."""
    flat = _Flat(model, inputs)
    batch = tensors[0].shape[0] if has_weights and tensors and tensors[0].dim() > 1 else 0
    # Export fixes every size of 1, so such a batch is traced as 2.
    attempts = [_with_batch(tensors, 1, 2)] if batch == 1 else []
    for attempt in (*attempts, tensors):
        with contextlib.suppress(Exception):  # The last attempt, with fixed sizes, gives the clearest error.
            traced = _export(flat, attempt, tensors, dynamic=True)
            if batch > 1 or attempt is not tensors:
                traced.batch_may_be_one = True
                single = _with_batch(tensors, batch, 1)
                traced.batch_may_be_one = _agrees(traced, flat, single) and _same_layouts(flat, single, attempt)
            if traced.accepts(tensors):
                return _with_real_strides(traced, flat, attempt)
    return _with_real_strides(_export(flat, tensors, tensors, dynamic=False), flat, tensors)


def _with_real_strides(traced: Trace, flat: _Flat, tensors: Sequence[Tensor]) -> Trace:
    """Some real kernels choose other strides than the fake ones, and some modules a path that export does not take."""
    # A model without weights computes garbage, on which an operator may raise. The fake strides then stand.
    with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]), _plain_inference():
        results = traced.run(tensors, OrderRecorder)
        for index, tensor in enumerate(_call(flat, tensors), len(traced.written)):
            pin_output(traced.graph, index, results[index], tensor)
    return traced


@contextlib.contextmanager
def _plain_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


def _with_batch(tensors: Sequence[Tensor], old: int, new: int) -> list[Tensor]:
    def resized(tensor: Tensor) -> Tensor:
        order = [0, *[dim for dim in memory_order(tensor) if dim]]
        return torch.empty_permuted((new, *tensor.shape[1:]), order, dtype=tensor.dtype).copy_(tensor[:1])

    return [resized(tensor) if tensor.dim() and tensor.shape[0] == old else tensor for tensor in tensors]


def _agrees(traced: Trace, flat: _Flat, tensors: Sequence[Tensor]) -> bool:
    """Whether a graph that assumed a batch of 2 or more is right for 1. `squeeze()` and `if len(x) == 1` are not."""
    if not traced.accepts(tensors):
        return False
    with torch.random.fork_rng(devices=[]), _plain_inference():
        probes = _perturbed(tensors)
        try:
            expected = _call(flat, probes)
            torch.default_generator.manual_seed(0)
            results: list[Any] = []
            # Flattened again, because a size that the graph returns is a literal to the model.
            outputs = flatten(unflatten(traced.outputs, iter(traced.run(probes)[len(traced.written) :])), results)
        except Exception:
            return False
    return flat.outputs() == outputs and _alike(results, expected)


def _same_layouts(flat: _Flat, single: Sequence[Tensor], batch: Sequence[Tensor]) -> bool:
    """A batch of 1 has strides that can hide channels-last from torch, and so change the outputs' layout."""
    for one, many in zip(_call(flat, single), _call(flat, batch), strict=True):
        if isinstance(one, Tensor) and one.layout == torch.strided:
            orders = [[dim for dim in memory_order(x) if one.shape[dim] > 1] for x in (one, many)]
            if orders[0] != orders[1]:
                return False
    return True


def remembers(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> bool:
    """Whether a call's result depends on earlier calls. Export overlooks state that is kept in plain attributes."""
    flat = _Flat(model, inputs)
    try:
        first, _, last = [_call(flat, call) for call in (tensors, _perturbed(tensors), tensors)]
    except Exception:  # The perturbed input is not one that the model takes.
        return False
    return not _alike(first, last)


def _alike(results: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Equal but for rounding, which in torch's kernels can depend on strides and on threads."""
    try:
        for result, reference in zip(results, expected, strict=True):
            rounds = isinstance(reference, Tensor) and reference.is_floating_point() and reference.numel()
            rounding = 1e-5 * float(reference.detach().to_dense().nan_to_num(0, 0, 0).abs().max()) if rounds else 0
            torch.testing.assert_close(result, reference, rtol=0, atol=rounding, equal_nan=True)
    except (AssertionError, ValueError):
        return False
    return True


def _call(flat: _Flat, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """Runs the model from a fixed seed, on copies that it may write to."""
    with torch.random.fork_rng(devices=[]), _plain_inference():
        torch.default_generator.manual_seed(0)
        results: tuple[Any, ...] = flat(*[tensor.clone() for tensor in tensors])
    return results


def _perturbed(tensors: Sequence[Tensor]) -> list[Tensor]:
    """An example of zeros would hide most differences."""
    generator = torch.Generator().manual_seed(0)
    return [
        x.detach() + torch.empty_like(x).uniform_(0, 0.25, generator=generator) if x.is_floating_point() else x
        for x in tensors
    ]


@contextlib.contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Hides warnings, standard error and these loggers' messages."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _export(flat: _Flat, tensors: Sequence[Tensor], example: Sequence[Tensor], dynamic: bool) -> Trace:
    with quiet(*_torch.EXPORT_LOGGERS), _plain_inference():
        # Dense and distinct, so that the graph assumes nothing about gaps or aliases.
        stand_ins = tuple(torch.empty_permuted(x.shape, memory_order(x), dtype=x.dtype) for x in tensors)
        sizes = tuple([torch.export.Dim.AUTO] * x.dim() for x in tensors)
        program = torch.export.export(
            flat, stand_ins, dynamic_shapes=(sizes,) if dynamic and sizes else None, strict=False
        )
        program = program.run_decompositions({})
    weights, inputs = {}, []
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
            continue
        tensor = program.state_dict.get(spec.target or "", program.constants.get(spec.target or ""))
        if not isinstance(tensor, Tensor):
            raise RuntimeError(f"it uses {node.name}, which is a script object or has side effects")
        # Other tensors are numbered in the order that a trace meets them, so only their values identify them.
        is_named = spec.kind in (InputKind.PARAMETER, InputKind.BUFFER)
        node.meta[SOURCE] = str(spec.target).removeprefix("model.") if is_named else _digest(tensor)
        weights[node.meta[SOURCE]] = tensor.detach()
    written = []
    for spec in program.graph_signature.output_specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            written.append([node.name for node in inputs].index(str(spec.target)))
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise RuntimeError(f"it changes {str(spec.target).removeprefix('model.')} on every call")
    return Trace(program.graph_module, weights, inputs, flat.outputs(), written, [x.shape for x in example])


def _digest(tensor: Tensor) -> str:
    dense = tensor.detach().to_dense().cpu().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.nbytes)
    return "tensor_" + hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode() + data).hexdigest()[:16]
