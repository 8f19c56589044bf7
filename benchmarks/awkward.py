"""Each operator that we claim, with shapes and layouts that its kernels were not first written for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shape = tuple[int, ...]

# Each has about half a million values, so that the fixed cost of a call does not hide the operator's own.
_IMAGES = [(1, 1, 701, 733), (1, 3, 401, 417), (1, 21, 151, 157), (320, 250, 3, 2), (2, 4, 30_001, 2)]
_FEW_IMAGES = [_IMAGES[2], _IMAGES[3]]
_ROWS = [(250_001, 2), (166_667, 3), (2, 250_001), (24_001, 21), (80_001, 3, 2)]
_SIGNALS = [(1, 2, 250_001), (1, 67, 7501), (2000, 64, 4)]
_VOLUMES = [(1, 2, 61, 63, 65), (10, 18, 50, 17, 3)]
_SEQUENCES = [(3001, 1, 3), (21, 67, 5), (2, 301, 67)]
_INDICES = [(83_333, 2), (2, 11_901)]


class Operator(NamedTuple):
    make: Callable[[Shape], Callable[[Tensor], Any]]  # For inputs of that shape.
    shapes: Sequence[Shape]
    dtype: torch.dtype = torch.float32


class _Call(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Any:
        return self.function(x)


class _WithWeight(nn.Module):
    def __init__(self, function: Callable[[Tensor, Tensor], Any], weight: Tensor) -> None:
        super().__init__()
        self.function, self.weight = function, nn.Parameter(weight, weight.is_floating_point())

    def forward(self, x: Tensor) -> Any:
        return self.function(x, self.weight)


class _First(_Call):
    def forward(self, x: Tensor) -> Any:
        result = self.function(x)
        return result[0] if isinstance(result, tuple) else result


def _values(shape: Shape, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    return torch.randint(2 if dtype == torch.bool else 256, shape).to(dtype)


def _plain(function: Callable[[Tensor], Any], shapes: Sequence[Shape]) -> Operator:
    return Operator(lambda _: function, shapes)


def _weighted(
    function: Callable[[Tensor, Tensor], Any],
    weight_shape: Callable[[Shape], Shape],
    shapes: Sequence[Shape],
    dtype: torch.dtype = torch.float32,
) -> Operator:
    def make(shape: Shape) -> nn.Module:
        sizes = weight_shape(shape)
        return _WithWeight(function, torch.rand(sizes) + 0.5 if dtype.is_floating_point else _values(sizes, dtype))

    return Operator(make, shapes, dtype)


def _by_channel(shape: Shape) -> Shape:
    return shape[1], *[1] * (len(shape) - 2)


def _warp(shape: Shape, mode: str = "bilinear") -> nn.Module:
    identity = torch.eye(2, 3).expand(shape[0], 2, 3)
    grid = F.affine_grid(identity, list(shape), align_corners=False)
    return _WithWeight(lambda x, g: F.grid_sample(x, g, mode, align_corners=False), grid + torch.randn_like(grid) / 20)


def _attention(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x)


def _filled(x: Tensor) -> Tensor:
    result = x.new_empty(2, *x.shape)
    result[0], result[1] = x, -x
    return result


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def _picked(dim: int) -> Operator:
    """Half of that dimension, in any order."""

    def make(shape: Shape) -> nn.Module:
        places = torch.randperm(shape[dim])[: (shape[dim] + 1) // 2]
        before: list[Any] = [slice(None)] * (dim % len(shape))
        return _WithWeight(lambda x, chosen: x[(*before, chosen)], places)

    return Operator(make, _IMAGES[1:4] + _ROWS[:1])


def _unsorted(x: Tensor, order: Tensor) -> Tensor:
    result = torch.empty_like(x)
    result[order] = x
    return result


def _experts(shape: Shape) -> nn.Module:
    stack = torch.randn(5, shape[-1], 67)
    chosen = torch.randint(5, shape[:1])
    return _WithWeight(lambda x, weights: torch.bmm(x, weights[(x[:, 0, 0] > 0) + chosen % 4]), stack)


def _whole(function: Callable[[Tensor], Any], shapes: Sequence[Shape]) -> Operator:
    return Operator(lambda _: function, shapes, torch.int64)


def _recurrent(kind: type[nn.Module], **options: Any) -> Operator:
    return Operator(lambda shape: _First(kind(shape[-1], 21, **options)), _SEQUENCES)


def _cell(kind: type[nn.Module]) -> Operator:
    return Operator(lambda shape: _First(kind(shape[-1], 21)), [(3001, 3), (2, 3001)])


OPERATORS: dict[str, Operator] = {
    "add": _weighted(torch.add, lambda shape: shape, _IMAGES[1:4]),
    "multiply-channels": _weighted(torch.mul, _by_channel, _IMAGES[1:] + _ROWS),
    "divide-pixels": _weighted(torch.div, lambda shape: (shape[0], 1, *shape[2:]), _IMAGES[1:] + _ROWS),
    "bytes": _weighted(lambda x, mean: x / 255 - mean, _by_channel, _IMAGES[:3])._replace(dtype=torch.uint8),
    "relu": _plain(torch.relu, _IMAGES[1:]),
    "gelu": _plain(F.gelu, _IMAGES[1:4]),
    "exp": _plain(torch.exp, _IMAGES[1:4]),
    "sin": _plain(torch.sin, _IMAGES[1:4]),
    "cos": _plain(torch.cos, _IMAGES[1:2]),
    "tanh": _plain(torch.tanh, _IMAGES[1:2]),
    "silu": _plain(F.silu, _IMAGES[1:2]),
    "mish": _plain(F.mish, _IMAGES[1:2]),
    "powers": _plain(lambda x: (x**2 + 1).rsqrt().reciprocal(), _IMAGES[1:2]),
    "minimum": _weighted(torch.minimum, _by_channel, _IMAGES[1:2] + _ROWS[:1]),
    "prelu": Operator(lambda shape: nn.PReLU(shape[1]), _IMAGES[1:2] + _IMAGES[3:4]),
    "clone": _plain(torch.clone, _IMAGES[1:2] + _IMAGES[3:] + _ROWS[:1]),
    "softmax-channels": _plain(lambda x: x.softmax(1), _IMAGES[1:] + _ROWS),
    "log-softmax-last": _plain(lambda x: x.log_softmax(-1), _IMAGES[1:]),
    "sum-channels": _plain(lambda x: x.sum(1), _IMAGES[1:] + _ROWS),
    "mean-pixels": _plain(lambda x: x.mean((2, 3)), _IMAGES),
    "amax-first": _plain(lambda x: x.amax(0), _ROWS),
    "argmax-channels": _plain(lambda x: x.argmax(1), _IMAGES[1:] + _ROWS),
    "amin-last": _plain(lambda x: x.amin(-1), _IMAGES[2:4]),
    "min-with-places": _plain(lambda x: sum(x.min(-1)), _IMAGES[2:4]),
    "layer-norm": Operator(lambda shape: nn.LayerNorm(shape[-1]), _ROWS),
    "rms-norm": Operator(lambda shape: nn.RMSNorm(shape[-1]), _ROWS),
    "group-norm": Operator(lambda shape: nn.GroupNorm(1, shape[1]), _IMAGES),
    "instance-norm": Operator(lambda shape: nn.InstanceNorm2d(shape[1]), _IMAGES),
    "max-pool": _plain(lambda x: F.max_pool2d(x, 3, 2, 1), _IMAGES),
    "average-pool": _plain(lambda x: F.avg_pool2d(x, 2), _IMAGES),
    "pool-1d": _plain(lambda x: F.max_pool1d(x, 3, 2), _SIGNALS),
    "pool-3d": _plain(lambda x: F.avg_pool3d(x, 2), _VOLUMES),
    "adaptive-pool": _plain(lambda x: F.adaptive_avg_pool2d(x, (3, 2)), _IMAGES[:3] + _IMAGES[4:]),
    "adaptive-max-pool": _plain(lambda x: F.adaptive_max_pool2d(x, (50, 7)), _IMAGES[1:3]),
    "nearest": _plain(lambda x: F.interpolate(x, scale_factor=2.0), _IMAGES),
    "nearest-exact": _plain(lambda x: F.interpolate(x, scale_factor=0.7, mode="nearest-exact"), _IMAGES[1:4]),
    "bilinear": _plain(lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), _IMAGES),
    "shrink": _plain(lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear"), _IMAGES),
    "linear-1d": _plain(lambda x: F.interpolate(x, scale_factor=2.0, mode="linear"), _SIGNALS),
    "trilinear": _plain(lambda x: F.interpolate(x, scale_factor=1.2, mode="trilinear"), _VOLUMES),
    "grid-sample": Operator(_warp, _IMAGES),
    "grid-sample-nearest": Operator(lambda shape: _warp(shape, "nearest"), _IMAGES[1:3]),
    "pad": _plain(lambda x: F.pad(x, (1, 2, 0, 1)), _IMAGES),
    "reflect": _plain(lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), _IMAGES),
    "replicate": _plain(lambda x: F.pad(x, (2, 1, 1, 0), "replicate"), _IMAGES[1:2] + _IMAGES[3:4]),
    "circular": _plain(lambda x: F.pad(x, (2, 1, 1, 0), "circular"), _IMAGES[1:2] + _IMAGES[3:4]),
    "roll": _plain(lambda x: x.roll((1, -1), (1, -1)), _IMAGES[1:]),
    "cat-channels": _plain(lambda x: torch.cat([x, x], 1), _IMAGES + _ROWS[:2]),
    "stack-last": _plain(lambda x: torch.stack([x, x, x], -1), _IMAGES[:3]),
    "fill-by-index": _plain(_filled, _IMAGES[1:2] + _ROWS[:1]),
    "transpose": _plain(lambda x: x.transpose(1, -1).contiguous() + 1, _IMAGES[1:]),
    "pixel-shuffle": _plain(lambda x: F.pixel_shuffle(x, 2), [(1, 4, 351, 357), (1, 12, 201, 203), (320, 256, 3, 2)]),
    "pixel-unshuffle": _plain(lambda x: F.pixel_unshuffle(x, 2), [(1, 3, 402, 418), (320, 250, 4, 2)]),
    "channel-shuffle": _plain(lambda x: F.channel_shuffle(x, 2), _IMAGES[3:]),
    "stem": Operator(lambda shape: nn.Conv2d(shape[1], 16, 3, 2, 1), _IMAGES[:2] + _IMAGES[4:]),
    "head": Operator(lambda shape: nn.Conv2d(shape[1], 3, 1), _IMAGES),
    "head-3x3": Operator(lambda shape: nn.Conv2d(shape[1], 1, 3, padding=1), _IMAGES),
    "depthwise": Operator(lambda shape: nn.Conv2d(shape[1], shape[1], 3, padding=1, groups=shape[1]), _IMAGES[1:]),
    "conv-1d": Operator(lambda shape: nn.Conv1d(shape[1], 2, 3, padding=1), _SIGNALS),
    "conv-3d": Operator(lambda shape: nn.Conv3d(shape[1], 2, 3, padding=1), _VOLUMES),
    "transposed": Operator(lambda shape: nn.ConvTranspose2d(shape[1], 3, 2, 2), _IMAGES),
    "depthwise-transposed": Operator(
        lambda shape: nn.ConvTranspose2d(shape[1], shape[1], 4, 2, 1, groups=shape[1]), _IMAGES[1:]
    ),
    "linear": Operator(lambda shape: nn.Linear(shape[-1], 3), _ROWS),
    "matmul": _plain(lambda x: x @ x.mT, [(55_555, 3, 3), (80, 2, 3001), (1400, 21, 17)]),
    "attention": _plain(_attention, [(1, 2, 301, 3), (300, 4, 3, 21), (2, 3, 67, 67)]),
    "einsum": _plain(lambda x: torch.einsum("bic,bid->bcd", x, x), [(80, 3001, 2), (1400, 21, 17)]),
    "embedding": Operator(lambda shape: nn.Embedding(256, 500_000 // shape[0] // shape[1]), _INDICES, torch.int64),
    "rotate": _weighted(_rotated, lambda shape: shape[-2:], [(1, 3, 20_001, 8), (2, 61, 67, 62)]),
    "experts": Operator(_experts, [(2, 1, 1501), (201, 1, 21)]),
    "compare": _weighted(torch.lt, _by_channel, _FEW_IMAGES + _ROWS[:1]),
    "masked-fill": _plain(lambda x: x.masked_fill(x.isnan(), 0), _FEW_IMAGES),
    "any-last": _plain(lambda x: (x > 2).any(-1), _FEW_IMAGES),
    "flags": _weighted(torch.logical_and, lambda shape: shape, _FEW_IMAGES, torch.bool),
    "to-int64": _plain(lambda x: x.long(), _FEW_IMAGES),
    "to-bytes": _plain(lambda x: (x.abs() * 9).to(torch.uint8), _FEW_IMAGES),
    "from-int64": _whole(lambda x: x.float(), _FEW_IMAGES),
    "whole-add": _whole(lambda x: x + 3, _FEW_IMAGES),
    "whole-multiply": _whole(lambda x: x * x, _FEW_IMAGES[:1]),
    "whole-compare": _whole(lambda x: x != 3, _FEW_IMAGES[:1]),
    "whole-divide": _whole(lambda x: x // 7, _FEW_IMAGES[:1]),
    "int32-add": Operator(lambda _: lambda x: x + x, _FEW_IMAGES[:1], torch.int32),
    "bytes-maximum": _weighted(torch.maximum, lambda shape: shape, _FEW_IMAGES[:1], torch.uint8),
    "cumsum": _whole(lambda x: x.cumsum(-1), _ROWS[:1] + _ROWS[2:4]),
    "histogram": _whole(lambda x: torch.histc(x.float(), 256, 0, 255), _ROWS[3:4]),
    "sort": _plain(lambda x: x.sort()[0], [(25_001, 2), (2401, 21), (2, 25_001)]),
    "topk": _plain(lambda x: x.topk(2)[0], _ROWS[1:4]),
    "index-first": _picked(0)._replace(shapes=_ROWS[:1] + _ROWS[3:4]),
    "index-channels": _picked(1),
    "index-last": _picked(-1)._replace(shapes=_FEW_IMAGES),
    "unsort": Operator(lambda shape: _WithWeight(_unsorted, torch.randperm(shape[0])), _ROWS[:1] + _ROWS[3:4]),
    "lstm": _recurrent(nn.LSTM, bidirectional=True),
    "gru": _recurrent(nn.GRU),
    "rnn": _recurrent(nn.RNN),
    "lstm-cell": _cell(nn.LSTMCell),
    "gru-cell": _cell(nn.GRUCell),
    "rnn-cell": _cell(nn.RNNCell),
}


def _in_each_layout(values: Tensor) -> Iterator[tuple[str, Tensor]]:
    yield "contiguous", values
    if values.shape[1] > 1:
        order = [0, *range(2, values.dim()), 1] if values.dim() > 2 else [1, 0]
        name = "channels-last" if values.dim() > 2 else "transposed"
        yield name, torch.empty_permuted(values.shape, order, dtype=values.dtype).copy_(values)
    yield "sliced", F.pad(values, (0, 1))[..., :-1]


def variants(name: str) -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each with a label, such as "1x3x181x187 sliced"."""
    operator = OPERATORS[name]
    torch.manual_seed(0)
    for shape in operator.shapes:
        model = _Call(operator.make(shape)).eval()
        for layout, input in _in_each_layout(_values(shape, operator.dtype)):
            yield f"{'x'.join(map(str, shape))} {layout}", model, input
