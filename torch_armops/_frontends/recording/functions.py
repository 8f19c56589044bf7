"""What each torch function may do to its arguments, as far as its name tells."""

import enum
import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

from ... import _torch
from .boxes import REPLACEMENTS
from .shapes.rules import DEFINITIONS, RULES, STARTS


class Trait(enum.IntFlag):
    """As in csrc/bindings/recorder/recording.h."""

    METADATA = 1  # It reads no values.
    TRANSLATABLE = 2  # It does nothing but call ATen's operators.
    STARTS = 4  # It may be worth recording even if no operand is pending or a weight.
    MAY_WRITE = 8  # Or hand out memory.
    UNKNOWN = 16  # It may touch tensors that it is not given.
    REPLACED = 32  # It is not recorded, and `Recording.run_replacement` runs it.
    SEES_STRIDES = 64  # The model may rely on them afterwards.


_TRAIT_BITS = 8

METADATA_PROPERTIES = """
    shape ndim dtype device layout requires_grad grad_fn is_leaf is_cpu is_cuda is_xpu is_mps is_meta is_xla is_nested
    is_sparse is_quantized is_mkldnn itemsize nbytes
""".split()  # noqa: SIM905
METADATA_METHODS = """
    size dim ndimension stride numel nelement storage_offset element_size is_contiguous is_floating_point is_complex
    is_inference is_conj is_neg get_device __len__
""".split()  # noqa: SIM905
_METADATA = {*METADATA_PROPERTIES, *METADATA_METHODS, "result_type", "is_same_size", "_set_grad_enabled"}

# torch defines these in terms of the operators that have rules.
_COMPOSITE = """
    reshape reshape_as view_as expand_as broadcast_to flatten unflatten contiguous narrow chunk tensor_split movedim
    moveaxis swapaxes swapdims T mT getitem to type type_as float half bfloat16 double long int bool cpu concat
    concatenate repeat_interleave tile einsum outer dropout dropout1d dropout2d dropout3d interpolate normalize
    multi_head_attention_forward multiply divide true_divide truediv clip invert and or norm max_pool1d max_pool2d
    max_pool3d max min grid_sample index_copy floordiv setitem
"""
_STARTS = {"interpolate", "grid_sample", "einsum", "multi_head_attention_forward", *map(_torch.name_of, STARTS)}
_TRANSLATABLE = {*_COMPOSITE.split(), *map(_torch.name_of, [*RULES, *DEFINITIONS])}
# These read only the sizes, strides and type of their first argument.
FACTORIES = {
    *(f"new_{name}" for name in ("empty", "zeros", "ones", "full")),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn")),
}
_SEES_STRIDES = {"stride", "storage_offset", "is_contiguous", "contiguous"}
_READS = {"tolist", "item", "data", "__bool__", "__int__", "__float__", "__index__", "__getitem__", "T", "mT"}
_WRITES_THOUGH_NO_SCHEMA_SAYS_SO = ("batch_norm", "instance_norm", "rrelu", "moving_avg")
_TORCHS_PYTHON = ("torch", "torch.nn.functional", "torch.functional", torch.Tensor.split.__module__)

traits: dict[Any, int] = {}
_numbers = itertools.count()


def name_of(function: Any) -> str:
    if isinstance(function, (_torch.Operator, _torch.OperatorPacket)):
        return _torch.qualified_name_of(function).partition("::")[2]
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":  # A property's.
        descriptor = function.__self__
        return str(getattr(descriptor, "fget", descriptor).__name__)
    return name


def is_resize(function: Any) -> bool:
    return name_of(function).partition(".")[0] in ("resize_", "resize_as_")


def traits_of(function: Callable[..., Any]) -> int:
    """Its `Trait`s, and above them a number that is its own."""
    found = _classify(function)
    if found == Trait.UNKNOWN:  # It may be a closure, which must not be kept alive.
        return int(found)
    return traits.setdefault(function, int(found) | next(_numbers) << _TRAIT_BITS)


def _classify(function: Any) -> Trait:
    name = name_of(function)
    if isinstance(function, (_torch.Operator, _torch.OperatorPacket)):
        qualified = _torch.qualified_name_of(function)
        if qualified in REPLACEMENTS:
            return Trait.REPLACED
        if qualified.startswith("profiler::"):
            return Trait.METADATA
        if not qualified.startswith(("aten::", "arm::")):
            return Trait.UNKNOWN
    elif not _is_torchs(function) or name == "backward":
        return Trait.UNKNOWN
    sees_strides = Trait.SEES_STRIDES if name in _SEES_STRIDES else Trait(0)
    if name in _METADATA:
        return Trait.METADATA | sees_strides
    if is_resize(function):
        return Trait.MAY_WRITE | Trait.REPLACED
    found = sees_strides if _only_reads(function, name) else Trait.MAY_WRITE | sees_strides
    spellings = _spellings(name)
    if spellings & _TRANSLATABLE or name in FACTORIES:
        found |= Trait.TRANSLATABLE
    return found | Trait.STARTS if spellings & _STARTS else found


def _is_torchs(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        return function.__module__ in _TORCHS_PYTHON
    if isinstance(function, types.BuiltinFunctionType):
        return (function.__module__ or "").partition(".")[0] == "torch"
    descriptor = function.__self__ if isinstance(function, types.MethodWrapperType) else function
    return getattr(descriptor, "__objclass__", None) in torch.Tensor.__mro__


def _spellings(name: str) -> set[str]:
    """Such as "add" for "add_", "__add__", "__radd__" and "__iadd__"."""
    bare = name.strip("_")
    is_variant = name.startswith(("__r", "__i"))
    return {name, bare, bare[1:]} if is_variant else {name, bare}


def _only_reads(function: Any, name: str) -> bool:
    """Apart from `out`, which the recorder looks for itself."""
    if name in _READS or name == "__setitem__":
        return name in _READS
    if isinstance(function, types.FunctionType):  # It may have a switch such as `inplace`.
        return name in ("split", "__rsub__", "__rdiv__", "pow", "einsum", "interpolate", "pad", "grid_sample")
    if name.startswith("__"):
        return not name.startswith("__i") and bool(_spellings(name) & _TRANSLATABLE)
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, _torch.OperatorPacket) or any(part in name for part in _WRITES_THOUGH_NO_SCHEMA_SAYS_SO):
        return name in _TRANSLATABLE and packet is None
    if isinstance(function, (_torch.Operator, _torch.OperatorPacket)):  # Their outputs have other names than `out`.
        return False
    overloads = [getattr(packet, overload) for overload in packet.overloads()]
    arguments = [each for op in overloads if _torch.is_dispatched(op) for each in _torch.schema_of(op).arguments]
    return not any(each.alias_info and each.alias_info.is_write and not each.kwarg_only for each in arguments)
