"""What freezing a model does to the rest of the process: forks, other threads and the terminal."""

import collections
import contextlib
import io
import logging
import re
import subprocess
import sys
import threading
import warnings

import pytest
import torch
from graph_helpers import Net, conv

import torch_armops as armops
from torch_armops import _torch
from torch_armops._frontends.export import progress

FORKS = """
import os, signal, sys, threading, torch, torch_armops as armops

def in_a_child(name, work):
    if not os.fork():
        signal.alarm(60)
        work()
        os._exit(0)
    if os.wait()[1]:
        sys.exit(f"the child that was forked {name} hung or failed")

torch.set_num_threads(2)
torch.set_grad_enabled(False)
model, x = torch.nn.Conv2d(256, 256, 3).eval(), torch.randn(1, 256, 14, 14)
fast = armops.optimize(model, (x,))
in_a_child("after optimize", lambda: torch.testing.assert_close(fast(x), model(x), rtol=0, atol=1e-4))
small = armops.quantize(torch.nn.Linear(512, 512).eval(), [(torch.randn(64, 512),)], dynamic=True)
in_a_child("after quantize", lambda: small(torch.randn(64, 512)))
armops.save(fast, sys.argv[1])
loaded = armops.load(sys.argv[1])
in_a_child("after load", lambda: loaded(x))

class Signals(torch.nn.Conv2d):
    def forward(self, x):
        is_tracing.set()
        return super().forward(x) + int(x.shape[-1])

is_tracing = threading.Event()
model = Signals(4, 4, 1).eval()
fast, x = armops.optimize(model, (torch.randn(2, 4, 8, 8),)), torch.randn(2, 4, 8, 10)
is_tracing.clear()
thread = threading.Thread(target=fast, args=(torch.randn(2, 4, 8, 9),))
thread.start()
is_tracing.wait()
in_a_child("during a trace", lambda: torch.testing.assert_close(fast(x), model(x)))
thread.join()
"""


def test_forked_children_run(tmp_path):
    done = subprocess.run([sys.executable, "-c", FORKS, tmp_path / "model"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x) + torch.rand(1),
        lambda m, x: m.conv(x.relu_()),
        lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.conv(x),)),
    ],
)
def test_tracing_never_rewinds_the_generator(function):
    """Another thread draws all the time, so a generator that was put back would repeat its numbers."""
    model, x, draws, finished = Net(function, conv=conv()), torch.randn(2, 4, 4, 4), [], threading.Event()

    def draw():
        while not finished.wait(0.001):
            draws.append(int(torch.randint(2**62, ())))

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        armops.optimize(model, (x,))
    finally:
        finished.set()
        thread.join()
    assert len(set(draws)) == len(draws) > 0


@contextlib.contextmanager
def repeating(work):
    """Has another thread do it all the while. The list then holds the numbers that it was given."""
    done, finished = [], threading.Event()

    def repeat():
        while not finished.wait(0.002):
            work(len(done))
            done.append(len(done))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield done
    finally:
        finished.set()
        thread.join()


FREEZERS = {
    "optimize": lambda model, x: armops.optimize(model, (x,)),
    "quantize": lambda model, x: armops.quantize(model, [(x,)], dynamic=True),
    "compare": lambda model, x: armops.compare(model, armops.optimize(model, (x,), fixed_size=True), [(x,)]),
    "trace again": lambda model, x: armops.optimize(model, (x,))(x[0]),
}
GLOBAL_EVENTS = []


class Recording(torch.nn.Linear):
    def forward(self, x):
        GLOBAL_EVENTS.append("inference")
        self.seen["inference"] += 1
        return super().forward(x)


@pytest.mark.parametrize("name", FREEZERS)
def test_what_other_threads_record_is_kept(name):
    model, events = Recording(8, 8).eval(), []
    model.seen, model.requests = collections.Counter(), 0
    model.register_forward_hook(lambda *_: events.append("inference"))
    GLOBAL_EVENTS.clear()

    def serve(number):
        events.append(number)
        GLOBAL_EVENTS.append(number)
        model.seen[number] += 1
        model.requests += 1

    with repeating(serve) as served:
        FREEZERS[name](model, torch.randn(2, 8))
    assert events == list(model.seen) == [x for x in GLOBAL_EVENTS if x != "inference"] == served
    assert model.requests == len(served) > 0


def test_what_other_threads_write_to_the_models_tensors_is_kept():
    model = Net(lambda m, x: m.conv(x), conv=conv(), array=torch.zeros(1).numpy())
    model.register_buffer("requests", torch.zeros(()))

    def serve(number):
        model.requests += 1
        model.array += 1

    with repeating(serve) as served:
        armops.optimize(model, (torch.randn(2, 4, 4, 4),))
    assert model.requests == model.array[0] == len(served)


def test_other_threads_are_heard(capsys, caplog):
    logger = logging.getLogger(_torch.EXPORT_LOGGERS[0])
    logger.addHandler(caplog.handler)

    def complain(number):
        print(f"error {number}", file=sys.stderr)
        warnings.warn(f"warning {number}", stacklevel=1)
        logger.error("record %d", number)

    with warnings.catch_warnings(record=True) as caught, repeating(complain) as numbers:
        warnings.simplefilter("always")
        armops.optimize(conv().eval(), (torch.randn(2, 4, 4, 4),))
    logger.removeHandler(caplog.handler)
    assert re.findall(r"error (\d+)", capsys.readouterr().err) == list(map(str, numbers))
    assert {f"warning {number}" for number in numbers} == {str(each.message) for each in caught}
    assert {f"record {number}" for number in numbers} <= set(caplog.messages)


def test_a_handler_that_the_model_sets_up_goes_on_working(capsys):
    logger = logging.getLogger("a model that logs")

    def function(m, x):
        if not logger.handlers:
            logger.addHandler(logging.StreamHandler())
        return m.conv(x)

    armops.optimize(Net(function, conv=conv()), (torch.randn(2, 4, 4, 4),), fixed_size=True)
    logger.error("the camera is unplugged")
    assert "the camera is unplugged" in capsys.readouterr().err


def test_a_failed_trace_prints_nothing(capfd):
    with pytest.raises(RuntimeError, match="could not trace"):
        armops.optimize(Net(lambda m, x: x if x.sum() > 0 else -x), (torch.randn(2, 4),))
    assert capfd.readouterr() == ("", "")


def test_another_thread_may_serve_the_model_meanwhile():
    model, x, results = torch.nn.Sequential(conv(), torch.nn.ReLU(), conv()).eval(), torch.randn(2, 4, 4, 4), []

    def serve(number):
        try:
            results.append(model(x))
        except Exception as error:
            results.append(error)

    with repeating(serve):
        fast = armops.optimize(model, (x,))
    torch.testing.assert_close(results, [model(x)] * len(results))
    torch.testing.assert_close(fast(x), model(x))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
@pytest.mark.parametrize("freeze", [armops.optimize, lambda model, x: armops.quantize(model, [x])])
def test_progress_shows_on_a_terminal_only(stream, freeze, monkeypatch, capfd):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", stream())
    freeze(conv().eval(), torch.randn(2, 4, 4, 4))
    written = sys.stderr.getvalue()
    if stream is Terminal:
        assert "\rtorch_armops: " in written
        assert written.endswith(" \r")
    else:
        assert written == ""
    assert capfd.readouterr().out == ""
