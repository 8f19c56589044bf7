"""The models inside tests/fixtures/saved. Those pickles name this module and its classes, so rename none."""

import torch
import torch.nn.functional as F
from torch import nn


class ReadsItsSize(nn.Module):
    """Needs another graph for each image size. It has every fold that version 1 made, and some that it did not."""

    def __init__(self, width=12):
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(3, width, 3, 2, bias=False), nn.BatchNorm2d(width)
        self.expand, self.project = nn.Conv2d(width, 20, 1), nn.Conv2d(20, width, 1)
        self.depthwise, self.slopes = nn.Conv2d(20, 20, 3, padding=1, groups=20), nn.PReLU(20)
        self.early_norm, self.dense = nn.BatchNorm2d(width), nn.Conv2d(width, width, 3, padding=1)
        self.grow, self.grow_norm = nn.ConvTranspose2d(width, 6, 2, 2), nn.BatchNorm2d(6)
        self.signal, self.head = nn.Conv1d(6, 8, 3), nn.Linear(8, 5)
        self.gain, self.shift = nn.Parameter(torch.rand(width, 1, 1) + 0.5), nn.Parameter(torch.randn(5))
        for norm in (self.stem_norm, self.early_norm, self.grow_norm):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
        self.eval()

    def forward(self, x):
        top, left = int(x.shape[2]) % 2, int(x.shape[3]) % 2
        x = self.stem_norm(self.stem(F.pad(x / 2, (left, 1, top, 1)))).relu()
        x = x + self.project(self.slopes(self.depthwise(F.relu6(self.expand(x))))) * self.gain
        x = self.grow_norm(self.grow(self.dense(self.early_norm(x).relu()).relu()))
        return (self.head(self.signal(x.flatten(2)).relu().mean(2)) - self.shift) / 3


class Normalised(nn.Module):
    """The norms that version 1 ran through Python functions of its own."""

    def __init__(self):
        super().__init__()
        self.conv, self.group = nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8)
        self.last, self.instance = nn.Conv2d(8, 4, 1), nn.InstanceNorm2d(4, affine=True)
        self.eval()

    def forward(self, x):
        y = self.last(self.group(self.conv(x)).relu())[..., : int(x.shape[3]) - 3]
        return self.instance(y) * torch.linalg.vector_norm(y, dim=(2, 3), keepdim=True)


class Excited(nn.Module):
    """Version 1 left its activations, split, gate and transposed layer in float. A small batch needs another graph."""

    def __init__(self):
        super().__init__()
        self.first, self.block = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.excite, self.project = nn.Conv2d(24, 24, 1), nn.Conv2d(24, 8, 1)
        self.grow, self.head = nn.ConvTranspose2d(8, 8, 2, 2), nn.Conv2d(8, 4, 1)
        self.eval()

    def forward(self, x):
        kept, changed = F.silu(self.first(x)).chunk(2, 1)
        y = torch.cat([kept, changed, changed + F.silu(self.block(changed))], 1)
        y = y * self.excite(y.mean((2, 3), keepdim=True)).sigmoid()
        y = self.head(self.grow(self.project(y).relu()).relu())
        return y if len(x) > 2 else y[:1]


class Reader(nn.Module):
    """The operators of a text model, and some that come between other layers. A small batch needs another graph."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(20, 8), nn.LayerNorm(8)
        self.mix, self.signal, self.head = nn.Linear(8, 24), nn.Conv1d(8, 8, 3), nn.Linear(8, 5)
        self.groups, self.pool = nn.GroupNorm(2, 8), nn.MaxPool2d(2)
        self.eval()

    def forward(self, tokens):
        x = self.table(tokens)
        x = x + F.scaled_dot_product_attention(*self.mix(self.norm(x)).chunk(3, -1), is_causal=True)
        y = self.groups(self.signal(F.pad(x.mT, (1, 1), "reflect")))
        y = self.pool(F.interpolate(y[:, None], scale_factor=2.0, mode="bilinear"))[:, 0]
        y = self.head((y @ x).softmax(-1).mean(1) * 8 - 1)
        return y if len(tokens) > 2 else y[:1]


class Padded(nn.Conv2d):
    def forward(self, x):
        return super().forward(F.pad(x, (1, 1, 1, 1)))


class Assorted(nn.Module):
    """Nested blocks, a subclass, and every rank of layer. A small batch needs another graph."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(Padded(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Sequential(nn.MaxPool2d(2)))
        self.volume = nn.Sequential(nn.Conv3d(1, 2, 2), nn.ReLU(), nn.ConvTranspose3d(2, 1, 2))
        self.signal, self.norm, self.head = nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.eval()

    def forward_features(self, x):
        y = self.volume(self.block(x)[:, None])[:, 0]
        return self.norm(self.signal(y.flatten(2)).tanh()).mean(2)

    def forward(self, x):
        y = self.head(self.forward_features(x))
        return y if len(x) > 2 else y[:1]


class Listener(nn.Module):
    """Operators that version 3 was the first to have. A small batch needs another graph."""

    def __init__(self):
        super().__init__()
        self.table, self.rnn = nn.Embedding(20, 32), nn.LSTM(32, 16, batch_first=True, bidirectional=True)
        self.gate, self.up, self.head = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 5)
        self.grow = nn.ConvTranspose2d(4, 4, 4, 2, 1, groups=4)
        self.grid = nn.Parameter(torch.rand(1, 3, 32, 2) * 2 - 1)
        self.eval()

    def forward(self, tokens):
        x = self.rnn(self.table(tokens))[0]
        x = (F.silu(self.gate(x)) * self.up(x)).roll(1, 1).sin()
        image = self.grow(x.unflatten(2, (4, 8)).transpose(1, 2))
        y = F.grid_sample(image, self.grid.expand(tokens.shape[0], -1, -1, -1), align_corners=False)
        y = self.head(y.mean((1, 2))) + tokens.float().argmax(1, keepdim=True) / 64
        return y if len(tokens) > 2 else y[:1]
