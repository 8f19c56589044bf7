"""The 20 model families that whole-model speed is measured on: batch 1, float32, eval mode, random weights.

Random networks amplify rounding, so judge 16-bit and 8-bit accuracy on trained ones.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from torch_armops._cli.networks import settle_batch_norms

from . import libraries
from .detector import Detector
from .images import UNet, generator, upscaler


def _image(size: int = 224) -> Tensor:
    return torch.randn(1, 3, size, size)


def _classifier(name: str) -> tuple[nn.Module, Tensor]:
    return libraries.classifier(name), _image()


def _unet_3d() -> nn.Module:
    return UNet(3, (1, 16, 32, 64), partial(nn.InstanceNorm3d, affine=True), nn.LeakyReLU)


FAMILIES: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "resnet18": partial(_classifier, "resnet18"),
    "resnet50": partial(_classifier, "resnet50"),
    "mobilenetv2": partial(_classifier, "mobilenet_v2"),
    "mobilenetv3-small": partial(_classifier, "mobilenet_v3_small"),
    "mobilenetv3-large": partial(_classifier, "mobilenet_v3_large"),
    "efficientnet-b0": partial(_classifier, "efficientnet_b0"),
    "shufflenet": partial(_classifier, "shufflenet_v2_x1_0"),
    "squeezenet": partial(_classifier, "squeezenet1_1"),
    "densenet121": partial(_classifier, "densenet121"),
    "regnet-y": partial(_classifier, "regnet_y_400mf"),
    "convnext-tiny": partial(_classifier, "convnext_tiny"),
    "segmenter": lambda: (libraries.segmenter(), _image(384)),
    "detector": lambda: (Detector(), _image(320)),
    "unet-transposed": lambda: (UNet(2, (3, 16, 32, 64, 128), nn.BatchNorm2d, nn.ReLU), _image(192)),
    "unet-3d": lambda: (_unet_3d(), torch.randn(1, 1, 32, 32, 32)),
    "generator": lambda: (generator(), _image(128)),
    "upscaler": lambda: (upscaler(), _image(64)),
    "vocoder": lambda: (libraries.vocoder(), torch.randn(1, 50, 80)),
    "vit-tiny": lambda: (libraries.vit_tiny(), _image()),
    "minilm": lambda: (libraries.minilm(), torch.randint(1000, 20000, (1, 64))),
}
# Arm has published a runtime for this one line of models, so it is reported by itself.
HEADLINE = "yolo11n"
YOLOS = (HEADLINE, "yolo26n")
# Attention's work for each output grows with the length, so these grow in batch alone.
_TRANSFORMERS = ("vit-tiny", "minilm")
_SIDE_MULTIPLE = 32  # The strides of every image model divide it.


def load(name: str) -> tuple[nn.Module, Tensor]:
    """A model and an input for it."""
    torch.manual_seed(0)
    model, input = (libraries.yolo(name), _image(640)) if name in YOLOS else FAMILIES[name]()
    model.eval()
    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        settle_batch_norms(model, torch.randn(2, *input.shape[1:]))
    return model, input


def larger_inputs(name: str, input: Tensor) -> dict[str, Tensor]:
    """Inputs of about ten times the size, by what has grown."""
    inputs = {"10x batch": torch.cat([input] * 10)}
    if name == "vocoder":
        inputs["10x area"] = torch.cat([input] * 10, dim=1)
    elif name not in _TRANSFORMERS:
        rank = input.ndim - 2
        side = _SIDE_MULTIPLE * round(input.shape[-1] * math.pow(10, 1 / rank) / _SIDE_MULTIPLE)
        inputs["10x area"] = torch.randn(*input.shape[:2], *[side] * rank)
    return inputs
