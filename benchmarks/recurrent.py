"""Recurrent models shaped like those of voice and text programs, with random weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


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


# Each one's maker, and the shapes of its inputs.
MODELS: dict[str, tuple[Callable[[], nn.Module], list[tuple[int, ...]]]] = {
    "gru-frame": (lambda: Denoiser(nn.GRU), [(1, 1, 161), (2, 1, 256)]),
    "lstm-frame": (lambda: Denoiser(nn.LSTM), [(1, 1, 161), (2, 1, 256), (2, 1, 256)]),
    "speakers": (lambda: Tagger(60, 128, 4), [(1, 589, 60)]),
    "text-lines": (lambda: Tagger(512, 256, 2), [(8, 64, 512)]),
}


def load(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    make, shapes = MODELS[name]
    torch.manual_seed(0)
    return make().eval(), tuple(map(torch.randn, shapes))
