"""Networks from an image, or a volume, to another."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from torch_armops._cli.networks import Residual


class UNet(nn.Module):
    """Strided convolutions on the way down, and transposed ones on the way up."""

    def __init__(
        self, rank: int, widths: tuple[int, ...], norm: Callable[[int], nn.Module], activation: type[nn.Module]
    ) -> None:
        """`widths` starts with the input's channels."""
        super().__init__()
        conv, transposed = getattr(nn, f"Conv{rank}d"), getattr(nn, f"ConvTranspose{rank}d")

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            first = [conv(inputs, outputs, 3, stride, 1), norm(outputs), activation()]
            return nn.Sequential(*first, conv(outputs, outputs, 3, 1, 1), norm(outputs), activation())

        down = list(pairwise(widths))
        up = list(reversed(down[1:]))
        self.down = nn.ModuleList(block(narrow, wide, 2 if level else 1) for level, (narrow, wide) in enumerate(down))
        self.grow = nn.ModuleList(transposed(wide, narrow, 2, 2) for narrow, wide in up)
        self.up = nn.ModuleList(block(2 * narrow, narrow) for narrow, _ in up)
        self.head = conv(widths[1], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for grow, stage, skip in zip(self.grow, self.up, reversed(skips[:-1]), strict=True):
            x = stage(torch.cat([grow(x), skip], 1))
        mask: Tensor = self.head(x)
        return mask


def generator() -> nn.Module:
    """Style transfer's shape, with reflection padding and instance norm."""

    def reflecting(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode="reflect")

    def normed(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [conv, nn.InstanceNorm2d(conv.out_channels, affine=True), nn.ReLU()]

    layers = normed(reflecting(3, 32, 7)) + normed(nn.Conv2d(32, 64, 3, 2, 1)) + normed(nn.Conv2d(64, 128, 3, 2, 1))
    layers += [Residual(*normed(reflecting(128, 128, 3)), *normed(reflecting(128, 128, 3))[:2]) for _ in range(4)]
    layers += normed(nn.ConvTranspose2d(128, 64, 4, 2, 1)) + normed(nn.ConvTranspose2d(64, 32, 4, 2, 1))
    return nn.Sequential(*layers, reflecting(32, 3, 7), nn.Tanh())


def upscaler() -> nn.Module:
    layers = [layer for inputs in (3, *[64] * 8) for layer in (nn.Conv2d(inputs, 64, 3, padding=1), nn.PReLU(64))]
    return nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))
