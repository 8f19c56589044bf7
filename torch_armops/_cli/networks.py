"""Whole models in plain torch, with random weights, for `bench --models`."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)
        return x + branch


class Sum(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.branch(x) + self.shortcut(x)
        return total


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def _classifier(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


def resnet18() -> nn.Module:
    layers = [*_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride = outputs // inputs
        branch = [*_normed(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *_normed(outputs, outputs, 3)]
        shortcut = _normed(inputs, outputs, 1, stride) if stride > 1 else []
        layers += [Sum(nn.Sequential(*branch), nn.Sequential(*shortcut)), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *_classifier(512))


def _inverted_residual(inputs: int, outputs: int, stride: int, expansion: int = 6) -> nn.Module:
    wide = expansion * inputs
    layers = [*_normed(inputs, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
    layers += [*_normed(wide, wide, 3, stride, groups=wide), nn.ReLU6(inplace=True), *_normed(wide, outputs, 1)]
    return Residual(*layers) if inputs == outputs else nn.Sequential(*layers)


def mobilenetv2() -> nn.Module:
    layers = [*_normed(3, 32, 3, 2), nn.ReLU6(inplace=True), _inverted_residual(32, 16, 1, expansion=1)]
    inputs = 16
    for outputs, blocks, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        layers.append(_inverted_residual(inputs, outputs, stride))
        layers += [_inverted_residual(outputs, outputs, 1) for _ in range(blocks - 1)]
        inputs = outputs
    return nn.Sequential(*layers, *_normed(320, 1280, 1), nn.ReLU6(inplace=True), *_classifier(1280))


def convolutions(*channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for cin, cout in pairwise(channels):
        layers += [nn.Conv2d(cin, cout, 3, padding=1), nn.BatchNorm2d(cout), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(convolutions(a, b, b) for a, b in pairwise((3, *widths)))
        self.up = nn.ModuleList(convolutions(a + b, a, a) for a, b in reversed(list(pairwise(widths))))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for stage in self.down:
            x = stage(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for stage, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = stage(torch.cat([nn.functional.interpolate(x, scale_factor=2.0), skip], 1))
        mask: Tensor = self.head(x)
        return mask


class Transformer(nn.Module):
    """Layers that start with their norms, on tokens that are already embedded."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)) for _ in range(layers)
        )
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.perceptrons = nn.ModuleList(
            Residual(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(layers)
        )

    def forward(self, x: Tensor) -> Tensor:
        for attention, projection, perceptron in zip(self.attentions, self.projections, self.perceptrons, strict=True):
            queries, keys, values = attention(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
            attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
            x = perceptron(x + projection(attended.transpose(1, 2).flatten(2)))
        return x


_IMAGE = (1, 3, 224, 224)
# Each with its input's shape. With one token, a transformer's time goes to reading its weights, as a decoder's does.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet18": (resnet18, _IMAGE),
    "mobilenetv2": (mobilenetv2, _IMAGE),
    "unet": (UNet, (1, 3, 128, 128)),
    "encoder": (partial(Transformer, 384, 6), (1, 128, 384)),
    "one-token": (partial(Transformer, 768, 4), (1, 1, 768)),
}


def settle_batch_norms(model: nn.Module, sample: Tensor) -> None:
    """Gives a randomly initialised model real statistics; without them its activations decay to denormals."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    with torch.no_grad():
        model(sample)
    model.eval()


def load(name: str) -> tuple[nn.Module, Tensor]:
    """A model and an input for it."""
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    model = build().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.ones_(module.bias)  # Around zero, each ReLU of a random network amplifies rounding.
    settle_batch_norms(model, torch.randn(2, *shape[1:]))
    return model, torch.randn(shape)
