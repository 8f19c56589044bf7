"""From a model to a frozen module, and from a frozen module's origin to another of its programs."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node

from ..._program.program import Program
from ..._program.settings import Settings
from ..._program.steps import Buffer
from ..._program.structure import Structure
from ..._rewrite.constants import Constants, MissingWeightError, needed_constants
from ..._rewrite.context import Boundary, Context
from ..._rewrite.lineage import OPERAND, Lineage
from ..._rewrite.nodes import Note, find
from ..._rewrite.pipeline import fuse_graph, rewrite
from ..._rewrite.precision.ranges import measure_ranges
from ..._rewrite.precision.steps import key_of
from ..._rewrite.quantization.qparams import QParams, quantize
from ..._rewrite.quantization.scheme import Scheme
from ..._rewrite.records import Record, Records, record_operands, widened_embeddings
from ..._runtime.attributes import Attributes
from ..._runtime.origin import Origin, Parts
from ..._runtime.state_dicts import CALIBRATION
from .capture import capture, trace_weightless
from .comparison import interpret
from .copies import plain_attributes, weightless_copy
from .signatures import signature_of
from .trace import Trace


class History(NamedTuple):
    """What a module's first trace did, which every later one must do again."""

    records: Records
    scheme: Scheme = Scheme()


class _TraceContext(Context):
    """For a graph whose constants are evaluated once, and become a frozen module's buffers."""

    def __init__(self, traced: Trace, constants: Constants) -> None:
        self.traced, self.constants = traced, constants
        self.evaluate, self.read = constants.value, constants.read
        self.float32_reasons: Mapping[str, str] = {}

    def example_size(self, size: Any) -> int:
        return self.traced.example_size(size)

    def float16_judge(self, graph: Graph) -> Callable[[Node], str]:
        return lambda node: self.float32_reasons.get(key_of(node), "float32: it did not run on the example")

    def finish(self, graph: Graph) -> Boundary:
        self.traced.write_inputs_back()
        self.name_operands([node for node in graph.nodes if OPERAND in node.meta])
        references = {node: self.reference_to(node) for node in needed_constants(graph)}
        return Boundary(self.traced.inputs, references, self.traced.interface())

    @abc.abstractmethod
    def name_operands(self, operands: Sequence[Node]) -> None: ...

    @abc.abstractmethod
    def reference_to(self, constant: Node) -> Buffer | Tensor: ...


class _FirstTrace(_TraceContext):
    """Makes the buffers, and the records by which later traces find them."""

    def __init__(self, traced: Trace, constants: Constants, example: Sequence[Tensor] = ()) -> None:
        super().__init__(traced, constants)
        self._example = example
        self.buffers: dict[str, Tensor] = {}
        self.new_records: list[Record] = []
        self.calibration: list[float] = []

    def before_lowering(self, graph: Graph) -> None:
        self.calibration = [number for node in find(graph, quantize) for number in QParams.of(node)[:2]]

    def float16_judge(self, graph: Graph) -> Callable[[Node], str]:
        run = functools.partial(interpret, self.traced, self._example)
        self.float32_reasons = measure_ranges(graph, run, self.constants.value)
        return super().float16_judge(graph)

    def name_operands(self, operands: Sequence[Node]) -> None:
        self.new_records, self.constants.operand_names = record_operands(operands, self.constants.value)

    def reference_to(self, constant: Node) -> Buffer:
        name = self.constants.name(constant)
        if name not in self.buffers:
            self.buffers[name] = self.constants.value(constant)
        return Buffer(name)


class _LaterTrace(_TraceContext):
    """Finds its constants among the buffers. Any others become part of its program."""

    records: Records

    def __init__(
        self, traced: Trace, constants: Constants, buffers: Collection[str], origin: Origin, history: History
    ) -> None:
        super().__init__(traced, constants)
        self._buffers, self.float32_reasons = buffers, origin.float32_reasons
        self.records, self.scheme = history

    def name_operands(self, operands: Sequence[Node]) -> None:
        for node in operands:
            lineage, role = node.meta[OPERAND]
            if name := self.records.buffers(lineage).get(role):
                self.constants.operand_names[node] = name

    def reference_to(self, constant: Node) -> Buffer | Tensor:
        name = self.constants.name(constant)
        return Buffer(name) if name in self._buffers else self.constants.value(constant)


def traced_and_fused(
    model: nn.Module,
    inputs: Structure,
    tensors: Sequence[Tensor],
    fixed_size: bool = False,
    precision: torch.dtype | None = None,
) -> tuple[Trace, Constants]:
    traced = capture(model, inputs, tensors, fixed_size)
    traced.parameters, traced.defaults = signature_of(model, inputs, tensors)
    constants = Constants(traced.weights)
    fuse_graph(traced.graph, _FirstTrace(traced, constants), precision)
    return traced, constants


def copied(traced: Trace) -> Trace:
    """`freeze` uses its graph up, so freezing one model in several ways takes a copy for each."""
    graph = copy.deepcopy(traced.graph)
    for node in graph.nodes:
        node.meta |= {key: copy.deepcopy(x) for key, x in node.meta.items() if isinstance(x, Note)}
        node.meta |= {key: copy.copy(x) for key, x in node.meta.items() if isinstance(x, Lineage)}
    copies = dict(zip(traced.graph.nodes, graph.nodes, strict=True))
    module = torch.fx.GraphModule(traced.module, graph)
    return dataclasses.replace(traced, module=module, inputs=[copies[node] for node in traced.inputs])


def freeze(
    model: nn.Module, traced: Trace, constants: Constants, settings: Settings, example: Sequence[Tensor] = ()
) -> Parts:
    """A `precision` needs the `example`."""
    context = _FirstTrace(traced, constants, example)
    program = rewrite(traced.graph, settings, context)
    if context.calibration:
        context.buffers[CALIBRATION] = torch.tensor(context.calibration, dtype=torch.float32, device="cpu")
    borrowed = {x.untyped_storage().data_ptr() for x in traced.weights.values() if x.layout == torch.strided}
    copies: dict[int, Tensor] = {}

    def owned(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in borrowed:
            return tensor
        return copies.setdefault(id(tensor), tensor.clone())

    unprepared = constants.unprepared(traced.graph) | traced.read_weights
    try:
        weightless = None if traced.copies_differ else weightless_copy(model, "meta")
    except Exception:
        weightless = None
    origin = Origin(
        attributes=Attributes(plain_attributes(model)),
        model=weightless,
        unprepared={name: owned(tensor) for name, tensor in unprepared.items()},
        settings=settings,
        records=context.new_records,
        float32_reasons=context.float32_reasons,
    )
    return Parts([program], {name: owned(tensor) for name, tensor in context.buffers.items()}, origin)


def trace_again(
    origin: Origin, history: History, buffers: Mapping[str, Tensor], inputs: Structure, tensors: Sequence[Tensor]
) -> Program:
    """A program for inputs that the others' guards refuse. It shares their prepared weights."""
    with torch.inference_mode(False):
        model = weightless_copy(origin.model(), "cpu", origin.unprepared)
        own = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))
        traced = trace_weightless(model, inputs, tensors, origin.settings.fixed_size)
        real = {name: tensor for name, tensor in traced.weights.items() if name not in own}
        constants = Constants({**widened_embeddings(origin.records, buffers), **real, **origin.unprepared, **buffers})
        try:
            return rewrite(traced.graph, origin.settings, _LaterTrace(traced, constants, buffers, origin, history))
        except MissingWeightError as error:
            raise RuntimeError(
                f"the model now uses {error} in another way, and only its prepared form was kept"
            ) from None
