"""Which other spellings of a call the model cannot tell from the example's, as _program/spelling.py uses them."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import _torch
from ..._program.spelling import Call, named_arguments
from ..._program.structure import Structure, flatten, unflatten_call
from .export import call_with, plain_inference
from .sandbox import stand_in_for

# transformers' models take these in `**kwargs`, and fall back on their config. Libraries around them pass them often.
_CONFIG_KEYWORDS = ("return_dict", "output_attentions", "output_hidden_states")


class Signature(NamedTuple):
    """As in an Interface."""

    parameters: Sequence[str] = ()
    defaults: Sequence[tuple[str, Any]] = ()


def signature_of(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor]) -> Signature:
    """Python's own rules settle it for a plain method. A decorator, or a config, must pass a trial on the example."""
    if _torch.hooks_see_arguments(model) or type(model).__call__ is not nn.Module.__call__:
        return Signature()
    try:
        declared = inspect.signature(model.forward).parameters.values()
    except (TypeError, ValueError):
        return Signature()
    if any(x.kind == x.POSITIONAL_ONLY for x in declared):
        return Signature()
    parameters = [x.name for x in declared if x.kind == x.POSITIONAL_OR_KEYWORD]
    defaults = {x.name: x.default for x in declared if _is_plain(x.default)}
    is_plain_method = inspect.ismethod(model.forward) and not hasattr(model.forward, "__wrapped__")
    configured = _configured(model, {x.name for x in declared}, any(x.kind == x.VAR_KEYWORD for x in declared))
    given = named_arguments(inputs, parameters)
    # The trial shows nothing about a keyword to which the example gives another value.
    configured = {name: x for name, x in configured.items() if given.get(name, flatten(x, [])) == flatten(x, [])}
    for extras in ([configured] if configured else []) + [{}]:
        signature = Signature(parameters, list((defaults | extras).items()))
        if (is_plain_method and not extras) or _is_indifferent(model, inputs, tensors, signature):
            return signature
    return Signature()


def _is_plain(default: Any) -> bool:
    """Files hold these, and a string may be private."""
    return default is None or type(default) in (bool, float) or (type(default) is int and abs(default) < 2**63)


def _configured(model: nn.Module, declared: set[str], takes_any: bool) -> dict[str, Any]:
    values = {name: getattr(getattr(model, "config", None), name, None) for name in _CONFIG_KEYWORDS}
    return {name: value for name, value in values.items() if type(value) is bool and (takes_any or name in declared)}


def _is_indifferent(model: nn.Module, inputs: Structure, tensors: Sequence[Tensor], signature: Signature) -> bool:
    """Whether it gives the same bits for the example as it is, spelled out in full, and with as few names as can be."""
    defaults = dict(signature.defaults)

    def spellings() -> list[Call]:
        args, kwargs = unflatten_call(inputs, [tensor.detach().clone() for tensor in tensors])
        named = {signature.parameters[i]: value for i, value in enumerate(args)}
        named |= kwargs
        full = named | {name: value for name, value in defaults.items() if name not in named}
        brief = {name: value for name, value in named.items() if name not in defaults or value is not defaults[name]}
        leading = []
        for name in signature.parameters:
            if name not in brief:
                break
            leading.append(brief.pop(name))
        return [(args, kwargs), ((), full), (tuple(leading), brief)]

    try:
        with stand_in_for(model) as stand_in, plain_inference():
            expected, *others = [call_with(stand_in, *spellings()[i]) for i in range(3)]
        return all(other[1:] == expected[1:] and all(map(torch.equal, other[0], expected[0])) for other in others)
    except Exception:
        return False
