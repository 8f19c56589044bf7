"""Rewrites a functional graph from Dynamo, and runs it on our runtime with whichever weights a call brings."""

import contextlib
import copy
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ... import _torch
from ..._ops import cache, memory
from ..._program.settings import Settings
from ..._rewrite.live_constants import LiveContext
from ..._rewrite.nodes import SOURCE, value
from ..._rewrite.passes.weight_math import UnfaithfulFoldError
from ..._rewrite.pipeline import rewrite, rewrite_in_place
from ..._runtime.runner import Function, Runner
from .inductor import Inductor
from .whole import WholeGraph

_MAX_BINDINGS = 256


class _InductorContext(LiveContext):
    def is_input(self, placeholder: Node) -> bool:
        """Inductor's code may need any of the symbolic sizes."""
        return isinstance(value(placeholder), torch.SymInt) or super().is_input(placeholder)


class _Lowered:
    """A rewritten graph, and how to get its inputs and constants from the arguments of the original."""

    def __init__(
        self,
        module: GraphModule,
        settings: Settings,
        weights: Mapping[str, Tensor] | None,
        whole: bool,
        inductor: dict[str, Any] | None = None,
    ) -> None:
        graph = module.graph
        context = LiveContext(weights) if inductor is None else _InductorContext(weights)
        self.runner: Runner | WholeGraph
        if whole:
            boundary = rewrite_in_place(graph, settings, context)
            self.runner = WholeGraph(module, context.inputs, list(boundary.constants), inductor)
        else:
            body = rewrite(graph, settings, context).body
            buffers = {node.name: value(node) for node in graph.nodes if node.name in context.constants}
            fakes = [*map(value, context.inputs)], buffers
            self.runner = Runner(body, None if inductor is None else Inductor(inductor, body, *fakes).compile)
        self.constants = context.constants
        positions = {node: index for index, node in enumerate(graph.find_nodes(op="placeholder"))}
        self.pick_inputs = _picker([positions[node] for node in context.inputs])

    def bind(self, args: Sequence[Any]) -> Function:
        with torch.inference_mode(False):
            buffers = {name: constant.current(args) for name, constant in self.constants.items()}
        return self.runner.bind(buffers)


class _Binding:
    """A graph with the constants that come from one set of weights, until one of those changes."""

    def __init__(self, lowered: _Lowered, run: Function, forget: Callable[[], object]) -> None:
        self.lowered, self.run, self._forget = lowered, run, forget

    def drop(self) -> None:
        self._forget()


class Graph:
    """One capture. Dynamo gives it to every module that passes its guards, so it has no weights of its own."""

    def __init__(
        self,
        module: GraphModule,
        settings: Settings,
        frozen: bool = False,
        inductor: dict[str, Any] | None = None,
        whole: bool = False,
    ) -> None:
        """If `frozen`, each set of weights is read once, and never checked.

        With `inductor`'s options, that compiles torch's steps, or if `whole` the graph with our operators in it.
        """
        placeholders = module.graph.find_nodes(op="placeholder")
        for index in set(_torch.weight_positions()) - set(_torch.written_positions()):
            if _is_fixed(value(placeholders[index])):
                placeholders[index].meta[SOURCE] = placeholders[index].name
        self._settings, self._frozen, self._whole = settings, frozen, whole
        self._original = copy_of(module)
        # Dynamo needs the rewrite's guards now, before any weight is known, so this one makes every fold.
        self._lowered = [_Lowered(module, settings, None, whole, inductor)]
        self._watched = sorted({index for each in self._lowered[0].constants.values() for index in each.positions})
        self._pick_weights = _picker(self._watched)
        self._bindings: dict[tuple[int, ...], _Binding] = {}

    def run(self, *args: Any) -> list[Any]:
        if _torch.dispatch_modes():  # AOTAutograd inspects a first call, and objects that a stretch may return views.
            with _torch.outside_tracing():
                return self.run(*args)
        weights = self._pick_weights(args)
        # Frozen weights are known by their addresses, and others by the states of their values.
        key = tuple(map(Tensor.data_ptr, weights) if self._frozen else [cache.forms_of(x).serial for x in weights])
        binding = self._bindings.get(key) or self._bind(args, key)
        return binding.run(*binding.lowered.pick_inputs(args))

    def _bind(self, args: Sequence[Any], key: tuple[int, ...]) -> _Binding:
        if len(self._bindings) > _MAX_BINDINGS:  # A buffer may be another view of one storage on each call.
            self._bindings.clear()
        memory.limit_live_forms(self._pick_weights(args))
        bindings = self._bindings
        binding = bindings[key] = _Binding(*self._faithful(args), lambda: bindings.pop(key, None))
        for weight in self._pick_weights(args):
            if self._frozen:  # Another weight may take the address of one that is freed.
                weakref.finalize(weight.untyped_storage(), binding.drop).atexit = False
            else:
                cache.forms_of(weight).state.dependents.add(binding)
        return binding

    def _faithful(self, args: Sequence[Any]) -> tuple[_Lowered, Function]:
        """Some values, such as a divisor of zero, rule a fold out. The graph is then rewritten for these weights.

        Dynamo has finished tracing by now, so that graph runs without Inductor.
        """
        for lowered in self._lowered:
            with contextlib.suppress(UnfaithfulFoldError):
                return lowered, lowered.bind(args)
        module = copy_of(self._original)
        placeholders = module.graph.find_nodes(op="placeholder")
        weights = {placeholders[index].meta[SOURCE]: args[index].detach() for index in self._watched}
        for node in placeholders:
            if node.meta.get(SOURCE) not in weights:  # Nothing would notice that a constant made from it was stale.
                node.meta.pop(SOURCE, None)
        lowered = _Lowered(module, self._settings, weights, self._whole)
        self._lowered = [self._lowered[0], lowered]
        return lowered, lowered.bind(args)


def _is_fixed(fake: Any) -> bool:
    """Whether it is on the CPU, and Dynamo's guards fix its place in memory, but for its address."""
    is_dense = isinstance(fake, _torch.FakeTensor) and fake.layout == torch.strided and fake.is_cpu
    return is_dense and all(type(number) is int for number in (*fake.shape, *fake.stride()))


def copy_of(module: GraphModule) -> GraphModule:
    return GraphModule(module, copy.deepcopy(module.graph))


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda args: [args[position] for position in positions]
