"""Small random models for test_differential.py. To cover another operator, add its line at the end of MENU.

A line takes a `Draw` and a tensor of any rank, whose dimension 1 is its channels. It may raise for a tensor that does
not suit it, and another line is drawn instead. It must get all of its randomness from the `Draw`.
"""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

CHANNELS = (1, 2, 3, 4, 8, 12, 16, 20)
ACTIVATIONS = ("relu", "relu6", "silu", "hardswish", "hardsigmoid", "leaky_relu", "elu", "hardtanh", "mish")
MAX_ELEMENTS = 40_000


def by_rank(name, x, source=nn):
    """Such as nn.Conv2d for "Conv{}d" and a 4-D tensor."""
    return getattr(source, name.format(x.dim() - 2))


def convolution(d, x, groups=1, kind="Conv{}d", **options):
    kernel = options.pop("kernel", None) or d.choice(1, 1, 2, 3, 3, 3, 5)
    outputs = groups * d.choice(1, 1, 2) if groups > 1 else d.choice(x.shape[1], *CHANNELS)
    drawn = {
        "stride": d.choice(1, 1, 2),
        "padding": d.choice(kernel // 2, kernel // 2, 0),
        "dilation": d.choice(1, 1, 1, 2),
    }
    return by_rank(kind, x)(x.shape[1], outputs, kernel, groups=groups, bias=d.flag(), **drawn | options)


def same(d, x, **options):
    """A convolution that keeps the shape."""
    return by_rank("Conv{}d", x)(x.shape[1], x.shape[1], d.choice(1, 3), padding="same", **options)


def norm(d, kind, *args, **options):
    layer = kind(*args, **options)
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.is_floating_point():
            nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def per_channel(d, x, odd=()):
    return d.constant(lambda: (x.shape[1], *[1] * (x.dim() - 2)), odd)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def last(function, x):
    """Applies it with the channels last."""
    return function(x.movedim(1, -1)).movedim(-1, 1)


def heads(d, x):
    return d.layer(lambda: nn.Linear(x.shape[1], 8))(tokens(x)).unflatten(2, (2, 4)).transpose(1, 2)


def attention(d, x):
    query, key, value = (heads(d, x) for _ in range(3))
    causal, masked = d.choice((False, False), (True, False), (False, True))
    mask = (torch.arange(key.shape[2]) % 3 != 1)[None] if masked else None
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal).transpose(2, 3).flatten(1, 2)


def spelt_attention(d, x):
    query, key, value = (heads(d, x) for _ in range(3))
    scores = query @ key.transpose(-1, -2) / 2 if d.flag() else (query * 0.5) @ key.mT
    hidden = torch.arange(key.shape[2]) % 3 == 1
    masking = d.choice(None, "fill", "add", "where")
    if masking == "fill":
        scores = scores.masked_fill(hidden, d.choice(-math.inf, -1e4))
    elif masking == "add":
        scores = scores + hidden.to(x.dtype) * -1e4
    elif masking == "where":
        scores = torch.where(~hidden, scores, -math.inf)
    return (scores.softmax(-1) @ value).transpose(2, 3).flatten(1, 2)


def grouped_attention(d, x):
    query, shared = heads(d, x), heads(d, x)[:, :1]
    repeats = d.flag()
    key = shared.repeat_interleave(2, 1) if repeats else shared
    return F.scaled_dot_product_attention(query, key, key, enable_gqa=not repeats).transpose(2, 3).flatten(1, 2)


def spelt_norm(d, x):
    centred = x - x.mean(1, keepdim=True) if d.flag() else x
    spread = centred.pow(2).mean(1, keepdim=True) + 1e-3
    normalised = centred * spread.rsqrt() if d.flag() else centred / spread.sqrt()
    return normalised * per_channel(d, x) + per_channel(d, x) if d.flag() else normalised


def spelt_activation(d, x):
    return d.choice(
        lambda: x * x.sigmoid(),
        lambda: x * F.relu6(x + 3) / 6,
        lambda: F.relu6(x + 3) / 6,
        lambda: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
        lambda: x * 0.5 * (1 + torch.tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi))),
    )()


def wide(d, x):
    """Layers with enough channels for Winograd and for several panels of weights."""
    x = d.layer(lambda: by_rank("Conv{}d", x)(x.shape[1], d.choice(33, 48), 1))(x).relu()
    return d.layer(lambda: convolution(d, x, kernel=3, stride=1))(x)


def then(*names):
    """Several lines in a row, which the rewrite may fuse."""

    def line(d, x):
        for name in names:
            x = MENU[name](d, x)
        return x

    return line


def written(x, index, value):
    x[index] = value
    return x


