"""Every entry point against the model itself, on random models, at several sizes and layouts, and after saving.

ARMOPS_TEST_MODELS=100:200 runs those seeds in place of the usual few. random_models.py has the menu of operators.
"""

import contextlib
import copy
import io
import os
import random
from typing import NamedTuple

import pytest
import torch
from random_models import CHANNELS, FIRST_MENU, MENU, RandomModel

import torch_armops as armops
from torch_armops import _torch

_CHOSEN = os.environ.get("ARMOPS_TEST_MODELS")
_HAVE_FOUND_FAULTS = [32, 443, 696, 856, 2697]
SEEDS = range(*map(int, _CHOSEN.split(":"))) if _CHOSEN else [*range(20), *_HAVE_FOUND_FAULTS]
# What a step may add to its result, as a share of its largest value.
FLOAT_NOISE, INT8_NOISE = 3e-6, 2e-2
PRECISION_NOISES = {"float16": 2e-3, "bfloat16": 8e-3}
MARGIN = 8

LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "channels_last": lambda x: torch.empty_permuted(x.shape, [0, *range(2, x.dim()), 1], dtype=x.dtype).copy_(x),
    "cropped": lambda x: torch.cat([x, x], -1)[..., x.shape[-1] :],
    "every_other": lambda x: torch.stack([x, x], -1)[..., 1],
    "reversed": lambda x: torch.empty_permuted(x.shape, [*range(x.dim())][::-1], dtype=x.dtype).copy_(x),
}


class Call(NamedTuple):
    values: list[torch.Tensor]
    layout: str

    def inputs(self, dtype=torch.float32):
        """Fresh ones, since the model may write to them."""
        return tuple(LAYOUTS[self.layout](x.to(dtype)) for x in self.values)

    def run(self, model, dtype=torch.float32, **options):
        inputs = self.inputs(dtype)
        return [*model(*inputs, **options), *inputs]

    def __repr__(self):
        return f"{len(self.values)} x {list(self.values[0].shape)}, {self.layout}"


