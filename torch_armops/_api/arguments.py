"""Checks on what users pass to `optimize`, `quantize` and `explain`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._ops.encoding import BLOCK_FORMS, FLOAT_TYPES, precision_type
from .._ops.schema import Operator, bind


def as_call(name: str, inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Tensor):
        return (inputs,), {}
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if isinstance(inputs, (tuple, list)):
        return tuple(inputs), {}
    raise TypeError(
        f"{name} is a {type(inputs).__name__}; it must be a tuple of arguments, a dict of keyword arguments or a tensor"
    )


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        hint = "; pass its .module()" if isinstance(model, torch.export.ExportedProgram) else ""
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module{hint}")


def require_inference_model(model: nn.Module, tensors: list[Tensor]) -> None:
    require_module(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("model is a TorchScript module, which torch.export cannot trace; pass the original model")
    _require_eval(model, "model")
    for name, tensor in (*model.named_parameters(), *[("an example input", tensor) for tensor in tensors]):
        if not tensor.is_cpu:
            raise ValueError(f"{name} is on {tensor.device}; the model and its inputs must be on the CPU")


def require_precision(precision: str | None, weights: Iterable[tuple[str, Tensor]]) -> None:
    dtype = precision_type(precision)
    allowed = FLOAT_TYPES if dtype in BLOCK_FORMS else (torch.float32, dtype)
    for name, weight in weights if dtype else ():
        if weight.is_floating_point() and weight.dtype not in allowed:
            raise ValueError(
                f"precision is {precision!r}, but the model's {name} is {weight.dtype}; "
                "pass the float32 model, or leave precision out"
            )


def tied_shapes(model: nn.Module) -> tuple[tuple[int, ...], ...]:
    """For `Settings`."""
    weights = [(module, weight) for module in model.modules() for weight in module.parameters(recurse=False)]
    others = {id(weight) for module, weight in weights if not isinstance(module, nn.Embedding)}
    tables = [weight for module, weight in weights if isinstance(module, nn.Embedding)]
    return tuple(sorted({tuple(table.shape) for table in tables if id(table) in others}))


def _require_eval(module: nn.Module, path: str) -> None:
    # An exported graph has its mode written into its operators, whatever its flag says.
    if isinstance(module, torch.fx.GraphModule) and any(isinstance(n.target, Operator) for n in module.graph.nodes):
        for node in module.graph.nodes:
            call = bind(node.target, node.args, node.kwargs) if isinstance(node.target, Operator) else {}
            if (call.get("train") and call.get("p")) or (call.get("training") and call.get("running_mean")):
                raise ValueError(
                    f"{path} was exported in training mode; export it after model.eval(), "
                    "or call torchao.quantization.pt2e.move_exported_model_to_eval on it"
                )
        return
    if module.training and type(module) is not nn.Module:  # torch.fx makes bare containers, and never sets their mode.
        raise ValueError(
            f"{path} is in training mode; call model.eval() first, or use torch_armops.convert(model) to keep training"
        )
    for name, child in module.named_children():
        _require_eval(child, f"{path}.{name}")
