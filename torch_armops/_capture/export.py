"""One run of torch.export, and the functional graph that comes of it."""

import contextlib
import ctypes
import dataclasses
import enum
import hashlib
import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind

from .. import _torch
from .._runtime.structure import Structure, flatten, unflatten
from .._runtime.updates import ArgumentWatch
from . import recurrent
from .copies import named_weights
from .functional import Definitions, remove_writes
from .layouts import pin_traced_layouts
from .nodes import SOURCE, is_random
from .state import Snapshot
from .symbolic import Budget, speed_up
from .trace import Trace
from .watching import Watcher, WeightReader


class FreeSizes(enum.Enum):
    ALL = enum.auto()
    BATCH = enum.auto()
    NONE = enum.auto()


@contextlib.contextmanager
def plain_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


@contextlib.contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Hides warnings, standard error and these loggers' messages."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextlib.contextmanager
def never_rewinding() -> Iterator[list[str]]:
    """Ignores this thread's attempts to set the global generator, and lists them.

    torch's tracers put it back as they found it, so other threads would repeat their draws.
    """
    tracer, attempts = threading.get_ident(), []

    def guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != tracer:
                return function(*args, **kwargs)
            attempts.append(name)
            return torch.default_generator

        return call

    with contextlib.ExitStack() as stack:
        for module, name in ((torch.random, "set_rng_state"), (torch, "set_rng_state"), (torch, "manual_seed")):
            stack.enter_context(mock.patch.object(module, name, guarded(name, getattr(module, name))))
        yield attempts


def call_flat(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> tuple[list[Any], Structure, bool]:
    """The results' tensors and structure, and whether they are a pair: the output, and updates to the arguments."""
    args, kwargs = unflatten(inputs, iter(tensors))
    watch = ArgumentWatch((args, kwargs))
    output = model(*args, **kwargs)
    updates = watch.updates()
    leaves: list[Any] = []
    return leaves, flatten((output, updates) if updates else output, leaves), bool(updates)


@dataclasses.dataclass
class _Findings:
    outputs: Structure = None
    updates: bool = False
    depends_on_layout: bool = False
    depends_on_offset: bool = False
    read_strides: bool = False
    read_weights: frozenset[str] = frozenset()


class _Flat(nn.Module):
    """The model as a function from tensors to tensors."""

    def __init__(self, model: nn.Module, inputs: Structure, findings: _Findings, budget: Budget) -> None:
        super().__init__()
        self.model = model
        weights = dict(named_weights(model))

        # A closure, because export searches a module's attributes for tensors, and undoes changes to them.
        def run(model: nn.Module, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
            speed_up(tensors, budget)
            reader = WeightReader(model, weights)
            definitions = Definitions(reader.definitions() | recurrent.DEFINITIONS)
            with _torch.decomposing(definitions), Watcher(reader.is_constant, budget) as watcher:
                leaves, findings.outputs, findings.updates = call_flat(model, inputs, tensors)
            findings.depends_on_layout = watcher.depends_on_layout()
            findings.depends_on_offset = watcher.depends_on_offset()
            findings.read_strides = watcher.read_strides()
            findings.read_weights = frozenset(reader.read)
            return tuple(leaves)

        self.run = run

    def forward(self, *tensors: Tensor) -> tuple[Any, ...]:
        return self.run(self.model, tensors)


def export(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], free: FreeSizes) -> Trace:
    """Raises what torch.export raises."""
    with quiet(*_torch.EXPORT_LOGGERS), plain_inference(), never_rewinding() as attempts, Budget() as budget:
        # Dense and distinct, so that the graph assumes nothing about gaps or aliases.
        stand_ins = [torch.empty_like(tensor) for tensor in tensors]
        program, findings = _export(model, inputs, stand_ins, free, budget)
        layouts: list[Any] | None = [(None, None)] * len(tensors) if findings.depends_on_layout else None
        has_gaps = any(x.stride() != dense.stride() for x, dense in zip(tensors, stand_ins, strict=True))
        if findings.depends_on_offset or (findings.depends_on_layout and has_gaps):
            program, findings = _export(model, inputs, [same_layout(x) for x in tensors], FreeSizes.NONE, budget)
            layouts = [(list(x.stride()), x.storage_offset() if findings.depends_on_offset else None) for x in tensors]
        if not remove_writes(program.graph):
            program = program.run_decompositions({})
        recurrent.restore_layers(program.graph_module)
        if findings.read_strides:
            pin_traced_layouts(program.graph)
    if "manual_seed" in attempts and any(map(is_random, program.graph.nodes)):
        raise RuntimeError("it seeds torch's generator, which a graph cannot; draw those numbers once, into a buffer")
    nodes, weights = _placeholders(program, model)
    written = []
    for spec in program.graph_signature.output_specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            written.append([node.name for node in nodes].index(str(spec.target)))
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise RuntimeError(f"it changes {str(spec.target).removeprefix('model.')} on every call")
    return Trace(
        module=program.graph_module,
        weights=weights,
        inputs=nodes,
        call=inputs,
        outputs=findings.outputs,
        updates=findings.updates,
        written=written,
        layouts=layouts,
        read_weights={name: x.detach() for name, x in named_weights(model) if name in findings.read_weights},
        example_shapes=[tensor.shape for tensor in tensors],
    )


def same_layout(tensor: Tensor) -> Tensor:
    """A copy with the same strides and offset, and the same values in its gaps."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _export(
    model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], free: FreeSizes, budget: Budget
) -> tuple[torch.export.ExportedProgram, _Findings]:
    dims = [range(x.dim() if free is FreeSizes.ALL else min(x.dim(), 1)) for x in tensors]
    sizes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in dims)
    findings = _Findings()
    with Snapshot(model), _torch.without_memory_formats():
        program = torch.export.export(
            _Flat(model, inputs, findings, budget),
            tuple(tensors),
            dynamic_shapes=(sizes,) if sizes and free is not FreeSizes.NONE else None,
            strict=False,
        )
    return program, findings


def _placeholders(
    program: torch.export.ExportedProgram, model: nn.Module
) -> tuple[list[torch.fx.Node], dict[str, Tensor]]:
    """Marks each weight's with its SOURCE. Returns the others, and the weights."""
    inputs, weights = [], {}
    paths = {_place(tensor): name for name, tensor in named_weights(model)}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
            continue
        tensor = program.state_dict.get(spec.target or "", program.constants.get(spec.target or ""))
        if not isinstance(tensor, Tensor):
            raise RuntimeError(f"it uses {node.name}, which is a script object or has side effects")
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            name = str(spec.target).removeprefix("model.")
        else:
            # A list or a closure may hold a weight. Other tensors are numbered in the order that a trace meets them,
            # so only their values identify them.
            name = paths.get(_place(tensor)) or _digest(tensor)
        node.meta[SOURCE] = name
        weights[name] = tensor.detach()
    return inputs, weights


def _place(tensor: Tensor) -> object:
    if tensor.layout != torch.strided:
        return id(tensor)
    return _torch.memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _digest(tensor: Tensor) -> str:
    dense = tensor.detach().to_dense().cpu().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.nbytes)
    return "tensor_" + hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode() + data).hexdigest()[:16]
