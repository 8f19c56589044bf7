"""The recurrent modules, against torch's own in float64."""

import copy
import io
import pickle
import random

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils import _pytree as pytree

import torch_armops as armops

LAYERS, CELLS = ["RNN", "GRU", "LSTM"], ["RNNCell", "GRUCell", "LSTMCell"]
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")


def tensors_of(result):
    return [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]


def widened(arguments):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)


def runs_ours(module, *args):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        module(*args)
    return "arm::_recurrence" in [event.name for event in profile.events()]


@torch.no_grad()
def assert_like_stock(module, *args):
    stock = armops.restore(copy.deepcopy(module))
    result, plain, exact = module(*args), stock(*args), stock.double()(*widened(args))
    assert pytree.tree_structure(result) == pytree.tree_structure(plain)
    for ours, theirs, reference in zip(*map(tensors_of, (result, plain, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert all(a == b for a, b, size in zip(ours.stride(), theirs.stride(), ours.shape, strict=True) if size > 1)
        torch.testing.assert_close(ours.to(reference.dtype), reference, rtol=1e-5, atol=3e-6, equal_nan=True)


def scattered(*shape):
    """With its dimensions in a random order in memory."""
    return torch.empty_permuted(shape, torch.randperm(len(shape)).tolist()).normal_()


def random_call(draw):
    kind, units, batch, steps = draw.choice(LAYERS), draw.randint(2, 40), draw.randint(1, 8), draw.randint(1, 7)
    options = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    if kind == "RNN":
        options["nonlinearity"] = draw.choice(["tanh", "relu"])
    if kind == "LSTM" and draw.random() < 0.5:
        options["proj_size"] = draw.randint(1, units - 1)
    module = getattr(armops.nn, kind)(draw.randint(1, 20), units, draw.randint(1, 3), **options).eval()
    input = scattered(*((batch, steps) if module.batch_first else (steps, batch)), module.input_size)
    form, batches = draw.choice(["batch", "batch", "single", "packed"]), [batch]
    if form == "single":
        input, batches = scattered(steps, module.input_size), []
    elif form == "packed":
        lengths = [draw.randint(1, steps) for _ in range(batch)]
        is_sorted = draw.random() < 0.5
        input = pack_padded_sequence(
            input, sorted(lengths)[::-1] if is_sorted else lengths, module.batch_first, is_sorted
        )
    count = module.num_layers * (1 + module.bidirectional)
    state = scattered(count, *batches, module.proj_size or units)
    if kind == "LSTM":
        state = state, scattered(count, *batches, units)
    return module, input, draw.choice([None, state])


@pytest.mark.emulated
def test_random_layers(isa):
    draw = random.Random(isa)
    for _ in range(40):
        module, *args = random_call(draw)
        assert_like_stock(module, *args)


def test_every_kind_of_call_runs_on_our_operator():
    draw = random.Random(0)
    with torch.no_grad():
        assert all(runs_ours(*random_call(draw)) for _ in range(20))


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("batch", [(), (0,), (3,)])
@pytest.mark.parametrize("bias", [False, True])
def test_cells(kind, batch, bias):
    cell = getattr(armops.nn, kind)(5, 19, bias, **({"nonlinearity": "relu"} if kind == "RNNCell" and bias else {}))
    input, state = scattered(*batch, 5), torch.randn(*batch, 38)[..., ::2]
    assert_like_stock(cell, input)
    assert_like_stock(cell, input, (state, scattered(*batch, 19)) if kind == "LSTMCell" else state)
    with torch.no_grad():
        assert runs_ours(cell, input)


@pytest.mark.parametrize("kind", LAYERS)
def test_values_that_are_not_finite_stay_in_their_sequence(kind):
    module, input = getattr(armops.nn, kind)(4, 9), torch.randn(5, 4, 4)
    input[2, 0, 0], input[1, 1, 1], input[0, 2] = torch.nan, torch.inf, 1e30 * torch.eye(4)[0]
    assert_like_stock(module, input)


@pytest.mark.parametrize(("batch", "units", "bidirectional"), [(1, 400, False), (1, 48, True), (101, 24, True)])
def test_threads_change_no_bit(batch, units, bidirectional):
    module, input = armops.nn.GRU(8, units, bidirectional=bidirectional), torch.randn(30, batch, 8)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with torch.no_grad():
            results.append(module(input)[0])
    assert torch.equal(*results)


def test_each_changed_weight_is_noticed():
    module, input = armops.nn.LSTM(3, 4, bidirectional=True, proj_size=2), torch.randn(3, 2, 3)
    for name, weight in list(module.named_parameters()):
        assert_like_stock(module, input)
        with torch.no_grad():
            weight.add_(0.5)
        assert_like_stock(module, input)
        setattr(module, name, nn.Parameter(torch.randn_like(weight) / 2))
    assert_like_stock(module, input)


@pytest.mark.parametrize("kind", LAYERS + CELLS)
def test_they_train_and_pickle_as_torch_does(kind):
    stock, input = getattr(nn, kind)(3, 4), torch.randn(5, 3)
    ours = pickle.loads(pickle.dumps(armops.convert(copy.deepcopy(stock))))
    assert type(ours) is getattr(armops.nn, kind)
    assert list(ours.state_dict()) == list(stock.state_dict())
    for module in (stock, ours):
        tensors_of(module(input))[0].square().sum().backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(ours.parameters(), stock.parameters(), strict=True))
    assert type(armops.restore(ours)) is type(stock)


def test_a_state_or_one_weight_may_need_a_gradient():
    module, input = armops.nn.GRU(3, 4, 2).requires_grad_(False), torch.randn(5, 3)
    assert runs_ours(module, input)
    assert module(input, torch.zeros(2, 4, requires_grad=True))[0].requires_grad
    module.bias_hh_l1.requires_grad_()
    assert module(input)[0].requires_grad


@torch.no_grad()
def test_torch_keeps_dropout_other_types_and_computed_weights():
    input = torch.randn(5, 3)
    dropping = armops.nn.GRU(3, 4, 2, dropout=0.5)
    assert not torch.equal(dropping(input)[0], dropping(input)[0])
    assert runs_ours(dropping.eval(), input)
    assert armops.nn.LSTM(3, 4).double()(input.double())[0].dtype == torch.float64
    for module, name in ((nn.LSTM(3, 4), "weight_hh_l0"), (nn.GRUCell(3, 4), "weight_hh")):
        expected = tensors_of(nn.utils.parametrizations.weight_norm(module, name)(input))[0]
        assert torch.equal(tensors_of(armops.convert(module)(input))[0], expected)
        assert armops.explain(module, (input,))[0].reason == "its weights are computed"


@pytest.mark.parametrize("kind", LAYERS + CELLS)
@torch.no_grad()
def test_bad_calls_raise_what_torch_raises(kind):
    stock, input = getattr(nn, kind)(3, 4), torch.randn(5, 2, 3) if kind in LAYERS else torch.randn(2, 3)
    ours = armops.convert(copy.deepcopy(stock))
    wrong = torch.zeros(*[1] * (input.dim() - 2), 3, 4)
    calls = [
        (input[..., :2],),
        (input[None, None],),
        (input.double(),),
        (input, (wrong, wrong) if "LSTM" in kind else wrong),
    ]
    for args in calls + [(input[:0],)] * (kind in LAYERS):
        with pytest.raises((RuntimeError, ValueError)) as expected:
            stock(*args)
        with pytest.raises(expected.type) as raised:
            ours(*args)
        assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("sizes", [[3, 3, 1], [3, 1, 1], [3, 1, 2], [3, 3, 0], [3, 4, -1]])
@torch.no_grad()
def test_wrong_batch_sizes_are_refused(sizes):
    with pytest.raises(RuntimeError, match="batch_sizes has"):
        armops.nn.GRU(3, 4)(PackedSequence(torch.randn(6, 3), torch.tensor(sizes)))


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2)
        self.gru, self.rnn = nn.GRU(4, 4), nn.RNN(4, 4, nonlinearity="relu")
        self.cell = nn.LSTMCell(4, 4)

    def forward(self, x):
        _, state = self.lstm(x)
        packed, (_, memory) = self.lstm(pack_padded_sequence(x, torch.tensor([2, 5]), True, False), state)
        packed, _ = self.gru(packed)
        return self.cell(self.rnn(packed.data)[0])[0], memory


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_script(jit):
    stock, x = Scripted().eval(), torch.randn(2, 5, 3)
    ours, file = armops.convert(copy.deepcopy(stock)), io.BytesIO()
    jit.save(jit.script(ours), file)
    assert type(ours.lstm) is armops.nn.LSTM
    torch.testing.assert_close(jit.load(io.BytesIO(file.getvalue()))(x), stock(x), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_traces_hold_torchs_operator(jit):
    module, x = armops.nn.GRU(3, 4).eval(), torch.randn(5, 2, 3)
    assert "aten::gru" in str(jit.trace(module, x).graph)
    assert "aten.gru.input" in str(torch.export.export(module, (x,)).graph)
    stock = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.LSTM(3, 4), "weight_hh_l0"))
    expected = stock(x)
    torch.testing.assert_close(jit.trace(armops.convert(stock), x)(x), expected)


@pytest.mark.parametrize("kind", LAYERS + CELLS)
def test_fx_keeps_them_whole(kind):
    model, x = armops.convert(nn.Sequential(getattr(nn, kind)(3, 4))), torch.randn(5, 3)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))


@torch.no_grad()
def test_a_cell_compiles_whole():
    cell, x = armops.nn.LSTMCell(3, 4), torch.randn(5, 3)
    torch.testing.assert_close(torch.compile(cell, backend="eager", fullgraph=True)(x), cell(x))


def test_explain():
    [row, _] = armops.explain(armops.nn.LSTM(3, 4), (torch.randn(5, 3),))
    assert (row.operator, row.algorithm) == ("LSTM", "recurrence")
