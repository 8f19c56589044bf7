"""Every private name of torch's that we use. tests/test_torch_names.py checks that each still means what it did.

Functions import Dynamo, Inductor and SymPy themselves, since those take longer to load than this whole package.
"""

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._guards import TracingContext, detect_fake_mode
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.utils import _pytree

# Operators

Operator = torch._ops.OpOverload
HigherOrderOperator = torch._ops.HigherOrderOperator


def name_of(op: Operator) -> str:
    """Without its namespace and overload."""
    return op._opname


def schema_of(op: Operator) -> torch.FunctionSchema:
    return op._schema


def entry_point(op: Operator) -> Callable[..., Any]:
    """The overload's C++ function, which saves a Python frame. Dynamo cannot trace it."""
    return op._op


def is_dispatched(op: Operator) -> bool:
    """False for the overloads that only TorchScript has, which work on lists, strings and numbers."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def define_quantized_operators() -> None:
    importlib.import_module("torch.ao.quantization.fx._decomposed")


# What is active on this thread

any_autocast_enabled = torch._C._is_any_autocast_enabled
transforms_active = torch._C._are_functorch_transforms_active
dispatch_modes = torch._C._len_torch_dispatch_stack
jit_is_tracing = torch._C._is_tracing
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def takes_tangents() -> bool:
    """Whether forward-mode derivatives are being taken."""
    return forward_ad._current_level >= 0


def only_vmap_active() -> bool:
    functorch = torch._C._functorch
    return all(level.key() == functorch.TransformType.Vmap for level in functorch.get_interpreter_stack())


def below_autocast() -> AbstractContextManager[Any]:
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)


# Tensors and modules

TRACING_TENSORS = (FakeTensor, FunctionalTensor)
pytree = _pytree
pytree_type = _pytree._get_node_type


def version_of(tensor: Tensor) -> int:
    """Counts the writes that autograd sees. It sees none to a tensor that was made in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def padding_by_side(convolution: nn.Module) -> list[int]:
    """A convolution module's padding, as `F.pad` takes it."""
    return convolution._reversed_padding_repeated_twice  # type: ignore[return-value]


# Symbolic sizes

fake_mode_of = detect_fake_mode
# Export prints graphs and warnings through these, for attempts whose failure is expected.
EXPORT_LOGGERS = (
    "torch.fx.experimental.symbolic_shapes",
    "torch._export.non_strict_utils",
    "torch._subclasses.fake_tensor",
)
PRINTED_SQRT = "torch._sym_sqrt"  # How `python_printer` spells a square root.


def example_of(size: torch.SymInt | torch.SymFloat) -> int | float | None:
    """Its value while tracing, read without adding a guard. None if it depends on data."""
    example: int | float | None = size.node.hint
    return example


def expression_of(size: torch.SymInt) -> Any:
    return size.node.expr


def symbol_of(size: torch.SymInt) -> Any:
    """The expression as it was made, before tracing found what else it equals."""
    return size.node._expr


def shape_env_of(size: torch.SymInt) -> Any:
    return size.node.shape_env


def python_printer() -> Any:
    from torch.utils._sympy.printers import PythonPrinter

    return PythonPrinter


# Dynamo and Inductor

disable_dynamo = torch._disable_dynamo
TRANSFORM_MODULES = ("torch._functorch", "torch._C._functorch", "torch.autograd.forward_ad")


def graph_break(message: str) -> None:
    torch._dynamo.graph_break(msg=message)


def is_compiled(model: nn.Module) -> bool:
    return hasattr(model, "_orig_mod")


def compile_functional(module: GraphModule, examples: Sequence[Any], compiler: Callable[..., Any]) -> Any:
    """Hands `compiler` Dynamo's graph as a functional ATen one, and calls what it returns with that graph's inputs."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func

    return aot_autograd(fw_compiler=lambda *graph: make_boxed_func(compiler(*graph)))(module, examples)


def weight_positions() -> Sequence[int]:
    """Which inputs of the functional graph that is being compiled are parameters and buffers."""
    metadata = TracingContext.get().fw_metadata
    return metadata.static_input_indices if metadata else ()


def compile_with_inductor(module: GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(module, examples, config_patches=options)


def inductor_options(mode: str) -> dict[str, Any]:
    from torch._inductor import list_mode_options

    return list_mode_options(mode)


def inductor_freezes() -> bool:
    from torch._inductor import config

    return bool(config.freezing)
