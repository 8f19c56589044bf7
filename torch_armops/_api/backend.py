"""`torch.compile(model, backend="armops")`: our rewrite, then Inductor for everything between the layers."""

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from .. import _torch
from .._capture.nodes import SOURCE, find, value
from .._ops import cache, functional
from .._ops.encoding import require_model_algorithm
from .._ops.schema import arm
from .._rewrite.constants import Constants, evaluate, recipe
from .._rewrite.lineage import OPERAND, sources_of
from .._rewrite.lowering.layers import Target
from .._rewrite.passes.folding import UnfaithfulFoldError
from .._rewrite.passes.folds import Folder
from .._rewrite.pipeline import fuse_graph, lower_graph
from ..nn._route import why_torch

Compiled = Callable[..., Any]
Preparer = Callable[[Sequence[Any]], list[Tensor]]  # From a graph's arguments to its layers' operands.


def backend(
    module: GraphModule, example_inputs: list[Any], mode: str | None = None, options: dict[str, Any] | None = None
) -> Compiled:
    """`options` may hold `fast_math` and `algorithm`. The rest of them, and `mode`, are Inductor's."""
    inductor = {**_torch.inductor_options(mode or "default"), **(options or {})}
    fast_math = bool(inductor.pop("fast_math", False))
    require_model_algorithm(algorithm := inductor.pop("algorithm", None))
    target = Target(fast_math, algorithm=algorithm)
    results = [_example(node) for node in module.graph.output_node().all_input_nodes]
    trains = any(isinstance(result, Tensor) and result.requires_grad for result in results)
    _use_public_operators(module, convolutions=trains, target=target)
    compiled: Any
    if trains:  # Weights change on every step, so there is nothing to fold or prepare.
        compiled = _torch.compile_with_inductor(module, example_inputs, inductor)
    else:
        frozen = inductor.get("freezing", _torch.inductor_freezes())
        compiler = functools.partial(_compile, target, frozen, inductor | {"freezing": False})
        compiled = _torch.compile_functional(module, example_inputs, compiler)
    result: Compiled = compiled
    return result


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = arm.gemm(input, weight.t(), bias)
    return output


def _use_public_operators(module: GraphModule, convolutions: bool, target: Target) -> None:
    """Ours have gradients, and AOTAutograd leaves them whole where it would take torch's linear apart."""
    if any(
        (getattr(node.target, "__module__", None) or "").startswith(_torch.TRANSFORM_MODULES)
        for node in module.graph.nodes
    ):
        return
    for node in find(module.graph, torch.nn.functional.linear, *[torch.conv2d] * convolutions):
        if len(node.args) < 2 or why_torch(*map(_example, node.args[:2])) or not _example(node.args[1]).numel():
            continue
        if node.target is not torch.conv2d:
            node.target = _linear if _example(node.args[1]).dim() == 2 else node.target
        elif all(isinstance(_example(input), Tensor) for input in node.all_input_nodes):
            options = {"fast_math": target.fast_math, "algorithm": target.algorithm}
            node.target, node.kwargs = functional.conv2d, {**node.kwargs, **options}
    module.recompile()


def _compile(
    target: Target, frozen: bool, inductor: dict[str, Any], module: GraphModule, example_inputs: Sequence[Any]
) -> Compiled:
    graph = module.graph
    placeholders = graph.find_nodes(op="placeholder")
    for index in _torch.weight_positions():
        fake = value(placeholders[index])
        if isinstance(fake, Tensor) and all(isinstance(size, int) for size in fake.shape):
            placeholders[index].meta[SOURCE] = placeholders[index].name
    refolded = _Refolded(GraphModule(module, copy.deepcopy(graph)), target)
    fuse_graph(graph, Folder())
    lower_graph(graph, target)
    layers = _hoist_operands(graph, placeholders)
    module.recompile()
    examples = [*example_inputs, *[value(node) for node in graph.find_nodes(op="placeholder")[len(placeholders) :]]]
    compiled: Any = _torch.compile_with_inductor(module, examples, inductor)

    def current(args: Sequence[Any]) -> list[Tensor]:
        return [operand for layer in layers for operand in layer.current(args)]

    operands = _once_a_model(current, {i for layer in layers for i in layer.positions}) if frozen else current

    def run(*args: Any) -> Any:
        try:
            prepared = operands(args)
        except UnfaithfulFoldError:
            return refolded(args)
        return compiled(*args, *prepared)

    return run


