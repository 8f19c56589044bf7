"""Python that tracing cannot see: hooks, closures, writes to arguments, and the check against the model."""

import collections
import copy
import dataclasses
import functools
import io
import os
import subprocess
import sys
import threading
import types

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, norm, optimized, summary
from torch import nn

import torch_armops as armops
from torch_armops._frontends.export import comparison

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def image(height=4):
    return torch.randn(2, 4, height, 4)


def reopened(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def assert_frozen(model):
    """It is right for other inputs, and stays so in a graph that is traced after the original has changed."""
    with torch.enable_grad():
        model(image())  # What an earlier call stored must not be taken for a constant.
    fast, inputs = armops.optimize(model, (image(),)), [image(), image(1)]
    expected = [model(x) for x in inputs]
    for parameter in model.parameters():
        parameter.zero_()
    torch.testing.assert_close([fast(x) for x in inputs], expected)


# Hooks and closures


def tapped(read):
    return Net(lambda m, x: (m.conv(x), read(m))[1], conv=conv(), seen={}, history=[])


def test_features_stored_through_a_closure():
    model = tapped(lambda m: m.seen["mid"])
    model.conv.register_forward_hook(lambda layer, args, y: model.seen.update(mid=y))
    assert_frozen(model)


@pytest.mark.parametrize(
    "hold",
    [
        lambda store: functools.partial(store),
        lambda store: functools.partial(lambda call, y: call(y), store),
        lambda store: functools.partial(lambda y, calls: calls[0](y), calls=(store,)),
        lambda store: functools.partial(lambda calls, y: calls[0](y), [store]),
    ],
    ids=["function", "argument", "tuple", "list"],
)
def test_features_stored_through_a_closure_in_a_container(hold):
    model = Net(lambda m, x: (m.store(m.conv(x)), m.seen["mid"])[1], conv=conv(), seen={})
    model.store = hold(lambda y: model.seen.update(mid=y))
    assert_frozen(model)


def test_features_stored_through_a_default_argument():
    model = tapped(lambda m: m.mid)
    model.conv.register_forward_hook(lambda layer, args, y, owner=model: setattr(owner, "mid", y))
    assert_frozen(model)


def test_features_stored_through_a_bound_builtin():
    model = tapped(lambda m: m.history.pop())
    store = model.history.append
    model.conv.register_forward_hook(lambda layer, args, y: store(y))
    assert_frozen(model)


def test_features_stored_through_a_global():
    model = tapped(lambda m: m.seen["mid"])
    model.conv.register_forward_hook(eval("lambda layer, args, y: model.seen.update(mid=y)", {"model": model}))
    assert_frozen(model)


def test_features_stored_outside_the_model():
    seen = {}
    model = tapped(lambda m: seen["mid"])
    model.conv.register_forward_hook(lambda layer, args, y: seen.update(mid=y))
    assert_frozen(model)


def test_a_method_that_reaches_the_original_by_another_name(monkeypatch):
    # Beside any other thread, even the test runner's, this model is refused: its changes could not be undone.
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])

    class Tapped(nn.Conv2d):
        def forward(self, x):
            self.seen["mid"] = super().forward(x)
            return model.seen["mid"]

    model = Tapped(4, 4, 1).eval()
    model.seen = {}
    model(image())
    fast = armops.optimize(model, (image(),))
    assert_matches(fast, model, image())
    with pytest.raises(RuntimeError, match="could not be copied"):
        fast(image(1))


def test_wrapped_forward():
    model = nn.Sequential(conv(), conv()).eval()
    first, second = model[0].forward, model[1].forward
    model[0].forward = lambda x: first(x) * 2
    model[1].forward = types.MethodType(lambda self, x: second(x).relu(), model[1])
    assert_frozen(model)


def test_a_weight_that_a_list_holds_too():
    model = Net(lambda m, x: F.conv2d(x, m.held[0]), conv=conv(kernel=1))
    model.held = [model.conv.weight]
    assert_frozen(model)


def test_the_model_and_what_its_hooks_collect_are_left_alone():
    def function(m, x):
        m.calls += 1
        return m.conv(x)

    model, collected = Net(function, conv=conv(), calls=0), []
    model.conv.register_forward_hook(lambda layer, args, y: collected.append(y))
    fast, x = armops.optimize(model, (image(),)), image()
    assert (model.calls, collected) == (0, [])
    assert_matches(fast, model, x)


# What must not be refused


def test_random_draws_pass_and_leave_the_generator_alone():
    def function(m, x):
        y = m.conv(x)
        return F.dropout(y, 0.5, training=True) + torch.randn_like(y), torch.randint(9, (3,)), torch.randperm(5)

    model, x = Net(function, conv=conv()), image()
    before = torch.get_rng_state()
    fast = armops.optimize(model, (x,))
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(fast(x)[0], fast(x)[0])


