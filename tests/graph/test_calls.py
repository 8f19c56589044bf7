"""What a model sees of a call besides its values: the order of keywords, the identity of tensors, and padding."""

import io

import pytest
import torch
from graph_helpers import Net, assert_matches
from torch import nn

import torch_armops as armops
from torch_armops._api.frozen import make_frozen
from torch_armops._program.program import Program

pytestmark = pytest.mark.filterwarnings("ignore:.*nested tensors")


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def loaded(tmp_path):
    def load(module):
        armops.save(module, tmp_path / "model")
        return armops.load(tmp_path / "model")

    return load


def pickled(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def assert_close(module, model, *args, **kwargs):
    """Without the copies of `assert_matches`, which would make one tensor two."""
    torch.testing.assert_close(module(*args, **kwargs), model(*args, **kwargs), rtol=1e-4, atol=1e-4)


class Fusion(nn.Linear):
    def forward(self, scale=1, shift=0, **features):
        return super().forward(torch.cat(list(features.values()), 1)) * scale + shift


def test_keywords_keep_their_order(loaded):
    model, text, audio = Fusion(8, 2).eval(), torch.randn(2, 4), torch.randn(2, 4)
    fast = armops.optimize(model, {"text": text, "audio": audio})
    from_a_file, from_a_pickle = loaded(fast), pickled(fast)
    for module in (fast, from_a_file, from_a_pickle):
        assert_close(module, model, text=text, audio=audio)
    with pytest.raises(RuntimeError, match=r"order of its keywords, which was \['text', 'audio'\]"):
        from_a_file(audio=audio, text=text)
    for module in (fast, from_a_pickle):
        with pytest.warns(armops.RetraceWarning, match="order of its keywords"):
            assert_close(module, model, audio=audio, text=text)
    assert_close(loaded(fast), model, audio=audio, text=text)


def test_the_order_of_named_parameters_does_not_count(loaded):
    model, text, audio = Fusion(8, 2).eval(), torch.randn(2, 4), torch.randn(2, 4)
    fast = loaded(armops.optimize(model, {"scale": 2, "text": text, "audio": audio, "shift": 1}, fixed_size=True))
    assert_close(fast, model, shift=1, text=text, scale=2, audio=audio)


def test_an_order_that_the_model_ignores_does_not_count(loaded):
    model, a, b = Net(lambda m, **given: given["b"] - given["a"]), torch.randn(2, 4), torch.randn(2, 4)
    assert_close(loaded(armops.optimize(model, {"b": b, "a": a}, fixed_size=True)), model, a=a, b=b)


def test_a_program_without_an_order_takes_any(loaded):
    """As those in the files of earlier releases do."""
    model, text, audio = Fusion(8, 2).eval(), torch.randn(2, 4), torch.randn(2, 4)
    fast = armops.optimize(model, {"audio": audio, "text": text}, fixed_size=True)
    body, interface = fast._programs.all[0].program
    fast = make_frozen(fast._parts()._replace(programs=[Program(body, interface._replace(keywords=(), identities=()))]))
    torch.testing.assert_close(loaded(fast)(text=text, audio=audio), model(audio=audio, text=text))


def test_quantize_keeps_the_order_of_keywords():
    model, batch = Fusion(8, 2).eval(), {"text": torch.randn(8, 4), "audio": torch.randn(8, 4)}
    assert_matches(armops.quantize(model, [batch], dynamic=True), model, tolerance=0.05, **batch)


def test_changed_arguments_are_found_whatever_their_order():
    model = Net(lambda m, **lists: [each.append(each[0] + index) for index, each in enumerate(lists.values())])
    fast = armops.optimize(model, {"b": [torch.zeros(2)], "a": [torch.zeros(2)]}, fixed_size=True)
    a, b = [torch.zeros(2)], [torch.zeros(2)]
    fast(b=b, a=a)
    assert (b[1].tolist(), a[1].tolist()) == ([0, 0], [1, 1])


class Distances(nn.Linear):
    def forward(self, queries, keys):
        scores = super().forward(queries) @ super().forward(keys).T
        return scores - 100 * torch.eye(keys.shape[0]) if queries is keys else scores


@pytest.mark.parametrize("example", ["two", "two of other sizes", "one"])
def test_a_tensor_that_is_passed_twice(example, loaded):
    model, x, y = Distances(8, 4).eval(), torch.randn(3, 8), torch.randn(3, 8)
    fast = armops.optimize(model, (x, {"two": y, "two of other sizes": torch.randn(5, 8), "one": x}[example]))
    with pytest.raises(RuntimeError, match="whether input tensors 0 and 1 are the same"):
        loaded(fast)(x, y if example == "one" else x)
    for _ in range(2):  # The second round takes the shortcut for recent calls.
        assert_close(fast, model, x, y)
        assert_close(fast, model, x, x)
    for module in (loaded(fast), pickled(fast), torch.compile(fast, backend="eager", fullgraph=True)):
        assert_close(module, model, x, x)
        assert_close(module, model, x, y)


def test_a_dict_that_is_passed_twice():
    first, second = ({"x": torch.randn(2, 4), "mask": torch.ones(2, 3).bool()} for _ in range(2))
    blind, sighted = Net(lambda m, a, b: a["x"] + b["x"]), Net(lambda m, a, b: a["x"] + b["x"] + (a is b))
    assert_close(armops.optimize(blind, (first, second), fixed_size=True), blind, first, first)
    fast = armops.optimize(sighted, (first, second), fixed_size=True)
    assert_close(fast, sighted, second, first)
    with pytest.raises(RuntimeError, match=r"(?s)whether they are one object.*accelerate"):
        fast(first, first)


def test_two_of_three_that_are_one():
    model = Net(lambda m, a, b, c: a + b + c + (a is b and b is not c))
    x, y, z = torch.randn(3, 2, 4).unbind()
    assert_close(armops.optimize(model, (x, y, z), fixed_size=True), model, x, x, z)


@pytest.mark.parametrize("is_example_one", [False, True])
def test_a_model_whose_values_do_not_depend_on_identity_needs_one_graph(is_example_one, loaded):
    model, (x, y, z) = nn.MultiheadAttention(8, 2).eval(), torch.randn(3, 5, 2, 8).unbind()
    fast = loaded(armops.optimize(model, (x, x, x) if is_example_one else (x, y, z), fixed_size=True))
    for call in ((x, x, x), (x, y, y), (x, y, z)):
        assert_close(fast, model, *call)


class Pooled(nn.TransformerEncoder):
    def forward(self, x, padding):
        y = super().forward(x, src_key_padding_mask=padding)
        return y, y.mean(1)


def encoder(norm=False, **options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = Pooled(layer, 2, nn.LayerNorm(8) if norm else None, **options).eval()
    if norm:
        nn.init.normal_(model.norm.bias)
    return model


PADDINGS = [
    [[0, 0, 0, 0, 0], [0, 0, 0, 1, 1]],
    [[0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
    [[0, 1, 0, 0, 1], [0, 0, 0, 1, 1]],
    [[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]],
    [[0, 0, 1], [1, 1, 1]],
    [[0, 1, 1]],
]


@pytest.mark.parametrize(
    "options", [{}, {"norm": True, "mask_check": False}, {"enable_nested_tensor": False}], ids=lambda x: "+".join(x)
)
def test_a_padded_encoder_gives_stocks_values(options, loaded):
    model, paddings = encoder(**options), [torch.tensor(rows).bool() for rows in PADDINGS]
    fast = loaded(armops.optimize(model, (torch.randn(2, 5, 8), paddings[0])))
    for padding in paddings if model.use_nested_tensor else paddings[:4]:
        assert_close(fast, model, torch.randn(*padding.shape, 8), padding)


def test_an_encoder_drops_what_a_float_mask_marks_even_if_it_is_nan():
    model, padded = encoder(), torch.tensor(PADDINGS[0]).bool()
    x, padding = torch.randn(2, 5, 8), padded * -1.0
    fast = armops.optimize(model, (x, padding), fixed_size=True)
    assert_close(fast, model, x.masked_fill(padded[..., None], torch.nan), padding)
