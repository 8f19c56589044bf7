"""`precision`, whatever arithmetic this CPU has. test_precision_on_arm.py runs the same files on Arm's."""

import copy
import io
import re

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, assert_matches, conv, error, layers_run, norm
from torch import nn

import torch_armops as armops
from torch_armops._ops.prepared import type_of

# A few layers, each of which rounds its weights and its input.
TOLERANCES = {"float16": 1e-2, "bfloat16": 2e-2}
each_precision = pytest.mark.parametrize("precision", TOLERANCES)


def weight_types(module):
    return {name: type_of(buffer) for name, buffer in module.named_buffers() if buffer.dtype == torch.uint8}


def reasons(module, *args):
    return {row.name: row.reason for row in layers_run(module, *args) if row.reason}


def encoder():
    def forward(self, tokens):
        return self.head(self.layer(self.table(tokens)))

    layer = nn.TransformerEncoderLayer(128, 4, 512, activation="gelu", batch_first=True, norm_first=True)
    return Net(forward, table=nn.Embedding(2000, 128), layer=layer, head=nn.Linear(128, 7))


@each_precision
def test_weights_are_16_bit_and_values_stay_float32(precision, isa):
    model, x = Classifier(), torch.randn(1, 3, 32, 32)
    before = copy.deepcopy(model.state_dict())
    fast = armops.optimize(model, (x,), precision=precision)
    assert set(weight_types(fast).values()) == {getattr(torch, precision)}
    assert fast.dtype == torch.float32
    for input in (x, torch.randn(3, 3, 47, 20)):
        assert_matches(fast, model, input, tolerance=TOLERANCES[precision])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert {layer.dtype for layer in armops.compare(model, fast, [(x,)]).layers} == {getattr(torch, precision)}


@each_precision
def test_a_file_is_half_the_size_and_gives_the_same_values(precision, tmp_path):
    model, tokens = encoder(), torch.randint(2000, (1, 24))
    fast = armops.optimize(model, (tokens,), precision=precision)
    assert_matches(fast, model, tokens, tolerance=TOLERANCES[precision])
    armops.save(fast, tmp_path / "model.safetensors")
    torch.save(fast, pickled := io.BytesIO())
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    assert max((tmp_path / "model.safetensors").stat().st_size, pickled.tell()) <= 0.55 * weights
    pickled.seek(0)
    for reopened in (armops.load(tmp_path / "model.safetensors"), torch.load(pickled, weights_only=False)):
        assert torch.equal(reopened(tokens), fast(tokens))
    exported = torch.export.export(fast, (tokens,)).module()
    assert error(exported(tokens), fast(tokens)) <= TOLERANCES[precision]


@each_precision
def test_layers_of_every_rank_are_saved(precision, tmp_path):
    def forward(self, x):
        x = self.up(self.volume(x.unsqueeze(2)).squeeze(2))
        return self.odd(self.signal(x.flatten(2)))

    layers = {"volume": nn.Conv3d(3, 8, 3, padding=1), "up": nn.ConvTranspose2d(8, 6, 4, 2, 1)}
    model = Net(forward, **layers, signal=nn.Conv1d(6, 5, 3), odd=nn.ConvTranspose1d(5, 4, 3, 2))
    for x in (torch.randn(1, 3, 2, 2), torch.randn(1, 3, 9, 9)):
        armops.save(armops.optimize(model, (x,), precision=precision, fixed_size=True), tmp_path / "model.safetensors")
        fast = armops.load(tmp_path / "model.safetensors")
        assert set(weight_types(fast).values()) == {getattr(torch, precision)}
        assert_matches(fast, model, x, tolerance=TOLERANCES[precision])


@each_precision
def test_a_layer_that_waits_for_its_weights_keeps_them_in_16_bits(precision, isa):
    model = nn.Sequential(nn.Linear(512, 1000), nn.ReLU(), nn.Linear(1000, 256)).eval()
    fast = armops.optimize(model, (torch.randn(2, 512),), precision=precision)
    assert sum(buffer.nbytes for buffer in fast.buffers()) <= 0.52 * sum(x.nbytes for x in model.parameters())
    for rows in (1, 2, 200):
        assert_matches(fast, model, torch.randn(rows, 512), tolerance=TOLERANCES[precision])


