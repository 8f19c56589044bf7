"""Each program, built twice from one seed: as its library gives it, and with our one line added.

The detectors and EfficientNet have random weights, since their trained ones are not on Hugging Face.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("YOLO_OFFLINE", "1")
os.environ.setdefault("YOLO_VERBOSE", "0")

import numpy as np
import timm
import torch
import torchvision
import transformers
import ultralytics
from PIL import Image
from torch import Tensor, nn

import torch_armops as armops
from torch_armops._cli.networks import settle_batch_norms

from .. import photographs

Change = Callable[[nn.Module], Any]
PHOTOGRAPHS = [Image.open(path).convert("RGB") for path in photographs.HELD_OUT]
_CANDIDATES = 50  # Boxes in a photograph that pass YOLO's threshold, as with trained weights.


class Program(NamedTuple):
    model: nn.Module
    run: Callable[[], Any]


def _pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255


def _batch(size: int) -> Tensor:
    return torch.stack([_pixels(image.resize((size, size))) for image in PHOTOGRAPHS])


def _settled(model: nn.Module, images: Any) -> Any:
    settle_batch_norms(model.eval(), images)
    return model


def yolo(change: Change) -> Program:
    detector = ultralytics.YOLO("yolo11n.yaml")
    model = _settled(detector.model, images := _batch(640))
    with torch.no_grad():
        best = model(images)[0][:, 4:].amax(1).flatten().topk(_CANDIDATES * len(images)).values[-1]
        for classifier in model.model[-1].cv3:
            classifier[-1].bias += torch.tensor(0.25).logit() - best.logit()
    change(model)
    sizes = [(640, 480), (480, 640), (640, 360), (640, 640)]
    frames = [np.array(image.resize(size))[..., ::-1].copy() for image, size in zip(PHOTOGRAPHS, sizes, strict=True)]
    return Program(model, lambda: [detector.predict(frame, device="cpu")[0].boxes.data for frame in frames])


def ssdlite(change: Change) -> Program:
    images = [_pixels(image) for image in PHOTOGRAPHS]
    model = _settled(torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), images)
    change(model)

    def run() -> list[Tensor]:
        found = model(images)
        return [torch.column_stack([each["boxes"], each["scores"], each["labels"]]) for each in found]

    return Program(model, run)


def _efficientnet() -> tuple[nn.Module, Tensor]:
    images = _batch(224)
    return _settled(timm.create_model("tf_efficientnet_lite0"), images), images[:1].clone()


def efficientnet(change: Change) -> Program:
    model, image = _efficientnet()
    change(model)
    return Program(model, lambda: model(image))


def optimized_efficientnet(change: Change) -> Program:
    model, image = _efficientnet()
    fast = armops.optimize(model, (image,)) if change is armops.accelerate else model
    return Program(fast, lambda: fast(image))


def _classifier(name: str, change: Change) -> Program:
    classify = transformers.pipeline("image-classification", name, device="cpu")
    change(classify.model)
    return Program(classify.model, lambda: [classify(image, top_k=3) for image in PHOTOGRAPHS])


def minilm(change: Change) -> Program:
    embed = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    change(embed.model)
    words = ("a small cat sleeps on the warm roof of an old house " * 5).split()
    texts = [" ".join(words[:count]) for count in range(1, 51)]
    return Program(embed.model, lambda: [embed(text, return_tensors=True) for text in texts])


def whisper(change: Change) -> Program:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    change(model)
    seconds = np.arange(5 * 16000) / 16000
    warble = np.sin(2 * np.pi * (220 * seconds + 30 * np.sin(5 * seconds))) * np.sin(3 * seconds) ** 2
    features = transformers.WhisperFeatureExtractor()(warble, sampling_rate=16000, return_tensors="pt").input_features
    return Program(model, lambda: model.generate(features, language="en", min_new_tokens=30, max_new_tokens=30))


PROGRAMS: dict[str, Callable[[Change], Program]] = {
    "yolo": yolo,
    "ssdlite": ssdlite,
    "efficientnet-lite": efficientnet,
    "efficientnet-lite-optimize": optimized_efficientnet,
    "resnet50-pipeline": lambda change: _classifier("microsoft/resnet-50", change),
    "minilm-pipeline": minilm,
    "whisper": whisper,
}


def stock_and_ours(name: str) -> tuple[Program, Program]:
    transformers.logging.set_verbosity_error()

    def build(change: Change) -> Program:
        torch.manual_seed(0)
        return PROGRAMS[name](change)

    return build(lambda model: model), build(armops.accelerate)
