"""Finds the products of squeeze-excite blocks, which arm::_gate takes in 8 bits."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from ..._ops.activations import NAMES
from ..._ops.fake import shaped_by
from ..._ops.schema import Arguments, arm
from ..nodes import calls
from ..passes.activations import activation_of
from ..passes.fusions import GatedImage, gated_images
from ..passes.layers import Fused, fused_layer
from .qparams import before_moves

LARGEST_RATIO = 128  # Of the input's scale to the output's: kMaxGateRatio in csrc/kernels/int8/contract.h.


@shaped_by(arm._gate.default)
def _shape(call: Arguments) -> tuple[Sequence[int], torch.dtype]:
    return call["input"].shape, torch.int8


def gate_of(node: Node) -> GatedImage | None:
    """The operands of a product whose factor for each channel is sure to be between 0 and 1."""
    return next((each for each in gated_images(node) if _is_fraction(each.gate)), None)


def _is_fraction(node: Node) -> bool:
    node = before_moves(node)
    activation = Fused.of(node).activation if calls(node, fused_layer) else activation_of(node)
    return activation is not None and NAMES[activation.code] in ("sigmoid", "hardsigmoid")