def test_an_inexact_torch_passes(monkeypatch):
    """The model's convolution is as coarse as oneDNN's in its bfloat16 mode, unless it is given float64."""

    class Coarse(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is torch.ops.aten.convolution.default and args[0].dtype == torch.float32:
                args = (args[0].bfloat16().float(), *args[1:])
            return op(*args, **kwargs or {})

    def run_model(*args, exact=comparison.run_model, **kwargs):
        with Coarse():
            return exact(*args, **kwargs)

    monkeypatch.setattr(comparison, "run_model", run_model)
    optimized(nn.Sequential(conv(), nn.ReLU(), conv()).eval(), image())


@pytest.mark.slow
def test_onednn_in_bfloat16_mode():
    script = """
import torch, torch_armops as armops
layers = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True), torch.nn.Conv1d(64, 64, 3)
armops.optimize(torch.nn.Sequential(*layers).eval(), (torch.randn(2, 64, 256),))
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"DNNL_DEFAULT_FPMATH_MODE": "BF16"}, check=True)


# Arguments and results


@dataclasses.dataclass
class Memory:
    tail: torch.Tensor


def stream_with_a_dict(m, x, cache):
    y = m.conv(torch.cat([cache["layers"][0]["tail"], x], 2))
    cache["layers"][0]["tail"] = x[:, :, -2:]
    cache["last"] = cache.pop("last") + y.mean()
    return y


def stream_with_a_list(m, x, cache):
    cache.append(x[:, :, -2:])
    oldest = cache[0]
    del cache[0]
    return m.conv(torch.cat([oldest, x], 2))


def stream_with_a_dataclass(m, x, cache):
    y, cache.tail = m.conv(torch.cat([cache.tail, x], 2)), x[:, :, -2:]
    return y


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (stream_with_a_dict, lambda: {"layers": [{"tail": image(2)}], "last": torch.zeros(())}),
        (stream_with_a_list, lambda: [image(2)]),
        (stream_with_a_list, lambda: collections.deque([image(2), image(2)])),
        (stream_with_a_dataclass, lambda: Memory(image(2))),
    ],
)
def test_writes_to_an_argument_are_repeated(function, make):
    model, ours = Net(function, conv=conv()), make()
    theirs = copy.deepcopy(ours)
    fast = armops.optimize(model, (image(), ours))
    for x in (image(), image(), image(5)):
        torch.testing.assert_close(fast(x, ours), model(x, theirs))
    torch.testing.assert_close(*[vars(c) if isinstance(c, Memory) else c for c in (ours, theirs)])


def test_updates_keep_the_callers_containers_and_survive_saving(tmp_path):
    inner, x = {"tail": image(2)}, image()
    cache = {"layers": [inner], "last": torch.zeros(())}
    armops.save(armops.optimize(Net(stream_with_a_dict, conv=conv()), {"x": x, "cache": cache}), tmp_path / "model")
    armops.load(tmp_path / "model")(x=x, cache=cache)
    assert cache["layers"][0] is inner
    assert torch.equal(inner["tail"], x[:, :, -2:])


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor

    def __post_init__(self):
        self.logits = self.logits * 2
        self.probabilities, self.names = self.logits.softmax(1), ["a", "b"]


def test_a_dataclass_keeps_what_post_init_set():
    model = Net(lambda m, scores: Scores(m.linear(scores.probabilities)), linear=nn.Linear(4, 4))
    fast, scores = armops.optimize(model, (Scores(torch.randn(2, 4)),)), Scores(torch.randn(3, 4))
    result, expected = vars(fast(scores)), vars(model(scores))
    assert result.pop("names") == expected.pop("names")
    torch.testing.assert_close(result, expected)


# Weights that Python reads


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x) * m.numbers[0].item(),
        lambda m, x: m.conv(x)[:, : int(m.numbers.max())] / float(m.numbers.sum()),
        lambda m, x: m.conv(x) / m.conv.weight.abs().max().item(),
        lambda m, x: m.conv(x).relu() if m.numbers[1] > 1 else x,
        lambda m, x: m.conv(x).clamp(*m.numbers.tolist()) * m.plain.item(),
    ],
)
def test_numbers_read_from_weights(function):
    model = Net(function, conv=conv())
    model.register_buffer("numbers", torch.tensor([0.5, 2.0]))
    model.plain = torch.tensor(3.0)
    assert_frozen(model)


def test_a_number_read_from_an_input_stays_current():
    model = Net(lambda m, x: m.conv(x) * x.max().item(), conv=conv())
    assert_matches(optimized(model, image()), model, image())


# Tracing again


@pytest.mark.parametrize(
    "wrap", [nn.utils.parametrizations.weight_norm, nn.utils.parametrizations.spectral_norm, nn.utils.weight_norm]
)
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_a_saved_model_with_computed_weights_takes_other_sizes(wrap):
    model = nn.Sequential(wrap(conv())).eval()
    assert_matches(reopened(reopened(armops.optimize(model, (image(),)))), model, image(1))


@pytest.mark.parametrize("example", [(2, 4, 4, 4), (0, 4, 4, 4)])
def test_empty_batches(example):
    layers = [conv(), norm(4), nn.MaxPool2d(2), norm(4), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(16, 3)]
    model = nn.Sequential(*layers).eval()
    fast = armops.optimize(model, (torch.randn(example),))
    assert fast(torch.randn(0, 4, 4, 4)).shape == (0, 3)
    assert_matches(fast, model, image())


# Writes inside the model


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: (y := m.conv(x), y[:, :2].mul_(2))[0],
        lambda m, x: (y := m.conv(x), flat := y.flatten(1), y.relu_(), flat + 1)[3],
        lambda m, x: (y := m.conv(x), F.dropout(y, 0.5, training=False).relu_(), y + 1)[2],
        lambda m, x: m.conv(x).gt_(0) * 2,
        lambda m, x: m.conv(x).half().add_(x).float(),
    ],
)
def test_in_place_steps_that_other_tensors_see(function):
    optimized(Net(function, conv=conv()), image())


def test_ordinary_in_place_steps_need_no_second_trace(monkeypatch):
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    model = Net(lambda m, x: m.norm(m.conv(x)).add_(x).relu_().flatten(1), conv=conv(), norm=norm(4))
    assert summary(optimized(model, image()), image())[0] == "conv2d+batch_norm+add+relu"
