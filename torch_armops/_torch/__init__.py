"""Every private name of torch's that we use. tests/test_torch_names.py checks that each still means what it did.

Functions import Dynamo, Inductor and SymPy themselves, since those take longer to load than this whole package.
What changes torch's behaviour is in workarounds.py.
"""

import contextlib
import functools
import importlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, _prims_common, nn
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch._subclasses.fake_tensor import in_kernel_invocation_manager
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad, profiler
from torch.fx import GraphModule, Node
from torch.utils import _device, _python_dispatch, _pytree

# Operators

Operator = torch._ops.OpOverload
OperatorPacket = torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator


def name_of(op: Operator) -> str:
    """Without its namespace and overload."""
    return op._opname


def qualified_name_of(op: Operator | OperatorPacket) -> str:
    """Such as "aten::add"."""
    return op._qualified_op_name if isinstance(op, OperatorPacket) else op._schema.name


def schema_of(op: Operator) -> torch.FunctionSchema:
    return op._schema


def type_name_of(argument: torch.Argument) -> str:
    """Such as "Optional[ScalarType]" or "List[int]". Its public `type` calls a dtype or a layout an int."""
    return str(argument.real_type).replace("SymInt", "int").replace("SymBool", "bool")


def entry_point(op: Operator) -> Callable[..., Any]:
    """The overload's C++ function, which saves a Python frame. Dynamo cannot trace it."""
    return op._op


def is_dispatched(op: Operator) -> bool:
    """False for the overloads that only TorchScript has, which work on lists, strings and numbers."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def define_quantized_operators() -> None:
    importlib.import_module("torch.ao.quantization.fx._decomposed")


def decomposition_of(op: Operator) -> Callable[..., Any] | None:
    """Its definition in terms of other operators, if that is all that it has."""
    return op.decompose if op._can_decompose() else None


def native_definition_of(op: Operator) -> Callable[..., Any] | None:
    """As `decomposition_of`, but always the one in C++, which eager calls use."""
    key = torch.DispatchKey.CompositeImplicitAutograd
    has_one = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return functools.partial(op._op_dk, key) if has_one else None


# What is active on this thread

LIBRARY_PATH = torch._C.__file__  # A search for a symbol from here finds torch's own OpenMP.
any_autocast_enabled = torch._C._is_any_autocast_enabled
transforms_active = torch._C._are_functorch_transforms_active
DispatchMode = _python_dispatch.TorchDispatchMode
dispatch_modes = torch._C._len_torch_dispatch_stack
jit_is_tracing = torch._C._is_tracing
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


@contextlib.contextmanager
def outside_tracing() -> Iterator[None]:
    """Lets real tensors be computed in the middle of a trace."""
    with torch._C.DisableTorchFunction(), _python_dispatch._disable_current_modes():
        yield


def counts_flops() -> bool:
    modes = _python_dispatch._get_current_dispatch_mode_stack()
    return any(type(mode).__module__ == "torch.utils.flop_counter" for mode in modes)


def is_profiling() -> bool:
    return bool(profiler._is_profiler_enabled)


def takes_tangents() -> bool:
    """Whether forward-mode derivatives are being taken."""
    return forward_ad._current_level >= 0


def inside_autograd_function() -> bool:
    """Whether the `forward` of a torch.autograd.Function is running. Only that and inference mode stop tangents."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def only_vmap_active() -> bool:
    functorch = torch._C._functorch
    return all(level.key() == functorch.TransformType.Vmap for level in functorch.get_interpreter_stack())


def below_autocast() -> AbstractContextManager[Any]:
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)


WithoutOverrides = torch._C.DisableTorchFunction
push_function_mode, pop_function_mode = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack
function_modes, function_mode_at = torch._C._len_torch_function_stack, torch._C._get_function_stack_at
function_modes_enabled = torch._C._is_torch_function_mode_enabled
forward_grad_enabled = torch._C._is_fwd_grad_enabled
FORWARD_AUTOGRAD = forward_ad  # Its `_current_level` is negative unless tangents are taken.
DefaultDeviceMode = _device.DeviceContext


@contextlib.contextmanager
def dispatching_to(mode: Any) -> Iterator[None]:
    """As `with mode`, which would also set flags that all threads share."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def as_in_a_new_thread() -> Iterator[None]:
    """Sets aside autocast, dispatch modes, transforms and TorchScript's tracer."""
    with outside_tracing(), torch._C._DisableFuncTorch(), torch._C._DisableAutocast():
        tracer = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]


# Tensors and modules

TRACING_TENSORS = (FakeTensor, FunctionalTensor)
pytree = _pytree
suggest_symbolic_memory_format = _prims_common.suggest_memory_format
has_storage = torch._C._has_storage
# What `pack_padded_sequence` and `pad_packed_sequence` show to a function mode.
pack_padded, pad_packed = torch._pack_padded_sequence, torch._pad_packed_sequence
assume = torch._check  # A trace takes the condition to hold, and its graph checks that.
# Takes over AtenTensorHandles, in capsules without a name. Its twin for one handle would never free that.
tensors_from_handles = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
is_copy_on_write = torch._C._is_cow_tensor  # type: ignore[attr-defined]
refuse_data_pointer = torch._C._set_throw_on_mutable_data_ptr
swap_contents = torch._C._swap_tensor_impl
NO_OVERRIDE = torch._C._disabled_torch_function_impl
pytree_type = _pytree._get_node_type


