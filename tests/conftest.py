import os

import pytest
import torch

from torch_armops._native import extension
from torch_armops._ops import blas

# Tests choose their thread counts, whatever this machine has. The variable is for the processes that they start.
extension.assume_cpus(int(os.environ.setdefault("TORCH_ARMOPS_CPUS", "64")))
blas.use(None)  # On macOS it would hide our own kernels. test_blas.py turns it on.


@pytest.fixture(params=extension.available_isas())
def isa(request):
    """Runs the test once on each instruction set of this CPU."""
    extension.select_isa(request.param)
    return request.param


@pytest.fixture
def jit():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has dropped TorchScript")
    return torch.jit


@pytest.fixture(autouse=True)
def _isolated():
    """Seeds each test, and undoes its choice of instruction set and thread count."""
    torch.manual_seed(0)
    chosen, threads = extension.current_isa(), torch.get_num_threads()
    yield
    if extension.current_isa() != chosen:
        extension.select_isa(chosen)
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@pytest.fixture
def at_first_sight(monkeypatch):
    """Has `accelerate` record every call, and rewrite each recording at once."""
    from torch_armops._frontends.recording.pacing import Tally

    monkeypatch.setattr(Tally, "rewrites_at_first_sight", True)


@pytest.fixture
def call_by_call(monkeypatch):
    """Has `accelerate` record every call, however small, and rewrite none."""
    from torch_armops._frontends.recording import pacing, structures

    monkeypatch.setattr(pacing.Pacing, "note", lambda *_: None)
    monkeypatch.setattr(structures, "_PATIENCE", 1e30)


@pytest.fixture(params=["call_by_call", "at_first_sight"])
def either_pace(request):
    request.getfixturevalue(request.param)
