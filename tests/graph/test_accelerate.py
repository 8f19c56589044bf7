"""`accelerate`: the model stays itself, follows every change, and runs fused wherever it can."""

import copy
import ctypes
import gc
import inspect
import io
import math
import pickle
import pickletools
import re
import threading
import typing
import weakref

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, assert_matches, conv, flushes, norm, operators_run
from graph_helpers import accelerated_pair as pair
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torch_armops as armops

pytestmark = pytest.mark.usefixtures("at_first_sight")
UNFUSED = {"aten::convolution", "aten::addmm", "aten::batch_norm", "aten::native_batch_norm", "aten::relu"}


class Block(nn.Module):
    def __init__(self, channels=4):
        super().__init__()
        self.conv, self.norm, self.gain = conv(channels, channels), norm(channels), 1.0
        self.eval()

    def forward(self, x, shift=0.0):
        return self.norm(self.conv(x)).relu() * self.gain + shift


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.block, self.head = conv(), norm(4), Block(), nn.Linear(4, 3)
        self.eval()

    def forward_features(self, x):
        return self.block(self.norm(self.stem(x)).relu())

    def forward(self, x, *, pooled=True):
        features = self.forward_features(x)
        return self.head(features.mean((2, 3))) if pooled else features

    def generate(self, x, steps):
        for _ in range(steps):
            x = self.block(x)
        return x


@pytest.fixture
def x():
    return torch.randn(2, 4, 6, 6)


def assert_fused(function, *args):
    names = set(operators_run(function, *args))
    assert not UNFUSED & names and any(name.startswith("arm::") for name in names)


def test_every_way_in_is_fused(x):
    fast, stock = pair(Backbone())
    for call in (
        lambda m: m(x),
        lambda m: m.forward(x=x, pooled=False),
        lambda m: m.forward_features(x),
        lambda m: m.generate(x, 3),
    ):
        assert_matches(lambda call=call: call(fast), lambda call=call: call(stock))
        assert_fused(call, fast)
    with torch.inference_mode():
        assert_matches(fast, stock, x)


def test_model_stays_itself_and_trains(x):
    stock = Backbone()
    model = copy.deepcopy(stock)
    parameters = list(model.parameters())
    assert armops.accelerate(model) is model and type(model) is Backbone and type(model.block) is Block
    assert list(model.state_dict()) == list(stock.state_dict())
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert inspect.signature(model.forward) == inspect.signature(stock.forward)
    assert_matches(model, stock, x)
    for each in (model, stock):
        each.train()
        each(x).square().sum().backward()
        torch.optim.SGD(each.parameters(), 0.01).step()
        each.eval()
    torch.testing.assert_close(model.state_dict(), stock.state_dict())
    assert_matches(model, stock, x)


def test_frozen_weights_need_no_no_grad_and_still_pass_gradients(x):
    fast, stock = pair(Block().requires_grad_(False))
    fast(x)
    with torch.profiler.profile() as profile:
        fast(x)
    assert not UNFUSED & {event.name for event in profile.events()}
    x.requires_grad_()
    torch.testing.assert_close(*[torch.autograd.grad(each(x).sum(), x) for each in (fast, stock)])
    fast, stock = pair(Net(lambda m, xs: m.block(xs[0]), block=stock))
    torch.testing.assert_close(*[torch.autograd.grad(each([x]).sum(), x) for each in (fast, stock)])


def test_checkpoint_draws_the_same_dropout_twice(x):
    def gradient(model):
        torch.manual_seed(1)
        return (
            torch.autograd.backward(
                checkpoint(model, y := x.clone().requires_grad_(), use_reentrant=True).square().sum()
            )
            or y.grad
        )

    torch.testing.assert_close(*map(gradient, pair(nn.Sequential(conv(), nn.Dropout(), conv()))))


