"""One run of torch.export, and the functional graph that comes of it."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind

from ... import _torch
from ..._program.program import ExactLayout
from ..._program.structure import Structure, flatten, in_order, unflatten_call
from ..._rewrite.layouts import pin_traced_layouts
from ..._rewrite.nodes import SOURCE
from ..._runtime.updates import ArgumentWatch
from ..._torch import workarounds
from . import recurrent
from .calls import first_places
from .copies import named_weights
from .encoders import dropping_padding
from .functional import Definitions, remove_writes
from .generators import never_rewinding
from .objects import Place, assign, parts_of
from .packed import following_packings
from .quiet import quiet
from .sandbox import Sandbox, Snapshot, place_of
from .symbolic import Budget, speed_up
from .trace import Trace
from .transcript import digest
from .watching import Watcher, WeightReader


class FreeSizes(enum.Enum):
    ALL = enum.auto()
    BATCH = enum.auto()
    NONE = enum.auto()


@contextlib.contextmanager
def plain_inference() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


def call_flat(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> tuple[list[Any], Structure, bool]:
    """The results' tensors and structure, and whether they are a pair: the output, and updates to the arguments."""
    return call_with(model, *unflatten_call(inputs, tensors))


def call_with(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Structure, bool]:
    watch = ArgumentWatch(in_order(args, kwargs))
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
    stored_numbers: list[tuple[Place, bool]] = dataclasses.field(default_factory=list)


class _ModelError(BaseException):
    """Carries an error past torch.export, which would print the graph so far."""


class _Call(NamedTuple):
    structure: Structure
    places: list[int]  # For each input tensor, the first one that is the same object.


class _Flat(nn.Module):
    """The model as a function from tensors to tensors."""

    def __init__(self, sandbox: Sandbox, call: _Call, findings: _Findings, budget: Budget, start: Snapshot) -> None:
        super().__init__()
        self.model = sandbox.model
        weights = dict(named_weights(sandbox.model))

        # A closure, because export searches a module's attributes for tensors, and undoes changes to them.
        def run(model: nn.Module, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
            speed_up(tensors, budget)
            reader = WeightReader(model, weights)
            definitions = Definitions(reader.definitions() | recurrent.DEFINITIONS)
            with _torch.decomposing(definitions), following_packings(), Watcher(reader.is_constant, budget) as watcher:
                _detach_statistics(start, sandbox)
                given = [tensors[place] for place in call.places]
                try:
                    leaves, findings.outputs, findings.updates = call_flat(model, call.structure, given)
                except Exception as error:
                    raise _ModelError from error
            findings.stored_numbers = list(_symbolic_numbers_stored(start))
            findings.depends_on_layout = watcher.depends_on_layout()
            findings.depends_on_offset = watcher.depends_on_offset()
            findings.read_strides = watcher.read_strides()
            findings.read_weights = frozenset(reader.read)
            return tuple(leaves)

        self.run = run

    def forward(self, *tensors: Tensor) -> tuple[Any, ...]:
        return self.run(self.model, tensors)


def _detach_statistics(start: Snapshot, sandbox: Sandbox) -> None:
    """Has a hook that adds to a tensor in place, which export refuses, add to a copy that nothing then reads."""
    for tensor in sandbox.overwritten_among(start):
        places = start.places_of(tensor)
        if not sandbox.is_weight(tensor) and all(x.item() is tensor and start.is_ours(x.holder) for x in places):
            copy = tensor.clone()
            for place in places:
                assign(place.holder, place.key, copy)


def _symbolic_numbers_stored(start: Snapshot) -> Iterator[tuple[Place, bool]]:
    """Each place, and whether its number is state even if the example leaves it as it was."""
    for holder, before, now in start.changes():
        for key, item in now.items():
            for number in parts_of(item) if isinstance(item, (tuple, list)) else [item]:
                if isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool)):
                    yield Place(holder, key), _torch.depends_on_data(number) or _is_a_record(number, before.get(key))


