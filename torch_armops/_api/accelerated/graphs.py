"""Dynamo's backend for accelerated models: our rewrite, then our runtime for the whole graph."""

import contextlib
import copy
import dataclasses
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ... import _torch
from ..._capture.nodes import SOURCE, calls, value
from ..._ops.encoding import Layer
from ..._ops.schema import arm
from ..._rewrite.constants import Constants, needed_constants, recipe
from ..._rewrite.encode import encode_body
from ..._rewrite.lineage import sources_of
from ..._rewrite.lowering.layers import Target
from ..._rewrite.passes.folding import UnfaithfulFoldError
from ..._rewrite.passes.folds import Folder
from ..._rewrite.pipeline import fuse_graph, lower_graph
from ..._runtime.runner import Bound, Runner
from ..._runtime.steps import Buffer
from ..backend import _example, _Operands, _use_public_operators
from .sizes import watch_sizes
from .watch import Watch

_MAX_BINDINGS = 256


class Call(NamedTuple):
    """One call of a graph, as `explain` needs it."""

    runner: Runner
    bound: Bound
    inputs: Sequence[Any]
    layer_weights: dict[int, Tensor]  # For each step that is a layer, the weight that it was prepared from.
    graph_break: str  # Why the graph ends where it does, unless that is the end of the method.


class _Observer(threading.local):
    """While `explain` runs, it sets this to a function that runs each graph and returns its results."""

    run: Callable[[Call], list[Any]] | None = None


class _Counter(threading.local):
    count = 0


observer, graphs_made = _Observer(), _Counter()


@dataclasses.dataclass(frozen=True)
class Backend:
    """Dynamo compares backends by value, so models with equal settings share the captures of code that they share."""

    fast_math: bool
    algorithm: str | None

    def __call__(self, module: GraphModule, example_inputs: list[Any]) -> Any:
        graphs_made.count += 1
        results = [_example(node) for node in module.graph.output_node().all_input_nodes]
        trains = any(isinstance(result, Tensor) and result.requires_grad for result in results)
        if trains or not all(each.is_cpu for each in example_inputs if isinstance(each, Tensor)):
            return module.forward
        watch_sizes()  # Dynamo gives its backend a new fake mode.
        target, graph_break = Target(self.fast_math, algorithm=self.algorithm), _torch.graph_break_of(module)
        _use_public_operators(module, convolutions=False, target=target)
        return _torch.compile_functional(module, example_inputs, lambda aten, _: Graph(aten, target, graph_break).run)


class _Constant(_Operands):
    """Every prepared form serves every size, so the captures of a layer share the one that was made first."""

    def __init__(self, node: Node, placeholders: Sequence[Node]) -> None:
        super().__init__([node], placeholders)
        if calls(node, arm._prepare_conv2d.default):
            weight, layer, _ = node.args
            names = {source: str(index) for index, source in enumerate(sources_of([node]))}
            geometry = Layer(*layer)._replace(left=0, right=0, top=0, bottom=0, layout=0, activation=0)  # type: ignore[misc]
            self._recipe = (recipe(weight, names), str(geometry))  # type: ignore[arg-type]


class _Lowered:
    """A rewritten graph, and how to get its inputs and constants from the arguments of the original."""

    def __init__(self, module: GraphModule, target: Target, folder: Folder) -> None:
        graph = module.graph
        placeholders = graph.find_nodes(op="placeholder")
        fuse_graph(graph, folder)
        lower_graph(graph, target)
        needed = dict.fromkeys(needed_constants(graph))
        computed = [node for node in needed if node.op != "placeholder"]
        self.constants = {node.name: _Constant(node, placeholders) for node in computed}
        # A weight that a step reads as it is stays an input, so that nothing here keeps it alive.
        inputs = {i: x for i, x in enumerate(placeholders) if x in needed or (SOURCE not in x.meta and x.users)}
        self.pick_inputs = _picker(list(inputs))
        self.runner = Runner(encode_body(graph, {node: Buffer(node.name) for node in computed}, [*inputs.values()]))

    def bind(self, args: Sequence[Any]) -> Bound:
        with torch.inference_mode(False):
            buffers = {name: constant.current(args)[0] for name, constant in self.constants.items()}
        return self.runner.bind(buffers)

    def layer_weights(self, args: Sequence[Any]) -> dict[int, Tensor]:
        found = {}
        for index, step in enumerate(self.runner.original.steps):
            read = [self.constants[x.name] for x in (*step.args, *step.kwargs.values()) if isinstance(x, Buffer)]
            if read and read[0].positions:
                found[index] = args[read[0].positions[0]]
        return found


