"""torch's own samples of each operator, on a pending tensor: the same values, strides and errors as on a plain one."""

import functools
import warnings

import pytest
import torch
from graph_helpers import Net
from torch.utils import _pytree as pytree

import torch_armops as armops

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("either_pace")]
_SAMPLES = 12
# Their results hold whatever was in memory, or they run on a GPU alone.
_SKIPPED = ("empty", "new_empty", "resize_", "resize_as_", "jiterator", "as_strided")


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith(_SKIPPED)]


def forward(m, function, sample):
    def made_pending(x):
        return x * m.one if x.dtype == torch.float32 and x.layout == torch.strided else x.clone()

    input = pytree.tree_map_only(torch.Tensor, made_pending, sample.input)
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (sample.args, sample.kwargs))
    torch.manual_seed(0)
    try:
        return function(input, *args, **kwargs), input
    except Exception as error:
        return type(error)


def difference(result, expected):
    results, references = pytree.tree_leaves(result), pytree.tree_leaves(expected)
    if [*map(type, results)] != [*map(type, references)]:
        return f"{result} is not {expected}"
    for a, b in zip(results, references, strict=True):
        if not isinstance(a, torch.Tensor):
            if a != b and a == a:
                return f"{a} is not {b}"
            continue
        try:
            scale = (
                b[b.isfinite()].abs().max().item()
                if b.dtype == torch.float32 and b.layout == torch.strided and b.isfinite().any()
                else 0
            )
            torch.testing.assert_close(a, b, rtol=1e-4 if scale else 0, atol=1e-5 * scale, equal_nan=True)
        except AssertionError as error:
            return str(error)
        if b.layout == torch.strided and any(
            n > 1 and i != j for n, i, j in zip(b.shape, a.stride(), b.stride(), strict=True)
        ):
            return f"the strides are {a.stride()}, and not {b.stride()}"
    return None


@pytest.mark.parametrize("part", range(8))
@torch.no_grad()
def test_samples(part):
    stock, failures = Net(forward, one=torch.ones(())), []
    for op in operators()[part::8]:
        fast = armops.accelerate(Net(forward, one=torch.ones(())))
        samples = list(op.sample_inputs("cpu", torch.float32))
        samples = samples[:: max(len(samples) // _SAMPLES, 1)]
        samples += [each.noncontiguous() for each in samples[:2] if not op.name.startswith("sparse")]
        samples += [each.sample_input for each in op.error_inputs("cpu")] if op.error_inputs_func else []
        for function in filter(None, (op.op, op.inplace_variant)):
            for sample in samples:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    if found := difference(fast(function, sample), stock(function, sample)):
                        failures.append(f"{op.name} of {sample.summary()}: {found}"[:400])
    assert not failures, "\n".join(failures)