def _is_a_record(number: Any, before: Any) -> bool:
    """As in `self.longest = max(self.longest, len(x))`."""
    expression = _torch.expression_of(number)
    return type(before) is int and type(expression).__name__ in ("Max", "Min") and before in expression.args


def export(sandbox: Sandbox, inputs: Structure, tensors: Sequence[Tensor], free: FreeSizes) -> Trace:
    """Raises what torch.export raises."""
    model, call = sandbox.model, _Call(inputs, first_places(tensors))
    with (
        quiet(*_torch.EXPORT_LOGGERS),
        plain_inference(),
        never_rewinding(),
        workarounds.pooling_any_size(),
        workarounds.grouped_products_of_any_type(),
        Budget() as budget,
    ):
        # Dense and distinct, so that the graph assumes nothing about gaps or aliases.
        stand_ins = [torch.empty_like(tensor) for tensor in tensors]
        program, findings = _export(sandbox, call, stand_ins, free, budget)
        layouts = [ExactLayout(None, None)] * len(tensors) if findings.depends_on_layout else None
        has_gaps = any(x.stride() != dense.stride() for x, dense in zip(tensors, stand_ins, strict=True))
        if findings.depends_on_offset or (findings.depends_on_layout and has_gaps):
            program, findings = _export(sandbox, call, [same_layout(x) for x in tensors], FreeSizes.NONE, budget)
            layouts = [
                ExactLayout(list(x.stride()), int(x.storage_offset()) if findings.depends_on_offset else None)
                for x in tensors
            ]
        if not remove_writes(program.graph):
            program = program.run_decompositions({})
        recurrent.restore_layers(program.graph_module)
        if findings.read_strides:
            pin_traced_layouts(program.graph)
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
        stored_sizes=bool(findings.stored_numbers),
        stored_values=[place for place, is_state in findings.stored_numbers if is_state],
        example_shapes=[tensor.shape for tensor in tensors],
    )


def same_layout(tensor: Tensor) -> Tensor:
    """A copy with the same strides and offset, and the same values in its gaps."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _export(
    sandbox: Sandbox, call: _Call, tensors: Sequence[Tensor], free: FreeSizes, budget: Budget
) -> tuple[torch.export.ExportedProgram, _Findings]:
    dims = [range(x.dim() if free is FreeSizes.ALL else min(x.dim(), 1)) for x in tensors]
    sizes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in dims)
    findings = _Findings()
    with sandbox.undoing() as start, workarounds.without_memory_formats(), dropping_padding():
        try:
            program = torch.export.export(
                _Flat(sandbox, call, findings, budget, start),
                tuple(tensors),
                dynamic_shapes=(sizes,) if sizes and free is not FreeSizes.NONE else None,
                strict=False,
            )
        except _ModelError as carrier:
            assert carrier.__cause__ is not None
            raise carrier.__cause__ from carrier.__cause__.__cause__
    return program, findings


def _placeholders(
    program: torch.export.ExportedProgram, model: nn.Module
) -> tuple[list[torch.fx.Node], dict[str, Tensor]]:
    """Marks each weight's with its SOURCE. Returns the others, and the weights."""
    inputs, weights = [], {}
    paths = {place_of(tensor): name for name, tensor in named_weights(model)}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
            continue
        tensor = program.state_dict.get(spec.target or "", program.constants.get(spec.target or ""))
        if isinstance(tensor, torch.Generator):
            raise RuntimeError("it draws from a torch.Generator of its own, whose state a graph cannot hold")
        if not isinstance(tensor, Tensor):
            raise RuntimeError(f"it uses {node.name}, which is a script object or has side effects")
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            name = str(spec.target).removeprefix("model.")
        else:
            # A list or a closure may hold a weight. Other tensors are numbered in the order that a trace meets them,
            # so only their values identify them.
            name = paths.get(place_of(tensor)) or f"tensor_{digest(tensor)}"
        node.meta[SOURCE] = name
        weights[name] = tensor.detach()
    return inputs, weights
