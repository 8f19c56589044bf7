"""Recurrent, narrow and gathering models, shaped like those of voice and camera programs, with random weights."""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_armops._cli import timing


class Denoiser(nn.Module):
    """One 10 ms frame a call, with its state passed in and out."""

    def __init__(self, kind: type[nn.GRU] | type[nn.LSTM]) -> None:
        super().__init__()
        self.into, self.rnn, self.out = nn.Linear(161, 256), kind(256, 256, 2), nn.Linear(256, 161)

    def forward(self, frame: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        features, state = self.rnn(self.into(frame).relu(), states if len(states) > 1 else states[0])
        return frame * self.out(features).sigmoid(), *(state if isinstance(state, tuple) else [state])


class Tagger(nn.Module):
    """The recurrent part of a speaker segmenter or a text reader."""

    def __init__(self, inputs: int, units: int, layers: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(inputs, units, layers, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * units, 37)

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (self.head(self.rnn(features)[0]).log_softmax(-1),)


class Normalized(nn.Module):
    """A layer, and each colour's mean and deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.register_buffer("mean", torch.rand(3, 1, 1))
        self.register_buffer("std", torch.rand(3, 1, 1) + 0.5)


class CameraStem(Normalized):
    def forward(self, frame: Tensor) -> tuple[Tensor]:
        return (self.layer((frame.permute(0, 3, 1, 2) / 255 - self.mean) / self.std),)


class RgbHead(Normalized):
    def forward(self, features: Tensor) -> tuple[Tensor]:
        return ((self.layer(features).tanh() * self.std + self.mean).clamp(0, 1),)


class Head(nn.Module):
    def __init__(self, layer: nn.Module, finish: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.layer, self.finish = layer, finish

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (self.finish(self.layer(features)),)


class Warp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Conv2d(64, 64, 1)

    def forward(self, features: Tensor, grid: Tensor) -> tuple[Tensor]:
        return (self.layer(F.grid_sample(features, grid, align_corners=True)),)


def _labels(scores: Tensor) -> Tensor:
    upsampled: Tensor = F.interpolate(scores, scale_factor=4.0, mode="bilinear")
    return upsampled.argmax(1)


def _snake(x: Tensor) -> Tensor:
    return x + torch.sin(1.5 * x) ** 2 / 1.5


RECURRENT = ("gru-frame", "lstm-frame", "speakers", "text-lines")
# Each one's maker, and the shapes of its inputs.
MODELS: dict[str, tuple[Callable[[], nn.Module], list[tuple[int, ...]]]] = {
    "gru-frame": (lambda: Denoiser(nn.GRU), [(1, 1, 161), (2, 1, 256)]),
    "lstm-frame": (lambda: Denoiser(nn.LSTM), [(1, 1, 161), (2, 1, 256), (2, 1, 256)]),
    "speakers": (lambda: Tagger(60, 128, 4), [(1, 589, 60)]),
    "text-lines": (lambda: Tagger(512, 256, 2), [(8, 64, 512)]),
    "camera-frame": (lambda: CameraStem(nn.Conv2d(3, 16, 3, 2, 1)), [(1, 480, 640, 3)]),
    "rgb-head": (lambda: RgbHead(nn.Conv2d(16, 3, 1)), [(1, 16, 240, 320)]),
    "two-classes": (lambda: Head(nn.Conv2d(16, 2, 1), nn.Softmax(1)), [(1, 16, 240, 320)]),
    "label-map": (lambda: Head(nn.Conv2d(32, 21, 1), _labels), [(1, 32, 64, 64)]),
    "snake": (lambda: Head(nn.Conv1d(64, 64, 3, padding=1), _snake), [(1, 64, 8000)]),
    "warp": (Warp, [(1, 64, 96, 128), (1, 96, 128, 2)]),
}


def load(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    make, shapes = MODELS[name]
    torch.manual_seed(0)
    model, inputs = make().eval(), tuple(map(torch.randn, shapes))
    if name == "warp":  # Every position is inside the image.
        inputs[1].uniform_(-1, 1)
    return model, inputs


@torch.no_grad()
def references(model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The outputs in float64."""
    outputs: tuple[Tensor, ...] = copy.deepcopy(model).double()(*[input.double() for input in inputs])
    return outputs


def check(who: str, result: Tensor, expected: Tensor, tolerance: float) -> None:
    """For labels, the error is the share that differ. Rounding may decide between two scores that nearly tie."""
    if expected.is_floating_point() or result.shape != expected.shape:
        timing.check(who, result, expected, tolerance)
    elif (wrong := float((result != expected).double().mean())) > tolerance:
        raise RuntimeError(f"{who} gives a wrong result: {wrong:.1e} of its labels, and the limit is {tolerance:.0e}")


def export(model: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    """To ONNX. The older exporter keeps each recurrent layer as one operator, which is the peers' fastest form."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, path, input_names=[f"input{n}" for n in range(len(inputs))], dynamo=False)
