"""Small models and checks that the whole-model tests share."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import _pytree as pytree

import torch_armops as armops


class Net(nn.Module):
    """A model from a function of the module and its inputs, and the members that the function uses."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, nn.Parameter(member) if isinstance(member, torch.Tensor) else member)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def norm(channels, kind=nn.BatchNorm2d, **options):
    """A batch norm that is far from the identity."""
    layer = kind(channels, **options).eval()
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        if tensor is not None:
            nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def conv(inputs=4, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2, **options})


class Classifier(nn.Module):
    """One of every kind of layer that is rewritten."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, stride=2, bias=False), norm(16), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.block = nn.Sequential(conv(16, 16), norm(16), nn.ReLU6(), conv(16, 16, groups=16), conv(16, 16, 1))
        self.head = nn.Linear(16, 10)
        self.eval()

    def forward(self, image):
        x = self.stem(image)
        x = F.relu(x + self.block(x))
        return self.head(F.adaptive_avg_pool2d(x, 1).view(x.shape[0], -1))


def layers_run(model, *args):
    """The convolutions and linear layers that run on our kernels."""
    rows = armops.explain(model, args)
    return [row for row in rows if row.algorithm != "torch" and row.operator.startswith(("conv", "linear"))]


class PadsBySize(nn.Module):
    """TensorFlow's "same" padding, which makes export fix the image's size."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = conv(3, 8, stride=2, padding=0), norm(8), conv(8, 8)
        self.eval()

    def forward(self, x):
        top, left = int(x.shape[2]) % 2, int(x.shape[3]) % 2
        return self.second(self.norm(self.first(F.pad(x, (left, 1, top, 1)))).relu())


KINDS = ["converted", "optimized", "quantized", pytest.param("dynamic", marks=pytest.mark.slow)]


def make(kind, model):
    """One of our forms of a model that takes RGB images."""
    x = torch.randn(1, 3, 32, 32)
    if kind == "converted":
        return armops.convert(copy.deepcopy(model))
    if kind == "optimized":
        return armops.optimize(model, (x,))
    return armops.quantize(model, [(x,)], dynamic=kind == "dynamic")


def error(result, expected):
    return ((result.double() - expected.double()).abs().max() / expected.double().abs().max()).item()


def assert_matches(fast, model, *args, tolerance=2e-5, **kwargs):
    """The same structure, types, shapes and strides, and values to the accuracy of a few float32 layers."""
    with torch.no_grad():
        calls = [pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) for _ in range(2)]
        results, structure = pytree.tree_flatten(fast(*calls[0][0], **calls[0][1]))
        expected, expected_structure = pytree.tree_flatten(model(*calls[1][0], **calls[1][1]))
    assert structure == expected_structure
    for result, reference in zip(results, expected, strict=True):
        if isinstance(reference, torch.Tensor):
            assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
            assert result.stride() == reference.stride()
            assert reference.numel() == 0 or error(result, reference) <= tolerance
        else:
            assert result == reference


def optimized(model, *args):
    fast = armops.optimize(model, args)
    assert_matches(fast, model, *args)
    return fast


def summary(model, *args):
    """Each layer that runs, with its fusions, such as "conv2d+batch_norm+relu"."""
    return ["+".join((row.operator, *row.fused)) for row in armops.explain(model, args)]


def operators_run(function, *args):
    with torch.no_grad(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args)
    return [event.name for event in profile.events()]


def accelerated_pair(stock, **options):
    return armops.accelerate(copy.deepcopy(stock), **options), stock


def flushes(model, *args):
    """Why the work of an accelerated call is flushed before its end."""
    return [row.reason for row in armops.explain(model, args) if row.name == "(flush)"]


def in_torch(model, *args):
    return {row.operator: row.reason for row in armops.explain(model, args) if row.algorithm == "torch" and row.shape}


def reloaded(module, path, **options):
    armops.save(module, path, **options)
    return armops.load(path)
