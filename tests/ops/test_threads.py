import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from checks import assert_close, assert_equal, run_script
from operands import QUANTIZED_KINDS, convolution, quantized_convolution, random
from stock import assert_like_stock, stock_result

import torch_armops as armops
from torch_armops._ops import live


@pytest.mark.parametrize("threads", [2, 3, 7, 64])
def test_any_thread_count_is_right_and_repeats_its_bits(threads, isa):
    input, weight, bias = convolution((1, 48, 37, 41), 48, 3)
    dense, taps = reference.conv2d(input, weight, bias), weight[:, :1]
    cases = [
        (armops.winograd_conv2d, (input, weight, bias), dense),
        (lambda *operands: armops.conv2d(*operands, algorithm="direct"), (input, weight, bias), dense),
        (armops.depthwise_native, (input, taps, bias), reference.depthwise(input, taps, bias)),
    ]
    for a_shape, b_shape in [((1, 900), (900, 700)), ((900, 300), (300, 8)), ((5, 3, 20, 90), (5, 1, 90, 70))]:
        a, b = random(*a_shape), random(*b_shape)
        cases += [(armops.gemm, (a, operand), reference.gemm(a, b)) for operand in (b, armops.prepare_gemm(b))]
    torch.set_num_threads(threads)
    for function, operands, expected in cases:
        result = function(*operands)
        assert_close(result, expected)
        assert_equal(function(*operands), result)


@pytest.mark.emulated
@pytest.mark.parametrize("groups", [1, 32])
def test_8_bit_results_do_not_depend_on_the_thread_count(groups):
    input, weight, bias, q = quantized_convolution((1, 32, 24, 25), 32, (3, 3), groups, QUANTIZED_KINDS[2])
    expected = reference.quantized_conv2d(input, weight, bias, q, groups=groups)
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        assert_equal(armops.conv2d(input, weight, bias, groups=groups, quantization=q), expected)


def test_eight_threads_race_for_the_first_call():
    inputs = [random(1, 32, 3 + 6 * i, 4 + 5 * i) for i in range(8)]
    start = threading.Barrier(8)

    def call(layer, input):
        start.wait()
        return layer(input)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            layer = armops.nn.Conv2d(32, 32, 3).requires_grad_(False)
            for input, result in zip(inputs, pool.map(call, [layer] * 8, inputs), strict=True):
                assert_close(result, stock_result(layer, input))


def test_a_call_that_is_preparing_does_not_block_another(monkeypatch):
    layer, input = armops.nn.Conv2d(8, 8, 3).requires_grad_(False), random(1, 8, 6, 6)
    entered, released, prepare = threading.Event(), threading.Event(), live.arm._prepare_convolution

    def stall_once(*args):
        if not entered.is_set():
            entered.set()
            assert released.wait(60)
        return prepare(*args)

    monkeypatch.setattr(live.arm, "_prepare_convolution", stall_once)
    with ThreadPoolExecutor(1) as pool:
        stalled = pool.submit(layer, input)
        assert entered.wait(60)
        assert_like_stock(layer, input)
        released.set()
        assert_close(stalled.result(), stock_result(layer, input))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_thread_limit_is_obeyed_after_preparing():
    output = run_script("""
        import os
        torch.set_num_threads(1)
        layer, input = armops.nn.Conv2d(64, 64, 3), torch.randn(1, 64, 100, 100)
        for threads in (1, 3, 1, 5):
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            layer(input)
            print(len(os.listdir("/proc/self/task")) - before)
    """)
    # Each call starts only the workers that its limit allows and that torch's pool still lacks.
    assert output.split() == ["0", "2", "0", "2"]


def test_a_forked_child_runs_a_converted_model():
    output = run_script("""
        import os, signal
        torch.set_num_threads(2)
        model, input = armops.convert(torch.nn.Conv2d(32, 32, 3)), torch.randn(1, 32, 30, 30)

        def in_child(threads):
            if os.fork() == 0:
                signal.alarm(60)
                torch.set_num_threads(threads)
                os._exit(not torch.allclose(model(input), torch.conv2d(input, model.weight, model.bias), atol=1e-4))
            print(os.wait()[1], flush=True)

        in_child(2)
        model(input)
        in_child(1)  # As a DataLoader's worker does: torch's own pool does not survive a fork once it has run.
    """)
    assert output.split() == ["0", "0"]


ON_LINUX_WITH_TWO_CPUS = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="sets the affinity, and counts threads in /proc"
)
COUNTS_NEW_THREADS = """
    import os, signal
    from torch_armops._native import extension
    torch.set_num_threads(1)
    layer, input = armops.nn.Conv2d(64, 64, 3), torch.randn(1, 64, 100, 100)
    expected = torch.conv2d(input, layer.weight, layer.bias).numpy()
    torch.set_num_threads(8)

    def report():
        before = len(os.listdir("/proc/self/task"))
        assert abs(layer(input).numpy() - expected).max() < 1e-4
        print(extension.threads(), len(os.listdir("/proc/self/task")) - before, flush=True)
"""


@ON_LINUX_WITH_TWO_CPUS
def test_threads_follow_the_affinity_as_it_changes(monkeypatch):
    monkeypatch.delenv("TORCH_ARMOPS_CPUS")
    output = run_script(f"""{COUNTS_NEW_THREADS}
    if extension.threads() > 1:  # A quota of one CPU leaves nothing to test.
        cpus = sorted(os.sched_getaffinity(0))
        for count in (1, 2):
            os.sched_setaffinity(0, cpus[:count])
            report()
    """)
    assert output.splitlines() in (["1 0", "2 1"], [])


@ON_LINUX_WITH_TWO_CPUS
def test_too_large_a_pool_is_left_asleep_and_ours_survives_a_fork(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_CPUS", "3")
    output = run_script(f"""{COUNTS_NEW_THREADS}
    report()
    if os.fork() == 0:
        signal.alarm(60)
        report()
        os._exit(0)
    assert os.wait()[1] == 0
    report()
    """)
    assert output.splitlines() == ["3 2"] * 3


@ON_LINUX_WITH_TWO_CPUS
def test_a_thread_that_openmp_binds_is_not_taken_for_a_confined_process(monkeypatch):
    monkeypatch.delenv("TORCH_ARMOPS_CPUS")
    script = "torch.set_num_threads(2); torch.ones(10**6).sum(); print(armops._native.extension.threads())"
    unbound = run_script(script)
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert run_script(script) == unbound


def test_a_bad_cpu_count_stops_the_import(monkeypatch):
    monkeypatch.setenv("TORCH_ARMOPS_CPUS", "0")
    with pytest.raises(AssertionError, match="TORCH_ARMOPS_CPUS is '0'; it must be a number of CPUs from 1"):
        run_script("")
