"""From a model to a frozen module, and from a frozen module's origin to another of its programs."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.layouts import memory_order
from .._capture.nodes import value
from .._capture.trace import Trace, remembers, trace
from .._runtime.frozen import FrozenModule, Origin
from .._runtime.steps import Buffer
from .._runtime.structure import Structure
from .constants import Constants, MissingWeightError, needed_constants
from .encode import encode_body
from .lowering.layers import Target
from .pipeline import fuse_graph, lower_graph
from .quantization.sites import apply_quantization


def _weights(model: nn.Module) -> Iterator[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


def _copy(model: nn.Module, replacements: Mapping[int, Tensor]) -> nn.Module:
    """A deep copy in which the tensors with these ids are replaced."""
    memo: dict[int, Any] = dict(replacements)
    for module in model.modules():
        # Such as the weight that weight_norm leaves behind, which deepcopy refuses.
        computed = [x for x in vars(module).values() if isinstance(x, Tensor) and not x.is_leaf]
        memo |= {id(x): x.detach().clone() for x in computed}
    return copy.deepcopy(model, memo)


def _hollow(model: nn.Module, device: str) -> nn.Module:
    """A copy whose weights hold no values. On the CPU they are address space that is never touched."""

    def hollow(tensor: Tensor) -> Tensor:
        empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty

    return _copy(model, {id(tensor): hollow(tensor) for tensor in _weights(model)})


def private_copy(model: nn.Module) -> nn.Module:
    """Tracing runs the model's Python, which may set attributes. The weights are shared: nothing writes to them."""
    try:
        return _copy(model, {id(tensor): tensor for tensor in _weights(model)})
    except Exception:  # It holds a lock, a file or the like.
        return model


def traced_and_fused(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> tuple[Trace, Constants]:
    try:
        traced = trace(private_copy(model), inputs, tensors)
    except Exception as error:
        summary = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RuntimeError(
            f"torch.export could not trace the model on the example inputs: {summary}\n"
            "If the model runs on them, use torch.compile(model, backend='armops') or torch_armops.convert(model), "
            "which need no whole graph, or optimize its parts one by one."
        ) from error
    # After tracing, which refuses a model that would write to the weights it shares with its copy.
    if remembers(private_copy(model), inputs, tensors):
        raise RuntimeError(
            "the model gives different results for the same inputs, so it keeps state that a frozen copy would lose; "
            "pass the state in and out as arguments, or use torch.compile(model, backend='armops')"
        )
    constants = Constants(traced.graph, traced.weights)
    fuse_graph(traced.graph, constants.read)
    return traced, constants


def _lower(traced: Trace, constants: Constants, options: dict[str, Any]) -> None:
    if "skip" in options:
        apply_quantization(traced.graph, options["skip"], options["grids"])
    lower_graph(traced.graph, Target(options["fast_math"], traced.example_size), constants.read)
    traced.write_inputs_back()


def _program(traced: Trace, inputs: Structure, references: Mapping[torch.fx.Node, Any]) -> dict[str, Any]:
    fakes = [value(node) for node in traced.inputs]
    results = [value(node) for node in traced.graph.output_node().all_input_nodes]
    # An image's layout cannot show in logits, and tracing again for it would be a waste.
    only_matrices = all(result.dim() <= 2 for result in results if isinstance(result, Tensor))
    return {
        "inputs": inputs,
        "outputs": traced.outputs,
        "tensors": [(x.dtype, x.dim(), None if only_matrices and x.dim() > 2 else memory_order(x)) for x in fakes],
        "guards": traced.guards(),
        "body": encode_body(traced.graph, references),
    }


def freeze(
    model: nn.Module, inputs: Structure, traced: Trace, constants: Constants, options: dict[str, Any]
) -> FrozenModule:
    """`options` has `fast_math`, and for an 8-bit module `skip` and `grids`, as sites.py takes them."""
    _lower(traced, constants, options)
    names = {node: constants.name(node) for node in needed_constants(traced.graph)}
    borrowed = {x.untyped_storage().data_ptr() for x in traced.weights.values() if x.layout == torch.strided}
    copies: dict[int, Tensor] = {}

    def owned(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in borrowed:
            return tensor
        return copies.setdefault(id(tensor), tensor.clone())

    buffers = {name: constants.value(node) for node, name in names.items()}
    spares = constants.spares(traced.graph)
    try:
        hollow = _hollow(model, "meta")
    except Exception:
        hollow = None
    origin = Origin(hollow, {name: owned(tensor) for name, tensor in spares.items()}, options)
    program = _program(traced, inputs, {node: Buffer(name) for node, name in names.items()})
    return FrozenModule([program], {name: owned(tensor) for name, tensor in buffers.items()}, origin)


def trace_again(
    origin: Origin, buffers: Mapping[str, Tensor], inputs: Structure, tensors: Sequence[Tensor]
) -> dict[str, Any]:
    """A program for inputs that the others' guards refuse. It shares their prepared weights."""
    with torch.inference_mode(False):
        model = _hollow(origin.model(), "cpu")
        hollow = {
            name
            for name, _ in (
                *model.named_parameters(remove_duplicate=False),
                *model.named_buffers(remove_duplicate=False),
            )
        }
        traced = trace(model, inputs, tensors, has_weights=False)
        real = {name: tensor for name, tensor in traced.weights.items() if name not in hollow}
        constants = Constants(traced.graph, {**real, **origin.spares, **buffers})
        try:
            fuse_graph(traced.graph, constants.read)
            _lower(traced, constants, origin.options)
            names = {node: constants.name(node) for node in needed_constants(traced.graph)}
            references = {
                node: Buffer(name) if name in buffers else constants.value(node) for node, name in names.items()
            }
        except MissingWeightError as error:
            raise RuntimeError(
                f"the model now uses {error} in another way, and only its prepared form was kept"
            ) from None
    return _program(traced, inputs, references)
