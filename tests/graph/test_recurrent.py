"""Recurrent layers and cells in frozen models."""

import copy

import pytest
import torch
from graph_helpers import Net, assert_matches, error, optimized, reloaded
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torch_armops as armops

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")

LAYERS = {
    "lstm": lambda: nn.LSTM(6, 20, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(6, 20, 2, bidirectional=True, proj_size=7),
    "gru": lambda: nn.GRU(6, 20, 2, dropout=0.5),
    "tanh": lambda: nn.RNN(6, 20, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(6, 20, nonlinearity="relu", bidirectional=True),
}


def recurrences(model, *args):
    return [row for row in armops.explain(model, args) if row.algorithm.startswith("recurrence")]


@pytest.mark.parametrize("name", LAYERS)
def test_a_saved_model_takes_any_length_and_batch(name, tmp_path):
    model, x = LAYERS[name]().eval(), torch.randn(5, 3, 6)
    loaded = reloaded(optimized(model, x), tmp_path / "model.safetensors")
    assert len(recurrences(loaded, x)) == model.num_layers
    assert [row.operator for row in armops.explain(loaded, (x,)) if row.algorithm == "torch"] == []
    for shape in [(5, 3), (2, 40), (33, 2), (1, 4), (4, 1), (1, 1)]:
        assert_matches(loaded, model, torch.randn(*shape, 6))


def test_states_pass_from_frame_to_frame():
    model = Net(lambda m, x, state: m.lstm(x, state), lstm=nn.LSTM(6, 20, 2))
    frames, state = torch.randn(8, 1, 6), (torch.randn(2, 1, 20), torch.randn(2, 1, 20))
    fast, (expected, last) = optimized(model, frames[:1], state), model(frames, state)
    outputs = []
    for frame in frames.split(1):
        output, state = fast(frame, state)
        outputs.append(output)
    torch.testing.assert_close((torch.cat(outputs), state), (expected, last))


@pytest.mark.parametrize(("layers", "batch_first"), [(1, False), (2, False), (1, True)])
def test_a_model_saved_for_one_frame_takes_several(layers, batch_first, tmp_path):
    model, state = nn.GRU(6, 20, layers, batch_first=batch_first).eval(), torch.randn(layers, 1, 20)
    loaded = reloaded(optimized(model, torch.randn(1, 1, 6), state), tmp_path / "model.safetensors")
    for length in (1, 7):
        assert_matches(loaded, model, torch.randn((1, length, 6) if batch_first else (length, 1, 6)), state)


@pytest.mark.parametrize("example", [1, 5])
def test_a_model_that_treats_one_step_differently(example):
    model = Net(lambda m, x: m.gru(x)[0] * (2 if x.shape[1] == 1 else 3), gru=nn.GRU(6, 4, batch_first=True))
    fast = optimized(model, torch.randn(2, example, 6))
    for length in (1, 4):
        assert_matches(fast, model, torch.randn(2, length, 6))


def test_cells_and_a_learned_state(tmp_path):
    def run(m, x):
        state = m.start.expand(x.shape[0], -1), m.start.expand(x.shape[0], -1)
        for step in range(2):
            state = m.lstm(x[:, step], state)
        return m.relu(m.tanh(m.gru(state[0])), state[1]), *state

    cells = {"lstm": nn.LSTMCell(6, 9), "gru": nn.GRUCell(9, 9, bias=False), "tanh": nn.RNNCell(9, 9)}
    model = Net(run, start=torch.randn(9), relu=nn.RNNCell(9, 9, nonlinearity="relu"), **cells)
    x = torch.randn(3, 2, 6)
    loaded = reloaded(optimized(model, x), tmp_path / "model.safetensors")
    assert [row.name for row in recurrences(loaded, x)] == ["lstm", "lstm", "gru", "tanh", "relu"]
    assert_matches(loaded, model, torch.randn(7, 2, 6))
    assert len({result.untyped_storage().data_ptr() for result in loaded(x)}) == 3


def packing(layer, is_sorted=False, keeps_length=False):
    def run(m, x, lengths):
        batch_first = m.layer.batch_first
        packed, states = m.layer(pack_padded_sequence(x, lengths, batch_first, enforce_sorted=is_sorted))
        total = x.shape[int(batch_first)] if keeps_length else None
        padded, found = pad_packed_sequence(packed, batch_first, -1.0, total)
        return m.head(padded) + x if keeps_length else m.head(padded), found, states

    width = (1 + layer.bidirectional) * (layer.proj_size or layer.hidden_size)
    return Net(run, layer=layer, head=nn.Linear(width, 6))


def ragged(layer, steps, lengths):
    shape = (len(lengths), steps) if layer.batch_first else (steps, len(lengths))
    return torch.randn(*shape, 6), torch.tensor(lengths)


@pytest.mark.parametrize(
    ("name", "is_sorted", "keeps_length"),
    [("lstm", False, True), ("projected", True, False), ("gru", False, False), ("relu", True, True)],
)
def test_a_saved_model_packs_sequences_of_any_lengths(name, is_sorted, keeps_length, tmp_path):
    model = packing(layer := LAYERS[name](), is_sorted, keeps_length)
    example = ragged(layer, 5, [5, 3, 2])
    loaded = reloaded(optimized(model, *example), tmp_path / "model.safetensors")
    assert len(recurrences(loaded, *example)) == layer.num_layers
    for steps, lengths in [(9, [7, 7, 4, 1]), (4, [1, 1]), (6, [6]), (1, [1, 1, 1]), (1, [1])]:
        assert_matches(loaded, model, *ragged(layer, steps, lengths if is_sorted else lengths[::-1]))
    with pytest.raises(RuntimeError, match="lengths must"):
        loaded(*ragged(layer, 4, [4, 0]))


def test_a_packed_sequence_as_input_and_output():
    def packed(*lengths):
        return pack_padded_sequence(torch.randn(max(lengths), len(lengths), 6), lengths)

    model = LAYERS["gru"]().eval()
    fast = optimized(model, packed(5, 3, 2))
    for lengths in [(5, 3, 2), (8, 8, 2, 1)]:
        (output, state), (expected, last) = fast(sequences := packed(*lengths)), model(sequences)
        torch.testing.assert_close(
            (output.data, output.batch_sizes, state), (expected.data, expected.batch_sizes, last)
        )


@pytest.mark.parametrize("options", [{"precision": "float16"}, None])
def test_packed_sequences_in_fewer_bits(options):
    model, example = packing(layer := LAYERS["lstm"]()), ragged(LAYERS["lstm"](), 5, [2, 5, 3])
    small = armops.quantize(model, [example]) if options is None else armops.optimize(model, example, **options)
    other = ragged(layer, 7, [7, 2])
    assert error(small(*other)[0], model(*other)[0]) < 0.02


@pytest.mark.parametrize("name", ["lstm", "relu"])
def test_accelerate_takes_packed_sequences(name):
    model = packing(layer := LAYERS[name]())
    fast = armops.accelerate(copy.deepcopy(model))
    with torch.no_grad():
        for lengths in [[2, 5, 3], [4, 1, 5], [1, 2, 2, 5], [3]]:
            assert_matches(fast, model, *ragged(layer, 5, lengths))
        assert len(recurrences(fast, *ragged(layer, 5, [2, 5, 3]))) == layer.num_layers


def test_tracing_again_finds_the_prepared_weights():
    model = armops.convert(LAYERS["projected"]().eval())
    fast = optimized(model, torch.randn(5, 3, 6))
    assert_matches(fast, model, torch.randn(4, 6))


def test_a_constant_input():
    model = Net(lambda m, x: m.gru(m.queries)[0] + x, gru=nn.GRU(6, 4), queries=torch.randn(3, 1, 6))
    optimized(model, torch.randn(3, 2, 4))


def test_what_torch_keeps():
    model, x = nn.GRU(6, 4).double().eval(), torch.randn(5, 3, 6).double()
    fast = optimized(model, x)
    assert [row.reason for row in armops.explain(fast, (x,)) if row.operator == "gru"] == ["the type is torch.float64"]
    assert_matches(fast, model, torch.randn(9, 2, 6).double())


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 3e-3), ("bfloat16", 2e-2)])
def test_precision(precision, tolerance, tmp_path):
    model, x = nn.LSTM(64, 64, bidirectional=True).eval(), torch.randn(50, 2, 64)
    fast = armops.optimize(model, (x,), precision=precision)
    for module in (fast, reloaded(fast, tmp_path / "model.safetensors")):
        assert_matches(module, model, x, tolerance=tolerance)
    assert (tmp_path / "model.safetensors").stat().st_size < 0.6 * sum(x.nbytes for x in model.parameters())
    assert_matches(fast, model, x[:, 0], tolerance=tolerance)


