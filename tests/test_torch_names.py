"""Each private name of torch's that torch_armops/_torch/ uses still means what it did."""

import collections
import ctypes
import inspect
import logging
import pickle

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import aot_function, nop
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from torch_armops import _torch
from torch_armops._torch import workarounds

aten = torch.ops.aten


@pytest.fixture
def fresh_dynamo():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def test_is_profiling():
    for profile in (torch.profiler.profile, torch.autograd.profiler.profile):
        assert not _torch.is_profiling()
        with profile():
            assert _torch.is_profiling()


def test_tensors_from_handles():
    x = torch.arange(3.0)
    owners = x._use_count()
    [same] = _torch.tensors_from_handles(torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors([x]))
    assert same is x and x._use_count() == owners


def test_packing_functions():
    seen = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Mode():
        nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2), [3, 1]))
    assert seen.index(_torch.pack_padded) < seen.index(_torch.pad_packed)


def test_assume():
    _torch.assume(True)
    with pytest.raises(RuntimeError):
        _torch.assume(False)


def test_has_storage():
    escaped = []
    torch.vmap(lambda row: escaped.append(row) or row)(torch.ones(2, 2))
    assert _torch.has_storage(torch.ones(1))
    assert not _torch.has_storage(escaped[0])


def graphs_of(function, *args):
    """The names of the calls in each graph that Dynamo makes of a function."""
    graphs = []

    def backend(module, examples):
        graphs.append([node.target.__name__ for node in module.graph.nodes if node.op == "call_function"])
        return module

    torch.compile(function, backend=backend)(*args)
    return graphs


def traced_sizes(read, *examples):
    """Calls `read` with tensors whose sizes are symbolic."""

    def function(*tensors):
        read(*tensors)
        return tensors[0] + 1

    make_fx(function, tracing_mode="symbolic")(*examples)


# Operators


def test_operator_classes():
    assert isinstance(aten.add.Tensor, _torch.Operator) and not isinstance(aten.add, _torch.Operator)
    assert isinstance(torch.ops.higher_order.cond, _torch.HigherOrderOperator)
    assert not isinstance(aten.add.Tensor, _torch.HigherOrderOperator)


def test_name_and_schema():
    assert _torch.name_of(aten.add.Tensor) == "add"
    schema = _torch.schema_of(aten.add.Tensor)
    arguments = [(each.name, each.kwarg_only, each.default_value) for each in schema.arguments]
    assert arguments == [("self", False, None), ("other", False, None), ("alpha", True, 1)]
    assert not schema.is_mutable and _torch.schema_of(aten.add.out).is_mutable


def test_type_name_of():
    names = [_torch.type_name_of(each) for each in _torch.schema_of(aten.new_full.default).arguments]
    assert names[:3] == ["Tensor", "List[int]", "number"]
    assert names[3:] == ["Optional[ScalarType]", "Optional[Layout]", "Optional[Device]", "Optional[bool]"]
    assert _torch.type_name_of(_torch.schema_of(aten.contiguous.default).arguments[1]) == "MemoryFormat"


def test_entry_point():
    entry = _torch.entry_point(aten.add.Tensor)
    assert not isinstance(entry, _torch.Operator)
    assert entry(torch.ones(()), torch.ones(()), alpha=2) == 3


def test_is_dispatched():
    assert all(map(_torch.is_dispatched, (aten.add.Tensor, aten.linear.default, torch.ops.arm.gemm.default)))
    assert not any(map(_torch.is_dispatched, (aten.add.t, aten.add.int)))


def test_define_quantized_operators():
    _torch.define_quantized_operators()
    assert torch.ops.quantized_decomposed.quantize_per_tensor(torch.ones(1), 0.5, 3, 0, 255, torch.uint8) == 5


# What is active on this thread


