import inspect
import itertools
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from .. import _torch
from .._runtime.frozen import FrozenModule
from ..nn import _stand_ins
from ..nn._convert import convert
from . import entries
from .arguments import require_module, require_precision, tied_shapes

Model = TypeVar("Model", bound=nn.Module)


def accelerate(
    model: Model, *, precision: str | None = None, fast_math: bool = False, algorithm: str | None = None
) -> Model:
    """Makes the calls of `model` that need no gradient run fused on our kernels, in place, and returns `model`.

    It keeps its class, methods, hooks and state_dict, and still trains. Its Python runs on every call, and only
    its tensor work is deferred. `algorithm="direct"` rules Winograd out. `restore` undoes it.
    `precision="float16"` or `"bfloat16"` gives those calls 16-bit weights, and 16-bit arithmetic on CPUs that have it.
    `"int8"` or `"int4"` gives linear layers and embeddings weights of that many bits, with no calibration.
    """
    require_module(model)
    require_precision(precision, model.named_parameters())
    if isinstance(model, FrozenModule):
        raise TypeError("model is frozen, so it already runs fused; pass the original model")
    if isinstance(model, torch.jit.ScriptModule) or _torch.is_compiled(model):
        raise TypeError(
            "model is compiled or a TorchScript module, whose calls cannot be recorded; pass the original model"
        )
    convert(model, bool(fast_math), algorithm)
    _stand_ins.remove_stand_ins(model)
    settings = {
        "fast_math": bool(fast_math),
        "algorithm": algorithm,
        "precision": precision,
        "tied_shapes": tied_shapes(model),
    }
    for module in model.modules():
        if module is model or _is_worth_recording(module):
            entries.install(module, _entry_names(module), settings)
    return model


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in itertools.chain(module.parameters(), module.buffers()))


def _is_worth_recording(module: nn.Module) -> bool:
    """A lone layer has nothing to fuse, but one that is not converted reaches our kernels only when it is recorded."""
    if isinstance(
        module, (FrozenModule, torch.jit.ScriptModule, parametrize.ParametrizationList)
    ) or _torch.is_compiled(module):
        return False
    if any(_has_weights(child) for name, child in module.named_children() if name != "parametrizations"):
        return True
    is_stock = type(module).forward.__module__.partition(".")[0] in ("torch", "torch_armops")
    weights = [weight for weight in (*module.parameters(), *module.buffers()) if not nn.parameter.is_lazy(weight)]
    return not is_stock and any(weight.dim() > 1 for weight in weights)


def _entry_names(module: nn.Module) -> list[str]:
    """`forward` and the likes of `forward_features`. Other methods, such as `generate`, reach these in submodules."""
    names = [name for name in dir(type(module)) if name.startswith("forward")]
    methods = {name: vars(module).get(name) or inspect.getattr_static(type(module), name) for name in names}
    return [
        name
        for name, method in methods.items()
        if method is not nn.Module.forward
        and (inspect.isfunction(method) or (name in vars(module) and callable(method)))
    ]
