"""Compares our modules with torch's own."""

import torch
import torch.nn.functional as F
from checks import assert_close
from torch import nn


def stock_result(layer, input):
    """What torch's layer gives in float64, from the weights that `layer` holds now."""
    operands = [None if each is None else each.detach().double() for each in (input, layer.weight, layer.bias)]
    return F.linear(*operands) if isinstance(layer, nn.Linear) else nn.Conv2d._conv_forward(layer, *operands)


def assert_like_stock(layer, input):
    assert_close(layer(input), stock_result(layer, input), input.dtype)


def operators_run(function, *args):
    """The outermost operators of a call."""
    with torch.autograd.profiler.profile() as profile:
        function(*args)
    return [event.name for event in profile.function_events if event.cpu_parent is None]