def version_of(tensor: Tensor) -> int:
    """Counts the writes that autograd sees. It sees none to a tensor that was made in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def lazy_clone(tensor: Tensor) -> Tensor:
    """It shares the tensor's memory until either is written to. It raises for memory that torch does not own."""
    return torch._lazy_clone(tensor)


def tensors_on_storage(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()  # This object is a user too.
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def references_to(tensor: Tensor) -> int:
    """Those from C++, of which its Python object has one."""
    return int(tensor._use_count())  # type: ignore[attr-defined]


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def has_own_storage(tensor: Tensor) -> bool:
    return bool(torch._C._has_storage(tensor)) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def implementation_of(tensor: Tensor) -> int:
    """The address of its TensorImpl."""
    return int(tensor._cdata)


def without_memory(kind: type[Tensor], sizes: Any, strides: Any, offset: int, dtype: torch.dtype) -> Any:
    """A CPU tensor of a class that has `__torch_dispatch__`."""
    return Tensor._make_wrapper_subclass(kind, sizes, strides, offset, None, dtype)


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def is_wrapped(tensor: Tensor) -> bool:
    """Whether vmap or another transform has wrapped it, so that it has no storage."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def memory_of(tensor: Tensor) -> int:
    """Equal for tensors, real or fake, that share memory, for as long as they live."""
    return int(tensor.untyped_storage()._cdata)


def forget_hooks_that_calls_ignore(module: nn.Module) -> None:
    module._state_dict_hooks, module._state_dict_pre_hooks = OrderedDict(), OrderedDict()
    module._load_state_dict_pre_hooks, module._load_state_dict_post_hooks = OrderedDict(), OrderedDict()
    module._backward_hooks, module._backward_pre_hooks = OrderedDict(), OrderedDict()


def forward_hooks_of(module: nn.Module) -> list[Callable[..., Any]]:
    """Those that run before and after its `forward`, including the ones that all modules have."""
    shared = nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks
    return [hook for hooks in (*shared, module._forward_pre_hooks, module._forward_hooks) for hook in [*hooks.values()]]


def hooks_see_keywords(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks_with_kwargs or module._forward_hooks_with_kwargs)


def hooks_see_arguments(module: nn.Module) -> bool:
    """Even a hook that is not given the keywords can tell which arguments came by position."""
    everywhere = nn.modules.module._global_forward_pre_hooks or nn.modules.module._global_forward_hooks
    return bool(module._forward_pre_hooks or module._forward_hooks or everywhere)


def padding_by_side(convolution: nn.Module) -> list[int]:
    """A convolution module's padding, as `F.pad` takes it."""
    return convolution._reversed_padding_repeated_twice  # type: ignore[return-value]


def recurrent_parameters(layers: Any) -> list[Tensor]:
    """The weights that an RNN, GRU or LSTM would pass to torch's operator, or none if any is not its own parameter."""
    weights, parameters = layers._flat_weights, layers._parameters
    are_own = all(parameters.get(name) is x for name, x in zip(layers._flat_weights_names, weights, strict=True))
    return weights if are_own else []


def convolving_method(convolution: Any) -> Any:
    """What a convolution class's `forward` calls with its input, weight and bias."""
    return convolution._conv_forward


def output_padding_for(convolution: Any, input: Tensor, output_size: list[int] | None) -> list[int]:
    """A transposed convolution module's `output_padding`, or the one that gives `output_size`."""
    geometry = (convolution.stride, convolution.padding, convolution.kernel_size, len(convolution.kernel_size))
    padding: list[int] = convolution._output_padding(input, output_size, *geometry, convolution.dilation)
    return padding


def convolution_format(input: Tensor, weight: Tensor, *geometry: Any) -> torch.memory_format:
    """That of `torch.convolution(input, weight, None, *geometry)`, which depends on the kernel that torch picks."""
    kernel = torch._C._select_conv_backend(input, weight, None, *geometry)
    if input.dim() == 3:
        input, weight = input.contiguous().unsqueeze(2), weight.unsqueeze(2)
    return torch._C._conv_determine_backend_memory_format(input, weight, kernel)


# Symbolic sizes

fake_mode_of = detect_fake_mode
# Export prints graphs and warnings through these, for attempts whose failure is expected.
EXPORT_LOGGERS = (
    "torch.fx.experimental.symbolic_shapes",
    "torch._export.non_strict_utils",
    "torch._subclasses.fake_tensor",
)

PRINTED_SQRT = "torch._sym_sqrt"  # How `python_printer` spells a square root. Older versions write math.sqrt.


def symbolic_shapes() -> Any:
    return importlib.import_module("torch.fx.experimental.symbolic_shapes")


def example_of(size: torch.SymInt | torch.SymFloat) -> int | float | None:
    """Its value while tracing, read without adding a guard. None if it depends on data."""
    example: int | float | None = size.node.hint
    return example


def example_of_symbol(size: torch.SymInt, symbol: Any, unknown: int) -> int:
    """What one of the size's symbols was while tracing, or `unknown` if it depends on data."""
    shape_env = size.node.shape_env
    examples = shape_env.backed_var_to_val if hasattr(shape_env, "backed_var_to_val") else shape_env.var_to_val
    return int(examples.get(symbol, unknown))


def expression_of(size: torch.SymInt) -> Any:
    return size.node.expr


def symbol_of(size: torch.SymInt | torch.SymFloat) -> Any:
    """The expression as it was made, before tracing found what else it equals."""
    return size.node._expr


def shape_env_of(size: torch.SymInt) -> Any:
    return size.node.shape_env


def fake_tensor(like: Tensor, sizes: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype | None = None) -> Tensor:
    """A new tensor in the fake mode of `like`, by default of its type. Call it where no dispatch mode is active."""
    assert isinstance(like, FakeTensor) and like.fake_mode.shape_env is not None
    with in_kernel_invocation_manager(like.fake_mode), like.fake_mode.shape_env.suppress_guards():
        meta = torch.empty_strided(sizes, strides, dtype=dtype or like.dtype, device="meta")
    return FakeTensor(like.fake_mode, meta, like.fake_device)


def fake_view(base: Tensor, sizes: Sequence[Any], strides: Sequence[Any]) -> Tensor:
    """As `fake_tensor`, in the memory of `base` and at its offset."""
    assert isinstance(base, FakeTensor) and base.fake_mode.shape_env is not None
    with in_kernel_invocation_manager(base.fake_mode), base.fake_mode.shape_env.suppress_guards():
        meta = torch.ops.aten.as_strided.default(base, sizes, strides)
    return FakeTensor(base.fake_mode, meta, base.fake_device)


@contextlib.contextmanager
def working_out_fakes() -> Iterator[None]:
    """Lets operators run on the fakes of Dynamo's trace. Sizes that depend on data leave no mark on the trace."""
    fake_mode: Any = detect_fake_mode()
    with fake_mode, enable_python_dispatcher(), fake_mode.shape_env.ignore_fresh_unbacked_symbols(), torch.no_grad():
        yield


def depends_on_data(fakes: Any) -> bool:
    """Whether a number or a size among these does."""
    leaves = _pytree.tree_leaves(fakes)
    numbers = [number for leaf in leaves for number in (leaf.shape if isinstance(leaf, Tensor) else [leaf])]
    return any(isinstance(x, (torch.SymInt, torch.SymFloat, torch.SymBool)) and x.node.hint is None for x in numbers)


def traced_node(tensor: Tensor) -> Node | None:
    """The node that stands for a tensor in the graph that this thread is tracing."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

    mode = get_proxy_mode()
    return get_proxy_slot(tensor, mode.tracer, None, lambda slot: slot.proxy.node) if mode else None


def traced_root() -> nn.Module:
    """The module whose attributes that graph's get_attr nodes name."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    root: nn.Module = get_proxy_mode().tracer.root  # type: ignore[union-attr]
    return root


def decomposing(decompositions: Any) -> AbstractContextManager[Any]:
    """Has the trace in progress record what `decompositions[operator]` calls, in place of the operator."""
    from torch.fx.experimental.proxy_tensor import decompose

    return decompose(decompositions)


def python_printer() -> Any:
    from torch.utils._sympy.printers import PythonPrinter

    return PythonPrinter


# Dynamo and Inductor

disable_dynamo = torch._disable_dynamo
DISABLING_MODULES = ("torch._compile", "torch._dynamo.eval_frame")  # Those of the frames that it adds to a call.
TRANSFORM_MODULES = ("torch._functorch", "torch._C._functorch", "torch.autograd.forward_ad")


def graph_break(message: str) -> None:
    torch._dynamo.graph_break(msg=message)


def run_while_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.assume_constant_result`, without its import of Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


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


def written_positions() -> Sequence[int]:
    """Which inputs of the functional graph that is being compiled are written to by the original."""
    metadata = TracingContext.get().fw_metadata
    return [index for index, info in enumerate(metadata.input_info) if info.mutates_data] if metadata else ()


def compile_with_inductor(module: GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(module, examples, config_patches=options)


def inductor_options(mode: str) -> dict[str, Any]:
    from torch._inductor import list_mode_options

    return list_mode_options(mode)


def check_inductor_options(options: dict[str, Any]) -> None:
    """Raises AttributeError for a name that Inductor does not know."""
    from torch._inductor import config

    with config.patch(options):
        pass


def inductor_freezes() -> bool:
    from torch._inductor import config

    return bool(config.freezing)