def draw_case(seed):
    """A model, and calls that it takes. The first is the example."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels, count = rng.choice([2, 3, 3, 4, 4, 4, 4, 4, 5]), rng.choice(CHANNELS), rng.choice([1, 1, 1, 2])

    def call(batches, sides, layouts):
        shape = rng.choice(batches), channels, *[rng.choice(sides) for _ in range(rank - 2)]
        return Call([torch.randn(shape) for _ in range(count)], rng.choice(layouts))

    sides = range(4, 8 if rank == 5 else 15)
    example = call([1, 1, 2, 3], [1, *sides], ["contiguous"] * 6 + list(LAYOUTS))
    model = RandomModel(rng, example.inputs(), FIRST_MENU if seed in _HAVE_FOUND_FAULTS else MENU)
    calls = [
        example,
        Call([torch.randn_like(x) for x in example.values], example.layout),
        call([1, 2, 5], sides, [example.layout]),
        rng.choice([call([0, 1, 2], [1, 2, *sides[:2]], [example.layout]), call([1, 2], sides, list(LAYOUTS))]),
    ]
    return model, [call for call in calls if takes(model, call)]


def takes(model, call):
    try:
        return all(x.isfinite().all() for x in call.run(model))
    except (RuntimeError, ValueError, IndexError, AttributeError, AssertionError, TypeError, ZeroDivisionError):
        return False


def largest(x):
    return x.abs().max().item() if x.numel() else 0


def bounds(model, call, noise):
    """How far each result moves in float64 when every step is disturbed, which is how far rounding may move it."""

    def disturb(x):
        with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written to.
            x.add_(torch.randn(x.shape, dtype=x.dtype) * (noise * largest(x)))

    wide = copy.deepcopy(model).double()
    exact = call.run(wide, torch.float64)
    for layer in wide.layers:
        layer.register_forward_hook(lambda _, args, y: disturb(y[0] if isinstance(y, tuple) else y))
    found = [noise * largest(x) for x in exact]
    for _ in range(3):
        disturbed = Call([x.double() for x in call.values], call.layout)
        for x in disturbed.values:
            disturb(x)
        results = disturbed.run(wide, torch.float64, disturb=disturb)
        found = [max(bound, largest(a - b)) for bound, a, b in zip(found, results, exact, strict=True)]
    return [MARGIN * bound + 1e-30 for bound in found]


def order(x):
    """The dimensions that have more than one element, from outermost to innermost."""
    dims = [dim for dim in range(x.dim()) if x.shape[dim] > 1 and x.stride(dim) and x.numel()]
    return sorted(dims, key=lambda dim: -x.stride(dim))


def is_dense(x):
    return torch.empty_like(x).stride() == x.stride()


def uses(model, *names):
    return any(name in names for name, _, _ in model.steps)


def assert_same(fast, model, calls, noise=FLOAT_NOISE, layouts=True):
    for call in calls:
        results, expected = call.run(fast), call.run(model)
        assert len(results) == len(expected)
        for index, bound in enumerate(bounds(model, call, noise)):
            result, reference, where = results[index], expected[index], f"result {index} for {call} of {model}"
            assert (result.dtype, result.shape) == (reference.dtype, reference.shape), where
            assert largest(result - reference) <= bound, where
            # These have other layouts than their fake kernels, which are restored only for a dense output.
            is_known = not uses(model, "multihead", "roll") or is_dense(reference)
            assert not (layouts and is_known) or order(result) == order(reference), where


def assert_same_frozen(fast, model, calls, path, noise=FLOAT_NOISE):
    assert_same(fast, model, calls[:-1], noise)
    file = io.BytesIO()
    torch.save(fast, file)
    reopened = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(reopened, model, calls[-1:], noise)  # It may have to trace again.
    armops.save(reopened, path)
    assert_same(armops.load(path), model, calls, noise)


def check_optimize(model, calls, path):
    assert_same_frozen(armops.optimize(model, calls[0].inputs()), model, calls, path)


def check_fixed_size(model, calls, path):
    calls = [call for call in calls if call.values[0].shape == calls[0].values[0].shape]
    assert_same_frozen(armops.optimize(model, calls[0].inputs(), fixed_size=True), model, calls, path)


def check_precision(model, calls, path):
    precision = list(PRECISION_NOISES)[len(model.steps) % 2]
    fast = armops.optimize(model, calls[0].inputs(), precision=precision)
    assert_same_frozen(fast, model, calls, path, PRECISION_NOISES[precision])


def check_quantize(model, calls, path):
    """It is tried only on what it was calibrated on, since other values may be clipped."""
    calls = [calls[0], *[call for call in calls[2:3] if call.values[0].numel()]]
    if uses(model, "by_size"):  # Batches must all run the same layers.
        calls = calls[:1]
    small = armops.quantize(model, [call.inputs() for call in calls])
    assert_same_frozen(small, model, calls, path, INT8_NOISE)


def check_dynamic(model, calls, path):
    assert_same_frozen(armops.quantize(model, [calls[0].inputs()], dynamic=True), model, calls, path, INT8_NOISE)


def without_inductor(module, examples, options):
    """Runs the rewritten graph as it is. Inductor would spend seconds on it, and test_compile.py covers that."""
    return module


def check_backend(model, calls, path):
    torch.compiler.reset()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_torch, "compile_with_inductor", without_inductor)
        assert_same(torch.compile(copy.deepcopy(model), backend="armops"), model, calls[:3], layouts=False)


def check_accelerate(model, calls):
    """Twice over, since a method's first call is watched more closely, and a second size has a program of its own."""
    # Attention's fast path, which steps aside while calls are recorded, gives other strides.
    assert_same(armops.accelerate(copy.deepcopy(model)), model, calls * 2, layouts=not uses(model, "multihead"))


# Tracing takes most of the time, so each model gets one of these.
CHECKS = [check_optimize, check_fixed_size, check_precision, check_quantize, check_optimize]
CHECKS += [check_dynamic, check_optimize, check_backend, check_optimize, check_fixed_size]


@pytest.mark.parametrize("seed", SEEDS)
@torch.no_grad()
def test_random_model(seed, tmp_path):
    model, calls = draw_case(seed)
    assert_same(armops.convert(copy.deepcopy(model)), model, calls)
    CHECKS[seed % len(CHECKS)](model, calls, tmp_path / "model.safetensors")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("either_pace")
@torch.no_grad()
def test_accelerated_random_model(seed):
    check_accelerate(*draw_case(seed))