def test_changed_weights_are_noticed():
    (fast, stock), x = pair(Block(32)), torch.randn(1, 32, 5, 5)
    other, values = Block(32).state_dict(), torch.randn(32, 32, 3, 3)
    for change in (
        lambda m: None,
        lambda m: m.conv.weight[3, 5, 1].add_(4),
        lambda m: m.norm.running_var.mul_(2),
        lambda m: m.load_state_dict(other),
        lambda m: m.conv.weight.data.mul_(-2),
        lambda m: m.norm.weight.data[17].zero_(),
        lambda m: setattr(m.conv.weight, "data", values.clone()),
        lambda m: setattr(m.conv, "weight", nn.Parameter(values * 3)),
        lambda m: m.conv.weight.data[9, 9, 1, 1].fill_(50),
    ):
        with torch.no_grad():
            change(fast), change(stock)
        assert_matches(fast, stock, x)


def test_a_filter_pruned_through_data_is_noticed():
    stock, x = nn.Sequential(nn.Conv2d(16, 128, 3), nn.ReLU()).eval(), torch.randn(1, 16, 8, 8)
    fast = armops.accelerate(copy.deepcopy(stock))
    with torch.no_grad():
        fast(x)
        for channel in range(10):
            fast[0].weight.data[channel] = 0
            stock[0].weight.data[channel] = 0
            torch.testing.assert_close(fast(x), stock(x), rtol=0, atol=1e-4)


