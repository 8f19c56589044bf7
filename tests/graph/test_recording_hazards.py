"""All the ways in which a deferred call could be told from one that ran at once."""

import copy
import io
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, accelerated_pair, assert_matches, conv, flushes
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.dlpack import from_dlpack, to_dlpack

import torch_armops as armops
from torch_armops._ops import changes

pytestmark = pytest.mark.usefixtures("either_pace")


def net(function):
    return Net(function, layer=nn.Linear(6, 6), conv=conv(), table=nn.Embedding(5, 6))


def assert_like_stock(function, shape=(4, 6), calls=3):
    """Several calls, since the first is watched more closely. Each has the same seed in both models."""
    fast, stock = accelerated_pair(net(function))
    for seed in range(calls):
        x = torch.randn(shape)
        assert_matches(*[lambda x, m=m, seed=seed: (torch.manual_seed(seed), m(x), x)[1:] for m in (fast, stock)], x)
    return fast


def test_results_are_pending_inside_and_plain_outside():
    seen = []
    model = armops.accelerate(net(lambda m, x: seen.append(type(y := m.layer(x)).__name__) or y))
    with torch.no_grad():
        assert [type(model(torch.randn(4, 6))) for _ in range(2)] == [Tensor] * 2 and seen == ["Pending"] * 2


# Writes to what a recorded call reads


def in_a_script(tensor):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has dropped TorchScript")
    torch.jit.CompilationUnit("def double(x: Tensor):\n    x.mul_(2)\n").double(tensor)


def with_overrides_off(tensor):
    with torch._C.DisableTorchFunction():
        tensor.mul_(2)


def on_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.no_grad()(function), *args).result()


