"""Calls as libraries make them: with mappings of their own, other spellings of the example, and a look at `config`."""

import collections
import functools
import pickle
import types

import pytest
import torch
import transformers as hf
from torch import nn
from torch.testing import assert_close

import torch_armops as armops

pytestmark = pytest.mark.filterwarnings("error::torch_armops.RetraceWarning")
X, Y = torch.arange(12.0).view(3, 4), torch.arange(12.0).view(3, 4).cos()


@pytest.fixture
def reloaded(tmp_path):
    def reload(module, **options):
        armops.save(module, tmp_path / "module", **options)
        return armops.load(tmp_path / "module")

    return reload


class Difference(nn.Module):
    def forward(self, x, y=None, scale=1, mode="plain", **others):
        return (x if y is None else x - y) * scale + len(others)


class CountsKeywords(nn.Module):
    @functools.wraps(Difference.forward)
    def forward(self, *args, **kwargs):
        return Difference.forward(self, *args, **kwargs) + len(kwargs)


@pytest.mark.parametrize("example", [(X, Y), {"y": Y, "x": X}, (X, Y, 1), {"x": X, "y": Y, "scale": 1}])
def test_positions_names_and_defaults_are_one_call(example, reloaded):
    fast = armops.optimize(Difference().eval(), example)
    for module in (fast, reloaded(fast)):
        for _ in range(2):
            for result in (module(Y, X), module(Y, y=X), module(y=X, x=Y), module(Y, X, 1), module(Y, X, scale=1)):
                assert_close(result, Y - X)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, Y, 2), {"extra": None}, "the argument 'extra' is new"),
        ((X, Y), {"scale": 3}, "the argument 'scale' is 3, and was 2"),
        ((X, Y, 2.0), {}, "the argument 'scale' is 2.0, and was 2"),
        ((X, Y), {}, "the argument 'scale' is missing"),
        ((X, None, 2), {}, "the argument 'y' is None, and was a tensor"),
        ((X, Y, 2), {"mode": "plain"}, "the argument 'mode' is new"),
    ],
)
def test_another_call_is_named(args, kwargs, message, reloaded):
    model = Difference().eval()
    fast = armops.optimize(model, (X, Y, 2))
    with pytest.raises(RuntimeError, match=message):
        reloaded(fast)(*args, **kwargs)
    with pytest.warns(armops.RetraceWarning, match=message):
        assert_close(fast(*args, **kwargs), model(*args, **kwargs))


def test_an_argument_that_is_given_twice_is_refused(reloaded):
    with pytest.raises(RuntimeError, match="new kind of call"):
        reloaded(armops.optimize(Difference().eval(), (X, Y)))(X, Y, x=Y)


def test_a_model_that_can_tell_spellings_apart_gets_a_graph_for_each():
    hooked = Difference().eval()
    hooked.register_forward_pre_hook(lambda _, args: tuple(2 * x for x in args))
    for model in (hooked, CountsKeywords().eval()):
        fast = armops.optimize(model, (X, Y))
        with pytest.warns(armops.RetraceWarning):
            assert_close(fast(X, y=Y), model(X, y=Y))


class Features(nn.Linear):
    def forward(self, batch):
        return super().forward(batch["x"])


class Attributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


@pytest.mark.parametrize(
    "kind", [hf.BatchEncoding, hf.BatchFeature, collections.UserDict, types.MappingProxyType, Attributes]
)
def test_a_mapping_may_be_an_argument(kind, reloaded):
    model = Features(4, 4).eval()
    small = armops.quantize(model, [(kind({"x": Y}),)], dynamic=True)
    for result in (small(kind({"x": -Y})), reloaded(small)(kind({"x": -Y})), reloaded(small)({"x": -Y})):
        assert_close(result, model({"x": -Y}), rtol=0, atol=0.02)


def test_a_mapping_with_more_than_its_items_is_refused():
    class Doubles(collections.UserDict):
        def __setitem__(self, key, value):
            super().__setitem__(key, 2 * value)

    with_scale = collections.UserDict(x=X)
    with_scale.scale = 3
    for batch, message in (
        (with_scale, "holds 'scale' besides its items"),
        (Doubles(x=X), "cannot be made from a dict"),
    ):
        with pytest.raises((TypeError, RuntimeError), match=message):
            armops.optimize(Features(4, 4).eval(), (batch,))


@torch.no_grad()
def test_a_saved_transformer_serves_the_libraries_around_it(reloaded):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = hf.BertConfig(vocab_size=20, num_labels=3, name_or_path="/home/someone", note="private", **sizes)
    model = hf.BertForSequenceClassification(config).eval()
    ids, mask = torch.randint(20, (2, 6)), torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    with pytest.raises(ValueError, match="return_tensors='pt'"):
        armops.quantize(model, hf.BatchEncoding({"input_ids": ids.tolist()}), dynamic=True)
    small = armops.quantize(model, hf.BatchEncoding({"input_ids": ids, "attention_mask": mask}), dynamic=True)
    loaded = reloaded(small)

    expected = small(input_ids=ids, attention_mask=mask).logits
    harmless = {"token_type_ids": None, "return_dict": True, "output_hidden_states": False}
    assert torch.equal(loaded(ids, attention_mask=mask, **harmless)["logits"], expected)
    with pytest.raises(RuntimeError, match="the argument 'output_hidden_states' is new"):
        loaded(ids, mask, output_hidden_states=True)

    for module in (loaded, reloaded(loaded), pickle.loads(pickle.dumps(loaded))):
        kept = module.config
        assert (kept.num_labels, kept.model_type, kept["hidden_size"], kept.id2label[2]) == (3, "bert", 32, "LABEL_2")
        assert not hasattr(kept, "note") and "someone" not in repr(kept)
    assert reloaded(small, attributes=("config",)).config.note == "private"
