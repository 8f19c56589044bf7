"""A loaded module refuses the calls that torch would trust, and makes the others as torch does."""

import pytest
import torch
from torch import nn

import torch_armops as armops
from torch_armops._api.frozen import make_frozen
from torch_armops._program.program import InputType, Interface, Program
from torch_armops._program.steps import Body, Step, Value, find_operator
from torch_armops._program.structure import flatten_call
from torch_armops._runtime.attributes import Attributes
from torch_armops._runtime.origin import Origin, Parts
from torch_armops._runtime.saving import document, operators, stand_ins

IMAGE, ROWS = torch.arange(64.0).view(1, 4, 4, 4), torch.arange(12.0).view(4, 3)
LOWEST = torch.iinfo(torch.int64).min


def aten(name, *args, **kwargs):
    return Step(f"aten.{name}" if "." in name else f"aten.{name}.default", list(args), kwargs)


def module_of(*steps):
    """It takes one tensor, and returns what its last step gives."""
    interface = Interface(inputs=flatten_call((ROWS,), {})[1], tensors=[InputType(ROWS.dtype, 2, None)])
    program = Program(Body(1, list(steps), [Value(len(steps))]), interface)
    return make_frozen(Parts([program], {}, Origin(Attributes())))


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    def save_and_load(*steps):
        monkeypatch.setattr(document, "_require_loadable", lambda body: None)  # As another program might write it.
        armops.save(module_of(*steps), tmp_path / "model")
        return armops.load(tmp_path / "model")

    return save_and_load


def weights_of(layer):
    return [weight.detach() for weight in layer.parameters()]


def recurrent(name, layer, states):
    return f"{name}.input", [IMAGE[0], states, weights_of(layer), True, 2, 0.0, False, True, False]


def without_a_row(weights):
    return [weights[0][1:], *weights[1:]]


STATE, WIDE_STATE, CELL = torch.ones(4, 4, 3), torch.ones(4, 4, 5), torch.ones(4, 2)
GRU = recurrent("gru", nn.GRU(4, 3, 2, bidirectional=True), STATE)
RNN = recurrent("rnn_tanh", nn.RNN(4, 3, 2, bidirectional=True), STATE)
LSTM = recurrent("lstm", nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3), [STATE, WIDE_STATE])
GRU_CELL = "gru_cell", [ROWS, CELL, *weights_of(nn.GRUCell(3, 2))]
LSTM_CELL = "lstm_cell", [ROWS, [CELL, CELL], *weights_of(nn.LSTMCell(3, 2))]
BAG = "embedding_bag", [ROWS, torch.tensor([0, 3, 1]), torch.tensor([0, 2, 3]), False, 0, False, None, True]
ATTENTION = "scaled_dot_product_attention", [IMAGE, IMAGE, IMAGE]
FOLD = "col2im", [torch.ones(1, 4, 1), [2, 2], [2, 2], [1, 1], [0, 0], [1, 1]]
SAMPLE = "grid_sampler", [IMAGE, torch.zeros(1, 2, 2, 2), 0, 0, False]
POOL = "max_pool2d", [IMAGE, [2, 2], [1, 1], [0, 0], [1, 1]]
NORM = "_native_batch_norm_legit_no_training", [ROWS, None, None, ROWS[0], ROWS[1], 0.1, 1e-5]
# Threads race for an index that repeats, so each always has the same value.
UNPOOL = "max_unpool3d", [IMAGE % 8, IMAGE.long() % 8, [2, 2, 2], [1, 1, 1], [0, 0, 0]]

