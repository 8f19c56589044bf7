"""Tensors whose values are not computed yet, and how they get them."""

import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ... import _torch
from ..._native import extension
from ..._ops import changes
from . import functions
from .shapes.rules import Layout

# These go straight to the recorder. Any other method reaches it too, through torch's parser and its modes.
_COMMON_METHODS = """
    view reshape transpose permute contiguous unsqueeze squeeze flatten expand chunk to float type_as pow mean add mul
    __getitem__ __add__ __sub__ __mul__ __truediv__ __neg__ __iadd__ __matmul__
"""
# With overrides off, nothing else would stand between these and the missing memory.
_READS_MEMORY = """
    data_ptr numpy tolist untyped_storage as_subclass __dlpack__ __array__ __reduce_ex__ __deepcopy__ __repr__
"""


class Pending(Tensor):
    """It has sizes, strides and a type. A flush makes the same object a plain tensor.

    Its recording sees each call on its own thread first. The two methods here are the net under that.
    """

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call_with_values(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _call_with_values(function, args, kwargs or {})


def _with_values(argument: Any, cause: Any) -> Any:
    if type(argument) in (tuple, list):
        return type(argument)([_with_values(item, cause) for item in argument])
    if type(argument) is Pending and (recording := extension.recording_of(argument)) is not None:
        recording.flush(cause)
    if type(argument) is not Pending:
        return argument
    if "_successor" not in vars(argument):
        raise RuntimeError("this tensor has no values: the accelerated call that made it failed or is interrupted")
    return vars(argument)["_successor"]


def _call_with_values(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    for leaf in _torch.pytree.tree_leaves((args, kwargs)):  # They may lie in a dict or a named tuple.
        _with_values(leaf, function)
    args, kwargs = _with_values(args, function), {name: _with_values(x, function) for name, x in kwargs.items()}
    return function(*args, **kwargs)


def _reader(name: str) -> Callable[..., Any]:
    function = getattr(Tensor, name)
    return lambda tensor, *args, **kwargs: function(_with_values(tensor, function), *args, **kwargs)


def _make_pending(layout: Layout) -> Pending:
    tensor: Pending = _torch.without_memory(Pending, *layout)
    _torch.refuse_data_pointer(tensor)
    return tensor


def give_values(pending: Any, tensor: Tensor) -> None:
    """Makes `pending` what `tensor` is. C++ code may still hold what it was, so that leads to what it is now."""
    _torch.swap_contents(pending, tensor)
    pending.__class__, tensor.__class__ = Tensor, Pending
    vars(tensor)["_successor"] = pending


def take_values(tensor: Any) -> Tensor:
    """The reverse: makes a plain tensor pending, and returns what it was."""
    contents: Any = _make_pending(Layout.of(tensor))
    _torch.swap_contents(tensor, contents)
    tensor.__class__, contents.__class__ = Pending, Tensor
    return contents  # type: ignore[no-any-return]


def with_stand_ins(argument: Any) -> Any:
    """For a call that reads only sizes, strides and types."""
    if type(argument) is Pending:
        return torch.empty_strided(argument.size(), argument.stride(), dtype=argument.dtype, device="cpu")
    return type(argument)(map(with_stand_ins, argument)) if type(argument) in (tuple, list) else argument


# Each of these means that something besides the kernel would see a call.
INTERFERENCES: Sequence[Callable[[], Any]] = (
    _torch.any_autocast_enabled,
    _torch.dispatch_modes,
    _torch.transforms_active,
    _torch.jit_is_tracing,
)

extension.set_recorder_hooks(
    SimpleNamespace(
        tensor_type=Tensor,
        parameter_type=nn.Parameter,
        pending_type=Pending,
        size_type=torch.Size,
        device_type=torch.device,
        enumeration_types=(torch.dtype, torch.layout, torch.memory_format),  # Each value is one object for good.
        make_pending=_make_pending,
        count_weak_references=weakref.getweakrefcount,
        traits=functions.traits,
        traits_of=functions.traits_of,
        marked=changes.marked,
        is_marked=_torch.is_copy_on_write,
        without_overrides=_torch.WithoutOverrides,
        interferences=INTERFERENCES,
        forward_autograd=_torch.FORWARD_AUTOGRAD,
        is_forward_grad_enabled=_torch.forward_grad_enabled,
        is_inference_mode=torch.is_inference_mode_enabled,
        default_dtype=torch.get_default_dtype,
        count_modes=_torch.function_modes,
        are_modes_enabled=_torch.function_modes_enabled,
    )
)
for _name in (*_COMMON_METHODS.split(), *functions.METADATA_METHODS):
    setattr(Pending, _name, extension.Shortcut(getattr(Tensor, _name)))
for _name in functions.METADATA_PROPERTIES:
    _property = getattr(Tensor, _name)
    setattr(Pending, _name, property(extension.Shortcut(_property.__get__), _property.__set__))
for _name in _READS_MEMORY.split():
    setattr(Pending, _name, _reader(_name))