def test_a_write_in_inference_mode_is_noticed():
    class Gallery(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Linear(32, 128)
            self.register_buffer("faces", torch.zeros(100, 128))

        def enrol(self, person, x):
            self.faces[person] = F.normalize(self.embed(x))[0]

        def forward(self, x):
            return F.normalize(self.embed(x)) @ self.faces.T

    with torch.inference_mode():
        model, face = armops.accelerate(Gallery().eval()), torch.randn(1, 32)
        model(face)
        model.enrol(3, face)
        assert model(face).argmax() == 3


def test_a_replaced_buffer_is_noticed():
    class Ablated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(16, 3072)
            self.register_buffer("mask", torch.ones(3072))

        def forward(self, x):
            return self.layer(x) * self.mask

    model, x = armops.accelerate(Ablated().eval()), torch.randn(2, 16)
    with torch.no_grad():
        for unit in range(30):
            model.mask = None  # The next mask may get this one's address.
            model.mask = torch.ones(3072).index_fill_(0, torch.tensor(unit), 0)
            assert not model(x)[:, unit].any(), f"unit {unit} is not switched off"


@torch.no_grad()
def test_a_small_buffer_may_be_resized_and_written_through_a_pointer(x):
    stock = Net(lambda m, x: m.conv(x) * m.gains.sum(), conv=conv())
    stock.register_buffer("gains", torch.ones(2))
    fast = armops.accelerate(copy.deepcopy(stock))
    for size in (3, 900):
        assert_matches(fast, stock, x)
        pointers = [model.gains.resize_(size).fill_(1).data_ptr() for model in (fast, stock)]
        for value in (2, 3):
            assert_matches(fast, stock, x)
            for pointer in pointers:
                ctypes.c_float.from_address(pointer).value = value
    assert_matches(fast, stock, x)


def test_weights_made_in_inference_mode(x):
    with torch.inference_mode():
        fast, stock = pair(Block())
        for _ in range(2):
            assert_matches(fast, stock, x)
            fast.conv.weight.mul_(2), stock.conv.weight.mul_(2)


def test_values_that_rule_a_fold_out(x):
    fast, stock = pair(Net(lambda m, x: m.conv(x) / m.divisor, conv=conv(), divisor=torch.ones(4, 1, 1)))
    for divisor in (2.0, 0.0, 3.0):
        with torch.no_grad():
            fast.divisor[1] = stock.divisor[1] = divisor
            torch.testing.assert_close(fast(x), stock(x))


def test_changed_python_is_noticed(x):
    (fast, stock), replacement = pair(Backbone()), conv(4, 4, 1)
    for change in (
        lambda m: None,
        lambda m: setattr(m.block, "gain", 3.0),
        lambda m: setattr(m.block, "conv", copy.deepcopy(replacement)),
        lambda m: m.stem.register_forward_hook(lambda module, args, output: output * 2),
        lambda m: m.block.register_forward_pre_hook(lambda module, args: args[0] + 1),
        lambda m: setattr(m.block, "forward", m.block.conv.forward),
    ):
        change(fast), change(stock)
        assert_matches(fast, stock, x)
    assert "aten::convolution" not in operators_run(fast, x)


def test_hooks_and_state_see_every_call():
    def forward(m, x):
        m.calls += 1
        return m.norm(m.conv(x)) + m.calls

    stock = Net(forward, conv=conv(), norm=norm(4).train())
    stock.register_buffer("calls", torch.zeros(()))
    stock.norm.train()
    fast, seen = armops.accelerate(copy.deepcopy(stock)), {}
    for name, model in (("fast", fast), ("stock", stock)):
        model.conv.register_forward_hook(lambda module, args, output, name=name: seen.update({name: output}))
    for _ in range(3):
        assert_matches(fast, stock, torch.randn(2, 4, 6, 6))
        torch.testing.assert_close(seen["fast"], seen["stock"])
    torch.testing.assert_close(fast.state_dict(), stock.state_dict())


def test_writes_and_aliases_of_inputs(x):
    fast, stock = pair(Net(lambda m, x: (m.conv(x.mul_(2)), x[0], torch.tensor([1.0, 2.0])), conv=conv()))
    assert_matches(fast, stock, x)
    with torch.no_grad():
        _, view, literal = fast(written := x.clone())
        literal.zero_()
        assert torch.equal(written, 2 * x) and view.data_ptr() == written.data_ptr() and fast(x)[2].sum() == 3


def test_range_as_a_calls_arguments(x):
    def listed(*dims, **options):
        return list(dims)

    def forward(m, x):
        return m.conv(x).sum(listed(*range(2, x.dim()))), x.amax(listed(*range(1, 3), unused=True))

    assert_matches(*pair(Net(forward, conv=conv())), x)


def test_a_tensor_as_a_fill_value(x):
    def forward(m, x):
        return m.conv(m.conv(x) + x.new_full(x.shape[2:], x[0, 0, 0, 0], dtype=x.dtype))

    fast, stock = pair(Net(forward, conv=conv()))
    assert_matches(fast, stock, x)
    assert_matches(fast, stock, x + 1)


def test_a_fill_value_that_does_not_fit_still_raises(x):
    fast, _ = pair(Net(lambda m, x: m.conv(x) + x.new_full((1,), x.max(), dtype=torch.uint8), conv=conv()))
    with torch.no_grad(), pytest.raises(RuntimeError, match="without overflow"):
        fast(x + 300)


def test_one_seed_gives_stock_draws(x):
    model = Net(lambda m, x: F.dropout(m.conv(x)) + torch.randn_like(m.conv(x + 1)), conv=conv())
    assert_matches(*[lambda each=each: (torch.manual_seed(0), each(x))[1] for each in pair(model)])


def test_transformer_layers_do_not_hide_in_torchs_fast_path():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    (fast, stock), x = pair(nn.TransformerEncoder(layer, 2).eval()), torch.randn(2, 5, 16)
    assert_matches(fast, stock, x)
    assert_fused(fast, x)
    assert not flushes(fast, x) and torch.backends.mha.get_fastpath_enabled()


def test_conv1d_beside_a_recurrent_layer():
    model = Net(lambda m, x: m.lstm(m.conv(x).permute(2, 0, 1))[0], conv=nn.Conv1d(4, 4, 3), lstm=nn.LSTM(4, 4))
    assert_matches(*(models := pair(model)), x := torch.randn(2, 4, 9))
    assert "aten::convolution" not in operators_run(models[0], x)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, saved_and_loaded, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_are_accelerated_and_stand_alone(duplicate, x):
    fast, stock = pair(Block())
    other = duplicate(fast)
    other.gain = stock.gain = 5.0
    assert_matches(other, stock, x)
    assert_fused(other, x)
    assert fast.gain == 1 and fast.forward.module is fast and vars(other).keys() == vars(fast).keys()


def test_a_pickle_names_one_function_of_ours():
    with_names = [text for _, text, _ in pickletools.genops(pickle.dumps(armops.accelerate(Block()), 2)) if text]
    ours = {text for text in with_names if isinstance(text, str) and text.startswith("torch_armops")}
    assert ours == {"torch_armops._api.entries new_accelerated", "torch_armops.nn Conv2d"}


def test_flop_counter_counts_what_it_does_in_stock(x):
    def count(model):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(x)
        return counter.get_total_flops()

    stock = nn.Sequential(conv(groups=2), nn.Flatten(2), nn.ConvTranspose1d(4, 2, 3), nn.Linear(38, 4)).eval()
    assert count(armops.accelerate(copy.deepcopy(stock))) == count(armops.convert(copy.deepcopy(stock))) == count(stock)


def test_a_layer_keeps_its_own_algorithm(x):
    model = armops.accelerate(nn.Sequential(conv(32, 32), armops.nn.Conv2d(32, 32, 3, algorithm="direct")).eval())
    with torch.no_grad():
        features = torch.randn(1, 32, 20, 20)
        first = armops.accelerate(nn.Sequential(model[0]))(features)
        assert torch.equal(model(features), model[1](first))


def test_models_inside_one_another_keep_their_settings(x):
    inner, stock = pair(Block(), precision="bfloat16")
    outer = Net(lambda m, x: (m.first(x), inner(x + 0)), first=copy.deepcopy(stock))
    with torch.no_grad():
        exact, rounded = armops.accelerate(outer)(x)
        torch.testing.assert_close(exact, stock(x))
        assert torch.equal(rounded, inner(x)) and not torch.equal(rounded, exact)


def test_a_frozen_module_inside_runs_as_it_does_alone(x):
    frozen = armops.optimize(Block(), x)
    model = armops.accelerate(Net(lambda m, x: m.frozen(m.conv(x)), conv=conv(), frozen=frozen))
    assert_matches(model, lambda x: frozen(model.conv(x)), x)
    assert operators_run(model, x).count("arm::_stretch") == 2


def test_forward_can_be_inspected_as_a_method():
    class Annotated(nn.Sequential):
        def forward(self, x: "torch.Tensor", scale: float = 2.0, *, flag=False):
            return super().forward(x)

    fast, stock = pair(Annotated(conv()))
    assert fast.forward.__self__ is fast and fast.forward.__func__ is Annotated.forward
    for read in (inspect.getfullargspec, inspect.signature, typing.get_type_hints, lambda f: f.__qualname__):
        assert read(fast.forward) == read(stock.forward)


def test_restore(x):
    stock = Backbone()
    model = armops.accelerate(armops.accelerate(copy.deepcopy(stock)), fast_math=True)
    assert_matches(model, stock, x)
    assert armops.restore(model) is model
    assert [(type(m), vars(m).keys()) for m in model.modules()] == [(type(m), vars(m).keys()) for m in stock.modules()]
    assert_matches(model, stock, x, tolerance=0)
    assert b"armops" not in pickle.dumps(model)


def test_forward_that_the_instance_sets(x):
    model = Backbone()
    model.forward = model.forward_features
    fast = armops.accelerate(copy.deepcopy(model))
    assert_matches(copy.deepcopy(fast), model, x)
    assert armops.restore(fast).forward == fast.forward_features
    fast = armops.accelerate(Backbone())
    fast.forward = fast.forward_features
    assert armops.restore(fast).forward == fast.forward_features


def test_python_that_reads_values(x, capsys):
    def forward(m, x):
        x = m.norm(m.first(x)).relu()
        if x.sum() > 0:
            print("positive")
        return m.loop(m.norm(m.second(x)).relu())

    def loop(m, x):
        for block in m.blocks:
            x = block(x) / max(x.flatten().tolist())
        return x

    inner = Net(loop, blocks=nn.ModuleList([Block(), Block()]))
    fast, stock = pair(Net(forward, first=conv(), second=conv(), norm=norm(4), loop=inner))
    assert_matches(fast, stock, x)
    assert_fused(fast, x)
    assert capsys.readouterr() == ("positive\n" * 3, "")
    rows = armops.explain(fast, x)
    layers = [row.name for row in rows if row.operator == "conv2d" and row.fused]
    assert layers == ["first", "second", "loop.blocks.0.conv", "loop.blocks.1.conv"]
    assert [re.sub(r":\d+", "", reason).split()[:2] for reason in flushes(fast, x)] == [
        ["test_accelerate.py:", name] for name in ("__bool__", "tolist")
    ]


def test_explain():
    fast, x = armops.accelerate(Classifier(), algorithm="direct"), torch.randn(1, 3, 64, 64)
    rows = armops.explain(fast, x)
    assert (rows[0].name, rows[0].fused) == ("stem.0", ("batch_norm", "relu"))
    assert [row.name for row in rows[-2:]] == ["head", "(Python)"]
    assert sum(row.share for row in rows) == pytest.approx(1) and "winograd" not in repr(rows)
    totals = {total.operator: (total.count, total.is_ours) for total in rows.summary()}
    assert (totals["conv2d"], totals["linear"], totals["(Python)"]) == ((4, True), (1, True), (1, False))
    assert len(repr(rows.summary()).splitlines()) == len(totals) + 1


class PadsLikeTensorFlow(nn.Conv2d):
    def forward(self, x):
        top, left = [max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0) for size in x.shape[2:]]
        return F.conv2d(F.pad(x, (left // 2, left - left // 2, top // 2, top - top // 2)), self.weight, self.bias, 2)


def test_arithmetic_on_sizes():
    fast, stock = pair(nn.Sequential(*[PadsLikeTensorFlow(2, 2, 3) for _ in range(5)]).eval())
    for size in (128, 151, 77, 128, 90):
        assert_matches(fast, stock, x := torch.randn(1, 2, size, size))
        assert_fused(fast, x)


def test_bad_input_raises_and_spoils_nothing(x):
    fast, stock = pair(Backbone())
    with torch.no_grad(), pytest.raises(RuntimeError, match="have 4 channels, but got 3"):
        fast(x[:, :3])
    assert_matches(fast, stock, x)
    assert_fused(fast, x)


def test_autocast_and_another_type(x):
    fast, stock = pair(Block())
    with torch.autocast("cpu"):
        assert_matches(fast, stock, x, tolerance=2e-2)
    assert_matches(fast, stock, x)
    assert_matches(fast.double(), stock.double(), x.double(), tolerance=1e-12)


def test_other_tools_see_the_plain_model(x):
    fast, stock = pair(Backbone())
    assert_matches(armops.optimize(fast, x), stock, x)
    with torch.no_grad():
        assert_matches(torch.export.export(fast, (x,)).module(), stock, x)
    assert_matches(torch.compile(fast, backend="eager", fullgraph=True), stock, x)
    assert_matches(torch.vmap(lambda image: fast(image[None])[0]), stock, x)


def test_threads(x):
    (fast, stock), results = pair(Block()), []

    def work():
        with torch.no_grad():
            results.extend(fast(x) for _ in range(20))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(torch.stack(results), stock(x).expand(60, *x.shape))


def test_weights_are_freed_with_the_model(x):
    fast, stock = pair(Backbone())
    assert_matches(fast, stock, x)
    storage = weakref.ref(fast.stem.weight.untyped_storage())
    del fast
    gc.collect()
    assert storage() is None


def test_bad_arguments(x):
    model = Block()
    for options, message in [
        ({"precision": "int2"}, "precision is 'int2'"),
        ({"algorithm": "fft"}, "algorithm is 'fft'"),
    ]:
        with pytest.raises(ValueError, match=message):
            armops.accelerate(model, **options)
    assert type(model.conv) is nn.Conv2d and "forward" not in vars(model)
    for wrong, message in [(print, "model is a builtin"), (torch.compile(model), "model is compiled")]:
        with pytest.raises(TypeError, match=message):
            armops.accelerate(wrong)