class _Refolded:
    """Serves weights that make one of the compiled graph's folds unfaithful, with a graph that leaves that fold out.

    It runs without Inductor, which can compile only while Dynamo traces.
    """

    def __init__(self, module: GraphModule, target: Target) -> None:
        self._original, self._target = module, target
        self._latest: tuple[GraphModule, list[_Operands]] | None = None

    def __call__(self, args: Sequence[Any]) -> Any:
        if self._latest is not None:
            with contextlib.suppress(UnfaithfulFoldError):
                return self._run(*self._latest, args)
        module = GraphModule(self._original, copy.deepcopy(self._original.graph))
        placeholders = module.graph.find_nodes(op="placeholder")
        weights = {node.meta[SOURCE]: x for node, x in zip(placeholders, args, strict=True) if SOURCE in node.meta}
        fuse_graph(module.graph, Folder(Constants(weights).value))
        lower_graph(module.graph, self._target)
        latest = module, _hoist_operands(module.graph, placeholders)
        module.recompile()
        self._latest = latest
        return self._run(*latest, args)

    @staticmethod
    def _run(module: GraphModule, layers: list["_Operands"], args: Sequence[Any]) -> Any:
        return module(*args, *[operand for layer in layers for operand in layer.current(args)])


def _once_a_model(prepare: Preparer, positions: Collection[int]) -> Preparer:
    """Dynamo gives one graph to all models and blocks of one shape. Their weights' addresses tell them apart."""
    snapshots: dict[tuple[int, ...], list[Tensor]] = {}

    def snapshot(args: Sequence[Any]) -> list[Tensor]:
        key = tuple([args[i].data_ptr() for i in positions])
        operands = snapshots.get(key)
        if operands is None:
            operands = snapshots[key] = prepare(args)
            for i in positions:  # Another weight may take a dead one's address.
                weakref.finalize(args[i].untyped_storage(), snapshots.pop, key, None)
        return operands

    return snapshot


class _Operands:
    """One layer's prepared weight and folded bias, computed again only when what they come from has changed."""

    def __init__(self, operands: Sequence[Node], placeholders: Sequence[Node]) -> None:
        sources = sources_of(operands)
        self.positions = [placeholders.index(source) for source in sources]
        # Sources are named by their order, so that a recompiled graph finds what this one prepared.
        names = {source: str(i) for i, source in enumerate(sources)}
        self._recipe = tuple(recipe(operand, names) for operand in operands)
        self._graph, copies = Graph(), {}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = self._graph.node_copy(node, copy)
                copies[node].meta = {}
            return copies[node]

        self._sources, self._operands = [*map(copy, sources)], [*map(copy, operands)]

    def current(self, args: Sequence[Any]) -> list[Tensor]:
        tensors = [args[position] for position in self.positions]

        def prepare() -> list[Tensor] | None:
            values = {node: tensor.detach() for node, tensor in zip(self._sources, tensors, strict=True)}
            try:  # A bias that needed no folding would alias its source, and keep it alive.
                return [evaluate(operand, values.get).clone() for operand in self._operands]
            except UnfaithfulFoldError:
                return None  # Remembered too, until the weights change.

        operands: list[Tensor] | None = (
            cache.forms_of(tensors[0]).folded(self._recipe, tensors[1:], prepare) if tensors else prepare()
        )
        if operands is None:
            raise UnfaithfulFoldError
        return operands


def _hoist_operands(graph: Graph, placeholders: Sequence[Node]) -> list[_Operands]:
    """Turns what the layers need prepared into further inputs, so that Inductor does not compute it on each call."""
    layers, last = [], placeholders[-1] if placeholders else None
    for layer in find(graph, arm._convolution.default, arm._gemm_prepared.default):
        operands = [node for node in layer.all_input_nodes if OPERAND in node.meta]
        if operands:
            layers.append(_Operands(operands, placeholders))
        for operand in operands:
            with graph.inserting_after(last):
                last = graph.placeholder(f"prepared_{operand.name}")
            last.meta["val"] = value(operand)
            layer.replace_input_with(operand, last)
    graph.eliminate_dead_code()
    return layers