def filled(d, x):
    """Writes a tensor's slices one by one, whole or in part, and perhaps not all of them."""
    dim = d.choice(1, 2)
    result = x.new_full((*x.shape[:dim], 3, *x.shape[dim:]), 0.5)
    for index in d.choice((0, 1, 2), (-1, 0, 1), (0, 2), (1, 0, 2, 1)):
        target, source = result.select(dim, index), d.like(x)
        d.choice(target.copy_, target.add_, lambda y: target[:1].copy_(y[:1]))(source)  # noqa: B023
    return result.flatten(1, 2)


def pool_options(d):
    return {"kernel_size": d.choice(2, 3), "stride": d.choice(1, 2), "padding": d.choice(0, 1), "ceil_mode": d.flag()}


def spatial(x):
    return tuple(range(2, x.dim()))


# fmt: off
LAYERS = {
    "conv": lambda d, x: d.layer(lambda: convolution(d, x))(x),
    "conv_norm": then("conv", "batch_norm"),
    "conv_activation": then("conv", "activation"),
    "conv_arithmetic": then("conv", "per_channel"),
    "conv_formula": then("conv", "formula"),
    "conv_prelu": then("conv", "prelu"),
    "padded_conv": then("pad_value", "conv"),
    "scaled_conv": then("divide", "conv"),
    "excited_conv": then("excite", "pointwise"),
    "pointwise": lambda d, x: d.layer(lambda: convolution(d, x, kernel=1))(x),
    "wide": wide,
    "depthwise": lambda d, x: d.layer(lambda: convolution(d, x, x.shape[1]))(x),
    "grouped": lambda d, x: d.layer(lambda: convolution(d, x, 2))(x),
    "padding_mode": lambda d, x: d.layer(lambda: convolution(d, x, padding_mode=d.choice("reflect", "replicate", "circular")))(x),
    "transposed": lambda d, x: d.layer(lambda: convolution(d, x, d.choice(1, 1, 2), "ConvTranspose{}d", output_padding=d.choice(0, 1)))(x),
    "residual": lambda d, x: F.relu(d.layer(lambda: same(d, x))(x) + x),
    "residual_in_place": lambda d, x: d.layer(lambda: same(d, x))(x).add_(d.like(x)).relu_(),
    "residual_after": lambda d, x: x + F.silu(d.layer(lambda: same(d, x, groups=d.choice(1, x.shape[1])))(x)),
    "excite": lambda d, x: x * d.layer(lambda: same(d, x))(x.mean(spatial(x), keepdim=True)).sigmoid(),
    "linear": lambda d, x: last(d.layer(lambda: nn.Linear(x.shape[1], d.choice(*CHANNELS), d.flag())), x),
    "linear_gelu": lambda d, x: last(lambda y: F.gelu(d.layer(lambda: nn.Linear(x.shape[1], x.shape[1]))(y)) + y, x),
    "constant_matmul": lambda d, x: last(lambda y: y @ d.constant(lambda: (x.shape[1], d.choice(*CHANNELS))), x),
}
MENU = LAYERS | {
    "batch_norm": lambda d, x: d.layer(lambda: norm(d, by_rank("BatchNorm{}d", x) if x.dim() > 2 else nn.BatchNorm1d, x.shape[1], affine=d.flag()))(x),
    "group_norm": lambda d, x: d.layer(lambda: norm(d, nn.GroupNorm, d.choice(1, 2), x.shape[1], affine=d.flag()))(x),
    "instance_norm": lambda d, x: d.layer(lambda: norm(d, by_rank("InstanceNorm{}d", x), x.shape[1], affine=d.flag(), track_running_stats=d.flag()))(x),
    "layer_norm": lambda d, x: last(d.layer(lambda: norm(d, d.choice(nn.LayerNorm, nn.RMSNorm), x.shape[1], eps=1e-5, elementwise_affine=d.flag())), x),
    "spelt_norm": spelt_norm,
    "norm_activation": lambda d, x: then(d.choice("batch_norm", "group_norm", "instance_norm", "layer_norm"), "activation")(d, x),
    "norm_residual": lambda d, x: MENU[d.choice("group_norm", "instance_norm", "layer_norm")](d, x + d.like(x)) + x,
    "response_norm": lambda d, x: x / (torch.linalg.vector_norm(x, dim=(2, 3), keepdim=True) + 1),
    "normalize": lambda d, x: F.normalize(x, dim=d.dim(x), eps=1e-3),
    "activation": lambda d, x: getattr(F, d.choice(*ACTIVATIONS))(x, inplace=d.flag()),
    "function": lambda d, x: getattr(torch, d.choice("sigmoid", "tanh", "abs", "neg", "square", "sin", "erf"))(x),
    "gelu": lambda d, x: F.gelu(x, approximate=d.choice("none", "tanh")),
    "formula": spelt_activation,
    "softplus": lambda d, x: F.softplus(x, *d.choice((1, 20), (2, 10))),
    "positive_function": lambda d, x: getattr(torch, d.choice("sqrt", "rsqrt", "reciprocal", "log"))(x.abs() + 0.5),
    "power": lambda d, x: (x.abs() + 0.5) ** d.choice(2, 3, 0.5, -1, -0.5, 1.5),
    "exp": lambda d, x: x.clamp(max=3).exp(),
    "clamp": lambda d, x: x.clamp(*d.choice((0, None), (None, 0.5), (-0.5, 0.5), (1, -1))),
    "prelu": lambda d, x: d.layer(lambda: norm(d, nn.PReLU, d.choice(1, x.shape[1])))(x),
    "softmax": lambda d, x: getattr(x, d.choice("softmax", "softmax", "log_softmax"))(d.dim(x)),
    "dropout": lambda d, x: F.dropout(x, 0.5, training=False),
    # Arithmetic
    "scalar": lambda d, x: getattr(x, d.choice("mul", "add", "sub", "mul_", "add_", "__rsub__"))(d.choice(0, 1, -1, 0.5, 3, 1e-20, 100.0)),
    "divide": lambda d, x: x / d.choice(2, -0.25, 1e4),
    "per_channel": lambda d, x: getattr(x, d.choice("mul", "add", "sub", "mul_", "__rsub__"))(per_channel(d, x, (0, 1e-20, 1, 50))),
    "divide_by_zeros": lambda d, x: ((x.abs() + 1) / per_channel(d, x, (0,))).clamp(-5, 5),
    "binary": lambda d, x: getattr(x, d.choice("add", "sub", "mul", "maximum", "minimum", "add_", "mul_"))(d.like(x)),
    "alpha": lambda d, x: torch.add(d.like(x), x, alpha=d.choice(2, -1)),
    "broadcast": lambda d, x: getattr(torch, d.choice("add", "mul", "sub"))(*d.shuffled(x, d.like(x).mean(d.dim(x), keepdim=True))),
    "quotient": lambda d, x: x / (d.like(x).abs() + 1),
    "where": lambda d, x: torch.where(per_channel(d, x) > 0, x, d.like(x)),
    "item": lambda d, x: x * d.constant(tuple).item(),
    "by_size": lambda d, x: x.tanh() if x.shape[d.dim(x)] % 2 else x / x.shape[-1],
    "position": lambda d, x: x + d.constant(lambda: (64,))[: x.shape[-1]],
    # Moving data
    "cat": lambda d, x: torch.cat(d.shuffled(x, *[d.like(x) for _ in range(d.choice(1, 2))]), d.choice(1, 1, 1, 0, -1)),
    "cat_layer": lambda d, x: torch.cat(d.shuffled(x, d.layer(lambda: same(d, x))(x).relu()), 1),
    "cat_shuffle": lambda d, x: MENU["channel_shuffle"](d, torch.cat([x, d.like(x)], 1)),
    "stack": lambda d, x: torch.stack([x, d.like(x)], 2).flatten(1, 2),
    "chunk": lambda d, x: x.chunk(2, 1)[d.choice(0, 1)],
    "split": lambda d, x: torch.cat(x.split([1, x.shape[1] - 1], 1)[::-1], 1),
    "gate": lambda d, x: F.glu(x, 1),
    "slice": lambda d, x: x[d.choice((..., slice(1, None)), (..., slice(None, None, 2)), (slice(None), slice(1, None)), slice(0, 1))],
    "select": lambda d, x: x.select(d.choice(2, -1), d.choice(0, -1)),
    "narrow": lambda d, x: x.narrow(d.dim(x), 1, 2),
    "unbind": lambda d, x: x.unbind(1)[d.choice(0, -1)].unsqueeze(1),
    "squeeze": lambda d, x: x.squeeze(d.choice(2, -1)),
    "unsqueeze": lambda d, x: x.unsqueeze(d.choice(2, -1)),
    "transpose": lambda d, x: x.transpose(2, -1),
    "flatten": lambda d, x: x.flatten(2),
    "reshape": lambda d, x: x.reshape(x.shape[0], x.shape[1] // 2, 2 * x.shape[2], *x.shape[3:]),
    "expand": lambda d, x: x[:, :1].expand_as(x),
    "flip": lambda d, x: x.flip(d.dim(x)),
    "roll": lambda d, x: x.roll(1, d.dim(x)),
    "channel_shuffle": lambda d, x: x.unflatten(1, (2, x.shape[1] // 2)).transpose(1, 2).contiguous().flatten(1, 2) if d.flag() else F.channel_shuffle(x, 2),
    "pixel_shuffle": lambda d, x: F.pixel_shuffle((torch.cat([x, x, -x, x], 1) if d.flag() else x).flatten(3), 2),
    "pixel_unshuffle": lambda d, x: F.pixel_unshuffle((x[..., :4, :4] if d.flag() else x).flatten(3), 2),
    "pad": lambda d, x: F.pad(x, [d.choice(0, 1, 2) for _ in range(2 * x.dim() - 4)], d.choice("constant", "reflect", "replicate", "circular")),
    "pad_value": lambda d, x: F.pad(x, [d.choice(-1, 0, 1) for _ in range(d.choice(2, 4))], value=d.choice(0.0, 1.5)),
    "copy": lambda d, x: getattr(x, d.choice("clone", "contiguous", "detach"))(),
    "channels_last": lambda d, x: x.contiguous(memory_format=torch.channels_last),
    "write_slice": lambda d, x: written(x, (slice(None), slice(0, 1)), d.choice(0, 2.5)),
    "write_tensor": lambda d, x: written(x.clone(), (..., slice(1, None)), d.like(x)[..., :-1]),
    "filled": filled,
    "as_strided": lambda d, x: x.as_strided((*x.shape[:-1], x.shape[-1] // 2), (*x.stride()[:-1], 2 * x.stride(-1))),
    # Resampling
    "nearest": lambda d, x: F.interpolate(x, scale_factor=d.choice(2, 2, 3, 1.5, 0.5), mode=d.choice("nearest", "nearest-exact")),
    "interpolate": lambda d, x: F.interpolate(x, **d.choice({"scale_factor": 2}, {"scale_factor": 1.5}, {"size": 5}), mode=("linear", "bilinear", "trilinear")[x.dim() - 3], align_corners=d.flag()),
    "max_pool": lambda d, x: by_rank("max_pool{}d", x, F)(x, **pool_options(d)),
    "avg_pool": lambda d, x: by_rank("avg_pool{}d", x, F)(x, **pool_options(d), count_include_pad=d.flag()),
    "adaptive_pool": lambda d, x: by_rank(d.choice("adaptive_avg_pool{}d", "adaptive_avg_pool{}d", "adaptive_max_pool{}d"), x, F)(x, d.choice(1, 1, 3)),
    "reduce": lambda d, x: getattr(x, d.choice("mean", "mean", "sum", "amax", "amin"))(d.choice(spatial(x), spatial(x), (-1,), (1,), (0, 2)), keepdim=d.flag()),
    # Transformers
    "attention": attention,
    "spelt_attention": spelt_attention,
    "grouped_attention": grouped_attention,
    "einsum": lambda d, x: torch.einsum(d.choice("bcn,bdn->bcd", "bcn,bdn->bdc", "bcn,bcn->bc"), x.flatten(2), d.like(x).flatten(2)),
    "baddbmm": lambda d, x: torch.baddbmm(x.flatten(2)[..., :1], x.flatten(2), tokens(d.like(x)), beta=d.choice(1, 0.5, 0), alpha=d.choice(1, 0.25)),
    "multihead": lambda d, x: d.layer(lambda: nn.MultiheadAttention(x.shape[1], 2, batch_first=True))(*[tokens(x)] * 3, need_weights=d.flag())[0].transpose(1, 2),
    "gram": lambda d, x: x.flatten(2) @ tokens(d.like(x)) / 8,
    "embedding": lambda d, x: x + d.layer(lambda: nn.Embedding(7, x.shape[1]))(torch.arange(x.shape[-1]) % 7).T.reshape(x.shape[1], *[1] * (x.dim() - 3), x.shape[-1]),
}
# The seeds that have found faults draw from these alone, or a new line would change their models.
FIRST_MENU = list(MENU)
MENU |= {
    "depthwise_transposed": lambda d, x: d.layer(lambda: by_rank("ConvTranspose{}d", x)(x.shape[1], x.shape[1], d.choice(3, 4), 2, d.choice(0, 1), groups=x.shape[1]))(x),
    "argmax": lambda d, x: x + d.choice(torch.argmax, torch.argmin)(torch.ones_like(x).cumsum(-1).cumsum(1).remainder(7), d.dim(x), keepdim=True),
    "max_along": lambda d, x: d.choice(torch.max, torch.min)(x, d.dim(x), keepdim=True).values,
    "grid_sample": lambda d, x: F.grid_sample(x, d.constant(lambda: (1, 5, 6, 2)).expand(x.shape[0], -1, -1, -1), "bilinear", d.choice("zeros", "border", "reflection"), d.flag()),
    "cos": lambda d, x: x.cos(),
    "roll_further": lambda d, x: x.roll(*d.choice(((-2, 9), (1, -1)), (3,))),
}
# fmt: on


def halve_output(layer, args, output):
    return output / 2


def shift_input(layer, args):
    return args[0] + 0.25


class Draw:
    """Makes a step's choices when it is given a generator, and otherwise repeats them."""

    def __init__(self, model, values, choices, rng=None):
        self.model, self.values, self.choices, self.rng = model, values, choices, rng
        self.repeated = iter(choices)

    def once(self, make):
        if self.rng is None:
            return next(self.repeated)
        count = len(self.choices)
        made = make()
        self.choices[count:] = [made]  # Choices inside `make` are never repeated.
        return made

    def choice(self, *options):
        return options[self.once(lambda: self.rng.randrange(len(options)))]

    def flag(self):
        return self.choice(False, True)

    def dim(self, x):
        return self.once(lambda: self.rng.randrange(1, x.dim()))

    def shuffled(self, *items):
        return [items[i] for i in self.once(lambda: self.rng.sample(range(len(items)), len(items)))]

    def like(self, x):
        """An earlier value of the same shape, or else `x`."""
        index = self.once(
            lambda: self.rng.choice([i for i, y in enumerate(self.values) if y.shape == x.shape] or [None])
        )
        return x if index is None else self.values[index]

    def layer(self, make):
        """A new layer, perhaps with a hook, or one just like it that is already in use."""

        def add():
            layer, layers = make().eval(), self.model.layers
            twins = [i for i, other in enumerate(layers) if repr(other) == repr(layer)]
            if twins and self.rng.random() < 0.6:
                return self.rng.choice(twins)
            if not isinstance(layer, (nn.MultiheadAttention, nn.Embedding)):
                hook = self.rng.random()
                if hook < 0.05:
                    layer.register_forward_hook(halve_output)
                elif hook < 0.1:
                    layer.register_forward_pre_hook(shift_input)
                elif hook < 0.15 and not self.model.is_tapped:
                    self.model.is_tapped = layer.register_forward_hook(self.model.tap) is not None
            layers.append(layer)
            return len(layers) - 1

        index = self.once(add)
        return self.model.layers[index]

    def constant(self, shape, odd=()):
        """A parameter or a buffer, whose first element may be one of `odd`."""

        def add():
            tensor, name = torch.randn(shape()), f"constant{len(self.model.state_dict())}"
            if odd and self.rng.random() < 0.5:
                tensor.view(-1)[0] = self.rng.choice(odd)
            if self.rng.random() < 0.5:
                self.model.register_buffer(name, tensor)
            else:
                self.model.register_parameter(name, nn.Parameter(tensor))
            return name

        return getattr(self.model, self.once(add))


class RandomModel(nn.Module):
    """Each step applies a line of the menu to an earlier value."""

    def __init__(self, rng: random.Random, inputs, menu):
        super().__init__()
        self.layers, self.steps, self.seen, self.is_tapped = nn.ModuleList(), [], {}, False
        self.returned, length = [], rng.randint(2, 6)
        while len(self.steps) < length:
            values = self.values([x.clone() for x in inputs])
            name = rng.choice(list(LAYERS if rng.random() < 0.3 else menu))
            source, choices = len(values) - 1 if rng.random() < 0.85 else rng.randrange(len(values)), []
            try:
                result = MENU[name](Draw(self, values, choices, rng), values[source])
            except (RuntimeError, ValueError, IndexError, AttributeError, AssertionError, TypeError):
                continue
            if 2 <= result.dim() <= 5 and 0 < result.numel() <= MAX_ELEMENTS and result.isfinite().all():
                self.steps.append((name, source, choices))
        self.returned = [-1, *rng.sample(range(len(values)), rng.choice([0, 0, 1, 2]))]
        self.eval()

    def tap(self, layer, args, output):
        self.seen["tapped"] = output

    def values(self, inputs, disturb=None):
        values = list(inputs)
        for name, source, choices in self.steps:
            values.append(MENU[name](Draw(self, values, choices), values[source]))
            if disturb:
                disturb(values[-1])
        return values

    def forward(self, *inputs, disturb=None):
        self.seen.clear()
        values = self.values(inputs, disturb)
        return [values[i] for i in self.returned] + list(self.seen.values())

    def extra_repr(self):
        return f"steps={self.steps}, returned={self.returned}"
