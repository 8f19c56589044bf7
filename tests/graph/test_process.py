"""What freezing a model does to the rest of the process: forks, other threads and the terminal."""

import io
import subprocess
import sys
import threading

import pytest
import torch
from graph_helpers import Net, conv

import torch_armops as armops
from torch_armops._capture import progress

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