WRITES = {
    "in place": lambda x: x.mul_(2),
    "operator": lambda x: x.__iadd__(1),
    "out": lambda x: torch.add(x, 1, out=x),
    "view": lambda x: x[1].zero_(),
    "setitem": lambda x: x.__setitem__((0, 0), 5),
    "data": lambda x: x.data.neg_(),
    "new data": lambda x: setattr(x, "data", x + 1),
    "inplace=True": lambda x: F.relu(x, inplace=True),
    "copy_": lambda x: x.copy_(x.flip(0)),
    "foreach": lambda x: torch._foreach_mul_([x], 2),
    "aten": lambda x: torch.ops.aten.mul_(x, 2),
    "init": lambda x: nn.init.constant_(x, 3),
    "numpy": lambda x: x.detach().numpy().fill(1),
    "running statistics": lambda x: F.batch_norm(torch.eye(6), x[0], x[1].abs(), training=True),
    "TorchScript": in_a_script,
    "overrides off": with_overrides_off,
    "another thread": lambda x: on_another_thread(Tensor.mul_, x, 2),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("target", ["input", "weight", "pending"])
def test_a_call_sees_the_values_from_before_a_write(write, target):
    def forward(m, x):
        x = m.layer(x) if target == "pending" else x
        before = m.layer(x)
        WRITES[write](m.layer.weight if target == "weight" else x)
        return before, m.layer(x), x

    assert_like_stock(forward)


@pytest.mark.parametrize("target", ["input", "weight"])
@torch.no_grad()
def test_an_older_array_writes_in_mid_call(target):
    def forward(m, x, array):
        before = m.layer(x)
        array += m.step
        return before, m.layer(x)

    def results(model):
        x = torch.ones(4, 6)
        array = (model.layer.weight.detach() if target == "weight" else x).numpy()
        return [setattr(model, "step", step) or model(x, array) for step in (0, 0, 1, 0, 2)]

    torch.testing.assert_close(*map(results, accelerated_pair(net(forward))))


@torch.no_grad()
def test_an_unseen_write_is_noticed_in_a_warm_up_on_zeros():
    fast, stock = accelerated_pair(net(lambda m, x: (m.layer(x), with_overrides_off(x))[0]))
    for x in (torch.zeros(4, 6), torch.randn(4, 6)):
        torch.testing.assert_close(fast(x.clone()), stock(x.clone()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_method", [False, True])
def test_a_script_that_first_writes_in_a_later_call(mode, is_method):
    write = in_a_script
    if is_method and hasattr(torch.jit, "script"):
        write = torch.jit.script(nn.ReLU(inplace=True))
    fast, stock = accelerated_pair(net(lambda m, x, writes: (m.layer(x), writes and write(x))[0]))
    x = torch.randn(4, 6)
    with mode():
        for writes in (False, False, False, True, True):
            torch.testing.assert_close(fast(x.clone(), writes), stock(x.clone(), writes))


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "grow", [Tensor.resize_, torch.ops.aten.resize_.default, lambda x, sizes: torch.zeros(sizes, out=x)]
)
@torch.no_grad()
def test_a_buffer_grows_inside(grow):
    def forward(m, x):
        before = m.layer(x) * m.scale[0]
        grow(m.scale, [2 * len(m.scale)]).fill_(len(m.scale))
        return before, m.layer(x) * m.scale[-1]

    model = net(forward)
    model.register_buffer("scale", torch.ones(1))
    fast, stock = accelerated_pair(model)
    for x in torch.randn(3, 4, 6):
        torch.testing.assert_close(fast(x), stock(x))


@torch.no_grad()
def test_a_weight_takes_the_memory_that_another_gave_up(monkeypatch):
    """As when blocks are offloaded in turn. The allocator decides on that, so here two storages report one address."""
    first, second = torch.ones(4), torch.zeros(4)
    monkeypatch.setattr(changes, "_storage_address", lambda _: 1)
    state = changes.watch(first)[1]
    assert changes.watch(second)[1] is not state and state.has_ended


# Aliases


def write_to_the_base(m, x):
    y = m.conv(x)
    views = y[:, 1], y.flatten(2), y.permute(0, 2, 3, 1)
    y.relu_()
    return y, *views


def write_to_a_view(m, x):
    y = m.conv(x)
    y[:, :2] *= 2
    y.chunk(2, 1)[1].sigmoid_()
    return y


def write_to_a_view_whose_base_is_gone(m, x):
    rows, strip = m.conv(x).flatten(1), m.conv(x)[..., 1:3]
    return rows.add_(1), strip.add_(1)


def write_after_a_read(m, x):
    y = m.conv(x)
    same, copied, read = y.contiguous().float(), y.clone(), y * 2
    y += 1
    return y, same, copied, read


@pytest.mark.parametrize(
    "forward", [write_to_the_base, write_to_a_view, write_to_a_view_whose_base_is_gone, write_after_a_read]
)
def test_writes_show_through_aliases_alone(forward):
    assert_like_stock(forward, (2, 4, 5, 5))


@torch.no_grad()
def test_results_share_memory_as_in_stock():
    def forward(m, x):
        y = m.conv(x)
        joined = torch.cat([y, y.relu()], 1)
        copies = y.clone(), torch.cat([y]), y * 1, y.to(y.dtype, copy=True), (m.conv.bias + 0), torch.cat([x * m.one])
        return x, x[0], y, y[1:, 2], y.mT, y.detach(), y.mT.reshape(2, -1), joined, joined[:, :4], *copies

    def describe(tensors):
        memories = [each.untyped_storage().data_ptr() for each in tensors]
        return [(memories.index(at), x.stride(), x.storage_offset()) for x, at in zip(tensors, memories, strict=True)]

    fast, stock = accelerated_pair(Net(forward, conv=conv(), one=torch.ones(())))
    x = torch.randn(2, 4, 5, 5)
    for _ in range(3):
        results = fast(x)
        assert describe(results) == describe(stock(x))
        torch.testing.assert_close(results, stock(x))
        for result in results[2:]:
            result.zero_()


def test_a_result_may_be_written_to_with_gradients():
    model = armops.accelerate(net(lambda m, x: (y := m.conv(x), y[0])).requires_grad_(False))
    for result in model(torch.randn(2, 4, 5, 5))[::-1]:
        assert result.add_(torch.ones((), requires_grad=True)).requires_grad


@torch.no_grad()
def test_a_detached_result_is_no_view():
    model = armops.accelerate(net(lambda m, x: (y := m.layer(x), y.detach(), m.layer(x).flatten().detach())))
    attached, *detached = model(torch.randn(4, 6))
    attached.requires_grad_()
    assert not any(each.requires_grad or each.detach_().requires_grad for each in detached)


def test_a_subclass_gives_its_own_sizes():
    class Packed(Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return 7 if function is Tensor.numel else super().__torch_function__(function, types, args, kwargs)

    assert_like_stock(lambda m, x: m.layer(x) * torch.ones(3).as_subclass(Packed).numel())


def test_attributes_and_weak_references_stay_with_their_tensor():
    def forward(m, x):
        y, dropped = m.layer(x), m.layer(x)
        assert not vars(y) and not vars(dropped)
        y.label = dropped.label = "seen"
        m.references = weakref.ref(y), weakref.ref(m.layer(x))
        return y

    model = armops.accelerate(net(forward))
    for _ in range(3):
        with torch.no_grad():
            y = model(torch.randn(4, 6))
        assert y.label == "seen" and model.references[0]() is y and model.references[1]() is None


# Code that needs the values


@torch.library.custom_op("armops_tests::through_numpy", mutates_args=())
def through_numpy(x: Tensor) -> Tensor:
    return torch.from_numpy(x.numpy() * 2)


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        return F.linear(x, weight)

    @staticmethod
    def backward(context, gradient):
        return None, torch.full((6, 6), 2.0)


def scripted(y):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has dropped TorchScript")
    source = "def both(x: Tensor):\n    x.add_(1)\n    return x * x + x, x\n"
    return [each + 0 for each in torch.jit.CompilationUnit(source).both(y)]


def saved(y):
    file = io.BytesIO()
    torch.save(y, file)
    return torch.load(io.BytesIO(file.getvalue()))


def without_overrides(function):
    def read(y):
        with torch._C.DisableTorchFunction():
            return function(y)

    return read


READS = {
    "another thread": lambda y: on_another_thread(lambda: y * 2),
    "another thread's list": lambda y: on_another_thread(lambda: torch.tensor(y.tolist())),
    "TorchScript": scripted,
    "custom operator": through_numpy,
    "data_ptr": lambda y: torch.tensor(
        np.ctypeslib.as_array((np.ctypeslib.ctypes.c_float * 24).from_address(y.data_ptr()))
    ),
    "DLPack": lambda y: torch.from_dlpack(y),
    "DLPack's capsule": lambda y: from_dlpack(to_dlpack(y)),
    "NumPy": lambda y: torch.tensor(np.asarray(y) + np.from_dlpack(y)),
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "save": saved,
    "deepcopy": lambda y: copy.deepcopy({"y": y})["y"],
    "copy": copy.copy,
    "subclass": lambda y: Tensor._make_subclass(Tagged, y).as_subclass(Tensor),
    "parameter": lambda y: nn.Parameter(y).detach(),
    "tensor": lambda y: torch.as_tensor([y[0, 0], y[1, 1]]),
    "repr": lambda y: "Pending" in repr(y) or "Pending" in f"{y}",
    "index": lambda y: [10, 20, 30, 40, 50, 60][y[0].argmax()],
    "iteration": lambda y: [row * 2 for row in y],
    "overrides off": without_overrides(lambda y: y * 2),
    "overrides off, NumPy": without_overrides(lambda y: torch.tensor(y.numpy())),
    "compiled": lambda y: torch.compile(lambda y: y.sin() + 1, backend="eager", fullgraph=True)(y),
    "vmap": torch.vmap(lambda row: row.softmax(0)),
}


@pytest.mark.parametrize("read", READS)
def test_a_pending_tensor_has_its_values_for(read):
    assert_like_stock(lambda m, x: (READS[read](y := m.layer(x)), m.layer(y)))


@torch.no_grad()
def test_a_foreign_read_that_was_not_noticed_raises_and_then_is():
    model = armops.accelerate(net(lambda m, x, foreign: (to_dlpack if foreign else abs)(m.layer(x).abs())))
    x = torch.randn(4, 6)
    for _ in range(3):
        expected = model(x, False)
    with pytest.raises(RuntimeError, match="data pointer"):
        model(x, True)
    torch.testing.assert_close(from_dlpack(model(x, True)), expected)
    assert any("never recorded" in row.reason and "to_dlpack" in row.reason for row in armops.explain(model, (x, True)))


@pytest.mark.slow
def test_a_pybind_extension_reads_the_values(tmp_path):
    from torch.utils.cpp_extension import load_inline

    source = "float first(torch::Tensor x) { return *static_cast<const float*>(x.const_data_ptr()); }"
    reader = load_inline("reader", source, functions="first", build_directory=str(tmp_path))
    assert_like_stock(lambda m, x: m.layer(x) * reader.first(m.layer(x)))


def test_threads_take_each_others_pending_tensors():
    def forward(m, x):
        with ThreadPoolExecutor(2) as pool:
            futures = []
            for _ in range(30):
                x = m.layer(x).tanh()
                futures.append(pool.submit(torch.cos, x))
            return [future.result() for future in futures]

    assert_like_stock(forward)


# Errors

FAILURES = {
    "shapes": lambda m, y: y + torch.ones(5),
    "view": lambda m, y: y.T.view(-1),
    "linear": lambda m, y: m.layer(y[:, :5]),
    "types": lambda m, y: y @ torch.ones(6, 2, dtype=torch.float64),
    "dimension": lambda m, y: y.softmax(2),
    "select": lambda m, y: y[4],
    "index": lambda m, y: y[torch.tensor([0, 4])],
    "computed index": lambda m, y: m.table(y.argmax(1) + 5),
    "embedding": lambda m, y: m.table(torch.tensor([0, -1])),
    "overflow": lambda m, y: y.masked_fill(y > 0, 1e300),
    "cast in place": lambda m, y: y.long().add_(y),
    "overlap": lambda m, y: y[:1].expand(4, 6).add_(1),
    "zero": lambda m, y: y.long() // 0,
    "window": lambda m, y: F.conv1d(y[None], torch.ones(1, 4, 7)),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_an_error_comes_on_its_own_line(failure):
    def forward(m, x):
        y = m.layer(x)
        try:
            FAILURES[failure](m, y)
        except (RuntimeError, IndexError) as error:
            return y, type(error), str(error)
        raise AssertionError("it did not fail")

    assert_like_stock(forward)


@torch.no_grad()
def test_an_exception_leaves_what_was_stored_with_its_values():
    def forward(m, x):
        m.kept = m.layer(x).relu()
        raise KeyError("late")

    (fast, stock), x = accelerated_pair(net(forward)), torch.randn(4, 6)
    for model in (fast, fast, stock):
        with pytest.raises(KeyError, match="late"):
            model(x)
    assert type(fast.kept) is Tensor and torch._C._len_torch_function_stack() == 0
    torch.testing.assert_close(fast.kept, stock.kept)


# Modes


def draws(m, x):
    y = m.layer(x)
    return torch.rand(3), F.dropout(y, 0.5), torch.randn_like(m.layer(y).T), y.new_empty(2).normal_(), torch.rand(3)


def with_gradients(m, x):
    y = m.layer(x)
    with torch.enable_grad():
        z = m.layer(y).square().sum()
        doubled = Doubles.apply(y * 2, m.layer.weight).sum()
        return y, *torch.autograd.grad(z, m.layer.weight), *torch.autograd.grad(doubled, m.layer.weight)


def in_inference_mode(m, x):
    before = m.layer(x)
    with torch.inference_mode():
        inside = m.layer(before)
    after = m.layer(inside)
    return [
        (each, each.is_inference(), on_another_thread(Tensor.tolist, each) and each.is_inference())
        for each in (before, inside, after)
    ]


def with_autocast(m, x):
    y = m.layer(x) * 8
    with torch.autocast("cpu"):
        return y, F.linear(y.round(), m.layer.weight.sign())


def with_tangents(m, x):
    y = m.layer(x)
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(m.layer(forward_ad.make_dual(y, x))))


def with_another_default_type(m, x):
    signs = m.layer(x) > 0
    torch.set_default_dtype(torch.float64)
    try:
        return signs * 0.1, signs / 3
    finally:
        torch.set_default_dtype(torch.float32)


class Negates(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return -result if function is torch.relu else result


class Halves(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        return result / 2 if op is torch.ops.aten.relu.default else result


class Tagged(Tensor):
    pass


def with_modes(m, x):
    y = torch.relu(m.layer(x))
    with Negates():
        z = torch.relu(m.layer(y))
    with Halves():
        halved = torch.relu(z + 1)
    with torch.device("meta"):
        devices = torch.ones(1).device.type, m.layer(halved).device.type
    return y, z, halved, devices, type(m.layer(y) + x.as_subclass(Tagged)), type(m.layer(y).as_subclass(Tagged))


@pytest.mark.parametrize(
    "forward",
    [draws, with_gradients, in_inference_mode, with_autocast, with_tangents, with_another_default_type, with_modes],
)
def test_modes_that_change_inside(forward):
    assert_like_stock(forward)


def test_a_default_type_that_changes_before_the_flush():
    def forward(m, x):
        halves = (m.layer(x) > 0) * 0.5
        torch.set_default_dtype(torch.float64)
        try:
            return halves.sum().item(), halves
        finally:
            torch.set_default_dtype(torch.float32)

    assert_like_stock(forward)


@pytest.mark.parametrize("mode", [Negates, Halves])
def test_a_mode_outside_sees_every_call(mode):
    fast, stock = accelerated_pair(net(lambda m, x: torch.relu(m.layer(x))))
    with mode():
        assert_matches(fast, stock, torch.randn(4, 6))


def test_the_default_device_stops_nothing():
    fast, stock = accelerated_pair(net(lambda m, x: m.layer(x).relu()))
    with torch.device("cpu"):
        assert_matches(fast, stock, x := torch.randn(4, 6))
        assert [row.fused for row in armops.explain(fast, x)] == [("relu",), ()]


def test_other_threads_run_stock_torch_meanwhile():
    def forward(m, x):
        y, seen = m.layer(x), []
        thread = threading.Thread(
            target=lambda: seen.append((type(F.linear(x, x)), torch._C._len_torch_function_stack()))
        )
        thread.start()
        thread.join()
        return y, seen[0]

    assert_like_stock(forward)


# torch's fast paths


def encoder(**options):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **options).eval()


PADDINGS = {
    "on the right": torch.arange(5) >= torch.tensor([[4], [2]]),
    "on the left": torch.arange(5) < torch.tensor([[1], [2]]),
    "all of one": torch.arange(5) >= torch.tensor([[5], [0]]),
}


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("options", [{}, {"norm": nn.LayerNorm(16)}, {"enable_nested_tensor": False}], ids=str)
@torch.no_grad()
def test_a_padded_encoder_gives_stocks_values(padding, options):
    def forward(m, x):
        return m.encoder(m.first(x), src_key_padding_mask=PADDINGS[padding])

    fast, stock = accelerated_pair(Net(forward, first=nn.Linear(16, 16), encoder=encoder(**options)))
    for x in torch.randn(2, 2, 5, 16):
        expected = stock(x)  # It has NaN for a sequence that is all padding, unless it drops that.
        torch.testing.assert_close(fast(x)[expected.isfinite()], expected[expected.isfinite()], rtol=0, atol=2e-5)


@torch.no_grad()
def test_an_encoder_outside_the_model_and_a_mask_of_any_numbers():
    outside, padding, mask = encoder(), PADDINGS["on the right"], torch.eye(5).roll(1, 0) / 2
    for forward in (lambda m, x: outside(m.first(x), src_key_padding_mask=padding), lambda m, x: m.own(x, mask)):
        fast, stock = accelerated_pair(Net(forward, first=nn.Linear(16, 16), own=encoder()))
        for x in torch.randn(2, 2, 5, 16):
            torch.testing.assert_close(fast(x), stock(x), rtol=0, atol=2e-5)


def test_attention_without_a_mask_needs_no_flush():
    fast, stock = accelerated_pair(encoder())
    assert_matches(fast, stock, x := torch.randn(2, 5, 16))
    assert flushes(fast, x) == []
