"""A language model's prompt and its tokens, and how far its predictions are from float32's."""

import pydoc_data.topics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
import torch
import transformers
from torch import Tensor

import torch_armops as armops
from torch_armops._cli.timing import wait_for_idle_threads

from ..results import Figures
from .llama_files import gguf_file
from .scorecard import PEERS

MODELS = {size: f"HuggingFaceTB/{size}-Instruct" for size in ("SmolLM2-135M", "SmolLM2-360M")}
_PROMPT, _NEW, _JUDGED, _ROUNDS = 256, 48, 512, 5
_TEXT = pydoc_data.topics.topics["naming"]  # No format was chosen on it.


class Contender(NamedTuple):
    generate: Callable[[int], object]  # Reads the prompt, and then chooses that many tokens.
    logits: Callable[[], Tensor]  # For each of the judged tokens.


def _llama_cpp(name: str, kind: str, ids: Tensor) -> Contender:
    threads = torch.get_num_threads()
    path, options = str(gguf_file(name, kind)), {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    model = llama_cpp.Llama(path, n_ctx=2 * _JUDGED, flash_attn=True, **options)

    def generate(count: int) -> None:
        model.reset()
        model.eval(ids[0, :_PROMPT].tolist())
        for _ in range(count - 1):
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
            model.eval([int(logits.argmax())])

    def logits() -> Tensor:
        judge = llama_cpp.Llama(path, n_ctx=_JUDGED, logits_all=True, **options)
        judge.eval(ids[0].tolist())
        return torch.from_numpy(judge.scores[:_JUDGED].copy())

    return Contender(generate, logits)


def _transformers(model: Any, ids: Tensor) -> Contender:
    prompt = ids[:, :_PROMPT]
    options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "pad_token_id": 0}
    return Contender(
        lambda count: model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options),
        lambda: model(ids, use_cache=False).logits[0].float(),
    )


def _seconds(contender: Contender, count: int) -> float:
    wait_for_idle_threads()
    start = time.perf_counter()
    contender.generate(count)
    return time.perf_counter() - start


@torch.no_grad()
def measure(size: str) -> Figures:
    """Ours take the checkpoint in its own type."""
    name, load = MODELS[size], transformers.AutoModelForCausalLM.from_pretrained
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(" ".join(_TEXT.split()), return_tensors="pt").input_ids[:, :_JUDGED]
    contenders = {"eager": _transformers(load(name, dtype=torch.float32), ids)}
    for precision, kind in PEERS.items():
        contenders[precision] = _transformers(armops.accelerate(load(name), precision=precision), ids)
        contenders[kind] = _llama_cpp(name, kind, ids)
    figures = {who: {"first": _seconds(each, _NEW)} for who, each in contenders.items()}
    times: dict[str, list[tuple[float, float]]] = {who: [] for who in contenders}
    for round_number in range(_ROUNDS):
        for who, each in contenders.items():
            if who != "eager" or round_number < 2:
                times[who].append((_seconds(each, 1), _seconds(each, 1 + _NEW)))
    expected = contenders["eager"].logits().log_softmax(-1)
    for who, each in contenders.items():
        prompt, whole = map(min, zip(*times[who], strict=True))
        divergence = (expected.exp() * (expected - each.logits().log_softmax(-1))).sum(-1).mean().item()
        figures[who] |= {"prompt": _PROMPT / prompt, "decoding": _NEW / (whole - prompt), "kl": divergence}
    return figures
