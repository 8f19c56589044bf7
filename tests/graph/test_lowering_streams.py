"""What voice and camera programs have around their layers runs on our operators, or stays with torch for a reason."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, assert_matches, conv, in_torch, optimized, summary
from torch import nn

import torch_armops as armops

MEAN, DEVIATION = torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.5
# Each takes a camera's frames, as [N, H, W, 3].
FROM_BYTES = {
    "divided": lambda m, x: m.conv((x.permute(0, 3, 1, 2) / 255 - MEAN) / DEVIATION),
    "cast": lambda m, x: m.conv(x.permute(0, 3, 1, 2).float().div(255)),
    "cast alone": lambda m, x: m.conv(x.to(torch.float32).permute(0, 3, 1, 2)),
    "scaled": lambda m, x: m.conv(x.permute(0, 3, 1, 2) * 0.5),
    "second operand": lambda m, x: torch.sub(MEAN.flatten(), x, alpha=2) * x,
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
@pytest.mark.parametrize("name", FROM_BYTES)
def test_a_chain_reads_8_bit_frames(name, dtype):
    model, x = Net(FROM_BYTES[name], conv=conv(3, 8)), torch.randint(256, (2, 9, 12, 3)).to(dtype)
    fast = optimized(model, x)
    assert in_torch(fast, x) == {}
    assert_matches(fast, model, torch.randint(256, (1, 40, 31, 3)).to(dtype))


def test_arithmetic_among_bytes_still_wraps():
    model, x = Net(lambda m, x: ((x + x) / 2, (x - 7).float(), x.relu() * 2)), torch.randint(256, (5, 3)).byte()
    assert_matches(armops.optimize(model, (x,)), model, x, tolerance=0)


def test_a_snake_is_one_step():
    x = torch.randn(2, 4, 9)
    assert summary(optimized(Net(lambda m, x: x + torch.sin(1.5 * x) ** 2 / 1.5), x), x)[0] == "mul+sin+pow+div+add"


def picks(m, x, grid):
    rolled = x.roll((1, -20), (2, 3))
    image = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return (
        *(rolled.argmax(1), rolled.argmin(-1, keepdim=True), x.argmax(), *x.max(1), x.min(2, keepdim=True).indices),
        *(rolled, x.roll(5), x.roll(x.shape[-1] // 2, -1)),
        *(image, F.grid_sample(image, grid, "nearest", "reflection", align_corners=True)),
        *(m.image(x), m.signal(x.flatten(2))),
    )


def picking_model():
    image = nn.ConvTranspose2d(8, 8, (4, 3), 2, 1, (0, 1), groups=8)
    return Net(picks, image=image, signal=nn.ConvTranspose1d(8, 8, 12, 2, 3, groups=8, bias=False))


def picking_inputs(batch, height, width):
    return torch.randn(batch, 8, height, width).round(), torch.randn(batch, height + 1, width + 2, 2)


def test_picking_runs_on_our_operators_at_any_size_and_from_a_file(tmp_path):
    model, inputs = picking_model(), picking_inputs(2, 6, 10)
    fast = optimized(model, *inputs)
    assert in_torch(fast, *inputs) == {}
    armops.save(fast, tmp_path / "model.safetensors")
    with warnings.catch_warnings():
        warnings.simplefilter("error", armops.RetraceWarning)
        for each in (fast, armops.load(tmp_path / "model.safetensors")):
            assert_matches(each, model, *picking_inputs(3, 9, 24))


@pytest.mark.usefixtures("at_first_sight")
def test_accelerate_defers_picking():
    model = picking_model()
    fast = armops.accelerate(copy.deepcopy(model))
    for sizes in [(2, 6, 10), (3, 9, 24), (3, 7, 5)]:
        assert_matches(fast, model, *(inputs := picking_inputs(*sizes)))
    ours = {row.operator for row in armops.explain(fast, inputs) if row.algorithm != "torch"}
    assert ours >= {"argmax", "argmin", "roll", "grid_sample", "conv_transpose1d", "conv_transpose2d"}


@pytest.mark.usefixtures("at_first_sight")
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_a_deferred_roll_has_torchs_strides(order):
    model = Net(lambda m, x: [x.roll(shifts, dims) for dims in [(0, 1), (3, 2)] for shifts in [(0, 1), (1, 0), (2, 3)]])
    fast = armops.accelerate(copy.deepcopy(model))
    for shape in [(2, 3, 4, 5), (2, 2, 2, 2)]:
        assert_matches(fast, model, torch.empty_permuted(shape, order).normal_())


def test_writing_part_of_a_clone_is_a_concatenation():
    def written(x, part):
        boxes = x.clone()
        boxes[:, part] = x[:, part].sigmoid()
        boxes[2:] *= 2
        return boxes

    parts, x = [slice(0, 2), slice(1, -1), slice(-1, None), slice(None), slice(3, 1)], torch.randn(7, 4)
    model = Net(lambda m, x: [written(x, part) for part in parts])
    fast = armops.optimize(model, (x,), fixed_size=True)
    assert_matches(fast, model, x)
    assert in_torch(fast, x) == {}
    # With a step, or where the size varies, the write is still torch's.
    model = Net(lambda m, x: written(x, slice(0, 4, 2)))
    assert_matches(optimized(model, x), model, torch.randn(9, 4))


def test_a_shuffle_by_itself_is_ours():
    x = torch.randn(2, 8, 3, 5)
    assert in_torch(optimized(Net(lambda m, x: (F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2))), x), x) == {}


def test_many_tiny_products_stay_with_torch():
    x = torch.randn(300, 3, 3)
    assert in_torch(optimized(Net(lambda m, x: x @ x), x), x)["matmul"] == "torch is faster on many tiny matrices"


def test_what_stays_with_torch_says_why():
    def forward(m, x):
        sampled = F.grid_sample(x, x, "bicubic", align_corners=False)
        return sampled, x.roll((1, 1), (2, -2)), x.long().argmax(1), x.argmin(keepdim=True)

    x = torch.randn(1, 2, 4, 2)
    reasons = in_torch(optimized(Net(forward), x), x)
    assert reasons["grid_sample"] == "it is bicubic, or samples a volume"
    assert reasons["roll"] == "it names a dimension twice"
    assert reasons["argmax"] == "the type is torch.int64"
    assert reasons["argmin"] == "we have no operator for these arguments"
