"""`precision="float16"` on data that float16 cannot hold. Only Arm's half-precision arithmetic has to notice it."""

import copy
import zlib

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import error
from torch import nn

import torch_armops as armops
from torch_armops._native import extension
from torch_armops._ops.encoding import DTYPE_CODES

arm = torch.ops.arm
HALF = DTYPE_CODES[torch.float16]
OWN_TYPE = 1  # The packing that keeps weights in 16 bits.


@pytest.mark.emulated
@pytest.mark.parametrize("scale", [1e-9, 1e-6, 3e4, 1e9])
def test_a_layer_by_itself_moves_to_float32_and_stays_there(scale, isa):
    # Equal weights at an earlier case's address would be remembered as those.
    torch.manual_seed(zlib.crc32(f"{scale} {isa}".encode()))
    weight, x = torch.randn(16, 32).half(), torch.randn(16, 16)
    prepared = arm._prepare_gemm(weight, OWN_TYPE)

    def error_for(input):
        result = arm._gemm_prepared(input, prepared, [HALF, 16, 32], fast_math=True)
        return error(result, input.double() @ weight.double())

    has_half = extension.current_isa() in ("neon_dotprod", "neon_i8mm")
    assert (error_for(x) > 1e-5) == has_half
    assert error_for(x * scale) < 1e-5
    assert error_for(x) < 1e-5


@pytest.mark.emulated
@pytest.mark.parametrize(("scores", "values"), [(1, 1e6), (1, 1e-7), (30, 1), (1e4, 1)])
def test_attention_by_itself(scores, values, isa):
    query, key, value = torch.randn(3, 1, 1, 16, 8)
    query, key, value = query * scores, key * scores, value * values
    result = arm._attention(query, key, value, None, 8**-0.5, -torch.inf, precision=HALF)
    assert error(result, F.scaled_dot_product_attention(query.double(), key.double(), value.double())) < 1e-3


@pytest.mark.emulated
@torch.no_grad()
def test_a_mean_whose_sum_float16_cannot_hold():
    # 43 channels and 35 pixels leave a remainder at each width of the loops.
    model = nn.Sequential(nn.Conv2d(8, 43, 1, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1)).eval()
    nn.init.uniform_(model[0].weight, 0.1, 0.15)
    example = 1 + torch.rand(1, 8, 5, 7)
    fast = armops.optimize(model, (example,), precision="float16", fixed_size=True)
    for scale in (1, 25_000, 1e-3):
        torch.testing.assert_close(fast(example * scale), model(example * scale), rtol=2e-3, atol=0)


@pytest.mark.parametrize("entry", [pytest.param("optimize", marks=pytest.mark.emulated), "accelerate"])
@torch.no_grad()
def test_later_data_may_be_far_from_the_example(entry):
    model, example = nn.Sequential(nn.Linear(16, 32, False), nn.ReLU(), nn.Linear(32, 4, False)), torch.randn(16, 16)
    model.eval()
    if entry == "optimize":
        fast = armops.optimize(model, (example,), precision="float16", fixed_size=True)
    else:
        fast = armops.accelerate(copy.deepcopy(model), precision="float16")
    for scale in (200_000, 1e-7):
        fresh = copy.deepcopy(fast)
        assert error(fresh(example), model(example)) < 1e-2
        assert error(fresh(example * scale), model(example * scale)) < 2e-3
