import sys

import pytest
import torch
from checks import run_script
from operands import random
from stock import assert_like_stock

import torch_armops as armops

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and relies on Linux's limits")


def test_memory_levels_off():
    output = run_script("""
        import contextlib, itertools, resource

        def growth(action, cases):
            for case in cases[::10]:
                action(case)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for case in cases:
                action(case)
            print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)

        layer, image = armops.nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 40, 25)
        sizes = list(itertools.product(range(40, 0, -1), range(25, 0, -1)))
        growth(lambda size: layer(image[..., : size[0], : size[1]]), sizes)
        growth(lambda _: armops.nn.Conv2d(64, 128, 3)(image), range(200))
        growth(lambda _: (layer.weight.add_(1), layer(image)), range(200))

        def call_and_refusal(_):
            armops.gemm(torch.ones(2, 1), torch.ones(1, 2**16), torch.ones(2**16))
            with contextlib.suppress(RuntimeError):
                armops.gemm(torch.ones(2**16), torch.ones(1, 2**16), torch.ones(2**16))

        growth(call_and_refusal, range(500))
    """)
    # Keeping each prepared form, or any one argument, would take more than 100 MiB.
    assert [int(mebibytes) < 16 for mebibytes in output.split()] == [True] * 4, output


@torch.no_grad()
def test_an_output_too_large_to_allocate_leaves_the_module_usable():
    layer, input = armops.nn.Conv2d(3, 8, 3), random(1, 3, 8, 8)
    with pytest.raises(RuntimeError, match="alloc"):
        layer(input[..., :1, :1].expand(2**20, 3, 2**14, 2**14))
    assert_like_stock(layer, input)


def test_failing_to_allocate_prepared_weights_or_scratch_leaves_the_module_usable():
    output = run_script("""
        import resource
        torch.set_num_threads(1)
        layer, input = armops.nn.Conv2d(2048, 1024, 3), torch.randn(1, 2048, 3, 3)
        expected = torch.conv2d(input, layer.weight, layer.bias)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        for call in (layer, lambda input: armops.conv2d(input, layer.weight, layer.bias)):
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + 2**23, limits[1]))
            try:
                call(input)
            except (RuntimeError, MemoryError):
                print("refused")
            resource.setrlimit(resource.RLIMIT_AS, limits)
            print(torch.allclose(call(input), expected, atol=1e-4))
    """)
    assert output.split() == ["refused", "True"] * 2
