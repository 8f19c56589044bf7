"""Prints the table of measured errors in docs/accuracy.md."""

from functools import partial

import torch

import torch_armops as armops
from torch_armops._cli.markdown import markdown
from torch_armops._cli.timing import relative_error

CHANNELS = (64, 512)
# A name, a kernel and a Winograd tile.
ALGORITHMS = [
    ("direct 3x3", (3, 3), None),
    *[(f"F({tile},{taps})", (taps, taps), tile) for tile, taps in [(2, 3), (4, 3), (6, 3), (2, 5), (3, 5), (4, 5)]],
    *[(f"F({tile},{taps}), 1x{taps}", (1, taps), tile) for tile, taps in [(6, 3), (4, 5), (2, 7)]],
]


def error(kernel: tuple[int, int], tile: int | None, channels: int) -> float:
    torch.manual_seed(0)
    input, weight = torch.randn(1, channels, 28, 28), torch.randn(64, channels, *kernel)
    convolve = partial(armops.winograd_conv2d, tile=tile) if tile else partial(armops.conv2d, algorithm="direct")
    result = convolve(input, weight, padding="same", fast_math=True)
    return relative_error(result, torch.conv2d(input.double(), weight.double(), padding="same"))


if __name__ == "__main__":
    rows = [[str(each), *(f"{error(kernel, tile, each):.1e}" for _, kernel, tile in ALGORITHMS)] for each in CHANNELS]
    print(markdown(["Channels", *(name for name, _, _ in ALGORITHMS)], rows))
