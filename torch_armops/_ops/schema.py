"""Access to the registered operators and their arguments by name."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .. import (
    _native,  # noqa: F401  (defines the operators)
    _torch,
)
from .convolution import Convolution

arm = torch.ops.arm
library = torch.library.Library("arm", "FRAGMENT")

CONVOLUTIONS = (arm.conv2d.default, arm.winograd_conv2d.default, arm.depthwise_native.default)
PUBLIC = (arm.gemm.default, *CONVOLUTIONS)

Operator = _torch.Operator
Arguments = dict[str, Any]


def bind(op: Operator, args: Sequence[Any], kwargs: Arguments | None = None) -> Arguments:
    """Every argument of a call, in schema order. The dispatcher drops those that have their default."""
    given = kwargs or {}
    return {name: args[i] if i < len(args) else given.get(name, default) for i, (name, default) in _parameters(op)}


@functools.cache
def _parameters(op: Operator) -> list[tuple[int, tuple[str, Any]]]:
    """Reading a schema takes longer than many an operator."""
    return list(enumerate((each.name, each.default_value) for each in _torch.schema_of(op).arguments))


def draws(op: object, args: Sequence[Any], kwargs: Arguments) -> bool:
    """Whether a call is random. Attention and recurrent layers carry the tag too, for a dropout that may be off."""
    if not isinstance(op, Operator) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    call = bind(op, args, kwargs)
    return all(call.get(switch) not in (False, 0.0) for switch in ("dropout_p", "dropout", "train", "training"))


def convolution_of(op: Operator, call: Arguments) -> Convolution:
    """The geometry of a call to any public convolution."""
    groups = call["input"].shape[-3] if op is arm.depthwise_native.default else call.get("groups", 1)
    stride, dilation = call.get("stride", 1), call.get("dilation", 1)
    return Convolution.of_conv2d(call["weight"].shape, stride, call["padding"], dilation, groups)
