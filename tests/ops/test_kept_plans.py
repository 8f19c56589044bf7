"""A module's steady call runs a kept plan, and must notice all that the dispatcher's way would."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

import torch_armops as armops
from torch_armops._ops import changes, kept_plans

LAYERS = {
    "Linear": ((6, 5), (3, 6)),
    "Conv1d": ((3, 5, 3), (2, 3, 9)),
    "Conv2d": ((3, 5, 3), (2, 3, 6, 7)),
    "Conv3d": ((3, 5, 2), (1, 3, 4, 4, 5)),
    "ConvTranspose2d": ((3, 5, 3, 2), (2, 3, 4, 4)),
    "RNNCell": ((6, 6), (3, 6)),
    "GRUCell": ((6, 6), (3, 6)),
    "LSTMCell": ((6, 6), (3, 6)),
}


class Pair:
    """Our layer, which has kept its plan, and torch's on the same parameters."""

    def __init__(self, name):
        arguments, shape = LAYERS[name]
        self.ours, self.stock = [getattr(library, name)(*arguments) for library in (armops.nn, nn)]
        self.ours.requires_grad_(False)
        self.stock._parameters = self.ours._parameters
        self.input = torch.randn(shape)
        self.states = {"RNNCell": [self.input], "GRUCell": [self.input], "LSTMCell": [(self.input,) * 2]}.get(name, [])
        self.check(self.input)

    def check(self, input):
        states = self.states if input.shape == self.input.shape else []
        torch.testing.assert_close(self.ours(input, *states), self.stock(input, *states))


@pytest.fixture(params=LAYERS)
def pair(request):
    return Pair(request.param)


def test_a_steady_call_neither_plans_nor_dispatches(pair, monkeypatch):
    monkeypatch.delattr(kept_plans, "run")
    pair.check(torch.randn_like(pair.input))


def test_each_parameter_may_change(pair):
    for parameter in pair.ours.parameters():
        parameter.data.add_(1)
        pair.check(pair.input)
        parameter.data = torch.randn_like(parameter)
        pair.check(pair.input)


def test_other_sizes_and_strides_get_their_own_plans(pair):
    for input in (pair.input[:1], pair.input.mT.contiguous().mT, pair.input[:0], pair.input[0], pair.input):
        pair.check(input)
        pair.check(input)


def test_a_lazily_negated_input(pair):
    negated = torch.complex(pair.input, pair.input).conj().imag
    pair.check(negated.resolve_neg().new_empty_strided(negated.shape, negated.stride()).copy_(negated))
    pair.check(negated)


def test_gradients_and_tangents_still_flow(pair):
    def first(outputs):
        return outputs[0] if isinstance(outputs, tuple) else outputs

    with torch.enable_grad():
        for tensor in (pair.input, *pair.ours.parameters()):
            tensor.requires_grad_()
            assert first(pair.ours(pair.input, *pair.states)).requires_grad
            tensor.requires_grad_(False)
    with forward_ad.dual_level():
        output = first(pair.ours(forward_ad.make_dual(pair.input, pair.input), *pair.states))
        assert forward_ad.unpack_dual(output).tangent is not None


def test_modes_and_the_profiler_see_the_call(pair):
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    with Mode():
        pair.ours(pair.input, *pair.states)
    with torch.autograd.profiler.profile() as profile:
        pair.ours(pair.input, *pair.states)
    assert any(name.startswith("arm.") for name in seen)
    assert any(event.name.startswith("arm::") for event in profile.function_events)


@pytest.mark.parametrize("name", ["Linear", "Conv1d", "Conv2d"])
def test_a_plan_of_autocast_does_not_admit_mixed_types(name):
    pair = Pair(name)
    pair.ours.bias, input = None, pair.input.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert pair.ours(pair.input).dtype == pair.ours(input).dtype == torch.bfloat16
    with pytest.raises(RuntimeError):
        pair.ours(input)


def test_modules_hold_no_plans_and_plans_die_with_the_weight(pair):
    assert vars(pickle.loads(pickle.dumps(pair.ours))).keys() == vars(copy.deepcopy(pair.ours)).keys()
    pair.check(pair.input)
    weight = next(pair.ours.parameters())
    state = weakref.ref(changes.watch(weight)[1])
    assert state().plans
    weight.data = weight.data.clone()
    gc.collect()
    assert state() is None


def test_threads_share_plans_while_others_are_dropped():
    layer, inputs = armops.nn.Linear(96, 96).requires_grad_(False), [torch.randn(rows, 96) for rows in range(1, 80)]
    expected = [layer(input) for input in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(layer, inputs * 5), expected * 5))
    assert len(changes.watch(layer.weight)[1].plans) < len(inputs)
