"""The parts of a token that pi5.py models, each on a model that is small enough to emulate: pi5_guest PART."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn

import torch_armops as armops
from tools.aarch64.region import region
from torch_armops._frontends.recording.pacing import Tally
from torch_armops._frontends.recording.stages import Run

from .scorecard import CONTEXT, HEAD_SHARE, LAYERS, MODELLED_LAYERS

_VOCABULARY, _WIDTH, _KEY_HEADS, _HEAD_WIDTH = 151_936, 896, 2, 64
_WARMING_TOKENS = 6


def _decoder(**sizes: Any) -> Any:
    config = transformers.Qwen2Config(tie_word_embeddings=True, **sizes)
    return armops.accelerate(transformers.Qwen2ForCausalLM(config).eval().bfloat16(), precision="int4")


class _TokenMarker:
    """A streamer for `generate`, which makes a region of one token."""

    def __init__(self) -> None:
        self.tokens, self._regions = 0, contextlib.ExitStack()

    def put(self, _: Any) -> None:
        self._regions.close()
        self.tokens += 1
        if self.tokens == _WARMING_TOKENS:
            self._regions.enter_context(region("token"))

    def end(self) -> None:
        self._regions.close()


def _python() -> None:
    """All the layers and the whole vocabulary, but so narrow that the kernels hardly count."""
    narrow = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = _decoder(vocab_size=_VOCABULARY, num_hidden_layers=LAYERS, **narrow)
    ids = torch.ones(1, 2, dtype=torch.int64)
    options = {"max_new_tokens": _WARMING_TOKENS, "do_sample": False, "return_dict_in_generate": True}
    result = model.generate(ids, attention_mask=ids, streamer=_TokenMarker(), **options)
    token, cache = ids[:, :1], result.cache
    for _ in range(_WARMING_TOKENS):
        model(token, cache=cache)
    with region("forward"):
        model(token, cache=cache)


@contextlib.contextmanager
def _marking_kernels(name: str) -> Iterator[None]:
    finish = Run.finish

    def marked(*args: Any) -> Any:
        with region(name):
            return finish(*args)

    setattr(Run, "finish", marked)  # noqa: B010
    yield
    setattr(Run, "finish", finish)  # noqa: B010


def _kernels() -> None:
    wide = {"hidden_size": _WIDTH, "intermediate_size": 4864, "num_attention_heads": 14}
    model = _decoder(vocab_size=16, num_hidden_layers=MODELLED_LAYERS, num_key_value_heads=_KEY_HEADS, **wide)
    cache, token = transformers.DynamicCache(config=model.config), torch.ones(1, 1, dtype=torch.int64)
    for layer in range(MODELLED_LAYERS):
        cache.update(*torch.randn(2, 1, _KEY_HEADS, CONTEXT, _HEAD_WIDTH).bfloat16(), layer)
    # A head that is tied to the embeddings has 8 bits.
    head = nn.Linear(_WIDTH, _VOCABULARY // HEAD_SHARE, bias=False, dtype=torch.bfloat16)
    head, state = armops.accelerate(head, precision="int8"), torch.randn(1, _WIDTH).bfloat16()
    torch.set_num_threads(3)  # Python has the fourth core.
    for _ in range(_WARMING_TOKENS):
        model(token, cache=cache)
    with _marking_kernels("layers"):
        model(token, cache=cache)
    torch.set_num_threads(4)
    head(state)
    with _marking_kernels("head"):
        head(state)


if __name__ == "__main__":
    Tally.rewrites_at_first_sight = True
    with torch.no_grad():
        {"python": _python, "kernels": _kernels}[sys.argv[1]]()