class _Binding(NamedTuple):
    """A graph with the constants that come from one set of weights, in one state."""

    watch: Watch
    state: Any
    lowered: _Lowered
    run: Bound


class Graph:
    """One capture. Dynamo gives it to every module that passes its guards, so it has no weights of its own."""

    def __init__(self, module: GraphModule, target: Target, graph_break: str) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        for index in set(_torch.weight_positions()) - set(_torch.written_positions()):
            if _is_fixed(value(placeholders[index])):
                placeholders[index].meta[SOURCE] = placeholders[index].name
        self._target, self._graph_break = target, graph_break
        self._original = _copy(module)
        # Dynamo needs the rewrite's guards now, before any weight is known, so this one makes every fold.
        self._lowered = [_Lowered(module, target, Folder())]
        self._watched = sorted({index for each in self._lowered[0].constants.values() for index in each.positions})
        self._pick_weights = _picker(self._watched)
        self._bindings: dict[tuple[int, ...], _Binding] = {}

    def run(self, *args: Any) -> list[Any]:
        if _torch.dispatch_modes():  # AOTAutograd inspects a first call, and objects that a stretch may return views.
            with _torch.outside_tracing():
                return self.run(*args)
        weights = self._pick_weights(args)
        addresses = tuple(map(Tensor.data_ptr, weights))
        binding = self._bindings.get(addresses)
        if binding is None or binding.watch.state(weights) != binding.state:
            binding = self._bind(args, addresses, binding)
        lowered = binding.lowered
        if observer.run is None:
            return binding.run(*lowered.pick_inputs(args))
        weights_of = lowered.layer_weights(args)
        return observer.run(Call(lowered.runner, binding.run, lowered.pick_inputs(args), weights_of, self._graph_break))

    def _bind(self, args: Sequence[Any], addresses: tuple[int, ...], stale: _Binding | None) -> _Binding:
        weights = self._pick_weights(args)
        # Another weight may take the address of one that is freed.
        watch = stale.watch if stale else Watch(weights, lambda: self._bindings.pop(addresses, None))
        state = watch.state(weights)
        if len(self._bindings) > _MAX_BINDINGS:  # A buffer may be another view of one storage on each call.
            self._bindings.clear()
        binding = self._bindings[addresses] = _Binding(watch, state, *self._faithful(args))
        return binding

    def _faithful(self, args: Sequence[Any]) -> tuple[_Lowered, Bound]:
        """Some values, such as a divisor of zero, rule a fold out. The graph is then rewritten for these weights."""
        for lowered in self._lowered:
            with contextlib.suppress(UnfaithfulFoldError):
                return lowered, lowered.bind(args)
        module = _copy(self._original)
        placeholders = module.graph.find_nodes(op="placeholder")
        weights = {placeholders[index].meta[SOURCE]: args[index].detach() for index in self._watched}
        for node in placeholders:
            if node.meta.get(SOURCE) not in weights:  # Nothing would notice that a constant made from it was stale.
                node.meta.pop(SOURCE, None)
        lowered = _Lowered(module, self._target, Folder(Constants(weights).value))
        self._lowered = [self._lowered[0], lowered]
        return lowered, lowered.bind(args)


def _is_fixed(fake: Any) -> bool:
    """Whether Dynamo's guards fix its place in memory, but for its address."""
    is_dense = isinstance(fake, _torch.FakeTensor) and fake.layout == torch.strided
    return is_dense and all(type(number) is int for number in (*fake.shape, *fake.stride()))


def _copy(module: GraphModule) -> GraphModule:
    return GraphModule(module, copy.deepcopy(module.graph))


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda args: [args[position] for position in positions]