# A valid call, the position of one argument, a bad value for it, and the complaint.
CALLS = [
    (
        ("repeat_interleave.self_Tensor", [ROWS[0], torch.tensor([1, 0, 2])]),
        1,
        torch.tensor([4, -2, 1]),
        "repeats must",
    ),
    (ATTENTION, 2, IMAGE[:, :, :2], "as many keys as values"),
    (GRU, 2, without_a_row(GRU[1][2]), "they must have"),
    (GRU, 1, STATE[:2], "they must have"),
    (GRU, 4, 10**12, "weights for each of its layers"),
    (RNN, 2, RNN[1][2][:-1], "they must have"),
    (LSTM, 2, without_a_row(LSTM[1][2]), "they must have"),
    (LSTM, 1, [STATE], "two states"),
    (LSTM, 0, IMAGE[0, :0], "must have steps"),
    (GRU_CELL, 3, torch.ones(2, 2), "they must have"),
    (LSTM_CELL, 2, torch.ones(1, 3), "they must have"),
    (LSTM_CELL, 1, [CELL], "two states"),
    (BAG, 2, torch.tensor([0, 9, 2]), "offsets must rise"),
    (BAG, 2, torch.tensor([0, -LOWEST - 1, -2]), "offsets must rise"),
    (BAG, 2, torch.tensor([0]), "must have a bag"),
    (BAG, 1, torch.tensor([0, 4, 1]), "must name its rows"),
    (BAG, 1, torch.zeros(3, 2, dtype=torch.int64), "indices and offsets 1"),
    (BAG, 4, 3, "mode must be"),
    (NORM, 3, torch.ones(2), "should contain 3 elements"),
    (NORM, 0, ROWS[0], "at least 2 dimensions"),
    (FOLD, 3, [3, 3], "kernel must fit"),
    (FOLD, 4, [2**62, 0], "padding holds"),
    (SAMPLE, 2, 3, "interpolation_mode must be"),
    (SAMPLE, 3, -1, "padding_mode must be"),
    (POOL, 4, [2**30, 2**30], "dilated kernel must span"),
    (("conv2d", [IMAGE, torch.ones(2, 4, 3, 3), None, [1, 1], [1, 1]]), 4, [2**20], "padding must span"),
    (UNPOOL, 2, [2], "must have 3 numbers"),
    (("upsample_nearest2d", [IMAGE, [8, 8], 2.0, 2.0]), 2, 1e-300, "scale is too small"),
    (("_upsample_bilinear2d_aa", [IMAGE, [2, 2], False, 0.5, 0.5]), 1, [2, 9], "scale is too small"),
    (("pixel_shuffle", [IMAGE, 2]), 1, 2**32, "upscale_factor holds"),
    (("triu", [ROWS, 1]), 1, -LOWEST - 1, "diagonal holds"),
    (("slice.Tensor", [ROWS, 0, 0, -LOWEST - 1, 2]), 4, -LOWEST - 1, "step holds"),
    (("mse_loss", [ROWS, ROWS + 1, 2]), 2, 7, "reduction must be"),
    (("fmod.Tensor", [torch.tensor([LOWEST]), torch.tensor([3])]), 1, torch.tensor([-1]), "divided by -1"),
    (("remainder.Scalar", [torch.tensor([LOWEST]), 3]), 1, -1, "divided by -1"),
    (("_local_scalar_dense", [ROWS[0, :1]]), 0, ROWS[:0], "one element"),
]


@pytest.mark.parametrize(("call", "position", "bad", "message"), CALLS, ids=[case[0][0] for case in CALLS])
def test_arguments_that_torch_trusts_are_checked(call, position, bad, message, loaded):
    name, args = call
    good = aten(name, *args)
    results = [loaded(good)(ROWS), find_operator(good.operator)(*args)]
    torch.testing.assert_close(*[each[0] if isinstance(each, tuple) else each for each in results])
    with pytest.raises(RuntimeError, match=message):
        loaded(aten(name, *args[:position], bad, *args[position + 1 :]))(ROWS)


def test_computed_arguments_are_checked_too(loaded):
    huge = Step("operator:pow", [2, 62], {})
    with pytest.raises(RuntimeError, match="diagonal holds"):
        loaded(huge, aten("tril", Value(0), Value(1)))(ROWS)
    with pytest.raises(RuntimeError, match="too large to join"):
        loaded(huge, aten("expand", torch.ones(1), [Value(1)]), aten("cat", [Value(2)] * 4))(ROWS)


def test_branches_are_checked_too(loaded):
    branch = Body(1, [aten("tril", Value(0), 2**62)], [Value(1)])
    with pytest.raises(RuntimeError, match="diagonal holds"):
        loaded(Step("higher_order.cond", [True, branch, branch, [Value(0)]], {}))(ROWS)


