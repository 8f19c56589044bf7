"""Full-sized models: the benchmark's six, and other architectures as `transformers` has them."""

import io

import pytest
import torch
import transformers as hf
from graph_helpers import assert_matches, operators_run
from torch import nn

import torch_armops as armops
from benchmarks import models, photographs

pytestmark = pytest.mark.slow

TORCH_LAYERS = {"aten::convolution", "aten::linear", "aten::addmm", "aten::batch_norm", "aten::native_batch_norm"}


def efficientnet():
    config = hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    model = hf.EfficientNetForImageClassification(config)
    for layer in model.modules():  # Its own initial weights leave only rounding noise at the output.
        if isinstance(layer, (nn.Conv2d, nn.BatchNorm2d)):
            layer.reset_parameters()
    return model


IMAGE_MODELS = {
    "efficientnet": efficientnet,
    "regnet": lambda: hf.RegNetForImageClassification(hf.RegNetConfig(depths=[1, 1, 2, 1])),
    "mobilevit": lambda: hf.MobileViTForImageClassification(hf.MobileViTConfig()),
    "segformer": lambda: hf.SegformerForSemanticSegmentation(hf.SegformerConfig()),
    "detr": lambda: hf.DetrForObjectDetection(
        hf.DetrConfig(backbone_config=hf.ResNetConfig(out_features=["stage4"]), encoder_layers=2, decoder_layers=2)
    ),
}


def assert_rewritten(fast, model, x):
    assert_matches(fast, model, x, tolerance=1e-3)
    assert not TORCH_LAYERS & set(operators_run(fast, x))


@pytest.mark.parametrize("name", models.BUILDERS)
def test_benchmark_models(name):
    model, x = models.load(name)
    fast = armops.optimize(model, (x,))
    assert_rewritten(fast, model, x)
    assert_rewritten(fast, model, torch.randn(2, 3, 96, 128))


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv2"])
def test_backend(name):
    model, x = models.load(name)
    assert_rewritten(torch.compile(model, backend="armops", fullgraph=True), model, x)


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_other_image_models(name):
    model, x = IMAGE_MODELS[name]().eval(), torch.randn(1, 3, 256, 256)
    models.settle_batch_norms(model, torch.randn(2, 3, 256, 256))
    fast = armops.optimize(model, (x,))
    assert_rewritten(fast, model, x)
    assert_rewritten(fast, model, torch.randn(2, 3, 256, 256))
    # SegFormer's output is channels-last only for larger batches. MobileViT's sizes are about as involved as tracing
    # allows: with all of them free export guards it against a batch of 1, and with the batch alone it does not.
    assert len(fast._programs.all) in {"segformer": [2], "mobilevit": [1, 2]}.get(name, [1])


def test_whisper_encoder():
    config = hf.WhisperConfig(encoder_layers=2, decoder_layers=1, max_source_positions=200)
    model, x = hf.WhisperModel(config).encoder.eval(), torch.randn(1, 80, 400)
    assert_rewritten(armops.optimize(model, (x,)), model, x)


def test_text_encoder_with_dynamic_quantization():
    config = hf.BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=512)
    model = hf.BertModel(config).eval()

    def inputs(batch, length):
        mask = (torch.arange(length) < length - 3).long().repeat(batch, 1)
        return {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask}

    small = armops.quantize(model, [inputs(1, 16)], dynamic=True)
    assert_matches(small, model, **inputs(3, 40), tolerance=2e-2)  # Thirteen layers, each rounding twice.
    rows = armops.explain(small, inputs(3, 40))
    assert [row.dtype for row in rows if row.operator == "linear"] == [torch.int8] * 13


def saved_bytes(module):
    file = io.BytesIO()
    torch.save(module, file)
    return file.tell()


def test_resnet50_in_8_bits():
    model = models.load("resnet50")[0]
    small = armops.quantize(model, photographs.batches(photographs.CALIBRATION), tolerance=None)
    image = photographs.load(photographs.CAT)
    assert saved_bytes(small) < 0.3 * saved_bytes(model.state_dict())
    assert {row.dtype for row in armops.explain(small, (image,))[1:]} == {torch.int8}
