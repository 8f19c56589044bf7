"""torchvision's nms and roi_align are ours inside an accelerated call or a frozen module, and only there."""

import pytest
import torch
from torch import nn
from torchvision.ops import nms, roi_align

import torch_armops as armops

pytestmark = pytest.mark.usefixtures("at_first_sight")


class Filter(nn.Module):
    def forward(self, boxes, scores, threshold):
        return nms(boxes, scores, threshold)


@pytest.fixture(scope="module")
def fast():
    return armops.accelerate(Filter().eval())


def runs_ours(function, *args):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args)
    return "arm::_suppress" in {event.name for event in profile.events()}


@pytest.mark.parametrize("threshold", [0.0, 0.2, 1 / 3, 0.55])
def test_it_keeps_the_same_boxes(fast, threshold, isa):
    for count in (0, 1, 40, 1000):
        for boxes in (torch.rand(count, 4).sort().values, torch.randint(9, (count, 4)).float()):
            scores = torch.randint(50, (count,)).float()
            for odd in (torch.nan, torch.inf, -torch.inf):
                boxes[torch.rand(count, 4) < 0.01] = odd
                scores[torch.rand(count) < 0.01] = odd
            torch.testing.assert_close(fast(boxes, scores, threshold), nms(boxes, scores, threshold))


def test_other_calls_are_torchvisions(fast):
    boxes, scores = torch.rand(9, 4).sort().values, torch.rand(9)
    assert runs_ours(fast, boxes, scores, 0.5)
    assert not runs_ours(nms, boxes, scores, 0.5)
    assert not runs_ours(fast, boxes.double(), scores.double(), 0.5)
    with pytest.raises(RuntimeError, match="same number of elements"):
        fast(boxes, scores[1:], 0.5)
    assert not runs_ours(nms, boxes, scores, 0.5)


class Detector(nn.Module):
    def forward(self, boxes, scores):
        likely = scores > 0.2
        return boxes[likely][nms(boxes[likely], scores[likely], 0.3)], nms(boxes, scores.round(decimals=1), 0.5)


def test_a_saved_detector_calls_ours(tmp_path):
    def inputs(count):
        return torch.rand(count, 4).sort().values, torch.rand(count)

    armops.save(armops.optimize(Detector().eval(), inputs(30)), tmp_path / "detector.safetensors")
    loaded = armops.load(tmp_path / "detector.safetensors")
    assert b"torchvision" not in (tmp_path / "detector.safetensors").read_bytes()
    one_is_kept = torch.tensor([[0.0, 0, 1, 1]] * 5), torch.ones(5)
    none_is_likely = torch.rand(5, 4), torch.zeros(5)
    for boxes, scores in [inputs(30), inputs(500), one_is_kept, none_is_likely]:
        torch.testing.assert_close(loaded(boxes, scores), Detector()(boxes, scores))


class Pooler(nn.Module):
    def forward(self, *args):
        return roi_align(*args)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(
    ("size", "scale", "ratio"), [((7, 7), 0.25, 2), ((2, 5), 1.0, 1), ((3, 1), 0.3, 3), (4, 1.0, -1)]
)
def test_roi_align_pools_the_same_values(size, scale, ratio, aligned):
    images = torch.randn(2, 9, 11, 6)
    corners = torch.cat([torch.randn(150, 4) * 8, torch.randint(-3, 14, (150, 4))]) / scale  # Many lie outside.
    rois = torch.column_stack([torch.randint(2, (300,)), corners[:, :2], corners[:, :2] + corners[:, 2:].abs()])
    arguments, fast = (images, rois, size, scale, ratio, aligned), armops.accelerate(Pooler())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = fast(*arguments)
    torch.testing.assert_close(result, roi_align(*arguments), check_stride=True)
    assert ("torchvision::roi_align" in {event.name for event in profile.events()}) == (ratio < 0)
