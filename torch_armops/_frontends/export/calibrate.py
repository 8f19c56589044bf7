"""Measures the range of each site with torchao's PT2E observers, and the offset that rounding gives each layer."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node
from torchao.quantization.pt2e.observer import HistogramObserver
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer
from tqdm.auto import tqdm

from ..._ops.activations import Activation
from ..._program.structure import Structure, unordered
from ..._rewrite.constants import Constants, needed_constants
from ..._rewrite.nodes import calls, is_constant, note, value
from ..._rewrite.passes.layers import Fused, fused_layer
from ..._rewrite.quantization.arithmetic import Policy, choose_arithmetic
from ..._rewrite.quantization.corrections import OFFSETS, OffsetMeter
from ..._rewrite.quantization.sites import ACTIVATION, OUTPUT, Site, choose_sites
from .freeze import traced_and_fused
from .trace import Trace

_LEAST_EXPONENT = -100  # Keeps every scale a normal float32.


class _Observer(HistogramObserver):  # type: ignore[misc]
    """Measures in a unit near the tensor's own size: torchao's has a least scale of 1e-7, and cubes its values."""

    _unit: float | None = None  # A power of two, so that dividing by it rounds nothing.

    def forward(self, tensor: Tensor) -> Tensor:
        if self._unit is None and tensor.numel() and (peak := float(tensor.abs().max())):
            self._unit = 2.0 ** max(math.floor(math.log2(peak)), _LEAST_EXPONENT)
        super().forward(tensor / (self._unit or 1))
        return tensor

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        scale, zero_point = super().calculate_qparams()
        return scale * (self._unit or 1), zero_point


_ACTIVATIONS = QuantizationSpec(
    dtype=torch.int8,
    quant_min=-128,
    quant_max=127,
    qscheme=torch.per_tensor_affine,
    observer_or_fake_quant_ctr=_Observer,
)


class _RangeMeter(nn.Module):
    """Is called with a layer's arguments, and keeps the extremes of what its activation is given."""

    _low = _high = 0.0

    def forward(self, *args: Any) -> None:
        inputs = fused_layer(*Fused(*args)._replace(activation=Activation()).args()).nan_to_num(0, 0, 0)
        if inputs.numel():
            self._low, self._high = min(self._low, float(inputs.min())), max(self._high, float(inputs.max()))

    def calculate_qparams(self) -> tuple[float, int]:
        scale = (self._high - self._low) / 255
        return scale, -128 - round(self._low / (scale or 1))


class _SiteQuantizer(Quantizer):  # type: ignore[misc]
    def __init__(self, sites: Sequence[Site]) -> None:
        super().__init__()
        self._sites = sites

    def annotate(self, model: GraphModule) -> GraphModule:
        for node, position in self._sites:
            annotation = node.meta.setdefault("quantization_annotation", QuantizationAnnotation(_annotated=True))
            if position == OUTPUT:
                annotation.output_qspec = _ACTIVATIONS
            else:
                annotation.input_qspec_map[node.args[position]] = _ACTIVATIONS
        return model

    def validate(self, model: GraphModule) -> None:
        """Sites are chosen from the graph itself, so there is nothing to check."""


def _runnable(traced: Trace, constants: Constants) -> tuple[GraphModule, dict[Node, Node]]:
    """A copy of the graph with its constants evaluated, and the copy of each node."""
    root, graph, copies = nn.Module(), Graph(), {}
    for name, child in traced.module.named_children():
        root.add_module(name, child)
    for node in traced.inputs:
        copies[node] = graph.node_copy(node)
    for node in needed_constants(traced.graph):
        # Parameters, because torchao does not observe buffers.
        setattr(root, constants.name(node), nn.Parameter(constants.value(node), requires_grad=False))
        copies[node] = graph.get_attr(constants.name(node))
        copies[node].meta["val"] = value(node)

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for node in traced.graph.nodes:
        if not is_constant(node):
            copy(node)
    return GraphModule(root, graph), copies


def _require_finite(layer: str, observer: nn.Module, args: tuple[Tensor]) -> None:
    if not args[0].isfinite().all():
        raise ValueError(f"on these batches, {layer or 'a layer'} sees NaN or infinity; mend that, or name it in skip")


