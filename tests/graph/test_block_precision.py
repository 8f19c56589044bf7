"""`precision="int8"` and `"int4"`, through every entry point."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from block_helpers import dequantized_copy, relative_error, through_blocks
from graph_helpers import Net, layers_run
from torch import nn

import torch_armops as armops

each_precision = pytest.mark.parametrize("precision", ["int8", "int4"])
# Rounding a layer's inputs to 8 bits costs about 0.7% of its output. The weights in 4 bits cost ten times that.
INPUT_ROUNDING = 0.02


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def decoder(width=96, entries=300):
    def forward(self, tokens):
        x = self.table(tokens)
        heads = [layer(x).unflatten(-1, (-1, 16)).transpose(1, 2) for layer in (self.q, self.k, self.v)]
        x = x + self.o(F.scaled_dot_product_attention(*heads, enable_gqa=True).transpose(1, 2).flatten(2))
        return self.head((x + self.down(F.silu(self.gate(x)) * self.up(x))) * 0.3)  # A fold would untie the head.

    sizes = {"q": width, "k": 32, "v": 32, "o": width, "gate": 150, "up": 150, "head": entries}
    layers = {name: nn.Linear(width, size, bias=name in ("q", "v", "up")) for name, size in sizes.items()}
    model = Net(forward, table=nn.Embedding(entries, width), down=nn.Linear(150, width), **layers)
    model.head.weight = model.table.weight
    return model


def tokens(*shape):
    return torch.randint(300, shape)


def algorithms(module, *args):
    return {row.name: row.algorithm for row in layers_run(module, *args)}


@each_precision
def test_optimize_matches_stock_on_the_dequantized_weights(precision):
    model = decoder()
    before = copy.deepcopy(model.state_dict())
    fast, reference = armops.optimize(model, (tokens(2, 5),), precision=precision), dequantized_copy(model, precision)
    for x in (tokens(2, 5), tokens(1, 1), tokens(3, 23)):
        assert relative_error(fast(x), reference(x)) < INPUT_ROUNDING
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@each_precision
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_accelerate_has_the_precision_from_the_first_call(precision, dtype, either_pace):
    model, x = decoder().to(dtype), tokens(2, 7)
    expected = dequantized_copy(model, precision)(x)
    result = armops.accelerate(model, precision=precision)(x)
    assert result.dtype == dtype
    assert relative_error(result, expected) < INPUT_ROUNDING


def test_layers_that_share_an_input_are_one_step():
    x = tokens(2, 5)
    fast = armops.optimize(decoder(), (x,), precision="int4")
    assert algorithms(fast, x) == {
        "q": "gemm packed int4, joined",
        "o": "gemm packed int4",
        "gate": "gemm packed int4, gated",
        "down": "gemm packed int4",
        "head": "gemm packed int8",
    }
    assert {row.dtype for row in layers_run(fast, x)} == {torch.int8}


def test_accelerate_keeps_layers_that_share_an_input_in_one_piece(at_first_sight):
    def forward(self, x):
        for layer in self.layers:
            query, key = layer["query"](x), layer["key"](x)
            x = query * key + query.sin() + key.cos()
        return x

    layers = [nn.ModuleDict({name: nn.Linear(40, 40) for name in ("query", "key")}) for _ in range(3)]
    model = armops.accelerate(Net(forward, layers=nn.ModuleList(layers)), precision="int8")
    assert list(algorithms(model, torch.randn(2, 40)).values()) == ["gemm packed int8, joined"] * 3


def test_layers_that_are_returned_keep_their_own_memory():
    model = Net(lambda self, x: (self.a(x), self.b(x)), a=nn.Linear(40, 24), b=nn.Linear(40, 24))
    x = torch.randn(1, 40)
    first, second = armops.optimize(model, (x,), precision="int8")(x)
    assert first.untyped_storage().data_ptr() != second.untyped_storage().data_ptr()


def test_a_tied_head_is_stored_once():
    fast = armops.optimize(decoder(entries=700), (tokens(2, 5),), precision="int4")
    large = [buffer for buffer in fast.buffers() if buffer.numel() >= 700 * 96 // 2]
    assert [buffer.dtype for buffer in large] == [torch.uint8]


@pytest.mark.parametrize(("precision", "dtype"), [("int8", torch.float32), ("int4", torch.bfloat16)], ids=str)
def test_files_hold_the_blocks(precision, dtype, tmp_path):
    model, x = decoder(width=256).to(dtype), tokens(2, 5)
    fast = armops.optimize(model, (x,), precision=precision)
    armops.save(fast, tmp_path / "model")
    assert torch.equal(armops.load(tmp_path / "model")(x), fast(x))
    weights = sum(weight.numel() for weight in model.parameters())
    assert (tmp_path / "model").stat().st_size < weights * {"int8": 1.15, "int4": 0.85}[precision]
    assert torch.equal(copy.deepcopy(fast)(x), fast(x))


def test_a_pickle_holds_the_blocks():
    model, x, file = nn.Sequential(nn.Linear(40, 50)).eval(), torch.randn(3, 40), io.BytesIO()
    fast = armops.optimize(model, (x,), precision="int4")
    torch.save(fast, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x), fast(x))


def test_tracing_again_finds_the_blocks():
    def forward(self, x, looks_up=False):
        return self.head(x + self.table(torch.arange(3)) if looks_up else self.table(x))

    model = Net(forward, table=nn.Embedding(50, 40), head=nn.Linear(40, 50))
    model.head.weight = model.table.weight
    fast, x = armops.optimize(model, (torch.arange(4),), precision="int4"), torch.randn(3, 40)
    assert relative_error(fast(x, True), dequantized_copy(model, "int4")(x, True)) < INPUT_ROUNDING


def test_compile_takes_the_precision():
    model, x = decoder(), tokens(2, 5)
    model.head.weight = nn.Parameter(model.head.weight.clone())  # Dynamo's graph does not say which weights are tied.
    compiled = torch.compile(model, backend="armops", options={"precision": "int4"})
    assert relative_error(compiled(x), dequantized_copy(model, "int4")(x)) < INPUT_ROUNDING


def test_compare_names_each_layers_precision():
    model, x = decoder(), tokens(2, 5)
    layers = armops.compare(model, armops.optimize(model, (x,), precision="int4"), [(x,)]).layers
    types = {layer.name: layer.dtype for layer in layers}
    assert types == dict.fromkeys(["q", "o", "gate", "up", "down"], torch.int4) | dict.fromkeys(
        ["k", "v", "head"], torch.int8
    )


@pytest.mark.parametrize(("precision", "kind"), [("int8", nn.GRU), ("int4", nn.LSTM)])
@pytest.mark.parametrize("entry", ["optimize", "call_by_call", "at_first_sight"])
def test_recurrent_layers(precision, kind, entry, request):
    if entry != "optimize":
        request.getfixturevalue(entry)
    model = Net(lambda self, x: self.layer(x)[0], layer=kind(40, 72, 2, bidirectional=True))
    x = torch.randn(9, 3, 40)
    expected = dequantized_copy(model, precision)(x)
    fast = (
        armops.optimize(model, (x,), precision=precision)
        if entry == "optimize"
        else armops.accelerate(model, precision=precision)
    )
    assert relative_error(fast(x), expected) < INPUT_ROUNDING
    recurrences = [row for row in armops.explain(fast, (x,)) if row.algorithm.startswith("recurrence")]
    assert [precision in row.algorithm for row in recurrences] == [True, True]


@each_precision
def test_a_transposed_weight_is_packed_alike(precision):
    model = Net(
        lambda self, x: torch.addmm(self.bias, x, self.weight), weight=torch.randn(45, 70), bias=torch.randn(70)
    )
    x = torch.randn(6, 45)
    expected = F.linear(x, through_blocks(model.weight.t(), getattr(torch, precision)), model.bias)
    assert relative_error(armops.optimize(model, (x,), precision=precision)(x), expected) < INPUT_ROUNDING


def test_changed_weights_are_packed_again(either_pace):
    model, x = decoder(), tokens(1, 4)
    stock = copy.deepcopy(model)
    armops.accelerate(model, precision="int8")(x)
    for each in (model, stock):
        each.up.weight.neg_(), each.table.weight.mul_(0.5)
    assert relative_error(model(x), dequantized_copy(stock, "int8")(x)) < INPUT_ROUNDING


def test_float64_is_refused():
    with pytest.raises(ValueError, match=r"precision is 'int8', but the model's weight is torch\.float64"):
        armops.accelerate(nn.Linear(4, 4).double(), precision="int8")
