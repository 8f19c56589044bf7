"""Output shapes for tracing. The checks are the real operators' own, run on the example sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch
from .._native import extension
from .convolution import Convolution
from .encoding import DTYPES
from .planning import NativePlan, plan_for_typical_sizes, plan_if_sizes_known
from .pool import Windows
from .schema import CONVOLUTIONS, Arguments, Operator, arm, bind, convolution_of, library
from .strides import suggest_memory_format

Rule = Callable[[Operator, Arguments, NativePlan | None], Tensor]
ShapeRule = Callable[[Arguments], tuple[Sequence[int], torch.dtype]]


# The other operators of C++ are emitted only by lowering, and have their rules beside it.
RULES: dict[str, Rule] = {}


def fake_of(*ops: Operator) -> Callable[[Rule], Rule]:
    def decorate(rule: Rule) -> Rule:
        for op in ops:
            RULES[_torch.name_of(op)] = rule
        return rule

    return decorate


def shaped_by(op: Operator) -> Callable[[ShapeRule], ShapeRule]:
    """Makes a fake from a function that gives the output's sizes, which may be symbolic, and its type."""

    def decorate(shape_of: ShapeRule) -> ShapeRule:
        @fake_of(op)
        def rule(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
            sizes, dtype = shape_of(call)
            order = (plan or plan_for_typical_sizes(_torch.name_of(op), call.values())).memory_order
            return torch.empty_permuted(sizes, order, dtype=dtype, device=_tensors(call)[0][1].device)

        return shape_of

    return decorate


def register_fakes(load_lowering: Callable[[], object]) -> None:
    """Importing the lowering takes longer than the whole package, so it waits until one of its rules is needed."""

    def register(name: str, op: Operator) -> None:
        def kernel(*args: Any, **kwargs: Any) -> Tensor:
            call = bind(op, args, kwargs)
            # A real input beside a meta weight lands here, and must not get uninitialised memory back.
            devices = {name: tensor.device.type for name, tensor in _tensors(call)}
            if len(set(devices.values())) > 1:
                raise RuntimeError(f"the tensors' devices are {devices}; they must all be the CPU")
            if name not in RULES:
                load_lowering()
            return RULES[name](op, call, plan_if_sizes_known(name, call.values()))

        torch.library.register_fake(op, kernel, lib=library)

    for name in extension.operators():
        register(name, getattr(arm, name).default)


def _tensors(call: Arguments) -> list[tuple[str, Tensor]]:
    named = []
    for name, value in call.items():
        items = {f"{name}[{i}]": item for i, item in enumerate(value)} if isinstance(value, list) else {name: value}
        named += [(label, item) for label, item in items.items() if isinstance(item, Tensor)]
    return named


def _empty_image(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype) -> Tensor:
    """`shape` is [C, H, W]; the batch, if any, is that of `like`."""
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    batch = like.shape[0] if like.dim() == 4 else 1
    image = torch.empty((batch, *shape), dtype=dtype, device=like.device, memory_format=memory_format)
    return image if like.dim() == 4 else like.new_empty_strided(shape, image.stride()[1:], dtype=dtype)


@fake_of(*CONVOLUTIONS)
def _public_convolution(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    input, layer = call["input"], convolution_of(op, call)
    sizes = layer.output_sizes(input.shape[-2:], call.get("ceil_mode", False))
    if plan is not None:
        channels_last = plan.channels_last
    else:
        channels_last = torch.channels_last in map(suggest_memory_format, (input, call["weight"]))
    return _empty_image(input, (layer.weight_shape[0], *sizes), channels_last, input.dtype)


@shaped_by(arm._convolution.default)
def _convolution(call: Arguments) -> tuple[Sequence[int], torch.dtype]:
    input, layer = call["input"], Convolution.of(call)
    sizes = [*input.shape[: -layer.rank - 1], layer.weight_shape[0], *layer.output_sizes(input.shape[-layer.rank :])]
    return sizes, torch.float32 if call["float_output"] else input.dtype


@fake_of(arm.gemm.default, arm._gemm_prepared.default)
def _gemm(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    a: Tensor = call["a"]
    if "b" in call:
        b_dtype, b_shape = call["b"].dtype, call["b"].shape
    else:
        b_dtype, b_shape = DTYPES[call["operand"][0]], call["operand"][1:]
    columns = b_shape[-1:] if len(b_shape) > 1 else ()
    shape = (*torch.broadcast_shapes(a.shape[:-2], b_shape[:-2]), *a.shape[-2:-1], *columns)
    return a.new_empty(shape, dtype={torch.uint8: torch.uint32, torch.int8: torch.int32}.get(b_dtype, a.dtype))


@fake_of(arm._linear_dynamic.default)
def _linear_dynamic(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    input: Tensor = call["input"]
    return input.new_empty((*input.shape[:-1], call["weight_scales"].shape[0]))


@fake_of(arm._prepare_convolution.default, arm._prepare_gemm.default)
def _prepare(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    source: Tensor = next(iter(call.values()))
    known = plan is not None and all(isinstance(size, int) for size in source.shape)
    size = plan.prepared_bytes if plan and known else torch.library.get_ctx().new_dynamic_size()
    return source.new_empty((size,), dtype=torch.uint8)


@shaped_by(arm._pool.default)
def _pool(call: Arguments) -> tuple[Sequence[int], torch.dtype]:
    input, windows = call["input"], Windows(*[call[name] for name in Windows._fields])
    sizes = [*input.shape[:2], *windows.output_sizes(input.shape[2:], call["ceil_mode"])]
    return sizes, torch.float32 if call["float_output"] else input.dtype


@shaped_by(arm._suppress.default)
def _suppress(call: Arguments) -> tuple[Sequence[int], torch.dtype]:
    return call["boxes"].shape[:1], torch.uint8


@fake_of(arm._rescale.default)
def _rescale(op: Operator, call: Arguments, plan: NativePlan | None) -> Tensor:
    input: Tensor = call["input"]
    if call["channels_last"]:
        return _empty_image(input, input.shape[1:], True, DTYPES[call["dtype"]])
    return input.new_empty(input.shape, dtype=DTYPES[call["dtype"]])
