"""Trained models that are saved here, and run on Arm's 16-bit instructions. With -s, it prints the cosines."""

import functools

import pytest
import torch
import transformers as hf
from graph_helpers import Net

import torch_armops as armops
from benchmarks import photographs
from tools.aarch64.saved import run_saved

pytestmark = pytest.mark.slow

SENTENCES = [
    "A small grey cat sleeps on the warm roof of the shed, and does not hear the delivery van arrive.",
    "The committee will publish its revised estimate of next year's harvest before the end of the month.",
]


def centred_logits(self, image):
    logits = self.model(image).logits
    return logits - logits.mean(1, keepdim=True)


@functools.cache
def trained(name):
    if name == "minilm":
        path = "sentence-transformers/all-MiniLM-L6-v2"
        model = Net(lambda self, tokens: self.model(tokens).last_hidden_state, model=hf.AutoModel.from_pretrained(path))
        return model, [
            hf.AutoTokenizer.from_pretrained(path)(each, return_tensors="pt").input_ids for each in SENTENCES
        ]
    path, count = {"resnet50": ("microsoft/resnet-50", 2), "vit": ("google/vit-base-patch16-224", 1)}[name]
    model = Net(centred_logits, model=hf.AutoModelForImageClassification.from_pretrained(path))
    return model, [photographs.load(each) for each in photographs.HELD_OUT[:count]]


@pytest.mark.parametrize(
    ("precision", "cpu", "least"), [("float16", "neoverse-n1", 0.9995), ("bfloat16", "max", 0.999)]
)
@pytest.mark.parametrize("name", ["minilm", "resnet50", "vit"])
@torch.no_grad()
def test_cosine_with_float32(name, precision, cpu, least):
    model, inputs = trained(name)
    outputs = run_saved(armops.optimize(model, (inputs[0],), precision=precision), inputs, cpu).outputs
    cosines = [torch.cosine_similarity(y, model(x), dim=-1).min().item() for x, y in zip(inputs, outputs, strict=True)]
    print(f"{name} in {precision}: {min(cosines):.6f}")
    assert min(cosines) >= least
