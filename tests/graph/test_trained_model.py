"""A trained ResNet-50 from photograph to label, optimized, saved and converted."""

import copy

import pytest
import torch
import transformers as hf
from graph_helpers import error, operators_run

import torch_armops as armops
from benchmarks import photographs


@pytest.fixture(scope="module")
def model():
    return hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()


@pytest.fixture(scope="module")
def photos():
    return torch.cat([image for (image,) in photographs.batches(photographs.HELD_OUT[:2])])


@torch.no_grad()
def test_float(model, photos, tmp_path):
    exact = copy.deepcopy(model).double()(photos.double()).logits
    fast = armops.optimize(model, (photos[:1],))
    assert "cat" in fast.config.id2label[fast(photos[:1]).logits.argmax().item()]
    assert "aten::convolution" not in operators_run(fast, photos)
    armops.save(fast, tmp_path / "model.safetensors")
    for module in (fast, armops.load(tmp_path / "model.safetensors"), armops.convert(copy.deepcopy(model))):
        assert error(module(photos)["logits"], exact) <= 1e-4