def test_autocast():
    matrix = torch.ones(2, 2)
    assert not _torch.any_autocast_enabled()
    with torch.autocast("cpu"):
        assert _torch.any_autocast_enabled()
        with _torch.below_autocast():
            assert (matrix @ matrix).dtype == torch.float32
        assert (matrix @ matrix).dtype == torch.bfloat16


def test_transforms():
    seen = []

    def function(x):
        seen.append((_torch.transforms_active(), _torch.only_vmap_active()))
        return x.sum()

    for transform in (torch.vmap, torch.func.grad, lambda f: torch.vmap(torch.func.grad(f))):
        transform(function)(torch.ones(2))
    assert seen == [(True, True), (True, False), (True, False)] and not _torch.transforms_active()


def test_dispatch_modes():
    class Passes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    assert _torch.dispatch_modes() == 0
    with Passes():
        assert _torch.dispatch_modes() == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_jit_is_tracing(jit):
    seen = []
    jit.trace(lambda x: (seen.append(_torch.jit_is_tracing()), x + 1)[1], torch.ones(1), check_trace=False)
    assert seen == [True] and not _torch.jit_is_tracing()


def test_takes_tangents():
    with forward_ad.dual_level():
        assert _torch.takes_tangents()
    assert not _torch.takes_tangents()


# Tensors and modules


def test_suggest_memory_format():
    image = torch.ones(2, 3, 4, 5)
    assert _torch.suggest_symbolic_memory_format(image) == torch.contiguous_format
    assert (
        _torch.suggest_symbolic_memory_format(image.to(memory_format=torch.channels_last)[:, :2]) == torch.channels_last
    )


def test_tracing_tensors():
    seen = set()

    class Looks(nn.Module):
        def forward(self, x):
            seen.add(type(x))
            return x + 1

    torch.export.export(Looks(), (torch.ones(2),), strict=False)
    aot_function(Looks().forward, nop)(torch.ones(2))
    assert seen == set(_torch.TRACING_TENSORS)


def test_pytree():
    point = collections.namedtuple("Point", "x y")(1, [2])
    node = _torch.pytree.SUPPORTED_NODES[_torch.pytree_type(point)]
    children, context = node.flatten_fn(point)
    assert children == [1, [2]] and type(node.unflatten_fn(children, context)) is type(point)
    assert _torch.pytree.tree_leaves(_torch.pytree.tree_map_only(int, str, point)) == ["1", "2"]


def test_version_of():
    tensor = torch.ones(3)
    before = _torch.version_of(tensor)
    tensor.data.add_(1)
    assert _torch.version_of(tensor) == before
    tensor[:1].add_(1)
    assert _torch.version_of(tensor) > before
    with torch.inference_mode():
        assert _torch.version_of(torch.ones(3).add_(1)) == 0


def test_a_lazy_clone_marks_the_storage_until_it_is_written_to():
    for write in (lambda x: x.data.add_(1), torch.Tensor.numpy, torch.Tensor.data_ptr, torch.from_dlpack):
        tensor = torch.zeros(3)
        address = tensor.data_ptr()
        _torch.lazy_clone(tensor)
        tensor.sum(), tensor.clone(), tensor[1:]
        assert _torch.is_copy_on_write(tensor)
        write(tensor)
        assert not _torch.is_copy_on_write(tensor) and tensor.data_ptr() == address
    with pytest.raises(RuntimeError):
        _torch.lazy_clone(torch.zeros(3).share_memory_())


def test_holders_of_a_tensor_and_of_its_storage():
    tensor = torch.zeros(3)
    assert (_torch.tensors_on_storage(tensor), _torch.references_to(tensor)) == (1, 1)
    view = tensor[1:]
    assert (_torch.tensors_on_storage(tensor), _torch.references_to(tensor)) == (2, 2)
    assert _torch.base_of(view) is tensor and _torch.implementation_of(view) != _torch.implementation_of(tensor)
    assert _torch.has_own_storage(view) and not _torch.has_own_storage(tensor.to_sparse())
    assert tensor.untyped_storage().resizable()
    tensor.numpy()
    assert not tensor.untyped_storage().resizable()


