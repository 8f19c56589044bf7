"""Gradients of the public operators, computed with torch's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .activations import Activation, derivative
from .schema import CONVOLUTIONS, Arguments, Operator, arm, bind, convolution_of, library

Gradients = Sequence[Tensor | None]
Rule = Callable[[Operator, Arguments, Tensor, Sequence[bool]], Gradients]


def _gemm_gradients(op: Operator, call: Arguments, grad: Tensor, needed: Sequence[bool]) -> Gradients:
    a, b, c = call["a"], call["b"], call["c"]
    grad_c = (grad * call["beta"]).sum_to_size(c.shape) if needed[2] else None
    grad = grad * call["alpha"] if call["alpha"] != 1 else grad
    right, grad = (b.unsqueeze(-1), grad.unsqueeze(-1)) if b.dim() == 1 else (b, grad)
    left, grad = (a.unsqueeze(0), grad.unsqueeze(-2)) if a.dim() == 1 else (a, grad)
    grad_a = (grad @ right.mT).sum_to_size(left.shape).reshape(a.shape) if needed[0] else None
    if right.dim() == 2:  # One product over all batches, with no copy of the gradient for each.
        left, grad = left.flatten(0, -2), grad.flatten(0, -2)
    grad_b = (left.mT @ grad).sum_to_size(right.shape).reshape(b.shape) if needed[1] else None
    return grad_a, grad_b, grad_c


def _convolution_gradients(op: Operator, call: Arguments, grad: Tensor, needed: Sequence[bool]) -> Gradients:
    input, layer = call["input"], convolution_of(op, call)
    batched = input.dim() == 4
    if not batched:
        input, grad = input.unsqueeze(0), grad.unsqueeze(0)
    top, bottom, left, right = layer.padding
    if call.get("ceil_mode"):
        right, bottom = right + layer.stride[1] - 1, bottom + layer.stride[0] - 1
    # torch pads both sides alike, so any excess is added to the input and cut from its gradient.
    shared_h, shared_w = min(top, bottom), min(left, right)
    excess = [left - shared_w, right - shared_w, top - shared_h, bottom - shared_h]
    grad_input, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
        grad,
        F.pad(input, excess) if any(excess) else input,
        call["weight"],
        layer.weight_shape[:1],
        layer.stride,
        [shared_h, shared_w],
        layer.dilation,
        False,
        [0, 0],
        layer.groups,
        list(needed),
    )
    if needed[0]:
        grad_input = F.pad(grad_input, [-side for side in excess]) if any(excess) else grad_input
        grad_input = grad_input if batched else grad_input.squeeze(0)
    return [g if wanted else None for g, wanted in zip((grad_input, grad_weight, grad_bias), needed, strict=True)]


def _register(op: Operator, rule: Rule) -> None:
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]

    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        call = bind(op, (*ctx.saved_tensors, *ctx.options))
        if call["activation"]:
            # Recomputed, since the fused call never stores what went into the activation.
            before = op(*(call | {"activation": 0}).values())
            activation = Activation(call["activation"], call["activation_a"], call["activation_b"])
            grad = (grad * derivative(activation, before.float())).to(grad.dtype)
        needed = [*ctx.needs_input_grad, False][:3]
        gradients = rule(op, call, grad, needed)
        return (*gradients, *[None] * len(ctx.options))[: len(ctx.needs_input_grad)]

    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=library)


_register(arm.gemm.default, _gemm_gradients)
for _op in CONVOLUTIONS:
    _register(_op, _convolution_gradients)
