"""Finds the prepared operands of a module that was saved in format 1, which kept no records.

Its steps' notes list the kinds of each layer's folds. Its buffers are named "c_<first source>_<digest>", with a digest
of every call that made them. This file spells those calls as version 1 did, so a buffer is reused only if the weight,
the folds and all their constants are the same. Nothing here follows changes to the rewrite.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .._frontends.export.freeze import History
from .._rewrite.constants import buffer_name, recipe
from .._rewrite.lineage import Fold, Lineage
from .._rewrite.nodes import arguments, value
from .._rewrite.passes.layers import Fused
from .._rewrite.quantization.qparams import is_quantized_weight, stored_weight
from .._rewrite.quantization.scheme import Scheme
from .._runtime.origin import Origin

# How a note names each kind of fold.
_NOTES = {
    "input_scale": "scale",
    "batch_norm": "batch_norm",
    "multiply": "scale",
    "divide": "scale",
    "add": "shift",
    "subtract": "shift",
}


def _call(name: str, *args: Any) -> str:
    return hashlib.sha256(f"{name}{(args, {})}".encode()).hexdigest()[:16]


def _digest(constant: Any) -> Any:
    return recipe(constant, {}) if isinstance(constant, Node) else constant


def _folded(lineage: Lineage) -> tuple[str, str | None]:
    """The digests of the weight and the bias after the folds."""
    weight, bias = _digest(lineage.weight), _digest(lineage.bias)
    for fold in lineage.folds:
        operands = [*map(_digest, fold.operands)]
        if fold.kind == "batch_norm":
            mean, variance, gamma, beta, eps = operands
            scale = _call("batch_norm_scale", gamma, variance, eps)
            weight, bias = _call("scaled", weight, scale), _call("scaled", _call("shifted", bias, mean, -1.0), scale)
            bias = bias if beta is None else _call("shifted", bias, beta, 1.0)
            continue
        vector = _call("per_channel", operands[0], weight)
        if fold.kind in ("add", "subtract"):
            bias = _call("shifted", bias, vector, 1.0 if fold.kind == "add" else -1.0)
            continue
        vector = _call("reciprocal.default", vector) if fold.kind == "divide" else vector
        weight = _call("scaled", weight, vector)
        if bias is not None and fold.kind != "input_scale":
            bias = _call("scaled", bias, vector)
    return weight, bias


def _channel_scales(lineage: Lineage, weight: str) -> str:
    if not is_quantized_weight(lineage.weight):
        return _call("symmetric_scales", weight)
    call = arguments(stored_weight(lineage.weight))
    values = _digest(call["input"])
    values = _call("signed", values) if value(call["input"]).dtype == torch.uint8 else values
    values = _call("reshape.default", values, list(value(lineage.weight).shape))
    return _call("per_channel", _digest(call.get("scales", call.get("scale"))), values)


def _holds(layer: dict[str, Any], lineage: Lineage) -> bool:
    """Whether the saved layer's buffers were made from exactly this lineage."""
    weight, bias = _folded(lineage)
    dtype = value(lineage.weight).dtype
    if lineage.arithmetic == "float":
        if dtype != torch.float32 and any(_NOTES[fold.kind] != "shift" for fold in lineage.folds):
            weight = _call("packed", weight, dtype)
        if layer["geometry"] is None:
            digests = {"weight": _call("_prepare_gemm.default", _call("t.default", weight))}
        else:
            geometry, dtype = layer["geometry"], torch.float32
            unpadded = [*geometry[:6], 0, 0, 0, 0, *geometry[10:15], 1, 0]
            digests = {"weight": _call("_prepare_conv2d.default", weight, unpadded)}
    else:  # The scales are made from all that the 8-bit weights are made from.
        scales, dtype = _channel_scales(lineage, weight), torch.float32
        if lineage.arithmetic == "int8" and bias is not None:
            scales = _call("scales_that_fit", scales, _call("finite", bias), lineage.input_scale)
        digests = {"scales": _call("packed", scales, dtype)}
    if bias is not None and lineage.arithmetic != "int8":
        digests["bias"] = _call("packed", bias, dtype)
    names = layer["buffers"]
    same_digests = all(names.get(role, "").endswith(digest) for role, digest in digests.items())
    return same_digests and ("bias" in names) == (bias is not None)


class Version1Records:
    """The `Records` of the layers that version1.py lists."""

    def __init__(self, layers: Sequence[dict[str, Any]]) -> None:
        self._layers = layers

    def _of(self, lineage: Lineage) -> list[dict[str, Any]]:
        stem = buffer_name(lineage.weight, digest="")
        named = [layer for layer in self._layers if layer["buffers"]["weight"][:-16] == stem]
        return [layer for layer in named if layer["kind"] == lineage.kind and _same_settings(layer, lineage)]

    def arithmetics(self, lineage: Lineage) -> set[str]:
        return {layer["arithmetic"] for layer in self._of(lineage)}

    def continues(self, lineage: Lineage, fold: Fold) -> bool:
        wanted = [_NOTES.get(each.kind) for each in (*lineage.folds, fold)]
        saved = [[name for name in layer["fused"] if name in _NOTES.values()] for layer in self._of(lineage)]
        return any(folds[: len(wanted)] == wanted for folds in saved)

    def buffers(self, lineage: Lineage) -> dict[str, str]:
        for layer in self._of(lineage):
            if layer["arithmetic"] == lineage.arithmetic and _holds(layer, lineage):
                return dict(layer["buffers"])
        return {}


class Version1Scheme(Scheme):
    """It had no tables, gates, splits or transposed layers in 8 bits."""

    rounds_once = shares_outputs = False

    def expose_sites(self, graph: Graph) -> None:
        pass

    def was_calibrated(self, layer: Node) -> bool:
        geometry = Fused.of(layer).geometry
        return geometry is None or not geometry.transposed

    def takes_table(self, layer: Node) -> bool:
        return False

    def gated_image(self, node: Node) -> Node | None:
        return None


def older_history(origin: Origin) -> History | None:
    """For a module that version 1 made, however often it has been saved since."""
    return None if origin.older is None else History(Version1Records(origin.older), Version1Scheme())


def _same_settings(layer: dict[str, Any], lineage: Lineage) -> bool:
    geometry = layer["geometry"]
    if layer["kind"] == "linear":
        return True
    saved = {"stride": geometry[4:6], "dilation": geometry[10:12], "groups": geometry[12]}
    return all(lineage.settings[key] == setting for key, setting in saved.items())
