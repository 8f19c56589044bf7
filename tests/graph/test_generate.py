"""transformers' own `generate` under `accelerate`, beside stock on the weights that the precision holds."""

import copy

import pytest
import torch
import transformers as hf
from block_helpers import dequantized_copy, relative_error
from language_models import NAMES, language_model, prompt

import torch_armops as armops

pytestmark = pytest.mark.usefixtures("at_first_sight")
TOKENS = 8
# Blocks round each layer's inputs to 8 bits, and a bfloat16 model rounds them too.
TOLERANCES = {None: 1e-4, "int8": 0.04, "int4": 0.04}
WAYS = {
    "greedy": ({}, {}),
    "padded": ({"batch": 2, "padding": 2}, {}),
    "beams": ({"batch": 2, "padding": 1}, {"num_beams": 3}),
    "sampled": ({}, {"do_sample": True, "top_k": 20}),
    "static": ({"batch": 2, "padding": 1}, {"cache_implementation": "static"}),
}


class Scores:
    """Keeps the scores of one model's steps. Another model's are then compared with those, and replaced by them."""

    def __init__(self):
        self.kept, self.errors = [], []

    def keep(self, _, scores):
        self.kept.append(scores.clone())
        return scores

    def compare(self, _, scores):
        expected = self.kept[len(self.errors)]
        self.errors.append(relative_error(*[each - each.mean(-1, keepdim=True) for each in (scores, expected)]))
        return expected


class Pair:
    def __init__(self, name, precision=None, dtype=torch.float32):
        # The rounding of a router's input may tip its choice, so with blocks a mixture takes all of its experts.
        model = language_model(name, **({"num_experts_per_tok": 4} if precision and "moe" in name else {})).to(dtype)
        self.stock = dequantized_copy(model, precision) if precision else copy.deepcopy(model)
        self.ours, self.dtype = armops.accelerate(model, precision=precision), dtype
        self.tolerance = TOLERANCES[precision]

    def generate(self, inputs, caches=(None, None), **options):
        scores, results = Scores(), []
        for model, look, cache in zip((self.stock, self.ours), (scores.keep, scores.compare), caches, strict=True):
            given = {key: x.to(model.dtype) if x.is_floating_point() else x for key, x in inputs.items()}
            given |= {} if cache is None else {"cache": cache}
            torch.manual_seed(1)
            processors = hf.LogitsProcessorList([look])
            results.append(model.generate(**given, **options, max_new_tokens=TOKENS, logits_processor=processors))
        assert torch.equal(*results) and len(scores.errors) == len(scores.kept) >= TOKENS
        assert torch.tensor(scores.errors).max() <= self.tolerance
        return results[0]


def _cases():
    """Every combination is slow, but for a few that cover each model, way and precision."""
    quick = {
        *[("llama", "static", None), ("llama", "beams", "int4"), ("qwen3", "padded", "int8")],
        *[("qwen3-moe", "sampled", None), ("gemma3", "padded", None), ("gpt2", "sampled", "int4")],
        *[("t5", "beams", None), ("whisper", "greedy", "int8")],
    }
    every = [(name, way, precision) for name in NAMES for way in WAYS for precision in TOLERANCES]
    return [pytest.param(*case, marks=[] if case in quick else pytest.mark.slow) for case in every]


@pytest.mark.parametrize(("name", "way", "precision"), _cases())
def test_each_step_has_stocks_scores(name, way, precision):
    sizes, options = WAYS[way]
    Pair(name, precision).generate(prompt(name, **sizes), **options)


@pytest.mark.parametrize("name", ["llama", *[pytest.param(each, marks=pytest.mark.slow) for each in NAMES[1:]]])
def test_a_bfloat16_checkpoint_works_as_it_is(name):
    Pair(name, "int8", torch.bfloat16).generate(prompt(name))


@pytest.mark.parametrize("precision", [None, pytest.param("int8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["llama", pytest.param("gpt2", marks=pytest.mark.slow)])
def test_a_cache_is_reused_cropped_and_extended_twice(name, precision):
    pair = Pair(name, precision)
    caches = [hf.DynamicCache(config=pair.stock.config) for _ in range(2)]

    def go_on(ids, caches):
        longer = torch.cat([ids, prompt(name, length=3)["input_ids"]], 1)
        return pair.generate({"input_ids": longer, "attention_mask": torch.ones_like(longer)}, caches)

    ids = go_on(pair.generate(prompt(name), caches), caches)
    for cache in caches:
        cache.crop(-4)
    ids = go_on(ids[:, :-4], caches)
    forks = [copy.copy(cache) for cache in caches]
    for fork in forks:
        fork.layers = [copy.copy(layer) for layer in fork.layers]
    go_on(go_on(ids, forks), forks)
    go_on(ids, caches)
