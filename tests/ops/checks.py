"""Compares results with references, at the accuracy that docs/accuracy.md promises."""

import subprocess
import sys
import textwrap

import torch
from reference import CLAMPS

from torch_armops._native import extension

# By default, and with fast_math.
TOLERANCES = {torch.float32: (1e-5, 1e-4), torch.float16: (1e-3, 2e-2), torch.bfloat16: (8e-3, 8e-3)}


def assert_close(result, expected, dtype=torch.float32, fast_math=False, scale=0.0):
    """`scale` is the size of a typical sum, for outputs so few that all of them may have cancelled."""
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    if expected.numel():
        error = (result.detach().double() - expected).abs().max().item()
        assert error <= TOLERANCES[dtype][fast_math] * max(expected.abs().max().item(), scale)


def assert_equal(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def assert_nearest(result, steps):
    """Each 8-bit value is the nearest to `steps`, except where float32 cannot tell which that is."""
    assert result.shape == steps.shape
    if steps.numel():
        assert (result.double() - steps).abs().max().item() <= 0.501


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def every_isa():
    for name in extension.available_isas():
        extension.select_isa(name)
        yield name


def identical_on_every_isa(function, *args, **kwargs):
    first, *others = [function(*args, **kwargs) for _ in every_isa()]
    for other in others:
        assert_equal(other, first)
    return first


def activated_on_every_isa(activation, function, *args, **kwargs):
    """The same for a float result. The portable kernels round an activation's multiply-adds twice."""
    first, *others = [function(*args, **kwargs) for _ in every_isa()]
    if others and activation not in CLAMPS:
        torch.testing.assert_close(others.pop(), first, rtol=2e-6, atol=1e-6)
    for other in others:
        assert_equal(other, first)
    return first


def run_script(script):
    """The output of a script in a process of its own, for tests that limit, fork or count a process's resources."""
    preamble = "import torch, torch_armops as armops\ntorch.manual_seed(0)\ntorch.set_grad_enabled(False)\n"
    command = [sys.executable, "-c", preamble + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout
