"""Models whose values or outputs' strides depend on how their inputs lie in memory."""

import copy

import pytest
import torch
from graph_helpers import Net, assert_matches, conv, optimized
from torch import nn

import torch_armops as armops


def channels_last(x):
    return torch.empty_permuted(x.shape, (0, 2, 3, 1)).copy_(x)


@pytest.mark.parametrize(
    "frames",
    [
        lambda x: x.as_strided((x.shape[0], x.shape[1] - 3, 4), (x.stride(0), x.stride(1), x.stride(1))),
        lambda x: torch.as_strided(x[:, 1:], (2, 4), (3, 1)),
        lambda x: x.as_strided((2, 4), (3, 1), x.storage_offset() + 1),
        lambda x: x[:, :4] if x.is_contiguous() else x[:, 4:8],
    ],
)
@torch.no_grad()
def test_strides_that_the_model_reads(frames):
    model, stereo = Net(lambda m, x: m.linear(frames(x)), linear=nn.Linear(4, 3)), torch.randn(2, 16, 2)
    inputs = [stereo[..., 0], stereo[..., 1], torch.randn(2, 16), torch.randn(3, 16)[1:]]
    for example in inputs[::2]:
        fast = armops.optimize(model, (example,))
        for x in inputs:
            torch.testing.assert_close(fast(x), model(x))


def test_a_loaded_module_refuses_a_layout_that_would_change_its_values(tmp_path):
    model = Net(lambda m, x: x.as_strided((2, 2), (1, 1)) + 1)
    armops.save(armops.optimize(model, (torch.randn(2, 4),)), tmp_path / "model")
    with pytest.raises(RuntimeError, match=r"strides \[\[8, 2\]\]"):
        armops.load(tmp_path / "model")(torch.randn(2, 8)[:, ::2])


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x.contiguous().mul_(2)).mean((2, 3)),
        lambda m, x: (x.flatten(1).mul_(2), m.conv(x).mean((2, 3)))[1],
        lambda m, x: (y := m.conv(x), y.contiguous().relu_(), y.mean((2, 3)))[2],
    ],
)
@pytest.mark.parametrize("layouts", [(torch.clone, channels_last), (channels_last, torch.clone)])
@torch.no_grad()
def test_writes_that_show_in_some_layouts_only(function, layouts):
    model, x = Net(function, conv=conv()), torch.randn(2, 4, 5, 5)
    fast = armops.optimize(model, (layouts[0](x),))
    for layout in layouts:
        ours, theirs = layout(x), layout(x)
        torch.testing.assert_close((fast(ours), ours), (model(theirs), theirs))


@pytest.mark.parametrize("shape", [(2, 1, 7, 5), (1, 1, 7, 5), (2, 4, 1, 1)])
@pytest.mark.parametrize("layouts", [(torch.clone, channels_last), (channels_last, torch.clone)])
def test_layouts_that_differ_only_in_dimensions_of_one(shape, layouts):
    model, x = conv(shape[1], 5, padding=2).eval(), torch.randn(shape)
    assert_matches(optimized(model, layouts[0](x)), model, layouts[1](x))


@torch.no_grad()
def test_inputs_that_alias_a_written_one_are_refused():
    model = Net(lambda m, a, b: m.linear(a.relu_()) + b, linear=nn.Linear(4, 4))
    fast, x = armops.optimize(model, (torch.randn(2, 4), torch.randn(2, 4))), torch.randn(3, 8)
    before = x.clone()
    fast(x.clone()[:2, :4], x[:2, :4])
    for a, b in [(x[:2, :4], x[:2, :4]), (x[:2, :4], x[1:, 2:6]), (x[:2, :4], torch.from_numpy(x.numpy())[:2, :4])]:
        with pytest.raises(RuntimeError, match="writes to input tensor 0, which shares memory with input tensor 1"):
            fast(a, b)
    assert torch.equal(x, before)
    torch.testing.assert_close(fast(x[:, :4], x[:, 4:]), model(before[:, :4], before[:, 4:]))
    assert torch.equal(x, before)


def test_a_signal_whose_batch_of_one_hides_channels_last():
    model, x = nn.AvgPool1d(2).eval(), torch.randn(12, 8, 1).permute(2, 1, 0)
    assert_matches(optimized(model, x), model, torch.randn(1, 12, 8).transpose(1, 2))


@torch.no_grad()
def every_other_column(x):
    return x.as_strided((*x.shape[:-1], x.shape[-1] // 2), (*x.stride()[:-1], 2 * x.stride(-1)))


@pytest.mark.filterwarnings("ignore::torch_armops.RetraceWarning")
@pytest.mark.parametrize("layouts", [(torch.clone, channels_last), (channels_last, torch.clone)])
def test_strides_that_are_read_where_the_fake_kernel_gives_others(layouts):
    model = Net(lambda m, x: every_other_column(m.conv(x).roll(1, 3)).sum(2).sum(1), conv=conv())
    inputs = [layout(torch.randn(2, 4, 5, 6)) for layout in layouts]
    fast = armops.optimize(model, inputs[0])
    for x in inputs:
        assert_matches(fast, model, x)


def test_calibration_runs_with_the_models_strides():
    model, x = Net(lambda m, x: every_other_column(m.conv(x)[..., -1]), conv=nn.Conv1d(1, 8, 2)), torch.randn(2, 1, 7)
    assert_matches(armops.quantize(model, [(x,)]), model, x, tolerance=0.05)


def test_symbolic_strides_are_the_models():
    def function(m, x):
        y = m.conv(x).relu()
        return y.as_strided((*y.shape[:-1], y.shape[-1] // 2), (*y.stride()[:-1], 2))

    model = Net(function, conv=conv())
    for fast in (armops.optimize(model, (torch.randn(1, 4, 5, 6),)), armops.accelerate(copy.deepcopy(model))):
        for width in (6, 9, 13):
            assert_matches(fast, model, torch.randn(1, 4, 5, width))