def test_states_beyond_float16_stay_in_float32():
    model, x, state = nn.GRU(6, 20).eval(), torch.randn(5, 3, 6), torch.full((1, 3, 20), 1e5)
    [row] = recurrences(armops.optimize(model, (x, state), precision="float16"), x, state)
    assert "its states reach 1e+05" in row.reason


@pytest.mark.parametrize("dynamic", [False, True])
def test_8_bits(dynamic, tmp_path):
    model = Net(lambda m, x: m.gru(m.lstm(x)[0])[0], lstm=nn.LSTM(16, 21, bidirectional=True), gru=nn.GRU(42, 24))
    x = torch.randn(20, 3, 16)
    small = armops.quantize(model, [(x,)], dynamic=dynamic, skip=["gru"])
    for module in (small, reloaded(small, tmp_path / "model.safetensors")):
        assert [row.dtype for row in recurrences(module, x)] == [torch.int8, torch.float32]
        assert error(module(x[:9]), model(x[:9])) < 0.02
    assert error(small(x[:, 0]), model(x[:, 0])) < 0.02


@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, None])
def test_a_state_dict_with_plain_recurrent_weights(options):
    """As 0.2.0 wrote it."""
    model, x = Net(lambda m, x: m.lstm(x)[0], lstm=LAYERS["projected"]()), torch.randn(5, 3, 6)
    fast = armops.quantize(model, [(x,)]) if options is None else armops.optimize(model, (x,), **options)
    old = {f"c_{name.replace('.', '_')}_{'0' * 16}": weight for name, weight in model.state_dict().items()}
    fast.load_state_dict(old)
    for name, weight in old.items():
        with pytest.raises(RuntimeError, match="weights are fixed"):
            fast.load_state_dict(old | {name: weight + 0.1})