class WithoutMemory(torch.Tensor):
    __torch_function__ = _torch.NO_OVERRIDE
    __torch_dispatch__ = classmethod(lambda *_: NotImplemented)


def test_a_tensor_without_memory_becomes_a_plain_one():
    tensor = _torch.without_memory(WithoutMemory, (2, 3), (1, 2), 0, torch.float32)
    assert tensor.is_cpu and tensor.stride() == (1, 2)
    _torch.refuse_data_pointer(tensor)
    with pytest.raises(RuntimeError, match="data pointer"):
        tensor.data_ptr()
    _torch.swap_contents(tensor, torch.ones(2))
    tensor.__class__ = torch.Tensor
    assert tensor.tolist() == [1, 1]


def test_function_modes():
    assert _torch.function_modes() == 0 and not _torch.function_modes_enabled()
    with torch.device("meta"):
        mode = _torch.function_mode_at(0)
        assert isinstance(mode, _torch.DefaultDeviceMode) and _torch.function_modes_enabled()
        with _torch.WithoutOverrides():
            assert torch.ones(1).is_cpu
        assert _torch.pop_function_mode() is mode and torch.ones(1).is_cpu
        _torch.push_function_mode(mode)


def test_dispatching_to_any_object_and_setting_it_aside():
    seen = []

    class Mode:
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return (_torch.native_definition_of(op) or op)(*args, **kwargs or {})

    with torch.inference_mode():
        x = torch.ones(2, 2)
        with _torch.dispatching_to(Mode()), torch.autocast("cpu"):
            x.flatten()
            with _torch.as_in_a_new_thread():
                assert (x @ x).dtype == torch.float32
    assert seen == [aten.flatten.using_ints] and _torch.native_definition_of(aten.mm.default) is None
    assert _torch.qualified_name_of(aten.mm) == _torch.qualified_name_of(aten.mm.out) == "aten::mm"


def test_counts_flops():
    with FlopCounterMode(display=False):
        assert _torch.counts_flops()
    assert not _torch.counts_flops()


def test_shares_memory():
    tensor = torch.ones(4)
    assert _torch.shares_memory(tensor[:2], tensor[2:]) and not _torch.shares_memory(tensor, tensor.clone())


@pytest.mark.parametrize("padding", [(1, 2), "same"])
def test_padding_by_side(padding):
    layer, x = nn.Conv2d(1, 1, (2, 5), padding=padding, padding_mode="reflect"), torch.randn(1, 1, 6, 7)
    assert torch.equal(F.conv2d(F.pad(x, _torch.padding_by_side(layer), "reflect"), layer.weight, layer.bias), layer(x))


def test_recurrent_parameters():
    layers = nn.LSTM(2, 3, 2, bidirectional=True, proj_size=1)
    assert [*map(id, _torch.recurrent_parameters(layers))] == [*map(id, layers.parameters())]
    nn.utils.parametrizations.weight_norm(layers, "weight_hh_l1")
    assert _torch.recurrent_parameters(layers) == []


def test_convolving_method():
    layer, x = nn.Conv1d(1, 1, 3), torch.randn(1, 1, 6)
    assert torch.equal(_torch.convolving_method(nn.Conv1d)(layer, x, layer.weight, layer.bias), layer(x))


def test_output_padding_for():
    layer, x = nn.ConvTranspose2d(1, 1, 3, stride=3, output_padding=(1, 0), dilation=2), torch.randn(1, 1, 4, 4)
    assert list(_torch.output_padding_for(layer, x, None)) == [1, 0]
    assert list(_torch.output_padding_for(layer, x, [14, 16])) == [0, 2]


