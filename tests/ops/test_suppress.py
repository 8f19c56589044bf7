"""Non-maximum suppression. tests/libraries compares it with torchvision's own."""

import pytest
import torch

from torch_armops._ops.suppression import nms

pytestmark = [pytest.mark.emulated, pytest.mark.usefixtures("isa")]


def expected(boxes, scores, threshold):
    low, high = boxes[:, :2], boxes[:, 2:]
    shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(2)
    areas = (high - low).prod(1)
    overlaps = ((shared / (areas[:, None] + areas - shared)).double() > threshold).tolist()
    kept = []
    for box in scores.sort(stable=True, descending=True).indices.tolist():
        if not any(overlaps[box][other] for other in kept):
            kept.append(box)
    return kept


@pytest.mark.parametrize("threshold", [-1, 0, 0.2, 1 / 3, 0.5, 1])
@pytest.mark.parametrize("count", [0, 1, 17, 150])
def test_whole_numbers_with_ties_and_empty_boxes(count, threshold):
    corners, scores = torch.randint(12, (count, 2)), torch.randint(9, (count,)).float()
    boxes = torch.cat([corners, corners + torch.randint(5, (count, 2))], 1).float()
    assert nms(boxes, scores, threshold).tolist() == expected(boxes, scores, threshold)


def test_any_strides():
    boxes = torch.rand(40, 4).sort().values
    assert torch.equal(torch.ops.arm._suppress(boxes.T.contiguous().T, 0.3), torch.ops.arm._suppress(boxes, 0.3))
