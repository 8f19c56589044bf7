"""Short programs with varied calls, as people write them. None imports torch_armops, whose import is part of the time.

The detectors, the denoiser, Swin, VITS and the diffusion models have random weights.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


class Script(NamedTuple):
    modules: Sequence[nn.Module]  # To accelerate.
    calls: Sequence[Callable[[], Tensor]]


def _each(function: Callable[[Any], Tensor], inputs: Any) -> list[Callable[[], Tensor]]:
    return [partial(function, input) for input in inputs]


def cameras() -> Script:
    from ultralytics import YOLO

    yolo = YOLO("yolo11n.yaml")
    sizes = [(480, 640), (720, 1280), (480, 640), (640, 480)]
    frames = [np.full((*size, 3), 99, np.uint8) for size in sizes for _ in range(20)]
    settings = {"conf": 1e-4, "max_det": 5, "device": "cpu", "verbose": False}
    return Script([yolo.model], _each(lambda frame: yolo.predict(frame, **settings)[0].boxes.conf, frames))


def _photographs(repeats: int) -> list[Tensor]:
    return [torch.rand(3, *size) for size in [(240, 320), (320, 213), (300, 300), (180, 320)] * repeats]


def faster_rcnn() -> Script:
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

    model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, box_score_thresh=0.0).eval()
    return Script([model], _each(lambda image: model([image])[0]["scores"][:5], _photographs(20)))


def mask_rcnn() -> Script:
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"rpn_post_nms_top_n_test": 100, "box_detections_per_img": 8, "box_score_thresh": 0.0}
    model = MaskRCNN(backbone, num_classes=11, min_size=240, max_size=320, **limits).eval()
    return Script([model], _each(lambda image: model([image])[0]["scores"][:5], _photographs(3)))


def embeddings() -> Script:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    lengths = [torch.randint(4, 60, (int(count), 1)) for count in torch.randint(1, 9, (250,))]
    masks = [(torch.arange(int(each.max())) < each).long() for each in lengths]
    batches = [(torch.randint(1000, 20000, mask.shape) * mask, mask) for mask in masks]
    return Script([model], _each(lambda batch: model(*batch).last_hidden_state[:, 0], batches))


def chat() -> Script:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompts = [
        "The capital of France is",
        "Here is a short recipe for bread, in five steps. First,",
        "Rain falls because",
    ]
    generate = partial(
        model.generate, min_new_tokens=40, max_new_tokens=40, do_sample=False, return_dict_in_generate=True
    )

    def reply(texts: list[str], **more: Any) -> Any:
        return generate(**tokenizer(texts, padding=True, padding_side="left", return_tensors="pt"), **more)

    def two_turns() -> Any:
        first = reply(prompts[:1])
        ids = torch.cat([first.sequences, tokenizer(" And Spain's?", return_tensors="pt").input_ids], 1)
        return generate(ids, attention_mask=torch.ones_like(ids), past_key_values=first.past_key_values).sequences

    calls = [*_each(lambda text: reply([text]).sequences, prompts), two_turns, lambda: reply(prompts).sequences]
    return Script([model], [*calls, lambda: reply(prompts[:1], cache_implementation="static").sequences])


def translation() -> Script:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    words = ("the old house by the river has a red door and a small garden " * 2).split()

    def translate(count: int) -> Any:
        ids = tokenizer("translate English to German: " + " ".join(words[:count]), return_tensors="pt")
        return model.generate(**ids, min_new_tokens=20, max_new_tokens=20, num_beams=1 + count % 2)

    return Script([model], _each(translate, range(5, 21)))


def whisper() -> Script:
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound, english = torch.randn(1, 80, 3000) * 0.3, {"language": "en"}
    ways = [english, {**english, "return_timestamps": True}, {**english, "num_beams": 5}, {}] * 3
    return Script([model], _each(lambda way: model.generate(sound, min_new_tokens=20, max_new_tokens=20, **way), ways))


def speech() -> Script:
    from transformers import VitsConfig, VitsModel

    model = VitsModel(VitsConfig(noise_scale=0.0, noise_scale_duration=0.0, upsample_initial_channel=256)).eval()
    texts = [torch.randint(38, (1, int(length))) for length in torch.randint(10, 40, (24,))]
    return Script([model], _each(lambda text: model(text).waveform, texts))


class _Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.into, self.rnn, self.out = nn.Linear(161, 256), nn.GRU(256, 256, 2), nn.Linear(256, 161)

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.rnn(self.into(frame).relu(), state)
        return frame * self.out(features).sigmoid(), state


def denoiser() -> Script:
    model = _Denoiser().eval()

    def clean(frames: Tensor) -> Any:
        state = torch.zeros(2, 1, 256)
        for frame in frames:
            frame, state = model(frame, state)
        return frame

    return Script([model], _each(clean, torch.rand(200, 100, 1, 1, 161)))


def diffusion() -> Script:
    from diffusers import AutoencoderKL, UNet2DModel

    down, up = ["DownBlock2D", "AttnDownBlock2D"], ["AttnUpBlock2D", "UpBlock2D"]
    unet = UNet2DModel(32, 4, 4, block_out_channels=[64, 128], down_block_types=down, up_block_types=up).eval()
    vae, latent = AutoencoderKL(block_out_channels=[64]).eval(), torch.randn(1, 4, 32, 32)
    steps = _each(lambda step: unet(latent, step).sample, range(0, 1000, 10))
    return Script([unet, vae], [*steps, lambda: vae.decode(latent).sample])


def windows() -> Script:
    from torchvision.models import swin_t

    model = swin_t().eval()
    return Script([model], _each(model, [torch.randn(1, 3, *size) for size in [(224, 224), (192, 256)] * 20]))


SCRIPTS = {
    script.__name__: script
    for script in (
        *(cameras, faster_rcnn, embeddings, chat, whisper, denoiser, diffusion),
        *(mask_rcnn, translation, speech, windows),
    )
}