@each_precision
def test_tracing_again_finds_the_16_bit_weights(precision):
    def forward(self, tokens):
        x = self.first(self.table(tokens))
        return self.second(x) if tokens.shape[1] > 5 else x

    model = Net(forward, table=nn.Embedding(50, 8), first=nn.Linear(8, 8), second=nn.Linear(8, 8))
    fast = armops.optimize(model, (torch.randint(50, (1, 4)),), precision=precision)
    longer = torch.randint(50, (1, 9))
    with pytest.warns(armops.RetraceWarning):
        assert_matches(fast, model, longer, tolerance=TOLERANCES[precision])
    unmeasured = {"second": "float32: it did not run on the example"} if precision == "float16" else {}
    assert reasons(fast, longer) == unmeasured


@each_precision
def test_tracing_again_may_use_a_16_bit_table_in_another_way(precision):
    def forward(self, tokens):
        return self.table(tokens) if tokens.shape[1] < 5 else self.table(tokens) + self.table(torch.arange(3)).sum(0)

    model, longer = Net(forward, table=nn.Embedding(50, 8)), torch.randint(50, (1, 9))
    fast = armops.optimize(model, (torch.randint(50, (1, 4)),), precision=precision)
    with pytest.warns(armops.RetraceWarning):
        assert_matches(fast, model, longer, tolerance=TOLERANCES[precision])


def scaled_layers(weight=1.0, between=1.0, bias=0.0):
    model = Net(
        lambda self, x: self.c(self.b((self.a(x).flip(3) * between).abs()).relu()), a=conv(), b=conv(), c=conv()
    )
    with torch.no_grad():
        model.b.weight *= weight
        model.b.bias.fill_(bias)
        model.c.weight /= max(1, weight * between / 1e3)
    return model


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"weight": 1e6, "between": 1e-2}, "its weights reach .* too large"),
        ({"weight": 1e-6, "between": 1e3}, "its weights reach only .* too small"),
        ({"bias": -1e5}, "its biases reach .* too large"),
        ({"between": 1e5, "weight": 1e-2}, "its inputs reach .* too large"),
        ({"between": 1e-6, "weight": 1e4}, "its inputs reach only .* too small"),
        ({"between": 1e3, "weight": 1e2}, "its sums reach .* too large"),
    ],
)
def test_a_layer_near_the_limits_of_float16_stays_float32(settings, reason):
    model, x = scaled_layers(**settings), torch.randn(1, 4, 8, 8)
    fast = armops.optimize(model, (x,), precision="float16", fixed_size=True)
    assert re.match(f"float32: {reason}", reasons(fast, x)["b"])
    assert (weight_types(fast)["a_weight"], weight_types(fast)["b_weight"]) == (torch.float16, torch.float32)
    assert_matches(fast, model, x, tolerance=TOLERANCES["float16"])
    assert not reasons(armops.optimize(model, (x,), precision="bfloat16", fixed_size=True), x)


@pytest.mark.parametrize("layer", [nn.Linear(8, 3, bias=False), nn.Conv1d(8, 3, 1, bias=False)], ids=["linear", "conv"])
@torch.no_grad()
def test_an_output_in_tiny_units_is_not_rounded_away(layer):
    model = Net(lambda self, x: self.last(self.first(x).relu()) * self.units, first=nn.Linear(8, 8), last=layer)
    units = torch.tensor([1, 1e-6, 1e-7])
    model.register_buffer("units", units if isinstance(layer, nn.Linear) else units[:, None])
    x = torch.randn(2, 8, 8)
    frozen = armops.optimize(model, (x,), precision="float16", fixed_size=True)
    assert list(reasons(frozen, x)) == ["last"]
    for fast in (frozen, armops.accelerate(copy.deepcopy(model), precision="float16")):
        assert error(fast(x) / model.units, model(x) / model.units) <= TOLERANCES["float16"]


def test_a_dead_channel_inside_a_model_does_not_keep_its_layer_in_float32():
    model, x = nn.Sequential(conv(), nn.ReLU(), conv()).eval(), torch.randn(1, 4, 8, 8)
    model[0].weight.data[0] *= 1e-9
    assert not reasons(armops.optimize(model, (x,), precision="float16", fixed_size=True), x)


def test_attention_whose_scores_could_overflow_stays_float32():
    model, x = Net(lambda self, x: F.scaled_dot_product_attention(x, x, x)), torch.randn(1, 2, 16, 32)
    for scale, reason in ((1, ""), (50, "float32: its scores reach")):
        fast = armops.optimize(model, (x * scale,), precision="float16", fixed_size=True)
        [row] = [row for row in armops.explain(fast, (x * scale,)) if row.operator == "attention"]
        assert row.reason[:25] == reason
        assert_matches(fast, model, x * scale, tolerance=TOLERANCES["float16"])


