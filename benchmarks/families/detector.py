"""An object detector in the shape of a nano YOLO."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_armops._cli.networks import Residual


def _conv_silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


def _heads(outputs: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(_conv_silu(inputs, outputs, 3), _conv_silu(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1))
        for inputs in (64, 128, 256)
    )


class SplitStage(nn.Module):
    """Half of the channels pass through the blocks, and every intermediate is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, block: type[nn.Sequential] = Residual) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = _conv_silu(inputs, outputs), _conv_silu((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(block(_conv_silu(half, half, 3), _conv_silu(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        output: Tensor = self.last(torch.cat(parts, 1))
        return output


class Detector(nn.Module):
    """A backbone, a feature pyramid and three heads."""

    def __init__(self) -> None:
        super().__init__()
        stem = [_conv_silu(3, 16, 3, 2), _conv_silu(16, 32, 3, 2), SplitStage(32, 32)]
        self.p3 = nn.Sequential(*stem, _conv_silu(32, 64, 3, 2), SplitStage(64, 64, 2))
        self.p4 = nn.Sequential(_conv_silu(64, 128, 3, 2), SplitStage(128, 128, 2))
        self.p5 = nn.Sequential(_conv_silu(128, 256, 3, 2), SplitStage(256, 256), _conv_silu(256, 128))
        self.pooled = _conv_silu(512, 256)
        self.down3, self.down4 = _conv_silu(64, 64, 3, 2), _conv_silu(128, 128, 3, 2)
        widths = ((384, 128), (192, 64), (192, 128), (384, 256))
        self.up4, self.out3, self.out4, self.out5 = (SplitStage(a, b, block=nn.Sequential) for a, b in widths)
        self.boxes, self.classes = _heads(64), _heads(80)

    def forward(self, x: Tensor) -> Tensor:
        p3 = self.p3(x)
        p4 = self.p4(p3)
        pools = [self.p5(p4)]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        p5 = self.pooled(torch.cat(pools, 1))
        up4 = self.up4(torch.cat([F.interpolate(p5, scale_factor=2.0), p4], 1))
        out3 = self.out3(torch.cat([F.interpolate(up4, scale_factor=2.0), p3], 1))
        out4 = self.out4(torch.cat([self.down3(out3), up4], 1))
        out5 = self.out5(torch.cat([self.down4(out4), p5], 1))
        heads = zip((out3, out4, out5), self.boxes, self.classes, strict=True)
        return torch.cat([torch.cat([box(y), score(y).sigmoid()], 1).flatten(2) for y, box, score in heads], 2)
