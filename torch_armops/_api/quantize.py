import importlib.util
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import torch
from torch import Tensor, nn

from .. import _torch
from .._capture.export import quiet
from .._rewrite.build import freeze, traced_and_fused
from .._rewrite.quantization.arithmetic import Policy, unquantizable
from .._runtime.frozen import FrozenModule
from .._runtime.structure import Structure, flatten_call
from .arguments import as_call, require_inference_model, require_module


def quantize(model: nn.Module, batches: Iterable[Any], skip: Iterable[str] = (), dynamic: bool = False) -> nn.Module:
    """A frozen 8-bit copy of a float32 `model`, with float inputs and outputs.

    `batches` yields tuples of arguments, or dicts of keyword arguments, on which torchao's observers measure the
    activations. The submodules named in `skip` stay float. With `dynamic`, only linear layers become 8-bit, each
    call finds its own scales, and only the first batch is read, as the example.
    """
    require_module(model)
    if isinstance(model, FrozenModule):
        raise TypeError("model is already frozen, and holds only prepared weights; pass the original model")
    skip = _checked_skip(model, skip)
    if not dynamic and not all(map(importlib.util.find_spec, ("torchao", "tqdm"))):
        raise ImportError("quantize needs torchao and tqdm to calibrate: pip install 'torch_armops[quantize]'")
    calls = _checked_batches(batches)
    first = next(calls, None)
    if first is None:
        raise ValueError("batches is empty; it must yield at least one tuple of the model's inputs")
    tensors, inputs = first
    require_inference_model(model, tensors)
    types = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    if types and torch.float32 not in types:
        raise TypeError(f"model's weights are {types.pop()}; they must be torch.float32, so call model.float() first")
    with torch.inference_mode(False):
        traced, constants = traced_and_fused(model, inputs, tensors)
        policy, grids = Policy(skip, dynamic, unquantizable(traced.graph, constants)), None
        if not dynamic:
            with quiet("torchao", _torch.pytree.__name__):  # Importing torchao reports its missing CUDA libraries.
                from .._rewrite.quantization.calibrate import calibrate

            total = len(batches) if isinstance(batches, Sized) else None
            grids = calibrate(model, inputs, (traced, constants), itertools.chain([first], calls), total, policy)
        options = {"fast_math": False, "skip": skip, "grids": grids, "exceptions": policy.exceptions}
        return freeze(model, inputs, traced, constants, options)


def _checked_skip(model: nn.Module, skip: Iterable[str]) -> list[str]:
    names = [skip] if isinstance(skip, str) else list(skip)
    known = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    for name in names:
        if name not in known:
            raise ValueError(
                f"skip holds {name!r}; it must hold names from model.named_modules(), such as {known[-3:]}"
            )
    return _every_path(model, names)


def _every_path(model: nn.Module, names: list[str]) -> list[str]:
    """All the paths to those modules, to those inside them, and to their weights, which other code may use."""
    modules = {inner for name in names for inner in model.get_submodule(name).modules()}
    weights = {id(x) for module in modules for x in (*module.parameters(recurse=False), *module.buffers(recurse=False))}
    tensors = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    return [
        *[path for path, module in model.named_modules(remove_duplicate=False) if module in modules],
        *[path for path, tensor in tensors if id(tensor) in weights],
    ]


def _checked_batches(batches: Iterable[Any]) -> Iterator[tuple[list[Tensor], Structure]]:
    if isinstance(batches, (Tensor, Mapping)) or not hasattr(batches, "__iter__"):
        raise TypeError(f"batches is a {type(batches).__name__}; it must yield tuples of inputs, as [(x,), (y,)] does")
    for index, batch in enumerate(batches):
        tensors, structure = flatten_call(*as_call(f"batch {index} of batches", batch))
        for tensor in tensors:
            # Attention masks hold infinities. Calibration refuses only those that reach a layer.
            if tensor.numel() == 0 or tensor.isnan().any():
                fault = "NaN" if tensor.numel() else "an empty tensor"
                raise ValueError(f"batch {index} of batches holds {fault}; calibration needs real samples")
        yield tensors, structure
