"""Random models against stock, with writes, views, reads of values, exceptions and threads between their steps.

ARMOPS_TEST_MODELS=100:200 runs those seeds in place of the usual few.
"""

import copy
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from test_differential import draw_case, uses
from torch import nn

import torch_armops as armops

_CHOSEN = os.environ.get("ARMOPS_TEST_MODELS")
SEEDS = range(*map(int, _CHOSEN.split(":"))) if _CHOSEN else range(25)


def caught(x, kept):
    try:
        x.view(-1, x.numel() + 1)
    except RuntimeError:
        kept.append(x * 2)


def on_a_thread(x, kept):
    with ThreadPoolExecutor(1) as pool:
        kept.append(pool.submit(torch.neg, x).result())


def is_writable(x):
    return 0 not in x.stride()


INTERFERENCES = [
    lambda x, kept: kept.append(x),
    lambda x, kept: kept.append(x[..., 1:]),
    lambda x, kept: kept.append(x.transpose(0, -1)),
    lambda x, kept: kept.append(x.reshape(-1)),
    lambda x, kept: kept.append(x.clone()),
    lambda x, kept: kept.append(torch.tensor(x.flatten()[:3].tolist())),
    lambda x, kept: is_writable(x) and x.mul_(0.5),
    lambda x, kept: is_writable(x) and x[:, :1].add_(1),
    lambda x, kept: kept and is_writable(kept[-1]) and kept[-1].neg_(),
    lambda x, kept: kept and is_writable(kept[0]) and torch.mul(kept[0], 0.5, out=kept[0]),
    lambda x, kept: kept and kept.pop(),
    caught,
    on_a_thread,
]


class Interfered(nn.Module):
    """It also returns what it kept on the way, and the strides of every step's result."""

    def __init__(self, model, seed):
        super().__init__()
        self.model, self.seed = model, seed

    def forward(self, *inputs):
        rng, kept, strides = random.Random(self.seed), [], []

        def interfere(x):
            strides.append([stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()])
            for _ in range(rng.choice([0, 0, 1, 2])):
                rng.choice(INTERFERENCES)(x, kept)

        return [*self.model(*inputs, disturb=interfere), *kept, *inputs], strides


def sharing(tensors):
    memories = [each.untyped_storage().data_ptr() for each in tensors if each.numel()]
    return [*map(memories.index, memories)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("either_pace")
@torch.no_grad()
def test_random_model(seed):
    model, calls = draw_case(seed)
    stock = Interfered(model, seed)
    fast, wide = armops.accelerate(copy.deepcopy(stock)), copy.deepcopy(stock).double()
    for call in calls * 2:
        (results, strides), (expected, stock_strides) = fast(*call.inputs()), stock(*call.inputs())
        if not uses(model, "multihead"):  # Its fast path steps aside while calls are recorded.
            assert strides == stock_strides, model
            assert sharing(results) == sharing(expected), model
        elif strides != stock_strides:
            continue
        for result, reference, exact in zip(results, expected, wide(*call.inputs(torch.float64))[0], strict=True):
            # Stock's own error shows how far this model amplifies rounding.
            finite = exact.isfinite() & reference.isfinite()
            stocks_error, scale = ((x * finite).nan_to_num().abs().sum() for x in (reference - exact, exact))
            assert ((result - exact) * finite).nan_to_num().abs().sum() <= 30 * stocks_error + 1e-4 * scale, model
            assert result.shape == reference.shape and (result.isfinite() | ~finite).all()
