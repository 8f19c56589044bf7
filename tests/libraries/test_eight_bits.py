"""The 8-bit recipes give stock's answers, or nearly, on our kernels and with no second trace."""

import numpy as np
import pytest
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer
from torchvision.transforms.functional import to_tensor

import torch_armops as armops
from benchmarks.libraries import programs

pytestmark = pytest.mark.filterwarnings("error::torch_armops.RetraceWarning")
TEXTS = ["A cat.", "A kitten sleeps in the sun.", "The train to Paris leaves at nine, and arrives before noon."]


def without_torchs_products(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = call()
    assert not {event.name for event in profile.events()} & {"aten::addmm", "aten::mm", "aten::convolution"}
    return result


def through_a_file(module, path):
    armops.save(module, path)
    return armops.load(path)


def test_a_chat():
    chat = hf.pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    armops.accelerate(chat.model, precision="int8")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    reply = without_torchs_products(lambda: chat(question, max_new_tokens=8, do_sample=False))
    assert reply[0]["generated_text"][-1]["content"].startswith("The capital of France is Paris")


def test_whisper():
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    tone = np.sin(np.arange(32000) * 2 * np.pi * 440 / 16000) / 10
    audio = hf.WhisperProcessor.from_pretrained("openai/whisper-tiny")(tone, sampling_rate=16000, return_tensors="pt")

    def first_choice():
        options = {"language": "en", "max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(audio.input_features, **options).logits[0].log_softmax(-1)

    expected = first_choice()
    armops.accelerate(model, precision="int8")
    found = without_torchs_products(first_choice)
    assert 0 < (expected.exp() * (expected - found)).sum() < 0.02


@pytest.mark.parametrize("way", ["precision", "dynamic", "static"])
def test_sentence_embeddings(way, tmp_path):
    embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected = embedder.encode(TEXTS)
    if way == "precision":
        armops.accelerate(embedder, precision="int8")
    else:
        sample = embedder.tokenizer(TEXTS, padding=True, return_tensors="pt")
        small = armops.quantize(embedder[0].model, sample, dynamic=way == "dynamic")
        embedder[0].model = through_a_file(small, tmp_path / "file")
        assert (tmp_path / "file").stat().st_size <= 25e6
    found = without_torchs_products(lambda: np.concatenate([embedder.encode(TEXTS[:1]), embedder.encode(TEXTS[1:])]))
    assert (found * expected).sum(1).min() > (0.95 if way == "static" else 0.99)


def test_a_loaded_cross_encoder(tmp_path):
    ranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    pairs = [("Where does the kitten sleep?", text) for text in TEXTS]
    expected = ranker.predict(pairs)
    sample = ranker.tokenizer(["Who purrs?", "Why?"], ["Cats purr.", "Because."], padding=True, return_tensors="pt")
    ranker[0].model = through_a_file(armops.quantize(ranker[0].model, sample, dynamic=True), tmp_path / "file")
    assert ranker.num_labels == 1
    np.testing.assert_allclose(without_torchs_products(lambda: ranker.predict(pairs)), expected, atol=0.3)
    np.testing.assert_allclose(ranker.predict(pairs[1]), expected[1], atol=0.3)


def test_yolo(tmp_path):
    """Random weights amplify rounding, so this checks the way through `predict`, and not the boxes' accuracy."""
    model = programs.yolo(lambda _: None).model
    frames = [to_tensor(photograph.resize((320, 256)))[None] for photograph in programs.PHOTOGRAPHS]
    small = armops.quantize(model, frames, tolerance=None)
    assert armops.compare(model, small, frames[:1], outputs=lambda y: y[0]).worst_error < 0.05

    def boxes(module):
        yolo = programs.ultralytics.YOLO("yolo11n.yaml")
        yolo.model = module
        return without_torchs_products(lambda: yolo.predict(programs.PHOTOGRAPHS[0], conf=0.01)[0].boxes.data)

    found = boxes(small)
    assert len(found) and torch.equal(boxes(through_a_file(small, tmp_path / "file")), found)
