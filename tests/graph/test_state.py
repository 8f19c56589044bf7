"""State and generators that the outputs can depend on are refused, and recorders and caches are not."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import queue
import random
import secrets
import threading
import time
from random import random as draw

import numpy as np
import pytest
import torch
from graph_helpers import Net, assert_matches
from torch import nn

import torch_armops as armops


def net(function, **members):
    """Tensors among the members stay plain attributes."""
    model = Net(function, layer=nn.Linear(4, 4))
    vars(model).update(members)
    return model


def rows(count=2):
    return torch.randn(count, 4)


def assert_refused(model, cause, **options):
    with pytest.raises(RuntimeError, match=f"(?s){cause}.*accelerate"):
        armops.optimize(model, (rows(),), **{"fixed_size": True} | options)


@pytest.fixture(params=["alone", "beside a thread"])
def company(request):
    finished = threading.Event()
    thread = threading.Thread(target=finished.wait)
    if request.param != "alone":
        thread.start()
    yield
    finished.set()
    if thread.is_alive():
        thread.join()


# State


def every_tenth_call(m, x):
    m.state += 1
    return m.layer(x) * 2 if m.state % 10 == 0 else m.layer(x)


def one_call_in_thousands(m, x):
    m.state += 1
    return m.layer(x) * [1, 2][int(m.state) == 4321]


def a_layer_by_name(m, x):
    m.state += 1
    return getattr(m, f"layer{m.state // 500}", m.layer)(x)


def a_running_peak(m, x):
    m.state = torch.maximum(m.state, x.abs().max())
    return m.layer(x / m.state)


def a_running_peak_in_place(m, x):
    torch.maximum(m.state, x.abs().max(), out=m.state)
    return m.layer(x / m.state)


def the_last_mean_as_a_number(m, x):
    last, m.state = m.state, x.mean().item()
    return m.layer(x) * (m.state if last is None else last)


def a_counter_in_a_tensor(m, x):
    m.state.data = m.state.data + 1
    return m.layer(x) * (m.state < 1000)


def a_counter_in_an_array(m, x):
    m.state += 1
    return m.layer(x) * float(m.state[0] < 1000)


def a_history_in_bytes(m, x):
    m.state.append(0)
    return m.layer(x) * (len(m.state) < 1000)


def a_schedule(m, x):
    return m.layer(x) * m.state.pop()


def a_schedule_in_a_dict(m, x):
    return m.layer(x) * m.state.popitem()[1]


def against_the_first_frame(m, x):
    m.state = m.layer(x) if m.state is None else m.state
    return m.layer(x) - m.state


def against_the_last_frame(m, x):
    last, m.state["last"] = m.state.get("last", x), x
    return m.layer(x).clamp(min=last.min() - 1000)


def after_a_long_history(m, x):
    m.state.append(x)
    return m.layer(m.state[0] if len(m.state) >= 500 else x)


def after_a_long_history_in_a_tensor(m, x):
    m.state = torch.cat([m.state, x])
    return m.layer(x) * (m.state.shape[0] < 500)


def a_delay_line(m, x):
    m.state.append(x)
    return m.layer(x + m.state[0])


def a_chain_of_attributes(m, x):
    m.state.a, m.state.b, m.state.c, m.state.d = m.state.b, m.state.c, m.state.d, x
    return m.layer(x + m.state.a)


def a_first_call(m, x):
    is_first, m.state = m.state, False
    return m.layer(x) if is_first else m.layer(x).clamp(max=1000)


def written_into_the_output(m, x):
    m.state += 1
    y = m.layer(x)
    y[0] += m.state // 1000
    return y


def returned(m, x):
    m.state += 1
    return m.layer(x), m.state // 1000


@dataclasses.dataclass(slots=True)
class Chain:
    a: float = 0
    b: float = 0
    c: float = 0
    d: float = 0


STATES = {
    every_tenth_call: 0,
    one_call_in_thousands: 0,
    a_layer_by_name: 0,
    a_running_peak: torch.tensor(100.0),
    a_running_peak_in_place: torch.tensor(100.0),
    the_last_mean_as_a_number: None,
    a_counter_in_a_tensor: torch.zeros(()),
    a_counter_in_an_array: np.zeros(1),
    a_history_in_bytes: bytearray(),
    a_schedule: [2] + [1] * 100,
    a_schedule_in_a_dict: {0: 2} | dict.fromkeys(range(1, 100), 1),
    against_the_first_frame: None,
    against_the_last_frame: {},
    after_a_long_history: [],
    after_a_long_history_in_a_tensor: torch.zeros(0, 4),
    a_delay_line: collections.deque([torch.zeros(2, 4)] * 100, 100),
    a_chain_of_attributes: Chain(),
    a_first_call: True,
    written_into_the_output: 0,
    returned: 0,
}


@pytest.mark.parametrize("function", STATES)
def test_state_is_refused_by_name_and_left_as_it_was(function, company):
    model = net(function, state=copy.deepcopy(STATES[function]))
    assert_refused(model, "keeps state between calls in `(state|[abcd])`")
    assert repr(model.state) == repr(STATES[function])


def test_a_running_peak_in_a_buffer_is_refused():
    model = net(a_running_peak)
    model.register_buffer("state", torch.tensor(100.0))
    assert_refused(model, "keeps state between calls in `state`")


FRAMES, HISTORY = 0, []


class CountsInAGlobal(nn.Linear):
    def forward(self, x):
        global FRAMES
        FRAMES += 1
        return super().forward(x) * (FRAMES % 1000 != 0)


class CountsInItsClass(nn.Linear):
    frames = 0

    def forward(self, x):
        type(self).frames += 1
        return super().forward(x) * (self.frames % 1000 != 0)


class CountsInASubclass(CountsInItsClass):
    pass


class CountsInADefault(nn.Linear):
    def forward(self, x, frames=[0]):  # noqa: B006
        frames[0] += 1
        return super().forward(x) * (frames[0] % 1000 != 0)


def is_warm():
    HISTORY.append(1)
    return len(HISTORY) > 1000


class CountsInAHelper(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (not is_warm())


@pytest.mark.parametrize(
    "kind", [CountsInAGlobal, CountsInItsClass, CountsInASubclass, CountsInADefault, CountsInAHelper]
)
def test_state_outside_the_model_is_refused(kind, company):
    assert_refused(kind(4, 4).eval(), "keeps state between calls in `(FRAMES|frames|HISTORY)`")


def test_state_in_a_closure_is_refused():
    frames = 0

    def function(m, x):
        nonlocal frames
        frames += 1
        return m.layer(x) * (frames < 1000)

    assert_refused(net(function), "keeps state between calls in `frames`")
    assert frames == 0


def replaces_the_output(layer, args, y):
    layer.calls += 1
    if layer.calls == 1000:
        return y * 2


def writes_to_the_output(layer, args, y):
    layer.calls += 1
    if layer.calls == 1000:
        y.zero_()


def sets_what_the_model_reads(layer, args, y):
    layer.calls += 1
    if layer.calls == 1000:
        layer.gain = 2


def adds_to_what_the_model_reads(layer, args, y):
    layer.calls += 1
    if layer.calls == 1000:
        layer.extras.append(y)


def sets_what_torch_reads(layer, args, y):
    layer.calls += 1
    if layer.calls == 1000:
        layer.negative_slope = 0.5


@pytest.mark.parametrize(
    "hook",
    [
        replaces_the_output,
        writes_to_the_output,
        sets_what_the_model_reads,
        adds_to_what_the_model_reads,
        sets_what_torch_reads,
    ],
)
def test_a_hook_that_does_more_than_record_is_refused(hook):
    model = Net(lambda m, x: sum(m.layer.extras, m.layer(x) * m.layer.gain), layer=nn.LeakyReLU())
    vars(model.layer).update(calls=0, gain=1, extras=[])
    model.layer.register_forward_hook(hook)
    assert_refused(model, "keeps state between calls in `layer.calls`")


def keeps_the_first_size(m, x):
    m.state = m.state or x.shape[0]
    return m.layer(x) / m.state


def keeps_the_largest_size(m, x):
    m.state = max(m.state, x.shape[0])
    return m.layer(x) / m.state


@pytest.mark.parametrize(
    ("function", "state"), [(keeps_the_first_size, 0), (keeps_the_largest_size, 0), (keeps_the_largest_size, 100)]
)
def test_a_remembered_size_is_refused(function, state):
    with pytest.raises(RuntimeError, match=r"(?s)keeps state between calls.*accelerate"):
        armops.optimize(net(function, state=state), (rows(),))(rows(200))


def test_a_model_that_changes_its_weights_is_refused_and_keeps_them(company):
    model = net(lambda m, x: (m.layer.weight.data.mul_(0.5), m.layer(x))[1])
    weight = model.layer.weight.clone()
    assert_refused(model, "changes layer.weight")
    assert torch.equal(model.layer.weight, weight)


def test_a_lazy_layer_is_refused_and_stays_lazy():
    model = nn.Sequential(nn.LazyLinear(4)).eval()
    with pytest.raises(RuntimeError, match="call the model once first"):
        armops.optimize(model, (rows(),))
    assert model(torch.ones(2, 7)).shape == (2, 4)


def test_state_shows_with_only_integer_inputs():
    model = Net(against_the_first_frame, layer=nn.Embedding(9, 4), state=None)
    with pytest.raises(RuntimeError, match="keeps state"):
        armops.optimize(model, (torch.zeros(2, 5, dtype=torch.long),), fixed_size=True)


def test_state_is_found_beside_random_draws():
    assert_refused(net(lambda m, x: torch.rand_like(x) + against_the_first_frame(m, x), state=None), "keeps state")


def test_quantize_checks_too():
    with pytest.raises(RuntimeError, match="keeps state"):
        armops.quantize(net(every_tenth_call, state=0), [(rows(),)], dynamic=True)


# Generators

RARELY = {
    "random": (lambda m: random.random() < 1e-9, "Python's random"),
    "imported": (lambda m: draw() < 1e-9, "Python's random"),
    "held": (lambda m: m.python.random() < 1e-9, "Python's random"),
    "choice": (lambda m: random.choice([False] * 9999 + [True]), "Python's random"),
    "numpy": (lambda m: np.random.rand() < 1e-9, "NumPy's random"),
    "numpy, held": (lambda m: m.numpy.random() < 1e-9, "NumPy's random"),
    "numpy, new": (lambda m: np.random.default_rng().random() < 1e-9, "without a seed"),
    "new": (lambda m: random.Random().random() < 1e-9, "without a seed"),
    "secrets": (lambda m: secrets.randbelow(10**9) == 0, "without a seed"),
    "clock": (lambda m: time.time() < 0, "the clock"),
    "count": (lambda m: next(m.count) == 1000, "an iterator"),
    "torch": (lambda m: torch.rand(()) < 1e-9, "a random draw"),
    "torch, held": (lambda m: torch.rand((), generator=m.torch).item() * 0 > 1, "(torch.Generator|a random draw)"),
}


@pytest.mark.parametrize("name", RARELY)
def test_a_rare_branch_is_refused(name):
    is_time, cause = RARELY[name]
    generators = {"python": random.Random(0), "numpy": np.random.default_rng(0), "torch": torch.Generator()}
    model = net(lambda m, x: x if is_time(m) else m.layer(x), count=itertools.count(), **generators)
    assert_refused(model, cause)
    assert model.python.random() == random.Random(0).random()
    assert next(model.count) == 0


def test_generators_are_put_back_where_they_were(company):
    found = draw, random.random, random.Random.seed, time.time, torch.random.default_generator
    assert_refused(net(lambda m, x: x * draw() * random.random() * time.time()), "(random numbers|the clock)")
    assert found == (draw, random.random, random.Random.seed, time.time, torch.random.default_generator)


def test_a_refused_model_keeps_its_generator_functions_items():
    model = net(lambda m, x: m.layer(x) * next(m.gains), gains=(gain for gain in [1, 1, 1, 1, 1, 1, 2]))
    assert_refused(model, "an iterator")
    assert len(list(model.gains)) == 7


def test_a_refused_model_leaves_a_queue_its_items():
    model = net(lambda m, x: m.layer(x) * m.gains.get(), gains=queue.Queue())
    for gain in [1] * 20:
        model.gains.put(gain)
    assert_refused(model, "what a queue holds")
    assert model.gains.qsize() == 20


def with_shared_noise(m, x):
    with torch.random.fork_rng():
        first = m.layer(x) + torch.randn(2, 4)
    return first - torch.randn(2, 4)


def with_a_restored_state(m, x):
    state = torch.get_rng_state()
    noise = torch.rand(4)
    torch.set_rng_state(state)
    return x + noise


@pytest.mark.parametrize(
    "function",
    [
        with_shared_noise,
        with_a_restored_state,
        lambda m, x: (torch.manual_seed(3), x + torch.rand(4))[1],
        lambda m, x: (torch.random.manual_seed(3), x + torch.rand(4))[1],
        lambda m, x: (torch.default_generator.manual_seed(3), x + torch.rand(4))[1],
    ],
)
def test_a_model_that_sets_torchs_generator_is_refused(function):
    assert_refused(net(function), "rewinds or seeds torch's generator")


def test_a_generator_of_the_models_own_is_refused():
    model = net(lambda m, x: x + torch.rand(4, generator=m.generator), generator=torch.Generator())
    before = model.generator.get_state()
    assert_refused(model, "torch.Generator of its own")
    assert torch.equal(model.generator.get_state(), before)


# What must not be refused


def keeps_statistics(m, x):
    start = time.perf_counter()
    y = m.layer(x)
    m.calls += 1
    m.total = m.total + y.sum()
    m.times.append(time.perf_counter() - start)
    if m.calls % 100 == 0:
        logging.getLogger(__name__).debug(f"{m.calls} calls")
    return y


def draws_for_training(m, x):
    chance = np.random.random()
    return x if m.training and chance < 0.1 else m.layer(x)


def draws_from_a_seed(m, x):
    return m.layer(x) * float(np.random.default_rng(0).random()) * random.Random(0).random()


def makes_anchors(m, x):
    if m.shape != x.shape:
        m.anchors, m.shape = torch.arange(x.shape[0]).type_as(x)[:, None] + x.new_ones(1), x.shape
    return m.layer(x) + m.anchors


def grows_a_table(m, x):
    if m.anchors is None or len(m.anchors) < x.shape[0]:
        m.anchors = torch.arange(x.shape[0])[:, None].cos()
    return m.layer(x) + m.anchors[: x.shape[0]]


def caches_by_size(m, x):
    if (size := int(x.shape[0])) not in m.cache:
        m.cache[size] = m.layer.bias * size
    return m.layer(x) + m.cache[size]


def remakes_a_constant(m, x):
    m.total = m.total.clone()
    return m.layer(x) + m.total


def gathers_features(m, x):
    m.times.clear()
    m.times += [x, m.layer(x)]
    return sum(m.times)


def reads_what_it_has_just_added(m, x):
    m.times.append(m.layer(x))
    return m.times[-1]


@pytest.mark.parametrize(
    "function",
    [
        keeps_statistics,
        draws_for_training,
        draws_from_a_seed,
        makes_anchors,
        grows_a_table,
        caches_by_size,
        remakes_a_constant,
        gathers_features,
        reads_what_it_has_just_added,
    ],
)
def test_statistics_and_caches_are_accepted(function):
    model = net(function, calls=0, total=torch.zeros(()), times=[], shape=None, anchors=None, cache={})
    fast = armops.optimize(model, (rows(),))
    assert (model.calls, model.times, model.anchors, model.cache) == (0, [], None, {})
    for count in (2, 5):
        assert_matches(fast, model, rows(count))


class Meter:
    def __init__(self):
        self.count, self.peak, self.samples, self.total = 0, 0.0, {}, torch.zeros(4)
        self.lock, self.numbers, self.ring = threading.Lock(), itertools.count(), dict.fromkeys(range(50))

    def __call__(self, layer, args, y):
        with self.lock:
            self.count += 1
        self.peak = self.peak * 0.9 + y.abs().max().item()
        self.total += y.sum(0)
        self.ring[self.count % 50] = y
        if self.count % 2 == 0 or len(self.samples) < 10 or random.random() < 0.5:
            self.samples[f"call {next(self.numbers)}"] = y.detach(), time.time()


RECORDS = []


def record_in_a_global(layer, args, y):
    RECORDS.append((len(RECORDS), y))
    return y


def record_in(records, layer, args, y):
    if len(records) < 100:
        records.append(y)


def test_hooks_that_only_record_are_accepted_and_record_nothing(company):
    model, meter, records = nn.Sequential(nn.Linear(4, 4)).eval(), Meter(), []
    hooks = [meter, record_in_a_global, functools.partial(record_in, records)]
    for hook in (*hooks, lambda layer, args, y: records.append(len(records))):
        model[0].register_forward_hook(hook)
    RECORDS.clear()
    fast = armops.optimize(model, (rows(),))
    assert (meter.count, meter.samples, records, meter.total.any()) == (0, {}, [], False)
    assert all(type(y) is torch.Tensor for _, y in RECORDS)
    assert_matches(fast, model, rows(3))


# Later traces


def counts_only_for_one_row(m, x):
    return every_tenth_call(m, x) if len(x) == 1 else m.layer(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (counts_only_for_one_row, "keeps state between calls in `state`"),
        (lambda m, x: m.layer(x) * (len(x) > 1 or random.random() < 1), "Python's random numbers"),
        (lambda m, x: m.layer(x) * (len(x) > 1 or 1 + torch.compiler.is_exporting()), "does not match the model"),
    ],
)
def test_a_later_trace_is_checked(function, cause):
    fast = armops.optimize(net(function, state=0), (rows(),))
    with pytest.raises(RuntimeError, match=f"(?s){cause}.*accelerate"):
        fast(rows(1))


def test_state_that_only_a_batch_of_one_has_is_not_frozen_with_the_others():
    def function(m, x):
        m.state += not isinstance(x.shape[0], torch.SymInt) and x.shape[0] == 1
        return m.layer(x) * (m.state < 1000)

    fast = armops.optimize(net(function, state=0), (rows(),))
    with pytest.raises(RuntimeError, match="keeps state"):
        fast(rows(1))