@pytest.mark.parametrize("shape", [(2, 4, 5, 5), (1, 4, 5, 5, 5), (2, 4, 5, 5, 5)])
def test_convolution_format(shape):
    rank = len(shape) - 2
    weight, geometry = torch.ones(4, 4, *[3] * rank), ([1] * rank, [0] * rank, [1] * rank, False, [0] * rank, 1)
    for input in (torch.ones(shape), torch.ones(shape).movedim(1, -1).contiguous().movedim(-1, 1)):
        output = torch.convolution(input, weight, None, *geometry)
        assert _torch.convolution_format(input, weight, *geometry) == _torch.suggest_symbolic_memory_format(output)


# Symbolic sizes


def test_fake_mode_of():
    def read(x):
        assert _torch.fake_mode_of([1, [x]]) is x.fake_mode

    traced_sizes(read, torch.ones(5))
    assert _torch.fake_mode_of([torch.ones(5)]) is None


def test_export_loggers():
    import torch._export.non_strict_utils  # noqa: F401

    assert all(isinstance(logging.root.manager.loggerDict[name], logging.Logger) for name in _torch.EXPORT_LOGGERS)


def test_example_of_adds_no_guard():
    def read(x):
        assert _torch.example_of(x.shape[0] * 2) == 10 and _torch.example_of(x.shape[0] / 2) == 2.5
        assert _torch.example_of(x.nonzero().shape[0]) is None
        assert _torch.shape_env_of(x.shape[0]).guards == []

    traced_sizes(read, torch.ones(5))


def test_example_of_symbol():
    def read(x):
        sizes = [x.shape[0], x.nonzero().shape[0]]
        assert [_torch.example_of_symbol(size, _torch.expression_of(size), unknown=99) for size in sizes] == [5, 99]
        assert _torch.shape_env_of(x.shape[0]).guards == []

    traced_sizes(read, torch.ones(5))


def test_expression_and_symbol():
    def read(x):
        size = x.shape[0]
        symbol = _torch.symbol_of(size)
        assert symbol.is_Symbol and _torch.expression_of(size + 1) == symbol + 1
        assert size == 5
        assert _torch.expression_of(size) == 5 and _torch.symbol_of(size) == symbol
        assert [guard.expr.free_symbols for guard in _torch.shape_env_of(size).guards] == [{symbol}]

    traced_sizes(read, torch.ones(5))


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_pooling_is_not_tied_to_odd_or_even_sizes(pool):
    def read(x):
        pool(x, 2)
        assert not any("Mod" in str(guard.expr) for guard in _torch.shape_env_of(x.shape[2]).guards)

    traced_sizes(read, torch.ones(2, 3, 8, 10))