def test_pixels_of_0_to_255_and_boxes_in_the_thousands_need_no_float32_layer():
    def forward(self, image):
        features = self.stem(image).mean((2, 3))
        return self.boxes(features), self.cells(features).sigmoid() * 8000

    model = Net(
        forward, stem=nn.Sequential(conv(3, 8), norm(8), nn.SiLU()), boxes=nn.Linear(8, 4), cells=nn.Linear(8, 4)
    )
    nn.init.uniform_(model.boxes.bias, 1000, 4000)
    nn.init.normal_(model.cells.weight, std=0.003)
    image = torch.rand(1, 3, 16, 16) * 255
    fast = armops.optimize(model, (image,), precision="float16")
    assert not reasons(fast, image)
    assert_matches(fast, model, image, tolerance=2e-3)


def _compiled(model, precision):
    torch.compiler.reset()
    return torch.compile(model, backend="armops", options={"precision": precision})


@each_precision
@pytest.mark.parametrize("wrap", [lambda model, precision: armops.accelerate(model, precision=precision), _compiled])
@torch.no_grad()
def test_accelerate_and_the_backend_round_the_weights_that_a_call_brings(wrap, precision):
    model, x = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), torch.randn(4, 16)
    stock = copy.deepcopy(model)
    fast = wrap(model, precision)
    assert 1e-5 < error(fast(x), stock(x)) <= TOLERANCES[precision]
    for each in (model, stock):
        each[2].weight *= 1e7
    assert error(fast(x), stock(x)) <= TOLERANCES[precision]
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_a_copy_of_an_accelerated_model_keeps_its_precision():
    model, x = armops.accelerate(Classifier(), precision="bfloat16"), torch.randn(1, 3, 16, 16)
    with torch.no_grad():
        assert torch.equal(copy.deepcopy(model)(x), model(x))


def test_a_model_that_has_the_precision_already_keeps_its_type():
    model, x = Classifier().half(), torch.randn(1, 3, 16, 16).half()
    assert_matches(armops.optimize(model, (x,), precision="float16"), model, x, tolerance=2e-2)


@pytest.mark.parametrize("precision", ["fp16", "float32", 16, torch.float16, ["float16"]])
def test_an_unknown_precision_is_refused(precision):
    model, x = Classifier(), torch.randn(1, 3, 16, 16)
    message = "precision is .*; it must be None, 'float16', 'bfloat16', 'int8' or 'int4'"
    with pytest.raises(ValueError, match=message):
        armops.optimize(model, (x,), precision=precision)
    with pytest.raises(ValueError, match=message):
        armops.accelerate(model, precision=precision)
    assert type(model.head) is nn.Linear
    with pytest.raises(Exception, match=message), torch.no_grad():
        _compiled(model, precision)(x)


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float16, "bfloat16"), (torch.float64, "float16")])
def test_a_precision_that_conflicts_with_the_model_is_refused(dtype, precision):
    model, x = Classifier().to(dtype), torch.randn(1, 3, 16, 16, dtype=dtype)
    message = f"precision is '{precision}', but the model's .*weight is {dtype}; pass the float32 model"
    with pytest.raises(ValueError, match=message):
        armops.optimize(model, (x,), precision=precision)
    with pytest.raises(ValueError, match=message):
        armops.accelerate(model, precision=precision)
    with pytest.raises(Exception, match=message), torch.no_grad():
        _compiled(model, precision)(x)


def test_a_float16_model_with_a_float32_example_is_refused():
    with pytest.raises(RuntimeError, match="The model is float16, but an example input is float32"):
        armops.optimize(Classifier().half(), (torch.randn(1, 3, 16, 16),))


@each_precision
def test_narrow_weights_serve_any_number_of_rows(precision, isa):
    """Several blocks of columns and of the depth, each with a remainder. Small integers make every sum exact."""
    model = nn.Linear(1301, 219).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(torch.randint_like(weight, -1, 2))
    fast = armops.optimize(model, (torch.randn(2, 1301),), precision=precision)
    for rows in [*range(2, 15), 24, 25, 1]:
        x = torch.randint(-1, 2, (rows, 1301)).float()
        assert torch.equal(fast(x), model(x))