def _call_before(layer: Node, meter: nn.Module, module: GraphModule) -> None:
    name = f"{type(meter).__name__}_of_{layer.name}"
    module.add_module(name, meter)
    with module.graph.inserting_before(layer):
        module.graph.call_module(name, layer.args)


class _Calibration:
    """Observers that any number of traces of one model can feed."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._observers: dict[str, Any] | None = None
        self._observed: list[tuple[Trace, GraphModule]] = []
        self._meters: dict[str, tuple[Node, OffsetMeter]] = {}  # Each with the first trace's layer.
        self._ranges: dict[str, _RangeMeter] = {}

    def add_trace(self, traced: Trace, constants: Constants) -> None:
        self._policy.scheme.expose_sites(traced.graph)
        module, copies = _runnable(traced, constants)
        chosen = choose_sites(traced.graph, choose_arithmetic(traced.graph, self._policy), self._policy)
        sites = {name: (copies[node], i) for name, (node, i) in chosen.items() if i != ACTIVATION}
        module = prepare_pt2e(module, _SiteQuantizer(list(sites.values())))
        attributes = {}
        for name, (node, position) in sites.items():
            observer: Any = next(iter(node.users)) if position == OUTPUT else node.args[position]
            attributes[name] = observer.target
        if self._observers is None:
            self._observers = {name: getattr(module, attribute) for name, attribute in attributes.items()}
            for observer, name in {observer: name for name, observer in self._observers.items()}.items():
                observer.register_forward_pre_hook(functools.partial(_require_finite, note(sites[name][0]).name))
        if self._observers.keys() != attributes.keys():
            raise ValueError("batches make the model run different layers; they must all run the same ones")
        for name, attribute in attributes.items():
            setattr(module, attribute, self._observers[name])
        for name, (node, position) in chosen.items():
            if position == 0 and calls(node, fused_layer) and Fused.of(node).bias is not None:
                _, meter = self._meters.setdefault(name, (node, OffsetMeter()))
                _call_before(copies[node], meter, module)
            if position == ACTIVATION:
                _call_before(copies[node], self._ranges.setdefault(name, _RangeMeter()), module)
        module.recompile()
        self._observed.append((traced, module))

    def observe(self, tensors: Sequence[Tensor]) -> bool:
        """Returns False if no trace accepts the tensors."""
        for traced, module in self._observed:
            if traced.accepts(tensors):
                with torch.no_grad(), torch.autocast("cpu", enabled=False):
                    module(*tensors)
                return True
        return False

    def mark_offsets(self) -> None:
        for layer, meter in self._meters.values():
            layer.meta[OFFSETS] = meter.offsets()

    def qparams(self) -> dict[str, tuple[float, int]]:
        observers = (self._observers or {}) | self._ranges
        chosen = {observer: observer.calculate_qparams() for observer in set(observers.values())}
        return {name: (float(chosen[observer][0]), int(chosen[observer][1])) for name, observer in observers.items()}


def calibrate(
    model: nn.Module,
    inputs: Structure,
    first: tuple[Trace, Constants],
    batches: Iterable[tuple[list[Tensor], Structure]],
    total: int | None,
    policy: Policy,
    fixed_size: bool,
) -> dict[str, tuple[float, int]]:
    """The scale and zero point of each site. `first` is the model's fused graph for the first call.

    Its layers get their OFFSETS.
    """
    calibration = _Calibration(policy)
    calibration.add_trace(*first)
    with tqdm(batches, "Calibrating", total, unit="batch", leave=False, disable=None) as progress:
        for tensors, structure in progress:
            if unordered(structure) != unordered(inputs):
                raise ValueError("batches differ in their arguments; only the tensors may change between them")
            if not calibration.observe(tensors):
                if fixed_size:
                    shapes = [list(tensor.shape) for tensor in tensors]
                    raise ValueError(f"a batch has the shapes {shapes}; with fixed_size all must be like the first")
                calibration.add_trace(*traced_and_fused(model, inputs, tensors))
                calibration.observe(tensors)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        calibration.mark_offsets()
    return calibration.qparams()
