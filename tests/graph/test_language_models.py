"""A checkpoint runs as it downloads, in any float type, with nothing left to torch."""

import collections
import copy

import pytest
import torch
from graph_helpers import Net, accelerated_pair, error, reloaded
from language_models import NAMES, VOCABULARY, language_model, prompt

import torch_armops as armops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Of the largest logit, beside float32 on the same weights.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
ENCODER_DECODERS = ("t5", "whisper")


def checkpoint(name, dtype, **changes):
    """As `from_pretrained` gives it, with its tables of angles still in float32."""
    if name == "qwen3-moe":
        changes["num_experts_per_tok"] = 2 if dtype == torch.float32 else 4  # Rounding may change a narrower choice.
    model = language_model(name, **changes)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model


def in_type(inputs, dtype):
    return {name: each.to(dtype) if each.is_floating_point() else each for name, each in inputs.items()}


def left_to_torch(rows):
    return {(row.operator or row.name, row.reason) for row in rows if row.algorithm == "torch"} - {
        ("(Python)", "the model's own code, and the calls not deferred")
    }


def generating(model, inputs, tokens):
    """The logits of each step. The tokens are given, so that all types go the same way."""
    given, logits = iter(tokens), []

    def choose(_, scores):
        logits.append(scores)
        return torch.full_like(scores, -torch.inf).index_fill(1, next(given), 0)

    model.generate(**inputs, max_new_tokens=len(tokens), do_sample=False, logits_processor=[choose])
    return torch.stack(logits)


CASES = [
    *[(name, torch.bfloat16, {}) for name in NAMES],
    *[(name, torch.float16, {}) for name in ("t5", "whisper")],
    *[(name, torch.bfloat16, {"attn_implementation": "eager"}) for name in ("llama", "gpt2")],
    *[("qwen3-moe", torch.float32, {"experts_implementation": each}) for each in ("grouped_mm", "batched_mm")],
]


@pytest.mark.parametrize(("name", "dtype", "changes"), CASES, ids=str)
@torch.no_grad()
def test_generate_leaves_nothing_to_torch(name, dtype, changes, at_first_sight):
    fast, stock = accelerated_pair(checkpoint(name, dtype, **changes))
    inputs, tokens = in_type(prompt(name, batch=2, length=7, padding=2), dtype), torch.randint(3, VOCABULARY, (4, 1))
    expected = generating(stock.float(), in_type(inputs, torch.float32), tokens)
    assert error(generating(fast, inputs, tokens), expected) <= TOLERANCES[dtype]
    rows = armops.explain(Net(lambda m: generating(m.fast, inputs, tokens[:2]), fast=fast), ())
    assert not left_to_torch(rows)
    assert {"attention", "linear"} <= {row.operator for row in rows}
    assert ("experts" in {row.operator for row in rows}) == (name == "qwen3-moe")


@torch.no_grad()
def test_the_steps_of_a_layer():
    def steps(layers):
        model = armops.accelerate(checkpoint("llama", torch.bfloat16, num_hidden_layers=layers), precision="int4")
        rows = armops.explain(model, prompt("llama") | {"use_cache": False})
        return collections.Counter(row.operator for row in rows if row.shape and row.algorithm != "in place")

    assert steps(3) - steps(2) == {"rms_norm": 2, "linear": 4, "rotate": 2, "attention": 1}


def whole_sequences(name, dtype, batch, length):
    inputs = in_type(prompt(name, batch, length, padding=1), dtype) | {"use_cache": False}
    if name in ENCODER_DECODERS:
        inputs["decoder_input_ids"] = torch.randint(3, VOCABULARY, (batch, length - 2))
    return inputs


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_optimize_save_and_load(name, tmp_path):
    stock = checkpoint(name, torch.bfloat16)
    example, other = (whole_sequences(name, torch.bfloat16, *sizes) for sizes in ((2, 7), (3, 20)))
    fast = armops.optimize(stock, example)
    # A logarithm that differed from torch's in its last bit would move some of T5's positions to another bucket.
    assert {operator for operator, _ in left_to_torch(armops.explain(fast, example))} == (
        {"log"} if name == "t5" else set()
    )
    loaded, exact = reloaded(fast, tmp_path / "model.safetensors"), copy.deepcopy(stock).float()
    for inputs in (example, other):
        logits = loaded(**inputs)["logits"]
        assert logits.dtype == torch.bfloat16 and torch.equal(logits, fast(**inputs).logits)
        seen = inputs["attention_mask"].bool() if name not in ENCODER_DECODERS else ...
        expected = exact(**{key: each.float() if key == "input_features" else each for key, each in inputs.items()})
        assert error(logits[seen], expected.logits[seen]) <= TOLERANCES[torch.bfloat16]
