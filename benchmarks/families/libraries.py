"""The families that other libraries define. Each is slow to import, so that waits for its use."""

import importlib
import importlib.metadata
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# The Makefile keeps torchvision off the path, where a build that fails to import would break transformers too.
_TORCHVISION_FOLDER = Path(sys.prefix, "torchvision")


class Pick(nn.Module):
    """One output of a model that returns several."""

    def __init__(self, model: nn.Module, key: int | str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.model(x)[self.key]
        return output


@cache
def _torchvision_models() -> Any:
    sys.path.append(str(_TORCHVISION_FOLDER))
    # PyPI's torchvision is built for the CUDA torch. Beside the CPU build its models work once these two names exist.
    if torch.__version__.endswith("+cpu") and not importlib.metadata.version("torchvision").endswith("+cpu"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    return importlib.import_module("torchvision.models")


def classifier(name: str) -> nn.Module:
    model: nn.Module = _torchvision_models().get_model(name)
    return model


def segmenter() -> nn.Module:
    return Pick(_torchvision_models().segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), "out")


def yolo(name: str) -> nn.Module:
    _torchvision_models()  # Ultralytics needs it, and lies beside it.
    os.environ["YOLO_OFFLINE"] = "1"
    model: Any = importlib.import_module("ultralytics.nn.tasks").DetectionModel(f"{name}.yaml", verbose=False)
    model.model[-1].export = True  # The head then gives only the decoded boxes, as it does for ncnn.
    model.model[-1].fuse()  # YOLO26 has a second head, which only training uses.
    detector: nn.Module = model
    return detector


def vocoder() -> nn.Module:
    from ..models import hf

    model: nn.Module = hf.SpeechT5HifiGan(
        hf.SpeechT5HifiGanConfig(upsample_initial_channel=128, normalize_before=False)
    )
    for module in model.modules():
        if isinstance(module, (nn.Conv1d, nn.ConvTranspose1d)):
            module.reset_parameters()  # With the library's small weights, the signal fades away.
    return model


def vit_tiny() -> nn.Module:
    from ..models import hf

    config = hf.ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768)
    return Pick(hf.ViTModel(config, add_pooling_layer=False), 0)


def minilm() -> nn.Module:
    from ..models import hf

    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return Pick(hf.BertModel(config, add_pooling_layer=False), 0)