NOTHING = aten("_assert_scalar", True, "")
WRITES = Body(1, [aten("copy_", Value(0), ROWS)], [Value(1)])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([aten("zeros", [2], dtype=99)], "dtype is 99"),
        ([aten("zeros", [2], layout=1)], "layout is 1"),
        ([aten("zeros", [2], device="meta")], "device is 'meta'"),
        ([aten("clone", ROWS, memory_format=9)], "memory_format is 9"),
        ([aten("view.dtype", ROWS, torch.qint8)], "dtype is torch.qint8"),
        ([aten("sym_size.int", Value(0), 0), aten("view.dtype", ROWS, Value(1))], "dtype is a computed"),
        ([aten("cat", [ROWS, None])], r"of type List\[Tensor\]"),
        ([NOTHING, aten("relu", Value(1))], "self is a result that may be None"),
        ([Step("operator:getitem", [[None], 0], {}), aten("relu", Value(1))], "may be None"),
        ([aten("softmax.int", ROWS, 1.5)], "dim is 1.5"),
        ([aten("relu", "text")], "self is 'text'"),
        ([aten("relu", WRITES)], "self is Body"),
        ([Step("operator:mul", ["text", 9], {})], "scalar.mul is given"),
        ([Step("higher_order.cond", [True, 1, 2, []], {})], "does not take"),
        ([aten("copy_", ROWS, Value(0))], "not an input"),
        ([Step("higher_order.cond", [True, WRITES, WRITES, [ROWS]], {})], "a branch or a loop writes"),
    ],
)
def test_arguments_of_other_types_are_refused(steps, message, loaded, tmp_path):
    with pytest.raises(ValueError, match=f"load would refuse.*{message}"):
        armops.save(module_of(*steps), tmp_path / "model")
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        loaded(*steps)


@pytest.mark.parametrize(
    "empty",
    [
        aten("empty.memory_format", [1, 4, 4, 4], memory_format=torch.channels_last),
        aten("empty_like", IMAGE.mT, dtype=torch.float64),
        aten("new_empty", IMAGE, [64]),
    ],
)
def test_empty_tensors_are_zeros(empty, loaded, monkeypatch):
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    module = loaded(empty)
    torch.use_deterministic_algorithms(True)  # torch then fills them with NaN.
    try:
        result, stock = module(ROWS), find_operator(empty.operator)(*empty.args, **empty.kwargs)
    finally:
        torch.use_deterministic_algorithms(False)
    assert stock.isnan().all()
    torch.testing.assert_close(result, torch.zeros_like(stock), check_stride=True)


def test_norms_leave_their_statistics_alone(loaded):
    mean = torch.zeros(3)
    module = loaded(aten("batch_norm", Value(0), None, None, mean, mean + 1, True, 0.5, 1e-5, False))
    assert module(ROWS).mean().abs() < 1e-6
    assert not module._programs.all[0].body.steps[0].args[3].any()


def test_booleans_are_0_or_1(loaded):
    stray = torch.tensor([0, 1, 200], dtype=torch.uint8)
    for each in (aten("view.dtype", stray, torch.bool), aten("alias", stray.view(torch.bool))):
        assert loaded(each)(ROWS).view(torch.uint8).tolist() == [0, 1, 1]


def test_every_stand_in_is_for_a_listed_operator():
    for name in (*stand_ins.PRECONDITIONS, *stand_ins.REPLACEMENTS):
        packet, _, overload = name.partition(".")
        overloads = [overload] if overload else getattr(torch.ops.aten, packet).overloads()
        assert any(operators.allowed(f"aten.{packet}.{each}") for each in overloads), name


def test_a_module_with_stand_ins_exports(loaded):
    repeats = aten("repeat_interleave.self_Tensor", Value(0), torch.tensor([1, 0, 2, 1]), 0, output_size=4)
    module = loaded(repeats, aten("empty_like", Value(1)), aten("cat", [Value(1), Value(2)]), aten("tril", Value(3)))
    torch.testing.assert_close(torch.export.export(module, (ROWS,)).module()(ROWS), module(ROWS))
