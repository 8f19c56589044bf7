"""The GEMM kernel that calls a system's CBLAS: Accelerate on macOS, and OpenBLAS elsewhere."""

import ctypes.util
import os
import sys
import time
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_armops as armops
from torch_armops._cli.timing import reference, relative_error
from torch_armops._native import extension
from torch_armops._ops import blas

LIBRARY = blas.ACCELERATE if sys.platform == "darwin" else "libopenblas.so.0"
_MATRIX = (ctypes.c_void_p, ctypes.c_int)
SGEMM = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 6, ctypes.c_float, *_MATRIX, *_MATRIX, ctypes.c_float, *_MATRIX)


@pytest.fixture
def sgemm(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        if os.environ.get("ARMOPS_TEST_BLAS"):  # CI sets it, so that it cannot skip these unnoticed.
            raise
        pytest.skip("needs OpenBLAS")
    yield ctypes.cast(library.cblas_sgemm, SGEMM)
    blas.use(None)


@pytest.fixture
def products(sgemm):
    """Gives the BLAS every size that it may take, and lists the rows, columns and depth of its calls."""
    calls = []

    def counted(*args):
        calls.append(args[3:6])
        sgemm(*args)

    assert blas.use(SGEMM(counted), always=True)
    return calls


def multiply_adds(products):
    return sum(rows * columns * depth for rows, columns, depth in products)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("m", "n", "k"), [(40, 70, 33), (200, 530, 100), (33, 100, 1100), (800, 64, 40)])
def test_products_with_each_epilogue(products, isa, threads, m, n, k):
    torch.set_num_threads(threads)
    a, b, bias, c = torch.randn(m, k), torch.randn(k, n), torch.randn(n), torch.randn(m, n)
    exact, prepared = a.double() @ b.double(), armops.prepare_gemm(b)
    assert relative_error(armops.gemm(a, prepared), exact) <= 1e-5
    assert threads > 1 or multiply_adds(products) == m * n * k
    for given in (b, b.t().contiguous().t(), prepared):
        assert relative_error(armops.gemm(a, given, bias, activation="relu"), (exact + bias).relu()) <= 1e-5
        result = armops.gemm(a.t().contiguous().t(), given, c, alpha=0.5, beta=2.0, activation="gelu")
        assert relative_error(result, F.gelu(0.5 * exact + 2 * c)) <= 1e-5


def test_rows_that_are_uneven_or_overlap_are_gathered(products):
    b = torch.randn(64, 48)
    for a in (torch.randn(5, 60, 64)[:, :50], torch.randn(64).expand(50, 64), torch.randn(200).unfold(0, 64, 2)):
        products.clear()
        assert relative_error(armops.gemm(a, b), a.double() @ b.double()) <= 1e-5
        assert multiply_adds(products) == a.numel() * 48


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(40, 50, 1), (600, 32, 1), (64, 72, 2)])
def test_convolutions(products, isa, layout, algorithm, inputs, outputs, groups):
    x, weight = torch.randn(1, inputs, 24, 24).to(memory_format=layout), torch.randn(outputs, inputs // groups, 3, 3)
    bias = torch.randn(outputs)
    result = armops.conv2d(x, weight, bias, padding=1, groups=groups, activation="relu", algorithm=algorithm)
    assert relative_error(result, F.conv2d(x.double(), weight.double(), bias.double(), 1, 1, 1, groups).relu()) <= 1e-5
    assert products


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_nan_stays_in_its_receptive_field(products, algorithm):
    x, weight = torch.randn(1, 32, 24, 24), torch.randn(32, 32, 3, 3)
    x[0, 3, 7, 9] = torch.nan
    result = armops.conv2d(x, weight, activation="relu", algorithm=algorithm)
    assert products and torch.equal(result.isnan(), F.conv2d(x.double(), weight.double()).isnan())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.back, self.few = nn.Conv2d(48, 64, 3, padding=1), nn.Conv2d(64, 48, 1), nn.Conv2d(48, 2, 1)
        self.linear = nn.Linear(32, 40)

    def forward(self, x):
        return self.linear(self.few(F.relu(x + self.back(F.silu(self.wide(x))))))


def test_a_frozen_model_explains_which_layers_it_takes(sgemm):
    model, x = Block().eval(), torch.randn(1, 48, 32, 32)
    fast = armops.optimize(model, (x,), fixed_size=True)
    assert blas.use(sgemm, always=True)
    assert relative_error(fast(x), reference(model, x)) <= 1e-5
    assert [row.name for row in armops.explain(fast, x) if row.isa == "blas"] == ["wide", "back", "linear"]


def test_small_and_8_bit_products_stay_ours(products):
    for m, n, k in [(11, 256, 256), (256, 31, 256), (256, 256, 31)]:
        armops.gemm(torch.randn(m, k), torch.randn(k, n))
    armops.gemm(torch.ones(64, 64, dtype=torch.int8), torch.ones(64, 64, dtype=torch.int8))
    assert products == []


def test_a_slow_blas_is_not_used():
    calls = []

    def slow(*args):
        calls.append(args)
        time.sleep(0.01)

    assert not blas.use(SGEMM(slow))
    measured = len(calls)
    a, b = torch.randn(256, 256), torch.randn(256, 256)
    assert relative_error(armops.gemm(a, b), a.double() @ b.double()) <= 1e-5
    assert 0 < measured == len(calls)


def test_a_blas_is_used_only_for_the_sizes_that_it_wins():
    calls = []

    def instant_when_large(*args):
        calls.append(args[3:6])
        if min(args[3:6]) < 192:
            time.sleep(0.01)

    torch.set_num_threads(1)
    extension.select_isa("portable")  # So slow that no hiccup in four rounds can lose the race.
    try:
        assert blas.use(SGEMM(instant_when_large))
        calls.clear()
        for m, side in [(192, 256), (100, 256), (192, 200)]:
            armops.gemm(torch.randn(m, side), torch.randn(side, side))
    finally:
        blas.use(None)
    assert calls == [(192, 256, 256)]


def test_a_forked_child_does_not_use_it(products):
    torch.set_num_threads(1)
    a = torch.randn(64, 64)
    if os.fork() == 0:
        try:
            armops.gemm(a, a)
            os._exit(bool(products))
        finally:
            os._exit(2)
    assert os.wait()[1] == 0
    armops.gemm(a, a)
    assert products


def test_a_serial_openblas_is_refused(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_BLAS", "libopenblas.so.0")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(cblas_sgemm=None, openblas_get_parallel=lambda: 0))
    with pytest.raises(ImportError, match="a serial build of OpenBLAS"):
        blas.use_default()


def test_the_variable_names_the_library(sgemm, monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_BLAS", LIBRARY)
    blas.use_default()
    assert blas.describe().startswith(LIBRARY)
    monkeypatch.setenv("TORCH_ARMOPS_BLAS", "none")
    assert blas.describe() == "none"
    for wrong in ("no-such-library", torch.__file__, ctypes.util.find_library("m")):
        monkeypatch.setenv("TORCH_ARMOPS_BLAS", wrong)
        with pytest.raises(ImportError, match="it must be 'none' or a library with cblas_sgemm"):
            blas.use_default()


@pytest.mark.parametrize(("platform", "name"), [("darwin", blas.ACCELERATE), ("linux", None)])
def test_only_macos_has_a_default(monkeypatch, platform, name):
    monkeypatch.delenv("TORCH_ARMOPS_BLAS", raising=False)
    monkeypatch.setattr(sys, "platform", platform)
    assert blas.library_name() == name