def test_python_printer():
    def read(x):
        size, spell = x.shape[0], _torch.python_printer()().doprint
        source = spell(_torch.expression_of(torch.sym_max(size // 2, 3) + size % 4))
        assert eval(source, {str(_torch.symbol_of(size)): 11}) == 8
        assert spell(_torch.expression_of(torch.sym_sqrt(size))).partition("(")[0] in (_torch.PRINTED_SQRT, "math.sqrt")

    traced_sizes(read, torch.ones(5))


# Dynamo and Inductor


def test_disable_dynamo_and_graph_break(fresh_dynamo):
    hidden = _torch.disable_dynamo(lambda x: torch.tan(x))

    def function(x):
        x = torch.sin(x)
        _torch.graph_break("here")
        return torch.exp(hidden(torch.cos(x)))

    assert graphs_of(function, torch.ones(2)) == [["sin"], ["cos"], ["exp"]]


def test_transform_modules(fresh_dynamo):
    modules = []

    def backend(module, examples):
        modules.append([getattr(node.target, "__module__", None) or "" for node in module.graph.nodes])
        return module

    for function in (torch.func.grad(lambda x: x.sum()), lambda x: torch.func.jvp(torch.sin, (x,), (x,)), torch.sin):
        torch.compile(lambda x, function=function: function(x), backend=backend, fullgraph=True)(torch.ones(2))
    assert [any(name.startswith(_torch.TRANSFORM_MODULES) for name in names) for names in modules] == [
        True,
        True,
        False,
    ]


def test_is_compiled():
    model = nn.ReLU()
    assert _torch.is_compiled(torch.compile(model, backend="eager")) and not _torch.is_compiled(model)


def test_compile_functional_and_weight_positions(fresh_dynamo):
    model, x, seen = nn.Sequential(nn.Linear(3, 2), nn.ReLU(inplace=True)), torch.randn(4, 3), {}

    def compiler(module, examples):
        seen["weights"] = sorted(tuple(examples[index].shape) for index in _torch.weight_positions())
        seen["calls"] = [node.target for node in module.graph.nodes]
        return lambda *args: [result + 1 for result in module(*args)]

    with torch.no_grad():
        compiled = torch.compile(model, backend=lambda *graph: _torch.compile_functional(*graph, compiler))
        assert torch.equal(compiled(x), model(x) + 1)
    assert seen["weights"] == [(2,), (2, 3)]
    assert aten.relu.default in seen["calls"] and aten.relu_.default not in seen["calls"]


def test_compile_with_inductor(fresh_dynamo):
    seen, x = [], torch.randn(4, 4)
    options = {"post_grad_custom_post_pass": seen.append, "fx_graph_cache": False}

    def backend(module, examples):
        return _torch.compile_with_inductor(module, examples, options)

    # A lone product is a library call, so no C++ is compiled.
    torch.testing.assert_close(torch.compile(lambda x: x @ x, backend=backend)(x), x @ x)
    assert len(seen) == 1


def test_inductor_settings():
    assert _torch.inductor_options("default") == {} and _torch.inductor_options("max-autotune")["max_autotune"]
    for freezing in (True, False):
        with torch._inductor.config.patch(freezing=freezing):
            assert _torch.inductor_freezes() is freezing


def test_inside_autograd_function():
    seen = []

    class Looks(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            seen.append(_torch.inside_autograd_function())
            return x + 1

    Looks.apply(torch.ones(1, requires_grad=True))
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            seen.append(_torch.inside_autograd_function())
    assert seen == [True, False, False, False]


def test_written_positions(fresh_dynamo):
    written = []

    def compiler(module, examples):
        written.append([tuple(examples[index].shape) for index in _torch.written_positions()])
        return module

    def backend(module, examples):
        return _torch.compile_functional(module, examples, compiler)

    def function(x, y):
        z = x.sum() + y.add_(1)
        _torch.graph_break("here")
        return z + 1

    torch.compile(function, backend=backend)(torch.ones(2), torch.ones(3))
    assert written == [[(3,)], []]


def test_run_while_tracing(fresh_dynamo):
    modes = []
    look = _torch.run_while_tracing(lambda: modes.append(_torch.fake_mode_of()))
    compiled = torch.compile(lambda x: (look(), x + 1)[1], backend="eager", fullgraph=True)
    compiled(torch.ones(1)), compiled(torch.ones(1))
    assert len(modes) == 1 and modes[0] is not None


def test_decomposition_of():
    assert _torch.decomposition_of(aten.flatten.using_ints)(torch.ones(2, 3)).shape == (6,)
    assert _torch.decomposition_of(aten.view.default) is None


def test_library_path():
    uses_openmp = "OpenMP" in torch.__config__.parallel_info().split("ATen parallel backend:")[1]
    assert hasattr(ctypes.CDLL(_torch.LIBRARY_PATH), "omp_get_max_threads") == uses_openmp


def test_memory_of():
    x = torch.ones(4)
    assert _torch.memory_of(x) == _torch.memory_of(x[1:]) != _torch.memory_of(torch.ones(4))


def test_is_wrapped():
    found = []
    torch.vmap(lambda x: (found.append(_torch.is_wrapped(x)), x)[1])(torch.ones(2))
    assert (found, _torch.is_wrapped(torch.ones(2))) == ([True], False)


def test_forward_hooks():
    layer = nn.Identity()
    assert not _torch.hooks_see_arguments(layer)
    with nn.modules.module.register_module_forward_pre_hook(print):
        assert _torch.hooks_see_arguments(layer)
    layer.register_forward_hook(min)
    assert _torch.hooks_see_arguments(layer) and not _torch.hooks_see_keywords(layer)
    layer.register_forward_pre_hook(max, with_kwargs=True)
    with nn.modules.module.register_module_forward_hook(print):
        assert _torch.forward_hooks_of(layer) == [print, max, min]
    assert _torch.hooks_see_keywords(layer)


def test_disabling_modules():
    def caller():
        return inspect.currentframe().f_back.f_globals["__name__"]

    assert _torch.disable_dynamo(caller)() in _torch.DISABLING_MODULES


def test_forget_hooks_that_calls_ignore():
    layer = nn.Identity()
    layer.register_state_dict_pre_hook(lambda *args: None)
    layer.register_load_state_dict_post_hook(lambda *args: None)
    layer.register_full_backward_hook(lambda *args: None)
    _torch.forget_hooks_that_calls_ignore(layer)
    assert isinstance(pickle.loads(pickle.dumps(layer)), nn.Identity)


def test_names_used_inside_an_export():
    asked = []

    def answer(op, args, kwargs):
        asked.append(op)
        return _torch.fake_tensor(args[0], [7], [1]) if op is aten.sin.default else None

    class Model(nn.Module):
        def forward(self, x):
            assert isinstance(x, _torch.FakeTensor) and _torch.traced_node(x).op == "placeholder"
            assert isinstance(_torch.traced_root(), nn.Module)
            with _torch.outside_tracing():
                assert torch.ones(3).sum().item() == 3
            workarounds.answer_first(_torch.fake_mode_of([x]), answer)
            with _torch.decomposing({aten.cos.default: torch.sin}):
                y = x.cos()
            assert y.shape == (7,)
            return y

    graph = torch.export.export(Model(), (torch.ones(3),), strict=False).graph
    assert [node.target for node in graph.nodes if node.op == "call_function"] == [aten.sin.default]
    assert aten.sin.default in asked
    assert _torch.DispatchMode is TorchDispatchMode


def test_fake_view():
    def read(x):
        with _torch.outside_tracing():
            view = _torch.fake_view(x, [2], [3])
        assert (view.shape, view.stride(), _torch.memory_of(view)) == ((2,), (3,), _torch.memory_of(x))

    traced_sizes(read, torch.ones(9))


def test_without_memory_formats():
    def noted_format():
        graph = make_fx(torch.sin, tracing_mode="fake")(torch.ones(3)).graph
        return graph.find_nodes(op="call_function", target=aten.sin.default)[0].meta["tensor_meta"].memory_format

    with workarounds.without_memory_formats():
        assert noted_format() is None
    assert noted_format() == torch.contiguous_format


def test_wrap_reasoning():
    called = set()

    def wrap(function):
        return lambda *args, **kwargs: called.add(function.__name__) or function(*args, **kwargs)

    def read(x):
        workarounds.wrap_reasoning(_torch.fake_mode_of([x]), wrap)
        assert x.shape[0] // 2 > 2

    traced_sizes(read, torch.ones(9))
    assert called == {"simplify", "evaluate_expr"}


def test_working_out_fakes(fresh_dynamo):
    found = []

    def backend(module, examples):
        def compiler(graph, inputs):
            [x] = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder") if node.users]
            with _torch.working_out_fakes():
                found.extend(map(_torch.depends_on_data, [x.sin(), (x, x.nonzero()), x.shape[0], x.sum().item()]))
            return graph

        return _torch.compile_functional(module, examples, compiler)

    torch.compile(lambda x: x + 1, backend=backend, dynamic=True, fullgraph=True)(torch.ones(3))
    assert found == [False, True, False, True]


def test_check_inductor_options():
    _torch.check_inductor_options({"freezing": True})
    assert not _torch.inductor_freezes()
    with pytest.raises(AttributeError, match="no_such_option"):
        _torch.check_inductor_options({"no_such_option": True})
