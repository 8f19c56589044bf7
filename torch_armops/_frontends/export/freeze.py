"""From a model to a frozen module, and from a frozen module's origin to another of its programs."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._ops.encoding import precision_type
from ..._program.steps import Buffer
from ..._program.structure import Structure
from ..._rewrite.constants import Constants, MissingWeightError, needed_constants
from ..._rewrite.encode import encode_body
from ..._rewrite.lineage import OPERAND, Lineage
from ..._rewrite.lowering.layers import Target
from ..._rewrite.nodes import Note, find
from ..._rewrite.passes.folds import Folder
from ..._rewrite.pipeline import fuse_graph, lower_graph
from ..._rewrite.precision.lower import lower_precision
from ..._rewrite.precision.ranges import measure_ranges
from ..._rewrite.precision.steps import key_of
from ..._rewrite.quantization.arithmetic import Policy, choose_arithmetic
from ..._rewrite.quantization.grids import Grid, quantize
from ..._rewrite.quantization.sites import apply_quantization, expose_sites
from ..._rewrite.records import LayerRecords, Records, record_operands, widened_tables
from ..._runtime.frozen import FrozenModule, Origin
from ..._runtime.state_dicts import CALIBRATION
from .capture import capture, trace_hollow
from .comparison import interpret
from .copies import hollow_copy, plain_attributes
from .trace import Trace
from .version1_records import Version1Records


def traced_and_fused(
    model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], fixed_size: bool = False
) -> tuple[Trace, Constants]:
    traced = capture(model, inputs, tensors, fixed_size)
    constants = Constants(traced.weights)
    fuse_graph(traced.graph, Folder(constants.value), constants.read)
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


def _quantize(traced: Trace, options: dict[str, Any], records: Records | None = None) -> None:
    if "skip" in options:
        policy = Policy.of(options)
        expose_sites(traced.graph, policy)
        choices = choose_arithmetic(traced.graph, policy, records)
        apply_quantization(traced.graph, choices, policy, options["grids"] or {})


def _lower(
    traced: Trace, constants: Constants, options: dict[str, Any], example: Sequence[Tensor] | None = None
) -> dict[str, Any]:
    """Returns the options, with what it has found out from the first trace's `example`."""
    precision = precision_type(options.get("precision"))
    target = Target(options["fast_math"], traced.example_size, options.get("algorithm"), precision)
    lower_graph(traced.graph, target, constants.read)
    if precision == torch.float16 and example is not None:
        options = options | {
            "ranges": measure_ranges(traced.graph, functools.partial(interpret, traced, example), constants.value)
        }
    unmeasured = "float32: it did not run on the example"
    lower_precision(traced.graph, target, lambda node: options["ranges"].get(key_of(node), unmeasured))
    traced.write_inputs_back()
    return options


def _operands(traced: Trace) -> list[torch.fx.Node]:
    return [node for node in traced.graph.nodes if OPERAND in node.meta]


def _records(options: dict[str, Any]) -> Records:
    return LayerRecords(options["layers"]) if "layers" in options else Version1Records(options["version1_layers"])


def _program(traced: Trace, references: Mapping[torch.fx.Node, Any]) -> dict[str, Any]:
    return traced.interface() | {"body": encode_body(traced.graph, references)}


def freeze(
    model: nn.Module,
    inputs: Structure,
    traced: Trace,
    constants: Constants,
    options: dict[str, Any],
    example: Sequence[Tensor] = (),
) -> FrozenModule:
    """`options` has `fast_math` and `algorithm`, and for an 8-bit module `grids` and what a `Policy` is made of.

    A `precision` among them needs the `example`.
    """
    _quantize(traced, options)
    grids = [number for node in find(traced.graph, quantize) for number in Grid.of(node)[:2]]
    options = _lower(traced, constants, options, example)
    records, constants.operand_names = record_operands(_operands(traced), constants.value)
    names = {node: constants.name(node) for node in needed_constants(traced.graph)}
    borrowed = {x.untyped_storage().data_ptr() for x in traced.weights.values() if x.layout == torch.strided}
    copies: dict[int, Tensor] = {}

    def owned(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in borrowed:
            return tensor
        return copies.setdefault(id(tensor), tensor.clone())

    buffers = {name: constants.value(node) for name, node in {name: node for node, name in names.items()}.items()}
    if grids:
        buffers[CALIBRATION] = torch.tensor(grids, dtype=torch.float32, device="cpu")
    spares = constants.spares(traced.graph) | traced.read_weights
    try:
        hollow = None if traced.copies_differ else hollow_copy(model, "meta")
    except Exception:
        hollow = None
    options = options | {"layers": records}
    origin = Origin(
        hollow, {name: owned(tensor) for name, tensor in spares.items()}, options, {"values": plain_attributes(model)}
    )
    program = _program(traced, {node: Buffer(name) for node, name in names.items()})
    return FrozenModule([program], {name: owned(tensor) for name, tensor in buffers.items()}, origin)


def trace_again(
    origin: Origin, buffers: Mapping[str, Tensor], inputs: Structure, tensors: Sequence[Tensor]
) -> dict[str, Any]:
    """A program for inputs that the others' guards refuse. It shares their prepared weights."""
    with torch.inference_mode(False):
        model = hollow_copy(origin.model(), "cpu", origin.spares)
        hollow = {
            name
            for name, _ in (
                *model.named_parameters(remove_duplicate=False),
                *model.named_buffers(remove_duplicate=False),
            )
        }
        traced = trace_hollow(model, inputs, tensors, origin.options.get("fixed_size", False))
        real = {name: tensor for name, tensor in traced.weights.items() if name not in hollow}
        tables = widened_tables(origin.options.get("layers", ()), buffers)
        constants = Constants({**tables, **real, **origin.spares, **buffers})
        records = _records(origin.options)
        try:
            fuse_graph(traced.graph, Folder(constants.value, records), constants.read)
            _quantize(traced, origin.options, records)
            _lower(traced, constants, origin.options)
            for node in _operands(traced):
                lineage, role = node.meta[OPERAND]
                if name := records.buffers(lineage).get(role):
                    constants.operand_names[node] = name
            names = {node: constants.name(node) for node in needed_constants(traced.graph)}
            references = {
                node: Buffer(name) if name in buffers else constants.value(node) for node, name in names.items()
            }
        except MissingWeightError as error:
            raise RuntimeError(
                f"the model now uses {error} in another way, and only its prepared form was kept"
            ) from None
    return _program(traced, references)
