"""Whisper on ten seconds of synthetic speech, beside CTranslate2's int8. It needs espeak-ng."""

import difflib
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctranslate2
import torch
import transformers
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor

import torch_armops as armops

from ..results import Figures
from .scorecard import SPEECH_PEER

MODELS = {"whisper-base": "openai/whisper-base"}
_SENTENCES = (
    "Please turn on the lights in the kitchen, and set a timer for twenty minutes. "
    "Then tell me what the weather will be like tomorrow morning, and remind me to call my mother."
)
_START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
_RATE, _MOST_TOKENS, _ROUNDS = 16000, 100, 4

Transcribe = Callable[[], list[int]]


def _features(processor: Any, folder: Path) -> Tensor:
    path = folder / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "170", "-w", path, _SENTENCES], check=True)
    rate, samples = wavfile.read(path)
    audio = resample_poly(samples / 2**15, _RATE, rate)
    features: Tensor = processor(audio, sampling_rate=_RATE, return_tensors="pt").input_features
    return features


def _transformers(model: Any, features: Tensor) -> Transcribe:
    return lambda: model.generate(features, language="en", max_new_tokens=_MOST_TOKENS)[0].tolist()


def _ctranslate2(name: str, processor: Any, features: Tensor, folder: Path) -> Transcribe:
    converted = ctranslate2.converters.TransformersConverter(name).convert(str(folder / "model"))
    model = ctranslate2.models.Whisper(converted, compute_type="int8", intra_threads=torch.get_num_threads())
    view, start = (
        ctranslate2.StorageView.from_array(features.numpy()),
        processor.tokenizer.convert_tokens_to_ids(_START),
    )
    # It generates at most half of `max_length`.
    return lambda: model.generate(view, [start], beam_size=1, max_length=2 * _MOST_TOKENS)[0].sequences_ids[0]


def _count_others(tokens: list[int], stock: list[int]) -> int:
    matches = difflib.SequenceMatcher(a=tokens, b=stock).get_matching_blocks()
    return max(len(tokens), len(stock)) - sum(match.size for match in matches)


@torch.no_grad()
def measure(size: str) -> Figures:
    name, load = MODELS[size], transformers.WhisperForConditionalGeneration.from_pretrained
    processor = transformers.WhisperProcessor.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        features = _features(processor, Path(folder))
        contenders = {
            "eager": _transformers(load(name), features),
            "int8": _transformers(armops.accelerate(load(name), precision="int8"), features),
            SPEECH_PEER: _ctranslate2(name, processor, features, Path(folder)),
        }
    times: dict[str, list[float]] = {who: [] for who in contenders}
    tokens = {}
    for round_number in range(_ROUNDS):
        for who, transcribe in contenders.items():
            if who != "eager" or round_number < 2:
                start = time.perf_counter()
                tokens[who] = transcribe()
                times[who].append(time.perf_counter() - start)
    return {
        who: {"first": each[0], "seconds": min(each), "other_tokens": _count_others(tokens[who], tokens["eager"])}
        for who, each in times.items()
    }
