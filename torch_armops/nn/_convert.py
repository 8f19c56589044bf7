"""Turns torch's layers into ours by changing their class, which keeps parameters, hooks and references."""

import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from .._ops import changes, memory
from .._ops.encoding import require_model_algorithm
from ._any_rank import Conv1d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._conv import Conv2d
from ._linear import Linear
from ._options import OPTIONS, ConvolutionOptions
from ._pool import MaxPool2d
from ._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from ._stand_ins import remove_stand_ins

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
    nn.Conv3d: Conv3d,
    nn.ConvTranspose1d: ConvTranspose1d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.ConvTranspose3d: ConvTranspose3d,
    nn.Linear: Linear,
    nn.MaxPool2d: MaxPool2d,
    nn.RNN: RNN,
    nn.GRU: GRU,
    nn.LSTM: LSTM,
    nn.RNNCell: RNNCell,
    nn.GRUCell: GRUCell,
    nn.LSTMCell: LSTMCell,
}


def convert(model: Model, fast_math: bool = False, algorithm: str | None = None) -> Model:
    """Makes every convolution, linear or recurrent layer and `MaxPool2d` in `model` ours, in place, and returns it.

    A layer with its own `forward` is left alone. The model still trains, and its state_dict is unchanged.
    `algorithm="direct"` rules Winograd out.
    """
    _require_module(model)
    require_model_algorithm(algorithm)
    memory.limit_live_forms(model.parameters())
    for module in model.modules():
        for stock, ours in _OURS.items():
            if isinstance(module, stock) and not has_own_forward(module, stock):
                _change_class(module, ours)
        if _takes_options(module):
            vars(module)["fast_math"] = fast_math
            if algorithm is not None and stock_class_of(module) is not nn.Linear:
                vars(module)["algorithm"] = algorithm
    return model


def restore(model: Model) -> Model:
    """Gives every layer of ours in `model` torch's class, in place, and returns `model`.

    It undoes `accelerate` and `convert`. That is for tools that need stock layers, such as `torch.jit.script` and
    torch.ao. A class that you derived from one of ours is left alone.
    """
    _require_module(model)
    remove_stand_ins(model)
    for module in model.modules():
        took_options = _takes_options(module)
        if vars(module).get("cls_to_become") in _OURS.values():
            del module.cls_to_become
        _restore_class(module)
        if took_options and not _takes_options(module):
            for option in ("fast_math",) if isinstance(module, nn.Linear) else OPTIONS:
                vars(module).pop(option, None)
    return model


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")


def stock_class_of(module: nn.Module) -> type[nn.Module] | None:
    """The layer of torch's that `module` is, among those that we have."""
    return next((stock for stock in _OURS if isinstance(module, stock)), None)


def is_ours(module: nn.Module) -> bool:
    return isinstance(module, tuple(_OURS.values()))


def _takes_options(module: nn.Module) -> bool:
    """Whether it is one of our layers, or is lazy and will become one."""
    return issubclass(vars(module).get("cls_to_become") or type(module), (ConvolutionOptions, Linear))


def has_own_forward(module: nn.Module, stock: type[nn.Module]) -> bool:
    return any(
        name in vars(module) or getattr(type(module), name, None) is not getattr(stock, name, None)
        for name in ("forward", "_conv_forward")
    )


def _change_class(module: nn.Module, ours: type) -> None:
    current: type = type(module)
    if isinstance(module, LazyModuleMixin) and module.cls_to_become in _OURS:
        module.cls_to_become = ours
    elif parametrize.is_parametrized(module):
        # torch gave this module a class of its own, and later restores that class's first base.
        module.__class__ = type(current.__name__, (_combined(current.__bases__[0], ours),), dict(vars(current)))
    else:
        module.__class__ = _combined(current, ours)


def _restore_class(module: nn.Module) -> None:
    current: type = type(module)
    is_parametrized = parametrize.is_parametrized(module)
    stock = _stock(current.__bases__[0] if is_parametrized else current)
    if stock is None:
        return
    module.__class__ = type(current.__name__, (stock,), dict(vars(current))) if is_parametrized else stock
    for name, weight in module._parameters.items():
        if name.startswith("weight") and type(weight) is nn.Parameter and weight.layout == torch.strided:
            changes.forget(weight)


def _stock(kind: type) -> type | None:
    """The class that `_combined` made this one from, if it did."""
    for stock, ours in _OURS.items():
        if kind is ours:
            return stock
    return vars(kind).get("_converted_from")


@functools.cache
def _combined(theirs: type, ours: type) -> type[nn.Module]:
    """A class with a subclass's own methods and our forward."""
    if theirs in _OURS:
        return ours

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_combined, (theirs, ours), self.__getstate__()

    return type(theirs.__name__, (theirs, ours), {"__reduce_ex__": reduce, "_converted_from": theirs})


def _new_combined(theirs: type, ours: type) -> nn.Module:
    """Pickles name this function."""
    return object.__new__(_combined(theirs, ours))
